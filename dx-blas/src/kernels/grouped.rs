//! The grouped GEMM kernel.

use super::gemm::{ColCol, ColRow, RowCol, RowRow, Tile};
use dx::prelude::*;

/// Passes `$consumer` the table of kernels. A row has M, N and K of the tile, its threads, the architecture, and the
/// orders of A and B.
macro_rules! grouped_tiles {
    ($consumer:ident) => {
        $crate::kernels::grouped::grouped_tiles!(@with $consumer; "f16" f16 "bf16" bf16);
    };
    (@with $consumer:ident; $($feature:literal $half:ident)*) => {
        $consumer! {$(
            $feature $half:
                (128 256 64 256 90 RowCol)
                (128 256 64 256 90 RowRow)
                (128 256 64 256 90 ColCol)
                (128 256 64 256 90 ColRow)
                (64 128 128 128 90 RowCol)
                (128 128 64 256 80 RowCol);
        )*}
    };
}
pub(crate) use grouped_tiles;

macro_rules! kernels {
    ($($feature:literal $T:ty: $(($m:literal $n:literal $k:literal $threads:literal $sm:literal $AB:ident))*;)*) => {
        /// `c = a b` for each group.
        #[kernel(sm = G::SM, instances = [$($(
            #[cfg(feature = $feature)] <Tile<$T, f32, $m, $n, $k, $threads, $sm, $AB, RowMajor, ()>, $T>,
        )*)*])]
        pub fn multiply_groups<G: Gemm, Out: Element>(pipeline: GroupedPipeline<G>, c: Output<Out>) {
            pipeline.run(|tile, sum| tile.store(&sum, c))
        }
    };
}
grouped_tiles!(kernels);
