//! A mixture-of-experts layer with SwiGLU. The host never learns which token goes to which expert.

pub mod kernels;

use dx::prelude::*;
use kernels::{FewRows, Product, choose, combine, down, sort, up};

/// For each expert, the weights of its three products. All are column-major.
pub struct Experts<'a> {
    pub gate: Batch<&'a Buffer<bf16>>,
    pub up: Batch<&'a Buffer<bf16>>,
    pub down: Batch<&'a Buffer<bf16>>,
}

/// One row for each pair of a token and an expert that it has chosen, sorted by expert.
pub struct Routing {
    offsets: Buffer<u32>,
    tokens: Buffer<u32>,
    /// For each token, the rows of its choices and their weights.
    rows: Matrix<Buffer<u32>>,
    weights: Matrix<Buffer<f32>>,
}

impl Routing {
    /// Sends each token to the `top` experts with the highest `logits`, which has a row for each token.
    pub fn new(logits: &Matrix<Buffer<f32>>, top: usize) -> Result<Self, dx::Error> {
        let (device, len) = (logits.device(), logits.rows() * top);
        let (mut counts, mut choices) = (device.zeros(logits.cols())?, device.temporary(2 * len)?);
        choose::on(device)?.enqueue(logits.rows().div_ceil(128), (logits, top, &mut counts, &mut choices))?;
        let (mut offsets, mut tokens) = (device.zeros(logits.cols() + 1)?, device.temporary(len)?);
        let mut rows = device.temporary_matrix(Layout::row_major(logits.rows(), top))?;
        let mut weights = device.temporary_matrix(rows.layout())?;
        let arguments = (logits, &counts, &choices, &mut offsets, &mut tokens, &mut rows, &mut weights);
        sort::on(device)?.enqueue(logits.rows().div_ceil(128), arguments)?;
        Ok(Self { offsets, tokens, rows, weights })
    }
}

/// Computes the layer's result `y` for the tokens `x`. `hidden` and `results` are scratch memory for the two products,
/// with a row for each of `routing`.
pub fn forward(
    x: &Matrix<Buffer<bf16>>,
    (experts, routing): (&Experts, &Routing),
    [hidden, results]: [&mut Matrix<Buffer<bf16>>; 2],
    y: &mut Matrix<Buffer<bf16>>,
) -> Result<(), dx::Error> {
    let (device, groups) = (x.device(), Groups::AlongM(&routing.offsets));
    macro_rules! with_tiles {
        ($n:literal, $half:literal, $sm:literal, $Down:ty) => {{
            let launcher = up::<$n, $half, $sm>::on(device)?;
            let gathered = Implicit::new(hidden.rows(), x.cols());
            let paired = Implicit::new(x.cols(), hidden.cols().div_ceil($half) * $n);
            let pipeline = Pipeline::grouped(&launcher, &gathered, &paired, groups)?;
            launcher
                .enqueue(pipeline.grid(), (&pipeline, x, &routing.tokens, &experts.gate, &experts.up, &mut *hidden))?;

            let launcher = down::<$Down>::on(device)?;
            let pipeline = Pipeline::grouped(&launcher, &*hidden, &experts.down, groups)?;
            launcher.enqueue(pipeline.grid(), (&pipeline, &mut *results))
        }};
    }
    // Only on sm_90 do the consumers have the registers for the wider tile.
    match device.sm() {
        90 if hidden.rows() <= 32 * experts.down.len() => with_tiles!(256, 128, 90, FewRows),
        90 => with_tiles!(256, 128, 90, Product<256, 90>),
        _ => with_tiles!(128, 64, 80, Product<128, 80>),
    }?;
    combine::on(device)?.enqueue(y.rows(), (&*results, &routing.rows, &routing.weights, y))
}
