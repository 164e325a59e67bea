//! All that a change must pass beside the tests: lints, ptxas, mutants, installs and other versions of Rust.

use crate::cargo::{self, Built};
use crate::{assemble, install, mutants, netlib, python, say, setup, test, versions};
use anyhow::{Context, Error, Result};
use dx_build::{TARGET, Toolchain};
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::mpsc;
use xshell::{Shell, cmd};

const PYTHON: [&str; 5] = [
    "bench/peer",
    "cargo-dx/starter_python/python",
    "dx-blas/tests/data",
    "dx-python/src",
    "examples/with_torch/python",
];
const PYTHON_TESTS: [&str; 3] = ["cargo-dx/starter_python/tests", "examples/with_torch/tests", "tests/python"];

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Part {
    /// rustfmt, clippy, rustdoc, ruff and mypy
    Lints,
    /// Over 200 compiled descriptions, against float64
    Table,
    /// Assembles every kernel
    Ptxas,
    /// Takes each barrier out of each example
    Mutants,
    /// netlib's and LAPACK's programs on their stock inputs
    Netlib,
    /// Builds crates as users write them, with cargo and with the tool
    Crates,
    /// The Python modules, on the tensors of NumPy, PyTorch and JAX
    Python,
    /// Installs the tool, and starts projects from a git URL and from the packaged crates
    Install,
    /// The oldest and the newest tested Rust, and cargo's new build layout
    Versions,
}

pub fn run(shell: &Shell, parts: &[Part], layer: Option<&Path>) -> Result<()> {
    let (toolchain, wants) = (setup::core_source(shell)?, |part| parts.is_empty() || parts.contains(&part));
    // The download runs in the background. If it fails, the part that needs it tries again and says why.
    if wants(Part::Python) || wants(Part::Install) {
        let shell = shell.clone();
        std::thread::spawn(move || python::environment(&shell).map(drop));
    }
    if wants(Part::Lints) {
        lint(shell, &toolchain)?;
    }
    let ptxas = wants(Part::Ptxas).then(|| setup::ptxas(shell)).transpose()?;
    let (spare_shell, mut lacks_netlib, has_gpu) = (shell.clone(), false, test::has_gpu(shell));
    std::thread::scope(|scope| {
        let (built_ptx, receiver) = mpsc::channel();
        // The other steps often leave a core idle, so the mutants and ptxas run beside them at the lowest priority.
        let spare = scope.spawn(move || {
            rustix::process::nice(19)?;
            // With no GPU, the tests' build skips the PTX of some packages, so its build starts at once.
            let mut folders = BTreeMap::new();
            if ptxas.is_some() && !has_gpu {
                folders.extend(cargo::ptx_of(&spare_shell, &test::WITHOUT_PTX)?);
            }
            // If the other thread has failed, it reports why.
            let Ok(others) = receiver.recv() else { return Ok(()) };
            folders.extend::<Vec<_>>(others);
            if wants(Part::Mutants) {
                mutants::run(&spare_shell)?;
            }
            let Some(ptxas) = ptxas else { return Ok(()) };
            let missing = Vec::from_iter(test::WITHOUT_PTX.into_iter().filter(|&name| !folders.contains_key(name)));
            if !missing.is_empty() {
                folders.extend(cargo::ptx_of(&spare_shell, &missing)?);
            }
            assemble::run(&ptxas, &Vec::from_iter(folders))
        });
        test::skip_unused_ptx(shell);
        let built = if wants(Part::Table) || wants(Part::Ptxas) { test::build(shell, &[])? } else { Built::default() };
        // If the spare thread has failed, joining it reports why.
        _ = built_ptx.send(built.ptx);
        if wants(Part::Table) {
            let table = built.executables.iter().find(|program| program.package == test::TABLE);
            for device in test::devices(has_gpu) {
                let program = &table.context("cargo has not built the table's tests")?.path;
                cmd!(shell, "{program} --quiet").env("DX_DEVICE", device).run()?;
            }
        }
        if wants(Part::Netlib) {
            let folder = netlib::prepare(shell)?;
            lacks_netlib = !netlib::is_complete(&folder);
            for device in test::devices(has_gpu) {
                let _device = shell.push_env("DX_DEVICE", device);
                netlib::run(shell, &folder, false)?;
            }
        }
        if wants(Part::Crates) {
            cmd!(shell, "cargo test --workspace --no-fail-fast --test crates --test tool").arg(test::BUILDING).run()?;
        }
        if wants(Part::Python) {
            python::run(shell)?;
        }
        if wants(Part::Install) {
            install::run(shell)?;
        }
        if wants(Part::Versions) {
            versions::run(shell, &toolchain, layer)?;
        }
        spare.join().expect("the mutants and ptxas do not panic")
    })?;
    say(if lacks_netlib { "netlib's programs were skipped, and all other checks passed" } else { "all checks passed" });
    Ok(())
}

fn lint(shell: &Shell, toolchain: &Toolchain) -> Result<()> {
    setup::linters(shell);
    cmd!(shell, "cargo fmt --all --check").run()?;
    let linters = setup::python_linters(shell)?;
    cmd!(shell, "{linters}/bin/ruff check --no-cache --line-length 120 {PYTHON...} {PYTHON_TESTS...}").run()?;
    cmd!(shell, "python3 -m mypy --strict --ignore-missing-imports --cache-dir target/mypy {PYTHON...}")
        .env("PYTHONPATH", linters)
        .run()?;
    // With `DOCS_RS`, cust does not look for CUDA, and no lint waits for a GPU build. The lints get their own target
    // folder, as the variable would otherwise rerun the build scripts and so rebuild all tests.
    let _lints = [shell.push_env("DOCS_RS", "1"), shell.push_env("CARGO_TARGET_DIR", "target/lints")];
    cmd!(shell, "cargo clippy --workspace --all-targets --features with_cust/cust -- --deny warnings").run()?;
    cmd!(shell, "cargo doc --package dx-gemm --package dx-build --package dx-blas --no-deps")
        .env("RUSTDOCFLAGS", "--deny warnings")
        .run()?;

    let mut flags = toolchain.prepare().map_err(Error::msg)?.library_flags;
    flags.push(format!("--sysroot={}", toolchain.sysroot.display()));
    // In a shared target folder, `RUSTC_BOOTSTRAP` would rebuild the macros and all that uses them.
    cmd!(shell, "cargo clippy --package dx-gemm --target {TARGET} --target-dir target/gpu-lint -- --deny warnings")
        .env("RUSTC_BOOTSTRAP", "1")
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        .run()?;
    Ok(())
}
