//! What runs on the device. `build.rs` compiles this file once more for the GPU, with no `std`.

use dx::prelude::*;

pub type Product<const SM: u32> = Blas<(
    Size<128, 128, 64>,
    Precision<f16, f16, f32>,
    // The orders of A and B. Copies are fastest if the matrices have the same.
    Arrangement<RowMajor, RowMajor>,
    Sm<SM>,
)>;

/// `y = max(a b, 0)`, for any sizes.
#[kernel(sm = [75, 80, 90], block = Product::<SM>::BLOCK_DIM, shared = Product::<SM>::SUGGESTED_TILES_SIZE)]
pub fn linear_relu<const SM: u32>(
    a: Global<f16>,
    b: Global<f16>,
    y: GlobalMut<f32>,
    shared: SharedMemory,
) {
    assert_shapes(a, b, y);
    let (tile_a, tile_b) = shared.suggested_tiles::<Product<SM>>();
    let (row, col) = (block::idx_x(), block::idx_y());
    let mut sum = Product::<SM>::accumulator();
    for k in 0..a.cols().div_ceil(Product::<SM>::K) {
        // What lies beyond the edge reads as zero.
        copy(a.tile(row, k), tile_a);
        copy(b.tile(k, col), tile_b);
        copy_wait();
        Product::<SM>::execute(tile_a, tile_b, &mut sum);
        // The next step refills the tiles. Without this line, the CPU executor reports the race.
        sync_threads();
    }
    sum.map(|x| x.max(0.0)).store(y.tile(row, col));
}
