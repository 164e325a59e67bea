//! A triangular solve in which each block takes a few right-hand sides through the whole triangle.

use crate::kernels::{C32, C64};
use dx::prelude::*;

/// The right-hand sides that one block solves.
pub const SIDES: usize = 32;
const THREADS: usize = 128;

type Product<T, const STEP: usize> = Blas<(
    Size<STEP, SIDES, STEP>,
    Precision<T>,
    Arrangement<ColMajor, ColMajor>,
    MaxAlignment,
    BlockDim<THREADS>,
    Sm<80>,
)>;
type Diagonal<T, const STEP: usize, Half> = Trsm<(Size<STEP, SIDES>, Precision<T>, Half, BlockDim<THREADS>, Sm<80>)>;

/// `b = inverse(a) b`, in steps of `STEP` rows.
#[kernel(
    sm = 80,
    block = THREADS,
    shared = Product::<T, STEP>::SUGGESTED_TILES_SIZE,
    blocks_per_sm = 3,
    instances = [
        #[cfg(feature = "f32")] <f32, 64>,
        #[cfg(feature = "f64")] <f64, 64>,
        #[cfg(feature = "complex")] <C32, 32>,
        #[cfg(feature = "complex")] <C64, 32>,
    ]
)]
pub fn solve_sides<T: Field, const STEP: usize>(
    a: Global<T>,
    is_upper: bool,
    is_unit: bool,
    b: GlobalMut<T>,
    shared: SharedMemory,
) {
    let (tile_a, tile_b) = shared.suggested_tiles::<Product<T, STEP>>();
    let (steps, col) = (a.rows().div_ceil(STEP), block::idx_x());
    let place = |turn: usize| if is_upper { steps - 1 - turn } else { turn };
    for turn in 0..steps {
        let (row, mut sum) = (place(turn), Product::<T, STEP>::accumulator());
        // The last iteration only loads the diagonal tile of A, and the tile of B that is to be solved.
        for earlier in 0..turn + 1 {
            copy(a.tile(row, place(earlier)), tile_a);
            copy(b.tile(place(earlier), col), tile_b);
            copy_wait();
            if earlier < turn {
                Product::<T, STEP>::execute(tile_a, tile_b, &mut sum);
                sync_threads();
            }
        }
        sum.for_each(|row, col, value| {
            tile_b.set(row, col, math::multiply_subtract(T::ONE, value, tile_b.get(row, col)))
        });
        let own = thread::rank();
        if own < STEP && (is_unit || row * STEP + own >= a.rows()) {
            tile_a.set(own, own, T::ONE);
        }
        sync_threads();
        match is_upper {
            true => Diagonal::<T, STEP, Upper>::execute(tile_a, tile_b),
            false => Diagonal::<T, STEP, Lower>::execute(tile_a, tile_b),
        }
        sync_threads();
        copy(tile_b, b.tile(row, col));
        sync_threads();
    }
}
