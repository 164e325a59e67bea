pub mod cases;
pub mod factorisations;

use dx::__private::arch;
use dx::Transposed;
use dx::prelude::*;
pub use factorisations::{C32, C64, Matrices, Teams};

type Warps = (Warp, BlockDim<64>);
type Threads = (Thread, BlockDim<32>);

/// Hands `$consumer` the cases, among which every pair of features occurs.
macro_rules! trsm_cases {
    ($consumer:ident) => {
        $consumer! {
            one_element: 1, 1, f32, block(BlockDim<32>), (Left), (Lower), (), ();
            more_rows_than_threads: 70, 3, f64, block(BlockDim<32>), (Left), (Upper), (), (Transpose);
            more_sides_than_threads: 67, 5, C32, block(BlockDim<64>), (Right), (Upper), (UnitDiagonal), (ConjugateTranspose);
            idle_warps: 2, 35, C64, block(BlockDim<96>), (Right), (Upper), (), (Transpose);
            warp_f32: 6, 37, f32, warp(Warps), (Right), (Lower), (UnitDiagonal), (Transpose);
            warp_f64: 8, 8, f64, warp(Warps), (Right), (Upper), (), (ConjugateTranspose);
            warp_c32: 9, 7, C32, warp(Warps), (Left), (Upper), (), ();
            warp_c64: 5, 3, C64, warp(Warps), (Left), (Lower), (UnitDiagonal), (ConjugateTranspose);
            thread_f32: 17, 2, f32, thread(Threads), (Left), (Upper), (), (ConjugateTranspose);
            thread_f64: 2, 4, f64, thread(Threads), (Right), (Lower), (UnitDiagonal), ();
            thread_c32: 3, 3, C32, thread(Threads), (Right), (Lower), (), (Transpose);
            thread_c64: 3, 1, C64, thread(Threads), (Left), (Upper), (UnitDiagonal), ();
            teams_of_8: 7, 3, f32, teams(Teams<4, 32>), (Left), (Upper), (UnitDiagonal), ();
            teams_of_64: 33, 4, f64, teams(Teams<2, 128>), (Left), (Lower), (UnitDiagonal), (Transpose);
            teams_of_2: 3, 4, C32, teams(Teams<16, 32>), (Right), (Lower), (), (ConjugateTranspose);
            teams_of_16: 5, 6, C64, teams(Teams<2, 32>), (Right), (Lower), (), ();
        }
    };
}

/// Hands `$consumer` each type in each scope.
macro_rules! lu_cases {
    ($consumer:ident) => {
        $consumer! {
            one_element: 1, 1, f32, BlockDim<32>;
            several_panels: 37, 37, C64, BlockDim<64>;
            tall: 70, 3, f64, BlockDim<32>;
            wide: 3, 41, C32, BlockDim<96>;
            warp_f32: 7, 7, f32, Warps;
            warp_f64: 8, 8, f64, Warps;
            warp_c32: 5, 4, C32, Warps;
            warp_c64: 2, 3, C64, Warps;
            thread_f32: 4, 4, f32, Threads;
            thread_f64: 3, 2, f64, Threads;
            thread_c32: 3, 3, C32, Threads;
            thread_c64: 6, 5, C64, Threads;
            teams_of_8: 5, 5, f32, Teams<4, 32>;
            teams_of_4: 19, 14, f64, Teams<8, 32>;
            teams_of_64: 4, 4, C32, Teams<2, 128>;
            teams_of_16: 3, 3, C64, Teams<2, 32>;
        }
    };
}
#[cfg(test)]
pub(crate) use {lu_cases, trsm_cases};

macro_rules! trsm_kernel {
    ($($name:ident: $m:literal, $n:literal, $T:ty, $scope:ident($teams:ty), $(($($operator:ident)?)),*;)*) => {
        #[allow(non_camel_case_types)]
        pub mod trsms {
            use super::*;
            $(pub type $name = Trsm<(Size<$m, $n>, Precision<$T>, $teams, $($($operator,)?)*)>;)*
        }

        #[kernel(block = S::BLOCK_DIM, shared = S::SHARED_SIZE, instances = [$(<trsms::$name>),*])]
        pub fn solve<S: TriangularSolver>(a: Matrices<S, 0>, b: Matrices<S, 1>, shared: SharedMemory) {
            let ((tile_a, tile_b), system) = (S::tiles(&shared), block::idx_x() * S::SYSTEMS + S::system());
            S::copy(a.at(system), tile_a);
            S::copy(b.at(system), tile_b);
            S::copy_wait();
            S::execute(tile_a, tile_b);
            S::sync();
            S::copy(tile_b, b.at(system));
        }
    };
}
trsm_cases!(trsm_kernel);

pub type RuntimeTrsm = Trsm<(Size<3, 35>, Precision<C32>, RuntimeSize, Right, Upper, ConjugateTranspose, Teams<4, 32>)>;

/// `sizes` has the rows and columns of each B.
#[kernel(block = RuntimeTrsm::BLOCK_DIM, shared = RuntimeTrsm::SHARED_SIZE)]
pub fn solve_extents(
    sizes: GlobalVector<u32>,
    a: Matrices<RuntimeTrsm, 0>,
    b: Matrices<RuntimeTrsm, 1>,
    shared: SharedMemory,
) {
    type S = RuntimeTrsm;
    let (tile_a, tile_b) = S::tiles(&shared);
    let system = block::idx_x() * S::SYSTEMS + S::system();
    let [rows, cols] = [0, 1].map(|axis| sizes.get(2 * system + axis) as usize);
    S::copy(a.at(system), tile_a);
    S::copy(b.at(system), tile_b);
    S::copy_wait();
    S::execute(tile_a.with_extent(cols, cols), tile_b.with_extent(rows, cols));
    S::sync();
    S::copy(tile_b, b.at(system));
}

macro_rules! lu_kernel {
    ($($name:ident: $m:literal, $n:literal, $T:ty, $teams:ty;)*) => {
        #[allow(non_camel_case_types)]
        pub mod lus {
            use super::*;
            $(pub type $name = Lu<(Size<$m, $n>, Precision<$T>, $teams)>;)*
        }

        /// Each thread reports the first zero pivot, or `u32::MAX`.
        #[kernel(sm = 80, block = S::BLOCK_DIM, shared = S::SHARED_SIZE, instances = [$(<lus::$name>),*])]
        pub fn factor<S: LuSolver>(
            a: Matrices<S, 0>,
            pivots: Matrices<S, 1, u32>,
            zeros: GlobalVectorMut<u32>,
            shared: SharedMemory,
        ) {
            let ((tile, tile_pivots), system) = (S::tiles(&shared), block::idx_x() * S::SYSTEMS + S::system());
            S::copy(a.at(system), tile);
            S::copy_wait();
            let zero = S::execute(tile, tile_pivots);
            S::copy(tile, a.at(system));
            S::copy(tile_pivots, pivots.at(system));
            zeros.set(block::idx_x() * thread::count() + thread::rank(), zero.map_or(u32::MAX, |step| step as u32));
        }
    };
}
lu_cases!(lu_kernel);

/// In 4 x 4 blocks, and swizzled.
struct Blocked;

impl TileLayout for Blocked {
    const LAYOUT: Layout =
        Layout::new(Axis::nested(&[(4, 4), (2, 64)]), Axis::nested(&[(4, 1), (4, 16)])).swizzled(Swizzle::new(2, 1, 3));
}

/// Solves the 8 x 8 system in the right half of `a`, for 3 right-hand sides, in layouts that no solver suggests.
#[kernel(block = 32, shared = 4096, instances = [<C32, 32>, <C32, 64>])]
pub fn factor_and_solve<T: Field, const DESCRIBED: usize>(
    a: Global<T, ColMajor>,
    b: GlobalMut<T, ColMajor>,
    shared: SharedMemory,
) {
    let (both, pivots) = (shared.tile::<T, Blocked>(), shared.tile::<u32, Transposed<RowMajorTile<1, 8>>>());
    let (square, x) = (both.tile::<8, 8>(0, 1), shared.tile_with_ld::<T, RowMajorTile<8, 3>>(b.cols() + 2));
    copy(a, both);
    copy(b, x);
    copy_wait();
    Lu::<(Size<8>, Precision<T>, BlockDim<DESCRIBED>)>::execute(square, pivots);
    if thread::rank() < 3 {
        for step in 0..arch::opaque(8) as usize {
            let (pivot, col) = (pivots.get(step, 0) as usize, thread::rank());
            let (upper, lower) = (x.get(step, col), x.get(pivot, col));
            x.set(pivot, col, upper);
            x.set(step, col, lower);
        }
    }
    sync_threads();
    Trsm::<(UnitDiagonal, Size<8, 3>, Precision<T>, BlockDim<32>)>::execute(square, x);
    sync_threads();
    Trsm::<(Upper, Size<8, 3>, Precision<T>, BlockDim<32>)>::execute(square, x);
    sync_threads();
    copy(x, b);
}

#[kernel(block = 32, instances = [<f32>, <f64>, <C32>, <C64>])]
pub fn arithmetic<T: Field>(inputs: GlobalVector<T>, out: GlobalMut<T, RowMajor>, sizes: GlobalVectorMut<T::Real>) {
    let row = block::idx_x() * 32 + thread::rank();
    let (x, y) = (inputs.get(2 * row), inputs.get(2 * row + 1));
    out.set(row, 0, math::divide(x, y));
    out.set(row, 1, math::multiply_add(x, y, T::ONE));
    out.set(row, 2, math::multiply_subtract(x, math::conjugate(y), T::ONE));
    sizes.set(row, math::magnitude(x));
}

#[kernel(sm = 80, block = 32)]
pub fn instructions(values: GlobalVectorMut<f64>, largest: GlobalVectorMut<u32>) {
    let index = block::idx_x() * 32 + thread::rank();
    largest.set(index, arch::warp_max(values.get(index).to_bits() as u32));
    values.set(index, arch::reciprocal_approx_f64(values.get(index)));
}

pub type OnePanel = Cholesky<(Size<8>, Precision<C32>, BlockDim<32>)>;
pub type UpperPanel = Cholesky<(Size<24>, Upper, Precision<C64>, BlockDim<32>)>;
pub type PanelOnTensorCores = Cholesky<(Size<64>, Precision<f64>, BlockDim<64>, Sm<80>)>;

#[kernel(
    sm = 80,
    block = S::BLOCK_DIM,
    shared = ROWS * COLS * size_of::<S::Element>(),
    instances = [<OnePanel, 77, 8>, <UpperPanel, 24, 93>, <PanelOnTensorCores, 83, 64>]
)]
pub fn factor_panel<S: CholeskySolver, const ROWS: usize, const COLS: usize>(
    a: GlobalMut<S::Element>,
    step: GlobalVectorMut<u32>,
    shared: SharedMemory,
) {
    let tile = shared.tile::<S::Element, ColMajorTile<ROWS, COLS>>();
    S::copy(a, tile);
    S::copy_wait();
    let failed = S::execute_panel(tile);
    S::copy(tile, a);
    if thread::rank() == 0 {
        step.set(0, failed.map_or(u32::MAX, |step| step as u32));
    }
}
