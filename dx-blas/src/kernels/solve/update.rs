//! The trailing-matrix update of a factorisation: a GEMM whose epilogue can store C in another layout than it read.

use crate::kernels::gemm::{ColCol, Tile};
use crate::kernels::{C32, C64};
use dx::prelude::*;

pub type UpdateF32<const SM: u32> = Tile<f32, f32, 128, 128, 16, 256, SM, ColCol, RowMajor, ()>;
pub type UpdateF64 = Tile<f64, f64, 128, 128, 32, 256, 90, ColCol, RowMajor, ()>;
pub type SmallUpdateF64 = Tile<f64, f64, 64, 32, 32, 128, 90, ColCol, RowMajor, ()>;
pub type UpdateF64Before90 = Tile<f64, f64, 128, 64, 16, 256, 80, ColCol, RowMajor, ()>;
pub type UpdateC32<const SM: u32> = Tile<C32, C32, 128, 64, 16, 256, SM, ColCol, RowMajor, ()>;
pub type UpdateC64 = Tile<C64, C64, 128, 64, 16, 256, 90, ColCol, RowMajor, WholeRows>;
pub type UpdateC64Before90 = Tile<C64, C64, 64, 64, 8, 256, 80, ColCol, RowMajor, ()>;

/// Computes `from - A B`, and stores the rows before `border` to `upper`, and the others to `lower`.
#[kernel(
    sm = G::SM,
    instances = [
        #[cfg(feature = "f32")] <UpdateF32<90>, f32>,
        #[cfg(feature = "f32")] <UpdateF32<80>, f32>,
        #[cfg(feature = "f64")] <UpdateF64, f64>,
        #[cfg(feature = "f64")] <SmallUpdateF64, f64>,
        #[cfg(feature = "f64")] <UpdateF64Before90, f64>,
        #[cfg(feature = "complex")] <UpdateC32<90>, C32>,
        #[cfg(feature = "complex")] <UpdateC32<80>, C32>,
        #[cfg(feature = "complex")] <UpdateC64, C64>,
        #[cfg(feature = "complex")] <UpdateC64Before90, C64>,
    ]
)]
pub fn subtract_product<G: Gemm<C = T>, T: Field>(
    pipeline: TilePipeline<G, 1, Fractal>,
    from: Global<T, Fractal>,
    border: usize,
    upper: GlobalMut<T, Fractal>,
    lower: GlobalMut<T, Fractal>,
) {
    // Small tiles serve updates that L2 holds anyway.
    let prefetch = |tile: dx::PipelineTile<G>| {
        if const { G::M >= 128 } {
            tile.prefetch(from);
        }
    };
    pipeline.run_with_prefetch(prefetch, |tile, sum| {
        let (row, col) = (tile.row, tile.col);
        let (result, above) =
            (sum.axpby_from(convert(-1), T::ONE, from.tile(row, col)), border.saturating_sub(row * G::M).min(G::M));
        // A loop, so that the stores are compiled only once. It runs twice only for the few tiles that cross `border`.
        for side in usize::from(above == 0)..1 + usize::from(above < G::M) {
            let (matrix, first, count) = if side == 0 { (upper, 0, above) } else { (lower, above, G::M) };
            result.store_if(matrix.tile(row, col), |row, _| (row as u32).wrapping_sub(first as u32) < count as u32);
        }
    })
}
