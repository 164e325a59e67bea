//! Builds with cargo, and reads back what it made.

use anyhow::{Context, Result, ensure};
use cargo_metadata::{Artifact, Message};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use xshell::{Cmd, Shell, cmd};

pub struct Executable {
    pub package: String,
    pub target: String,
    pub is_test: bool,
    pub path: PathBuf,
}

#[derive(Default)]
pub struct Built {
    pub executables: Vec<Executable>,
    pub shared_libraries: Vec<PathBuf>,
    /// Each package that has kernels, and the folder of their PTX.
    pub ptx: Vec<(String, PathBuf)>,
}

/// Always builds with `--workspace`, so that all commands get the same features and can share one build.
pub fn build(shell: &Shell, targets: &[&str]) -> Result<Built> {
    run(cmd!(shell, "cargo build --workspace {targets...}"))
}

/// Builds the shared library with this file name. `without` lists more packages that need not be built.
pub fn shared_library(shell: &Shell, name: &str, without: &[&str]) -> Result<PathBuf> {
    // No test or program needs these as plain libraries, and they are slow to build.
    let unused = ["dx-macros", "dx-solver-tests", "dx-table", "dx-language-tests"];
    let flags =
        Vec::from_iter(unused.iter().chain(without).flat_map(|package| ["--exclude", package]).chain(["--lib"]));
    let mut files = build(shell, &flags)?.shared_libraries.into_iter();
    files.find(|file| file.ends_with(name)).with_context(|| format!("cargo built no {name}"))
}

/// The PTX of some packages. They are built in a folder of their own, which leaves the tests' build as it is.
pub fn ptx_of(shell: &Shell, packages: &[&str]) -> Result<Vec<(String, PathBuf)>> {
    let flags = packages.iter().map(|package| format!("--package={package}"));
    let flags = flags.chain(packages.contains(&"dx-blas").then(|| "--features=dx-blas/batched".into()));
    let mut built =
        run(cmd!(shell, "cargo check --quiet {flags...} --target-dir target/ptx").env_remove("DX_SKIP_PTX"))?;
    built.ptx.retain(|(package, _)| packages.contains(&package.as_str()));
    Ok(built.ptx)
}

fn run(cargo: Cmd) -> Result<Built> {
    let mut command = Command::from(cargo.arg("--message-format=json-render-diagnostics"));
    let output = command.stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "the build failed");
    let mut built = Built::default();
    for message in Message::parse_stream(&output.stdout[..]) {
        match message? {
            Message::CompilerArtifact(Artifact { package_id, target, profile, filenames, executable, .. }) => {
                if target.is_cdylib() && !profile.test {
                    built.shared_libraries.extend(filenames.first().map(PathBuf::from));
                }
                let package = dx_build::package_name(&package_id).into();
                let found = |path| Executable { package, target: target.name, is_test: profile.test, path };
                built.executables.extend(executable.map(PathBuf::from).map(found));
            }
            Message::BuildScriptExecuted(script) => {
                let folders = script.env.iter().filter(|(name, _)| name == "DX_PTX_DIR");
                built.ptx.extend(
                    folders.map(|(_, folder)| (dx_build::package_name(&script.package_id).into(), folder.into())),
                );
            }
            _ => {}
        }
    }
    Ok(built)
}

/// The arguments of [`build`] for these programs.
pub fn bins(names: &[String]) -> Vec<&str> {
    names.iter().flat_map(|name| ["--bin", name]).collect()
}

pub fn program(shell: &Shell, name: &str) -> Result<PathBuf> {
    Ok(build(shell, &["--bin", name])?.executables.pop().with_context(|| format!("cargo built no `{name}`"))?.path)
}
