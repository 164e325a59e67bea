//! Builds the Python modules, and runs their tests with NumPy, PyTorch and JAX.

use crate::{cargo, root, say, setup, test};
use anyhow::{Context, Result};
use dx_build::cache_dir;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use xshell::{Cmd, Shell, cmd};

/// Only Python loads these crates, so the other tests need not build PyO3.
pub const CRATES: [&str; 3] = ["dx-python", "dx-python-tests", "with_torch"];

const EXAMPLE: &str = "examples/with_torch";
const PACKAGES: [&str; 6] = ["jax", "maturin", "mypy", "numpy", "pytest", "transformers>=5"];

/// A Python that has PyTorch and [`PACKAGES`]. With no GPU, conda-forge's CPU build saves gigabytes of CUDA libraries.
pub fn environment(shell: &Shell) -> Result<PathBuf> {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock();
    let folder = cache_dir().join("python-tests-1");
    let (python, complete) = (folder.join("bin/python"), folder.join("complete"));
    if !complete.exists() {
        say(&format!("getting PyTorch, {} into {}", PACKAGES.join(", "), folder.display()));
        shell.remove_path(&folder)?;
        match setup::conda(shell).filter(|_| !test::has_gpu(shell)) {
            Some(conda) => cmd!(shell, "{conda} create --yes --quiet --prefix {folder} --channel conda-forge").args([
                "python=3.12",
                "pip",
                "pytorch-cpu",
            ]),
            None => cmd!(shell, "python3 -m venv --system-site-packages {folder}"),
        }
        .quiet()
        .run()?;
        pip(shell, &python).args(["--no-compile", "torch"]).args(PACKAGES).run()?;
        shell.write_file(complete, "")?;
    }
    Ok(python)
}

pub fn pip<'a>(shell: &'a Shell, python: &Path) -> Cmd<'a> {
    cmd!(shell, "{python} -m pip install --quiet").env("PIP_ROOT_USER_ACTION", "ignore").quiet()
}

/// A folder for `PYTHONPATH`, with the example and the tests' own module.
fn modules(shell: &Shell) -> Result<PathBuf> {
    setup::core_source(shell)?;
    let folder = root().join("target/python/modules");
    shell.remove_path(&folder)?;
    let package = shell.create_dir(folder.join("with_torch"))?;
    let sources = shell.read_dir(format!("{EXAMPLE}/python/with_torch"))?;
    sources.iter().filter(|file| file.is_file()).try_for_each(|file| shell.copy_file(file, &package))?;
    shell.copy_file(cargo::shared_library(shell, "libwith_torch.so", &[])?, package.join("_native.abi3.so"))?;
    shell.copy_file(cargo::shared_library(shell, "libprobe.so", &[])?, folder.join("probe.abi3.so"))?;
    Ok(folder)
}

/// The command that runs the example, which consists of its tests.
pub fn example(shell: &Shell) -> Result<Command> {
    let (modules, python) = (modules(shell)?, environment(shell)?);
    let tests = root().join(EXAMPLE).join("tests");
    Ok(cmd!(shell, "{python} -m pytest -p no:cacheprovider -rs {tests}").env("PYTHONPATH", modules).into())
}

pub fn run(shell: &Shell) -> Result<()> {
    let (modules, python) = (modules(shell)?, environment(shell)?);
    let _path = shell.push_env("PYTHONPATH", modules);
    cmd!(shell, "{python} -m pytest -p no:cacheprovider --quiet -rs tests/python {EXAMPLE}/tests").run()?;
    let _inside = shell.push_dir("target/python");
    Ok(cmd!(shell, "{python} -m mypy.stubtest with_torch._native").run()?)
}

/// The example's wheel, as its users would build it.
pub fn wheel(shell: &Shell) -> Result<PathBuf> {
    let (python, folder) = (environment(shell)?, root().join("target/python/wheel"));
    shell.remove_path(&folder)?;
    cmd!(shell, "{python} -m maturin build --release --strip --manifest-path {EXAMPLE}/Cargo.toml --out {folder}")
        .env("CARGO_TARGET_DIR", root().join("target/python"))
        .run()?;
    shell.read_dir(folder)?.pop().context("maturin has built no wheel")
}

/// A folder for `PYTHONPATH`, in which the example's wheel is installed.
pub fn installed(shell: &Shell) -> Result<PathBuf> {
    let (wheel, folder) = (wheel(shell)?, root().join("target/python/installed"));
    shell.remove_path(&folder)?;
    pip(shell, &environment(shell)?).arg("--target").arg(&folder).arg(wheel).run()?;
    Ok(folder)
}
