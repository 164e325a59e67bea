//! Products of whole matrices, against cuBLASLt's best algorithm.

use crate::cublas::Cublas;
use crate::data::{random_buffer, read, sample, spoil};
use crate::race::race;
use crate::report::{Report, Score, best};
use ::two_stage::kernels::{Product, two_stage};
use anyhow::Result;
use dx::prelude::*;
use dx_support::{product, relative_error};

pub fn example(device: &Device, report: &mut Report) -> Result<()> {
    let size @ [m, n, k] = [4096; 3];
    let case = format!("two_stage f16 {m}x{n}x{k}");
    if !report.wants(&case) {
        return Ok(());
    }
    let a = Matrix::new(random_buffer::<f16>(device, m * k, 1)?, Layout::row_major(m, k))?;
    let b = Matrix::new(random_buffer::<f16>(device, k * n, 2)?, Layout::col_major(k, n))?;
    let mut c = device.zeros::<f16>(m * n)?;
    let (cublas, launcher) = (Cublas::load(device)?, two_stage::on(device)?);
    let matmul = cublas.matmul(size, dx::Scalar::F16, dx::Scalar::F16)?;
    let algorithms = matmul.algorithms()?;

    let enqueue = |index: usize, c: &mut Buffer<f16>| match algorithms.get(index) {
        // SAFETY: the buffers hold the matrices.
        Some(algorithm) => unsafe { matmul.enqueue(algorithm, [a.memory(), b.memory(), c].map(Buffer::raw_address)) },
        None => {
            let grid = (m.div_ceil(Product::<90>::M), n.div_ceil(Product::<90>::N));
            Ok(launcher.enqueue(grid, (&a, &b, &mut Matrix::new(c, Layout::row_major(m, n))?))?)
        }
    };
    let (rows, all_of_b) = (sample(m), read(b.memory(), 0, b.layout())?);
    let expected = |row| Ok(product(&read(a.memory(), row * k, Layout::row_major(1, k))?, &all_of_b));
    let expected = rows.iter().map(expected).collect::<Result<Vec<_>>>()?;

    let mut scores = Vec::new();
    for (index, seconds) in race(device, algorithms.len() + 1, |index| enqueue(index, &mut c))?.into_iter().enumerate()
    {
        spoil(&mut c, 0, m * n)?;
        enqueue(index, &mut c)?;
        let mut error = 0.0_f64;
        for (row, expected) in rows.iter().zip(&expected) {
            error = error.max(relative_error(&read(&c, row * n, Layout::row_major(1, n))?, expected));
        }
        let variant = if index < algorithms.len() { format!("cuBLASLt algorithm {index}") } else { "dx".into() };
        scores.push(Score { variant, rate: 2e-12 * (m * n * k) as f64 / seconds, error });
        report.check(&case, &scores[index], 1e-3)?;
    }
    let (theirs, ours) = scores.split_at(algorithms.len());
    report.add(&case, "TFLOP/s", &ours[0], &format!("cuBLASLt {}", cublas.version()?), best(theirs)?.rate)
}
