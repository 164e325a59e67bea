//! The GEMM kernel, and the table of tile sizes for which it is built.

use super::{C32, C64};
use dx::prelude::*;
use dx::{Major, Ordered};

/// The orders of A and B.
pub trait Orders {
    type A: Major;
    type B: Major;
}

macro_rules! orders {
    ($($name:ident $A:ident $B:ident;)*) => {$(
        pub struct $name;

        impl Orders for $name {
            type A = $A;
            type B = $B;
        }
    )*};
}
orders! {
    RowCol RowMajor ColMajor;
    RowRow RowMajor RowMajor;
    ColCol ColMajor ColMajor;
    ColRow ColMajor RowMajor;
}

pub type Tile<
    T,
    Sum,
    const M: usize,
    const N: usize,
    const K: usize,
    const THREADS: usize,
    const SM: u32,
    AB,
    C,
    More,
> = Blas<(
    Size<M, N, K>,
    Precision<T, T, Sum>,
    BlockDim<THREADS>,
    Sm<SM>,
    Arrangement<<AB as Orders>::A, <AB as Orders>::B, C>,
    More,
)>;

/// Passes `$consumer` the table of kernels.
///
/// Each family names its cargo feature, the trait that lists its kernels, and its input, sum and output types. Each row
/// has the tile's M, N and K, the threads, the blocks per multiprocessor, the architecture, the order of C, further
/// operators, and the orders of A and B for which it is built. The kernels for a column-major C serve products with few
/// rows: they compute the transpose, in which the short side is wgmma's N, and that can be as small as 8.
macro_rules! all_tiles {
    ($consumer:ident) => {
        $crate::kernels::gemm::all_tiles!(@with $consumer; [RowCol RowRow ColCol ColRow]; "f16" f16 "bf16" bf16);
    };
    (@with $consumer:ident; $all:tt; $($feature:literal $half:ident)*) => {
        $consumer! {
            $(
                $feature Input $half, f32, $half:
                    (128 256 64 256 1 90 RowMajor () $all)
                    (128 224 64 256 1 90 RowMajor () [RowCol])
                    (128 192 64 256 1 90 RowMajor () $all)
                    (128 160 64 256 1 90 RowMajor () [RowCol])
                    (128 144 64 256 1 90 RowMajor () [RowCol])
                    (128 128 64 256 1 90 RowMajor () $all)
                    (128 96 64 256 1 90 RowMajor () [RowCol])
                    (64 128 128 128 1 90 RowMajor () [RowCol])
                    (64 128 64 128 1 90 RowMajor () [RowRow ColCol ColRow])
                    (64 96 128 128 1 90 RowMajor () [RowCol])
                    (64 64 128 128 1 90 RowMajor () $all)
                    (64 64 64 128 2 90 RowMajor () [RowCol])
                    (64 48 128 128 1 90 RowMajor () [RowCol])
                    (64 32 128 128 1 90 RowMajor () [RowCol])
                    (128 192 64 256 1 90 ColMajor () [RowCol])
                    (64 192 64 128 1 90 ColMajor () [RowCol])
                    (64 96 128 128 1 90 ColMajor () [RowCol])
                    (64 32 256 128 1 90 ColMajor () [RowCol])
                    (64 16 256 128 1 90 ColMajor () [RowCol])
                    (64 8 256 128 1 90 ColMajor () [RowCol ColCol])
                    (128 128 64 256 1 80 RowMajor () [RowCol]);
                $feature Half $half, f32, f32:
                    (128 256 64 256 1 90 RowMajor () $all)
                    (64 64 128 128 1 90 RowMajor () [RowCol])
                    (128 128 64 256 1 80 RowMajor () [RowCol]);
            )*
            "fp8" Input e4m3, f32, bf16:
                (128 256 128 256 1 90 RowMajor () [RowCol])
                (128 256 128 256 1 90 RowMajor FastAccumulation [RowCol])
                (64 128 256 128 1 90 RowMajor () [RowCol])
                (64 16 512 128 1 90 ColMajor () [RowCol])
                (128 64 64 256 1 80 RowMajor () [RowCol]);
            "i8" Input i8, i32, i32:
                (128 256 128 256 1 90 RowMajor () [RowCol])
                (64 128 256 128 1 90 RowMajor () [RowCol])
                (64 16 512 128 1 90 ColMajor () [RowCol])
                (128 128 64 256 1 80 RowMajor () [RowCol]);
            "tf32" Input tf32, f32, f32:
                (128 256 32 256 1 90 RowMajor () [RowCol])
                (64 128 64 128 1 90 RowMajor () [RowCol])
                (64 16 128 128 1 90 ColMajor () [RowCol])
                (128 128 32 256 1 80 RowMajor () [RowCol]);
            "f32" Input f32, f32, f32:
                (128 128 32 256 1 90 RowMajor () [ColRow])
                (64 64 32 128 2 90 RowMajor () $all)
                (64 64 16 128 3 90 RowMajor () $all)
                (32 32 32 128 2 90 RowMajor () $all)
                (32 32 32 128 3 90 RowMajor () $all)
                (128 128 16 256 1 80 RowMajor () [ColRow]);
            "f64" Input f64, f64, f64:
                (128 128 32 256 1 90 RowMajor () $all)
                (64 64 32 256 1 90 RowMajor () $all)
                (32 32 64 128 1 90 RowMajor () $all)
                (32 16 64 128 1 90 RowMajor () $all)
                (128 64 16 256 1 80 RowMajor () [RowCol]);
            "complex" Input C32, C32, C32:
                (64 128 32 256 1 90 RowMajor () [ColRow])
                (32 32 32 128 2 90 RowMajor () $all)
                (64 128 16 256 1 80 RowMajor () [ColRow]);
            "complex" Input C64, C64, C64:
                (128 64 16 256 1 90 RowMajor WholeRows [RowCol])
                (32 32 32 128 1 90 RowMajor () $all)
                (64 64 8 256 1 80 RowMajor () [RowCol]);
        }
    };
}
pub(crate) use all_tiles;

macro_rules! kernels {
    ($(
        $feature:literal $Trait:ident $T:ty, $Sum:ty, $Out:ty:
        $(($m:literal $n:literal $k:literal $threads:literal $blocks:literal $sm:literal $C:ident $More:tt [$($AB:ident)*]))*;
    )*) => {
        /// `c = alpha a b + beta c`.
        #[kernel(sm = G::SM, blocks_per_sm = BLOCKS, instances = [$($($(
            #[cfg(feature = $feature)] <Tile<$T, $Sum, $m, $n, $k, $threads, $sm, $AB, $C, $More>, $Out, $C, $blocks>,
        )*)*)*])]
        pub fn multiply<G: Gemm, Out: Element, O: Ordered, const BLOCKS: usize>(
            pipeline: TilePipeline<G>,
            alpha: G::C,
            beta: G::C,
            c: Output<Out, O>,
        ) {
            // Reading C is a large part of a tile's time only in double precision.
            let prefetch = |tile: dx::PipelineTile<G>| {
                if const { size_of::<Out::Real>() == 8 } && beta != G::C::ZERO {
                    tile.prefetch(c.at(tile.matrix).view());
                }
            };
            pipeline.run_with_prefetch(prefetch, |tile, sum| {
                let result: Accumulator<G, Out> = match alpha == convert(1) && beta == G::C::ZERO {
                    true => sum.convert(),
                    false => sum.axpby_from(alpha, beta, c.at(tile.matrix).view().tile(tile.row, tile.col)).convert(),
                };
                tile.store(&result, c)
            })
        }
    };
}
all_tiles!(kernels);
