//! Assembles every kernel with ptxas, and checks the examples for the expected instruction and for spills.

use crate::{in_parallel, kernel_examples};
use anyhow::{Context, Result, bail, ensure};
use std::path::{Path, PathBuf};
use std::process::Command;

const FMA_F32: &str = "fma.rn.f32";
const FMA_F64: &str = "fma.rn.f64";
const MAD: &str = "mad.lo.s64";
const MMA: &str = "mma.sync.aligned";
const WGMMA: &str = "wgmma.mma_async";

/// The instruction that an example's kernel must contain. `instance` is an index into the kernel's `instances`.
fn expected(kernel: &str, instance: usize, sm: u32) -> Result<&'static str> {
    let best = if sm == 90 { WGMMA } else { MMA };
    Ok(match (kernel, instance) {
        ("linear" | "two_stage" | "accumulating" | "returning" | "custom_layout", _) => best,
        (
            "scaled_relu" | "lower_times" | "linear_gelu" | "two_layers" | "attend" | "scaled" | "nearest"
            | "lower_triangle" | "up" | "down" | "convolve" | "linear_int4" | "linear_q4_0",
            _,
        ) => best,
        ("two_stages" | "pipelined", _) | ("block_gemm", 1) => WGMMA,
        ("per_element" | "shared_tiles" | "resident_a" | "register_tiles" | "block_gemm", _) => FMA_F32,
        ("solve" | "factor", _) => FMA_F64,
        ("clear" | "choose" | "combine" | "sort" | "pack", _) => "st.global",
        ("in_shared_memory" | "at_compile_time" | "at_run_time" | "transform", _) => MMA,
        ("laid_out", 0 | 1) => MMA,
        ("decoupled" | "batched" | "advance" | "laid_out", _) | ("multiply", 4) => FMA_F32,
        ("multiply", 2 | 3) if sm == 75 => FMA_F32,
        ("gram" | "magnitudes", _) | ("multiply", 5) => {
            if sm == 75 {
                FMA_F64
            } else {
                MMA
            }
        }
        ("multiply", 7) => FMA_F64,
        ("multiply", 8) => MAD,
        ("multiply", _) => best,
        _ => bail!("xtask/src/assemble.rs does not say which instruction `{kernel}` should use"),
    })
}

fn check(ptxas: &Path, file: &Path, is_example: bool) -> Result<()> {
    let ptx = std::fs::read_to_string(file)?;
    let is_pipeline = ptx.contains("griddepcontrol");
    let target = ptx.lines().find_map(|line| line.strip_prefix(".target ")).context("it has no target")?;
    let output =
        Command::new(ptxas).args(["--verbose", "--output-file=/dev/null", "--gpu-name", target]).arg(file).output()?;
    let report = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "ptxas refuses it:\n{report}");
    ensure!(!(is_example || is_pipeline) || !report.contains("serialized"), "its wgmmas do not overlap:\n{report}");
    if !is_example {
        return Ok(());
    }
    let name = file.file_stem().unwrap_or_default().to_string_lossy();
    let [_, instance, _, kernel] = name.rsplitn(4, '_').collect::<Vec<_>>()[..] else {
        bail!("its name is not a symbol")
    };
    // A producer has few registers, so ptxas may keep some of its constants on the stack. A producer that runs a
    // scheduler also keeps that scheduler's state there between tiles.
    let most = match kernel {
        "up" | "down" => 160,
        "lower_triangle" => 80,
        _ if ptx.contains("mbarrier") => 48,
        _ => 0,
    };
    let frames = Vec::from_iter(
        report.lines().filter_map(|line| line.split_once(" bytes stack frame")?.0.trim().parse::<usize>().ok()),
    );
    ensure!(
        !frames.is_empty() && frames.iter().all(|&bytes| bytes <= most) && !ptx.contains(".local"),
        "it uses local memory:\n{report}"
    );

    let instruction = expected(kernel, instance.parse()?, target[3..].trim_end_matches('a').parse()?)?;
    // Addresses take a few integer multiply-adds too.
    let least = if instruction == MAD { 100 } else { 1 };
    ensure!(ptx.matches(instruction).count() >= least, "it has no `{instruction}` for {target}");
    Ok(())
}

pub fn run(ptxas: &Path, folders: &[(String, PathBuf)]) -> Result<()> {
    let (examples, mut files) = (kernel_examples()?, Vec::new());
    for example in &examples {
        ensure!(folders.iter().any(|(package, _)| package == example), "the example `{example}` has no PTX");
    }
    for (package, folder) in folders {
        for entry in folder.read_dir()? {
            files.push((entry?.path(), examples.contains(package)));
        }
    }
    in_parallel(&files, |(file, is_example)| {
        check(ptxas, file, *is_example).with_context(|| file.display().to_string())
    })?;
    let strict = files.iter().filter(|(_, is_example)| *is_example).count();
    println!(
        "ptxas: {} kernels assemble; the examples' {strict} have their instruction and spill no more than they may",
        files.len()
    );
    Ok(())
}
