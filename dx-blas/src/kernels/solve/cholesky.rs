//! What Cholesky of a whole matrix needs beside the solves and products of LU.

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

/// A square that suits both products and solvers. Those need more instructions for a swizzled one.
pub struct Padded<const SIDE: usize>;

impl<const SIDE: usize> TileLayout for Padded<SIDE> {
    const LAYOUT: Layout = Layout::col_major(SIDE, SIDE).with_ld(SIDE + 4).aligned(16);
}

/// The tile that has this number, counted row by row through the upper triangle of so many columns.
fn tile_of(mut number: usize, cols: usize) -> [usize; 2] {
    let mut row = 0;
    while number >= cols - row {
        (number, row) = (number - (cols - row), row + 1);
    }
    [row, row + number]
}

/// Gives all threads what the first one finds, and all that other blocks wrote before that.
fn by_first_thread(message: SharedVector<u32>, find: impl FnOnce() -> u32) -> usize {
    if thread::rank() == 0 {
        message.set(0, find());
        fence_device();
    }
    sync_threads();
    message.get(0) as usize
}

/// Computes the next rows of U in the upper triangle of `a`, with a block for each of their tiles, and writes their
/// adjoint to the lower triangle. A tile on the diagonal gets only the adjoint. The rows start at `first`, and have
/// been updated from all before that. `failed_step` keeps the earliest failure.
///
/// A block subtracts the product of the tiles above its own as soon as each is finished, so all rows are under way at
/// once, and only the steps along the diagonal wait for one another. `progress` is zero before the first launch. It
/// counts the finished tiles of each column, and then the blocks that have started: each takes the next tile, so it
/// waits for none that has yet to start.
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
    // Returns how many tiles of two columns are finished, once those are more than `done`.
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

    // It has the opposite sign, as a product can only add.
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
        // Beyond the matrix, the tile continues as the identity.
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

/// Its rows and its columns each lie in different banks.
struct Square;

impl TileLayout for Square {
    const LAYOUT: Layout = Layout::col_major(SIDE, SIDE).with_ld(SIDE + 1);
}

/// Copies the upper triangle of a square, in smaller squares that are numbered down the columns. The diagonal is taken
/// to be real. `by_rows` says of each matrix whether its rows are contiguous. It `conjugates` the elements if asked.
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
