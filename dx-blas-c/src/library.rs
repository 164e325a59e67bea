//! The process's one context, and what becomes of it in a fork and at the end.

use crate::arguments::OpenScope;
use crate::complain::complain;
use crate::registry::Registry;
use crate::report::{SUMMARY, Summary};
use crate::settings::Settings;
use crate::symbol::Tally;
use anyhow::{Context as _, Result, anyhow, ensure};
use dx::Device;
use dx_blas::tiled::{Context, Options};
use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

const FORKED: &str = "this process was forked after its parent began to use the library: fork before that";

static LIBRARY: Mutex<Option<Library>> = Mutex::new(None);
/// Whether this process or an ancestor may have started CUDA.
static HAS_STARTED: AtomicBool = AtomicBool::new(false);
static IS_FORKED: AtomicBool = AtomicBool::new(false);
/// CUDA does not work in the child of a process that has started it.
static IS_LEFT_TO_PARENT: AtomicBool = AtomicBool::new(false);
/// Set if a thread of the parent held `LIBRARY`'s lock during the fork, as nothing in the child will release it.
static IS_LOCKED_FOR_GOOD: AtomicBool = AtomicBool::new(false);

pub struct Library {
    pub scope: OpenScope,
    pub registry: Registry,
    timeline: Option<File>,
}

/// Turns a panic into an error, as it must not unwind into C.
fn guarded<R>(work: impl FnOnce() -> Result<R>) -> Result<R> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(anyhow!("the library panicked")))
}

/// Runs an asynchronous call. It fails after a fork from a parent that had used dx, whose matrices are not inherited.
pub fn with<R>(work: impl FnOnce(&mut Library) -> Result<R>) -> Result<R> {
    ensure!(!is_left_to_parent(), FORKED);
    with_accepted(|_| Ok(()), work)
}

/// Runs `work` under the lock, if `accept` approves of the context. The first call creates the context, and drops it
/// again if `accept` fails.
pub fn with_accepted<R>(
    accept: impl Fn(&Context) -> Result<()>,
    work: impl FnOnce(&mut Library) -> Result<R>,
) -> Result<R> {
    guarded(|| {
        ensure!(!IS_LOCKED_FOR_GOOD.load(Relaxed), FORKED);
        HAS_STARTED.store(true, Relaxed);
        let mut library = LIBRARY.lock().map_err(|_| anyhow!("the library panicked in an earlier call"))?;
        let library = match &mut *library {
            Some(library) => accept(library.scope.context()).map(|()| library)?,
            none => none.insert(Library::new(accept)?),
        };
        work(library)
    })
}

pub fn is_forked() -> bool {
    IS_FORKED.load(Relaxed)
}

pub fn is_left_to_parent() -> bool {
    IS_LEFT_TO_PARENT.load(Relaxed)
}

/// Runs in a forked child, which has none of the context's threads, and so must forget the context without dropping it.
pub fn leave_to_parent() {
    IS_FORKED.store(true, Relaxed);
    IS_LEFT_TO_PARENT.store(HAS_STARTED.load(Relaxed), Relaxed);
    match LIBRARY.try_lock() {
        Ok(mut library) => std::mem::forget(library.take()),
        Err(_) => IS_LOCKED_FOR_GOOD.store(true, Relaxed),
    }
}

impl Library {
    fn new(accept: impl Fn(&Context) -> Result<()>) -> Result<Self> {
        let mut options = Options::from_env()?;
        let timeline = std::env::var_os("DX_BLAS_TIMELINE").filter(|path| !path.is_empty() && !is_left_to_parent());
        if is_left_to_parent() {
            options = options.with_devices([Device::cpu()]);
        }
        let context = Context::new(if timeline.is_some() { options.with_timeline() } else { options })?;
        accept(&context)?;
        // Create the file now, so that a bad path is reported before the work is done.
        let create = |path| {
            File::create(&path).with_context(|| format!("DX_BLAS_TIMELINE is {path:?}, which cannot be written"))
        };
        let timeline = timeline.map(create).transpose()?;
        // Exit handlers run in reverse order, so this one runs before the driver shuts down.
        // SAFETY: the handler lives as long as this library, and does not unwind.
        ensure!(unsafe { libc::atexit(at_exit) } == 0, "the C library takes no more exit handlers");
        Ok(Self { scope: Box::leak(Box::new(context)).open_scope(), registry: Registry::new(), timeline })
    }

    /// Runs a blocking call, and notes it for the report.
    pub fn counted(&mut self, tally: &Tally, call: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        if !Settings::get().has_report {
            return call(self);
        }
        let context = self.scope.context();
        let tasks = || context.counters().map_or(0, |counters| counters.tasks.iter().sum::<u64>());
        let before = tasks();
        call(self)?;
        tally.taken.fetch_add(1, Relaxed);
        tally.tasks.fetch_add(tasks().saturating_sub(before), Relaxed);
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        // The driver must not be shut down under work that nobody waited for.
        self.scope.sync().unwrap_or_else(|error| complain(&error.to_string()));
        let context = self.scope.context();
        let devices = context.devices().iter().map(ToString::to_string).collect();
        let _ = SUMMARY.set(Summary { devices, counters: context.counters()? });
        let Some(file) = self.timeline.take() else { return Ok(()) };
        context.timeline()?.write_json(file).context("cannot write DX_BLAS_TIMELINE")
    }
}

extern "C" fn at_exit() {
    let Ok(mut library) = LIBRARY.try_lock() else { return };
    if let Some(Err(error)) = library.as_mut().map(|library| guarded(|| library.finish())) {
        complain(&format!("{error:#}"));
    }
}
