//! Tests libdx_blas.so under C programs of our own, and under netlib's programs for the BLAS and LAPACK.

mod blas;
mod debian;
mod drop_in;
mod interface;
mod lapack;

pub use debian::openblas;

use crate::{cargo, python, root, say, setup};
use anyhow::{Context, Result, ensure};
use std::path::{Path, PathBuf};
use xshell::{Shell, TempDir, cmd};

const LIBRARY: &str = "libdx_blas.so";
const LIBRARIES: [&str; 5] = [
    "blas/libblas.so.3",
    "blas64/libblas64.so.3",
    "lapack/liblapack.so.3",
    "lapack64/liblapack64.so.3",
    "libtmglib.so.3",
];
const C_FLAGS: [&str; 5] = ["-std=gnu11", "-Wall", "-Wextra", "-Werror", "-pthread"];

/// Fills a folder with all that [`run`] needs. If apt cannot get netlib's packages, they are left out.
pub fn prepare(shell: &Shell) -> Result<PathBuf> {
    setup::core_source(shell)?;
    fill(shell, &cargo::shared_library(shell, "libdx_blas.so", &python::CRATES)?)
}

/// Like [`prepare`], for a library that is already built.
pub fn fill(shell: &Shell, library: &Path) -> Result<PathBuf> {
    let folder = root().join("target/netlib");
    shell.remove_path(&folder)?;
    shell.create_dir(&folder)?;
    shell.copy_file(library, folder.join(LIBRARY))?;
    interface::build(shell, &folder)?;
    let Ok(debian) = debian::netlib(shell).inspect_err(|error| say(&format!("netlib cannot be had: {error:#}"))) else {
        return Ok(folder);
    };
    let of_blas = blas::PROGRAMS.as_flattened().iter().map(|name| debian.join("blas").join(name));
    let of_lapack = lapack::PROGRAMS.as_flattened().iter().map(|name| debian.join("lapack").join(name));
    let runtimes = ["libgfortran.so.5", "libquadmath.so.0"].map(|name| debian.join(name));
    let libraries =
        LIBRARIES.map(|name| debian.join(name)).into_iter().chain(runtimes.into_iter().filter(|file| file.exists()));
    of_blas.chain(of_lapack).chain(libraries).try_for_each(|file| shell.copy_file(file, &folder))?;
    drop_in::build(shell, &folder)?;
    Ok(folder)
}

/// Whether a folder from [`prepare`] has netlib's packages.
pub fn is_complete(folder: &Path) -> bool {
    folder.join("libblas.so.3").exists()
}

/// Runs the tests on the device that `DX_DEVICE` names, or else on a GPU if there is one. `is_quick` leaves out the
/// stock inputs and LAPACK's programs, so that the run takes seconds.
pub fn run(shell: &Shell, folder: &Path, is_quick: bool) -> Result<()> {
    let is_gpu = interface::check(folder, &shell.var("DX_DEVICE").unwrap_or_default())?;
    if !is_complete(folder) {
        println!(
            "netlib's and LAPACK's programs, and the cases that need their libraries: skipped, as apt did not get them"
        );
        return Ok(());
    }
    let outcomes = [
        drop_in::check_all(folder, is_gpu),
        blas::check_all(folder, is_gpu, is_quick),
        if is_quick { Ok(()) } else { lapack::check_all(folder, is_gpu) },
    ];
    let failures = Vec::from_iter(outcomes.into_iter().filter_map(Result::err).map(|error| format!("{error:#}")));
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}

fn compile(shell: &Shell, source: &str, output: &Path, flags: &[&str]) -> Result<()> {
    let folder = output.parent().context("the output is in a folder")?;
    let command = cmd!(shell, "cc {C_FLAGS...} dx-blas-c/tests/{source} -o {output} -L{folder} {flags...} -lm -ldl");
    Ok(command.arg(format!("-Wl,-rpath-link,{}", folder.display())).quiet().run()?)
}

/// A shell in an empty folder, with dx's settings cleared. The folder is deleted when the `TempDir` is dropped.
fn shell_for(folder: &Path) -> Result<(Shell, TempDir)> {
    let shell = Shell::new()?;
    let scratch = shell.create_temp_dir()?;
    shell.change_dir(scratch.path());
    let paths = [folder.into(), shell.var_os("LD_LIBRARY_PATH").unwrap_or_default()];
    shell.set_var("LD_LIBRARY_PATH", paths.join(":".as_ref()));
    shell.set_var("DX_BLAS_REPORT", "report");
    shell.set_var("DX_DEVICE", "");
    for name in ["DEVICES", "CACHE", "TILE", "MATH", "THRESHOLD", "TIMELINE"] {
        shell.set_var(format!("DX_BLAS_{name}"), "");
    }
    Ok((shell, scratch))
}

/// The environment variable that makes dx take every call.
fn forced(is_gpu: bool) -> (&'static str, &'static str) {
    if is_gpu { ("DX_BLAS_THRESHOLD", "0") } else { ("DX_DEVICE", "cpu") }
}

fn numbers(text: &str) -> impl Iterator<Item = u64> {
    text.split([' ', '(']).filter_map(|word| word.parse().ok())
}

/// The counts in a `DX_BLAS_REPORT`, summed over some symbols.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Calls {
    taken: u64,
    tasks: u64,
    forwarded: u64,
}

impl Calls {
    /// Sums the lines that start with `prefix`, over all processes.
    fn of(report: &str, prefix: &str) -> Self {
        let lines = report.lines().filter(|line| line.starts_with(prefix) && line.contains(" calls taken "));
        lines.fold(Self::default(), |sum, line| {
            let counts = Vec::from_iter(numbers(line));
            Self { taken: sum.taken + counts[0], tasks: sum.tasks + counts[1], forwarded: sum.forwarded + counts[2] }
        })
    }
}
