//! Packs tests, benchmarks and examples for a machine that has a GPU and no Rust.

use crate::{bench, cargo, examples, in_parallel, interop, mutants, netlib, peer, python, say, setup};
use anyhow::{Result, ensure};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use xshell::{Shell, cmd};

const SCRIPT: &str = include_str!("run.sh");
const MARKER: &str = ".dx-stage";

/// Packages whose tests launch no kernel, or need cargo.
const HOST_ONLY: &[&str] = &["cargo-dx", "dx-build", "dx-gemm", "dx-gemm-core", "dx-layout", "dx-macros", "xtask"];

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Part {
    Test,
    Bench,
    Demo,
    Interop,
    Mutants,
    Netlib,
}

fn under(folder: &str, file: PathBuf) -> (PathBuf, String) {
    let place = format!("{folder}/{}", file.file_name().unwrap_or_default().display());
    (file, place)
}

/// Each file to pack, and its place in the folder.
fn contents(shell: &Shell, parts: &[Part]) -> Result<Vec<(PathBuf, String)>> {
    let (wants, examples, mut files) = (|part| parts.is_empty() || parts.contains(&part), examples()?, Vec::new());
    if wants(Part::Test) {
        for test in cargo::build(shell, &["--tests"])?.executables {
            let has_tests =
                || shell.cmd(&test.path).arg("--list").quiet().read().is_ok_and(|list| list.contains(": test"));
            if test.is_test && !HOST_ONLY.contains(&test.package.as_str()) && has_tests() {
                // A package's library and its program may have the same name.
                let name = format!("tests/{}-{}", test.package, test.target);
                let is_taken = files.iter().any(|(_, other)| *other == name);
                files.push((test.path, if is_taken { name + "-2" } else { name }));
            }
        }
    }
    if wants(Part::Test) || wants(Part::Demo) {
        let programs = cargo::build(shell, &cargo::bins(&examples))?.executables.into_iter();
        files.extend(programs.map(|example| (example.path, format!("examples/{}", example.target))));
    }
    if wants(Part::Bench) {
        files.push((cargo::program(shell, "dx-bench")?, "bench/dx-bench".into()));
        files.push(under("bench", python::wheel(shell)?));
        for build in [peer::build, peer::build_pipelines, peer::build_solvers, bench::drop_in_libraries] {
            files.extend(shell.read_dir(build(shell)?)?.into_iter().map(|file| under("bench", file)));
        }
    }
    if parts.contains(&Part::Interop) {
        files.extend(interop::files(shell)?.into_iter().map(|file| under("interop", file)));
    }
    if parts.contains(&Part::Mutants) {
        files.extend(mutants::for_gpu(shell)?.into_iter().map(|(name, program)| (program, format!("mutants/{name}"))));
    }
    if parts.contains(&Part::Netlib) {
        let needed = shell.read_dir(netlib::prepare(shell)?)?.into_iter().chain([std::env::current_exe()?]);
        files.extend(needed.map(|file| under("netlib", file)));
    }
    Ok(files)
}

pub fn run(shell: &Shell, folder: &Path, parts: &[Part]) -> Result<()> {
    let is_ours = !folder.exists() || folder.join(MARKER).exists() || shell.read_dir(folder)?.is_empty();
    ensure!(is_ours, "{} holds other files: name a new or empty folder", folder.display());
    setup::core_source(shell)?;
    let files = contents(shell, parts)?;

    shell.write_file(folder.join(MARKER), "")?;
    shell.remove_path(folder.join("packed"))?;
    shell.write_file(folder.join("run"), SCRIPT)?;
    std::fs::set_permissions(folder.join("run"), PermissionsExt::from_mode(0o755))?;
    let (loose, packed) = (shell.create_temp_dir()?, shell.create_dir(folder.join("packed"))?);
    in_parallel(&files, |(from, name)| {
        let (shell, to) = (Shell::new()?, loose.path().join(name));
        shell.create_dir(to.parent().unwrap_or(folder))?;
        match shell.read_binary_file(from)? {
            // A cubin is an ELF file too, but not one that `strip` knows.
            bytes if bytes.starts_with(b"\x7fELF") && !name.ends_with(".cubin") => {
                Ok(cmd!(shell, "strip -o {to} {from}").quiet().run()?)
            }
            bytes => Ok(shell.write_file(&to, bytes)?),
        }
    })?;
    // The programs share much of their code, which xz can exploit only with a large dictionary.
    in_parallel(&shell.read_dir(loose.path())?, |part| {
        let (shell, name) = (Shell::new()?, part.file_name().unwrap_or_default());
        let archive = packed.join(name).with_extension("tar.xz");
        let tar = cmd!(shell, "tar --create --xz --file {archive} --directory").arg(loose.path()).arg(name);
        Ok(tar.env("XZ_OPT", "--lzma2=preset=1,dict=128MiB").quiet().run()?)
    })?;
    let bytes = shell.read_dir(packed)?.iter().map(|archive| Ok(archive.metadata()?.len())).sum::<Result<u64>>()?;
    say(&format!(
        "staged {} files, {:.1} MB: start them with {}",
        files.len(),
        bytes as f64 / 1e6,
        folder.join("run").display()
    ));
    Ok(())
}
