//! LAPACK's tests of its routines for linear systems, with the library preloaded.

use super::{Calls, LIBRARY, forced, numbers, shell_for};
use crate::{in_parallel, say};
use anyhow::{Context, Result, ensure};
use std::path::Path;

/// Each program and its input, the slowest first.
pub const PROGRAMS: [[&str; 2]; 4] =
    [["xlintstz", "ztest.in"], ["xlintstd", "dtest.in"], ["xlintstc", "ctest.in"], ["xlintsts", "stest.in"]];

struct Pass {
    name: &'static str,
    programs: &'static [[&'static str; 2]],
    is_forced: bool,
    /// Replaces the sizes in the stock input files.
    sizes: Option<&'static str>,
    /// Only the routines for general and positive definite matrices, which use LU and Cholesky.
    is_dense_only: bool,
}

const STOCK: Pass = Pass {
    name: "stock inputs, with the default settings",
    programs: PROGRAMS.split_at(2).0,
    is_forced: false,
    sizes: None,
    is_dense_only: false,
};
const FORCED: Pass =
    Pass { name: "small sizes, with every call taken", is_forced: true, sizes: Some("0 1 5"), ..STOCK };
const ALL_TYPES: Pass = Pass {
    name: "LU and Cholesky in all types, with every call taken",
    programs: &PROGRAMS,
    sizes: Some("0 1 3 50"),
    is_dense_only: true,
    ..FORCED
};

pub fn check_all(folder: &Path, is_gpu: bool) -> Result<()> {
    // The passes in which dx takes every call would need hours on the CPU executor.
    for pass in if is_gpu { &[STOCK, FORCED, ALL_TYPES][..] } else { &[STOCK] } {
        say(&format!("LAPACK: {}", pass.name));
        let check = |&[program, input]: &[&str; 2]| check(folder, program, input, pass).context(program.to_owned());
        // On the GPU, programs run one at a time, as processes that share it wait long for their time slices.
        if pass.is_forced { pass.programs.iter().try_for_each(check) } else { in_parallel(pass.programs, check) }?;
    }
    if !is_gpu {
        println!("LAPACK with every call taken: skipped, as it needs a GPU");
    }
    Ok(())
}

fn input_for(pass: &Pass, stock: &str) -> String {
    let is_other_family = |line: &str| {
        line.starts_with(char::is_alphabetic)
            && line.split(' ').next().is_some_and(|word| word.len() == 3 && !["GE", "PO"].contains(&&word[1..]))
    };
    let lines = stock.lines().filter(|line| !(pass.is_dense_only && is_other_family(line)));
    String::from_iter(lines.map(|line| match pass.sizes {
        Some(sizes) if line.ends_with("values of M") || line.ends_with("values of N") => {
            format!("{}\n", sizes.split(' ').count())
        }
        Some(sizes) if line.contains("Values of M (") || line.contains("Values of N (") => format!("{sizes}\n"),
        _ => format!("{line}\n"),
    }))
}

fn check(folder: &Path, program: &str, input: &str, pass: &Pass) -> Result<()> {
    let (shell, _scratch) = shell_for(folder)?;
    let text = input_for(pass, &shell.read_file(folder.join(input))?);
    let command = shell.cmd(folder.join(program)).env("LD_PRELOAD", folder.join(LIBRARY)).stdin(text).quiet();
    let printed = command.envs(pass.is_forced.then(|| forced(true))).ignore_stderr().read()?;
    let tests = tests_passed(&printed).with_context(|| format!("the tests failed:\n{printed}"))?;
    let report = shell.read_file("report")?;
    let letter = &input[..1];
    for routine in ["gemm", "getrf", "getrs", "gesv", "potrf", "potrs", "posv"] {
        let Calls { taken, forwarded, .. } = Calls::of(&report, &format!("{letter}{routine}_:"));
        ensure!(
            if pass.is_forced { taken } else { forwarded } > 0,
            "no call of {letter}{routine} went to the expected library:\n{report}"
        );
    }
    let Calls { taken, forwarded, .. } = Calls::of(&report, "");
    ensure!(if pass.is_forced { forwarded } else { taken } == 0, "some calls went the wrong way:\n{report}");
    println!(
        "{program}: {tests} tests and the error exits passed; {taken} calls were taken, and {forwarded} forwarded"
    );
    Ok(())
}

/// The number of tests, or `None` if any failed. The programs exit with 0 even then.
fn tests_passed(printed: &str) -> Option<u64> {
    let is_clean = printed.contains("End of tests") && !printed.contains("failed") && !printed.contains("***");
    let counts = printed.lines().filter(|line| line.contains("passed the threshold")).flat_map(numbers);
    Some(counts.sum()).filter(|&tests| is_clean && tests > 0)
}

#[test]
fn a_run_counts_only_if_it_ends_with_no_failure() {
    let passed = " All tests for DGE routines passed the threshold (   3653 tests run)\n";
    let tests = |rest: &str| tests_passed(&format!("{passed}{rest}"));
    assert_eq!(tests(" End of tests"), Some(3653));
    assert_eq!(tests(""), None);
    assert_eq!(tests(" DGB:  2 out of  28938 tests failed to pass the threshold\n End of tests"), None);
    assert_eq!(tests(" *** Error code from DGETRF=  1\n End of tests"), None);
}
