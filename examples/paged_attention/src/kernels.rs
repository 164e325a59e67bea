use core::f32::consts::LOG2_E;
use dx::SubTile;
use dx::prelude::*;

/// The size of a head, the keys in a page, and the keys in one step.
pub const HEAD: usize = 128;
pub const PAGE: usize = 16;
const KEYS: usize = 64;

type Common<const SM: u32> = (Precision<bf16, bf16, f32>, BlockDim<128>, WholeRows, Sm<SM>);
/// `q k'`, for the queries that share a head of keys. Memory sets the pace, so the unused rows cost no time.
type Scores<const SM: u32> = Blas<(Size<64, KEYS, HEAD>, Common<SM>)>;
type Mix<const SM: u32> = Blas<(Size<64, HEAD, KEYS>, Arrangement<RowMajor, RowMajor>, Common<SM>)>;

type Rows<const SM: u32> = SuggestedB<Mix<SM>>;
type Pages<const SM: u32> = SubTile<Rows<SM>, PAGE, HEAD>;
type Block<const SM: u32> = Roles<
    Scores<SM>,
    (Ring<Slot<bf16, SuggestedA<Scores<SM>>>, 1>, Ring<(Slot<bf16, Rows<SM>>, Slot<bf16, Rows<SM>>), 2>),
>;

/// Attends from one new token of each sequence to a share of its keys. The grid is sequences x key heads x shares.
///
/// `q` has a matrix for each sequence, with a row for each head. `k` and `v` have a row for each place in the cache,
/// with all its heads. Row `s` of `table` lists the pages of sequence `s`. `parts` gets a matrix for each sequence and
/// share. Its rows have the weighted sum of the values, and then the largest score and the sum of the weights.
#[kernel(sm = [80, 90], block = Block::<SM>::BLOCK_DIM, shared = Block::<SM>::SHARED_SIZE, blocks_per_sm = if SM == 90 { 2 } else { 1 })]
pub fn attend<const SM: u32>(
    q: Source<bf16, SuggestedA<Scores<SM>>>,
    k: Source<bf16, Pages<SM>>,
    v: Source<bf16, Pages<SM>>,
    table: Global<u32>,
    lengths: GlobalVector<u32>,
    parts: GlobalBatchMut<f32, RowMajor>,
    shared: SharedMemory,
) {
    let (sequence, head, share) = (block::idx_x(), block::idx_y(), block::idx_z());
    let (group, length) = (q.rows() / grid::dim_y(), lengths.get(sequence) as usize);
    assert!(q.cols() == HEAD && group <= 64 && group * grid::dim_y() == q.rows(), "q does not suit the grid");
    assert!(k.cols() == HEAD * grid::dim_y() && v.cols() == k.cols() && v.rows() == k.rows(), "k or v does not suit q");
    let per_share = length.div_ceil(KEYS).div_ceil(grid::dim_z());
    let steps = || share * per_share..length.div_ceil(KEYS).min((share + 1) * per_share);
    let heads = || head * group..(head + 1) * group;

    Block::<SM>::run(
        shared,
        |(queries, cache)| {
            queries.push(q.at(sequence).submatrix(heads(), ..).tile(0, 0));
            for step in steps() {
                // Rows beyond the sequence may hold anything. Cut off, they read as zero.
                let used_rows = move |index: usize| {
                    let page = step * (KEYS / PAGE) + index;
                    let used = length.saturating_sub(page * PAGE).min(PAGE);
                    let first = if used > 0 { table.get(sequence, page) as usize * PAGE } else { 0 };
                    assert!(first + used <= k.rows(), "the table names a page that the cache does not have");
                    first..first + used
                };
                let keys = fill_with_tiles(|index, _| k.submatrix(used_rows(index), ..).tile(0, head));
                cache.push((keys, fill_with_tiles(|index, _| v.submatrix(used_rows(index), ..).tile(0, head))));
            }
        },
        |(queries, cache), _| {
            let (queries, mut mixed) = (queries.pop(), Mix::<SM>::accumulator());
            let (mut top, mut total) = (PerRow::<Scores<SM>, f32>::splat(f32::NEG_INFINITY), PerRow::splat(0.0));
            for step in steps() {
                let stage = cache.pop();
                let (keys, values) = stage.tiles();
                let scores = Scores::<SM>::execute_new(queries.tiles(), keys.transposed()).with_padding();
                let scores = scores.mask(f32::NEG_INFINITY, |_, key| step * KEYS + key < length);
                let new_top = scores.reduce_rows(f32::NEG_INFINITY, f32::max).zip(&top, f32::max);
                let (weights, shrink) = (scores.zip(&new_top.broadcast(), weight), top.zip(&new_top, weight));
                let added = weights.reduce_rows(0.0, |x, y| x + y);
                (top, total) = (new_top, total.zip(&shrink, |x: f32, y| x * y).zip(&added, |x, y| x + y));
                mixed = mixed.zip(&shrink.for_rows_of().broadcast(), |x, shrink| x * shrink);
                Mix::<SM>::execute(&weights.convert::<bf16>(), values.with_padding(), &mut mixed);
            }
            let part = parts.at(sequence * grid::dim_z() + share).submatrix(heads(), ..);
            mixed.store(part.submatrix(.., ..HEAD));
            top.for_each(|row, top| part.set_run(row, HEAD, [top]));
            total.for_each(|row, total| part.set_run(row, HEAD + 1, [total]));
        },
    )
}

/// The weight of a score, where the largest has the weight one.
fn weight(score: f32, top: f32) -> f32 {
    math::exp2((score - top) * (LOG2_E / math::sqrt(HEAD as f32)))
}

/// Joins the shares of one head of one sequence, with a thread for each element. With no key, the result is zero.
#[kernel(block = HEAD)]
pub fn join(parts: GlobalBatch<f32, RowMajor>, out: GlobalBatchMut<bf16>) {
    let (sequence, head, col, shares) = (block::idx_x(), block::idx_y(), thread::idx_x(), parts.len() / out.len());
    let all = || (0..shares).map(|share| parts.at(sequence * shares + share));
    let top = all().fold(f32::NEG_INFINITY, |top, part| top.max(part.get(head, HEAD)));
    let sum = |col| all().map(|part| weight(part.get(head, HEAD), top) * part.get(head, col)).sum::<f32>();
    out.at(sequence).set(head, col, convert(if top == f32::NEG_INFINITY { 0.0 } else { sum(col) / sum(HEAD + 1) }));
}
