use super::{Packed, Product, StoredA, StoredB, StoredC, Sum, problem, team_copy, team_wait};
use dx::prelude::*;

/// `out = alpha a b + beta c`, in plain layouts.
#[kernel(sm = Product::SM, block = Product::BLOCK_DIM, shared = get_shared_storage_size::<Product>())]
pub fn in_shared_memory(
    alpha: Sum,
    a: GlobalBatch<StoredA, Fixed<Packed<0>>>,
    b: GlobalBatch<StoredB, Fixed<Packed<1>>>,
    beta: Sum,
    c: GlobalBatch<StoredC, Fixed<Packed<2>>>,
    out: GlobalBatchMut<StoredC, Fixed<Packed<2>>>,
    shared: SharedMemory,
) {
    let (tile_a, tile_b, tile_c) = shared.slice_shared_memory::<Product>();
    team_copy(a.at(problem()), tile_a);
    team_copy(b.at(problem()), tile_b);
    team_copy(c.at(problem()), tile_c);
    team_wait();
    Product::execute_shared(alpha, tile_a, tile_b, beta, tile_c);
    team_wait();
    team_copy(tile_c, out.at(problem()));
}
