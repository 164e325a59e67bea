//! The kernels for Cholesky of a whole matrix.

use crate::kernels::{C32, C64};
use dx::prelude::*;

/// The side of the square that one block of `copy_lower` copies.
pub const SIDE: usize = 32;
const THREADS: usize = 256;

type Common<T, const SM: u32> = (Precision<T>, BlockDim<THREADS>, Sm<SM>);
type Product<T, const TILE: usize, const SM: u32> =
    Blas<(Size<TILE, TILE, TILE>, Arrangement<ColMajor, RowMajor>, MaxAlignment, Common<T, SM>)>;

/// `COUNT` square tiles, one above the other. The padding suits both the GEMM and the solvers, which would need more
/// instructions for a swizzle.
pub struct Padded<const SIDE: usize, const COUNT: usize = 1>;

impl<const SIDE: usize, const COUNT: usize> TileLayout for Padded<SIDE, COUNT> {
    const LAYOUT: Layout = Layout::col_major(COUNT * SIDE, SIDE).with_ld(COUNT * SIDE + 4).aligned(16);
}

/// The row and column of tile `number`, counting column by column through a lower triangle that is `rows` tiles high.
fn tile_of(mut number: usize, rows: usize) -> [usize; 2] {
    let mut col = 0;
    while number >= rows - col {
        (number, col) = (number - (rows - col), col + 1);
    }
    [col + number, col]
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

/// Computes a band of columns of L from the lower triangle of `a`, with one block for each tile. The band starts at
/// column `first`. Unless that is zero, `factor` must hold the contribution of all earlier columns there. In complex
/// types, the adjoint of each tile below the diagonal is stored above it. `failed_step` is lowered to the first pivot
/// that is not positive.
///
/// A block subtracts the contribution of each earlier column of tiles as soon as the two tiles that it needs are
/// finished, so only the steps along the diagonal are serial. To shorten those, the block on the diagonal passes its
/// tile on through `diagonals` before it is factored. Each block below factors it again, along with its own tile.
///
/// `progress` must be zero before the first launch. It holds the number of finished tiles in each row, and then a
/// counter from which each block takes its tile as it starts. So a block waits only for blocks that have already
/// started, and cannot deadlock.
#[kernel(
    sm = [80, 90],
    block = THREADS,
    shared = Padded::<TILE, 2>::LAYOUT.cosize() * size_of::<T>() + 16,
    blocks_per_sm = 2,
    instances = [
        #[cfg(feature = "f32")] <f32, 64>,
        #[cfg(feature = "f64")] <f64, 64>,
        #[cfg(feature = "complex")] <C32, 32>,
        #[cfg(feature = "complex")] <C64, 32>,
    ]
)]
pub fn factor_band<T: Field, const TILE: usize, const SM: u32>(
    a: Global<T>,
    factor: GlobalMut<T, ColMajor>,
    diagonals: GlobalMut<T, ColMajor>,
    first: usize,
    progress: GlobalVectorMut<u32>,
    failed_step: GlobalVectorMut<u32>,
    shared: SharedMemory,
) {
    let (panel, message) = (shared.tile::<T, Padded<TILE, 2>>(), shared.vector::<u32>(1));
    let (top, bottom) = (panel.tile::<TILE, TILE>(0, 0), panel.tile::<TILE, TILE>(1, 0));
    let rows = a.rows().div_ceil(TILE);
    let [row, col] = tile_of(by_first_thread(message, || progress.atomic(rows).fetch_add(1)), rows);
    // Waits until both rows have more than `done` finished tiles, and returns the smaller of their counts.
    let wait = |rows: [usize; 2], done: usize| {
        sync_threads();
        by_first_thread(message, || {
            loop {
                let finished = progress.atomic(rows[0]).load().min(progress.atomic(rows[1]).load());
                if finished as usize > done {
                    return finished;
                }
            }
        })
    };
    let publish = || {
        sync_threads();
        if thread::rank() == 0 {
            fence_device();
            progress.atomic(row).store(col as u32 + 1);
        }
    };

    let mut sum = Product::<T, TILE, SM>::accumulator();
    if first > 0 {
        sum.load(factor.tile(row, col));
    }
    // The accumulator holds the negated tile, because a GEMM can only add to it.
    let mut sum = sum.with_padding().map_indexed(|down, across, value| {
        let (down, across) = (row * TILE + down, col * TILE + across);
        let own = if across <= down { a.try_get(down, across) } else { None };
        let own = own.map(|own| if across == down { convert(math::real_part(own)) } else { own });
        own.map_or(T::ZERO, |own| math::multiply_subtract(T::ONE, own, value))
    });
    let mut finished = 0;
    for earlier in first / TILE..col {
        if earlier < finished {
            sync_threads();
        } else {
            finished = wait([row, col], earlier);
        }
        copy(factor.tile(col, earlier), top);
        copy(factor.tile(row, earlier), bottom);
        copy_wait();
        Product::<T, TILE, SM>::execute(bottom, top.transposed().conj(), &mut sum);
    }
    sync_threads();
    let rest = sum.with_padding().map(|value| math::multiply_subtract(T::ONE, value, T::ZERO));
    rest.store(bottom);
    if row == col {
        rest.store(diagonals.tile(0, col));
        publish();
        rest.store(top);
    } else {
        wait([col; 2], col);
        copy(diagonals.tile(0, col), top);
    }
    copy_wait();

    let failure = Cholesky::<(Size<TILE>, Lower, Common<T, SM>)>::execute_panel(panel);
    // The padding of the last tile has zero pivots, which do not count.
    if let Some(step) = failure.map(|step| col * TILE + step).filter(|&step| step < a.rows() && thread::rank() == 0) {
        failed_step.atomic(0).fetch_min(step as u32);
    }
    copy(panel.tile::<TILE, TILE>(usize::from(row != col), 0), factor.tile(row, col));
    if row != col {
        publish();
        if T::TYPE.complex {
            copy_with(bottom.transposed(), factor.tile(col, row), math::conjugate);
        }
    }
}

/// Padded by one element, so that neither a row nor a column has bank conflicts.
struct Square;

impl TileLayout for Square {
    const LAYOUT: Layout = Layout::col_major(SIDE, SIDE).with_ld(SIDE + 1);
}

/// Copies the lower triangle of a square matrix, with a block for each tile, numbered down the columns. `by_rows` says
/// whether the rows of `to` are contiguous.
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
pub fn copy_lower<T: Field>(from: Global<T, ColMajor>, to: GlobalMut<T>, by_rows: bool, shared: SharedMemory) {
    let down = to.rows().div_ceil(SIDE);
    let (top, left) = (block::idx_x() % down * SIDE, block::idx_x() / down * SIDE);
    if top < left {
        return;
    }
    let square = shared.tile::<T, Square>();
    copy(from.tile_at(top, left), square);
    copy_wait();
    for turn in 0..SIDE * SIDE / THREADS {
        let (along, line) = (thread::rank() % SIDE, thread::rank() / SIDE + turn * (THREADS / SIDE));
        let (row, col) = if by_rows { (line, along) } else { (along, line) };
        if top + row < to.rows() && left + col <= top + row {
            to.set(top + row, left + col, square.get(row, col));
        }
    }
}
