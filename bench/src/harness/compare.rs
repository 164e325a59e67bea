//! One whole product, by dx and by each of cuBLASLt's algorithms.

use super::data::{random_buffer, sample, spoil};
use super::report::{Report, Score, best};
use super::timing::{heat, time_in_turns};
use crate::peers::cublas::{Cublas, Epilogue, Problem};
use anyhow::Result;
use dx::prelude::*;
use dx_support::{Reference, product, relative_error, widen};

pub type Dense<T> = Matrix<Buffer<T>>;

pub const TN: [Order; 2] = [Order::RowMajor, Order::ColMajor];

pub struct Comparison<T, U> {
    pub problem: Problem,
    pub a: Dense<T>,
    pub b: Dense<T>,
    pub c: Dense<U>,
}

/// Downloads the elements of a matrix that lie in both the given rows and the given columns.
pub fn crossings<T: Element>(matrix: &Dense<T>, rows: &[usize], cols: &[usize]) -> Result<Reference> {
    let (layout, by_rows) = (matrix.layout(), matrix.layout().order() == Order::RowMajor);
    let (lines, places, len) = if by_rows { (rows, cols, matrix.cols()) } else { (cols, rows, matrix.rows()) };
    let (mut found, mut values) = (Reference::zeros((lines.len(), places.len())), vec![T::ZERO; len]);
    for (mut found, &line) in found.rows_mut().into_iter().zip(lines) {
        matrix.memory().read(if by_rows { layout.offset(line, 0) } else { layout.offset(0, line) }, &mut values)?;
        found.iter_mut().zip(places).for_each(|(value, &place)| *value = widen(values[place]));
    }
    Ok(if by_rows { found } else { found.reversed_axes() })
}

pub fn random_matrix<T: Element>(device: &Device, layout: Layout, seed: u64) -> Result<Dense<T>> {
    Ok(Matrix::new(random_buffer(device, layout.cosize(), seed)?, layout)?)
}

impl<T: Element, U: Element> Comparison<T, U> {
    pub fn new(device: &Device, size @ [m, n, k]: [usize; 3], orders: [Order; 2]) -> Result<Self> {
        Ok(Self {
            problem: Problem {
                size,
                orders,
                input: T::TYPE,
                output: U::TYPE,
                fast_accumulation: false,
                epilogue: Epilogue::None,
            },
            a: random_matrix(device, Layout::packed(m, k, orders[0]), 1)?,
            b: random_matrix(device, Layout::packed(k, n, orders[1]), 2)?,
            c: Matrix::new(device.zeros(m * n)?, Layout::row_major(m, n))?,
        })
    }

    /// The sampled rows and columns of `a b`.
    pub fn expected(&self) -> Result<Reference> {
        let ([m, n, _], all) = (self.problem.size, Vec::from_iter(0..self.problem.size[2]));
        Ok(product(&crossings(&self.a, &sample(m), &all)?, &crossings(&self.b, &all, &sample(n))?))
    }

    /// The score of dx, and then those of cuBLASLt's fastest algorithms. `expected` has the sampled
    /// result for dx and for cuBLASLt.
    pub fn scores(
        &mut self,
        cublas: &Cublas,
        expected: [&Reference; 2],
        mut ours: impl FnMut(&Dense<T>, &Dense<T>, &mut Dense<U>) -> Result<(), dx::Error>,
    ) -> Result<Vec<Score>> {
        let Self { problem, a, b, c } = self;
        let (matmul, [m, n, k], device) = (cublas.matmul(problem)?, problem.size, &a.device().clone());
        let (algorithms, addresses) = (matmul.algorithms()?, [a.raw_address(), b.raw_address(), c.raw_address()]);
        // SAFETY: the matrices have the sizes and types that `matmul` was made for.
        let theirs = |index: usize| unsafe { matmul.enqueue(&algorithms[index], addresses) };
        let finalists = heat(device, algorithms.len(), theirs)?;
        let mut enqueue = |index: usize, c: &mut Dense<U>| match index.checked_sub(1) {
            Some(index) => theirs(finalists[index]),
            None => Ok(ours(a, b, c)?),
        };
        let (operations, mut scores) = ((2 * T::TYPE.parts().pow(2) * m * n * k) as f64, Vec::new());
        for (index, seconds) in
            time_in_turns(device, 1 + finalists.len(), |index| enqueue(index, c))?.into_iter().enumerate()
        {
            sample(m).iter().try_for_each(|row| spoil(c.memory_mut(), row * n, n))?;
            enqueue(index, c)?;
            let error = relative_error(&crossings(c, &sample(m), &sample(n))?, expected[usize::from(index > 0)]);
            let variant =
                index.checked_sub(1).map_or("dx".into(), |index| format!("cuBLASLt algorithm {}", finalists[index]));
            scores.push(Score { variant, rate: 1e-12 * operations / seconds, error });
        }
        Ok(scores)
    }

    pub fn report(
        &mut self,
        (cublas, report): (&Cublas, &mut Report),
        (case, expected, tolerance): (&str, [&Reference; 2], f64),
        ours: impl FnMut(&Dense<T>, &Dense<T>, &mut Dense<U>) -> Result<(), dx::Error>,
    ) -> Result<()> {
        let scores = self.scores(cublas, expected, ours)?;
        scores.iter().try_for_each(|score| report.check(case, score, tolerance))?;
        report.add(case, "TFLOP/s", &scores[0], &format!("cuBLASLt {}", cublas.version()?), best(&scores[1..])?.rate)
    }
}
