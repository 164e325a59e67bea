//! Batched factorisations of small matrices, and the solves with them. Each has a small, a medium and a large kernel.

use super::cholesky::Padded;
use crate::kernels::{C32, C64};
use dx::prelude::*;

/// How many right-hand sides a team (the threads that work on one system) holds at once.
const SIDES: usize = 8;

/// The most rows or columns that the small and the medium kernels take.
pub const SMALL: usize = 32;
pub const MEDIUM: usize = 64;
/// The same limit for the large kernels. At 128, a matrix of complex f64 would not fit any GPU's shared memory.
pub const LARGE: usize = 128;
pub const LARGE_C64: usize = 96;

type UpTo<T, const N: usize, Teams> = (Size<N>, RuntimeSize, Precision<T>, Teams, Sm<80>);
pub type Small<T> = UpTo<T, SMALL, (Warp, BlockDim<64>)>;
pub type Medium<T> = UpTo<T, MEDIUM, BlockDim<128>>;
pub type Large<T, const N: usize> = UpTo<T, N, BlockDim<256>>;
pub type Factoring<Operators> = Operators;
pub type Solving<Operators> = (Operators, RightHandSides<SIDES>);

/// The index of this thread's system, or `None` past the end of the batch. A team is at least a whole warp, so one with
/// no system can return early.
fn own_system<S: Solver>(count: usize) -> Option<usize> {
    Some(block::idx_x() * S::SYSTEMS + S::system()).filter(|&system| system < count)
}

fn team_size<S: Solver>() -> usize {
    S::BLOCK_DIM.count() / S::SYSTEMS
}

/// Writes the system's `info` as LAPACK does: 0, or the failing step counted from 1.
fn report<S: Solver>(info: GlobalVectorMut<u32>, system: usize, step: Option<usize>) {
    if thread::rank().is_multiple_of(team_size::<S>()) {
        info.set(system, step.map_or(0, |step| step as u32 + 1));
    }
}

/// One system's part of the pivots or of tau, as a column.
fn column_of<T: Element, const MUT: bool>(
    all: dx::GlobalVector<T, MUT>,
    system: usize,
    steps: usize,
) -> dx::Global<T, ColMajor, MUT> {
    all.subvector(system * steps..).as_col_major(steps, 1)
}

type Sides<'k, S> = Shared<'k, <S as Solver>::Element, dx::SolverTile<S, 2>>;

/// Passes all columns of `b` through `solve`, a tile at a time. It waits for the caller's earlier copies too, even if
/// `b` has no columns.
fn for_each_tile<S: Solver>(b: GlobalMut<S::Element>, shared: &SharedMemory, mut solve: impl FnMut(Sides<S>)) {
    let whole = S::right_hand_sides(shared);
    if b.cols() == 0 {
        S::copy_wait();
    }
    for index in 0..b.cols().div_ceil(SIDES) {
        let tile = whole.with_extent_of(b.tile(0, index));
        S::copy(b.tile(0, index), tile);
        S::copy_wait();
        solve(tile);
        S::copy(tile, b.tile(0, index));
        S::sync();
    }
}

/// Conjugates the elements within the extent, and ends in a barrier.
fn conjugate<S: Solver>(tile: Sides<S>) {
    let (rows, cols) = tile.extent();
    let row = thread::rank() % team_size::<S>();
    // A team has at least as many threads as the tile has rows.
    if row < rows {
        (0..cols).for_each(|col| tile.set(row, col, math::conjugate(tile.get(row, col))));
    }
    S::sync();
}

/// Makes each function a kernel, with an instance of the named solver for every element type and size class.
macro_rules! kernels {
    ($($Solver:ident<$Wrapper:ident>: $function:item)*) => {$(
        #[kernel(
            sm = 80,
            block = S::BLOCK_DIM,
            shared = S::SHARED_SIZE,
            instances = [
                #[cfg(feature = "f32")] <$Solver<$Wrapper<Small<f32>>>>,
                #[cfg(feature = "f32")] <$Solver<$Wrapper<Medium<f32>>>>,
                #[cfg(feature = "f32")] <$Solver<$Wrapper<Large<f32, LARGE>>>>,
                #[cfg(feature = "f64")] <$Solver<$Wrapper<Small<f64>>>>,
                #[cfg(feature = "f64")] <$Solver<$Wrapper<Medium<f64>>>>,
                #[cfg(feature = "f64")] <$Solver<$Wrapper<Large<f64, LARGE>>>>,
                #[cfg(feature = "complex")] <$Solver<$Wrapper<Small<C32>>>>,
                #[cfg(feature = "complex")] <$Solver<$Wrapper<Medium<C32>>>>,
                #[cfg(feature = "complex")] <$Solver<$Wrapper<Large<C32, LARGE>>>>,
                #[cfg(feature = "complex")] <$Solver<$Wrapper<Small<C64>>>>,
                #[cfg(feature = "complex")] <$Solver<$Wrapper<Medium<C64>>>>,
                #[cfg(feature = "complex")] <$Solver<$Wrapper<Large<C64, LARGE_C64>>>>,
            ]
        )]
        $function
    )*};
}

kernels! {
    Lu<Factoring>:
    pub fn getrf_each<S: LuSolver>(
        a: GlobalBatchMut<S::Element>,
        pivots: GlobalVectorMut<u32>,
        info: GlobalVectorMut<u32>,
        shared: SharedMemory,
    ) {
        let (whole, tile_pivots) = S::tiles(&shared);
        let Some(system) = own_system::<S>(a.len()) else { return };
        let a = a.at(system);
        let tile = whole.with_extent_of(a);
        let pivots = column_of(pivots, system, a.rows().min(a.cols()));
        S::copy(a, tile);
        S::copy_wait();
        report::<S>(info, system, S::execute(tile, tile_pivots));
        S::copy(tile, a);
        S::copy(tile_pivots.with_extent_of(pivots), pivots);
    }

    Lu<Solving>:
    pub fn getrs_each<S: LuSolver>(
        factors: GlobalBatch<S::Element>,
        pivots: GlobalVector<u32>,
        b: GlobalBatchMut<S::Element>,
        shared: SharedMemory,
    ) {
        let (whole, tile_pivots) = S::tiles(&shared);
        let Some(system) = own_system::<S>(b.len()) else { return };
        let factors = factors.at(system);
        let tile = whole.with_extent_of(factors);
        S::copy(factors, tile);
        S::copy(column_of(pivots, system, factors.rows()), tile_pivots);
        for_each_tile::<S>(b.at(system), &shared, |sides| S::solve_factored(tile, tile_pivots, sides));
    }

    Cholesky<Solving>:
    pub fn potrs_each<S: CholeskySolver>(
        factors: GlobalBatch<S::Element>,
        is_conjugated: bool,
        b: GlobalBatchMut<S::Element>,
        shared: SharedMemory,
    ) {
        let whole = S::tile(&shared);
        let Some(system) = own_system::<S>(b.len()) else { return };
        let tile = whole.with_extent_of(factors.at(system));
        S::copy_triangle(factors.at(system), tile);
        let conjugates = S::Element::TYPE.complex && is_conjugated;
        for_each_tile::<S>(b.at(system), &shared, |sides| {
            if conjugates {
                conjugate::<S>(sides);
            }
            S::solve_factored(tile, sides);
            if conjugates {
                conjugate::<S>(sides);
            }
        });
    }

    Qr<Factoring>:
    pub fn geqrf_each<S: QrSolver>(
        a: GlobalBatchMut<S::Element>,
        tau: GlobalVectorMut<S::Element>,
        shared: SharedMemory,
    ) {
        let (whole, tile_tau) = S::tiles(&shared);
        let Some(system) = own_system::<S>(a.len()) else { return };
        let a = a.at(system);
        let tile = whole.with_extent_of(a);
        let tau = column_of(tau, system, a.rows().min(a.cols()));
        S::copy(a, tile);
        S::copy_wait();
        S::execute(tile, tile_tau);
        S::copy(tile, a);
        S::copy(tile_tau.with_extent_of(tau), tau);
    }

    Qr<Solving>:
    pub fn geqrs_each<S: QrSolver>(
        factors: GlobalBatch<S::Element>,
        tau: GlobalVector<S::Element>,
        b: GlobalBatchMut<S::Element>,
        info: GlobalVectorMut<u32>,
        shared: SharedMemory,
    ) {
        let (whole, tile_tau) = S::tiles(&shared);
        let Some(system) = own_system::<S>(b.len()) else { return };
        let factors = factors.at(system);
        let tile = whole.with_extent_of(factors);
        S::copy(factors, tile);
        S::copy(column_of(tau, system, factors.cols()), tile_tau);
        let mut first_zero = None;
        for_each_tile::<S>(b.at(system), &shared, |sides| first_zero = S::solve_factored(tile, tile_tau, sides));
        report::<S>(info, system, first_zero);
    }
}

#[kernel(
    sm = 80,
    block = S::BLOCK_DIM,
    shared = S::SHARED_SIZE,
    instances = [
        #[cfg(feature = "f32")] <Cholesky<Small<f32>>>,
        #[cfg(feature = "f32")] <Cholesky<Medium<f32>>>,
        #[cfg(feature = "f64")] <Cholesky<Small<f64>>>,
        #[cfg(feature = "f64")] <Cholesky<Medium<f64>>>,
        #[cfg(feature = "complex")] <Cholesky<Small<C32>>>,
        #[cfg(feature = "complex")] <Cholesky<Medium<C32>>>,
        #[cfg(feature = "complex")] <Cholesky<Small<C64>>>,
        #[cfg(feature = "complex")] <Cholesky<Medium<C64>>>,
    ]
)]
pub fn potrf_each<S: CholeskySolver>(a: GlobalBatchMut<S::Element>, info: GlobalVectorMut<u32>, shared: SharedMemory) {
    let whole = S::tile(&shared);
    let Some(system) = own_system::<S>(a.len()) else { return };
    let a = a.at(system);
    let tile = whole.with_extent_of(a);
    S::copy_triangle(a, tile);
    S::copy_wait();
    report::<S>(info, system, S::execute(tile));
    S::copy_triangle(tile, a);
}

const THREADS: usize = 128;

type Common<T> = (Precision<T>, BlockDim<THREADS>, Sm<80>);
type Product<T, const HALF: usize> =
    Blas<(Size<HALF, HALF, HALF>, Arrangement<ColMajor, RowMajor>, MaxAlignment, Common<T>)>;
type Quarter<T, const HALF: usize> = Cholesky<(Size<HALF>, RuntimeSize, Common<T>)>;
type Below<T, const HALF: usize> = Trsm<(Size<HALF>, Right, Lower, ConjugateTranspose, Common<T>)>;

/// Cholesky of a matrix of more than `HALF` rows, as 2 x 2 tiles. Only two tiles are in shared memory at a time, so
/// that several blocks fit on a multiprocessor and hide one another's latencies.
#[kernel(
    sm = 80,
    block = THREADS,
    shared = 2 * Padded::<HALF>::LAYOUT.cosize() * size_of::<T>(),
    blocks_per_sm = 3,
    instances = [
        #[cfg(feature = "f32")] <f32, { LARGE / 2 }>,
        #[cfg(feature = "f64")] <f64, { LARGE / 2 }>,
        #[cfg(feature = "complex")] <C32, { LARGE / 2 }>,
        #[cfg(feature = "complex")] <C64, { LARGE_C64 / 2 }>,
    ]
)]
pub fn potrf_by_quarters<T: Field, const HALF: usize>(
    a: GlobalBatchMut<T>,
    info: GlobalVectorMut<u32>,
    shared: SharedMemory,
) {
    let (a, mut failed_step) = (a.at(block::idx_x()), None);
    let (whole, below) = (shared.tile::<T, Padded<HALF>>(), shared.tile::<T, Padded<HALF>>());
    copy(a.tile(1, 0), below);
    for half in 0..a.rows().div_ceil(HALF) {
        let diagonal = whole.with_extent_of(a.tile(half, half));
        Quarter::<T, HALF>::copy_triangle(a.tile(half, half), diagonal);
        copy_wait();
        if half > 0 {
            let square = Product::<T, HALF>::execute_new(below, below.transposed().on_load(math::conjugate));
            square.with_padding().for_each(|row, col, value| {
                if col <= row && row < a.rows() - HALF {
                    whole.set(row, col, math::multiply_subtract(T::ONE, value, whole.get(row, col)));
                }
            });
            sync_threads();
        }
        failed_step = failed_step.or(Quarter::<T, HALF>::execute(diagonal).map(|step| half * HALF + step));
        Quarter::<T, HALF>::copy_triangle(diagonal, a.tile(half, half));
        if half == 0 {
            Below::<T, HALF>::execute(whole, below);
            sync_threads();
            copy(below, a.tile(1, 0));
        }
    }
    report::<Quarter<T, HALF>>(info, block::idx_x(), failed_step);
}
