//! Builds the cuBLASDx side of the benchmarks.

use crate::{in_parallel, root, say, setup};
use anyhow::{Result, ensure};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::process::Command;
use xshell::Shell;

const PARTS: u32 = 6;

/// A folder with `peer_1.so` and the other parts.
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
