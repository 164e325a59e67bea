//! The products of a mixture of experts, and the whole layer, beside PyTorch's grouped product.

use crate::harness::compare::{Dense, crossings, random_matrix};
use crate::harness::data::{RandomValues, sample};
use crate::harness::report::Report;
use crate::peers::pytorch::{Case, PyTorch};
use anyhow::Result;
use dx::Matrices;
use dx::prelude::*;
use dx_support::{Reference, download, poisoned, relative_error, widen};
use moe::{Experts, Routing};

#[derive(Clone, Copy)]
struct Sizes {
    tokens: usize,
    experts: usize,
    top: usize,
    width: usize,
    inner: usize,
}

/// Mixtral, Qwen3-30B-A3B and OLMoE, each as `[experts, experts for each token, model's width, expert's width]`.
const MODELS: [[usize; 4]; 3] = [[8, 2, 4096, 14336], [128, 8, 2048, 768], [64, 8, 2048, 1024]];
const TOKENS: [usize; 3] = [64, 4096, 16384];

/// The case that SonicMoE reports.
const FINE_GRAINED: Sizes = Sizes { tokens: 32768, experts: 128, top: 8, width: 4096, inner: 512 };

/// DeepSeek-V2-Lite and gpt-oss-20b, on which nothing was tuned.
const OTHER_MODELS: [Sizes; 2] = [
    Sizes { tokens: 2000, experts: 64, top: 6, width: 2048, inner: 1408 },
    Sizes { tokens: 8192, experts: 32, top: 4, width: 2880, inner: 2880 },
];

type Compare = fn(&Device, &mut Report, &mut PyTorch, &str, Sizes) -> Result<[f64; 2]>;

pub fn grouped(device: &Device, report: &mut Report) -> Result<()> {
    each_model(device, report, &mut PyTorch::default(), first_product)
}

pub fn layers(device: &Device, report: &mut Report) -> Result<()> {
    let mut torch = PyTorch::default();
    each_model(device, report, &mut torch, layer)?;
    one_case(device, report, &mut torch, layer, FINE_GRAINED).map(drop)
}

fn each_model(device: &Device, report: &mut Report, torch: &mut PyTorch, compare: Compare) -> Result<()> {
    let mut ratios = Vec::new();
    for [experts, top, width, inner] in MODELS {
        for tokens in TOKENS {
            ratios.extend(one_case(device, report, torch, compare, Sizes { tokens, experts, top, width, inner })?);
        }
    }
    let [to_eager, to_best] = [0, 1].map(|peer| Vec::from_iter(ratios.iter().map(|ratios| ratios[peer])));
    report.sum_up("three models", &to_best);
    if to_eager != to_best {
        report.sum_up("three models, beside eager PyTorch", &to_eager);
    }
    OTHER_MODELS.into_iter().try_for_each(|sizes| one_case(device, report, torch, compare, sizes).map(drop))
}

fn one_case(
    device: &Device,
    report: &mut Report,
    torch: &mut PyTorch,
    compare: Compare,
    sizes: Sizes,
) -> Result<Option<[f64; 2]>> {
    let Sizes { tokens, experts, top, width, inner } = sizes;
    let name = format!("{} bf16 {tokens} tokens {experts}x{top}x{width}x{inner}", report.suite);
    report.wants(&name).then(|| compare(device, report, torch, &name, sizes)).transpose()
}

/// Random logits, and the experts that they select, token after token.
fn route(device: &Device, Sizes { tokens, experts, top, .. }: Sizes) -> Result<(Dense<f32>, Vec<usize>)> {
    let logits = random_matrix::<f32>(device, Layout::row_major(tokens, experts), 1)?;
    let choose = |logits: &[f32]| {
        let mut ranked = Vec::from_iter(0..experts);
        ranked.sort_by(|&one, &other| logits[other].total_cmp(&logits[one]).then(other.cmp(&one)));
        ranked.into_iter().take(top)
    };
    let choices = logits.memory().to_vec()?.chunks(experts).flat_map(choose).collect();
    Ok((logits, choices))
}

fn request(name: &'static str, sizes: Sizes, choices: &[usize]) -> (&'static str, Vec<usize>) {
    (name, [&[sizes.experts, sizes.top, sizes.width, sizes.inner], choices].concat())
}

/// A column-major matrix for each expert.
struct Weights {
    values: RandomValues<bf16>,
    batch: Batch<Buffer<bf16>>,
}

impl Weights {
    fn new(device: &Device, [experts, rows, cols]: [usize; 3], seed: u64) -> Result<Self> {
        let values = RandomValues::new(seed);
        let batch = Batch::new(values.upload(device, experts * rows * cols)?, Layout::col_major(rows, cols), experts)?;
        Ok(Self { values, batch })
    }

    /// One element of the product of a row with an expert's matrix.
    fn dot(&self, row: &[f64], expert: usize, col: usize) -> f64 {
        let start = expert * self.batch.stride() + col * row.len();
        row.iter().enumerate().map(|(index, x)| x * self.values.at(start + index).to_f64()).sum()
    }
}

fn row_of(x: &Dense<bf16>, row: usize) -> Result<Vec<f64>> {
    Ok(crossings(x, &[row], &Vec::from_iter(0..x.cols()))?.iter().map(|value| value.re).collect())
}

/// The rows are sorted by expert already.
fn first_product(
    device: &Device,
    report: &mut Report,
    torch: &mut PyTorch,
    name: &str,
    sizes: Sizes,
) -> Result<[f64; 2]> {
    let (Sizes { experts, width, inner, .. }, (_, choices)) = (sizes, route(device, sizes)?);
    let mut sorted = choices.clone();
    sorted.sort_unstable();
    let offsets = Vec::from_iter((0..=experts).map(|expert| sorted.partition_point(|&other| other < expert) as u32));
    let (offsets, weights) = (device.upload(&offsets)?, Weights::new(device, [experts, width, inner], 3)?);
    let x = random_matrix::<bf16>(device, Layout::row_major(sorted.len(), width), 2)?;
    let mut c = poisoned(device, Layout::row_major(sorted.len(), inner))?;
    let enqueue = |c: &mut Dense<bf16>| Ok(dx_blas::grouped_gemm(&x, &weights.batch, Groups::AlongM(&offsets), c)?);

    enqueue(&mut c)?;
    let (rows, cols) = (sample(sorted.len()), sample(inner));
    let inputs = rows.iter().map(|&row| row_of(&x, row)).collect::<Result<Vec<_>>>()?;
    let expected = Reference::from_shape_fn((rows.len(), cols.len()), |(row, col)| {
        weights.dot(&inputs[row], sorted[rows[row]], cols[col]).into()
    });
    let error = relative_error(&crossings(&c, &rows, &cols)?, &expected);
    let (request, work) = (request("grouped", sizes, &choices), 2e-12 * (sorted.len() * width * inner) as f64);
    let case = Case { name, request, unit: "TFLOP/s", work, tolerance: 4e-3 };
    torch.compare((device, report), case, error, || enqueue(&mut c))
}

/// Neither side's time includes sorting the tokens by expert.
fn layer(device: &Device, report: &mut Report, torch: &mut PyTorch, name: &str, sizes: Sizes) -> Result<[f64; 2]> {
    let (Sizes { tokens, experts, top, width, inner }, (logits, choices)) = (sizes, route(device, sizes)?);
    let (gate, up) =
        (Weights::new(device, [experts, width, inner], 3)?, Weights::new(device, [experts, width, inner], 4)?);
    let down = Weights::new(device, [experts, inner, width], 5)?;
    let weights = Experts { gate: gate.batch.as_batch(), up: up.batch.as_batch(), down: down.batch.as_batch() };
    let (routing, of_tokens) = (Routing::new(&logits, top)?, Layout::row_major(tokens, width));
    let x = random_matrix::<bf16>(device, of_tokens, 2)?;
    let mut hidden = poisoned(device, Layout::row_major(tokens * top, inner))?;
    let mut results = poisoned(device, Layout::row_major(tokens * top, width))?;
    let mut y = poisoned(device, of_tokens)?;
    let mut enqueue = |y: &mut Dense<bf16>| Ok(moe::forward(&x, (&weights, &routing), [&mut hidden, &mut results], y)?);

    enqueue(&mut y)?;
    let (rows, cols, logits) = ([0, tokens - 1], sample(width), download(&logits)?);
    let mut expected = Reference::zeros((rows.len(), cols.len()));
    for (mut sum, token) in expected.rows_mut().into_iter().zip(rows) {
        let (input, chosen) = (row_of(&x, token)?, &choices[token * top..][..top]);
        let share = |expert: &usize| logits[(token, *expert)].re.exp();
        for &expert in chosen {
            let swiglu = |col| {
                let gate = gate.dot(&input, expert, col);
                gate / (1.0 + (-gate).exp()) * up.dot(&input, expert, col)
            };
            let (hidden, weight) =
                (Vec::from_iter((0..inner).map(swiglu)), share(&expert) / chosen.iter().map(share).sum::<f64>());
            sum.iter_mut().zip(&cols).for_each(|(sum, &col)| *sum += widen(weight * down.dot(&hidden, expert, col)));
        }
    }
    let error = relative_error(&crossings(&y, &rows, &cols)?, &expected);
    let (request, work) = (request("layer", sizes, &choices), 6e-12 * (tokens * top * width * inner) as f64);
    let case = Case { name, request, unit: "TFLOP/s", work, tolerance: 1e-2 };
    torch.compare((device, report), case, error, || enqueue(&mut y))
}
