//! The examples that need another library.

use crate::{cargo, python, root, setup};
use anyhow::{Context, Result};
use std::path::PathBuf;
use std::process::Command;
use xshell::Shell;

pub const EXAMPLES: [&str; 3] = ["with_cudarc", "with_cust", "with_torch"];

/// The command that runs an example, whether or not it is one of these.
pub fn command(shell: &Shell, example: &str) -> Result<Command> {
    if example == "with_torch" { python::example(shell) } else { program(shell, example).map(Command::new) }
}

/// The files that these examples need to run on another machine.
pub fn files(shell: &Shell) -> Result<Vec<PathBuf>> {
    let built = [program(shell, "with_cudarc")?, program(shell, "with_cust")?, python::wheel(shell)?];
    let tests = ["conftest.py", "test_layers.py"].map(|name| root().join("examples/with_torch/tests").join(name));
    Ok(built.into_iter().chain(tests).collect())
}

fn program(shell: &Shell, example: &str) -> Result<PathBuf> {
    if example != "with_cust" {
        return cargo::program(shell, example);
    }
    let _library = shell.push_env("CUDA_LIBRARY_PATH", setup::driver_library(shell)?);
    let mut built = cargo::build(shell, &["--bin", example, "--features", "with_cust/cust"])?;
    Ok(built.executables.pop().context("cargo built no program")?.path)
}
