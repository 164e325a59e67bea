//! Pipelines of small tiles, on every unit and for every way to store.

use dx::prelude::*;

pub type C16 = Complex<f16>;
pub type C64 = Complex<f64>;

pub type Tile<const M: usize, const N: usize, const K: usize, Types, const THREADS: usize = 128, More = Sm<90>> =
    Blas<(Size<M, N, K>, Types, BlockDim<THREADS>, More)>;
pub type Across<const SM: u32 = 90> = (Arrangement<ColMajor, RowMajor>, Sm<SM>);

/// Hands `$consumer` each test's name, its description, the type and order of C, and its tolerance.
#[macro_export]
macro_rules! pipeline_cases {
    ($consumer:ident) => {
        $consumer! {
            f16_into_f32: Tile<64, 64, 32, Precision<f16, f16, f32>>, f32, RowMajor, 1e-5;
            bf16_by_two_warpgroups: Tile<128, 128, 32, Precision<bf16, bf16, f32>, 256, Across>, bf16, ColMajor, 4e-3;
            f16_sums_by_three_warpgroups: Tile<192, 64, 16, Precision<f16>, 384>, f16, RowMajor, 4e-3;
            fp8_across_k: Tile<64, 96, 64, Precision<e4m3, e5m2, f32>, 128, Across>, f32, ColMajor, 1e-3;
            bytes: Tile<64, 32, 32, Precision<i8, u8, i32>>, i32, RowMajor, 0.0;
            tf32_into_fp8: Tile<64, 128, 8, Precision<tf32, tf32, f32>>, e5m2, RowMajor, 0.13;
            a_width_beyond_whole_buffers: Tile<64, 80, 32, Precision<bf16, bf16, f32>>, bf16, RowMajor, 4e-3;
            a_width_that_tma_cannot_store: Tile<64, 136, 16, Precision<f16, f16, f32>>, e5m2, RowMajor, 0.13;
            odd_tiles: Tile<17, 19, 23, Precision<f16, f16, f32>>, f32, RowMajor, 1e-5;
            f32_by_fma: Tile<40, 24, 12, Precision<f32>, 128, (Arrangement<RowMajor, RowMajor>, Sm<90>)>, f32, ColMajor, 1e-5;
            complex_f64: Tile<32, 16, 12, Precision<C64>>, C64, RowMajor, 1e-13;
            complex_f16: Tile<32, 32, 16, Precision<C16, C16, Complex<f32>>, 128, Across>, Complex<f32>, ColMajor, 1e-5;
            f16_on_sm80: Tile<64, 48, 32, Precision<f16, f16, f32>, 128, Sm<80>>, f16, RowMajor, 1e-3;
            f64_from_f32_on_sm80: Tile<32, 32, 8, (Precision<f64>, Storage<f32>), 256, Across<80>>, f64, ColMajor, 1e-13;
        }
    };
}

macro_rules! product_kernel {
    ($($name:ident: $G:ty, $Out:ty, $Order:ty, $tolerance:literal;)*) => {
        /// `c = a b`. `tiles` counts the epilogues.
        #[kernel(sm = G::SM, instances = [$(<$G, $Out, $Order>),*])]
        pub fn product<G: Gemm, Out: Element, O: dx::Ordered>(pipeline: TilePipeline<G>, c: Output<Out, O>, tiles: GlobalVectorMut<u32>) {
            pipeline.run(|tile, sum| {
                if thread::rank() == 0 {
                    tiles.atomic(0).fetch_add(1);
                }
                tile.store(&sum, c)
            });
        }
    };
}
pipeline_cases!(product_kernel);

pub type Small = Tile<64, 64, 16, Precision<f16, f16, f32>>;

/// `c = a1 b1 + a2 b2 + offset`, by way of shared memory of the kernel's own and the calls of a whole block.
#[kernel(sm = 90, shared = 2 * 64 * 64 * 4)]
pub fn sum_of_two(
    pipeline: TilePipeline<Small, 2>,
    offset: Global<f32>,
    c: GlobalMut<f32, RowMajor>,
    shared: SharedMemory,
) {
    let (added, staged) = (shared.tile::<f32, RowMajorTile<64, 64>>(), shared.tile::<f32, RowMajorTile<64, 64>>());
    if offset.rows() == 0 {
        return;
    }
    copy(offset, added);
    copy_wait();
    pipeline.run(|tile, sum| {
        sum.axpby_from(1.0, thread::count() as f32, added).store(staged);
        sync_threads();
        copy(staged, c.tile(tile.row, tile.col));
        sync_threads();
    });
}

type Doubles = Tile<32, 24, 8, Precision<f64>, 128, Sm<80>>;

/// `c -= a b`.
#[kernel(sm = 80)]
pub fn subtract(pipeline: TilePipeline<Doubles>, c: Output<f64>) {
    pipeline.run_with_prefetch(
        |tile| tile.prefetch(c.view()),
        |tile, sum| tile.store(&sum.axpby_from(-1.0, 1.0, c.view().tile(tile.row, tile.col)), c),
    );
}

/// `c = old - a b`. For each tile, `counts` gets the calls of the prefetch, and then those that its epilogue saw.
#[kernel(sm = 80)]
pub fn prefetching(pipeline: TilePipeline<Doubles>, old: Global<f64>, c: Output<f64>, counts: GlobalVectorMut<u32>) {
    let across = pipeline.cols().div_ceil(24);
    pipeline.run_with_prefetch(
        |tile| {
            tile.prefetch(old);
            if thread::rank() == 0 {
                counts.atomic(2 * (tile.row * across + tile.col)).fetch_add(1);
            }
        },
        |tile, sum| {
            let first = 2 * (tile.row * across + tile.col);
            if thread::rank() == 0 {
                counts.set(first + 1, counts.get(first));
            }
            tile.store(&sum.axpby_from(-1.0, 1.0, old.tile(tile.row, tile.col)), c)
        },
    );
}

type Pairs = Roles<Small, (Ring<StageOf<Small>, 3>, Ring<StageOf<Small>, 1>)>;

/// `c = 2 a b` for one tile, once through each ring. Only the consumers know of `extra` steps.
#[kernel(sm = 90, block = Pairs::BLOCK_DIM, shared = Pairs::SHARED_SIZE)]
pub fn two_rings(
    a: Source<f16, SuggestedA<Small>>,
    b: Source<f16, SuggestedB<Small>>,
    extra: usize,
    c: Output<f32>,
    shared: SharedMemory,
) {
    let steps = a.cols().div_ceil(Small::K);
    Pairs::run(
        shared,
        |(deep, shallow)| {
            (0..steps).for_each(|k| deep.push((a.tile(0, k), b.tile(k, 0))));
            (0..steps).for_each(|k| shallow.push((a.tile(0, k), b.tile(k, 0))));
        },
        |(deep, shallow), consumers| {
            let mut sum = Small::accumulator();
            deep.accumulate(steps, &mut sum);
            shallow.accumulate(steps + extra, &mut sum); // too many
            consumers.store(&sum, c.tile(0, 0));
            consumers.store(&sum, c.tile(usize::MAX, 1 << 40));
        },
    )
}

/// Thread 0 panics in the epilogue of the tile in row `bad`.
#[kernel(sm = 90)]
pub fn panics(pipeline: TilePipeline<Tile<128, 64, 16, Precision<f16, f16, f32>, 256>>, bad: usize, c: GlobalMut<f32>) {
    pipeline.run(|tile, _| {
        if tile.row == bad && thread::rank() == 0 {
            c.set(5000, 7, 1.0); // outside
        }
    });
}

pub const FILE: &str = "tests/src/kernels/pipelines.rs";
pub const SOURCE: &str = include_str!("pipelines.rs");

#[kernel(block = 1)]
pub fn last_of_first(a: Source<f32, RowMajorTile<4, 4>, Fixed<RowMajorTile<4, 4>>>, out: GlobalVectorMut<f32>) {
    out.set(0, a.view().get(3, 3));
}
