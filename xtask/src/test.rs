//! The tests and the examples.

use crate::{cargo, examples, interop, netlib, say, setup};
use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

/// The tests in modules of this name build whole crates, which takes minutes. `cargo xtask check` runs them.
pub const BUILDING: &str = "building::";

/// This package has over 200 compiled descriptions, which take minutes too. `cargo xtask check` tests it.
pub const TABLE: &str = "dx-table";

/// With no GPU, only the check `ptxas` needs the PTX of these packages, which takes almost half of the build's time.
pub const WITHOUT_PTX: [&str; 3] = ["dx-blas", "dx-solver-tests", "dx-tests"];

pub fn run(shell: &Shell) -> Result<()> {
    setup::core_source(shell)?;
    let (has_gpu, has_any_gpu) = (has_gpu(shell), oldest_gpu(shell).is_some());
    skip_unused_ptx(shell);
    let built = build(shell, &["--exclude", TABLE])?;
    let (examples, netlib_folder) = (examples()?, netlib::prepare(shell)?);
    for device in devices(has_gpu) {
        say(&format!("testing with DX_DEVICE={device}"));
        let _device = shell.push_env("DX_DEVICE", device);
        let also_gpu_tests = (device == "gpu").then_some("--include-ignored");
        cmd!(shell, "cargo test --workspace --exclude {TABLE} --no-fail-fast")
            .args(["--", "--skip", BUILDING])
            .args(also_gpu_tests)
            .run()?;
        netlib::run(shell, &netlib_folder, true)?;
    }
    for device in devices(has_any_gpu) {
        say(&format!("running the examples with DX_DEVICE={device}"));
        let _device = shell.push_env("DX_DEVICE", device);
        for example in built.executables.iter().filter(|program| !program.is_test && examples.contains(&program.target))
        {
            for sm in ["75", "80", "90"] {
                println!("example {}, up to sm_{sm}", example.target);
                shell.cmd(&example.path).env("DX_SM", sm).quiet().run()?;
            }
        }
    }
    for example in interop::EXAMPLES {
        match has_gpu {
            true => ensure!(interop::command(shell, example)?.status()?.success(), "the example {example} failed"),
            false if example == "with_torch" => println!("example {example}: left to `cargo xtask check python`"),
            false => println!("example {example}: skipped, as it needs a GPU of sm_80 or later"),
        }
    }
    say(if has_gpu { "all passed" } else { "all passed; the tests that need a GPU of sm_80 or later were skipped" });
    Ok(())
}

/// The tests and the examples, but not the benchmark's program, which is slow to build and needs a GPU.
pub fn build(shell: &Shell, options: &[&str]) -> Result<cargo::Built> {
    cargo::build(shell, &[&cargo::bins(&examples()?), &["--tests"][..], options].concat())
}

pub fn skip_unused_ptx(shell: &Shell) {
    if !has_gpu(shell) {
        shell.set_var("DX_SKIP_PTX", WITHOUT_PTX.join(","));
    }
}

/// Whether the tests can run on a GPU here. Many of them use pipelines or `dx-blas`, which need sm_80.
pub fn has_gpu(shell: &Shell) -> bool {
    oldest_gpu(shell).is_some_and(|sm| sm >= 80)
}

fn oldest_gpu(shell: &Shell) -> Option<u32> {
    let query = cmd!(shell, "nvidia-smi --query-gpu=compute_cap --format=csv,noheader");
    least_sm(&query.quiet().ignore_stderr().read().ok()?)
}

fn least_sm(capabilities: &str) -> Option<u32> {
    capabilities.lines().filter_map(|line| line.trim().replace('.', "").parse().ok()).min()
}

/// The values of `DX_DEVICE` to test with.
pub fn devices(has_gpu: bool) -> impl Iterator<Item = &'static str> {
    ["cpu"].into_iter().chain(has_gpu.then_some("gpu"))
}

#[test]
fn the_oldest_gpu_decides() {
    assert_eq!(["9.0\n", "12.0\n7.5\n", "No devices were found\n"].map(least_sm), [Some(90), Some(75), None]);
}
