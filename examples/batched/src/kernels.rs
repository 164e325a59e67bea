use dx::prelude::*;

/// Too small to keep a block busy, so each of a block's 8 warps takes a problem of its own.
pub type Product = Blas<(Size<8, 8, 8>, MaxAlignment, Warp, BlockDim<256>, Sm<75>)>;

/// `c[i] = a[i] b[i]`.
#[kernel(block = Product::BLOCK_DIM, shared = Product::SUGGESTED_TILES_SIZE)]
pub fn batched(
    a: GlobalBatch<f32, Fixed<PlainA<Product>>>,
    b: GlobalBatch<f32, Fixed<PlainB<Product>>>,
    c: GlobalBatchMut<f32, Fixed<PlainC<Product>>>,
    shared: SharedMemory,
) {
    let (tile_a, tile_b) = shared.suggested_tiles::<Product>();
    let problem = block::idx_x() * warp::count() + warp::idx();
    if problem < c.len() {
        warp::copy(a.at(problem), tile_a);
        warp::copy(b.at(problem), tile_b);
        warp::copy_wait();
        Product::execute_new(tile_a, tile_b).store(c.at(problem));
    }
}
