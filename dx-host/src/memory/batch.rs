//! Batches of evenly spaced matrices.

use super::buffer::{Memory, require_len};
use super::matrix::{Matrix, require_global};
use crate::Result;
use dx_layout::Layout;

/// Evenly spaced matrices of one layout, over a [`Buffer`] that the batch owns or borrows.
///
/// A kernel takes `&batch` as a `GlobalBatch` or a `Source`, and `&mut batch` as a `GlobalBatchMut` or an `Output`.
///
/// # Example
/// ```
/// use dx::prelude::*;
///
/// #[kernel(block = 1)]
/// fn traces(matrices: GlobalBatch<f32>, out: GlobalVectorMut<f32>) {
///     let matrix = matrices.at(block::idx_x());
///     out.set(block::idx_x(), matrix.get(0, 0) + matrix.get(1, 1));
/// }
///
/// let device = Device::cpu();
/// let values = device.upload(&[1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0])?;
/// let batch = Batch::new(values, Layout::row_major(2, 2), 2)?;
/// let mut out = device.zeros(2)?;
/// traces::launch(&device, batch.len(), (&batch, &mut out))?;
/// assert_eq!(out.to_vec()?, [5.0, 13.0]);
/// # Ok::<(), dx::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Batch<M> {
    pub(super) first: Matrix<M>,
    pub(super) len: usize,
    pub(super) stride: usize,
}

impl<M: Memory> Batch<M> {
    /// Makes a batch of `len` matrices with no gap between them.
    ///
    /// # Errors
    /// Those of [`Matrix::new`].
    pub fn new(memory: M, layout: Layout, len: usize) -> Result<Self> {
        Self::strided(memory, layout, len, layout.cosize())
    }

    /// Makes a batch of `len` matrices that start `stride` elements apart. With a stride of zero, they are all the same
    /// matrix, and kernels may only read them.
    ///
    /// # Errors
    /// Those of [`Matrix::new`].
    pub fn strided(memory: M, layout: Layout, len: usize, stride: usize) -> Result<Self> {
        require_global(layout)?;
        Self::starting_with(Matrix { memory, start: 0, layout }, len, stride)
    }

    /// Makes a batch of `len` matrices with the layout of `first`, which start `stride` elements apart. They may be
    /// interleaved, as the heads of attention are in one wide matrix.
    ///
    /// # Errors
    /// If the memory is too short.
    pub fn starting_with(first: Matrix<M>, len: usize, stride: usize) -> Result<Self> {
        let end_of_first = first.start as u128 + first.layout.cosize() as u128;
        let needed = len.checked_sub(1).map_or(0, |last| end_of_first + last as u128 * stride as u128);
        require_len(first.memory.buffer().len(), needed).map(|()| Self { first, len, stride })
    }

    /// Returns the first matrix. All the others have its shape and device. In an empty batch, it may reach beyond the
    /// memory, and a launch then refuses it.
    pub fn first(&self) -> &Matrix<M> {
        &self.first
    }

    /// Iterates over the matrices. The batch must borrow its memory, as the result of `as_batch` does.
    pub fn matrices(self) -> impl Iterator<Item = Matrix<M>>
    where
        M: Copy,
    {
        (0..self.len).map(move |index| Matrix { start: self.first.start + index * self.stride, ..self.first })
    }

    /// The number of elements from the start of one matrix to the start of the next.
    pub fn stride(&self) -> usize {
        self.stride
    }

    /// Transposes each matrix, without copying.
    #[must_use]
    pub fn transposed(self) -> Self {
        Self { first: self.first.transposed(), ..self }
    }

    /// The number of matrices.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether the batch has no matrices.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The layout of each matrix.
    pub fn layout(&self) -> Layout {
        self.first.layout
    }

    /// The memory that holds the matrices.
    pub fn memory(&self) -> &M {
        &self.first.memory
    }

    /// Gives the memory back.
    pub fn into_memory(self) -> M {
        self.first.memory
    }
}
