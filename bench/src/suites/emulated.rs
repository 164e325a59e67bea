//! Emulated products of normally distributed values, with all their passes, beside cuBLASLt's native best.

use crate::harness::compare::{Comparison, TN};
use crate::harness::data::RandomValues;
use crate::harness::report::Report;
use crate::peers::cublas::Cublas;
use ::emulated::kernels::magnitudes;
use anyhow::Result;
use dx::prelude::*;
use dx_blas::{Emulation, GemmOptions, Input, gemm_with};

pub fn all(device: &Device, report: &mut Report) -> Result<()> {
    let cublas = Cublas::load(device)?;
    for n in [4096, 8192, 16384] {
        compare::<f32>(device, (&cublas, report), n, 1e-5)?;
        compare::<f64>(device, (&cublas, report), n, 1e-13)?;
    }
    with_epilogue(device, (&cublas, report), 8192)
}

fn normal<T: Element>(device: &Device, n: usize) -> Result<Comparison<T, T>> {
    let mut comparison = Comparison::new(device, [n; 3], TN)?;
    for (matrix, seed) in [(&mut comparison.a, 1), (&mut comparison.b, 2)] {
        *matrix = Matrix::new(RandomValues::normal(seed).upload(device, n * n)?, matrix.layout())?;
    }
    Ok(comparison)
}

fn compare<T: Input<Output = T>>(
    device: &Device,
    (cublas, report): (&Cublas, &mut Report),
    n: usize,
    tolerance: f64,
) -> Result<()> {
    let case = format!("{} {n}x{n}x{n}", T::TYPE);
    if !report.wants(&case) {
        return Ok(());
    }
    let (mut comparison, options) =
        (normal::<T>(device, n)?, GemmOptions::default().with_emulation(Emulation::default()));
    comparison.report((cublas, report), (&case, [&comparison.expected()?; 2], tolerance), |a, b, c| {
        gemm_with(options, convert(1), a, b, convert(0), c)
    })
}

/// The example's own pipeline. The peer has no epilogue.
fn with_epilogue(device: &Device, (cublas, report): (&Cublas, &mut Report), n: usize) -> Result<()> {
    let case = format!("f64 {n}x{n}x{n} with an epilogue");
    if !report.wants(&case) {
        return Ok(());
    }
    let (mut comparison, launcher, emulation) =
        (normal::<f64>(device, n)?, magnitudes::on(device)?, Emulation::default());
    let plain = comparison.expected()?;
    comparison.report((cublas, report), (&case, [&plain.mapv(|sum| sum.re.abs().into()), &plain], 1e-13), |a, b, c| {
        let pipeline = Pipeline::emulated(&launcher, a, b, &emulation)?;
        launcher.enqueue(pipeline.grid(), (&pipeline, c))
    })
}
