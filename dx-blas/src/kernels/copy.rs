//! Copies of whole matrices.

use super::{C32, C64};
use dx::prelude::*;

/// The side of the square that one block copies.
pub const SQUARE: usize = 64;

/// A row-major tile, padded so that accesses to a column cause fewer bank conflicts.
pub struct ForTransposing<T, const ROWS: usize, const COLS: usize>(core::marker::PhantomData<T>);

impl<T: Element, const ROWS: usize, const COLS: usize> TileLayout for ForTransposing<T, ROWS, COLS> {
    const LAYOUT: Layout = RowMajorTile::<ROWS, COLS>::LAYOUT.with_ld(COLS + 16 / size_of::<T>());
}

type Staged<T> = ForTransposing<T, SQUARE, SQUARE>;

/// `to = from`, with a block for each square. Squares are numbered along the rows, matrix after matrix. Each is staged
/// in shared memory in the order of `from`, which is row-major if `by_rows` is set.
#[kernel(
    sm = 80,
    block = if size_of::<T>() < 4 { 128 } else { 256 },
    shared = Staged::<T>::LAYOUT.cosize() * size_of::<T>(),
    instances = [
        #[cfg(feature = "f16")] <f16>,
        #[cfg(feature = "bf16")] <bf16>,
        #[cfg(feature = "fp8")] <e4m3>,
        #[cfg(feature = "i8")] <i8>,
        #[cfg(feature = "tf32")] <tf32>,
        #[cfg(feature = "f32")] <f32>,
        #[cfg(feature = "f64")] <f64>,
        #[cfg(feature = "complex")] <C32>,
        #[cfg(feature = "complex")] <C64>,
    ]
)]
pub fn copy_squares<T: Element>(
    from: GlobalBatch<T, Fractal>,
    by_rows: bool,
    to: GlobalBatchMut<T, Fractal>,
    shared: SharedMemory,
) {
    let [down, across] = [to.at(0).rows(), to.at(0).cols()].map(|length| length.div_ceil(SQUARE) as u32);
    let (band, col) = (block::idx_x() as u32 / across, (block::idx_x() as u32 % across) as usize);
    let (matrix, row) = ((band / down) as usize, (band % down) as usize);
    let (from, to) = (from.at(matrix), to.at(matrix));
    let square = shared.tile::<T, Staged<T>>();
    copy(if by_rows { from.tile(row, col) } else { from.transposed().tile(col, row) }, square);
    copy_wait();
    copy(square, if by_rows { to.tile(row, col) } else { to.transposed().tile(col, row) });
}
