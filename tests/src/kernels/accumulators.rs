//! What can be done with an accumulator, on each kind of tiling.

use dx::prelude::*;

pub type ByFma = Blas<(Size<21, 12, 4>, Arrangement<ColMajor, RowMajor>, MaxAlignment, BlockDim<7, 10>, Sm<75>)>;
pub type ByMma = Blas<(Size<37, 22, 4>, Precision<f16, f16, f32>, BlockDim<96>, Sm<80>)>;
pub type ByWgmma = Blas<(Size<64, 24, 16>, Precision<f16, f16, f32>, MaxAlignment, BlockDim<160>, Sm<90>)>;

#[kernel(sm = G::SM, block = G::BLOCK_DIM, shared = 8192, instances = [<ByFma>, <ByMma>, <ByWgmma>])]
pub fn operations<G: Gemm<C = f32>>(
    x: Global<f16>,
    owners: GlobalMut<u32>,
    out: GlobalBatchMut<f32>,
    narrow: GlobalMut<bf16>,
    shared: SharedMemory,
) {
    let (mut sum, mut other) = (G::accumulator(), G::accumulator());
    sum.load(x);
    sum.for_each(|row, col, _| {
        owners.atomic(row, col).fetch_add(1);
    });
    let numbered = sum.map_indexed(|row, col, _| (100 * row + col) as f32);
    sum.axpby(2.0, -0.5, &numbered).store(out.at(0));
    sum.axpby(3.0, 0.0, &sum.map(|_| f32::NAN)).store(out.at(1));
    sum.convert::<bf16>().store(narrow);

    let tile = shared.tile::<f32, SuggestedC<G>>();
    sum.store(tile);
    sync_threads();
    other.load(tile);
    other.store(out.at(2));
    other.clear();
    other.store(out.at(3));
}
