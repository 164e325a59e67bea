//! Parts of a `Source` or an `Output`, at bounds that a kernel works out.

use super::fill::{Fill, Multicast};
use super::mapped::{Output, OutputTile, Source, SourceTile};
use super::stage::{Slot, write_extent};
use crate::arch;
use crate::memory::copy::{self, Team};
use crate::sealed::Sealed;
use crate::view::access::{Access, Tile};
use crate::view::addressing::{Crop, MAX_EXTENT};
use crate::view::extent::Extent;
use crate::view::form::{Cropped, Form, Ordered, PlainForm};
use crate::view::global::{Global, GlobalMut};
use crate::view::part::clip;
use crate::view::shared::Shared;
use core::ops::RangeBounds;
use dx_core::Element;
use dx_layout::TileLayout;

/// A range of rows and columns of a [`Source`] or an [`Output`], as their method `submatrix` returns it.
///
/// Tiles are counted from the submatrix's first element. Beyond its edges, loads give zeros and stores write nothing,
/// even where the whole matrix has elements. TMA moves a tile that starts on a multiple of 16 bytes and touches no
/// element outside the submatrix. Other tiles are moved by ordinary copies.
pub struct Submatrix<M> {
    whole: M,
    start: [usize; 2],
    shape: [usize; 2],
}

/// A tile from a [`Submatrix`] of a [`Source`], or from `Source::tile_at`. It is a [`Fill`] for a slot of a ring.
pub struct SubmatrixTile<'k, T, L, F: Form> {
    pub(super) source: Source<'k, T, L, F>,
    /// Its first element, which may lie beyond the matrix.
    pub(super) start: [usize; 2],
    /// The most rows and columns to read, even where the matrix has more.
    pub(super) limit: [u32; 2],
}

crate::copyable!([M: Copy] Submatrix<M>);
crate::copyable!(['k, T, L, F: Form] SubmatrixTile<'k, T, L, F>);

impl<M: Copy> Submatrix<M> {
    /// The number of rows.
    #[inline]
    pub fn rows(self) -> usize {
        self.shape[0]
    }

    /// The number of columns.
    #[inline]
    pub fn cols(self) -> usize {
        self.shape[1]
    }

    /// Returns the given rows and columns of this submatrix. The ranges are clipped to its size.
    #[inline]
    #[must_use]
    pub fn submatrix(self, rows: impl RangeBounds<usize>, cols: impl RangeBounds<usize>) -> Self {
        let (rows, cols) = (clip(rows, self.rows()), clip(cols, self.cols()));
        Self { start: [self.start[0] + rows.0, self.start[1] + cols.0], shape: [rows.1, cols.1], ..self }
    }
}

macro_rules! submatrix {
    () => {
        /// Returns the given rows and columns of the matrix. The ranges are clipped to its size.
        #[inline]
        pub fn submatrix(self, rows: impl RangeBounds<usize>, cols: impl RangeBounds<usize>) -> Submatrix<Self> {
            Submatrix { whole: self, start: [0; 2], shape: [self.rows(), self.cols()] }.submatrix(rows, cols)
        }
    };
}

impl<'k, T: Element, L: TileLayout, F: PlainForm> Source<'k, T, L, F> {
    submatrix!();

    /// Returns the tile whose first element is (`row`, `col`). It is like [`Self::tile`], but counts in elements.
    #[inline]
    pub fn tile_at(self, row: usize, col: usize) -> SubmatrixTile<'k, T, L, F> {
        SubmatrixTile { source: self, start: [row, col], limit: Shared::<T, L>::SHAPE }
    }
}

impl<'k, T: Element, O: Ordered + PlainForm> Output<'k, T, O> {
    submatrix!();

    /// Returns the tile whose first element is (`row`, `col`). It is like [`Self::tile`], but counts in elements.
    #[inline]
    pub fn tile_at(self, row: usize, col: usize) -> OutputTile<'k, T, Cropped<O>> {
        self.submatrix(row.., col..).tile(0, 0)
    }
}

impl<'k, T: Element, L: TileLayout, F: PlainForm> Submatrix<Source<'k, T, L, F>> {
    /// Returns the tile at (`row`, `col`), counted in tiles of `L`.
    #[inline]
    pub fn tile(self, row: usize, col: usize) -> SubmatrixTile<'k, T, L, F> {
        let [rows, cols] = Shared::<T, L>::SHAPE;
        self.tile_at(row.saturating_mul(rows as usize), col.saturating_mul(cols as usize))
    }

    /// Returns the tile whose first element is (`row`, `col`).
    #[inline]
    pub fn tile_at(self, row: usize, col: usize) -> SubmatrixTile<'k, T, L, F> {
        let Self { whole, start, shape } = self.submatrix(row.., col..);
        SubmatrixTile { source: whole, start, limit: Extent::within(Shared::<T, L>::SHAPE, shape).len }
    }

    /// Returns the submatrix as a [`Global`], for ordinary reads.
    #[inline]
    pub fn view(self) -> Global<'k, T, F::Part> {
        // SAFETY: `start` and `shape` were clipped to the matrix.
        unsafe { self.whole.view().part(self.start, self.shape) }
    }
}

impl<'k, T: Element, O: Ordered + PlainForm> Submatrix<Output<'k, T, O>> {
    /// Returns the tile at (`row`, `col`), counted in tiles of the accumulator that is stored to it.
    #[inline]
    pub fn tile(self, row: usize, col: usize) -> OutputTile<'k, T, Cropped<O>> {
        let (whole, [top, left]) = (self.whole.0.first(), self.start);
        let ends_early = [top + self.rows() < whole.rows(), left + self.cols() < whole.cols()];
        // The origin is used only with a tensor map, and then it fits in 32 bits.
        let crop = Crop { origin: [top as u32, left as u32], ends_early };
        // SAFETY: `start` and `shape` were clipped to the matrix, and `Cropped<O>` promises only its order.
        let part = unsafe { whole.part::<Cropped<O>>(self.start, self.shape).with_addressing(crop) };
        Output(self.whole.0.with_first(part)).tile(row, col)
    }

    /// Returns the tile whose first element is (`row`, `col`).
    #[inline]
    pub fn tile_at(self, row: usize, col: usize) -> OutputTile<'k, T, Cropped<O>> {
        self.submatrix(row.., col..).tile(0, 0)
    }

    /// Returns the submatrix as a [`GlobalMut`], for ordinary reads and writes.
    #[inline]
    pub fn view(self) -> GlobalMut<'k, T, O::Part> {
        // SAFETY: `start` and `shape` were clipped to the matrix.
        unsafe { self.whole.view().part(self.start, self.shape) }
    }
}

impl<T: Element, L: TileLayout, F: PlainForm> SubmatrixTile<'_, T, L, F> {
    /// The tile's start as coordinates of a tensor map, clamped beyond any matrix. The producer needs it in every step,
    /// and has neither the time nor the registers for 64-bit arithmetic.
    #[inline]
    fn origin(self) -> [u32; 2] {
        self.start.map(|start| start.min(MAX_EXTENT / size_of::<T>().div_ceil(8)) as u32)
    }

    #[inline]
    pub(super) fn is_mapped(self) -> bool {
        let (origin, limit, shape) = (self.origin(), self.limit, Shared::<T, L>::SHAPE);
        let ends_early =
            [origin[0] + limit[0] < self.source.rows() as u32, origin[1] + limit[1] < self.source.cols() as u32];
        let (order, overhangs) = (const { L::LAYOUT.order() }, [limit[0] < shape[0], limit[1] < shape[1]]);
        self.source.0.map().is_some() & Crop { origin, ends_early }.suits::<T>(order, overhangs)
    }

    /// # Safety
    /// `is_mapped` must hold, `address` must point to an empty tile of this layout, and `barrier` to its mbarrier.
    #[inline]
    pub(super) unsafe fn fetch(self, address: u32, barrier: u32) {
        self.source.for_each_box(self.origin(), 0, |offset, at| {
            // SAFETY: the map exists, and each of its boxes lands inside the empty tile.
            unsafe { arch::tma_load(address + offset, self.source.0.map, at, barrier, None) }
        });
    }

    /// Returns the same elements as a tile of a global matrix, for ordinary copies.
    #[inline]
    pub(super) fn plain(self) -> impl Tile<Element = T> {
        let [row, col] = self.start.map(|start| arch::here(start as u64) as usize);
        self.source.view().tile_at(row, col).clipped(self.limit)
    }

    #[inline]
    pub(super) fn extent(self) -> [u32; 2] {
        self.plain().access(Shared::<T, L>::SHAPE).extent()
    }

    #[inline]
    pub(super) fn clipped(self, [rows, cols]: [u32; 2]) -> Self {
        Self { limit: [self.limit[0].min(rows), self.limit[1].min(cols)], ..self }
    }
}

impl<T, L, F: Form> Sealed for SubmatrixTile<'_, T, L, F> {}

impl<T: Element, L: TileLayout, F: PlainForm, Any: Form> Fill<Slot<T, L, Any>> for SubmatrixTile<'_, T, L, F> {
    const CAN_CLIP: bool = true;

    #[inline]
    fn within(self, extent: [u32; 2]) -> Self {
        self.clipped(extent)
    }

    #[inline]
    unsafe fn write_extents(&self, extents: u32) {
        let [rows, cols] = self.extent();
        // SAFETY: `extents` is reserved for this slot.
        unsafe { write_extent(extents, [rows as usize, cols as usize, 0, 0]) };
    }

    #[inline]
    unsafe fn copy(&self, address: u32, team: Team) -> bool {
        if !self.is_mapped() {
            copy::in_few_registers(team.here(), self.plain(), Shared::<T, L>::at_address(address));
        }
        !self.is_mapped()
    }

    #[inline]
    fn bulk_bytes(&self) -> u32 {
        if self.is_mapped() { Multicast::<T, L, F>::BULK_BYTES } else { 0 }
    }

    #[inline]
    unsafe fn start_bulk(&self, address: u32, barrier: u32) {
        if self.is_mapped() && arch::elect() {
            // SAFETY: the tile is mapped, the slot is empty, and `barrier` is its mbarrier.
            unsafe { self.fetch(address, barrier) };
        }
    }
}

impl<'k, T: Element, L: TileLayout, F: PlainForm> From<SourceTile<'k, T, L, F>> for SubmatrixTile<'k, T, L, F> {
    #[inline]
    fn from(SourceTile { source, index: [row, col], limit }: SourceTile<'k, T, L, F>) -> Self {
        let [rows, cols] = Shared::<T, L>::SHAPE;
        source.tile_at(row.saturating_mul(rows as usize), col.saturating_mul(cols as usize)).clipped(limit)
    }
}
