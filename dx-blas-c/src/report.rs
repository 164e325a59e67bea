//! The file that `DX_BLAS_REPORT` names. Every process that has the library loaded adds its part as it ends.

use crate::complain::complain;
use crate::next;
use crate::symbol::Symbol;
use dx_blas::tiled::Counters;
use once_cell::race::OnceBox;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

struct Report {
    /// Absolute, as the program may change its working directory. It may also close our descriptor, so the file is
    /// reopened at the end.
    path: PathBuf,
    /// Holds a shared lock, which tells processes that start later that this run is not over.
    _file: File,
}

/// `None` if the file cannot be written.
static REPORT: OnceBox<Option<Report>> = OnceBox::new();
/// One for the first process and one for a forked child, which cannot clear the note that it inherits.
static FIRST_NOTES: [OnceBox<String>; 2] = [const { OnceBox::new() }; 2];
static IS_CHILD: AtomicBool = AtomicBool::new(false);

/// Set by the context's exit handler.
pub static SUMMARY: OnceLock<Summary> = OnceLock::new();

pub struct Summary {
    pub devices: Vec<String>,
    pub counters: Counters,
}

fn append_to(path: &Path) -> io::Result<File> {
    File::options().create(true).read(true).append(true).open(path)
}

impl Report {
    /// A preloaded library is in the shell and in every child too, so only the first process of a run empties the file.
    fn new(path: &Path) -> io::Result<Self> {
        let file = append_to(path)?;
        if !matches!(file.try_lock(), Err(std::fs::TryLockError::WouldBlock)) && file.metadata()?.is_file() {
            file.set_len(0)?;
        }
        // Some file systems have no locks.
        let _ = file.lock_shared();
        // The lock must outlive an `exec`, by which a shell starts its last command, or that would empty the file.
        // SAFETY: the descriptor is open, and `F_SETFD` takes an integer.
        unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETFD, 0) };
        Ok(Self { path: std::path::absolute(path)?, _file: file })
    }
}

/// Opens the report early, so that a bad path is reported before the work is done. True if there will be a report.
pub fn open() -> bool {
    if let Some(path) = std::env::var_os("DX_BLAS_REPORT").filter(|path| !path.is_empty()) {
        let refuse = |error| complain(&format!("DX_BLAS_REPORT is {path:?}, which cannot be written: {error}"));
        REPORT.get_or_init(|| Box::new(Report::new(path.as_ref()).map_err(refuse).ok()));
    }
    REPORT.get().is_some_and(Option::is_some)
}

/// Keeps the first cause, other than its size, for which a call was forwarded.
pub fn note(cause: &str) {
    first_note().get_or_init(|| Box::new(cause.into()));
}

fn first_note() -> &'static OnceBox<String> {
    &FIRST_NOTES[usize::from(IS_CHILD.load(Relaxed))]
}

/// Resets the counts and the note in a forked child, as they belong to the parent.
pub fn forget_calls() {
    IS_CHILD.store(true, Relaxed);
    for Symbol { tally, .. } in inventory::iter::<&Symbol> {
        [&tally.taken, &tally.tasks, &tally.forwarded].iter().for_each(|count| count.store(0, Relaxed));
    }
}

fn line(symbol: &Symbol) -> Option<String> {
    let tally = &symbol.tally;
    let [taken, tasks, forwarded] = [&tally.taken, &tally.tasks, &tally.forwarded].map(|count| count.load(Relaxed));
    let name = symbol.names[0].to_string_lossy();
    let file = symbol.next_function().filter(|_| forwarded > 0).and_then(next::file_of);
    let to = file.map(|file| format!(" to {}", file.to_string_lossy())).unwrap_or_default();
    (taken + forwarded > 0).then(|| format!("{name}: {taken} calls taken as {tasks} tasks, {forwarded} forwarded{to}"))
}

pub extern "C" fn write() {
    let Some(Some(Report { path, .. })) = REPORT.get() else { return };
    let mut calls = Vec::from_iter(inventory::iter::<&Symbol>.into_iter().filter_map(|symbol| line(symbol)));
    calls.sort();
    let summary = SUMMARY.get();
    let is_idle = calls.is_empty() && summary.is_none();
    let program = std::env::current_exe().unwrap_or_default();
    let mut lines = vec![format!("process {}: {}", std::process::id(), program.display())];
    lines.extend(summary.iter().flat_map(|summary| &summary.devices).map(|device| format!("on {device}")));
    lines.extend(is_idle.then(|| "no call reached the library".into()));
    lines.extend(calls);
    lines.extend(first_note().get().map(|cause| format!("calls were forwarded because {cause}")));
    lines.extend(summary.map(|summary| summary.counters.to_string()));
    let written = append_to(path).and_then(|mut file| match is_idle && file.metadata()?.len() > 0 {
        // Write nothing for a process with no calls, or a script's many small tools would bury the part that matters.
        true => Ok(()),
        false => file.write_all((lines.join("\n") + "\n").as_bytes()),
    });
    written.unwrap_or_else(|error| complain(&format!("cannot write DX_BLAS_REPORT to {}: {error}", path.display())));
}
