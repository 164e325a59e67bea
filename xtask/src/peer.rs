//! Builds the cuBLASDx and cuSolverDx sides of the benchmarks.

use crate::{in_parallel, root, say, setup};
use anyhow::{Result, ensure};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::process::Command;
use xshell::Shell;

const PARTS: u32 = 6;

/// The variants of cuBLASDx's pipeline, as `cublasdx_pipeline.py` takes them. Each adds over 1 MB to a staged folder.
const PIPELINES: [&str; 5] = [
    "128x256x64-256-4-heuristic",
    "128x128x64-256-6-heuristic",
    "128x128x64-128-3-fixed",
    "128x128x64-256-3-fixed",
    "64x128x128-128-4-heuristic",
];

/// Builds `cublasdx.cu`, and returns the folder with `peer_1.so` and the other parts.
pub fn build(shell: &Shell) -> Result<PathBuf> {
    let (source, mut hasher) = (root().join("bench/peer/cublasdx.cu"), DefaultHasher::new());
    shell.read_file(&source)?.hash(&mut hasher);
    let folder = shell.create_dir(dx_build::cache_dir().join(format!("peer-{:016x}", hasher.finish())))?;
    let library = |part: &u32| folder.join(format!("peer_{part}.so"));
    let missing: Vec<_> = (1..=PARTS).filter(|part| !library(part).exists()).collect();
    if missing.is_empty() {
        return Ok(folder);
    }
    let toolkit = setup::peer_toolkit(shell)?;
    say(&format!(
        "building {} parts of the cuBLASDx peer, each for two minutes, into {}",
        missing.len(),
        folder.display()
    ));
    in_parallel(&missing, |part| {
        let (mut nvcc, partial) =
            (Command::new(toolkit.join("cu13/bin/nvcc")), library(part).with_extension("partial"));
        nvcc.current_dir(&toolkit).args(["-Imathdx/include", "-Imathdx/external/cutlass/include", "-Lcu13/lib"]);
        nvcc.args(["-std=c++17", "-O3", "-arch=sm_90", "--expt-relaxed-constexpr", "-DNDEBUG", "-w", "-shared"]);
        nvcc.args(["-Xcompiler", "-fPIC,-fvisibility=hidden", "-Xlinker", "-s", &format!("-DPART={part}")]);
        ensure!(nvcc.arg(&source).arg("-o").arg(&partial).status()?.success(), "nvcc failed on part {part}");
        Ok(std::fs::rename(partial, library(part))?)
    })?;
    Ok(folder)
}

/// Returns a folder with the cubins of each of the [`PIPELINES`], and a list of them for each.
pub fn build_pipelines(shell: &Shell) -> Result<PathBuf> {
    by_libmathdx(shell, "cublasdx_pipeline", "pipelines", &PIPELINES.map(String::from))
}

/// The same for cuSolverDx's factorisations.
pub fn build_solvers(shell: &Shell) -> Result<PathBuf> {
    let variants = ["getrf", "potrf", "geqrf"].map(|routine| [8, 16, 32, 64].map(|n| format!("{routine}-{n}")));
    by_libmathdx(shell, "cusolverdx", "solvers", variants.as_flattened())
}

/// Runs the script `name` for each variant whose list of cubins, `VARIANT.extension`, does not exist yet.
fn by_libmathdx(shell: &Shell, name: &str, extension: &str, variants: &[String]) -> Result<PathBuf> {
    let (script, mut hasher) = (root().join(format!("bench/peer/{name}.py")), DefaultHasher::new());
    for source in [&script, &script.with_extension("cu"), &script.with_file_name("libmathdx.py")] {
        shell.read_file(source)?.hash(&mut hasher);
    }
    (setup::LIBMATHDX, variants).hash(&mut hasher);
    let folder = shell.create_dir(dx_build::cache_dir().join(format!("peer-{name}-{:016x}", hasher.finish())))?;
    let missing: Vec<_> = variants.iter().filter(|one| !folder.join(format!("{one}.{extension}")).exists()).collect();
    if missing.is_empty() {
        return Ok(folder);
    }
    let libraries = setup::libmathdx(shell)?;
    say(&format!("building {} variants of {name}, each for up to a minute, into {}", missing.len(), folder.display()));
    in_parallel(&missing, |variant| {
        let status =
            Command::new("python3").arg("-B").arg(&script).arg(&libraries).arg(variant).arg(&folder).status()?;
        ensure!(status.success(), "the variant {variant} of {name} does not build");
        Ok(())
    })?;
    Ok(folder)
}
