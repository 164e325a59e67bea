//! Builds with cargo, and reads back what it made.

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use xshell::{Shell, cmd};

pub struct Executable {
    pub package: String,
    pub target: String,
    pub is_test: bool,
    pub path: PathBuf,
}

#[derive(Default)]
pub struct Built {
    pub executables: Vec<Executable>,
    pub shared_library: Option<PathBuf>,
    /// Each package that has kernels, and the folder of their PTX.
    pub ptx: Vec<(String, PathBuf)>,
}

/// Always as part of the whole workspace, so that all commands share one set of features, and so one build.
pub fn build(shell: &Shell, targets: &[&str]) -> Result<Built> {
    let mut command =
        Command::from(cmd!(shell, "cargo build --workspace {targets...} --message-format=json-render-diagnostics"));
    let output = command.stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "the build failed");
    let mut built = Built::default();
    for line in String::from_utf8(output.stdout)?.lines() {
        let message: Value = serde_json::from_str(line)?;
        let Some(package) = dx_build::package_name(&message) else { continue };
        if let (Some(path), Some(target)) = (message["executable"].as_str(), message["target"]["name"].as_str()) {
            let is_test = message["profile"]["test"] == true;
            built.executables.push(Executable {
                package: package.into(),
                target: target.into(),
                is_test,
                path: path.into(),
            });
        }
        if message["target"]["kind"][0] == "cdylib" {
            built.shared_library = message["filenames"][0].as_str().map(PathBuf::from);
        }
        let mut variables = message["env"].as_array().into_iter().flatten();
        if let Some(folder) = variables.find(|pair| pair[0] == "DX_PTX_DIR").and_then(|pair| pair[1].as_str()) {
            built.ptx.push((package.into(), folder.into()));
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
