//! Products whose operands rotate through more memory than L2 holds, as the weights of a model do.

use super::data::{DeviceCopy, RandomValues, read, sample, spoil};
use super::report::Score;
use super::timing::{Recording, in_turns};
use crate::peers::cublas::{Cublas, Epilogue, Problem};
use anyhow::{Context, Result, ensure};
use dx::prelude::*;
use dx_blas::Input;
use dx_support::{Reference, product, relative_error, widen};
use std::cell::Cell;

/// Each of A, B and C has a pool of this size.
const POOL_BYTES: usize = 1 << 30;
/// The copies of a matrix fill up to this much of its pool, but there are always at least two.
const SPAN_BYTES: usize = 256 << 20;
/// Each copy has the alignment that `cudaMalloc` gives.
const ALIGNMENT: usize = 256;
const ROUNDS: usize = 8;

/// M, N and K, and the orders of A and B.
pub type Shape = ([usize; 3], [Order; 2]);

pub struct Rotation<T: Input> {
    device: Device,
    values: [RandomValues<T>; 2],
    operands: [Buffer<T>; 2],
    c: Buffer<T::Output>,
    /// This copy flushes L2 before each turn, as the runs of a tiny product are too small to do so.
    eviction: DeviceCopy,
}

/// Where the copy of a matrix for the `run`th product starts.
fn start<T>(layout: Layout, run: usize) -> usize {
    let bytes = (layout.cosize() * size_of::<T>()).next_multiple_of(ALIGNMENT);
    run % (SPAN_BYTES / bytes).max(2) * bytes / size_of::<T>()
}

impl<T: Input> Rotation<T> {
    pub fn new(device: &Device) -> Result<Self> {
        let (values, len) = ([1, 2].map(RandomValues::new), POOL_BYTES / size_of::<T>());
        Ok(Self {
            operands: [values[0].upload(device, len)?, values[1].upload(device, len)?],
            device: device.clone(),
            values,
            c: device.zeros(POOL_BYTES / size_of::<T::Output>())?,
            eviction: DeviceCopy::new(device)?,
        })
    }

    /// The sampled rows and columns of the `run`th product.
    fn expected(&self, [of_a, of_b]: [Layout; 2], run: usize) -> Reference {
        let (rows, cols, k) = (sample(of_a.rows()), sample(of_b.cols()), of_a.cols());
        let at = |role: usize, layout: Layout, row, col| {
            widen(self.values[role].at(start::<T>(layout, run) + layout.offset(row, col)))
        };
        product(
            &Reference::from_shape_fn((rows.len(), k), |(row, col)| at(0, of_a, rows[row], col)),
            &Reference::from_shape_fn((k, cols.len()), |(row, col)| at(1, of_b, row, cols[col])),
        )
    }

    /// The scores of `dx_blas::gemm`, and of cuBLASLt's first choice.
    pub fn scores(&mut self, cublas: &Cublas, (size @ [m, n, k], orders): Shape) -> Result<[Score; 2]> {
        let (of_a, of_b, of_c) =
            (Layout::packed(m, k, orders[0]), Layout::packed(k, n, orders[1]), Layout::row_major(m, n));
        let longest = (of_a.cosize().max(of_b.cosize()) * size_of::<T>()).max(of_c.cosize() * size_of::<T::Output>());
        ensure!(
            2 * longest <= POOL_BYTES,
            "two copies of a matrix of {m} x {n} x {k} do not fit in {POOL_BYTES} bytes"
        );
        let (input, output, epilogue) = (T::TYPE, T::Output::TYPE, Epilogue::None);
        let matmul = cublas.matmul(&Problem { size, orders, input, output, fast_accumulation: false, epilogue })?;
        let algorithm = *matmul.algorithms()?.first().context("cuBLASLt has no algorithm")?;

        let (expected, runs) = (self.expected([of_a, of_b], 1), Cell::new(0));
        let Self { device, operands, c, eviction, .. } = self;
        let enqueue = |side: usize, c: &mut Buffer<T::Output>| {
            let run = runs.replace(runs.get() + 1);
            let a = Matrix::starting_at(&operands[0], start::<T>(of_a, run), of_a)?;
            let b = Matrix::starting_at(&operands[1], start::<T>(of_b, run), of_b)?;
            let mut c = Matrix::starting_at(c, start::<T::Output>(of_c, run), of_c)?;
            match side {
                0 => Ok(dx_blas::gemm(convert(1), &a, &b, convert(0), &mut c)?),
                // SAFETY: the matrices have the sizes and types that `matmul` was made for.
                _ => unsafe { matmul.enqueue(&algorithm, [a.raw_address(), b.raw_address(), c.raw_address()]) },
            }
        };
        let recordings =
            [Recording::of_a_turn(device, || enqueue(0, c))?, Recording::of_a_turn(device, || enqueue(1, c))?];
        let seconds = in_turns(2, ROUNDS, |side| recordings[side].seconds(device, || eviction.enqueue()))?;

        let mut score = |side: usize, variant: &str| {
            let (rows, cols, row_start) = (sample(m), sample(n), |row: usize| start::<T::Output>(of_c, 1) + row * n);
            rows.iter().try_for_each(|&row| spoil(c, row_start(row), n))?;
            runs.set(1);
            enqueue(side, c)?;
            let lines = rows.iter().map(|&row| read(c, row_start(row), Layout::row_major(1, n)));
            let lines = lines.collect::<Result<Vec<_>>>()?;
            let found = Reference::from_shape_fn(expected.dim(), |(row, col)| lines[row][(0, cols[col])]);
            let rate = 1e-12 * (2 * T::TYPE.parts().pow(2) * m * n * k) as f64 / seconds[side];
            anyhow::Ok(Score { variant: variant.into(), rate, error: relative_error(&found, &expected) })
        };
        Ok([score(0, "dx")?, score(1, "cuBLASLt's first choice")?])
    }
}
