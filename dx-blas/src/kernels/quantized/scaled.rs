//! Block-scaled fp8 products.

use crate::kernels::gemm::{RowCol, Tile};
use dx::prelude::*;
use dx::{Ordered, PlainForm};

/// The side of a block of weights, and the length of a block of activations.
pub const BLOCK: usize = 128;

/// The scales' operators when the activations are A.
pub type ByTokens = (ScalesA<f32, 1, BLOCK>, ScalesB<f32, BLOCK, BLOCK>);
/// The scales' operators for the transposed product, in which the weights are A.
pub type ByWeights = (ScalesA<f32, BLOCK, BLOCK>, ScalesB<f32, BLOCK, 1>);

pub type ScaledTile<const M: usize, const N: usize, const K: usize, const THREADS: usize, const SM: u32, C, Scales> =
    Tile<e4m3, f32, M, N, K, THREADS, SM, RowCol, C, Scales>;

/// Passes `$consumer` the tiles for one product and those for groups. Each has M, N, K, the threads, the architecture,
/// the order of C and the scales.
macro_rules! scaled_tiles {
    ($consumer:ident) => {
        $consumer! {
            [
                (128 256 128 256 90 RowMajor ByTokens)
                (128 128 128 256 90 RowMajor ByTokens)
                (128 64 128 256 90 RowMajor ByTokens)
                (128 16 128 256 90 ColMajor ByWeights)
                (128 64 64 256 80 RowMajor ByTokens)
            ]
            [(128 128 128 256 90 RowMajor ByTokens) (128 64 64 256 80 RowMajor ByTokens)]
        }
    };
}
pub(crate) use scaled_tiles;

macro_rules! kernels {
    (
        [$(($m:literal $n:literal $k:literal $threads:literal $sm:literal $C:ident $Scales:ident))*]
        [$(($gm:literal $gn:literal $gk:literal $gthreads:literal $gsm:literal $GC:ident $GScales:ident))*]
    ) => {
        /// `c = a b`, with each block of `a` and `b` times its scale.
        #[kernel(sm = G::SM, instances = [$(<ScaledTile<$m, $n, $k, $threads, $sm, $C, $Scales>, $C>,)*])]
        pub fn multiply_scaled<G: Gemm, O: Ordered>(
            pipeline: OpenPipeline<G>,
            a_scales: GlobalBatch<f32>,
            b_scales: GlobalBatch<f32>,
            c: Output<bf16, O>,
        ) {
            pipeline.with_scales(a_scales, b_scales).run(|tile, sum| tile.store(&sum, c))
        }

        /// The same for each group.
        #[kernel(sm = G::SM, instances = [$(<ScaledTile<$gm, $gn, $gk, $gthreads, $gsm, $GC, $GScales>, $GC>,)*])]
        pub fn multiply_scaled_groups<G: Gemm, O: Ordered + PlainForm>(
            pipeline: GroupedPipeline<G>,
            a_scales: GlobalBatch<f32>,
            b_scales: GlobalBatch<f32>,
            c: Output<bf16, O>,
        ) {
            pipeline.with_scales(a_scales, b_scales).run(|tile, sum| tile.store(&sum, c))
        }
    };
}
scaled_tiles!(kernels);
