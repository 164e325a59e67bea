//! The kernels in the docs that no example has.

use dx::prelude::*;

pub type G = Blas<(Size<64, 64, 32>, Precision<f16, f16, f32>, BlockDim<128>, Sm<90>)>;

type Block = Roles<G, Ring<StageOf<G>, 4>>;

#[kernel(sm = 90, block = Block::BLOCK_DIM, shared = Block::SHARED_SIZE)]
pub fn one_tile(a: Source<f16, SuggestedA<G>>, b: Source<f16, SuggestedB<G>>, c: Output<f32>, shared: SharedMemory) {
    assert_shapes(a, b, c);
    let steps = a.cols().div_ceil(G::K);
    Block::run(
        shared,
        |ring| (0..steps).for_each(|k| ring.push((a.tile(0, k), b.tile(k, 0)))),
        |ring, consumers| {
            let mut sum = G::accumulator();
            ring.accumulate(steps, &mut sum);
            consumers.store(&sum, c.tile(0, 0));
        },
    )
}

type Stages<'k> = Multistage<'k, StageOf<G>, 3>;

#[kernel(sm = 90, block = G::BLOCK_DIM, shared = Stages::SHARED_SIZE)]
pub fn three_stages(a: Global<f16>, b: Global<f16>, c: GlobalMut<f32>, shared: SharedMemory) {
    let mut sum = G::accumulator();
    Stages::new(&shared).run(
        a.cols().div_ceil(G::K),
        |step, (tile_a, tile_b)| {
            copy(a.tile(0, step), tile_a);
            copy(b.tile(step, 0), tile_b);
        },
        |_, (tile_a, tile_b)| G::execute(tile_a, tile_b, &mut sum),
    );
    sum.store(c);
}

type S = Trsm<(Size<32, 8>, Precision<f64>, Upper, Warp, BlockDim<128>)>;

#[kernel(block = S::BLOCK_DIM, shared = S::SHARED_SIZE)]
pub fn solve(a: GlobalBatch<f64>, b: GlobalBatchMut<f64>, shared: SharedMemory) {
    let (tile_a, tile_b) = S::tiles(&shared);
    let system = block::idx_x() * S::SYSTEMS + S::system();
    if system < b.len() {
        S::copy(a.at(system), tile_a);
        S::copy(b.at(system), tile_b);
        S::copy_wait();
        S::execute(tile_a, tile_b);
        S::sync();
        S::copy(tile_b, b.at(system));
    }
}
