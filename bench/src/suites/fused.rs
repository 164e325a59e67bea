//! The fused examples beside what their users would otherwise call.

use crate::harness::compare::{Comparison, Dense, TN, crossings, random_matrix};
use crate::harness::data::{sample, spoil};
use crate::harness::report::{Report, Score};
use crate::harness::timing::{heat, time_in_turns};
use crate::peers::cublas::{Cublas, Epilogue, Problem};
use crate::peers::pytorch::PyTorch;
use anyhow::Result;
use custom_schedule::kernels::lower_triangle;
use dx::prelude::*;
use dx_support::{Reference, gelu, product, relative_error, rounded};
use fp8_scaled::kernels::{PIECE, scaled};
use linear_pipelined::kernels::{Product, linear_gelu};
use mlp::kernels::{WIDTH, two_layers};

pub fn all(device: &Device, report: &mut Report) -> Result<()> {
    let cublas = Cublas::load(device)?;
    type Case = fn(&Device, &Cublas, &mut Report, &str) -> Result<()>;
    let cases: [(&str, Case); 4] = [
        ("linear_pipelined f16 4096x14336x4096", linear),
        ("mlp f16 1048576x128x128x128", mlp),
        ("fp8_scaled e4m3 4096x4096x4096", fp8),
        ("custom_schedule bf16 8192x8192x8192", triangle),
    ];
    for (name, case) in cases {
        if report.wants(name) {
            case(device, &cublas, report, name)?;
        }
    }
    let mut torch = PyTorch::default();
    super::attention::all(device, report, &mut torch)?;
    super::gathers::all(device, report, &mut torch)
}

fn linear(device: &Device, cublas: &Cublas, report: &mut Report, case: &str) -> Result<()> {
    let size @ [_, n, _] = [4096, 14336, 4096];
    let (mut comparison, bias) =
        (Comparison::<f16, f16>::new(device, size, TN)?, random_matrix::<f16>(device, Layout::row_major(1, n), 3)?);
    comparison.problem.epilogue = Epilogue::BiasGelu(bias.raw_address());
    let expected = (comparison.expected()? + crossings(&bias, &[0], &sample(n))?).mapv(|x| gelu(x.re).into());
    let launcher = linear_gelu::<Product<256, 90>>::on(device)?;
    comparison.report((cublas, report), (case, [&expected; 2], 1e-3), |x, w, y| {
        let pipeline = Pipeline::new(&launcher, x, w)?;
        launcher.enqueue(pipeline.grid(), (&pipeline, bias.memory(), y))
    })
}

fn mlp(device: &Device, cublas: &Cublas, report: &mut Report, case: &str) -> Result<()> {
    let (rows, launcher) = (1 << 20, two_layers::on(device)?);
    let Comparison { problem, a: x, b: w1, c: mut y } = Comparison::<f16, f16>::new(device, [rows, WIDTH, WIDTH], TN)?;
    let (w2, hidden) = (random_matrix::<f16>(device, w1.layout(), 3)?, device.zeros::<f16>(rows * WIDTH)?);
    let layers = [
        (
            cublas.matmul(&Problem { epilogue: Epilogue::Relu, ..problem })?,
            [x.raw_address(), w1.raw_address(), hidden.raw_address()],
        ),
        (cublas.matmul(&problem)?, [hidden.raw_address(), w2.raw_address(), y.raw_address()]),
    ];
    let mut calls = Vec::new();
    for (matmul, addresses) in &layers {
        let algorithms = matmul.algorithms()?;
        // SAFETY: the matrices have the sizes and types that `matmul` was made for.
        let call = move |index: usize| unsafe { matmul.enqueue(&algorithms[index], *addresses) };
        let best = heat(device, matmul.algorithms()?.len(), &call)?[0];
        calls.push(move || call(best));
    }
    let pipeline = Pipeline::new(&launcher, &x, &w1)?;
    let enqueue = |side: usize, y: &mut Dense<f16>| match side {
        0 => Ok(launcher.enqueue(pipeline.grid(), (&pipeline, &w2, y))?),
        _ => calls.iter().try_for_each(|call| call()),
    };

    let (sampled, all) = (sample(rows), Vec::from_iter(0..WIDTH));
    let first = product(&crossings(&x, &sampled, &all)?, &crossings(&w1, &all, &all)?).mapv(|x| x.re.max(0.0).into());
    let (expected, mut scores) = (product(&rounded::<f16>(&first), &crossings(&w2, &all, &all)?), Vec::new());
    for (side, seconds) in time_in_turns(device, 2, |side| enqueue(side, &mut y))?.into_iter().enumerate() {
        sampled.iter().try_for_each(|row| spoil(y.memory_mut(), row * WIDTH, WIDTH))?;
        enqueue(side, &mut y)?;
        let (rate, error) = (
            4e-12 * (rows * WIDTH * WIDTH) as f64 / seconds,
            relative_error(&crossings(&y, &sampled, &all)?, &expected),
        );
        scores.push(Score { variant: ["dx", "cuBLASLt"][side].into(), rate, error });
        report.check(case, &scores[side], 1e-3)?;
    }
    report.add(case, "TFLOP/s", &scores[0], &format!("cuBLASLt {} twice", cublas.version()?), scores[1].rate)
}

fn fp8(device: &Device, cublas: &Cublas, report: &mut Report, case: &str) -> Result<()> {
    let size @ [m, n, k] = [4096; 3];
    let (mut comparison, launcher) = (Comparison::<e4m3, bf16>::new(device, size, TN)?, scaled::on(device)?);
    let of_a = random_matrix::<f32>(device, Layout::col_major(m, k / PIECE), 3)?;
    let of_b = random_matrix::<f32>(device, Layout::col_major(k / PIECE, n / PIECE), 4)?;

    let (rows, cols, all) = (sample(m), sample(n), Vec::from_iter(0..k));
    let pieces = |lines: &[usize]| Vec::from_iter(lines.iter().map(|line| line / PIECE));
    let a: Reference = crossings(&comparison.a, &rows, &all)? * crossings(&of_a, &rows, &pieces(&all))?;
    let b: Reference = crossings(&comparison.b, &all, &cols)? * crossings(&of_b, &pieces(&all), &pieces(&cols))?;
    comparison.report((cublas, report), (case, [&product(&a, &b), &comparison.expected()?], 4e-3), |a, b, c| {
        let pipeline = Pipeline::new(&launcher, a, b)?;
        launcher.enqueue(pipeline.grid(), (&pipeline, &of_a, &of_b, c))
    })
}

/// Each side's rate counts the tiles that it computes. The peer is dx's own full product.
fn triangle(device: &Device, _: &Cublas, report: &mut Report, case: &str) -> Result<()> {
    type G = custom_schedule::kernels::Product<256, 90>;
    let (n, launcher) = (8192, lower_triangle::<G>::on(device)?);
    let Comparison { a, mut c, .. } = Comparison::<bf16, bf16>::new(device, [n; 3], TN)?;
    let transposed = a.view().transposed();
    let enqueue = |side: usize, c: &mut Dense<bf16>| {
        if side == 1 {
            return Ok(dx_blas::gemm(1.0, &a, &transposed, 0.0, c)?);
        }
        let pipeline = Pipeline::new(&launcher, &a, &transposed)?;
        Ok(launcher.enqueue(pipeline.grid(), (&pipeline, c))?)
    };
    let kept: usize = (0..n / G::M).map(|row| ((row + 1) * G::M).div_ceil(G::N)).sum();
    let tiles = [kept, n / G::M * (n / G::N)];

    let sampled = sample(n);
    let rows = crossings(&a, &sampled, &Vec::from_iter(0..n))?;
    let lower = |all: Reference| {
        Reference::from_shape_fn(
            all.dim(),
            |at @ (row, col)| if sampled[col] <= sampled[row] { all[at] } else { 0.0.into() },
        )
    };
    let (expected, mut scores) = (lower(product(&rows, &rows.t().to_owned())), Vec::new());
    for (side, seconds) in time_in_turns(device, 2, |side| enqueue(side, &mut c))?.into_iter().enumerate() {
        sampled.iter().try_for_each(|row| spoil(c.memory_mut(), row * n, n))?;
        enqueue(side, &mut c)?;
        let rate = 2e-12 * (tiles[side] * G::M * G::N * n) as f64 / seconds;
        let error = relative_error(&lower(crossings(&c, &sampled, &sampled)?), &expected);
        scores.push(Score { variant: ["dx", "the full product"][side].into(), rate, error });
        report.check(case, &scores[side], 4e-3)?;
    }
    report.add(case, "TFLOP/s", &scores[0], "dx_blas::gemm on all tiles", scores[1].rate)
}
