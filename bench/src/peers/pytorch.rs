//! PyTorch, in a process of its own that takes turns with this one.

use crate::harness::report::{Report, Score, best};
use crate::harness::timing::{ROUNDS, Recording, TURN, in_turns};
use anyhow::{Context, Result};
use dx::Device;
use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

const FAILED: &str = "the peer in Python has stopped: it needs PyTorch with CUDA";

/// The Python process, which starts at the first request.
#[derive(Default)]
pub struct PyTorch(Option<(Child, Lines<BufReader<ChildStdout>>)>);

/// One case, for both sides.
pub struct Case<'a> {
    pub name: &'a str,
    /// A key of `VARIANTS` in the peer's script, and its numbers.
    pub request: (&'a str, Vec<usize>),
    pub unit: &'a str,
    /// The work of one run. Divided by seconds, it gives a rate in `unit`.
    pub work: f64,
    pub tolerance: f64,
}

impl PyTorch {
    fn ask(&mut self, request: &str) -> Result<String> {
        if self.0.is_none() {
            let mut python = Command::new(std::env::var_os("DX_PYTHON").unwrap_or("python3".into()));
            python
                .args(["-c", include_str!("../../peer/with_pytorch.py")])
                .stdin(Stdio::piped())
                .stdout(Stdio::piped());
            let mut process = python.spawn().context("this peer needs python3")?;
            let answers = BufReader::new(process.stdout.take().context(FAILED)?).lines();
            self.0 = Some((process, answers));
        }
        let (process, answers) = self.0.as_mut().context(FAILED)?;
        writeln!(process.stdin.as_mut().context(FAILED)?, "{request}").context(FAILED)?;
        Ok(answers.next().context(FAILED)??)
    }

    /// Makes the peer's variants of a case, and returns their names and errors, with no rates yet.
    pub fn prepare(&mut self, (name, numbers): &(&str, Vec<usize>)) -> Result<Vec<Score>> {
        let answer =
            self.ask(&format!("{name}{}", String::from_iter(numbers.iter().map(|number| format!(" {number}")))))?;
        anyhow::ensure!(!answer.is_empty(), "PyTorch can run no variant of `{name}`");
        let score = |variant: &str| {
            let (error, variant) = variant.split_once(' ').context(FAILED)?;
            Ok(Score { variant: variant.into(), rate: 0.0, error: error.parse()? })
        };
        answer.split(';').map(score).collect()
    }

    /// Has a variant take its turn, and returns the seconds of one run.
    pub fn seconds(&mut self, variant: usize) -> Result<f64> {
        Ok(self.ask(&format!("time {variant} {TURN}"))?.parse()?)
    }

    /// Times `enqueue` beside the peer's variants, and reports it against the best. `error` is the error of its result.
    /// Returns the ratios to the peer's first variant and to its best.
    pub fn compare(
        &mut self,
        (device, report): (&Device, &mut Report),
        case: Case,
        error: f64,
        mut enqueue: impl FnMut() -> Result<()>,
    ) -> Result<[f64; 2]> {
        let mut scores = self.prepare(&case.request)?;
        scores.insert(0, Score { variant: "dx".into(), rate: 0.0, error });
        let recording = Recording::of_a_turn(device, &mut enqueue)?;
        let seconds = in_turns(scores.len(), ROUNDS, |side| match side {
            0 => recording.seconds(device, &mut enqueue),
            _ => self.seconds(side - 1),
        })?;
        scores.iter_mut().zip(seconds).for_each(|(score, seconds)| score.rate = case.work / seconds);
        scores.iter().try_for_each(|score| report.check(case.name, score, case.tolerance))?;
        let theirs = best(&scores[1..])?;
        report.add(case.name, case.unit, &scores[0], &theirs.variant, theirs.rate)?;
        Ok([&scores[1], theirs].map(|peer| scores[0].rate / peer.rate))
    }
}

impl Drop for PyTorch {
    fn drop(&mut self) {
        // `wait` closes the process's standard input, which makes it exit.
        self.0.iter_mut().for_each(|(process, _)| _ = process.wait());
    }
}
