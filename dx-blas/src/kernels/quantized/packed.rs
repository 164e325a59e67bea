//! Products with 4-bit weights. The weights are A, so these compute the transpose: a column of C for each token.

use crate::kernels::gemm::{RowCol, Tile};
use dx::PackedWord;
use dx::prelude::*;

pub type Int4<T, const GROUP: usize> = (Storage<u4, T, f32>, ScalesA<T, 1, GROUP>, ZeroPointsA);
pub type Int4Word<T, const GROUP: usize> = PackedWord<u4, ScalesA<T, 1, GROUP>, ZeroPointsA>;
pub type Mxfp4 = (Storage<e2m1, bf16, f32>, ScalesA<e8m0, 1, 32>);
pub type Mxfp4Word = PackedWord<e2m1, ScalesA<e8m0, 1, 32>>;

pub type PackedTile<T, Format, const M: usize, const N: usize, const K: usize, const THREADS: usize, const SM: u32> =
    Tile<T, f32, M, N, K, THREADS, SM, RowCol, ColMajor, Format>;

/// Passes `$consumer` the table of kernels. Each format names its cargo feature, the type of its activations, its
/// operators and its packed word. Then come the tiles for a single product and those for a grouped one, each with M, N,
/// K, the threads, the blocks per multiprocessor and the architecture.
macro_rules! packed_tiles {
    ($consumer:ident) => {
        $crate::kernels::quantized::packed::packed_tiles!(
            @with $consumer;
            [(64 8 256 128 3 90) (64 16 256 128 2 90) (128 64 128 256 1 90) (256 128 128 256 1 90) (128 32 128 256 1 80)]
            [(128 32 128 256 1 90) (256 128 128 256 1 90) (128 32 128 256 1 80)];
            "f16" f16 "bf16" bf16
        );
    };
    (@with $consumer:ident; $single:tt $grouped:tt; $($feature:literal $T:ident)*) => {
        $consumer! {
            $(
                $feature $T, Int4<$T, 32>, Int4Word<$T, 32>: $single $grouped;
                $feature $T, Int4<$T, 64>, Int4Word<$T, 64>: $single $grouped;
                $feature $T, Int4<$T, 128>, Int4Word<$T, 128>: $single $grouped;
            )*
            "bf16" bf16, Mxfp4, Mxfp4Word: $single $grouped;
        }
    };
}
pub(crate) use packed_tiles;

macro_rules! kernels {
    ($(
        $feature:literal $T:ty, $Format:ty, $Word:ty:
        [$(($m:literal $n:literal $k:literal $threads:literal $blocks:literal $sm:literal))*]
        [$(($gm:literal $gn:literal $gk:literal $gthreads:literal $gblocks:literal $gsm:literal))*];
    )*) => {
        /// `c = a b`.
        #[kernel(sm = G::SM, blocks_per_sm = BLOCKS, instances = [$($(
            #[cfg(feature = $feature)] <PackedTile<$T, $Format, $m, $n, $k, $threads, $sm>, $blocks>,
        )*)*])]
        pub fn multiply_packed<G: Gemm, const BLOCKS: usize>(pipeline: TilePipeline<G>, c: Output<G::B, ColMajor>) {
            pipeline.run(|tile, sum| tile.store(&sum, c))
        }

        /// `c = a b` for each group.
        #[kernel(sm = G::SM, blocks_per_sm = BLOCKS, instances = [$($(
            #[cfg(feature = $feature)] <PackedTile<$T, $Format, $gm, $gn, $gk, $gthreads, $gsm>, $gblocks>,
        )*)*])]
        pub fn multiply_packed_groups<G: Gemm, const BLOCKS: usize>(pipeline: GroupedPipeline<G>, c: Output<G::B, ColMajor>) {
            pipeline.run(|tile, sum| tile.store(&sum, c))
        }
    };
}
packed_tiles!(kernels);
