//! Runs netlib's programs for the level 3 BLAS with the library preloaded, and proves that their calls reached it.

use super::{Calls, LIBRARY, numbers, shell_for};
use crate::{in_parallel, say};
use anyhow::{Context, Result, ensure};
use std::path::Path;

/// Each program and its input, the slowest first.
pub const PROGRAMS: [[&str; 2]; 8] = [
    ["xzcblat3", "zin3"],
    ["xccblat3", "cin3"],
    ["xdcblat3", "din3"],
    ["xscblat3", "sin3"],
    ["xblat3z", "zblat3.in"],
    ["xblat3c", "cblat3.in"],
    ["xblat3d", "dblat3.in"],
    ["xblat3s", "sblat3.in"],
];

/// These two cover the CBLAS and Fortran interfaces, and a real and a complex type.
const QUICK: [[&str; 2]; 2] = [["xdcblat3", "din3"], ["xblat3z", "zblat3.in"]];

struct Pass {
    name: &'static str,
    /// Replaces the sizes in netlib's input files.
    sizes: Option<&'static str>,
    tile: &'static str,
    devices: usize,
}

const STANDARD: Pass = Pass { name: "netlib's inputs", sizes: None, tile: "", devices: 1 };
const TILED: Pass =
    Pass { name: "sizes 0, 1 and 5 in tiles of 3, on two devices", sizes: Some("0 1 5"), tile: "3", devices: 2 };
/// Netlib's own sizes are too small for the fast kernels. This pass would take hours on the CPU executor.
const LARGE: Pass = Pass { name: "sizes 35 and 65, on the fast kernels", sizes: Some("35 65"), tile: "48", devices: 1 };

pub fn check_all(folder: &Path, is_gpu: bool, is_quick: bool) -> Result<()> {
    let passes = [Some(TILED), (!is_quick).then_some(STANDARD), (!is_quick && is_gpu).then_some(LARGE)];
    let programs = if is_quick { &QUICK[..] } else { &PROGRAMS };
    for pass in passes.iter().flatten() {
        say(&format!("netlib: {}", pass.name));
        let check =
            |&[program, input]: &[&str; 2]| check(folder, program, input, pass, is_gpu).context(program.to_owned());
        // On a GPU they run one at a time, as processes that share it wait long for their time slices.
        if is_gpu { programs.iter().try_for_each(check) } else { in_parallel(programs, check) }?;
    }
    Ok(())
}

fn check(folder: &Path, program: &str, input: &str, pass: &Pass, is_gpu: bool) -> Result<()> {
    let (shell, _scratch) = shell_for(folder)?;
    let given = shell.read_file(folder.join(input))?;
    let text = String::from_iter(given.lines().map(|line| match pass.sizes {
        Some(sizes) if line.ends_with("NUMBER OF VALUES OF N") => format!("{}\n", sizes.split(' ').count()),
        Some(sizes) if line.ends_with("VALUES OF N") => format!("{sizes}\n"),
        _ => format!("{line}\n"),
    }));
    let devices = vec![if is_gpu { "0" } else { "cpu" }; pass.devices].join(",");
    let command = shell.cmd(folder.join(program)).env("LD_PRELOAD", folder.join(LIBRARY)).stdin(text).quiet();
    let command = command.env("DX_BLAS_THRESHOLD", "0");
    let printed = command.env("DX_BLAS_DEVICES", devices).env("DX_BLAS_TILE", pass.tile).read()?;
    // The Fortran programs write their summary to a file. Every program exits with 0, even if tests fail.
    let summary = if input.ends_with(".in") { shell.read_file(input.replace(".in", ".out"))? } else { printed };
    let report = shell.read_file("report")?;
    ensure!(report.lines().filter(|line| line.starts_with("on ")).count() == pass.devices, "wrong devices:\n{report}");
    let routines =
        Vec::from_iter(given.lines().filter(|line| line.contains("PUT F FOR NO TEST")).filter_map(first_word));
    let [calls, tasks] = tally(&routines, &summary, &report).with_context(|| format!("{summary}\n{report}"))?;
    println!(
        "{program}: {} routines and their error exits passed; all {calls} calls came here, as {tasks} tasks",
        routines.len()
    );
    Ok(())
}

fn first_word(line: &str) -> Option<&str> {
    line.split_whitespace().next()
}

/// The numbers of calls and tasks. Fails unless all routines passed and dx took exactly the calls that netlib made.
fn tally(routines: &[&str], summary: &str, report: &str) -> Result<[u64; 2]> {
    ensure!(!routines.is_empty() && summary.contains("END OF TESTS") && !summary.contains("***"), "the tests failed");
    routines.iter().try_fold([0, 0], |[all_calls, all_tasks], &routine| {
        let is_cblas = routine.starts_with("cblas_");
        // Some programs of LAPACK 3.12 print GEMMTR without its last letter.
        let is_its_name = |word: &str| word == routine || routine.strip_suffix(['R', 'r']) == Some(word);
        let passed = Vec::from_iter(
            summary.lines().filter(|line| first_word(line).is_some_and(is_its_name) && line.contains(" PASSED ")),
        );
        // CBLAS is tested in two layouts.
        let is_complete = passed.len() == 2 + usize::from(is_cblas) && passed[0].contains("ERROR-EXITS");
        ensure!(is_complete, "{routine} did not pass all its tests");
        let made: u64 = passed.iter().flat_map(|line| numbers(line)).sum();
        let symbol = if is_cblas { format!("{routine}:") } else { format!("{}_:", routine.to_lowercase()) };
        let counted = Calls::of(report, &symbol);
        let are_all_taken = counted.taken == made && counted.tasks > 0 && counted.forwarded == 0;
        ensure!(are_all_taken, "netlib made {made} calls of {routine}, but the report has {counted:?}");
        Ok([all_calls + made, all_tasks + counted.tasks])
    })
}

#[test]
fn a_pass_counts_only_if_every_call_came_here() {
    let summary =
        " DSYR2K PASSED THE TESTS OF ERROR-EXITS\n DSYR2K PASSED THE COMPUTATIONAL TESTS (  1944 CALLS)\n END OF TESTS";
    let tally = |summary: &str, [taken, tasks, forwarded]: [u64; 3]| {
        tally(&["DSYR2K"], summary, &format!("dsyr2k_: {taken} calls taken as {tasks} tasks, {forwarded} forwarded"))
            .ok()
    };
    assert_eq!(tally(summary, [1944, 9, 0]), Some([1944, 9]));
    assert_eq!([[1943, 9, 0], [1944, 0, 0], [1944, 9, 1]].map(|counts| tally(summary, counts)), [None; 3]);
    assert_eq!(tally(&summary.replacen("PASSED", "FAILED", 1), [1944, 9, 0]), None);
}
