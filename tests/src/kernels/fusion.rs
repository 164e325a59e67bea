//! Chained products, reductions and broadcasts.

use super::accumulators::{ByFma, ByMma, ByWgmma};
use dx::prelude::*;

pub type Link<const M: usize, const N: usize, const K: usize, Types, const SM: u32, More = BlockDim<128>> =
    Blas<(Size<M, N, K>, Types, WholeRows, Sm<SM>, More)>;

/// Hands `$consumer` each test's name, the second product, and the unit that it must run on.
#[macro_export]
macro_rules! chain_cases {
    ($consumer:ident) => {
        $consumer! {
            f16_on_sm75: Link<40, 21, 24, Precision<f16, f16, f32>, 75>, MmaSync;
            bf16_in_one_warp: Link<32, 16, 48, Precision<bf16, bf16, f32>, 80, (Warp, BlockDim<32>)>, MmaSync;
            fp8_widened: Link<64, 16, 32, Precision<e4m3, e4m3, f32>, 80>, MmaSync;
            bytes_on_sm80: Link<64, 24, 56, Precision<i8, i8, i32>, 80>, MmaSync;
            f64_on_sm90: Link<50, 16, 16, Precision<f64>, 90>, MmaSync;
            f16_in_two_bands: Link<128, 24, 32, Precision<f16>, 90>, Wgmma;
            tf32_by_wgmma: Link<64, 16, 24, Precision<tf32, tf32, f32>, 90>, Wgmma;
            fp8_promoted: Link<128, 16, 160, Precision<e5m2, e4m3, f32>, 90, BlockDim<256>>, Wgmma;
            bytes_by_wgmma: Link<64, 32, 64, Precision<i8, u8, i32>, 90>, Wgmma;
        }
    };
}

/// The description of an accumulator that can be the A of this one.
pub trait Chained: Gemm {
    type Before: Gemm;
}

impl<const M: usize, const N: usize, const K: usize, Types: dx::Operator, const SM: u32, More: dx::Operator> Chained
    for Link<M, N, K, Types, SM, More>
{
    type Before = Link<M, K, 32, Precision<f16, f16, f32>, SM, More>;
}

macro_rules! chain_kernel {
    ($($name:ident: $G:ty, $unit:ident;)*) => {
        /// `c = 2 a b`, with A in registers. `facts` gets the unit.
        #[kernel(sm = G::SM, block = G::BLOCK_DIM, shared = 8192, instances = [$(<$G>),*])]
        pub fn chained<G: Chained>(a: Global<f32, RowMajor>, b: Global<G::StoredB, ColMajor>, c: GlobalMut<G::C, RowMajor>, facts: GlobalVectorMut<u32>, shared: SharedMemory) {
            let (tile_b, mut held) = (shared.tile::<G::StoredB, SuggestedB<G>>(), Accumulator::<G::Before, f32>::default());
            copy(b, tile_b);
            held.load(a);
            copy_wait();
            let mut sum = G::execute_new(&held, tile_b);
            let rank = G::execute_while(&held, tile_b, &mut sum, thread::rank);
            sum.store(c);
            if rank == 31 {
                facts.set(0, G::instruction_for(&&held, &tile_b).unit as u32);
            }
        }
    };
}
chain_cases!(chain_kernel);

pub type Wide = Blas<(Size<64, 64, 16>, Precision<f16, f16, f32>, BlockDim<256>, Sm<90>)>;

/// The sums of the rows, the largest of each column, and `x - row's sum + column's largest` below the diagonal.
#[kernel(sm = G::SM, block = G::BLOCK_DIM, shared = 4 * Accumulator::<G>::SCRATCH_LEN, instances = [<ByFma>, <ByMma>, <ByWgmma>, <Wide>])]
pub fn reductions<G: Gemm<C = f32>>(
    x: Global<f32, RowMajor>,
    sums: GlobalVectorMut<f32>,
    tops: GlobalVectorMut<f32>,
    out: GlobalMut<f32, RowMajor>,
    shared: SharedMemory,
) {
    let (mut values, scratch) = (G::accumulator(), shared.vector(Accumulator::<G>::SCRATCH_LEN));
    values.load(x);
    // What lies beyond the edges becomes large, and must not count.
    let values = values.zip(&PerCol::<G>::splat(100.0).broadcast(), |x, offset| x + offset);
    let of_rows = values.reduce_rows_in(scratch, 0.0, |x, y| x + y);
    let of_cols = values.reduce_cols_in(scratch, f32::NEG_INFINITY, f32::max);
    of_rows.zip(&PerRow::<G>::from_fn(|row| row as f32), |sum, row| sum + row).for_each(|row, sum| sums.set(row, sum));
    of_cols.map(|top| -top).for_each(|col, top| tops.set(col, top));
    values
        .zip3(&of_rows.broadcast(), &of_cols.broadcast(), |x, sum, top| x - sum + top)
        .mask(0.5, |row, col| col <= row)
        .store(out);
}

pub type ByRows = Blas<(Size<21, 12, 4>, WholeRows, BlockDim<128>, Sm<75>)>;

/// The sum of each row, once by shuffles and once in runs from shared memory.
#[kernel(block = 128, shared = 2048)]
pub fn row_sums(
    x: Global<f32>,
    by_shuffles: GlobalVectorMut<f32>,
    by_runs: GlobalVectorMut<f32>,
    shared: SharedMemory,
) {
    let (mut values, tile) = (ByRows::accumulator(), shared.tile::<f32, ColMajorTile<24, 12>>());
    values.load(x);
    values.reduce_rows(0.0, |x, y| x + y).for_each(|row, sum| by_shuffles.set(row, sum));
    copy(x, tile);
    copy_wait();
    if thread::rank() < by_runs.len() / 4 {
        let sums = (0..12)
            .map(|col| tile.get_run::<4>(col, thread::rank()))
            .fold([0.0; 4], |sums, run| core::array::from_fn(|at| sums[at] + run[at]));
        (0..4).for_each(|at| by_runs.set(4 * thread::rank() + at, sums[at]));
    }
}

type Layer<const SM: u32> = Link<128, 128, 64, Precision<bf16, bf16, f32>, SM, BlockDim<256>>;
type OfA<const SM: u32> = Link<128, 64, 64, Precision<bf16, bf16, f32>, SM, BlockDim<256>>;

/// `y = RMSNorm(x) w`.
#[kernel(sm = [80, 90])]
pub fn normalised<const SM: u32>(pipeline: OpenPipeline<Layer<SM>>, epsilon: f32, y: Output<f32>) {
    let k = pipeline.k() as f32;
    pipeline.run_with(
        |_, steps| {
            let (mut sum, mut total) = (Layer::<SM>::accumulator(), PerRow::splat(0.0));
            for step in steps {
                let ((a, b), mut x) = (step.tiles(), OfA::<SM>::accumulator());
                let squares = Layer::<SM>::execute_while(a, b, &mut sum, || {
                    x.load(a);
                    x.map(|x| x * x).reduce_rows(0.0, |x, y| x + y)
                });
                total = total.zip(&squares, |total, squares| total + squares);
            }
            let scale = total.map(|total| math::rsqrt(total / k + epsilon)).for_rows_of();
            sum.zip(&scale.broadcast(), |x, scale| x * scale)
        },
        |tile, sum| tile.store(&sum, y),
    );
}
