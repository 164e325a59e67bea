//! Runs the cases of `dx-blas-c/tests/drop_in.c` with the library preloaded, and checks where their calls went.

use super::{Calls, LIBRARY, compile, forced, shell_for};
use anyhow::{Context, Result, ensure};
use std::path::Path;
use xshell::Shell;

type Settings<'a> = &'a [(&'a str, &'a str)];

pub fn build(shell: &Shell, folder: &Path) -> Result<()> {
    let narrow = ["-l:liblapack.so.3", "-l:libblas.so.3"];
    let wide = ["-DWIDE", "-l:liblapack64.so.3", "-l:libblas64.so.3"];
    let module = ["-shared", "-fPIC"];
    compile(shell, "drop_in.c", &folder.join("program"), &narrow)?;
    compile(shell, "drop_in.c", &folder.join("wide_program"), &wide)?;
    compile(shell, "drop_in.c", &folder.join("module.so"), &[&module[..], &narrow].concat())?;
    compile(shell, "drop_in.c", &folder.join("wide_module.so"), &[&module[..], &wide].concat())?;
    compile(shell, "drop_in.c", &folder.join("eager_module.so"), &[&module[..], &narrow, &["-DEAGER"]].concat())?;
    compile(shell, "open_locally.c", &folder.join("open_locally"), &[])
}

/// A run that has ended.
struct Ended {
    /// All that a failed check should show.
    description: String,
    status: Option<i32>,
    messages: String,
    report: String,
}

/// `line` is a program in the folder, and its arguments.
fn run(folder: &Path, line: &str, settings: Settings) -> Result<Ended> {
    let (shell, _scratch) = shell_for(folder)?;
    shell.write_file("report", "of an earlier run")?;
    let (program, arguments) = line.split_once(' ').context("a case has arguments")?;
    let command = shell.cmd(folder.join(program)).args(arguments.split(' ')).env("LD_PRELOAD", folder.join(LIBRARY));
    let output = command.envs(settings.iter().copied()).quiet().ignore_status().output()?;
    let messages = String::from_utf8(output.stderr)?;
    let report = shell.read_file("report")?;
    let description = format!("`{line}` with {settings:?} ended with {}:\n{messages}{report}", output.status);
    Ok(Ended { description, status: output.status.code(), messages, report })
}

impl Ended {
    fn require(&self, holds: bool, what: &str) -> Result<&Self> {
        ensure!(holds, "expected {what}, but {}", self.description);
        Ok(self)
    }

    /// Requires that the run passed, and that `counts` are the calls of `symbol` that dx took and forwarded.
    fn made(&self, symbol: &str, counts: [u64; 2]) -> Result<&Self> {
        let Calls { taken, forwarded, .. } = Calls::of(&self.report, symbol);
        let what = format!("that it passes with {counts:?} calls of {symbol} taken and forwarded");
        self.require(self.status == Some(0) && [taken, forwarded] == counts, &what)
    }

    /// Requires that the run passed, and that dx took some calls and forwarded none.
    fn took_all(&self) -> Result<&Self> {
        let Calls { taken, forwarded, .. } = Calls::of(&self.report, "");
        self.require(self.status == Some(0) && taken > 0 && forwarded == 0, "that it passes with every call taken")
    }

    fn reported(&self, words: &str) -> Result<&Self> {
        self.require(
            self.report.contains(words) && !self.report.contains("earlier run"),
            &format!("a new report with {words:?}"),
        )
    }

    fn said_once(&self, words: &str) -> Result<&Self> {
        self.require(self.messages.matches(words).count() == 1, &format!("one message with {words:?}"))
    }
}

pub fn check_all(folder: &Path, is_gpu: bool) -> Result<()> {
    let run = |line: &str, settings: Settings| run(folder, line, settings);
    let forced = forced(is_gpu);
    let no_gpu = ("CUDA_VISIBLE_DEVICES", "");
    let no_report = ("DX_BLAS_REPORT", "");

    run("program nothing 0", &[])?.reported("no call reached the library")?;
    run("program execs 8", &[])?.made("dgemm_", [0, 1])?;
    run("program opens_eager_module 20", &[])?.made("dgemm_", [0, 1])?;
    run("program opens_eager_module 20", &[no_report])?.made("", [0, 0])?;
    run("program triangles 12", &[forced])?.took_all()?;
    run(if is_gpu { "program infinity 600" } else { "program infinity 35" }, &[forced])?.took_all()?;
    run("program solve 9", &[forced])?.took_all()?.made("dgesv_", [2, 0])?;
    for host in ["program", "open_locally module.so"] {
        // Netlib's cblas_dgemm calls dgemm_ in turn.
        run(&format!("{host} small 64"), &[])?
            .made("cblas_dgemm", [0, 2])?
            .made("dgesv_", [0, 2])?
            .reported("libblas.so.3")?;
        // Without a report, small calls take a path that forwards them without counting.
        run(&format!("{host} small 9"), &[no_report])?.made("", [0, 0])?;
        for settings in [&[][..], &[no_report], &[forced]] {
            let ended = run(&format!("{host} bad_arguments 5"), settings)?;
            ended.require(ended.status == Some(0) && ended.messages.is_empty(), "that its own handler is called")?;
        }
        run(&format!("{host} forks 8"), &[forced])?.made("dgemm_", [2, 2])?.reported("this process was forked")?;
    }

    // A product of n x n matrices has n / 16 operations for each byte.
    let threshold = ("DX_BLAS_THRESHOLD", "1");
    run("program product 15", &[forced, threshold])?.made("dgemm_", [0, 1])?;
    run("program product 16", &[forced, threshold])?.made("dgemm_", [1, 0])?;
    run("program product 16", &[forced, ("DX_BLAS_THRESHOLD", "inf")])?.made("dgemm_", [0, 1])?;
    run("program small 9", &[("DX_BLAS_THRESHOLD", "-1")])?.said_once("DX_BLAS_THRESHOLD is \"-1\": use")?;
    run("program product 16", &[no_gpu, threshold])?.made("dgemm_", [0, 1])?.reported("there is no GPU")?;
    run("program product 9", &[("DX_BLAS_REPORT", "no/folder")])?.made("", [0, 0])?.said_once("cannot be written")?;

    let no_room = [forced, ("DX_BLAS_CACHE", "1K"), ("DX_BLAS_TILE", "64")];
    run("program forks 16", &no_room)?.made("dgemm_", [0, 4])?.said_once("dgemm_ goes to the next BLAS")?;
    run("program solve 16", &no_room)?.made("dgesv_", [0, 2])?.reported("the matrices need")?;
    run("program product 9", &[forced, ("DX_BLAS_TILE", "much")])?
        .made("dgemm_", [0, 1])?
        .said_once("\"much\": use")?;

    for host in ["wide_program", "open_locally wide_module.so"] {
        run(&format!("{host} wide 9"), &[forced])?.made("cblas_dgemm", [0, 2])?.reported("64-bit integers")?;
        run(&format!("{host} wide 9"), &[no_report])?.made("", [0, 0])?;
    }
    let mixed = run("open_locally module.so product 9 wide_module.so product 9", &[no_report])?;
    mixed.require(mixed.status == Some(1), "a refusal")?.said_once("one with 64-bit ones")?;

    if is_gpu {
        run("program product 2500", &[])?.made("dgemm_", [1, 0])?;
        run("program solve 3101", &[])?.made("dgesv_", [2, 0])?.made("dgetrs_", [0, 1])?;
        let crowded = run("program crowded 4000", &[forced, ("DX_BLAS_TILE", "512")])?;
        crowded.took_all()?.require(!crowded.report.contains(" 0 evictions"), "that the cache shrinks")?;
        run("program full 1400", &[forced])?.made("dgemm_", [1, 1])?.reported("has no room")?;
        let full = run("program full_for_lu 1000", &[("DX_BLAS_THRESHOLD", "30")])?;
        full.require(full.status == Some(0), "right results, whoever finds room for them")?;
        run("program full_from_the_start 300", &[forced])?.made("dgemm_", [0, 1])?.reported("has room for only")?;
    } else {
        println!("the cases with large matrices and a full GPU: skipped, as they need a GPU");
    }
    println!("the cases of a preloaded library passed");
    Ok(())
}
