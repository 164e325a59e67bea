use dx::Reader;
use dx::prelude::*;

/// The keys in one step.
const KEYS: usize = 128;

type Common<const THREADS: usize> = (Precision<bf16, bf16, f32>, BlockDim<THREADS>, WholeRows, Sm<90>);
/// `q kᵀ`, for `ROWS` queries of size `D`.
type Scores<const D: usize, const ROWS: usize, const THREADS: usize> = Blas<(Size<ROWS, KEYS, D>, Common<THREADS>)>;
/// The softmax's weights times `v`.
type Mix<const D: usize, const ROWS: usize, const THREADS: usize> =
    Blas<(Size<ROWS, D, KEYS>, Arrangement<RowMajor, RowMajor>, Common<THREADS>)>;

/// The two products for a size of head.
pub trait Head: 'static {
    type Scores: Gemm<StoredA = bf16, StoredB = bf16, C = f32>;
    type Mix: Gemm<StoredB = bf16, C = f32>;
}

/// With small heads the softmax takes as long as the products, so a third warpgroup helps to overlap them.
pub struct Head64;
pub struct Head128;

impl Head for Head64 {
    type Scores = Scores<64, 192, 384>;
    type Mix = Mix<64, 192, 384>;
}

impl Head for Head128 {
    type Scores = Scores<128, 128, 256>;
    type Mix = Mix<128, 128, 256>;
}

type Queries<H> = SuggestedA<<H as Head>::Scores>;
/// A row-major tile with one key, or one value, in each row.
type Rows<H> = SuggestedB<<H as Head>::Mix>;
type Block<H> = Roles<
    <H as Head>::Scores,
    (Ring<Slot<bf16, Queries<H>>, 1>, Ring<Slot<bf16, Rows<H>>, 2>, Ring<Slot<bf16, Rows<H>>, 2>),
>;

/// `out = softmax(q kᵀ / sqrt(d)) v` for each head of a batch. If `causal`, query `i` sees the keys up to `i`.
#[kernel(sm = 90, block = Block::<H>::BLOCK_DIM, shared = Block::<H>::SHARED_SIZE, instances = [<Head64>, <Head128>])]
pub fn attend<H: Head>(
    q: Source<bf16, Queries<H>>,
    k: Source<bf16, Rows<H>>,
    v: Source<bf16, Rows<H>>,
    causal: bool,
    out: Output<bf16>,
    shared: SharedMemory,
) {
    let fits = q.cols() <= H::Scores::K && k.cols() == q.cols() && v.cols() <= H::Mix::N && v.rows() == k.rows();
    assert!(fits && k.rows() > 0, "q, k and v do not suit the head, or there is no key");
    let (height, scale) = (H::Scores::M, core::f32::consts::LOG2_E / math::sqrt(q.cols() as f32));
    let keys_seen = |query: usize| if causal { k.rows().min(query + 1) } else { k.rows() };

    // Under a causal mask, later queries see more keys.
    let tiles = PairedRows::new(q.matrices(), q.rows().div_ceil(height), 1);
    let work =
        || tiles.for_block().map(|tile| (tile.matrix, tile.row, keys_seen((tile.row + 1) * height - 1).div_ceil(KEYS)));

    Block::<H>::run(
        shared,
        |(queries, keys, values)| {
            for (head, tile, steps) in work() {
                queries.push(q.at(head).tile(tile, 0));
                for step in 0..steps {
                    keys.push(k.at(head).tile(step, 0));
                    values.push(v.at(head).tile(step, 0));
                }
            }
        },
        |(queries, keys, values), consumers| {
            let suits = out.matrices() == q.matrices() && out.rows() == q.rows() && out.cols() == v.cols();
            assert!(suits, "out does not have the heads and rows of q, and the columns of v");
            for (head, tile, steps) in work() {
                let (queries, first) = (queries.pop(), tile * height);
                let score = |keys: &mut Reader<Slot<bf16, Rows<H>>>, step: usize| {
                    // The mask below covers the padding too, so the softmax need not test for it.
                    let scores =
                        H::Scores::execute_new(queries.tiles(), keys.pop().tiles().transposed()).with_padding();
                    if (step + 1) * KEYS <= keys_seen(first) {
                        return scores;
                    }
                    let seen = |row| keys_seen(first + row).saturating_sub(step * KEYS).min(KEYS) as u32;
                    scores.mask(f32::NEG_INFINITY, |row, col| (col as u32) < seen(row))
                };
                let mut softmax = Softmax { scale, top: PerRow::splat(f32::NEG_INFINITY), total: PerRow::splat(0.0) };
                let mut weights = softmax.add(&score(keys, 0)).0.convert::<bf16>();
                let mut mixed = H::Mix::accumulator();
                for step in 1..steps {
                    // The last step's weights meet their values while this step's are worked out.
                    let scores = score(keys, step);
                    let (next, shrink) =
                        H::Mix::execute_while(&weights, values.pop().tiles(), &mut mixed, || softmax.add(&scores));
                    mixed = mixed.zip(&shrink.for_rows_of().broadcast(), |x, shrink| x * shrink);
                    weights = next.convert();
                }
                drop(queries);
                H::Mix::execute(&weights, values.pop().tiles(), &mut mixed);
                let share = softmax.total.map(|total| 1.0 / total).for_rows_of();
                consumers.store(&mixed.zip(&share.broadcast(), |x, share| x * share), out.at(head).tile(tile, 0));
            }
        },
    )
}

/// For each query, its largest score so far, and the sum of its weights beside that.
struct Softmax<G> {
    scale: f32,
    top: PerRow<G, f32>,
    total: PerRow<G, f32>,
}

impl<G: Gemm> Softmax<G> {
    /// One FMA scales a score and subtracts the rounded `top * scale`. The error of that is a factor in all weights of
    /// the row, which cancels, but from 2^31 on it overflows. Before that a power of two takes over, whose product is
    /// exact. By then any lower score has a weight under 2^-16, whichever the scale.
    fn scale_for(&self, top: f32) -> f32 {
        if (top * self.scale).abs() < (1 << 28) as f32 { self.scale } else { 2.0 }
    }

    /// The weights for more scores, and the factor by which all earlier ones shrink.
    fn add(&mut self, scores: &Accumulator<G, f32>) -> (Accumulator<G, f32>, PerRow<G, f32>) {
        let top = scores.reduce_rows(f32::NEG_INFINITY, f32::max).zip(&self.top, f32::max);
        let (scale, offset) = (top.map(|top| self.scale_for(top)), top.map(|top| top * self.scale_for(top)));
        let shrink = self.top.zip(&offset, |old, new| math::exp2(old * self.scale_for(old) - new));
        let weight = |score, scale, offset: f32| math::exp2(math::fma(score, scale, -offset));
        let weights = scores.zip3(&scale.broadcast(), &offset.broadcast(), weight);
        let earlier = self.total.zip(&shrink, |total, shrink| total * shrink);
        (self.top, self.total) = (top, earlier.zip(&weights.reduce_rows(0.0, |x, y| x + y), |x, y| x + y));
        (weights, shrink)
    }
}
