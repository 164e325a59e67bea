use super::{Packed, Product, StoredA, StoredB, StoredC, problem, team_copy, team_wait};
use dx::prelude::*;

/// `out = repeats a b`, in the suggested layouts, with the barrier that a loop over K would have.
#[kernel(sm = Product::SM, block = Product::BLOCK_DIM, shared = Product::SUGGESTED_TILES_SIZE)]
pub fn in_registers(
    a: GlobalBatch<StoredA, Fixed<Packed<0>>>,
    b: GlobalBatch<StoredB, Fixed<Packed<1>>>,
    out: GlobalBatchMut<StoredC, Fixed<Packed<2>>>,
    repeats: u32,
    shared: SharedMemory,
) {
    let (tile_a, tile_b) = shared.suggested_tiles::<Product>();
    team_copy(a.at(problem()), tile_a);
    team_copy(b.at(problem()), tile_b);
    team_wait();
    let mut sum = Product::accumulator();
    for _ in 0..repeats {
        Product::execute(tile_a, tile_b, &mut sum);
        if Product::WARP_SCOPE { warp::sync_warp() } else { sync_threads() }
    }
    sum.store(out.at(problem()));
}
