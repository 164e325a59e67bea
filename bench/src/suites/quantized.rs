//! Linear layers with quantised weights, which rotate through more memory than L2 holds, beside cuBLASLt's best.

use crate::harness::compare::{Dense, TN, crossings, random_matrix};
use crate::harness::data::{RandomValues, sample, spoil};
use crate::harness::report::{Report, Score, best};
use crate::harness::timing::{heat, time_in_turns};
use crate::peers::cublas::{Cublas, Epilogue, Problem};
use anyhow::Result;
use dx::prelude::*;
use dx_blas::{GptqFormat, QuantizedWeights, quantized_gemm, scaled_gemm};
use dx_support::{Reference, poisoned, product, relative_error, widen};
use fastrand::Rng;
use std::cell::Cell;

/// N and K. The kernels were tuned on the first three.
const LAYERS: [[usize; 2]; 6] =
    [[8192, 8192], [28672, 8192], [4096, 14336], [6144, 4096], [18944, 3584], [5120, 13824]];
/// The copies of a layer's weights take at least this many bytes together.
const SPAN_BYTES: usize = 256 << 20;
const BLOCK: usize = 128;

pub fn all(device: &Device, report: &mut Report) -> Result<()> {
    let cublas = Cublas::load(device)?;
    type Compare = fn(&Device, &Cublas, [usize; 3]) -> Result<Vec<Score>>;
    let formats: [(&str, &[usize], Compare); 3] =
        [("int4", &[1, 16, 64, 4096], int4), ("mxfp4", &[16], mxfp4), ("fp8", &[128, 4096], fp8)];
    for (format, tokens, compare) in formats {
        for size @ [m, n, k] in tokens.iter().flat_map(|&m| LAYERS.map(|[n, k]| [m, n, k])) {
            let case = format!("{format} {m}x{n}x{k}");
            if report.wants(&case) {
                let scores = compare(device, &cublas, size)?;
                // cuBLASLt may add partial sums in bf16.
                scores.iter().try_for_each(|score| report.check(&case, score, 1e-2))?;
                let peer =
                    format!("cuBLASLt {} in {}", cublas.version()?, if format == "fp8" { "fp8" } else { "bf16" });
                report.add(&case, "TFLOP/s", &scores[0], &peer, best(&scores[1..])?.rate)?;
            }
        }
    }
    Ok(())
}

fn copies<T>(bytes: usize, mut make: impl FnMut() -> Result<T>) -> Result<Vec<T>> {
    (0..SPAN_BYTES.div_ceil(bytes).max(2)).map(|_| make()).collect()
}

/// The sampled rows and columns of a product, whose factors the closures give.
fn expected([m, n, k]: [usize; 3], x: impl Fn(usize, usize) -> f64, w: impl Fn(usize, usize) -> f64) -> Reference {
    let (rows, cols) = (sample(m), sample(n));
    product(
        &Reference::from_shape_fn((rows.len(), k), |(row, input)| x(rows[row], input).into()),
        &Reference::from_shape_fn((k, cols.len()), |(input, col)| w(cols[col], input).into()),
    )
}

/// Activations, and several copies of weights of the same type.
struct Layer<T> {
    size: [usize; 3],
    values: [RandomValues<T>; 2],
    x: Dense<T>,
    weights: Vec<Dense<T>>,
}

impl<T: Element> Layer<T> {
    fn new(device: &Device, size @ [m, n, k]: [usize; 3]) -> Result<Self> {
        let values = [1, 2].map(RandomValues::new);
        let x = Matrix::new(values[0].upload(device, m * k)?, Layout::row_major(m, k))?;
        let copy = || Ok(Matrix::new(values[1].upload(device, n * k)?, Layout::col_major(k, n))?);
        Ok(Self { size, x, weights: copies(n * k * size_of::<T>(), copy)?, values })
    }

    /// An element of the activations (`role` 0) or of the weights (`role` 1).
    fn at(&self, role: usize, line: usize, input: usize) -> f64 {
        widen(self.values[role].at(line * self.size[2] + input)).re
    }

    /// The scores of `ours(run, y)`, and then of cuBLASLt's best algorithms on this layer.
    fn scores(
        &self,
        (cublas, scales): (&Cublas, Option<[u64; 2]>),
        expected: [&Reference; 2],
        ours: impl Fn(usize, &mut Dense<bf16>) -> Result<(), dx::Error>,
    ) -> Result<Vec<Score>> {
        let (size @ [m, n, k], device, runs) = (self.size, self.x.device(), Cell::new(0));
        let (input, output, epilogue) = (T::TYPE, bf16::TYPE, Epilogue::None);
        let matmul = cublas.matmul(&Problem { size, orders: TN, input, output, fast_accumulation: false, epilogue })?;
        scales.map(|[of_a, of_b]| matmul.scale_blocks(of_a, of_b)).transpose()?;
        let (algorithms, mut y) = (matmul.algorithms()?, poisoned(device, Layout::row_major(m, n))?);
        let (next_run, address) = (|| runs.replace(runs.get() + 1), y.raw_address());
        let theirs = |index: usize| {
            let weights = &self.weights[next_run() % self.weights.len()];
            // SAFETY: the matrices have the sizes and types that `matmul` was made for.
            unsafe { matmul.enqueue(&algorithms[index], [self.x.raw_address(), weights.raw_address(), address]) }
        };
        let finalists = heat(device, algorithms.len(), theirs)?;
        let enqueue = |side: usize, y: &mut Dense<bf16>| match side {
            0 => Ok(ours(next_run(), y)?),
            _ => theirs(finalists[side - 1]),
        };
        let times = time_in_turns(device, 1 + finalists.len(), |side| enqueue(side, &mut y))?;
        let score = |(side, seconds): (usize, f64)| {
            sample(m).iter().try_for_each(|row| spoil(y.memory_mut(), row * n, n))?;
            enqueue(side, &mut y)?;
            let error = relative_error(&crossings(&y, &sample(m), &sample(n))?, expected[side.min(1)]);
            let variant = if side == 0 { "dx".into() } else { format!("cuBLASLt algorithm {}", finalists[side - 1]) };
            Ok(Score { variant, rate: 2e-12 * (m * n * k) as f64 / seconds, error })
        };
        times.into_iter().enumerate().map(score).collect()
    }
}

/// `weight(output, input)` is the value of one of the weights that `pack` makes.
fn beside_bf16(
    (device, cublas): (&Device, &Cublas),
    size @ [_, n, k]: [usize; 3],
    weight: impl Fn(usize, usize) -> f64,
    pack: impl Fn() -> Result<QuantizedWeights<bf16>, dx::Error>,
) -> Result<Vec<Score>> {
    let (layer, packed) = (Layer::<bf16>::new(device, size)?, copies(n * k / 2, || Ok(pack()?))?);
    let x = |token, input| layer.at(0, token, input);
    let results = [expected(size, x, weight), expected(size, x, |output, input| layer.at(1, output, input))];
    layer.scores((cublas, None), results.each_ref(), |run, y| quantized_gemm(&layer.x, &packed[run % packed.len()], y))
}

fn by_rows<T: Element>(device: &Device, values: &[T], cols: usize) -> Result<Dense<T>> {
    Ok(Matrix::new(device.upload(values)?, Layout::row_major(values.len() / cols, cols))?)
}

fn int4(device: &Device, cublas: &Cublas, size @ [_, n, k]: [usize; 3]) -> Result<Vec<Score>> {
    let (mut rng, scales) = (Rng::with_seed(3), RandomValues::<bf16>::new(4));
    let [codes, zeros] = [k / 8 * n, k / BLOCK * n / 8].map(|len| Vec::from_iter((0..len).map(|_| rng.i32(..))));
    let (qweight, qzeros) = (by_rows(device, &codes, n)?, by_rows(device, &zeros, n / 8)?);
    let on_scales = Matrix::new(scales.upload(device, k / BLOCK * n)?, Layout::row_major(k / BLOCK, n))?;
    let g_idx = Vec::from_iter((0..k).map(|input| (input / BLOCK) as i32));
    let nibble = |word: i32, index: usize| f64::from(word >> (index % 8 * 4) & 15);
    let weight = |output: usize, input: usize| {
        let block = input / BLOCK * n + output;
        (nibble(codes[input / 8 * n + output], input) - nibble(zeros[block / 8], output)) * scales.at(block).to_f64()
    };
    let pack = || QuantizedWeights::from_gptq(GptqFormat::V2, &qweight, &qzeros, &on_scales, &g_idx);
    beside_bf16((device, cublas), size, weight, pack)
}

fn mxfp4(device: &Device, cublas: &Cublas, size @ [_, n, k]: [usize; 3]) -> Result<Vec<Score>> {
    let mut rng = Rng::with_seed(3);
    let codes = Vec::from_iter((0..n * k / 2).map(|_| rng.u8(..)));
    let scales = Vec::from_iter((0..n * k / 32).map(|_| rng.u8(118..126)));
    let (blocks, on_scales) = (by_rows(device, &codes, k / 2)?, by_rows(device, &scales, k / 32)?);
    let weight = |output: usize, input: usize| {
        let index = output * k + input;
        let code = e2m1::from_bits(codes[index / 2] >> (index % 2 * 4));
        f64::from(code.to_f32() * e8m0::from_bits(scales[index / 32]).to_f32())
    };
    beside_bf16((device, cublas), size, weight, || QuantizedWeights::from_mxfp4(&blocks, &on_scales))
}

fn fp8(device: &Device, cublas: &Cublas, size @ [m, n, k]: [usize; 3]) -> Result<Vec<Score>> {
    let layer = Layer::<e4m3>::new(device, size)?;
    let x_scales = random_matrix::<f32>(device, Layout::col_major(m, k / BLOCK), 3)?;
    let w_scales = random_matrix::<f32>(device, Layout::col_major(k / BLOCK, n / BLOCK), 4)?;
    let (of_x, of_w) = (x_scales.memory().to_vec()?, w_scales.memory().to_vec()?);
    let result = expected(
        size,
        |token, input| layer.at(0, token, input) * f64::from(of_x[input / BLOCK * m + token]),
        |output, input| layer.at(1, output, input) * f64::from(of_w[output / BLOCK * (k / BLOCK) + input / BLOCK]),
    );
    layer.scores((cublas, Some([x_scales.raw_address(), w_scales.raw_address()])), [&result; 2], |run, y| {
        scaled_gemm((&layer.x, &x_scales), (&layer.weights[run % layer.weights.len()], &w_scales), y)
    })
}
