//! Pipelines with one part or another replaced.

use super::pipelines::Tile;
use dx::prelude::*;

pub type Small<const SM: u32> = Tile<64, 64, 16, Precision<f16, f16, f32>, 128, Sm<SM>>;
pub const FILE: &str = "tests/src/kernels/open.rs";
pub const SOURCE: &str = include_str!("open.rs");

/// The tiles of `c = a b` whose entry in `mask` is not zero. `mask` has one row of tiles for each matrix's.
#[kernel(sm = [80, 90])]
pub fn masked<const SM: u32>(pipeline: OpenPipeline<Small<SM>>, mask: Global<u8>, c: Output<f32>) {
    let rows = pipeline.rows().div_ceil(64);
    pipeline.only(|tile| mask.get(tile.matrix * rows + tile.row, tile.col) != 0).run(|tile, sum| tile.store(&sum, c));
}

/// Each row of `list` has a matrix, a row, a column, a first step and an end. It is a gap if the matrix is negative.
#[kernel(sm = [80, 90])]
pub fn listed<const SM: u32>(pipeline: OpenPipeline<Small<SM>>, list: Global<i32>, c: Output<f32>) {
    let work = |index: usize| {
        let [matrix, row, col, first, end] = [0, 1, 2, 3, 4].map(|field| list.get(index, field) as usize);
        (list.get(index, 0) >= 0).then_some(Work::new(matrix, row, col).with_steps(first..end))
    };
    pipeline.with_scheduler(WorkList::new(list.rows(), work)).run(|tile, sum| tile.store(&sum, c)); // the list
}

/// `c = a b`, where row `i` of A is one more than row `rows[i]` of `x`.
#[kernel(sm = [80, 90])]
pub fn gathered<const SM: u32>(
    pipeline: OpenPipeline<Small<SM>>,
    x: Global<f16>,
    rows: GlobalVector<u32>,
    c: Output<f32>,
) {
    let of_a = |tile: Work, step: usize| {
        let element = move |row, col| x.get(rows.get(tile.row * 64 + row) as usize, step * 16 + col);
        fill_with(move |row, col| convert::<f32, f16>(convert::<f16, f32>(element(row, col)) + 1.0))
    };
    pipeline.with_a(of_a).run(|tile, sum| tile.store(&sum, c));
}

/// `c = a b`, where A is `x` from its column `shift` on, and B is `y` with its tiles of K in reverse.
#[kernel(sm = [80, 90])]
pub fn shifted<const SM: u32>(
    pipeline: OpenPipeline<Small<SM>>,
    x: Global<f16>,
    shift: usize,
    y: Source<f16, SuggestedB<Small<SM>>>,
    c: Output<f32>,
) {
    let last = pipeline.steps().saturating_sub(1);
    pipeline
        .with_a(|tile, step| x.tile_at(tile.row * 64, shift + step * 16))
        .with_b(|tile, step| y.tile(last - step, tile.col))
        .run(|tile, sum| tile.store(&sum, c));
}

/// `c = a b` over all products, with step `k` weighted by `k + 1`, and one added to each element of A.
#[kernel(sm = [80, 90])]
pub fn weighted<const SM: u32>(pipeline: OpenPipeline<Small<SM>, 2>, c: Output<f32>) {
    pipeline.run_with_split_k(
        |_, steps| {
            let mut sum = Small::<SM>::accumulator();
            for step in steps {
                let (a, b) = step.tiles();
                let plus_one = a.on_load(|x: f16| convert::<f32, f16>(convert::<f16, f32>(x) + 1.0));
                let weight = (step.index + 1) as f32;
                sum = Small::<SM>::execute_new(plus_one, b).axpby(weight, 1.0, &sum);
            }
            sum
        },
        |tile, sum| tile.store(&sum, c),
    );
}

/// The largest of the first step's product and that of all steps from the fourth on. It holds the second and the third
/// at once, and leaves the rest if it `stops`.
#[kernel(sm = 90)]
pub fn largest(pipeline: OpenPipeline<Small<90>>, stops: bool, c: Output<f32>) {
    pipeline.run_with(
        |_, steps| {
            let first = steps.next().map(|step| Small::<90>::execute_new(step.tiles().0, step.tiles().1));
            drop((steps.next(), steps.next()));
            let mut rest = Small::<90>::accumulator();
            if !stops {
                steps.accumulate(&mut rest);
            }
            (first.unwrap_or_default(), rest)
        },
        |tile, (first, rest)| tile.store(&first.zip(&rest, f32::max), c),
    );
}

/// `c = a b + offset`, through shared memory. `counts` gets the block's size before `run`, in it, and after it.
#[kernel(sm = [80, 90], shared = 2 * 64 * 64 * 4)]
pub fn through_shared<const SM: u32>(
    pipeline: OpenPipeline<Small<SM>>,
    offset: Global<f32>,
    c: GlobalMut<f32>,
    counts: GlobalVectorMut<u32>,
    shared: SharedMemory,
) {
    let (added, staged) = (shared.tile::<f32, RowMajorTile<64, 64>>(), shared.tile::<f32, RowMajorTile<64, 64>>());
    let count = |place: usize| counts.atomic(place).store(thread::count() as u32);
    count(0);
    copy(offset, added);
    pipeline.run(|tile, sum| {
        count(1);
        sum.axpby_from(1.0, 1.0, added).store(staged);
        sync_threads();
        copy(staged, c.tile(tile.row, tile.col));
        sync_threads();
    });
    count(2);
}

/// `c = a b` with several blocks on a multiprocessor.
#[kernel(sm = 90, blocks_per_sm = BLOCKS, instances = [<128, 3>, <256, 2>])]
pub fn crowded<const THREADS: usize, const BLOCKS: usize>(
    pipeline: TilePipeline<Tile<128, 64, 32, Precision<f16, f16, f32>, THREADS>>,
    c: Output<f32>,
) {
    pipeline.run(|tile, sum| tile.store(&sum, c));
}

/// `c = a b`, from the first rows and columns of two larger sources.
#[kernel(sm = [80, 90])]
pub fn leading<const SM: u32>(
    pipeline: OpenPipeline<Small<SM>>,
    x: Source<f16, SuggestedA<Small<SM>>>,
    y: Source<f16, SuggestedB<Small<SM>>>,
    c: Output<f32>,
) {
    pipeline
        .with_a(|tile, step| x.tile(tile.row, step))
        .with_b(|tile, step| y.tile(step, tile.col))
        .run(|tile, sum| tile.store(&sum, c));
}

/// `c = x b`. It takes the steps three at a time, and releases the first of them last.
#[kernel(sm = 90)]
pub fn out_of_order(pipeline: OpenPipeline<Small<90>>, x: Global<f16>, c: Output<f32>) {
    pipeline.with_a(|tile, step| x.tile(tile.row, step)).run_with(
        |_, steps| {
            let mut sum = Small::<90>::accumulator();
            while let Some(held) = steps.next() {
                for step in steps.by_ref().take(2).chain([held]) {
                    Small::<90>::execute(step.tiles().0, step.tiles().1, &mut sum);
                }
            }
            sum
        },
        |tile, sum| tile.store(&sum, c),
    );
}

/// `c = a b`. The main loop stores the sum of the first `count` steps to `early`, while the last tile's store goes on.
#[kernel(sm = 90)]
pub fn storing_early(pipeline: OpenPipeline<Small<90>>, count: usize, early: Output<f32>, c: Output<f32>) {
    pipeline.run_with(
        |tile, steps| {
            let mut sum = Small::<90>::accumulator();
            for step in steps {
                Small::<90>::execute(step.tiles().0, step.tiles().1, &mut sum);
                if step.index + 1 == count {
                    tile.store(&sum, early);
                }
            }
            sum
        },
        |tile, sum| tile.store(&sum, c),
    );
}

pub type Wide<const SM: u32> = Tile<64, 64, 16, Precision<f16, f16, f32>, 128, (WholeRows, Sm<SM>)>;
pub type Narrow<const SM: u32> = Tile<64, 32, 16, Precision<f16, f16, f32>, 128, (WholeRows, Sm<SM>)>;

/// The largest sum in each row of the product of the first `used` steps, for the left and the right half of one tile.
#[kernel(sm = [80, 90])]
pub fn largest_of_halves<const SM: u32>(pipeline: OpenPipeline<Wide<SM>>, used: usize, tops: GlobalMut<f32>) {
    pipeline.run_with_split_k(
        |_, steps| {
            let mut sums = [Narrow::<SM>::accumulator(), Narrow::<SM>::accumulator()];
            for step in steps.filter(|step| step.index < used) {
                let (a, b) = step.tiles();
                Narrow::<SM>::execute(a, b.tile::<16, 32>(0, 0), &mut sums[0]);
                Narrow::<SM>::execute(a, b.tile::<16, 32>(0, 1), &mut sums[1]);
            }
            sums
        },
        |_, [left, right]| {
            left.reduce_rows(f32::MIN, f32::max).for_each(|row, top| tops.set(row, 0, top));
            right.reduce_rows(f32::MIN, f32::max).for_each(|row, top| tops.set(row, 1, top));
        },
    );
}

/// Counts the elements that the epilogue visits, after a main loop that multiplies nothing.
#[kernel(sm = 80)]
pub fn idle(pipeline: OpenPipeline<Small<80>>, count: GlobalVectorMut<u32>) {
    pipeline.run_with_split_k(
        |_, _| Small::<80>::accumulator(),
        |_, sum| {
            sum.for_each(|_, _, _| {
                count.atomic(0).fetch_add(1);
            })
        },
    );
}
