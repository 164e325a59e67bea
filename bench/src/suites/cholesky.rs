//! Cholesky of a whole matrix, against cuSOLVER.

use super::lu::{ROUNDS, Square, TOLERANCE, residual};
use crate::harness::data::RandomValues;
use crate::harness::report::{Report, Score};
use crate::harness::timing::in_turns;
use crate::peers::cusolver::Potrf;
use anyhow::{Result, ensure};
use dx::{Device, Layout, Matrix};
use dx_blas::Triangle;

/// Random, symmetric and positive definite, with no element above 2.
fn definite(device: &Device, n: usize) -> Result<Square> {
    let layout = Layout::col_major(n, n);
    let root = Matrix::new(RandomValues::<f64>::new(1).upload(device, n * n)?, layout)?;
    let mut a = Matrix::new(device.zeros(n * n)?, layout)?;
    let ones = Matrix::new(device.upload(&vec![1.0; n])?, Layout::col_major(n, 1))?;
    dx_blas::copy(&ones, &mut Matrix::new(a.memory_mut(), Layout::row_major(n, 1).with_ld(n + 1))?)?;
    dx_blas::gemm::<f64>(1.0 / n as f64, &root, &root.view().transposed(), 1.0, &mut a)?;
    Ok(a)
}

/// dx's time includes allocating its workspace and reading the status. The peer's does not.
pub fn all(device: &Device, report: &mut Report) -> Result<()> {
    for n in [1500, 4096, 6500, 10000, 16384] {
        let case = format!("f64 n = {n}");
        if !report.wants(&case) {
            continue;
        }
        let (a, mut peer) = (definite(device, n)?, Potrf::new(device, n)?);
        let mut factor = Matrix::new(device.zeros(n * n)?, a.layout())?;
        let mut turn = |side: usize, factor: &mut Square| {
            dx_blas::copy(&a, factor)?;
            let mut failed_step = Ok(None);
            let time = device.time(|| {
                failed_step = match side {
                    0 => Ok(dx_blas::potrf(Triangle::Lower, factor)?),
                    _ => peer.enqueue(factor.memory_mut()).map(|()| None),
                };
                Ok(())
            })?;
            ensure!(failed_step?.is_none(), "a positive definite matrix is called indefinite");
            Ok(time.as_secs_f64())
        };
        let mut errors = Vec::new();
        for side in 0..2 {
            turn(side, &mut factor)?;
            errors.push(residual(&a, |x| dx_blas::potrs(Triangle::Lower, &factor, x))?);
        }
        let seconds = in_turns(2, ROUNDS, |side| turn(side, &mut factor))?;
        let [ours, theirs] = [(0, "dx"), (1, "cuSOLVER")].map(|(side, name)| Score {
            variant: name.into(),
            rate: (n as f64).powi(3) / 3.0 / seconds[side] / 1e12,
            error: errors[side],
        });
        report.check(&case, &ours, TOLERANCE).and(report.check(&case, &theirs, TOLERANCE))?;
        report.add(&case, "TFLOP/s", &ours, "cuSOLVER", theirs.rate)?;
    }
    Ok(())
}
