//! Matrices in shared memory.

use super::access::{Access, At, InKernel, Tile, TileMut, if_packed, oriented};
use super::atomic::{Atomic, AtomicElement};
use super::extent::{Extent, Extents};
use crate::arch::registers::Vector;
use crate::arch::{self, Address, UntypedTile, fail};
use crate::sealed::Sealed;
use core::marker::PhantomData;
use dx_core::{Element, Packing};
use dx_layout::{Layout, Order, SubTile, Swizzle, TileLayout, Transposed, refusal};

/// A tile of `T`s in shared memory with the layout `L`, from a [`SharedMemory`](crate::SharedMemory).
///
/// It is a handle: copies of it refer to the same elements. [`copy`](crate::copy()) fills it, [`Gemm`](crate::Gemm)
/// multiplies it, and [`Self::get`] and [`Self::set`] reach single elements.
///
/// A tile can carry an *extent*: the number of its rows and columns that lie inside the matrix it came from. The rest
/// is padding. Closures such as [`Self::on_load`] are not called for padding, which stays zero. The tiles of a ring
/// carry their extent, and other tiles get it from [`Self::with_extent_of`].
///
/// # Threads
/// Any thread may read or write any element. If one thread writes an element and another uses it, a barrier such as
/// [`sync_threads`](crate::thread::index::sync_threads) must come between. The CPU executor reports a missing one as a
/// `Race`.
///
/// # Example
/// ```
/// use dx::prelude::*;
///
/// #[kernel(block = (2, 2), shared = 16)]
/// fn transpose(x: GlobalMut<f32>, shared: SharedMemory) {
///     let tile = shared.tile::<f32, RowMajorTile<2, 2>>();
///     let (row, col) = (thread::idx_y(), thread::idx_x());
///     tile.set(row, col, x.get(row, col));
///     sync_threads();
///     x.set(row, col, tile.transposed().get(row, col));
/// }
///
/// let device = Device::cpu();
/// let mut x = Matrix::new(device.upload(&[1.0, 2.0, 3.0, 4.0])?, Layout::row_major(2, 2))?;
/// transpose::launch(&device, 1, (&mut x,))?;
/// assert_eq!(x.memory().to_vec()?, [1.0, 3.0, 2.0, 4.0]);
/// # Ok::<(), dx::Error>(())
/// ```
pub struct Shared<'k, T, L> {
    /// The address of the slice. If this were an offset, each iteration of a loop would fetch the base address again.
    address: u32,
    /// A sub-tile's start in the slice, in elements, before the swizzle.
    origin: u32,
    /// The leading dimension. It is used only if `L::RUNTIME_LD`.
    ld: u32,
    extent: Extent,
    /// Each line of a packed tile holds 16 rows of codes. This many rows of the extent's last line are padding.
    padding_rows: u32,
    marker: InKernel<'k, (T, L)>,
}

crate::copyable!(['k, T, L] Shared<'k, T, L>);

impl<'k, T: Element, L: TileLayout> Shared<'k, T, L> {
    pub(crate) const SHAPE: [u32; 2] = [L::LAYOUT.rows() as u32, L::LAYOUT.cols() as u32];

    #[track_caller]
    #[inline]
    pub(crate) fn new(offset: u32, ld: u32) -> Self {
        arch::name_tile::<T, L>(offset, ld);
        Self { ld, ..Self::at_address(arch::shared_base() + offset) }
    }

    /// Unlike `new`, this does not register the tile with the CPU executor. The caller has named the slice already.
    #[inline]
    pub(crate) fn at_address(address: u32) -> Self {
        Self { address, origin: 0, ld: 0, extent: Extent::unknown(Self::SHAPE), padding_rows: 0, marker: PhantomData }
    }

    #[inline]
    pub(crate) fn carrying(self, extent: Extent) -> Self {
        Self { extent, padding_rows: 0, ..self }
    }

    /// The same packed tile, with an extent of `rows` rows of codes.
    #[inline]
    pub(crate) fn with_rows_of_codes(self, rows: usize) -> Self {
        let rows = rows.min(self.rows() * Packing::ROWS);
        let padding_rows = (rows.next_multiple_of(Packing::ROWS) - rows) as u32;
        Self { padding_rows, ..self.with_extent(rows.div_ceil(Packing::ROWS), self.cols()) }
    }

    /// The extents of a packed tile, counted in codes rather than words.
    #[inline]
    pub(crate) fn extents_of_codes(self, packing: Packing) -> Extents {
        let in_codes = |mut extent: Extent| {
            let [rows, cols] = packing.shape_of_codes([extent.len[0] as usize, extent.len[1] as usize]);
            extent.len = [rows as u32 - self.padding_rows, cols as u32];
            extent
        };
        let Extents { carried, traced } = self.extents();
        Extents { carried: in_codes(carried), traced: in_codes(traced) }
    }

    /// Returns the same tile with an extent: only its first `rows` rows and `cols` columns belong to a matrix.
    ///
    /// If a product reads the tile with no closure, the padding must be zero, as [`copy`](crate::copy()) leaves it. All
    /// threads that use the tile must pass the same values.
    #[inline]
    #[must_use]
    pub fn with_extent(self, rows: usize, cols: usize) -> Self {
        self.carrying(Extent::within(Self::SHAPE, [rows, cols]))
    }

    /// Returns the same tile with the extent of `source`, such as the `matrix.tile(row, col)` that it was copied from.
    ///
    /// # Panics
    /// If `source` is a whole global matrix that is larger than this tile.
    #[track_caller]
    #[inline]
    #[must_use]
    pub fn with_extent_of(self, source: impl Tile) -> Self {
        let [rows, cols] = source.access(Self::SHAPE).carried().len;
        self.with_extent(rows as usize, cols as usize)
    }

    /// Returns the same tile with its padding treated as data. Closures are called for it, and the CPU executor does
    /// not report it.
    #[inline]
    #[must_use]
    pub fn with_padding(self) -> Self {
        self.carrying(Extent::known(Self::SHAPE))
    }

    /// Returns the numbers of rows and columns in the tile's extent, or in the whole tile if it carries no extent.
    #[inline]
    pub fn extent(self) -> (usize, usize) {
        (self.extent.len[0] as usize, self.extent.len[1] as usize)
    }

    /// The number of rows.
    #[inline]
    pub fn rows(self) -> usize {
        const { L::LAYOUT.rows() }
    }

    /// The number of columns.
    #[inline]
    pub fn cols(self) -> usize {
        const { L::LAYOUT.cols() }
    }

    /// Returns the offset in bytes from the start of shared memory to this tile, or for a sub-tile to the whole tile.
    #[inline]
    pub fn byte_offset(self) -> usize {
        (self.address - arch::shared_base()) as usize
    }

    /// Returns a view of the same elements, with rows and columns exchanged.
    #[inline]
    pub fn transposed(self) -> Shared<'k, T, Transposed<L>> {
        Shared {
            address: self.address,
            origin: self.origin,
            ld: self.ld,
            extent: self.extent.transposed(),
            padding_rows: 0,
            marker: PhantomData,
        }
    }

    /// Returns the `ROWS` x `COLS` sub-tile whose first element is (`row * ROWS`, `col * COLS`).
    ///
    /// # Panics
    /// If the sub-tile does not lie wholly inside this tile.
    #[track_caller]
    #[inline]
    pub fn tile<const ROWS: usize, const COLS: usize>(
        self,
        row: usize,
        col: usize,
    ) -> Shared<'k, T, SubTile<L, ROWS, COLS>> {
        let (down, across) = const {
            let tile = <SubTile<L, ROWS, COLS>>::LAYOUT;
            (L::LAYOUT.rows() / tile.rows(), L::LAYOUT.cols() / tile.cols())
        };
        if row >= down || col >= across {
            fail!("tile ({}, {}) is outside a matrix of {} x {} tiles", row, col, down, across);
        }
        self.part([(row * ROWS) as u32, (col * COLS) as u32])
    }

    /// `Part` must be a [`SubTile`] of `L`, and `start` must be the first element of such a sub-tile.
    #[inline]
    pub(crate) fn part<Part: TileLayout>(self, start: [u32; 2]) -> Shared<'k, T, Part> {
        Shared {
            address: self.address,
            origin: self.origin + self.unswizzled(start),
            ld: self.ld,
            extent: self.extent.of_part(start, Shared::<T, Part>::SHAPE),
            padding_rows: 0,
            marker: PhantomData,
        }
    }

    /// Reads the element at (`row`, `col`).
    ///
    /// # Panics
    /// If it is outside the tile.
    #[track_caller]
    #[inline]
    pub fn get(self, row: usize, col: usize) -> T {
        let _site = arch::enter();
        // SAFETY: `element` checks the bounds.
        unsafe { arch::get(self.element(row, col)) }
    }

    /// Reads `LEN` adjacent elements with one vector load. They start at `index * LEN` in row `line` of a row-major
    /// tile, or in column `line` of a column-major one.
    ///
    /// # Panics
    /// If they are outside the tile. It is a compile error unless `LEN` is a power of two, the elements take at most 16
    /// bytes, and the layout is aligned for such a load.
    #[track_caller]
    #[inline]
    pub fn get_run<const LEN: usize>(self, line: usize, index: usize) -> [T; LEN] {
        let (address, _site) = (self.run::<LEN>(line, index), arch::enter());
        // SAFETY: `run` checks that the elements are inside the tile, and that the layout aligns them.
        let values = unsafe { arch::load::<T>(address, LEN as u32) };
        core::array::from_fn(|index| values.get(index as u32))
    }

    /// Writes the elements that [`Self::get_run`] reads, with one vector store. It fails in the same cases.
    #[track_caller]
    #[inline]
    pub fn set_run<const LEN: usize>(self, line: usize, index: usize, values: [T; LEN]) {
        let (address, _site, mut vector) = (self.run::<LEN>(line, index), arch::enter(), Vector::ZERO);
        for index in 0..LEN {
            vector.set(index as u32, values[index]);
        }
        // SAFETY: as in `get_run`.
        unsafe { arch::store::<T>(address, LEN as u32, vector) };
    }

    #[track_caller]
    #[inline]
    fn run<const LEN: usize>(self, line: usize, index: usize) -> Address {
        let (axis, lines, runs) = const {
            let axis = L::LAYOUT.order().inner_axis();
            let longest = if L::RUNTIME_LD { 1 } else { L::LAYOUT.vector_length(axis, size_of::<T>()) };
            if !LEN.is_power_of_two() || LEN > longest {
                refusal!(
                    Invalid,
                    "one access cannot take {} elements of this tile: use a power of two up to {}",
                    LEN,
                    longest
                )
                .panic();
            }
            (axis, L::LAYOUT.extent(1 - axis), L::LAYOUT.extent(axis) / LEN)
        };
        if line >= lines || index >= runs {
            fail!("run {} of line {} is outside a tile of {} lines of {} runs", index, line, lines, runs);
        }
        self.address(At { thread: oriented(axis, (index * LEN) as u32, line as u32), fixed: [0; 2] })
    }

    /// Writes the element at (`row`, `col`).
    ///
    /// # Panics
    /// If it is outside the tile.
    #[track_caller]
    #[inline]
    pub fn set(self, row: usize, col: usize, value: T) {
        let _site = arch::enter();
        // SAFETY: `element` checks the bounds.
        unsafe { arch::set(self.element(row, col), value) }
    }

    /// Returns a handle for atomic operations on the element at (`row`, `col`).
    ///
    /// # Panics
    /// If it is outside the tile.
    #[track_caller]
    #[inline]
    pub fn atomic(self, row: usize, col: usize) -> Atomic<'k, T>
    where
        T: AtomicElement,
    {
        // SAFETY: `element` checks the bounds.
        unsafe { Atomic::at(self.element(row, col)) }
    }

    #[track_caller]
    #[inline]
    fn element(self, row: usize, col: usize) -> Address {
        if row >= self.rows() || col >= self.cols() {
            fail!("({}, {}) is outside a {} x {} tile", row, col, self.rows(), self.cols());
        }
        self.address(At { thread: [row as u32, col as u32], fixed: [0; 2] })
    }

    #[inline]
    fn unswizzled(self, at: [u32; 2]) -> u32 {
        let inner = const { L::LAYOUT.order().inner_axis() };
        if L::RUNTIME_LD { at[1 - inner] * self.ld + at[inner] } else { L::LAYOUT.unswizzled(at) }
    }

    #[inline]
    fn terms(self, layout: &Layout, At { thread, fixed }: At) -> (u32, u32) {
        let (own, known) = if L::RUNTIME_LD {
            (self.origin + self.unswizzled(thread), self.unswizzled(fixed))
        } else {
            layout.split_offset(self.origin, thread, fixed)
        };
        (self.address + own * size_of::<T>() as u32, known * size_of::<T>() as u32)
    }

    #[inline]
    pub(crate) fn shared_address(self, at: At) -> u32 {
        let (own, known) = self.terms(&L::LAYOUT, at);
        arch::opaque(own) + known
    }

    /// The address for wgmma and TMA, which apply the swizzle themselves, as a per-thread term and a constant term.
    #[inline]
    pub(crate) fn unswizzled_address(self, at: At) -> (u32, u32) {
        self.terms(&const { L::LAYOUT.swizzled(Swizzle::NONE) }, at)
    }
}

impl<T, L> Sealed for Shared<'_, T, L> {}
impl<T: Element, L: TileLayout> TileMut for Shared<'_, T, L> {}

impl<T: Element, L: TileLayout> Tile for Shared<'_, T, L> {
    type Element = T;
    type Access = Self;

    #[inline]
    fn access(self, _: [u32; 2]) -> Self {
        self
    }
}

impl<T: Element, L: TileLayout> Access for Shared<'_, T, L> {
    type Element = T;
    const LAYOUT: Option<Layout> = Some(L::LAYOUT);
    const PACKED: Option<Layout> = if L::RUNTIME_LD { None } else { if_packed(L::LAYOUT) };

    #[inline]
    fn order(&self) -> Order {
        const { L::LAYOUT.order() }
    }

    #[inline]
    fn allows(&self, axis: usize, length: u32) -> bool {
        let longest =
            const { [L::LAYOUT.vector_length(0, size_of::<T>()), L::LAYOUT.vector_length(1, size_of::<T>())] };
        length as usize <= longest[axis] && (!L::RUNTIME_LD || self.ld & (length - 1) == 0)
    }

    #[inline]
    fn extent(&self) -> [u32; 2] {
        Self::SHAPE
    }

    #[inline]
    fn address(&self, at: At) -> Address {
        Address::Shared(self.shared_address(at))
    }

    #[inline]
    fn carried(&self) -> Extent {
        self.extent
    }

    #[inline]
    fn untyped(&self) -> Option<UntypedTile> {
        let (layout, runtime_ld) = (const { &L::LAYOUT }, L::RUNTIME_LD.then_some(self.ld));
        let element_bytes = size_of::<T>() as u32;
        Some(UntypedTile { layout, runtime_ld, element_bytes, address: self.address, origin: self.origin })
    }
}
