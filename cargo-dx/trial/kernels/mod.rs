//! A kernel for each API, and what they share.

mod description;
pub mod register_api;
pub mod shared_api;

pub use description::{Product, SOURCE};
use dx::prelude::*;

pub type StoredA = <Product as Descriptor>::StoredA;
pub type StoredB = <Product as Descriptor>::StoredB;
pub type StoredC = <Product as Descriptor>::StoredC;
pub type Sum = <Product as Descriptor>::C;

/// A, B and C in global memory.
pub const LAYOUTS: [Layout; 3] = [
    get_layout_gmem_a::<Product>().aligned(16),
    get_layout_gmem_b::<Product>().aligned(16),
    get_layout_gmem_c::<Product>().aligned(16),
];

/// One of [`LAYOUTS`] as a type.
pub struct Packed<const ROLE: usize>;

impl<const ROLE: usize> TileLayout for Packed<ROLE> {
    const LAYOUT: Layout = LAYOUTS[ROLE];
}

/// The product that this block, or this warp, computes.
fn problem() -> usize {
    if Product::WARP_SCOPE { block::idx_x() * warp::count() + warp::idx() } else { block::idx_x() }
}

/// By whoever computes one product.
fn team_copy<T: Element>(from: impl dx::Tile<Element = T>, to: impl dx::TileMut<Element = T>) {
    if Product::WARP_SCOPE { warp::copy(from, to) } else { copy(from, to) }
}

fn team_wait() {
    if Product::WARP_SCOPE { warp::copy_wait() } else { copy_wait() }
}
