//! Runs `dx-blas-c/tests/interface.c`, which is linked with the library and has no other BLAS.

use super::{compile, shell_for};
use anyhow::{Result, ensure};
use std::path::Path;
use xshell::Shell;

const INTERFACE: &str = "interface";

pub fn build(shell: &Shell, folder: &Path) -> Result<()> {
    compile(shell, "interface.c", &folder.join(INTERFACE), &["-Idx-blas-c/include", "-ldx_blas"])
}

/// Runs the program with valid and invalid settings. Returns whether it ran on a GPU.
pub fn check(folder: &Path, device: &str) -> Result<bool> {
    let ((shell, _scratch), program) = (shell_for(folder)?, folder.join(INTERFACE));
    shell.set_var("DX_DEVICE", device);
    let settings =
        [("DX_BLAS_TILE", "3"), ("DX_BLAS_CACHE", "1K"), ("DX_BLAS_MATH", "tf32"), ("DX_BLAS_TIMELINE", "timeline")];
    shell.cmd(&program).envs(settings).quiet().run()?;
    let (report, timeline) = (shell.read_file("report")?, shell.read_file("timeline")?);
    let events = &serde_json::from_str::<serde_json::Value>(&timeline)?["traceEvents"];
    ensure!(events.as_array().into_iter().flatten().any(|event| event["name"] == "herk"), "the timeline has no herk");
    ensure!(
        report.contains("cblas_zgemmt: 1 calls taken as 18 tasks") && !report.contains(" 0 evictions"),
        "the settings had no effect:\n{report}"
    );
    for name in ["DX_BLAS_DEVICES", "DX_BLAS_CACHE", "DX_BLAS_TILE", "DX_BLAS_MATH"] {
        let message = shell.cmd(&program).env(name, "much").quiet().ignore_status().read_stderr()?;
        ensure!(message.contains(&format!("{name} is \"much\": use")), "a bad {name} gave {message:?}");
    }
    let place = report.lines().rfind(|line| line.starts_with("on ")).unwrap_or_default();
    println!("the C interface passed {place}");
    Ok(!place.starts_with("on the CPU executor"))
}
