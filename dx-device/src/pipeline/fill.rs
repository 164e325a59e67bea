//! The ways in which a producer fills a stage: by TMA, by copies, or with what a closure computes.

use super::mapped::{Mapped, Source, SourceTile};
use super::stage::{Slot, Stage, write_extent};
use crate::arch::registers::Vector;
use crate::arch::{self, Coordinates};
use crate::memory::copy::{self, Team};
use crate::sealed::Sealed;
use crate::view::access::{Access, At, Run, Tile, longest_run, oriented};
use crate::view::form::Form;
use crate::view::shared::Shared;
use dx_core::{Element, TensorBox};
use dx_layout::{TileLayout, Transposed};

/// What a producer can put into the stage `S`.
///
/// | for | a fill | it arrives by |
/// | --- | --- | --- |
/// | a [`Slot`] | `source.tile(row, col)` of a [`Source`](super::Source) | TMA if possible, or else copies |
/// | | `source.tile_at(row, col)`, or a tile of a [`Submatrix`](super::Submatrix) | the same |
/// | | [`fill_with_tiles`](super::fill_with_tiles) of smaller tiles | the same, for each |
/// | | any [`Tile`], such as one of a global matrix or of its gathered rows | copies |
/// | | [`fill_transposed`] of such a tile | the same |
/// | | [`fill_with`] a closure | the producer's threads, which call it |
/// | a pair of stages | a pair of fills | |
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot fill a `{S}`: pass a tile of a `Source` or a matrix of its type, or `fill_with` a closure that returns that type, for each slot"
)]
pub trait Fill<S: Stage>: Sealed + Sized {
    // Whole warps make each of these calls.

    /// Whether [`Self::within`] takes effect, so that the slot gets zeros beyond the given extent.
    #[doc(hidden)]
    const CAN_CLIP: bool = false;

    /// Limits the fill to this many rows and columns. By default it does nothing.
    #[doc(hidden)]
    #[inline]
    fn within(self, _: [u32; 2]) -> Self {
        self
    }

    /// # Safety
    /// `extents` must be the shared address that is reserved for the extents of an `S`.
    #[doc(hidden)]
    unsafe fn write_extents(&self, extents: u32);

    /// Fills the slots that TMA does not fetch, and returns whether there were any.
    ///
    /// # Safety
    /// `address` must point to an empty stage of type `S`, and the thread must be in the `team` that fills it.
    #[doc(hidden)]
    unsafe fn copy(&self, address: u32, team: Team) -> bool;

    /// The bytes that TMA will write to the stage, which its mbarrier must expect.
    #[doc(hidden)]
    #[inline]
    fn bulk_bytes(&self) -> u32 {
        0
    }

    /// # Safety
    /// `address` must point to an empty stage of type `S`, and `barrier` to that stage's "full" mbarrier.
    #[doc(hidden)]
    #[inline]
    unsafe fn start_bulk(&self, _address: u32, _barrier: u32) {}
}

/// The blocks of a cluster that share a tile by multicast. The tensor map's box covers one block's share of its lines.
#[derive(Clone, Copy)]
pub struct Audience {
    /// The base-2 logarithm of the number of blocks.
    pub(super) bits: u32,
    /// This block's number among them.
    pub(super) own: u32,
    /// The multicast mask. With `None`, the blocks work on unrelated tiles, and each fetches all shares for itself.
    pub(super) members: Option<u16>,
}

impl Audience {
    pub(super) const ALONE: Self = Self { bits: 0, own: 0, members: Some(0) };
}

/// A tile of a source. Each block of the audience fetches its share of the lines, and multicasts it to all of them.
pub struct Multicast<'k, T, L, F: Form> {
    pub(super) tile: SourceTile<'k, T, L, F>,
    pub(super) audience: Audience,
}

impl<T: Element, L: TileLayout, F: Form> Multicast<'_, T, L, F> {
    const BOXES: Option<TensorBox> = TensorBox::of(&L::LAYOUT, size_of::<T>());

    pub(super) const BULK_BYTES: u32 = match Self::BOXES {
        Some(boxes) => (boxes.count * boxes.lines * boxes.width * size_of::<T>()) as u32,
        None => 0,
    };

    /// # Safety
    /// The conditions of [`Fill::start_bulk`] apply, and the source must have a tensor map made for this audience.
    #[inline]
    pub(super) unsafe fn fetch(&self, address: u32, barrier: u32) {
        let Audience { bits, own, members } = self.audience;
        // SAFETY: the map exists, and each of its boxes lands inside the empty stage.
        let load = |offset, at, members| unsafe { arch::tma_load(address + offset, self.map(), at, barrier, members) };
        let fetch = |part, members| self.for_each_box(part, |offset, at| load(offset, at, members));
        match members {
            Some(members) => fetch(own, (bits > 0).then_some(members)),
            None => (0..1 << bits).for_each(|part| fetch(part, None)),
        }
    }

    /// Brings this block's lines into L2.
    ///
    /// # Safety
    /// The source must have a tensor map.
    #[inline]
    pub(super) unsafe fn prefetch(&self) {
        // SAFETY: the caller guarantees that the map exists.
        self.for_each_box(self.audience.own, |_, at| unsafe { arch::tma_prefetch(self.map(), at) });
    }

    #[inline]
    fn map(&self) -> u32 {
        self.tile.source.0.map
    }

    /// Visits the boxes of one block's share of the lines, each with its byte offset in the slot and its coordinates.
    #[inline]
    fn for_each_box(&self, part: u32, visit: impl Fn(u32, Coordinates)) {
        let Some(boxes) = Self::BOXES else { return };
        let SourceTile { source, index, .. } = self.tile;
        let start = |axis: usize| Mapped::<T, F, false>::start(index[axis], Shared::<T, L>::SHAPE[axis] as usize);
        source.for_each_box([start(0), start(1)], (part * boxes.lines as u32) >> self.audience.bits, visit);
    }
}

impl<T: Element, L: TileLayout, F: Form> Source<'_, T, L, F> {
    /// Visits the offset and coordinates of each box of the tile at element `start`, from line `first_line` on.
    #[inline]
    pub(super) fn for_each_box(self, start: [u32; 2], first_line: u32, visit: impl Fn(u32, Coordinates)) {
        let Some(boxes) = Multicast::<T, L, F>::BOXES else { return };
        for index in 0..boxes.count {
            let offset = (first_line * boxes.width as u32 + (index * boxes.stride) as u32) * size_of::<T>() as u32;
            visit(offset, self.0.coordinates(&boxes, index, first_line, start));
        }
    }
}

impl<T, L, F: Form> Sealed for Multicast<'_, T, L, F> {}

impl<T: Element, L: TileLayout, F: Form> Fill<Slot<T, L, F>> for Multicast<'_, T, L, F> {
    #[inline]
    unsafe fn write_extents(&self, extents: u32) {
        // SAFETY: `extents` is reserved for this slot.
        unsafe { self.tile.write_extents(extents) }
    }

    #[inline]
    unsafe fn copy(&self, address: u32, team: Team) -> bool {
        // SAFETY: the slot is empty, and the thread is in `team`.
        unsafe { self.tile.copy(address, team) }
    }

    #[inline]
    fn bulk_bytes(&self) -> u32 {
        self.tile.bulk_bytes()
    }

    #[inline]
    unsafe fn start_bulk(&self, address: u32, barrier: u32) {
        if self.tile.is_mapped() && arch::elect() {
            // SAFETY: the slot is empty, `barrier` is its mbarrier, and the host made the map for this audience.
            unsafe { self.fetch(address, barrier) };
        }
    }
}

impl<T: Element, L: TileLayout, F: Form> SourceTile<'_, T, L, F> {
    /// Whether TMA can fetch the tile. It writes zeros only beyond the edge of the source.
    #[inline]
    fn is_mapped(&self) -> bool {
        let ends_early = |axis: usize, length: usize| {
            let (side, limit) = (Shared::<T, L>::SHAPE[axis] as usize, self.limit[axis] as usize);
            limit < side && limit < length.saturating_sub(self.index[axis].saturating_mul(side))
        };
        self.source.0.map().is_some() && !ends_early(0, self.source.rows()) && !ends_early(1, self.source.cols())
    }
}

impl<T, L, F: Form> Sealed for SourceTile<'_, T, L, F> {}

impl<T: Element, L: TileLayout, F: Form> Fill<Slot<T, L, F>> for SourceTile<'_, T, L, F> {
    const CAN_CLIP: bool = true;

    #[inline]
    fn within(self, limit: [u32; 2]) -> Self {
        Self { limit, ..self }
    }

    #[inline]
    unsafe fn write_extents(&self, extents: u32) {
        // SAFETY: `extents` is reserved for this slot.
        unsafe { write_extent(extents, [self.source.rows(), self.source.cols(), self.index[0], self.index[1]]) };
    }

    #[inline]
    unsafe fn copy(&self, address: u32, team: Team) -> bool {
        let is_needed = !self.is_mapped();
        if is_needed {
            let (team, to) = (team.here(), Shared::<T, L>::at_address(address));
            copy::in_few_registers(team, self.source.view().tile(self.index[0], self.index[1]).clipped(self.limit), to);
        }
        is_needed
    }

    #[inline]
    fn bulk_bytes(&self) -> u32 {
        if self.is_mapped() { Multicast::<T, L, F>::BULK_BYTES } else { 0 }
    }

    #[inline]
    unsafe fn start_bulk(&self, address: u32, barrier: u32) {
        // SAFETY: the slot is empty, and `barrier` is its mbarrier.
        unsafe { Multicast { tile: *self, audience: Audience::ALONE }.start_bulk(address, barrier) };
    }
}

impl<From: Tile, L: TileLayout, F: Form> Fill<Slot<From::Element, L, F>> for From {
    const CAN_CLIP: bool = From::CAN_CLIP;

    #[inline]
    fn within(self, extent: [u32; 2]) -> Self {
        self.clipped(extent)
    }

    #[inline]
    unsafe fn write_extents(&self, extents: u32) {
        let [rows, cols] = self.access(Shared::<From::Element, L>::SHAPE).carried().len;
        // SAFETY: `extents` is reserved for this slot.
        unsafe { write_extent(extents, [rows as usize, cols as usize, 0, 0]) };
    }

    #[inline]
    unsafe fn copy(&self, address: u32, team: Team) -> bool {
        copy::in_few_registers(team.here(), *self, Shared::<From::Element, L>::at_address(address));
        true
    }
}

/// What [`fill_with`] returns.
pub struct FillWith<C> {
    closure: C,
    extent: [u32; 2],
}

/// Returns a [`Fill`] that sets each element of a slot to `closure(row, col)`. The coordinates are relative to the
/// tile.
///
/// The producer's threads call the closure. For an operand of a pipeline, it is not called beyond the edge of that
/// operand, where the slot gets zeros. [`OpenPipeline::with_a`](super::OpenPipeline::with_a) has an example.
#[inline]
pub fn fill_with<T: Element, C: Fn(usize, usize) -> T>(closure: C) -> FillWith<C> {
    FillWith { closure, extent: [u32::MAX; 2] }
}

impl<C> Sealed for FillWith<C> {}

impl<T: Element, L: TileLayout, F: Form, C: Fn(usize, usize) -> T> Fill<Slot<T, L, F>> for FillWith<C> {
    const CAN_CLIP: bool = true;

    #[inline]
    fn within(self, extent: [u32; 2]) -> Self {
        Self { extent, ..self }
    }

    #[inline]
    unsafe fn write_extents(&self, extents: u32) {
        // SAFETY: `extents` is reserved for this slot.
        unsafe { write_extent(extents, [self.extent[0] as usize, self.extent[1] as usize, 0, 0]) };
    }

    #[inline]
    unsafe fn copy(&self, address: u32, team: Team) -> bool {
        let (axis, length) = const {
            let axis = L::LAYOUT.order().inner_axis();
            (axis, longest_run::<Shared<T, L>>(axis, L::LAYOUT.extent(axis)))
        };
        let (tile, shape) = (Shared::<T, L>::at_address(address), Shared::<T, L>::SHAPE);
        let per_line = shape[axis] / length;
        let (mut run, end) = (team.here().rank, arch::opaque(per_line * shape[1 - axis]));
        while run < end {
            arch::keep_rolled();
            let at = At { thread: oriented(axis, run % per_line * length, run / per_line), fixed: [0; 2] };
            let mut values = Vector::ZERO;
            for index in 0..length {
                let element = at.moved(axis, index);
                if element.along(0) < self.extent[0] && element.along(1) < self.extent[1] {
                    values.set(index, (self.closure)(element.along(0) as usize, element.along(1) as usize));
                }
            }
            // SAFETY: the layout allows runs of this length, and this one lies inside the slot.
            unsafe { tile.write(Run { at, axis, length, as_vector: true, inside: true }, values) };
            run += team.size;
        }
        true
    }
}

/// What [`fill_transposed`] returns.
pub struct FillTransposed<From>(From);

/// Returns a [`Fill`] that puts the transpose of `tile` into a slot. Given a tile of gathered rows, it gathers the
/// columns of B, such as the tokens of a product with packed weights.
#[inline]
pub fn fill_transposed<From: Tile>(tile: From) -> FillTransposed<From> {
    FillTransposed(tile)
}

impl<From> Sealed for FillTransposed<From> {}

impl<From: Tile, L: TileLayout, F: Form> Fill<Slot<From::Element, L, F>> for FillTransposed<From> {
    const CAN_CLIP: bool = From::CAN_CLIP;

    #[inline]
    fn within(self, [rows, cols]: [u32; 2]) -> Self {
        Self(self.0.clipped([cols, rows]))
    }

    #[inline]
    unsafe fn write_extents(&self, extents: u32) {
        let [cols, rows] = self.0.access(Shared::<From::Element, Transposed<L>>::SHAPE).carried().len;
        // SAFETY: `extents` is reserved for this slot.
        unsafe { write_extent(extents, [rows as usize, cols as usize, 0, 0]) };
    }

    #[inline]
    unsafe fn copy(&self, address: u32, team: Team) -> bool {
        copy::in_few_registers(team.here(), self.0, Shared::<From::Element, L>::at_address(address).transposed());
        true
    }
}

impl<First: Stage, Second: Stage, A: Fill<First>, B: Fill<Second>> Fill<(First, Second)> for (A, B) {
    #[inline]
    unsafe fn write_extents(&self, extents: u32) {
        // SAFETY: `extents` has room for both stages' extents, one after the other.
        unsafe {
            self.0.write_extents(extents);
            self.1.write_extents(extents + First::EXTENT_BYTES);
        }
    }

    #[inline]
    unsafe fn copy(&self, address: u32, team: Team) -> bool {
        // SAFETY: both stages are empty, and the second follows the first.
        unsafe { self.0.copy(address, team) | self.1.copy(address + First::BYTES as u32, team) }
    }

    #[inline]
    fn bulk_bytes(&self) -> u32 {
        self.0.bulk_bytes() + self.1.bulk_bytes()
    }

    #[inline]
    unsafe fn start_bulk(&self, address: u32, barrier: u32) {
        // SAFETY: both stages are empty and share `barrier`, and the second follows the first.
        unsafe {
            self.0.start_bulk(address, barrier);
            self.1.start_bulk(address + First::BYTES as u32, barrier);
        }
    }
}
