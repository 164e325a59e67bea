//! Fetches what a machine with only rustup, Python and a C compiler lacks.

use crate::say;
use anyhow::{Context, Error, Result, ensure};
use dx_build::{Toolchain, cache_dir};
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};
use xshell::{Shell, cmd};

/// Offline, rustup can hang for minutes. It gets this timeout if conda can supply the component instead.
const RUSTUP_PATIENCE: Duration = Duration::from_secs(20);

/// The timeout for rustup to install a whole toolchain.
pub const TOOLCHAIN_PATIENCE: Duration = Duration::from_secs(120);

const NVCC: &str = "nvidia-cuda-nvcc==13.0.88";

/// Gets the source of `core`, and builds it for the GPU.
pub fn core_source(shell: &Shell) -> Result<Toolchain> {
    let toolchain = Toolchain::identify().map_err(Error::msg)?;
    if toolchain.source().is_none() {
        let conda = conda(shell);
        say("getting the source of Rust's `core` with `rustup component add rust-src`");
        rustup(&["component", "add", "rust-src"], conda.map(|_| RUSTUP_PATIENCE));
        if let Some(conda) = conda.filter(|_| toolchain.source().is_none()) {
            let (folder, package) = (toolchain.cached_source(), format!("rust-src={}", toolchain.release));
            say(&format!("rustup did not get it: taking conda-forge's {package} into {}", folder.display()));
            shell.remove_path(&folder)?;
            cmd!(shell, "{conda} create --yes --quiet --prefix {folder} --channel conda-forge --no-deps {package}")
                .run()?;
        }
    }
    if !toolchain.is_prepared() {
        say(&format!("building `core` for the GPU, once, into {}", toolchain.sysroot.display()));
    }
    toolchain.prepare().map_err(|failure| Error::msg(toolchain.explain(failure)))?;
    Ok(toolchain)
}

pub fn conda(shell: &Shell) -> Option<&'static str> {
    let works = |tool: &&str| cmd!(shell, "{tool} --version").quiet().ignore_stderr().read().is_ok();
    ["micromamba", "mamba", "conda"].into_iter().find(works)
}

/// A folder whose `lib64/stubs/libcuda.so` cust can link: the driver's own library, or else conda-forge's stub of it.
pub fn driver_library(shell: &Shell) -> Result<PathBuf> {
    let folder = cache_dir().join("driver-library");
    let link = folder.join("lib64/stubs/libcuda.so");
    if !link.exists() {
        let known = cmd!(shell, "/sbin/ldconfig --print-cache").quiet().read().unwrap_or_default();
        let is_driver = |line: &&str| line.contains("libcuda.so.1 ") && line.contains("64");
        let library = match known.lines().find(is_driver).and_then(|line| line.split_once("=> ")) {
            Some((_, library)) => PathBuf::from(library),
            None => {
                let conda =
                    conda(shell).context("cust links the CUDA driver: install that, or micromamba for a stub")?;
                let stub = folder.join("stub");
                say(&format!("getting conda-forge's cuda-driver-dev into {}", stub.display()));
                cmd!(shell, "{conda} create --yes --quiet --prefix {stub} --channel conda-forge cuda-driver-dev")
                    .run()?;
                stub.join("lib/stubs/libcuda.so")
            }
        };
        shell.remove_path(folder.join("lib64"))?;
        shell.create_dir(folder.join("lib64/stubs"))?;
        std::os::unix::fs::symlink(library, link)?;
    }
    Ok(folder)
}

/// Runs rustup, and kills it after `patience`. Failures are ignored, so the caller must check the result.
pub fn rustup(arguments: &[&str], patience: Option<Duration>) {
    let Ok(mut rustup) = Command::new("rustup").args(arguments).spawn() else { return };
    let start = Instant::now();
    while matches!(rustup.try_wait(), Ok(None)) && patience.is_none_or(|patience| start.elapsed() < patience) {
        std::thread::sleep(Duration::from_millis(100));
    }
    let _ = (rustup.kill(), rustup.wait());
}

pub fn linters(shell: &Shell) {
    for (command, component) in [("fmt", "rustfmt"), ("clippy", "clippy")] {
        if cmd!(shell, "cargo {command} --version").quiet().ignore_stderr().read().is_err() {
            say(&format!("getting {component} with rustup"));
            rustup(&["component", "add", component], None);
        }
    }
}

/// Installs these packages from PyPI, and returns their folder `nvidia`.
fn wheels(shell: &Shell, name: &str, packages: &[&str]) -> Result<PathBuf> {
    Ok(install(shell, name, &[&["--no-deps"], packages].concat())?.join("nvidia"))
}

/// Installs packages with pip, unless they are cached, and returns a folder for `PYTHONPATH`.
fn install(shell: &Shell, name: &str, packages: &[&str]) -> Result<PathBuf> {
    let folder = cache_dir().join(name);
    if !folder.exists() {
        say(&format!("getting {} with pip into {}", packages.join(" "), folder.display()));
        let partial = cache_dir().join(format!("{name}.{}", std::process::id()));
        let python = python_with_pip(shell)?;
        let install = cmd!(shell, "{python} -m pip install --quiet --target {partial} {packages...}");
        install.env("PIP_ROOT_USER_ACTION", "ignore").quiet().run()?;
        let renamed = std::fs::rename(&partial, &folder);
        // Another run may have been first.
        ensure!(folder.exists(), "cannot make {}: {renamed:?}", folder.display());
        shell.remove_path(partial)?;
    }
    Ok(folder)
}

fn python_with_pip(shell: &Shell) -> Result<PathBuf> {
    if cmd!(shell, "python3 -m pip --version").quiet().ignore_stderr().read().is_ok() {
        return Ok("python3".into());
    }
    let environment = cache_dir().join("python");
    cmd!(shell, "python3 -m venv {environment}")
        .run()
        .context("NVIDIA's tools come by pip: install Python 3 with pip or venv")?;
    Ok(environment.join("bin/python"))
}

pub fn ptxas(shell: &Shell) -> Result<PathBuf> {
    Ok(wheels(shell, "ptxas-13.0.88", &[NVCC])?.join("cu13/bin/ptxas"))
}

/// A folder with a CUDA toolkit in `cu13`, and cuBLASDx's headers in `mathdx`.
pub fn peer_toolkit(shell: &Shell) -> Result<PathBuf> {
    let packages = [
        NVCC,
        "nvidia-nvvm==13.0.88",
        "nvidia-cuda-crt==13.0.88",
        "nvidia-cuda-runtime==13.0.*",
        "nvidia-cuda-cccl==13.0.*",
        "nvidia-mathdx==25.6.0",
    ];
    wheels(shell, "nvcc-13.0.88-mathdx-25.6.0", &packages)
}

/// The name of [`libmathdx`]'s cache folder. It has the versions in it, so it also serves as a cache key.
pub const LIBMATHDX: &str = "libmathdx-0.5.0.7-nvrtc-13.0.88";

/// The folder of libmathdx, which has cuBLASDx 0.8.0 and cuSolverDx 0.6.0, and of its compiler and linker.
pub fn libmathdx(shell: &Shell) -> Result<PathBuf> {
    let packages = ["nvidia-libmathdx-cu13==0.5.0.7", "nvidia-cuda-nvrtc==13.0.88", "nvidia-nvjitlink==13.0.88"];
    Ok(wheels(shell, LIBMATHDX, &packages)?.join("cu13/lib"))
}

/// The folder of cuBLAS, cuSOLVER and the libraries that those link.
pub fn cublas(shell: &Shell) -> Result<PathBuf> {
    let packages =
        ["nvidia-cublas==13.1.*", "nvidia-cusolver==12.0.*", "nvidia-cusparse==12.6.*", "nvidia-nvjitlink==13.0.*"];
    Ok(wheels(shell, "cublas-13.1-cusolver-12.0-cusparse-12.6", &packages)?.join("cu13/lib"))
}

pub fn python_linters(shell: &Shell) -> Result<PathBuf> {
    install(shell, "python-linters-1", &["ruff==0.14.*", "mypy==1.18.*"])
}
