//! Matrices, and batches of them, laid over device memory.

use crate::buffer::require_len;
use crate::{Error, Memory, Result};
use dx_layout::Layout;

/// A layout over a [`Buffer`](crate::Buffer) that it owns or borrows. A kernel gets it as `Global` or `GlobalMut`.
#[derive(Clone, Copy, Debug)]
pub struct Matrix<M> {
    memory: M,
    pub(crate) start: usize,
    pub(crate) strides: [usize; 2],
    layout: Layout,
}

impl<M: Memory> Matrix<M> {
    /// A matrix that starts at the first element.
    ///
    /// # Errors
    /// If the memory is too short, or the layout is nested or swizzled.
    pub fn new(memory: M, layout: Layout) -> Result<Self> {
        Self::starting_at(memory, 0, layout)
    }

    /// A matrix that starts at element `start`.
    ///
    /// # Errors
    /// Those of [`Self::new`].
    pub fn starting_at(memory: M, start: usize, layout: Layout) -> Result<Self> {
        let strides = layout.strides().ok_or(Error::NotStrided { rows: layout.rows(), cols: layout.cols() })?;
        require_len(memory.span().len, start as u128 + layout.cosize() as u128)?;
        Ok(Self { memory, start, strides, layout })
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.layout.rows()
    }

    /// The number of columns.
    pub fn cols(&self) -> usize {
        self.layout.cols()
    }

    /// Where its elements lie, from its start.
    pub fn layout(&self) -> Layout {
        self.layout
    }

    /// The memory under it.
    pub fn memory(&self) -> &M {
        &self.memory
    }

    /// Gives the memory back.
    pub fn into_memory(self) -> M {
        self.memory
    }
}

/// Evenly spaced matrices of one layout. A kernel gets them as `GlobalBatch` or `GlobalBatchMut`.
#[derive(Clone, Copy, Debug)]
pub struct Batch<M> {
    pub(crate) first: Matrix<M>,
    len: usize,
    pub(crate) stride: usize,
}

impl<M: Memory> Batch<M> {
    /// `len` matrices with no gap between them.
    ///
    /// # Errors
    /// Those of [`Matrix::new`].
    pub fn new(memory: M, layout: Layout, len: usize) -> Result<Self> {
        Self::strided(memory, layout, len, layout.cosize())
    }

    /// `len` matrices that start `stride` elements apart. With a stride of zero, all are the same.
    ///
    /// # Errors
    /// Those of [`Matrix::new`].
    pub fn strided(memory: M, layout: Layout, len: usize, stride: usize) -> Result<Self> {
        let strides = layout.strides().ok_or(Error::NotStrided { rows: layout.rows(), cols: layout.cols() })?;
        let batch = Self { first: Matrix { memory, start: 0, strides, layout }, len, stride };
        require_len(batch.memory().span().len, batch.cosize()).map(|()| batch)
    }

    pub(crate) fn cosize(&self) -> u128 {
        self.len.checked_sub(1).map_or(0, |last| last as u128 * self.stride as u128 + self.layout().cosize() as u128)
    }

    /// The number of matrices.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The layout of each.
    pub fn layout(&self) -> Layout {
        self.first.layout
    }

    /// The memory under them.
    pub fn memory(&self) -> &M {
        &self.first.memory
    }

    /// Gives the memory back.
    pub fn into_memory(self) -> M {
        self.first.memory
    }
}
