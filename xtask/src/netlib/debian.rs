//! Fetches Debian's or Ubuntu's packages. It keeps its own apt lists and only unpacks the packages, so nothing is
//! installed and root is not needed.

use crate::say;
use anyhow::{Context, Result, ensure};
use dx_build::cache_dir;
use std::path::PathBuf;
use xshell::{Shell, cmd};

/// Netlib's BLAS and LAPACK, with 32-bit and 64-bit integers, and their test programs.
pub fn netlib(shell: &Shell) -> Result<PathBuf> {
    let packages =
        ["libblas-test", "libblas3", "libblas64-3", "liblapack-test", "liblapack3", "liblapack64-3", "libtmglib3"];
    unpack(shell, "netlib-blas-lapack", &packages)
}

/// The libraries that OpenBLAS needs, followed by OpenBLAS itself.
pub fn openblas(shell: &Shell) -> Result<Vec<PathBuf>> {
    let folder = unpack(shell, "openblas", &["libopenblas0-pthread"])?;
    let files =
        ["libquadmath.so.0", "libgfortran.so.5", "openblas-pthread/libopenblas.so.0"].map(|name| folder.join(name));
    Ok(files.into_iter().filter(|file| file.exists()).collect())
}

/// Returns the folder of the packages' libraries, which also has Fortran's runtime.
fn unpack(shell: &Shell, name: &str, packages: &[&str]) -> Result<PathBuf> {
    let folder = cache_dir().join(name);
    if folder.exists() {
        return Ok(folder);
    }
    say(&format!("getting {} with apt-get into {}", packages.join(" "), folder.display()));
    let partial = shell.create_dir(cache_dir().join(format!("{name}.{}", std::process::id())))?;
    let fetch = || {
        let _inside = shell.push_dir(&partial);
        shell.create_dir("lists/partial")?;
        let place = partial.display();
        let options = &["-qq".into(), format!("-oDir::State::Lists={place}/lists"), format!("-oDir::Cache={place}")];
        let quadmath = cfg!(target_arch = "x86_64").then_some("libquadmath0");
        // A failed update is ignored, as another apt source may still have the packages.
        let _ = cmd!(shell, "apt-get {options...} update").quiet().ignore_stderr().run();
        let download = cmd!(shell, "apt-get {options...} download {packages...} libgfortran5 {quadmath...}");
        download.quiet().run().context("the packages come from Debian or Ubuntu")?;
        for package in shell.read_dir(".")?.iter().filter(|file| file.extension().is_some_and(|end| end == "deb")) {
            cmd!(shell, "dpkg-deb --extract {package} .").quiet().run()?;
        }
        let renamed = std::fs::rename(partial.join(format!("usr/lib/{}-linux-gnu", std::env::consts::ARCH)), &folder);
        // Another run may have been first.
        ensure!(folder.exists(), "cannot make {}: {renamed:?}", folder.display());
        Ok(())
    };
    let outcome = fetch();
    shell.remove_path(&partial)?;
    outcome.map(|()| folder)
}
