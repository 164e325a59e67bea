//! Starts the benchmarks, with the peers that the chosen suites need.

use crate::{cargo, hand_over, netlib, peer, python, root, setup};
use anyhow::Result;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use xshell::{Shell, cmd};

pub fn run(shell: &Shell, arguments: &[String]) -> Result<ExitCode> {
    setup::core_source(shell)?;
    let program = cargo::program(shell, "dx-bench")?;
    let mut bench = Command::new(&program);
    bench.args(arguments);
    if arguments.iter().any(|argument| ["-h", "--help", "--dry-run"].contains(&argument.as_str())) {
        return hand_over(&mut bench);
    }
    // The dry run reports wrong arguments or a missing GPU before any long download or build.
    let needs = Command::new(program).args(arguments).arg("--dry-run").stderr(Stdio::inherit()).output()?;
    if !needs.status.success() {
        return Ok(ExitCode::FAILURE);
    }
    for need in String::from_utf8(needs.stdout)?.split_whitespace() {
        match need {
            "cuBLASDx" => bench.env("DX_PEER_DIR", peer::build(shell)?),
            "libmathdx" => bench.env("DX_PIPELINE_PEER_DIR", peer::build_pipelines(shell)?),
            "cuSolverDx" => bench.env("DX_SOLVER_PEER_DIR", peer::build_solvers(shell)?),
            "OpenBLAS" => bench.env("DX_DROP_IN_DIR", drop_in_libraries(shell)?),
            "PyTorch" => bench.env("DX_PYTHON", python::environment(shell)?),
            "with_torch" => bench.env("PYTHONPATH", python::installed(shell)?),
            _ => bench.env("DX_CUBLAS_DIR", setup::cublas(shell)?),
        };
    }
    hand_over(&mut bench)
}

/// A folder with OpenBLAS, and with libdx_blas.so as users build it.
pub fn drop_in_libraries(shell: &Shell) -> Result<PathBuf> {
    let folder = shell.create_dir(root().join("target/drop-in"))?;
    netlib::openblas(shell)?.iter().try_for_each(|file| shell.copy_file(file, &folder))?;
    cmd!(shell, "cargo build --release --package dx-blas-c --target-dir target").run()?;
    shell.copy_file("target/release/libdx_blas.so", &folder)?;
    Ok(folder)
}

pub fn study(shell: &Shell, csv: Option<PathBuf>) -> Result<ExitCode> {
    let measured = root().join("target/ladder.csv");
    if csv.is_none()
        && run(shell, &["ladder".into(), "--csv".into(), measured.display().to_string()])? != ExitCode::SUCCESS
    {
        return Ok(ExitCode::FAILURE);
    }
    setup::core_source(shell)?;
    hand_over(Command::new(cargo::program(shell, "ladder")?).arg(csv.unwrap_or(measured)).arg(root().join("docs")))
}

pub fn chart(shell: &Shell, csv: &Path, gpu: &str, output: Option<PathBuf>) -> Result<ExitCode> {
    setup::core_source(shell)?;
    let picture = output.unwrap_or_else(|| root().join("docs/images/pipeline.svg"));
    hand_over(Command::new(cargo::program(shell, "dx-chart")?).arg(csv).arg(gpu).arg(picture))
}
