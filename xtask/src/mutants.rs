//! Mutation tests. Each mutant removes one barrier or wait from an example, or replaces one `copy_wait` with a plain
//! barrier. The CPU executor must catch every mutant.

use crate::{cargo, kernel_examples, root};
use anyhow::{Result, ensure};
use std::path::PathBuf;
use xshell::Shell;

/// Each call, and the replacements to try for it.
const CHANGES: &[(&str, &[&str])] = &[
    ("sync_threads();", &[""]),
    ("copy_wait();", &["", "sync_threads();"]),
    ("warp::copy_wait();", &["", "warp::sync_warp();"]),
    ("warp::sync_warp();", &[""]),
    ("S::sync();", &[""]),
];

/// The endings of the executor's reports that a mutant may cause. A panic does not count as catching it.
const CAUSES: &[&str] = &[
    ", with no barrier",
    ", with no wait",
    ", with no proxy fence",
    ", with no atomic and",
    "which nothing has written",
];

/// These examples are built only for sm_75, where copies are synchronous, so a barrier can replace their `copy_wait`.
const NEED_ONLY_THE_BARRIER: &[&str] = &["batched", "decoupled", "leading_dimensions"];

struct Mutant {
    example: String,
    line: usize,
    replacement: &'static str,
}

impl Mutant {
    fn name(&self) -> String {
        format!("{}-{}{}", self.example, self.line, if self.replacement.is_empty() { "" } else { "-wait" })
    }
}

fn kernels_of(shell: &Shell, example: &str) -> Result<String> {
    Ok(shell.read_file(root().join("examples").join(example).join("src/kernels.rs"))?)
}

fn all(shell: &Shell) -> Result<Vec<Mutant>> {
    let mut mutants = Vec::new();
    for example in kernel_examples()? {
        for (text, line) in kernels_of(shell, &example)?.lines().zip(1..) {
            let replacements = CHANGES.iter().filter(|(call, _)| *call == text.trim()).flat_map(|(_, all)| *all);
            let matters =
                |replacement: &&&str| replacement.is_empty() || !NEED_ONLY_THE_BARRIER.contains(&example.as_str());
            mutants.extend(replacements.filter(matters).map(|replacement| Mutant {
                example: example.clone(),
                line,
                replacement,
            }));
        }
    }
    Ok(mutants)
}

/// Builds a program for each group, in which `DX_MUTANT` picks a mutant at run time. A GPU kernel cannot read that
/// variable, so with `for_gpu` each group has one mutant, which is always on.
fn build(shell: &Shell, groups: &[&[Mutant]], for_gpu: bool) -> Result<Vec<PathBuf>> {
    let workspace = root().join("target/mutants");
    let write = |path: PathBuf, text: &str| match shell.read_file(&path) {
        Ok(old) if old == text => Ok(()),
        _ => shell.write_file(path, text),
    };
    let names: Vec<_> = groups
        .iter()
        .map(|group| if for_gpu { group[0].name() } else { format!("{}-any", group[0].example) })
        .collect();
    for (group, name) in groups.iter().zip(&names) {
        let example = &group[0].example;
        let (folder, package) = (root().join("examples").join(example), workspace.join(name));
        for file in shell.read_dir(folder.join("src"))?.iter().filter(|file| !file.ends_with("kernels.rs")) {
            write(package.join("src").join(file.file_name().unwrap_or_default()), &shell.read_file(file)?)?;
        }
        let line = |(text, number): (&str, usize)| {
            let is_on = |mutant: &Mutant| match for_gpu {
                true => "true".into(),
                false => format!("std::env::var(\"DX_MUTANT\").is_ok_and(|name| name == {:?})", mutant.name()),
            };
            let here = group.iter().filter(|mutant| mutant.line == number);
            here.fold(text.to_string(), |rest, mutant| {
                format!("if {} {{ {} }} else {{ {rest} }}", is_on(mutant), mutant.replacement)
            }) + "\n"
        };
        write(
            package.join("src/kernels.rs"),
            &kernels_of(shell, example)?.lines().zip(1..).map(line).collect::<String>(),
        )?;
        let mut manifest =
            shell.read_file(folder.join("Cargo.toml"))?.replacen(&format!("\"{example}\""), &format!("\"{name}\""), 1);
        if folder.join("src/lib.rs").exists() {
            manifest += &format!("[lib]\nname = \"{example}\"\n");
        }
        write(package.join("Cargo.toml"), &manifest)?;
        write(package.join("build.rs"), if for_gpu { "fn main() { dx_build::kernels(); }" } else { "fn main() {}" })?;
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
    let mut programs = cargo::build(shell, &[cargo::bins(&names), vec!["--quiet"]].concat())?.executables;
    programs.sort_by_key(|program| names.iter().position(|name| *name == program.target));
    Ok(programs.into_iter().map(|program| program.path).collect())
}

/// The name and the program of each mutant. A name consists of the example and the number of the changed line.
pub fn for_gpu(shell: &Shell) -> Result<Vec<(String, PathBuf)>> {
    let mutants = all(shell)?;
    Ok(mutants.iter().map(Mutant::name).zip(build(shell, &Vec::from_iter(mutants.chunks(1)), true)?).collect())
}

pub fn run(shell: &Shell) -> Result<()> {
    let mutants = all(shell)?;
    ensure!(mutants.len() >= kernel_examples()?.len(), "only {} barriers and waits were found", mutants.len());
    let groups = Vec::from_iter(mutants.chunk_by(|left, right| left.example == right.example));
    let programs = build(shell, &groups, false)?;
    let runs = Vec::from_iter(
        groups.iter().zip(&programs).flat_map(|(group, program)| group.iter().map(move |mutant| (mutant, program))),
    );
    crate::in_parallel(&runs, |(mutant, program)| {
        let mut command = std::process::Command::new(program);
        let output = command.env("DX_DEVICE", "cpu").env("DX_MUTANT", mutant.name()).env_remove("DX_SM").output()?;
        let said = String::from_utf8_lossy(&output.stderr);
        let is_caught = said.contains("Error: kernel `")
            && said.contains("src/kernels.rs:")
            && CAUSES.iter().any(|cause| said.contains(cause));
        ensure!(is_caught, "the executor does not report the mutant {}:\n{said}", mutant.name());
        Ok(())
    })?;
    println!("mutants: the executor reports each of the {} changes to the examples' barriers and waits", mutants.len());
    Ok(())
}
