//! The interface through which copies and accumulators access a tile, in either global or shared memory.

use super::extent::{Extent, Extents};
use crate::arch::registers::Vector;
use crate::arch::{self, Address, UntypedTile};
use core::marker::PhantomData;
use dx_core::Element;
use dx_layout::{Layout, Order};

/// Keeps a view from outliving its kernel or moving to another thread. `T` is invariant, because a subtype may have
/// another layout.
pub(crate) type InKernel<'k, T> = PhantomData<(&'k (), *mut T)>;

/// A tile that can be read: a [`Shared`](crate::Shared), a tile of a global matrix, or a whole global matrix.
///
/// A global tile takes its shape from what it is copied to or from. What lies beyond the matrix reads as zero, and
/// is not written.
#[diagnostic::on_unimplemented(message = "`{Self}` is not a tile: pass a `Shared`, or `matrix.tile(row, col)`")]
pub trait Tile: Copy + crate::sealed::Sealed {
    /// The type of the tile's elements.
    type Element: Element;
    #[doc(hidden)]
    type Access: Access<Element = Self::Element>;
    #[doc(hidden)]
    #[track_caller]
    fn access(self, shape: [u32; 2]) -> Self::Access;

    /// Whether [`Self::clipped`] has an effect.
    #[doc(hidden)]
    const CAN_CLIP: bool = false;

    /// The same tile of a global matrix, but with every element beyond `extent` treated as outside the matrix.
    #[doc(hidden)]
    #[inline]
    fn clipped(self, _extent: [u32; 2]) -> Self {
        self
    }
}

/// A [`Tile`] that can be written.
#[diagnostic::on_unimplemented(
    message = "this cannot be written: pass a `Shared`, a `GlobalMut`, or a tile of a `GlobalMut`",
    label = "not a writable tile (a `Global` is read-only)"
)]
pub trait TileMut: Tile {}

/// Where a tile starts in a global matrix, before the tile's shape is known.
#[derive(Clone, Copy)]
pub struct TileStart {
    index: [usize; 2],
    counts_tiles: bool,
    limit: [u32; 2],
}

impl TileStart {
    #[inline]
    pub fn in_tiles(row: usize, col: usize) -> Self {
        Self { index: [row, col], counts_tiles: true, limit: [u32::MAX; 2] }
    }

    #[inline]
    pub fn in_elements(row: usize, col: usize) -> Self {
        Self { counts_tiles: false, ..Self::in_tiles(row, col) }
    }

    #[inline]
    pub fn clipped(self, limit: [u32; 2]) -> Self {
        Self { limit, ..self }
    }

    /// The first row, or column, of a tile of this shape.
    #[inline]
    pub fn along(self, axis: usize, shape: [u32; 2]) -> usize {
        self.index[axis].saturating_mul(if self.counts_tiles { shape[axis] as usize } else { 1 })
    }

    /// How many of the tile's rows, or columns, lie inside a matrix that has `length` of them.
    #[inline]
    pub fn extent(self, axis: usize, shape: [u32; 2], length: usize) -> u32 {
        length.saturating_sub(self.along(axis, shape)).min(shape[axis].min(self.limit[axis]) as usize) as u32
    }
}

/// A position `[row, col]`, as the sum of a term that differs between threads and a compile-time constant.
#[derive(Clone, Copy)]
pub struct At {
    pub thread: [u32; 2],
    pub fixed: [u32; 2],
}

impl At {
    #[inline]
    pub fn along(self, axis: usize) -> u32 {
        self.thread[axis] + self.fixed[axis]
    }

    #[inline]
    pub fn moved(self, axis: usize, by: u32) -> Self {
        let [row, col] = self.fixed;
        Self { fixed: if axis == 0 { [row + by, col] } else { [row, col + by] }, ..self }
    }
}

/// Returns `[row, col]`, given the coordinate `along` the `axis` and the coordinate `across` it.
#[inline]
pub fn oriented(axis: usize, along: u32, across: u32) -> [u32; 2] {
    if axis == 0 { [along, across] } else { [across, along] }
}

/// Adjacent elements along an axis, of at most 16 bytes in all.
#[derive(Clone, Copy)]
pub struct Run {
    pub at: At,
    pub axis: usize,
    pub length: u32,
    /// Whether the tile allows one vector access for the whole run.
    pub as_vector: bool,
    /// Whether all elements are known to be in bounds.
    pub inside: bool,
}

/// Marks a missing row in a gather. Gathers use vectors only if every row number of the matrix is below this.
pub const MISSING_ROW: u32 = u32::MAX;

/// A tile whose shape is known. An element of it *exists* if it lies inside the matrix.
pub trait Access: Copy {
    type Element: Element;
    /// The layout of a shared tile, or `None` for a global one.
    const LAYOUT: Option<Layout>;
    /// Whether `order` is known at compile time.
    const HAS_FIXED_ORDER: bool = true;
    /// The layout of the whole matrix, if it is known and has no gap between its lines.
    const PACKED: Option<Layout>;

    /// Whether addresses are so costly that adjacent elements must share terms. Branches would prevent that sharing.
    const HAS_COSTLY_ADDRESSES: bool = false;

    /// Whether rows are looked up by index. If so, any row may be missing, even within the extent.
    const IS_GATHERED: bool = false;

    fn order(&self) -> Order;
    /// Whether one vector access can take `length` elements along `axis`, starting at any multiple of `length`.
    fn allows(&self, axis: usize, length: u32) -> bool;
    /// The numbers of rows and columns that exist.
    fn extent(&self) -> [u32; 2];
    fn address(&self, at: At) -> Address;

    /// The row number to pass to [`Self::address_in`], or `None` if the tile's `row` does not exist.
    #[inline]
    fn find_row(&self, row: u32) -> Option<usize> {
        (row < self.extent()[0]).then_some(row as usize)
    }

    /// The address of column `thread + fixed`, in a row that [`Self::find_row`] returned.
    #[inline]
    fn address_in(&self, row: usize, thread: u32, fixed: u32) -> Address {
        self.address(At { thread: [row as u32, thread], fixed: [0, fixed] })
    }

    /// A cheaper `address_in` for a tile that allows vectors, whose row numbers fit in 32 bits.
    #[inline]
    fn vector_address_in(&self, row: u32, thread: u32, fixed: u32) -> Address {
        self.address_in(row as usize, thread, fixed)
    }

    /// The same access, but LLVM cannot hoist its address arithmetic above this point. See [`arch::here`].
    #[inline]
    fn here(&self) -> Self {
        *self
    }

    /// The rows and columns that are not padding, as far as the kernel knows.
    #[inline]
    fn carried(&self) -> Extent {
        Extent::known(self.extent())
    }

    /// A shared tile, for the CPU executor.
    #[inline]
    fn untyped(&self) -> Option<UntypedTile> {
        None
    }

    /// An extent that the tile carries is trusted. If it has none, the CPU executor traces how the tile was filled.
    #[inline]
    fn extents(&self) -> Extents {
        let mut extents = Extents::both(self.carried());
        if const { arch::IS_EMULATED }
            && !extents.carried.is_known(0)
            && let Some(len) = self.untyped().and_then(|tile| tile.traced_extent())
        {
            extents.traced = Extent::known(len);
        }
        extents
    }

    /// How many of the run's elements exist.
    #[inline]
    fn present(&self, run: Run) -> u32 {
        // Comparing the room beyond the thread's origin with constants means that no coordinate needs a register.
        let (extent, At { thread, fixed }) = (self.extent(), run.at);
        let left = |axis: usize| arch::opaque(extent[axis].saturating_sub(thread[axis]));
        match () {
            () if Self::IS_GATHERED && self.find_row(run.at.along(0)).is_none() => 0,
            () if run.inside => run.length,
            () if run.length == 1 => u32::from((fixed[0] < left(0)) & (fixed[1] < left(1))),
            () if fixed[1 - run.axis] >= left(1 - run.axis) => 0,
            () => left(run.axis).saturating_sub(fixed[run.axis]).min(run.length),
        }
    }

    /// # Safety
    /// `run.as_vector` and `run.inside` may be set only if they are true of this tile.
    #[inline]
    unsafe fn read(&self, run: Run) -> Vector {
        let (present, mut values) = (self.present(run), Vector::ZERO);
        if Self::HAS_COSTLY_ADDRESSES && run.length == 1 && !run.inside {
            // SAFETY: the load is predicated on the element being in bounds.
            return Vector::of(unsafe { arch::load_if::<Self::Element>(present == 1, self.address(run.at)) });
        }
        if run.as_vector && present == run.length {
            // SAFETY: all elements are in bounds, and the tile allows the vector access.
            return unsafe { arch::load::<Self::Element>(self.address(run.at), run.length) };
        }
        for index in 0..run.length {
            if index < present {
                // SAFETY: the first `present` elements are in bounds.
                let one = unsafe { arch::load::<Self::Element>(self.address(run.at.moved(run.axis, index)), 1) };
                values.set::<Self::Element>(index, one.get(0));
            }
        }
        values
    }

    /// # Safety
    /// As for `read`, and the tile must be writable.
    #[inline]
    unsafe fn write(&self, run: Run, values: Vector) {
        let present = self.present(run);
        if Self::HAS_COSTLY_ADDRESSES && run.length == 1 && !run.inside {
            // SAFETY: the store is predicated on the element being in bounds.
            return unsafe { arch::store_if::<Self::Element>(present == 1, self.address(run.at), values.get(0)) };
        }
        if run.as_vector && present == run.length {
            // SAFETY: all elements are in bounds, and the tile allows the vector access.
            return unsafe { arch::store::<Self::Element>(self.address(run.at), run.length, values) };
        }
        for index in 0..run.length {
            if index < present {
                // SAFETY: the first `present` elements are in bounds.
                unsafe { arch::set::<Self::Element>(self.address(run.at.moved(run.axis, index)), values.get(index)) };
            }
        }
    }
}

pub const fn if_packed(layout: Layout) -> Option<Layout> {
    let inner = layout.order().inner_axis();
    match layout.strides() {
        Some(strides) if strides[inner] == 1 && strides[1 - inner] == layout.extent(inner) => Some(layout),
        _ => None,
    }
}

/// The longest vector along `axis` that a tile of type `W` can ever allow, and whose length divides `extent`.
pub const fn longest_run<W: Access>(axis: usize, extent: usize) -> u32 {
    let size = size_of::<W::Element>();
    let longest = match W::LAYOUT {
        Some(layout) => layout.vector_length(axis, size),
        None => dx_layout::MAX_VECTOR_BYTES / size,
    };
    dx_layout::power_dividing(extent, longest) as u32
}
