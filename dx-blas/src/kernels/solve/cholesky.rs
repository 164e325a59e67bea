//! The kernels for Cholesky of a whole matrix. Its GEMM updates and triangular solves use the same kernels as LU.

use crate::kernels::{C32, C64};
use dx::prelude::*;

/// The side of the square that one block of `copy_upper` copies.
pub const SIDE: usize = 32;
pub const THREADS: usize = 128;

pub type Common<T> = (Precision<T>, BlockDim<THREADS>, Sm<80>);
pub type Product<T, const TILE: usize, B = ColMajor> =
    Blas<(Size<TILE, TILE, TILE>, Arrangement<ColMajor, B>, MaxAlignment, Common<T>)>;
type Diagonal<T, const TILE: usize> = Cholesky<(Size<TILE>, Lower, Common<T>)>;
type Beside<T, const TILE: usize> = Trsm<(Size<TILE>, Lower, Common<T>)>;

/// A padded tile that suits both the GEMM and the solvers, which would need more instructions for a swizzled one.
pub struct Padded<const SIDE: usize>;

impl<const SIDE: usize> TileLayout for Padded<SIDE> {
    const LAYOUT: Layout = Layout::col_major(SIDE, SIDE).with_ld(SIDE + 4).aligned(16);
}

/// The row and column of tile `number`, counting row by row through an upper triangle that is `cols` tiles wide.
fn tile_of(mut number: usize, cols: usize) -> [usize; 2] {
    let mut row = 0;
    while number >= cols - row {
        (number, row) = (number - (cols - row), row + 1);
    }
    [row, row + number]
}

/// Runs `find` on thread 0 and broadcasts its result. The fence makes visible what other blocks wrote before the values
/// that `find` has read.
fn by_first_thread(message: SharedVector<u32>, find: impl FnOnce() -> u32) -> usize {
    if thread::rank() == 0 {
        message.set(0, find());
        fence_device();
    }
    sync_threads();
    message.get(0) as usize
}

/// Computes a band of rows of U in the upper triangle of `a`, with one block for each tile, and writes their adjoint to
/// the lower triangle. A diagonal tile gets only the adjoint. The band starts at row `first`, and the contribution of
/// all earlier rows must already have been subtracted. `failed_step` is lowered to the first pivot that is not
/// positive.
///
/// A block subtracts the contribution of each earlier row of tiles as soon as the two tiles that it needs are finished,
/// so all rows are under way at once, and only the steps along the diagonal are serial. `progress` must be zero before
/// the first launch. It holds the number of finished tiles in each column, and then a counter from which each block
/// takes its tile as it starts. So a block waits only for blocks that have already started, and cannot deadlock.
#[kernel(
    sm = 80,
    block = THREADS,
    shared = 2 * TILE * (TILE + 4) * size_of::<T>() + 16,
    blocks_per_sm = 3,
    instances = [
        #[cfg(feature = "f32")] <f32, 64>,
        #[cfg(feature = "f64")] <f64, 64>,
        #[cfg(feature = "complex")] <C32, 32>,
        #[cfg(feature = "complex")] <C64, 32>,
    ]
)]
pub fn factor_rows<T: Field, const TILE: usize>(
    a: GlobalMut<T, ColMajor>,
    first: usize,
    progress: GlobalVectorMut<u32>,
    failed_step: GlobalVectorMut<u32>,
    shared: SharedMemory,
) {
    let (left, right) = (shared.tile::<T, Padded<TILE>>(), shared.tile::<T, Padded<TILE>>());
    let message = shared.vector::<u32>(1);
    let cols = a.cols().div_ceil(TILE);
    let [row, col] = tile_of(by_first_thread(message, || progress.atomic(cols).fetch_add(1)), cols);
    // Waits until both columns have more than `done` finished tiles, and returns the smaller of their counts.
    let wait = |columns: [usize; 2], done: usize| {
        sync_threads();
        by_first_thread(message, || {
            loop {
                let finished = progress.atomic(columns[0]).load().min(progress.atomic(columns[1]).load());
                if finished as usize > done {
                    return finished;
                }
            }
        })
    };

    // The accumulator holds the negated tile, because a GEMM can only add to it.
    let mut sum = Product::<T, TILE>::accumulator();
    sum = sum.axpby_from(T::ZERO, convert(-1), a.tile(row, col)).with_padding();
    let mut finished = 0;
    for above in first / TILE..row {
        if above < finished {
            sync_threads();
        } else {
            finished = wait([row, col], above);
        }
        copy(a.tile(row, above), left);
        copy(a.tile(above, col), right);
        copy_wait();
        Product::<T, TILE>::execute(left, right, &mut sum);
    }
    sync_threads();
    let rest = sum.map(|value| math::multiply_subtract(T::ONE, value, T::ZERO));

    if row == col {
        // Pad an edge tile with the identity, so that the padding has no zero pivot.
        let order = a.rows() - row * TILE;
        let entry = |down, across, value| if down == across && down >= order { T::ONE } else { math::conjugate(value) };
        rest.map_indexed(entry).store(left.transposed());
        sync_threads();
        let failure = Diagonal::<T, TILE>::execute(left);
        if let Some(step) = failure.filter(|_| thread::rank() == 0) {
            failed_step.atomic(0).fetch_min((row * TILE + step) as u32);
        }
        copy(left, a.tile(row, col));
    } else {
        rest.store(right);
        wait([row, row], row);
        copy(a.tile(row, row), left);
        copy_wait();
        Beside::<T, TILE>::execute(left, right);
        sync_threads();
        copy(right, a.tile(row, col));
        copy_with(right.transposed(), a.tile(col, row), math::conjugate);
    }
    sync_threads();
    if thread::rank() == 0 {
        fence_device();
        progress.atomic(col).store(row as u32 + 1);
    }
}

/// Padded by one element, so that neither a row nor a column has bank conflicts.
struct Square;

impl TileLayout for Square {
    const LAYOUT: Layout = Layout::col_major(SIDE, SIDE).with_ld(SIDE + 1);
}

/// Copies the upper triangle of a square matrix, with a block for each tile, numbered down the columns. It drops the
/// imaginary part of the diagonal, and conjugates the other elements if `conjugates` is set. `by_rows` says for `from`
/// and for `to` whether the rows are contiguous.
#[kernel(
    sm = 80,
    block = THREADS,
    shared = Square::LAYOUT.cosize() * size_of::<T>(),
    instances = [
        #[cfg(feature = "f32")] <f32>,
        #[cfg(feature = "f64")] <f64>,
        #[cfg(feature = "complex")] <C32>,
        #[cfg(feature = "complex")] <C64>,
    ]
)]
pub fn copy_upper<T: Field>(
    from: Global<T>,
    to: GlobalMut<T>,
    by_rows: [bool; 2],
    conjugates: bool,
    shared: SharedMemory,
) {
    let down = to.rows().div_ceil(SIDE);
    let (top, left) = (block::idx_x() % down * SIDE, block::idx_x() / down * SIDE);
    if top > left {
        return;
    }
    let square = shared.tile::<T, Square>();
    let place = |turn: usize, by_rows: bool| {
        let (along, line) = (thread::rank() % SIDE, thread::rank() / SIDE + turn * (THREADS / SIDE));
        let (row, col) = if by_rows { (line, along) } else { (along, line) };
        let exists = top + row < to.rows() && left + col < to.cols();
        (exists && top + row <= left + col).then_some((row, col))
    };
    for turn in 0..SIDE * SIDE / THREADS {
        if let Some((row, col)) = place(turn, by_rows[0]) {
            square.set(row, col, from.get(top + row, left + col));
        }
    }
    sync_threads();
    for turn in 0..SIDE * SIDE / THREADS {
        if let Some((row, col)) = place(turn, by_rows[1]) {
            let value = if conjugates { math::conjugate(square.get(row, col)) } else { square.get(row, col) };
            to.set(
                top + row,
                left + col,
                if top + row == left + col { convert(math::real_part(value)) } else { value },
            );
        }
    }
}
