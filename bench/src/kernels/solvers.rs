//! dx's counterparts of `peer/cusolverdx.cu`. The batch must fill every block of the grid.

use dx::prelude::*;

/// The operators for a block that factors `SYSTEMS` matrices of N x N.
pub type Of<const N: usize, const SYSTEMS: usize, const THREADS: usize> =
    (Size<N>, Precision<f64>, Systems<SYSTEMS>, BlockDim<THREADS>, Sm<90>);

type Packed<const M: usize, const N: usize> = Fixed<ColMajorTile<M, N>>;

/// This macro and the next two pass `$consumer` each matrix order, with our variants for it.
macro_rules! getrf_cases {
    ($consumer:ident) => {
        $consumer! {
            8: Lu<Of<8, 16, 64>>;
            16: Lu<Of<16, 8, 64>>;
            32: Lu<Of<32, 2, 64>>;
            64: Lu<Of<64, 1, 32>>;
        }
    };
}

macro_rules! potrf_cases {
    ($consumer:ident) => {
        $consumer! {
            8: Cholesky<Of<8, 16, 64>>, Cholesky<Of<8, 8, 32>>;
            16: Cholesky<Of<16, 8, 32>>, Cholesky<Of<16, 4, 32>>;
            32: Cholesky<Of<32, 4, 32>>;
            64: Cholesky<Of<64, 1, 32>>;
        }
    };
}

macro_rules! geqrf_cases {
    ($consumer:ident) => {
        $consumer! {
            8: Qr<Of<8, 8, 64>>, Qr<Of<8, 8, 32>>;
            16: Qr<Of<16, 4, 32>>;
            32: Qr<Of<32, 2, 64>>, Qr<Of<32, 1, 32>>;
            64: Qr<Of<64, 1, 64>>;
        }
    };
}
pub(crate) use {geqrf_cases, getrf_cases, potrf_cases};

fn own_system<S: Solver>() -> usize {
    block::idx_x() * S::SYSTEMS + S::system()
}

/// Writes `info` as LAPACK does: 0 for success, or else the failed step, counted from 1.
fn report<S: Solver>(info: GlobalVectorMut<u32>, step: Option<usize>) {
    if thread::rank().is_multiple_of(S::BLOCK_DIM.count() / S::SYSTEMS) {
        info.set(own_system::<S>(), step.map_or(0, |step| step as u32 + 1));
    }
}

macro_rules! getrf_kernel {
    ($($n:literal: $($S:ty),*;)*) => {
        #[kernel(sm = 90, block = S::BLOCK_DIM, shared = S::SHARED_SIZE, instances = [$($(<$S, $n>,)*)*])]
        pub fn getrf<S: LuSolver<Element = f64>, const N: usize>(
            a: GlobalBatchMut<f64, Packed<N, N>>,
            pivots: GlobalBatchMut<u32, Packed<N, 1>>,
            info: GlobalVectorMut<u32>,
            shared: SharedMemory,
        ) {
            let ((tile, tile_pivots), system) = (S::tiles(&shared), own_system::<S>());
            S::copy(a.at(system), tile);
            S::copy_wait();
            report::<S>(info, S::execute(tile, tile_pivots));
            S::copy(tile, a.at(system));
            S::copy(tile_pivots, pivots.at(system));
        }
    };
}
getrf_cases!(getrf_kernel);

macro_rules! potrf_kernel {
    ($($n:literal: $($S:ty),*;)*) => {
        #[kernel(sm = 90, block = S::BLOCK_DIM, shared = S::SHARED_SIZE, instances = [$($(<$S, $n>,)*)*])]
        pub fn potrf<S: CholeskySolver<Element = f64>, const N: usize>(
            a: GlobalBatchMut<f64, Packed<N, N>>,
            info: GlobalVectorMut<u32>,
            shared: SharedMemory,
        ) {
            let (tile, a) = (S::tile(&shared), a.at(own_system::<S>()));
            // To write a part of a sector costs a read. So where memory sets the pace, this copies the whole matrix, or
            // the squares of 8 x 8 that the triangle touches.
            let squares = || (0..N / 8).flat_map(|col| (col..N / 8).map(move |row| (row, col)));
            match N {
                ..32 => S::copy(a, tile),
                32 => squares().for_each(|(row, col)| S::copy(a.tile(row, col), tile.tile::<8, 8>(row, col))),
                _ => S::copy_triangle(a, tile),
            }
            S::copy_wait();
            report::<S>(info, S::execute(tile));
            match N {
                ..32 => S::copy(tile, a),
                32 => squares().for_each(|(row, col)| S::copy(tile.tile::<8, 8>(row, col), a.tile(row, col))),
                _ => S::copy_triangle(tile, a),
            }
        }
    };
}
potrf_cases!(potrf_kernel);

/// The threads that must fit on a multiprocessor. Without this bound, ptxas uses too many registers for that.
const fn qr_threads(order: usize) -> usize {
    match order {
        8 => 768,
        16 => 512,
        _ => 384,
    }
}

macro_rules! geqrf_kernel {
    ($($n:literal: $($S:ty),*;)*) => {
        #[kernel(
            sm = 90,
            block = S::BLOCK_DIM,
            shared = S::SHARED_SIZE,
            blocks_per_sm = qr_threads(N) / S::BLOCK_DIM.count(),
            instances = [$($(<$S, $n>,)*)*]
        )]
        pub fn geqrf<S: QrSolver<Element = f64>, const N: usize>(
            a: GlobalBatchMut<f64, Packed<N, N>>,
            tau: GlobalBatchMut<f64, Packed<N, 1>>,
            shared: SharedMemory,
        ) {
            let ((tile, tile_tau), system) = (S::tiles(&shared), own_system::<S>());
            S::copy(a.at(system), tile);
            S::copy_wait();
            S::execute(tile, tile_tau);
            S::copy(tile, a.at(system));
            S::copy(tile_tau, tau.at(system));
        }
    };
}
geqrf_cases!(geqrf_kernel);
