//! Takes each barrier and wait out of each example in turn. The CPU executor must catch every one.

use crate::{cargo, examples, root};
use anyhow::{Result, ensure};
use std::path::PathBuf;
use xshell::Shell;

const WAITS: &[&str] = &["sync_threads();", "copy_wait();", "warp::copy_wait();", "warp::sync_warp();"];

/// The name and the program of each mutant. Its name is the example's and the number of the missing line.
pub fn build(shell: &Shell, for_gpu: bool) -> Result<Vec<(String, PathBuf)>> {
    let workspace = root().join("target/mutants");
    let write = |path: PathBuf, text: &str| match shell.read_file(&path) {
        Ok(old) if old == text => Ok(()),
        _ => shell.write_file(path, text),
    };
    let mut names = Vec::new();
    for example in examples()? {
        let folder = root().join("examples").join(&example);
        let kernels = shell.read_file(folder.join("src/kernels.rs"))?;
        for (wait, line) in kernels.lines().zip(1..).filter(|(text, _)| WAITS.contains(&text.trim())) {
            let name = format!("{example}-{line}");
            for file in shell.read_dir(folder.join("src"))?.iter().filter(|file| !file.ends_with("kernels.rs")) {
                write(
                    workspace.join(&name).join("src").join(file.file_name().unwrap_or_default()),
                    &shell.read_file(file)?,
                )?;
            }
            let lines = kernels
                .lines()
                .zip(1..)
                .map(|(text, number)| if number == line { format!("// {wait}\n") } else { format!("{text}\n") });
            write(workspace.join(&name).join("src/kernels.rs"), &lines.collect::<String>())?;
            let mut manifest = shell.read_file(folder.join("Cargo.toml"))?.replacen(
                &format!("\"{example}\""),
                &format!("\"{name}\""),
                1,
            );
            if folder.join("src/lib.rs").exists() {
                manifest += &format!("[lib]\nname = \"{example}\"\n");
            }
            write(workspace.join(&name).join("Cargo.toml"), &manifest)?;
            write(
                workspace.join(&name).join("build.rs"),
                if for_gpu { "fn main() { dx_build::kernels(); }" } else { "fn main() {}" },
            )?;
            names.push(name);
        }
    }
    let own = shell.read_file(root().join("Cargo.toml"))?;
    let inherited =
        &own[own.find("[workspace.package]").unwrap_or(0)..own.find("[workspace.lints").unwrap_or(own.len())];
    let inherited = inherited.replace("path = \"", "path = \"../../");
    let profiles = "[profile.dev]\ndebug = false\n[profile.dev.package.dx-emulator]\nopt-level = 1\n";
    write(
        workspace.join("Cargo.toml"),
        &format!("[workspace]\nresolver = \"3\"\nmembers = {names:?}\n{inherited}{profiles}"),
    )?;
    shell.copy_file(root().join("Cargo.lock"), &workspace)?;

    let _inside = shell.push_dir(&workspace);
    let targets: Vec<_> = names.iter().flat_map(|name| ["--bin", name]).chain(["--quiet"]).collect();
    Ok(cargo::build(shell, &targets)?.executables.into_iter().map(|mutant| (mutant.target, mutant.path)).collect())
}

pub fn run(shell: &Shell) -> Result<()> {
    let mutants = build(shell, false)?;
    ensure!(mutants.len() >= examples()?.len(), "only {} barriers and waits were found", mutants.len());
    for (name, program) in &mutants {
        let output = shell.cmd(program).env("DX_DEVICE", "cpu").env_remove("DX_SM").quiet().ignore_status().output()?;
        let said = String::from_utf8_lossy(&output.stderr);
        let is_caught = said.contains("Error: kernel `") && said.contains("src/kernels.rs:");
        ensure!(is_caught, "the executor does not report that the line {name} is missing:\n{said}");
    }
    println!(
        "mutants: the executor reports each of the examples' {} barriers and waits when it is taken out",
        mutants.len()
    );
    Ok(())
}
