use dx::SubTile;
use dx::prelude::*;

pub type Product<const N: usize, const ARCH: u32> =
    Blas<(Size<128, N, 64>, Precision<bf16, bf16, f32>, BlockDim<256>, WholeRows, Sm<ARCH>)>;
/// With few tokens, memory sets the pace, and it delivers the weights faster in longer steps.
pub type FewRows = Blas<(Size<64, 128, 128>, Precision<bf16, bf16, f32>, BlockDim<128>, Sm<90>)>;

/// For each token and each of its `top` experts, writes the expert and the token's place in that expert's queue.
#[kernel(block = 128)]
pub fn choose(logits: Global<f32>, top: usize, counts: GlobalVectorMut<u32>, choices: GlobalVectorMut<u32>) {
    let (token, mut last) = (block::idx_x() * 128 + thread::idx_x(), None);
    for choice in 0..if token < logits.rows() { top } else { 0 } {
        // `min` makes a NaN the highest logit. It then spoils its own token's result, as it does in PyTorch.
        let ranked = (0..logits.cols()).map(|expert| (logits.get(token, expert).min(f32::INFINITY), expert));
        last = ranked.filter(|&one| last.is_none_or(|last| one < last)).reduce(|x, y| if y > x { y } else { x });
        let Some((_, expert)) = last else { panic!("there are fewer than `top` experts") };
        choices.set_run(token * top + choice, [expert as u32, counts.atomic(expert).fetch_add(1)]);
    }
}

/// Gives each choice its row and its share of the softmax over the token's choices, and each row its token.
#[kernel(block = 128)]
pub fn sort(
    logits: Global<f32>,
    counts: GlobalVector<u32>,
    choices: GlobalVector<u32>,
    offsets: GlobalVectorMut<u32>,
    tokens: GlobalVectorMut<u32>,
    rows: GlobalMut<u32>,
    weights: GlobalMut<f32>,
) {
    let (token, top) = (block::idx_x() * 128 + thread::idx_x(), rows.cols());
    let first_row = |expert: usize| (0..expert).map(|earlier| counts.get(earlier)).sum::<u32>();
    (token..offsets.len()).step_by(grid::dim_x() * 128).for_each(|expert| offsets.set(expert, first_row(expert)));
    if token < logits.rows() {
        let choice = |index: usize| choices.get_run::<2>(token * top + index).map(|number| number as usize);
        let share = |index| math::exp(logits.get(token, choice(index)[0]) - logits.get(token, choice(0)[0]));
        let total: f32 = (0..top).map(share).sum();
        for index in 0..top {
            let row = first_row(choice(index)[0]) + choice(index)[1] as u32;
            tokens.set(row as usize, token as u32);
            rows.set(token, index, row);
            weights.set(token, index, share(index) / total);
        }
    }
}

/// `hidden = silu(x gate) (x up)`, for the gathered tokens of each expert. A tile has `HALF` columns of each product.
#[kernel(sm = ARCH, instances = [<256, 128, 90>, <128, 64, 80>])]
pub fn up<const N: usize, const HALF: usize, const ARCH: u32>(
    pipeline: GroupedPipeline<Product<N, ARCH>>,
    x: Global<bf16, RowMajor>,
    tokens: GlobalVector<u32>,
    gate: Source<bf16, SubTile<SuggestedB<Product<N, ARCH>>, 64, HALF>>,
    up: Source<bf16, SubTile<SuggestedB<Product<N, ARCH>>, 64, HALF>>,
    hidden: Output<bf16, OwnShape>,
) {
    assert!(gate.rows() == x.cols() && gate.cols() == hidden.cols(), "the weights do not lead from x to hidden");
    assert!(up.rows() == gate.rows() && up.cols() == gate.cols() && hidden.rows() == tokens.len(), "the shapes differ");
    pipeline
        .with_a(|tile, step| x.rows_by(tokens).tile_at(tile.first_row, step * 64))
        .with_b(|tile, step| {
            fill_with_tiles(move |_, half| if half == 0 { gate } else { up }.at(tile.group).tile(step, tile.col))
        })
        .run(|tile, sum| {
            let (gate, up) = sum.split_cols::<Product<HALF, ARCH>>();
            tile.store(&gate.zip(&up, |gate, up| silu(gate) * up), hidden)
        });
}

fn silu(x: f32) -> f32 {
    math::fma(0.5 * x, math::rough_tanh(0.5 * x), 0.5 * x)
}

#[kernel(sm = G::SM, instances = [<Product<256, 90>>, <FewRows>, <Product<128, 80>>])]
pub fn down<G: Gemm>(pipeline: GroupedPipeline<G>, results: Output<bf16>) {
    pipeline.run(|tile, sum| tile.store(&sum, results));
}

/// Adds up one token's weighted results. Atomic additions in `down` would move more than twice as many bytes.
#[kernel(block = 128)]
pub fn combine(results: Global<bf16, RowMajor>, rows: Global<u32>, weights: Global<f32>, y: GlobalMut<bf16, RowMajor>) {
    let token = block::idx_x();
    for run in (thread::idx_x()..y.cols().div_ceil(8)).step_by(128) {
        let sums = (0..rows.cols()).fold([0.0; 8], |sums, choice| {
            let values = results.get_run::<8>(rows.get(token, choice) as usize, run);
            core::array::from_fn(|index| math::fma(weights.get(token, choice), convert(values[index]), sums[index]))
        });
        y.set_run(token, run, sums.map(convert));
    }
}
