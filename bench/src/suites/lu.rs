//! The blocked LU, against cuSOLVER and against itself with no fractals.

use crate::harness::data::random_buffer;
use crate::harness::report::{Report, Score, best};
use crate::harness::timing::in_turns;
use crate::peers::cusolver::Getrf;
use anyhow::Result;
use dx::{Buffer, Device, Layout, Matrix};
use dx_blas::{LuMode, LuOptions, Op};

pub const ROUNDS: usize = 8;
/// For a residual as [`residual`] scales it.
pub const TOLERANCE: f64 = 1e-12;

pub type Square = Matrix<Buffer<f64>>;

enum Contender {
    Ours(LuMode),
    Peer(Box<Getrf>),
}

impl Contender {
    /// Returns the seconds and the pivots. Only dx's time includes allocating the workspace and reading the pivots.
    fn factor(&mut self, a: &mut Square) -> Result<(f64, Vec<usize>)> {
        let (device, mut found) = (a.device().clone(), Ok(Vec::new()));
        let time = device.time(|| {
            match self {
                Self::Ours(mode) => found = Ok(dx_blas::getrf_with(LuOptions::default().with_mode(*mode), a)?.pivots),
                Self::Peer(getrf) => found = getrf.enqueue(a.memory_mut()).map(|()| Vec::new()),
            }
            Ok(())
        })?;
        let pivots = found?;
        Ok((time.as_secs_f64(), if let Self::Peer(getrf) = self { getrf.pivots()? } else { pivots }))
    }
}

/// The residual of `solve` on a random `b`: `max |A x - b| / (n max |x|)`. It assumes that A's elements are about 1.
pub fn residual(a: &Square, solve: impl FnOnce(&mut Square) -> Result<(), dx::Error>) -> Result<f64> {
    let column = || anyhow::Ok(Matrix::new(random_buffer(a.device(), a.rows(), 2)?, Layout::col_major(a.rows(), 1))?);
    let (mut x, mut b) = (column()?, column()?);
    solve(&mut x)?;
    dx_blas::gemm::<f64>(1.0, a, &x, -1.0, &mut b)?;
    let largest = |column: &Square| {
        anyhow::Ok(column.memory().to_vec()?.into_iter().map(f64::abs).max_by(f64::total_cmp).unwrap_or(0.0))
    };
    Ok(largest(&b)? / (a.rows() as f64 * largest(&x)?))
}

fn scores(device: &Device, report: &Report, case: &str, n: usize, contenders: &mut [Contender]) -> Result<Vec<Score>> {
    let layout = Layout::col_major(n, n);
    let (a, mut factors) =
        (Matrix::new(random_buffer(device, n * n, 1)?, layout)?, Matrix::new(device.zeros(n * n)?, layout)?);
    let mut errors = Vec::new();
    for contender in contenders.iter_mut() {
        dx_blas::copy(&a, &mut factors)?;
        let (_, pivots) = contender.factor(&mut factors)?;
        errors.push(residual(&a, |x| dx_blas::getrs(Op::Plain, &factors, &pivots, x))?);
    }
    let seconds = in_turns(contenders.len(), ROUNDS, |index| {
        dx_blas::copy(&a, &mut factors)?;
        Ok(contenders[index].factor(&mut factors)?.0)
    })?;
    let score = |(index, contender): (usize, &Contender)| {
        let variant = if let Contender::Ours(mode) = contender { format!("{mode:?}") } else { "cuSOLVER".into() };
        let score =
            Score { variant, rate: 2.0 / 3.0 * (n as f64).powi(3) / seconds[index] / 1e12, error: errors[index] };
        report.check(case, &score, TOLERANCE).map(|()| score)
    };
    contenders.iter().enumerate().map(score).collect()
}

pub fn against_cusolver(device: &Device, report: &mut Report) -> Result<()> {
    for n in [2048, 4096, 8192, 16384] {
        let case = format!("f64 n = {n}");
        if !report.wants(&case) {
            continue;
        }
        let mut contenders = vec![Contender::Ours(LuMode::default())];
        for algorithm in Getrf::ALGORITHMS {
            contenders.push(Contender::Peer(Box::new(Getrf::new(device, n, algorithm)?)));
        }
        let scores = scores(device, report, &case, n, &mut contenders)?;
        report.add(&case, "TFLOP/s", &scores[0], "cuSOLVER", best(&scores[1..])?.rate)?;
    }
    Ok(())
}

pub fn against_in_place(device: &Device, report: &mut Report) -> Result<()> {
    let case = "f64 lu n = 16384";
    if !report.wants(case) {
        return Ok(());
    }
    let mut contenders = [LuMode::Fractal, LuMode::InPlace].map(Contender::Ours);
    let scores = scores(device, report, case, 16384, &mut contenders)?;
    report.add(case, "TFLOP/s", &scores[0], "column-major throughout", scores[1].rate)
}
