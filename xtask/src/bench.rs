//! Starts the benchmarks, with the peers that the chosen suites need.

use crate::{cargo, hand_over, peer, root, setup};
use anyhow::Result;
use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};
use xshell::Shell;

pub fn run(shell: &Shell, arguments: &[String]) -> Result<ExitCode> {
    setup::core_source(shell)?;
    let program = cargo::program(shell, "dx-bench")?;
    let mut bench = Command::new(&program);
    bench.args(arguments);
    if arguments.iter().any(|argument| argument == "-h" || argument == "--help") {
        return hand_over(&mut bench);
    }
    // Wrong arguments and a missing GPU show before any long download or build.
    let needs = Command::new(program).args(arguments).arg("--dry-run").stderr(Stdio::inherit()).output()?;
    if !needs.status.success() {
        return Ok(ExitCode::FAILURE);
    }
    for need in String::from_utf8(needs.stdout)?.split_whitespace() {
        match need {
            "cuBLASDx" => bench.env("DX_PEER_DIR", peer::build(shell)?),
            "PyTorch" => bench.envs(setup::torch(shell)?.map(|folder| ("PYTHONPATH", folder))),
            _ => bench.env("DX_CUBLAS_DIR", setup::cublas(shell)?),
        };
    }
    hand_over(&mut bench)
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
