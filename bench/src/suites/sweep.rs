//! `dx_blas::gemm` against cuBLASLt's first choice, on random shapes and on the layers of language models.

use super::whole::case_name;
use crate::harness::compare::TN;
use crate::harness::report::Report;
use crate::harness::rotation::{Rotation, Shape};
use crate::peers::cublas::Cublas;
use anyhow::Result;
use dx::prelude::*;
use dx_blas::Input;
use fastrand::Rng;

const SHORTEST_SIDE: f64 = 32.0;

/// The widths of a model: of its hidden state, of all its queries, of all its keys, and inside its MLP.
struct Model(&'static str, [usize; 4]);

const MODELS: [Model; 4] = [
    Model("Llama-3-8B", [4096, 4096, 1024, 14336]),
    Model("Qwen2.5-7B", [3584, 3584, 512, 18944]),
    Model("Phi-3-mini", [3072, 3072, 3072, 8192]),
    Model("Gemma-2-2B", [2304, 2048, 1024, 9216]),
];
/// The cost model was not fitted to the layers of these.
const OTHER_MODELS: [Model; 2] =
    [Model("Gemma-2-9B", [3584, 4096, 2048, 14336]), Model("Phi-4", [5120, 5120, 1280, 17920])];
const FEW_TOKENS: [usize; 5] = [1, 16, 64, 128, 192];
const MANY_TOKENS: [usize; 3] = [512, 2048, 8192];

/// Measures the cases, and sums them up under the name `group`.
fn compare<T: Input>(
    rotation: &mut Rotation<T>,
    (cublas, report): (&Cublas, &mut Report),
    (group, tolerance): (&str, f64),
    cases: impl IntoIterator<Item = (String, Shape)>,
) -> Result<()> {
    let mut ratios = Vec::new();
    for (name, shape) in cases {
        let case = case_name(&name, shape);
        if report.wants(&case) {
            let [ours, theirs] = rotation.scores(cublas, shape)?;
            report.check(&case, &ours, tolerance).and(report.check(&case, &theirs, tolerance))?;
            report.add(&case, "TFLOP/s", &ours, &format!("cuBLASLt {}", cublas.version()?), theirs.rate)?;
            ratios.push(ours.rate / theirs.rate);
        }
    }
    report.sum_up(group, &ratios);
    Ok(())
}

/// Sides are log-uniform, and multiples of `unit`.
fn random_shape(random: &mut Rng, longest: f64, unit: usize) -> Shape {
    let size = [(); 3].map(|()| (SHORTEST_SIDE * (longest / SHORTEST_SIDE).powf(random.f64())) as usize / unit * unit);
    (size, [(); 2].map(|()| if random.bool() { Order::RowMajor } else { Order::ColMajor }))
}

pub fn random(device: &Device, report: &mut Report, seed: Option<u64>) -> Result<()> {
    let (cublas, seed) = (Cublas::load(device)?, seed.unwrap_or_else(|| fastrand::u64(..1_000_000)));
    println!("sweep --seed {seed}");
    let mut random = Rng::with_seed(seed);
    let mut cases = |name: &str, count: usize, longest, unit| {
        Vec::from_iter((0..count).map(|_| (name.to_string(), random_shape(&mut random, longest, unit))))
    };
    // cuBLASLt may add partial sums in bf16.
    compare::<bf16>(&mut Rotation::new(device)?, (&cublas, report), ("bf16", 1e-2), cases("bf16", 60, 11e3, 8))?;
    compare::<f32>(&mut Rotation::new(device)?, (&cublas, report), ("f32", 1e-5), cases("f32", 30, 6e3, 1))?;
    compare::<f64>(&mut Rotation::new(device)?, (&cublas, report), ("f64", 1e-13), cases("f64", 30, 6e3, 1))
}

pub fn layers(device: &Device, report: &mut Report) -> Result<()> {
    let (cublas, mut rotation) = (Cublas::load(device)?, Rotation::<bf16>::new(device)?);
    for (group, models, tokens) in [
        ("up to 192 tokens", &MODELS[..], &FEW_TOKENS[..]),
        ("more tokens", &MODELS, &MANY_TOKENS),
        ("other models, up to 192 tokens", &OTHER_MODELS, &FEW_TOKENS),
        ("other models, more tokens", &OTHER_MODELS, &MANY_TOKENS),
    ] {
        let mut cases = Vec::new();
        for &Model(model, [hidden, queries, keys, inner]) in models {
            let layers = [
                ("qkv", queries + 2 * keys, hidden),
                ("out", hidden, queries),
                ("up", inner, hidden),
                ("down", hidden, inner),
            ];
            for (layer, n, k) in layers {
                cases.extend(tokens.iter().map(|&m| (format!("{model} {layer} bf16"), ([m, n, k], TN))));
            }
        }
        compare(&mut rotation, (&cublas, report), (group, 1e-2), cases)?;
    }
    Ok(())
}
