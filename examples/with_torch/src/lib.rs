//! The examples `linear_pipelined`, `moe` and `quantized`, and a product from `dx-blas`, as a Python module.

#[dx_python::operators]
#[pyo3::pymodule]
mod _native {
    use anyhow::{Result, ensure};
    use dx::prelude::*;
    use dx::{Matrices, Packed};
    use linear_pipelined::kernels::{self, Product};
    use moe::{Experts, Routing};
    use quantized::kernels::{self as int4, GROUP, Word};

    /// Returns `gelu(x @ weight.T + bias)`, with the tanh form of GELU.
    #[operator]
    fn linear_gelu(
        x: &Matrix<Buffer<f16>>,
        weight: &Matrix<Buffer<f16>>,
        bias: &Buffer<f16>,
    ) -> Result<Matrix<Buffer<f16>>> {
        ensure!(bias.len() == weight.rows(), "`bias` must have an element for each row of `weight`");
        let (device, w) = (x.device(), weight.view().transposed());
        let mut y = device.temporary_matrix(Layout::row_major(x.rows(), w.cols()))?;
        macro_rules! launch {
            ($G:ty) => {{
                let launcher = kernels::linear_gelu::<$G>::on(device)?;
                let pipeline = Pipeline::new(&launcher, x, &w)?;
                launcher.enqueue(pipeline.grid(), (&pipeline, bias, &mut y))?
            }};
        }
        if device.sm() == 90 {
            launch!(Product<256, 90>)
        } else {
            launch!(Product<128, 80>)
        }
        Ok(y)
    }

    /// Returns `a @ b`.
    #[operator]
    fn matmul(a: &Matrix<Buffer<f16>>, b: &Matrix<Buffer<f16>>) -> Result<Matrix<Buffer<f16>>> {
        let mut c = a.device().temporary_matrix(Layout::row_major(a.rows(), b.cols()))?;
        dx_blas::gemm(1.0, a, b, 0.0, &mut c)?;
        Ok(c)
    }

    /// Packs weights of four bits for `linear_int4`. `codes` has a byte for each weight, and a row for each output.
    /// `scales` and `zero_points` have an element for each 128 weights of a row.
    #[operator]
    fn pack_int4(
        codes: &Matrix<Buffer<u8>>,
        scales: &Matrix<Buffer<bf16>>,
        zero_points: &Matrix<Buffer<u8>>,
    ) -> Result<Matrix<Buffer<Word>>> {
        let (rows, groups) = (codes.rows(), codes.cols().div_ceil(GROUP));
        let shapes = [(scales.rows(), scales.cols()), (zero_points.rows(), zero_points.cols())];
        ensure!(shapes == [(rows, groups); 2], "`scales` and `zero_points` must be {rows} x {groups}");
        let (lines, len) = Word::shape_of_words(rows, codes.cols());
        let mut words = codes.device().temporary_matrix(Layout::row_major(lines, len))?;
        int4::pack::on(codes.device())?.enqueue(lines, (codes, scales, zero_points, &mut words))?;
        Ok(words)
    }

    /// Returns `x @ weight.T`, for the `words` that `pack_int4` has made of a weight with so many `outputs`.
    #[operator]
    fn linear_int4(
        x: &Matrix<Buffer<bf16>>,
        words: &Matrix<Buffer<Word>>,
        outputs: usize,
    ) -> Result<Matrix<Buffer<bf16>>> {
        let (weights, tokens) = (Packed::from_words(words.as_batch(), outputs, x.cols())?, x.view().transposed());
        let launcher = int4::linear_int4::on(x.device())?;
        let mut y = x.device().temporary_matrix(Layout::row_major(x.rows(), outputs))?;
        let pipeline = Pipeline::new(&launcher, &weights, &tokens)?;
        launcher.enqueue(pipeline.grid(), (&pipeline, &mut y.view_mut().transposed()))?;
        Ok(y)
    }

    /// Sends each row of `x` to the `top` experts with the highest `logits`, and returns the sum of their results.
    /// Each expert has a matrix in `gate`, `up` and `down`, with the shape of a `torch.nn.Linear`'s weight.
    #[operator]
    fn experts(
        x: &Matrix<Buffer<bf16>>,
        logits: &Matrix<Buffer<f32>>,
        gate: &Batch<Buffer<bf16>>,
        up: &Batch<Buffer<bf16>>,
        down: &Batch<Buffer<bf16>>,
        top: usize,
    ) -> Result<Matrix<Buffer<bf16>>> {
        // A kernel's own assertion would end the process's use of the GPU, so the host checks first.
        let shape = |batch: &Batch<Buffer<bf16>>| [batch.len(), batch.first().rows(), batch.first().cols()];
        let [count, inner, width] = [logits.cols(), gate.first().rows(), x.cols()];
        ensure!(logits.rows() == x.rows(), "`logits` must have a row for each row of `x`");
        ensure!(
            [gate, up].map(shape) == [[count, inner, width]; 2],
            "`gate` and `up` must be {count} x {inner} x {width}"
        );
        ensure!(shape(down) == [count, width, inner], "`down` must be {count} x {width} x {inner}");
        ensure!((1..=count).contains(&top), "`top` is {top}, but must be from 1 to {count}");

        let [gate, up, down] = [gate, up, down].map(|weights| weights.as_batch().transposed());
        let (device, routing) = (x.device(), Routing::new(logits, top)?);
        let mut hidden = device.temporary_matrix(Layout::row_major(x.rows() * top, inner))?;
        let mut results = device.temporary_matrix(Layout::row_major(x.rows() * top, width))?;
        let mut y = device.temporary_matrix(Layout::row_major(x.rows(), width))?;
        moe::forward(x, (&Experts { gate, up, down }, &routing), [&mut hidden, &mut results], &mut y)?;
        Ok(y)
    }
}
