//! Types that carry a [`Layout`] to a tile in shared memory, so that its arithmetic folds at compile time.

use crate::{Layout, MAX_VECTOR_BYTES};
use core::marker::PhantomData;

/// A layout that is known at compile time. Implement it to use a layout of your own.
///
/// ```
/// # use dx_layout as dx;
/// use dx::{Layout, Swizzle, TileLayout};
///
/// struct Swizzled;
///
/// impl TileLayout for Swizzled {
///     const LAYOUT: Layout = Layout::row_major(64, 32).swizzled(Swizzle::new(2, 3, 3));
/// }
/// assert_eq!(Swizzled::LAYOUT.alignment(2), 512);
/// ```
pub trait TileLayout: 'static {
    /// The layout.
    const LAYOUT: Layout;
    /// Whether the tile carries a run-time leading dimension, which replaces the layout's.
    #[doc(hidden)]
    const RUNTIME_LD: bool = false;
}

/// The [`TileLayout`] of a row-major `ROWS` x `COLS` tile with no padding, aligned to 16 bytes.
pub struct RowMajorTile<const ROWS: usize, const COLS: usize>;

impl<const ROWS: usize, const COLS: usize> TileLayout for RowMajorTile<ROWS, COLS> {
    const LAYOUT: Layout = Layout::row_major(ROWS, COLS).aligned(MAX_VECTOR_BYTES);
}

/// The [`TileLayout`] of a column-major `ROWS` x `COLS` tile with no padding, aligned to 16 bytes.
pub struct ColMajorTile<const ROWS: usize, const COLS: usize>;

impl<const ROWS: usize, const COLS: usize> TileLayout for ColMajorTile<ROWS, COLS> {
    const LAYOUT: Layout = Layout::col_major(ROWS, COLS).aligned(MAX_VECTOR_BYTES);
}

/// The transpose of `L`.
pub struct Transposed<L>(PhantomData<L>);

impl<L: TileLayout> TileLayout for Transposed<L> {
    const LAYOUT: Layout = L::LAYOUT.transposed();
    const RUNTIME_LD: bool = L::RUNTIME_LD;
}

/// The layout of a `ROWS` x `COLS` sub-tile of `L`.
pub struct SubTile<L, const ROWS: usize, const COLS: usize>(PhantomData<L>);

impl<L: TileLayout, const ROWS: usize, const COLS: usize> TileLayout for SubTile<L, ROWS, COLS> {
    const LAYOUT: Layout = L::LAYOUT.sub_tile(ROWS, COLS);
    const RUNTIME_LD: bool = L::RUNTIME_LD;
}

/// The shape, order and alignment of `L`, with a leading dimension that is given at run time. A nested or swizzled `L`
/// is a compile error.
pub struct RuntimeLd<L>(PhantomData<L>);

impl<L: TileLayout> TileLayout for RuntimeLd<L> {
    // This placeholder allows every vector width, so that only the real leading dimension limits it.
    const LAYOUT: Layout = {
        assert!(L::LAYOUT.strides().is_some(), "a nested or swizzled layout has no run-time leading dimension");
        L::LAYOUT.with_ld(L::LAYOUT.extent(L::LAYOUT.order().inner_axis()).next_multiple_of(MAX_VECTOR_BYTES))
    };
    const RUNTIME_LD: bool = true;
}
