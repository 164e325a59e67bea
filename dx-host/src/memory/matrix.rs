//! Matrices that are laid over device memory.

use super::buffer::{Buffer, BufferCell, Memory, MemoryMut, require_len};
use crate::Result;
use crate::device::Device;
use crate::error::Error;
use dx_core::Element;
use dx_layout::Layout;
use std::marker::PhantomData;
use std::ops::Range;

/// A matrix on a device: a [`Layout`] over a [`Buffer`] that it owns or borrows.
///
/// A kernel takes `&matrix` as a `Global` or a `Source`, and `&mut matrix` as a `GlobalMut` or an `Output`.
/// [`Self::transposed`] and [`Self::submatrix`] change only the layout and the start, and copy nothing.
///
/// If a pipeline reads a matrix with a fractal layout, the padding of the fractals must be zero. Kernels do not write
/// that padding.
///
/// # Example
/// ```
/// use dx::prelude::*;
///
/// let device = Device::cpu();
/// let matrix = Matrix::new(device.zeros::<f32>(12)?, Layout::row_major(3, 4))?;
///
/// let part = matrix.view().submatrix(1..3, 1..4)?.transposed();
/// assert_eq!((part.rows(), part.cols(), part.layout().strides()), (3, 2, Some([1, 4])));
/// assert_eq!(part.raw_address(), matrix.raw_address() + 5 * 4);
///
/// // Twelve elements are too few for this layout.
/// assert!(Matrix::new(matrix.memory(), Layout::row_major(4, 4)).is_err());
/// # Ok::<(), dx::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Matrix<M> {
    pub(super) memory: M,
    pub(super) start: usize,
    pub(super) layout: Layout,
}

pub(super) fn require_global(layout: Layout) -> Result<()> {
    layout.steps().map(drop).ok_or(Error::NotGlobal { rows: layout.rows(), cols: layout.cols() })
}

impl Device {
    /// Allocates a matrix with unspecified values, as [`Self::temporary`] does a buffer.
    ///
    /// ```
    /// use dx::prelude::*;
    ///
    /// let matrix = Device::cpu().temporary_matrix::<f32>(Layout::row_major(3, 4).with_ld(8))?;
    /// assert_eq!((matrix.rows(), matrix.cols(), matrix.memory().len()), (3, 4, 20));
    /// # Ok::<(), dx::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the device has no room, or [`Matrix::new`] refuses the layout.
    pub fn temporary_matrix<T: Element>(&self, layout: Layout) -> Result<Matrix<Buffer<T>>> {
        let shape @ [rows, cols] = [layout.rows(), layout.cols()];
        let is_contiguous = layout.strides() == Some([cols, 1]) && rows.checked_mul(cols).is_some();
        let memory = match &self.allocator {
            Some(allocator) if is_contiguous => self.take_from(allocator.as_ref(), &shape)?,
            _ => self.temporary(layout.cosize())?,
        };
        Matrix::new(memory, layout)
    }
}

impl<M: Memory> Matrix<M> {
    /// Makes a matrix that starts at the first element of `memory`.
    ///
    /// # Errors
    /// If the memory is too short, or the layout is swizzled, or nested more deeply than a fractal one.
    pub fn new(memory: M, layout: Layout) -> Result<Self> {
        Self::starting_at(memory, 0, layout)
    }

    /// Makes a matrix that starts at element `start` of `memory`.
    ///
    /// # Errors
    /// Those of [`Self::new`].
    pub fn starting_at(memory: M, start: usize, layout: Layout) -> Result<Self> {
        require_global(layout)?;
        require_len(memory.buffer().len(), start as u128 + layout.cosize() as u128)?;
        Ok(Self { memory, start, layout })
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.layout.rows()
    }

    /// The number of columns.
    pub fn cols(&self) -> usize {
        self.layout.cols()
    }

    /// The layout of the elements, relative to the matrix's start.
    pub fn layout(&self) -> Layout {
        self.layout
    }

    /// Returns the same matrix, borrowing the buffer.
    pub fn view(&self) -> Matrix<&Buffer<M::Element>> {
        Matrix { memory: self.memory.buffer(), start: self.start, layout: self.layout }
    }

    /// Transposes the matrix, without copying.
    #[must_use]
    pub fn transposed(self) -> Self {
        Self { layout: self.layout.transposed(), ..self }
    }

    /// Returns the part of the matrix in these rows and columns, without copying.
    ///
    /// # Errors
    /// If the part is not inside the matrix, or one of its edges cuts through fractals.
    pub fn submatrix(self, rows: Range<usize>, cols: Range<usize>) -> Result<Self> {
        let (shape, steps) = ([self.rows(), self.cols()], self.layout.steps().unwrap_or_default());
        let fractal = steps.map(|steps| steps.fractal.map_or(1, |[size, _]| size));
        let fits = |Range { start, end }: &Range<usize>, axis: usize| {
            let is_border = |index: usize| index == shape[axis] || index.is_multiple_of(fractal[axis]);
            start <= end && *end <= shape[axis] && is_border(*start) && is_border(*end)
        };
        if !fits(&rows, 0) || !fits(&cols, 1) {
            return Err(Error::Submatrix { rows, cols, shape, fractal });
        }
        let skipped = if rows.is_empty() || cols.is_empty() { 0 } else { self.layout.offset(rows.start, cols.start) };
        Ok(Self { start: self.start + skipped, layout: self.layout.resized(rows.len(), cols.len()), ..self })
    }

    /// Returns the matrix extended by the padding rows and columns that complete the fractals at its edges.
    #[must_use]
    pub fn with_padding(self) -> Self {
        if self.layout.cosize() == 0 { self } else { Self { layout: self.layout.padded(), ..self } }
    }

    /// The device that it lies on.
    pub fn device(&self) -> &Device {
        &self.memory.buffer().device
    }

    /// The address of its first element, for other libraries.
    pub fn raw_address(&self) -> u64 {
        self.memory.buffer().raw_address() + (self.start * size_of::<M::Element>()) as u64
    }

    /// The memory that holds the matrix.
    pub fn memory(&self) -> &M {
        &self.memory
    }

    /// Gives the memory back.
    pub fn into_memory(self) -> M {
        self.memory
    }
}

impl<M: MemoryMut> Matrix<M> {
    /// Returns a writable view of the matrix that can be copied. Take submatrices of the copies, so that one launch can
    /// read some parts of the matrix and write others.
    pub fn view_mut(&mut self) -> Matrix<BufferCell<'_, M::Element>> {
        Matrix { memory: BufferCell(self.memory.buffer(), PhantomData), start: self.start, layout: self.layout }
    }

    /// The memory that holds the matrix, borrowed mutably.
    pub fn memory_mut(&mut self) -> &mut M {
        &mut self.memory
    }
}
