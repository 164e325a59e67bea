//! Global matrices that may have a tensor map for TMA.

use crate::arch::{self, Coordinates, Feature};
use crate::sealed::Sealed;
use crate::view::addressing::{Addressing, MAX_EXTENT};
use crate::view::batch::GlobalBatch;
use crate::view::form::{Form, Strided};
use crate::view::global::{Global, GlobalMut};
use crate::view::shape::Shaped;
use core::marker::PhantomData;
use dx_core::{Element, RowMajor, TensorBox};
use dx_layout::Order;

/// A batch, and its tensor map if it has one.
#[repr(C)]
pub struct Mapped<'k, T, F: Form, const MUT: bool> {
    batch: GlobalBatch<'k, T, F, MUT>,
    pub(super) map: u32,
    /// The batch coordinate of the first matrix in the tensor map.
    matrix: u32,
}

crate::copyable!(['k, T, F: Form, const MUT: bool] Mapped<'k, T, F, MUT>);

impl<'k, T: Element, F: Form, const MUT: bool> Mapped<'k, T, F, MUT> {
    const NO_MAP: u32 = u32::MAX;

    /// # Safety
    /// The tensor map must describe the batch, with the box that the `Source` or `Output` made from this needs.
    pub unsafe fn new(batch: GlobalBatch<'k, T, F, MUT>, map: Option<usize>) -> Self {
        Self { batch, map: map.map_or(Self::NO_MAP, |map| map as u32), matrix: 0 }
    }

    #[inline]
    pub(super) fn map(self) -> Option<u32> {
        (arch::has(Feature::Tma) && self.map != Self::NO_MAP).then_some(self.map)
    }

    #[inline]
    pub(super) fn len(self) -> usize {
        self.batch.len()
    }

    #[inline]
    pub(super) fn first(self) -> Global<'k, T, F, MUT> {
        self.batch.first
    }

    /// Keeps the tensor map, but replaces the batch by one view of its first matrix.
    #[inline]
    pub(super) fn with_first<Part: Form>(self, first: Global<'k, T, Part, MUT>) -> Mapped<'k, T, Part, MUT> {
        Mapped { batch: GlobalBatch { first, len: 1, stride: 0 }, map: self.map, matrix: self.matrix }
    }

    #[track_caller]
    #[inline]
    fn at(self, index: usize) -> Self {
        let batch = GlobalBatch { first: self.batch.at(index), len: 1, stride: 0 };
        Self { batch, map: self.map, matrix: self.matrix + if self.batch.stride == 0 { 0 } else { index as u32 } }
    }

    /// # Safety
    /// `index` must be less than the length of the batch.
    #[inline]
    pub(super) unsafe fn at_unchecked(self, index: u32) -> Self {
        // SAFETY: the caller guarantees that `index` is in range.
        unsafe { core::hint::assert_unchecked((index as usize) < self.batch.len) };
        self.at(index as usize)
    }

    /// The tensor map's coordinates for box `index` of the tile that starts at element (`row`, `col`), without the
    /// box's first `line` lines. A line is a row of a row-major tile, or a column of a column-major one.
    #[inline]
    pub(super) fn coordinates(self, boxes: &TensorBox, index: usize, line: u32, [row, col]: [u32; 2]) -> Coordinates {
        let (inner, parts) = (boxes.order.inner_axis(), size_of::<T>().div_ceil(8) as u32);
        let (along, across) = if boxes.order == Order::RowMajor { (col, row) } else { (row, col) };
        let (along, across) = (along + (index * boxes.width) as u32, across + line);
        if !F::Addressing::IS_FRACTAL {
            return Coordinates::Plain([along * parts, across, self.matrix]);
        }
        let addressing = self.first().addressing;
        let ((fractal_along, along), (fractal_across, across)) =
            (addressing.split(inner, along), addressing.split(1 - inner, across));
        Coordinates::Fractal([along * parts, fractal_along, across, fractal_across, self.matrix])
    }

    /// The first element of tile `index`, for tiles of `size`. It is clamped beyond any matrix, to fit a coordinate.
    #[inline]
    pub(super) fn start(index: usize, size: usize) -> u32 {
        index.min((MAX_EXTENT / size_of::<T>().div_ceil(8)).div_ceil(size)) as u32 * size as u32
    }
}

/// A kernel parameter for a matrix or a batch from which a producer fetches tiles with the layout `L`.
///
/// The host passes a `&Matrix` or a `&Batch` with any strides, or in fractals if `F` is [`Fractal`](crate::Fractal).
/// The producer passes [`Self::tile`] to [`Writer::push`](super::Writer::push). From sm_90 on, TMA fetches the tile if
/// the matrix has the order of `L`, and its start and strides are multiples of 16 bytes. Otherwise the producer's
/// threads copy it. [`Roles`](super::Roles) has an example.
///
/// A launch returns an error if the kernel has more than 8 sources, outputs and pipeline operands in all.
#[repr(C)]
pub struct Source<'k, T, L, F: Form = Strided>(pub(super) Mapped<'k, T, F, false>, PhantomData<*mut L>);

/// A kernel parameter for a matrix or a batch to which the consumers store accumulators.
///
/// The host passes a `&mut Matrix` or a `&mut Batch` in the order `O`, which may be wrapped in
/// [`Fractal`](crate::Fractal). An epilogue stores to it with [`PipelineTile::store`](super::PipelineTile::store), as
/// in the example of [`TilePipeline`](super::TilePipeline). The consumers of [`Roles`](super::Roles) pass
/// [`Self::tile`] to [`Consumers::store`](super::Consumers::store).
///
/// The launch returns an error if the matrix has another order. If the kernel has a pipeline, the shape must also be
/// that of the product, unless `O` is an [`OwnShape`](crate::OwnShape).
#[repr(C)]
pub struct Output<'k, T, O: Form = RowMajor>(pub(super) Mapped<'k, T, O, true>);

/// What the host passes for a [`Source`] whose layout depends on the architecture.
#[repr(C)]
pub struct RawSource<T, F: Form>(pub Mapped<'static, T, F, false>);

/// A tile of a [`Source`], which is a [`Fill`](super::Fill) for a slot of a ring.
pub struct SourceTile<'k, T, L, F: Form = Strided> {
    pub(super) source: Source<'k, T, L, F>,
    pub(super) index: [usize; 2],
    /// The rows and columns beyond which the slot gets zeros, even if the source has elements there.
    pub(super) limit: [u32; 2],
}

/// A tile of an [`Output`], as the destination of [`Consumers::store`](super::Consumers::store).
pub struct OutputTile<'k, T, O: Form> {
    pub(super) output: Output<'k, T, O>,
    pub(super) index: [usize; 2],
}

crate::copyable!(['k, T, L, F: Form] Source<'k, T, L, F>);
crate::copyable!([T, F: Form] RawSource<T, F>);
crate::copyable!(['k, T, O: Form] Output<'k, T, O>);
crate::copyable!(['k, T, L, F: Form] SourceTile<'k, T, L, F>);
crate::copyable!(['k, T, O: Form] OutputTile<'k, T, O>);

macro_rules! shape {
    () => {
        /// The number of rows.
        #[inline]
        pub fn rows(self) -> usize {
            self.0.first().rows()
        }

        /// The number of columns.
        #[inline]
        pub fn cols(self) -> usize {
            self.0.first().cols()
        }

        /// The number of matrices.
        #[inline]
        pub fn matrices(self) -> usize {
            self.0.len()
        }

        /// Selects the matrix at `index` of a batch. Without this call, the other methods refer to the first matrix.
        ///
        /// # Panics
        /// If there is no such matrix.
        #[track_caller]
        #[inline]
        pub fn at(mut self, index: usize) -> Self {
            self.0 = self.0.at(index);
            self
        }
    };
}

impl<'k, T: Element, L, F: Form> Source<'k, T, L, F> {
    /// # Safety
    /// The tensor map, if any, must have the boxes of `L`, and the first matrix must exist or be empty.
    #[doc(hidden)]
    #[inline]
    pub unsafe fn new(mapped: Mapped<'k, T, F, false>) -> Self {
        Self(mapped, PhantomData)
    }

    shape!();

    /// Returns the tile at (`row`, `col`), counted in tiles of `L`. Elements beyond the matrix read as zero.
    #[inline]
    pub fn tile(self, row: usize, col: usize) -> SourceTile<'k, T, L, F> {
        SourceTile { source: self, index: [row, col], limit: [u32::MAX; 2] }
    }

    /// Returns the matrix as a [`Global`], for ordinary reads.
    #[inline]
    pub fn view(self) -> Global<'k, T, F> {
        self.0.first().here()
    }
}

impl<'k, T: Element, O: Form> Output<'k, T, O> {
    /// # Safety
    /// The tensor map, if any, must have the box of a staging buffer, and the first matrix must exist or be empty.
    #[doc(hidden)]
    #[inline]
    pub unsafe fn new(mapped: Mapped<'k, T, O, true>) -> Self {
        Self(mapped)
    }

    shape!();

    /// Returns the tile at (`row`, `col`), counted in tiles of the accumulator that is stored to it. Elements beyond
    /// the matrix are not written.
    #[inline]
    pub fn tile(self, row: usize, col: usize) -> OutputTile<'k, T, O> {
        OutputTile { output: self, index: [row, col] }
    }

    /// Returns the matrix as a [`GlobalMut`], for ordinary reads and writes. Tiles that the consumers have stored may
    /// not be visible through it before the kernel ends.
    #[inline]
    pub fn view(self) -> GlobalMut<'k, T, O> {
        self.0.first().here()
    }
}

impl<T, L, F: Form> Sealed for Source<'_, T, L, F> {}

impl<T: Element, L, F: Form> Shaped for Source<'_, T, L, F> {
    type Element = T;

    #[inline]
    fn rows_and_cols(self) -> [usize; 2] {
        [self.rows(), self.cols()]
    }
}

impl<T, F: Form> Sealed for Output<'_, T, F> {}

impl<T: Element, F: Form> Shaped for Output<'_, T, F> {
    type Element = T;

    #[inline]
    fn rows_and_cols(self) -> [usize; 2] {
        [self.rows(), self.cols()]
    }
}
