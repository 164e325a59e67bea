//! Everything that CI runs.

use crate::{assemble, cargo, examples, install, interop, mutants, netlib, say, setup};
use anyhow::{Result, ensure};
use dx_build::{TARGET, Toolchain};
use xshell::{Shell, cmd};

const PYTHON: [&str; 2] = ["bench/peer", "examples/with_torch"];

pub fn run(shell: &Shell) -> Result<()> {
    setup::linters(shell);
    let (toolchain, ptxas) = (setup::core_source(shell)?, setup::ptxas(shell)?);
    lint(shell)?;
    let examples = examples()?;
    // Not the benchmark's program, which is slow to build and needs a GPU.
    let built = cargo::build(shell, &[cargo::bins(&examples), vec!["--tests"]].concat())?;
    let has_gpu =
        cmd!(shell, "nvidia-smi --list-gpus").quiet().ignore_stderr().read().is_ok_and(|list| !list.is_empty());
    let spare_shell = shell.clone();
    std::thread::scope(|scope| {
        // The other steps often leave a core idle. These two take only that time, and print little.
        let spare = scope.spawn(|| {
            let shell = spare_shell;
            rustix::process::nice(19)?;
            mutants::run(&shell).and_then(|()| assemble::run(&ptxas, &built.ptx))
        });
        lint_for_gpu_and_docs(shell, &toolchain)?;
        test(shell, &built, &examples, has_gpu)?;
        install::run(shell)?;
        spare.join().expect("the mutants and ptxas do not panic")
    })?;
    say(if has_gpu { "all passed" } else { "all passed; with no GPU here, the tests that need one were skipped" });
    Ok(())
}

fn lint(shell: &Shell) -> Result<()> {
    cmd!(shell, "cargo fmt --all --check").run()?;
    let linters = setup::python_linters(shell)?;
    cmd!(shell, "{linters}/bin/ruff check --no-cache --line-length 120 {PYTHON...}").run()?;
    cmd!(shell, "python3 -m mypy --strict --ignore-missing-imports --cache-dir target/mypy {PYTHON...}")
        .env("PYTHONPATH", linters)
        .run()?;
    // With that variable, cust does not look for CUDA, and no lint waits for a GPU build.
    let clippy = cmd!(shell, "cargo clippy --workspace --all-targets --features with_cust/cust -- --deny warnings");
    Ok(clippy.env("DOCS_RS", "1").run()?)
}

fn lint_for_gpu_and_docs(shell: &Shell, toolchain: &Toolchain) -> Result<()> {
    // In the usual folder, `RUSTC_BOOTSTRAP` would rebuild the macros, and then all that uses them.
    cmd!(shell, "cargo clippy --package dx-gemm --target {TARGET} --target-dir target/gpu-lint -- --deny warnings")
        .env("RUSTC_BOOTSTRAP", "1")
        .env("CARGO_ENCODED_RUSTFLAGS", format!("--sysroot\x1f{}", toolchain.sysroot.display()))
        .run()?;
    let doc = cmd!(shell, "cargo doc --package dx-gemm --package dx-build --package dx-blas --no-deps");
    Ok(doc.env("RUSTDOCFLAGS", "--deny warnings").run()?)
}

fn test(shell: &Shell, built: &cargo::Built, examples: &[String], has_gpu: bool) -> Result<()> {
    let netlib_folder = netlib::prepare(shell)?;
    for device in ["cpu", "gpu"].into_iter().take(1 + usize::from(has_gpu)) {
        say(&format!("testing with DX_DEVICE={device}"));
        let _device = shell.push_env("DX_DEVICE", device);
        let also_gpu_tests = (device == "gpu").then_some("--include-ignored");
        cmd!(shell, "cargo test --workspace --no-fail-fast -- {also_gpu_tests...}").run()?;
        netlib::run(shell, &netlib_folder, false)?;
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
            false => println!("example {example}: skipped, as it needs a GPU"),
        }
    }
    Ok(())
}
