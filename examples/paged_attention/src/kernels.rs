use core::f32::consts::LOG2_E;
use core::ops::Range;
use dx::SubTile;
use dx::prelude::*;

/// The size of a head, the keys in a page, and the keys in one step.
pub const HEAD: usize = 128;
pub const PAGE: usize = 16;
const KEYS: usize = 64;
/// A share's row has the weighted sum of the values, the largest score, the sum of the weights, and padding.
pub const PART: usize = HEAD + 4;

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

/// Attends from one new token of each sequence to a share of its keys. The grid is key heads x sequences x shares,
/// so a launch takes at most 65,535 sequences.
///
/// `q` has a matrix for each sequence, with a row for each head. `k` and `v` have a row for each place in the cache,
/// with all its heads. Row `s` of `table` lists the pages of sequence `s`. `parts` is scratch, with a matrix for each
/// sequence and share. `finished` counts the shares of each sequence and key head, and the last one joins them all into
/// `out`. The counts must start as zeros, and end so.
#[kernel(
    sm = [80, 90],
    block = Block::<SM>::BLOCK_DIM,
    // One word comes before the rings, which start at a multiple of 1024 bytes.
    shared = Block::<SM>::SHARED_SIZE + 1024,
    blocks_per_sm = if SM == 90 { 2 } else { 1 }
)]
pub fn attend<const SM: u32>(
    q: Source<bf16, SuggestedA<Scores<SM>>>,
    k: Source<bf16, Pages<SM>>,
    v: Source<bf16, Pages<SM>>,
    table: Global<u32>,
    lengths: GlobalVector<u32>,
    parts: GlobalBatchMut<f32, RowMajor>,
    finished: GlobalMut<u32>,
    out: GlobalBatchMut<bf16, RowMajor>,
    shared: SharedMemory,
) {
    let (head, sequence, share) = (block::idx_x(), block::idx_y(), block::idx_z());
    let (group, length) = (q.rows() / grid::dim_x(), lengths.get(sequence) as usize);
    assert!(q.cols() == HEAD && group <= 64 && group * grid::dim_x() == q.rows(), "q does not suit the grid");
    assert!(k.cols() == HEAD * grid::dim_x() && v.cols() == k.cols() && v.rows() == k.rows(), "k or v does not suit q");
    let per_share = length.div_ceil(KEYS).div_ceil(grid::dim_z());
    let steps = || share * per_share..length.div_ceil(KEYS).min((share + 1) * per_share);
    let heads = || head * group..(head + 1) * group;
    let earlier = shared.vector::<u32>(1);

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
            let shares = sequence * grid::dim_z()..(sequence + 1) * grid::dim_z();
            let part = parts.at(shares.start + share).submatrix(heads(), ..);
            mixed.store(part.submatrix(.., ..HEAD));
            top.for_each(|row, top| part.set_run(row, HEAD, [top]));
            total.for_each(|row, total| part.set_run(row, HEAD + 1, [total]));

            let count = finished.atomic(sequence, head);
            sync_threads();
            if thread::rank() == 0 {
                fence_device();
                earlier.set(0, count.fetch_add(1));
                fence_device();
            }
            sync_threads();
            if earlier.get(0) as usize + 1 == shares.len() {
                if thread::rank() == 0 {
                    count.store(0);
                }
                for head in heads().skip(warp::idx()).step_by(warp::count()) {
                    out.at(sequence).set_run(head, warp::lane(), join(parts, shares.clone(), head).map(convert));
                }
            }
        },
    )
}

/// The weight of a score, where the largest has the weight one.
fn weight(score: f32, top: f32) -> f32 {
    math::exp2((score - top) * (LOG2_E / math::sqrt(HEAD as f32)))
}

/// Joins the shares of one head of one sequence, with four elements for each lane. With no key, the result is zero.
fn join(parts: GlobalBatchMut<f32, RowMajor>, shares: Range<usize>, head: usize) -> [f32; 4] {
    let (mut top, mut total, mut sums) = (f32::MIN, 0.0, [0.0; 4]);
    for first in shares.clone().step_by(8) {
        // All loads come first, so that their latencies overlap.
        let mut loaded = [([0.0; 4], [0.0; 2]); 8];
        for (index, loaded) in loaded.iter_mut().enumerate() {
            let part = parts.at((first + index).min(shares.end - 1));
            *loaded = (part.get_run(head, warp::lane()), part.get_run(head, HEAD / 2));
        }
        for (index, &(values, [own_top, own_total])) in loaded.iter().enumerate() {
            let new_top = top.max(own_top);
            let own = if first + index < shares.end { weight(own_top, new_top) } else { 0.0 };
            let shrink = weight(core::mem::replace(&mut top, new_top), new_top);
            total = total * shrink + own_total * own;
            sums = core::array::from_fn(|col| sums[col] * shrink + values[col] * own);
        }
    }
    sums.map(|sum| if total == 0.0 { 0.0 } else { sum / total })
}
