//! Global matrices that the copy engine may know by a tensor map.

use crate::arch;
use crate::{BatchView, Form, Global, GlobalMut, GlobalView, Strided};
use core::marker::PhantomData;
use dx_core::{Element, RowMajor};
use dx_layout::{Order, TensorBox};

/// A batch, and its tensor map if it has one.
#[repr(C)]
pub struct Mapped<'k, T, F, const MUT: bool> {
    batch: BatchView<'k, T, F, MUT>,
    pub(super) map: u32,
    /// The map's number for the first matrix.
    matrix: u32,
}

crate::copyable!(['k, T, F, const MUT: bool] Mapped<'k, T, F, MUT>);

impl<'k, T: Element, F: Form, const MUT: bool> Mapped<'k, T, F, MUT> {
    /// No side of a matrix with a map is longer, so a box that starts there has nothing in it.
    pub const MAX_EXTENT: usize = 1 << 30;
    const NO_MAP: u32 = u32::MAX;

    /// # Safety
    /// The map must describe the batch, with the box of the view that this becomes.
    pub unsafe fn new(batch: BatchView<'k, T, F, MUT>, map: Option<usize>) -> Self {
        Self { batch, map: map.map_or(Self::NO_MAP, |map| map as u32), matrix: 0 }
    }

    #[inline]
    pub(super) fn map(self) -> Option<u32> {
        (arch::target_sm() >= 90 && self.map != Self::NO_MAP).then_some(self.map)
    }

    #[inline]
    pub(super) fn first(self) -> GlobalView<'k, T, F, MUT> {
        self.batch.first
    }

    #[track_caller]
    #[inline]
    fn at(self, index: usize) -> Self {
        let batch = BatchView { first: self.batch.at(index), len: 1, stride: 0 };
        Self { batch, map: self.map, matrix: self.matrix + if self.batch.stride == 0 { 0 } else { index as u32 } }
    }

    #[inline]
    pub(super) unsafe fn at_unchecked(self, index: u32) -> Self {
        // SAFETY: the caller's.
        unsafe { core::hint::assert_unchecked((index as usize) < self.batch.len) };
        self.at(index as usize)
    }

    /// The map's coordinates of the `index`th box of a tile that starts at element (`row`, `col`).
    #[inline]
    pub(super) fn coordinates(self, boxes: &TensorBox, index: usize, [row, col]: [u32; 2]) -> [u32; 3] {
        let (along, across) = if boxes.order == Order::RowMajor { (col, row) } else { (row, col) };
        [(along + (index * boxes.width) as u32) * size_of::<T>().div_ceil(8) as u32, across, self.matrix]
    }

    /// Where the `index`th tile of `size` starts, or else some place beyond the matrix.
    #[inline]
    pub(super) fn start(index: usize, size: usize) -> u32 {
        index.min((Self::MAX_EXTENT / size_of::<T>().div_ceil(8)).div_ceil(size)) as u32 * size as u32
    }
}

/// A matrix, or a batch, from which a ring fetches tiles with the layout `L`. The host passes a `&Matrix` or a
/// `&Batch`, with any strides.
#[repr(C)]
pub struct Source<'k, T, L>(pub(super) Mapped<'k, T, Strided, false>, PhantomData<L>);

/// A matrix, or a batch, to which consumers store. The host passes a `&mut Matrix` or a `&mut Batch` in the order `O`.
#[repr(C)]
pub struct Output<'k, T, O = RowMajor>(pub(super) Mapped<'k, T, O, true>);

/// What [`Writer::push`](super::Writer::push) takes.
pub struct SourceTile<'k, T, L> {
    pub(super) source: Source<'k, T, L>,
    pub(super) index: [usize; 2],
}

/// What [`Consumers::store`](super::Consumers::store) takes.
pub struct OutputTile<'k, T, O> {
    pub(super) output: Output<'k, T, O>,
    pub(super) index: [usize; 2],
}

crate::copyable!(['k, T, L] Source<'k, T, L>);
crate::copyable!(['k, T, O] Output<'k, T, O>);
crate::copyable!(['k, T, L] SourceTile<'k, T, L>);
crate::copyable!(['k, T, O] OutputTile<'k, T, O>);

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
            self.0.batch.len()
        }

        /// One matrix of a batch. The other methods mean the first.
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

impl<'k, T: Element, L> Source<'k, T, L> {
    #[doc(hidden)]
    #[inline]
    pub fn new(mapped: Mapped<'k, T, Strided, false>) -> Self {
        Self(mapped, PhantomData)
    }

    shape!();

    /// The tile in the `row`th row and `col`th column of tiles. What lies beyond the matrix reads as zero.
    #[inline]
    pub fn tile(self, row: usize, col: usize) -> SourceTile<'k, T, L> {
        SourceTile { source: self, index: [row, col] }
    }

    /// The matrix, for ordinary reads.
    #[inline]
    pub fn view(self) -> Global<'k, T> {
        self.0.first().here()
    }
}

impl<'k, T: Element, O: Form> Output<'k, T, O> {
    #[doc(hidden)]
    #[inline]
    pub fn new(mapped: Mapped<'k, T, O, true>) -> Self {
        Self(mapped)
    }

    shape!();

    /// The tile in the `row`th row and `col`th column of tiles. What lies beyond the matrix is not written.
    #[inline]
    pub fn tile(self, row: usize, col: usize) -> OutputTile<'k, T, O> {
        OutputTile { output: self, index: [row, col] }
    }

    /// The matrix, for ordinary accesses. What the consumers have stored may not be there before the kernel ends.
    #[inline]
    pub fn view(self) -> GlobalMut<'k, T, O> {
        self.0.first().here()
    }
}
