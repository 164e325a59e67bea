//! The rows of a global matrix in an order that a vector of indices or a closure gives.

use super::access::{Access, At, MISSING_ROW, Tile, TileMut, TileStart};
use super::form::PlainForm;
use super::global::{Global, GlobalAccess};
use super::vector::GlobalVector;
use crate::arch::{self, Address, fail_at};
use crate::numeric::convert::cast;
use crate::sealed::Sealed;
use core::panic::Location;
use dx_core::Element;
use dx_layout::{Layout, Order};

/// A type that a vector of row indices may hold: `u32`, `i32`, `u64` or `i64`.
#[diagnostic::on_unimplemented(message = "`{Self}` cannot number rows: use a vector of u32, i32, u64 or i64")]
pub trait RowIndex: Element + Ord {}

impl RowIndex for u32 {}
impl RowIndex for i32 {}
impl RowIndex for u64 {}
impl RowIndex for i64 {}

/// Maps each gathered row (its `place`) to a row of the matrix.
pub trait RowMap: Copy {
    /// `exists` says whether `place` is in bounds. If it is not, nothing is looked up, and the result is `None`.
    fn row(self, place: usize, exists: bool) -> Option<usize>;
}

impl<I: RowIndex, const MUT: bool> RowMap for GlobalVector<'_, I, MUT> {
    #[inline]
    fn row(self, place: usize, exists: bool) -> Option<usize> {
        let address = Address::Global(self.address.wrapping_add((place as u64).wrapping_mul(size_of::<I>() as u64)));
        // SAFETY: `exists` holds only if `place` is below the number of gathered rows, which is the vector's length.
        let index = unsafe { arch::load_if::<I>(exists, address) };
        (exists & (index >= I::ZERO)).then_some(cast::<I, u64>(index) as usize)
    }
}

#[derive(Clone, Copy)]
pub struct ByClosure<C>(C);

impl<C: Fn(usize) -> Option<usize> + Copy> RowMap for ByClosure<C> {
    #[inline]
    fn row(self, place: usize, exists: bool) -> Option<usize> {
        if exists { self.0(place) } else { None }
    }
}

/// Chosen rows of a global matrix, from [`Global::rows_by`] or [`Global::rows_with`].
///
/// Reading its tiles gathers the rows, and writing them scatters. Its tiles can be passed wherever those of a plain
/// matrix can: to [`copy`](crate::copy()), to a pipeline's producer, or to an accumulator's `load`, `store` and
/// `add_to`. A missing row reads as zero and is not written. A row may be chosen twice, but then the stores to it race.
///
/// Copies are asynchronous and 16 bytes wide if the matrix and the shared tile are row-major and aligned to 16 bytes.
///
/// # Panics
/// A call that uses a tile panics if one of its rows lies beyond the matrix.
///
/// # Example
/// ```
/// use dx::prelude::*;
///
/// #[kernel(block = 32, shared = 24)]
/// fn look_up(table: Global<f32>, tokens: GlobalVector<i32>, out: GlobalMut<f32>, shared: SharedMemory) {
///     let tile = shared.tile::<f32, RowMajorTile<3, 2>>();
///     copy(table.rows_by(tokens).tile(0, 0), tile);
///     copy_wait();
///     copy(tile, out);
/// }
///
/// let device = Device::cpu();
/// let table = Matrix::new(device.upload(&[1.0, 2.0, 3.0, 4.0])?, Layout::row_major(2, 2))?;
/// let mut out = Matrix::new(device.zeros(6)?, Layout::row_major(3, 2))?;
/// look_up::launch(&device, 1, (&table, &device.upload(&[1, -1, 0])?, &mut out))?;
/// assert_eq!(out.memory().to_vec()?, [3.0, 4.0, 0.0, 0.0, 1.0, 2.0]);
/// assert!(look_up::launch(&device, 1, (&table, &device.upload(&[2])?, &mut out)).is_err());
/// # Ok::<(), dx::Error>(())
/// ```
pub struct GatheredRows<'k, T, F: PlainForm, const MUT: bool, R> {
    matrix: Global<'k, T, F, MUT>,
    map: R,
    count: usize,
    caller: &'static Location<'static>,
}

/// A [`Tile`] of [`GatheredRows`].
pub struct GatheredTile<'k, T, F: PlainForm, const MUT: bool, R> {
    rows: GatheredRows<'k, T, F, MUT, R>,
    start: TileStart,
}

crate::copyable!(['k, T, F: PlainForm, const MUT: bool, R: Copy] GatheredRows<'k, T, F, MUT, R>);
crate::copyable!(['k, T, F: PlainForm, const MUT: bool, R: Copy] GatheredTile<'k, T, F, MUT, R>);

impl<'k, T: Element, F: PlainForm, const MUT: bool> Global<'k, T, F, MUT> {
    /// Returns the matrix whose row `i` is row `indices[i]` of this one. A negative index makes a missing row.
    /// [`GatheredRows`] has an example.
    #[track_caller]
    #[inline]
    pub fn rows_by<'i, I: RowIndex, const WRITABLE: bool>(
        self,
        indices: GlobalVector<'i, I, WRITABLE>,
    ) -> GatheredRows<'k, T, F, MUT, GlobalVector<'i, I, WRITABLE>> {
        GatheredRows { matrix: self, map: indices, count: indices.len(), caller: Location::caller() }
    }

    /// Returns the matrix of `count` rows whose row `i` is row `closure(i)` of this one. `None` makes a missing row.
    /// The closure may be called several times for a row, and must give the same answer each time.
    #[track_caller]
    #[inline]
    pub fn rows_with<C: Fn(usize) -> Option<usize> + Copy>(
        self,
        count: usize,
        closure: C,
    ) -> GatheredRows<'k, T, F, MUT, ByClosure<C>> {
        GatheredRows { matrix: self, map: ByClosure(closure), count, caller: Location::caller() }
    }
}

impl<'k, T: Element, F: PlainForm, const MUT: bool, R> GatheredRows<'k, T, F, MUT, R> {
    /// The number of chosen rows, including the missing ones.
    #[inline]
    pub fn rows(self) -> usize {
        self.count
    }

    /// The number of columns.
    #[inline]
    pub fn cols(self) -> usize {
        self.matrix.cols()
    }

    /// Returns the tile at (`row`, `col`), counted in tiles.
    #[inline]
    pub fn tile(self, row: usize, col: usize) -> GatheredTile<'k, T, F, MUT, R> {
        GatheredTile { rows: self, start: TileStart::in_tiles(row, col) }
    }

    /// Returns the tile whose first element is (`row`, `col`).
    #[inline]
    pub fn tile_at(self, row: usize, col: usize) -> GatheredTile<'k, T, F, MUT, R> {
        GatheredTile { rows: self, start: TileStart::in_elements(row, col) }
    }
}

impl<T, F: PlainForm, const MUT: bool, R> Sealed for GatheredTile<'_, T, F, MUT, R> {}
impl<T: Element, F: PlainForm, R: RowMap> TileMut for GatheredTile<'_, T, F, true, R> {}

impl<T: Element, F: PlainForm, const MUT: bool, R: RowMap> Tile for GatheredTile<'_, T, F, MUT, R> {
    type Element = T;
    type Access = GatherAccess<T, F, R>;
    const CAN_CLIP: bool = true;

    #[inline]
    fn access(self, shape: [u32; 2]) -> Self::Access {
        let (GatheredRows { matrix, map, count, caller }, start) = (self.rows, self.start);
        GatherAccess {
            first_row: matrix.tile_at(0, start.along(1, shape)).access(shape),
            stride: matrix.byte_strides()[0],
            rows: matrix.rows(),
            first_place: start.along(0, shape),
            extent: [start.extent(0, shape, count), start.extent(1, shape, matrix.cols())],
            map,
            caller,
        }
    }

    #[inline]
    fn clipped(self, extent: [u32; 2]) -> Self {
        Self { start: self.start.clipped(extent), ..self }
    }
}

pub struct GatherAccess<T, F: PlainForm, R> {
    /// The tile's columns in row 0 of the matrix.
    first_row: GlobalAccess<T, F>,
    /// The matrix's row stride, in bytes.
    stride: u64,
    rows: usize,
    first_place: usize,
    extent: [u32; 2],
    map: R,
    caller: &'static Location<'static>,
}

crate::copyable!([T, F: PlainForm, R: Copy] GatherAccess<T, F, R>);

impl<T: Element, F: PlainForm, R: RowMap> Access for GatherAccess<T, F, R> {
    type Element = T;
    const LAYOUT: Option<Layout> = None;
    const PACKED: Option<Layout> = None;
    const IS_GATHERED: bool = true;

    #[inline]
    fn order(&self) -> Order {
        Order::RowMajor
    }

    #[inline]
    fn allows(&self, axis: usize, length: u32) -> bool {
        let is_near = self.rows <= MISSING_ROW as usize && self.stride <= u32::MAX.into();
        length == 1 || (axis == 1 && is_near && self.first_row.allows(1, length))
    }

    #[inline]
    fn extent(&self) -> [u32; 2] {
        self.extent
    }

    #[inline]
    fn address(&self, at: At) -> Address {
        self.address_in(self.find_row(at.along(0)).unwrap_or(0), at.thread[1], at.fixed[1])
    }

    #[inline]
    fn find_row(&self, row: u32) -> Option<usize> {
        let found = self.map.row(self.first_place.wrapping_add(row as usize), row < self.extent[0]);
        if let Some(found) = found.filter(|&found| found >= self.rows) {
            fail_at!(self.caller, "the row index {} is outside a matrix of {} rows", found, self.rows);
        }
        found
    }

    #[inline]
    fn address_in(&self, row: usize, thread: u32, fixed: u32) -> Address {
        self.first_row
            .shifted(self.stride.wrapping_mul(row as u64))
            .address(At { thread: [0, thread], fixed: [0, fixed] })
    }

    #[inline]
    fn vector_address_in(&self, row: u32, thread: u32, fixed: u32) -> Address {
        // Without `opaque`, LLVM sees that the stride fits 32 bits, drops the cast, and multiplies in 64 bits.
        Self { stride: u64::from(arch::opaque(self.stride as u32)), ..*self }.address_in(row as usize, thread, fixed)
    }
}
