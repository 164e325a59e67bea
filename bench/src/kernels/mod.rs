//! dx's kernels for the suites, on the public API. Those of `tile` and `batched` mirror `peer/cublasdx.cu`.

pub mod solvers;

use dx::prelude::*;

pub type C32 = Complex<f32>;
pub type C64 = Complex<f64>;

/// A description for the `tile` suites, with `More` operators.
pub type Tile<In, Sum, const M: usize, const N: usize, const K: usize, const THREADS: usize, More = Sm<90>> =
    Blas<(Size<M, N, K>, Precision<In, In, Sum>, MaxAlignment, BlockDim<THREADS>, More)>;

/// A and B are transposed on their way into shared memory.
pub type Across = (Arrangement<ColMajor, RowMajor>, Sm<90>);
pub type Fast = (FastAccumulation, Sm<90>);

/// Hands `$consumer` each case: its architecture, its name, the peer's name for its types, and our variants,
/// each with its blocks per SM.
macro_rules! tile_cases {
    ($consumer:ident) => {
        $consumer! {
            90, "f16", "f16_f32": <Tile<f16, f32, 64, 64, 64, 128>, 1>;
            90, "f16", "f16_f32": <Tile<f16, f32, 128, 128, 64, 128>, 1>;
            90, "bf16", "bf16_f32": <Tile<bf16, f32, 128, 128, 64, 128>, 1>;
            90, "tf32", "tf32_f32": <Tile<tf32, f32, 64, 64, 32, 128>, 1>;
            90, "i8", "i8_i32": <Tile<i8, i32, 128, 128, 64, 128>, 1>;
            90, "e4m3", "e4m3_f32": <Tile<e4m3, f32, 128, 128, 64, 128>, 1>;
            90, "e4m3 fast", "e4m3_f32": <Tile<e4m3, f32, 128, 128, 64, 128, Fast>, 1>;
            90, "f32", "f32": <Tile<f32, f32, 64, 64, 32, 64, Across>, 1>;
            90, "f64", "f64": <Tile<f64, f64, 64, 64, 32, 128>, 4>, <Tile<f64, f64, 64, 64, 32, 64>, 1>;
            90, "c32", "c32": <Tile<C32, C32, 32, 32, 32, 64, Across>, 1>;
            90, "c64", "c64": <Tile<C64, C64, 32, 32, 32, 128>, 1>;
            80, "f16", "f16_f32": <Tile<f16, f32, 64, 64, 64, 64, Sm<80>>, 1>, <Tile<f16, f32, 64, 64, 64, 128, Sm<80>>, 1>;
            80, "f16", "f16_f32": <Tile<f16, f32, 128, 128, 64, 128, Sm<80>>, 1>, <Tile<f16, f32, 128, 128, 64, 256, Sm<80>>, 1>;
            80, "bf16", "bf16_f32": <Tile<bf16, f32, 128, 128, 64, 128, Sm<80>>, 1>, <Tile<bf16, f32, 128, 128, 64, 256, Sm<80>>, 1>;
        }
    };
}
pub(crate) use tile_cases;

macro_rules! tile_kernel {
    ($($sm:literal, $name:literal, $types:literal: $(<$G:ty, $blocks:literal>),*;)*) => {
        /// Each block loads one A and one B, and adds up their product `repeats` times, with a barrier each time.
        #[kernel(sm = G::SM, block = G::BLOCK_DIM, shared = G::SUGGESTED_TILES_SIZE, blocks_per_sm = BLOCKS, instances = [$($(<$G, $blocks>,)*)*])]
        pub fn tile<G: Gemm, const BLOCKS: usize>(
            a: GlobalBatch<G::StoredA, Aligned<RowMajor>>,
            b: GlobalBatch<G::StoredB, Aligned<ColMajor>>,
            c: GlobalBatchMut<G::StoredC, Fixed<PlainC<G>>>,
            repeats: u32,
            shared: SharedMemory,
        ) {
            let (tile_a, tile_b) = shared.suggested_tiles::<G>();
            copy(a.at(block::idx_x()), tile_a);
            copy(b.at(block::idx_x()), tile_b);
            copy_wait();
            let mut sum = G::accumulator();
            for _ in 0..repeats {
                G::execute(tile_a, tile_b, &mut sum);
                sync_threads();
            }
            sum.store(c.at(block::idx_x()));
        }
    };
}
tile_cases!(tile_kernel);

/// A description for the `batched` suite, whose matrices are all stored as `T`.
pub type Small<T, Sum, const M: usize, const N: usize, const K: usize, const THREADS: usize, More> =
    Blas<(Size<M, N, K>, Precision<T, T, Sum>, Storage<T>, BlockDim<THREADS>, Sm<90>, More)>;

/// Column-major C suits FMA, and row-major C suits tensor cores. `OddByRows` is for odd sizes, whose packed matrices
/// are less aligned.
pub type ByCols = MaxAlignment;
pub type ByRows = (MaxAlignment, OddByRows);
pub type OddByRows = Arrangement<RowMajor, ColMajor, RowMajor>;

/// Hands `$consumer` each case: its types, and our variants, each with whether C is staged and its blocks per SM.
macro_rules! batched_cases {
    ($consumer:ident) => {
        $consumer! {
            "f16": <Small<f16, f32, 16, 16, 16, 128, (Warp, ByRows)>, false, 1>;
            "f16": <Small<f16, f32, 32, 32, 32, 64, ByRows>, false, 1>;
            "f16": <Small<f16, f32, 64, 64, 64, 128, ByRows>, true, 1>;
            "f16": <Small<f16, f32, 128, 128, 128, 256, ByRows>, true, 1>;
            "f32": <Small<f32, f32, 8, 8, 8, 128, (Warp, ByCols)>, false, 16>;
            "f32": <Small<f32, f32, 16, 16, 16, 128, (Warp, ByCols)>, false, 1>;
            "f32": <Small<f32, f32, 32, 32, 32, 128, ByCols>, false, 1>;
            "f32": <Small<f32, f32, 17, 19, 23, 32, ()>, true, 32>;
            "f32": <Small<f32, f32, 64, 64, 64, 128, ByCols>, true, 6>;
            "f64": <Small<f64, f64, 8, 8, 8, 128, (Warp, ByRows)>, false, 1>;
            "f64": <Small<f64, f64, 16, 16, 16, 32, ByRows>, false, 1>;
            "f64": <Small<f64, f64, 32, 32, 32, 128, ByRows>, false, 1>;
            "f64": <Small<f64, f64, 64, 64, 64, 256, ByRows>, false, 1>;
            "f64": <Small<f64, f64, 9, 9, 9, 128, (Warp, OddByRows)>, false, 1>;
            "f64": <Small<f64, f64, 56, 9, 56, 128, ByRows>, false, 1>;
            "c64": <Small<C64, C64, 16, 16, 16, 64, ByRows>, false, 1>;
        }
    };
}
pub(crate) use batched_cases;

/// The suggested layout, unless the plain one has an odd leading dimension. Such a plain layout has few bank conflicts,
/// and is copied as one contiguous range.
struct Best<Plain, Suggested>(core::marker::PhantomData<(Plain, Suggested)>);

impl<Plain: TileLayout, Suggested: TileLayout> TileLayout for Best<Plain, Suggested> {
    const LAYOUT: Layout = match Plain::LAYOUT.strides() {
        Some([down, across]) if down * across % 2 == 1 => Plain::LAYOUT,
        _ => Suggested::LAYOUT,
    };
}

type TileA<G> = Best<PlainA<G>, SuggestedA<G>>;
type TileB<G> = Best<PlainB<G>, SuggestedB<G>>;
type Staging<G> = Best<PlainC<G>, SuggestedC<G>>;

const fn batched_size<G: Gemm>(staged: bool) -> usize {
    let of_c = make_shared_storage_calc().add_layout(16, size_of::<G::StoredC>(), Staging::<G>::LAYOUT).get();
    let of_ab = get_shared_storage_size_ab_with_layouts::<G, TileA<G>, TileB<G>>();
    if staged && of_c > of_ab { of_c } else { of_ab }
}

/// Copies with the threads that compute one product of `G`: a warp or the block.
fn copy_for<G: Gemm, T: Element>(from: impl dx::Tile<Element = T>, to: impl dx::TileMut<Element = T>) {
    if G::WARP_SCOPE { warp::copy(from, to) } else { copy(from, to) }
}

fn wait_for<G: Gemm>() {
    if G::WARP_SCOPE { warp::copy_wait() } else { copy_wait() }
}

macro_rules! batched_kernel {
    ($($types:literal: $(<$G:ty, $staged:literal, $blocks:literal>),*;)*) => {
        /// `c[i] = a[i] b[i]`, by a warp or by a block. If `STAGED`, a block sends C out through shared memory.
        #[kernel(sm = 90, block = G::BLOCK_DIM, shared = batched_size::<G>(STAGED), blocks_per_sm = BLOCKS, instances = [$($(<$G, $staged, $blocks>,)*)*])]
        pub fn batched<G: Gemm, const STAGED: bool, const BLOCKS: usize>(
            a: GlobalBatch<G::StoredA, Fixed<PlainA<G>>>,
            b: GlobalBatch<G::StoredB, Fixed<PlainB<G>>>,
            c: GlobalBatchMut<G::StoredC, Fixed<PlainC<G>>>,
            _repeats: u32,
            shared: SharedMemory,
        ) {
            let problem = if G::WARP_SCOPE { block::idx_x() * warp::count() + warp::idx() } else { block::idx_x() };
            if problem >= c.len() {
                return;
            }
            let multiply = |shared: SharedMemory| {
                let (tile_a, tile_b) = shared.slice_shared_memory_ab_with_layouts::<G, TileA<G>, TileB<G>>();
                copy_for::<G, _>(a.at(problem), tile_a);
                copy_for::<G, _>(b.at(problem), tile_b);
                wait_for::<G>();
                G::execute_new(tile_a, tile_b)
            };
            if STAGED {
                let (sum, tile_c) = (shared.scope(multiply), shared.tile::<_, Staging<G>>());
                sum.store(tile_c);
                sync_threads();
                copy(tile_c, c.at(problem));
            } else {
                multiply(shared).store(c.at(problem));
            }
        }
    };
}
batched_cases!(batched_kernel);

pub type InFractalsF16 = Blas<(Size<128, 256, 64>, Precision<f16, f16, f32>, BlockDim<256>, Sm<90>)>;
pub type InFractalsF64<const K: usize> = Blas<(Size<128, 128, K>, Precision<f64>, BlockDim<256>, Sm<90>)>;

/// `c -= a b` with all three in fractals, on the tiles that dx-blas has for plain matrices.
#[kernel(sm = 90, instances = [<InFractalsF16, f16>, <InFractalsF64<16>, f64>, <InFractalsF64<32>, f64>])]
pub fn subtract_in_fractals<G: Gemm, T: Element>(
    pipeline: TilePipeline<G, 1, Fractal>,
    c: Output<T, Fractal<RowMajor>>,
) {
    let prefetch = |tile: dx::PipelineTile<G>| tile.prefetch(c.view());
    pipeline.run_with_prefetch(prefetch, |tile, sum| {
        let result: Accumulator<G, T> =
            sum.axpby_from(convert(-1), convert(1), c.view().tile(tile.row, tile.col)).convert();
        tile.store(&result, c)
    })
}

pub type Long = Blas<(Size<128, 256, 64>, Precision<bf16, bf16, f32>, Sm<90>)>;

/// `c = a b`, for which the pipeline cuts a long K into chunks.
#[kernel(sm = 90)]
pub fn in_chunks(pipeline: TilePipeline<Long>, c: Output<bf16>) {
    pipeline.run(|tile, sum| tile.store(&sum, c));
}

/// `c = a b` by the same main loop, which here gets all of K.
#[kernel(sm = 90)]
pub fn in_one_sum(pipeline: OpenPipeline<Long>, c: Output<bf16>) {
    pipeline.run_with(
        |_, steps| {
            let mut sum = Long::accumulator();
            steps.accumulate(&mut sum);
            sum
        },
        |tile, sum| tile.store(&sum, c),
    );
}

type Pipelined<const M: usize, const N: usize, const K: usize, const THREADS: usize> =
    Blas<(Size<M, N, K>, Precision<bf16, bf16, f32>, BlockDim<THREADS>, Sm<90>)>;
pub type LargeTile = Pipelined<128, 256, 64, 256>;
pub type MediumTile = Pipelined<128, 128, 64, 256>;
pub type SmallTile = Pipelined<64, 128, 128, 128>;

/// `c = max(scale a b, 0)`: the kernel of the example `pipeline`, for several tiles.
#[kernel(sm = 90, instances = [<LargeTile>, <MediumTile>, <SmallTile>])]
pub fn scaled_relu<G: Gemm<C = f32>>(pipeline: TilePipeline<G>, scale: f32, c: Output<bf16>) {
    pipeline.run(|tile, sum| tile.store(&sum.map(|x| (scale * x).max(0.0)), c));
}
