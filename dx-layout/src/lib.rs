//! Maps from matrix coordinates to offsets, and the calculator that packs them into shared memory.
//!
//! Everything is a `const fn` over plain structs, so it runs at compile time, on the host and in kernels.
//!
//! This crate is a part of `dx-gemm`. Only the items that `dx-gemm` re-exports are stable.
#![no_std]
#![forbid(unsafe_code)]

mod axis;
mod fractal;
mod layout;
mod overlap;
mod refusal;
mod storage;
mod swizzle;
mod text;
mod typed;

pub use axis::Axis;
pub use fractal::{Fractals, Steps};
pub use layout::{Layout, MAX_ALIGNMENT, MAX_VECTOR_BYTES, Order};
pub use refusal::{Refusal, RefusalKind, Value};
pub use storage::{SharedStorageCalc, make_shared_storage_calc, place};
pub use swizzle::Swizzle;
pub use text::Text;
pub use typed::{ColMajorTile, RowMajorTile, RuntimeLd, SubTile, TileLayout, Transposed};

/// `Ord::min` is not `const`.
#[inline]
pub const fn min(a: usize, b: usize) -> usize {
    if a < b { a } else { b }
}

/// `Ord::max` is not `const`.
#[inline]
pub const fn max(a: usize, b: usize) -> usize {
    if a > b { a } else { b }
}

/// The largest power of two, up to the power of two `cap`, that divides `value`.
#[inline]
pub const fn power_dividing(value: usize, cap: usize) -> usize {
    1 << (value | cap).trailing_zeros()
}
