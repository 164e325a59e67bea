//! Runs a layer in which one expert gets every token and another gets none.

use dx::Matrices;
use dx::prelude::*;
use dx_support::{Reference, check, poisoned, product, random, rounded, upload, upload_batch};
use moe::{Experts, Routing, forward};

fn main() -> anyhow::Result<()> {
    let device = dx_support::device_from_sm80()?;
    let (tokens, width, inner, count, top) = (135, 72, 136, 4, 2);
    let (x, mut logits) = (random::<bf16>(tokens, width, 1), random::<f32>(tokens, count, 2));
    logits.column_mut(1).mapv_inplace(|logit| logit + 2.0);
    logits.column_mut(2).fill((-9.0).into());
    let logits = rounded::<f32>(&logits);
    let draw = |rows, cols, seed: u64| Vec::from_iter((0..count as u64).map(|e| random::<bf16>(rows, cols, seed + e)));
    let [gate, up, down] = [draw(width, inner, 10), draw(width, inner, 20), draw(inner, width, 30)];

    let on_device = |all: &[Reference]| upload_batch(&device, all, Layout::col_major(all[0].nrows(), all[0].ncols()));
    let weights = [on_device(&gate)?, on_device(&up)?, on_device(&down)?];
    let experts = Experts { gate: weights[0].as_batch(), up: weights[1].as_batch(), down: weights[2].as_batch() };
    let routing = Routing::new(&upload(&device, &logits, Layout::row_major(tokens, count))?, top)?;
    let mut hidden = poisoned(&device, Layout::row_major(tokens * top, inner))?;
    let mut results = poisoned(&device, Layout::row_major(tokens * top, width))?;
    let (on_x, mut y) =
        (upload(&device, &x, Layout::row_major(tokens, width))?, poisoned(&device, Layout::row_major(tokens, width))?);
    forward(&on_x, (&experts, &routing), [&mut hidden, &mut results], &mut y)?;

    let results = Vec::from_iter((0..count).map(|expert| {
        let activation = product(&x, &gate[expert]).mapv(|gate| gate.re / (1.0 + (-gate.re).exp()));
        product(&(product(&x, &up[expert]) * activation), &down[expert])
    }));
    let expected = Reference::from_shape_fn((tokens, width), |(token, col)| {
        let mut chosen = Vec::from_iter((0..count).map(|expert| (logits[(token, expert)].re.exp(), expert)));
        chosen.sort_by(|one, other| other.0.total_cmp(&one.0));
        let total: f64 = chosen[..top].iter().map(|(share, _)| share).sum();
        chosen[..top].iter().map(|&(share, expert)| results[expert][(token, col)] * share / total).sum()
    });
    check("the layer", &y, &expected, 6e-3)
}
