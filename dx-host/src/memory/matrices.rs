//! What a matrix and a batch have in common.

use super::batch::Batch;
use super::buffer::{Buffer, BufferCell, Memory, MemoryMut};
use super::loans::Loans;
use super::matrix::Matrix;
use super::placement::Placement;
use crate::device::Device;
use dx_core::{Element, Fetch};
use dx_layout::{Layout, Order};
use std::ops::{Deref, DerefMut};

/// A matrix or a batch on a device, with its element type erased.
#[derive(Clone, Copy)]
pub struct Located<'a> {
    pub(crate) device: &'a Device,
    pub(crate) loans: &'a Loans,
    pub(crate) placement: Placement,
    /// The layout of each matrix.
    pub(crate) layout: &'a Layout,
    /// The number of elements from the start of the first matrix to the end of the buffer.
    pub(crate) room: usize,
}

/// A [`Matrix`] or a [`Batch`], or a pointer to one.
pub trait Matrices {
    /// The type of the matrices' elements.
    type Element: Element;

    /// Borrows the matrices as a batch. A matrix is a batch of one.
    fn as_batch(&self) -> Batch<&Buffer<Self::Element>>;

    /// How efficiently a pipeline can fetch the matrices into tiles of this order, for a [`Problem`](dx_core::Problem).
    fn fetch(&self, order: Order) -> Fetch {
        self.locate().placement.fetch(order)
    }

    /// Other crates cannot name the return type, which seals the trait.
    #[doc(hidden)]
    fn locate(&self) -> Located<'_>;
}

/// [`Matrices`] that kernels may write.
pub trait MatricesMut: Matrices {
    /// Borrows the matrices as a writable batch, as [`Matrix::view_mut`] does.
    fn as_batch_mut(&mut self) -> Batch<BufferCell<'_, Self::Element>>;
}

impl<M: Memory> Matrices for Matrix<M> {
    type Element = M::Element;

    fn as_batch(&self) -> Batch<&Buffer<M::Element>> {
        Batch { first: self.view(), len: 1, stride: 0 }
    }

    fn locate(&self) -> Located<'_> {
        let (address, element_bytes, shape) = (self.raw_address(), size_of::<M::Element>(), [self.rows(), self.cols()]);
        let steps = self.layout.steps().unwrap_or_default();
        let (strides, fractals) = (steps.map(|steps| steps.stride), steps.map(|steps| steps.fractal));
        Located {
            device: self.device(),
            loans: &self.memory.buffer().loans,
            layout: &self.layout,
            room: self.memory.buffer().len().saturating_sub(self.start),
            placement: Placement { address, element_bytes, shape, strides, fractals, len: 1, between: 0 },
        }
    }
}

impl<M: Memory> Matrices for Batch<M> {
    type Element = M::Element;

    fn as_batch(&self) -> Batch<&Buffer<M::Element>> {
        Batch { first: self.first.view(), len: self.len, stride: self.stride }
    }

    fn locate(&self) -> Located<'_> {
        let mut located = self.first.locate();
        (located.placement.len, located.placement.between) = (self.len, if self.len > 1 { self.stride } else { 0 });
        located
    }
}

impl<P: Deref<Target: Matrices>> Matrices for P {
    type Element = <P::Target as Matrices>::Element;

    fn as_batch(&self) -> Batch<&Buffer<Self::Element>> {
        self.deref().as_batch()
    }

    fn locate(&self) -> Located<'_> {
        self.deref().locate()
    }
}

impl<M: MemoryMut> MatricesMut for Matrix<M> {
    fn as_batch_mut(&mut self) -> Batch<BufferCell<'_, M::Element>> {
        Batch { first: self.view_mut(), len: 1, stride: 0 }
    }
}

impl<M: MemoryMut> MatricesMut for Batch<M> {
    fn as_batch_mut(&mut self) -> Batch<BufferCell<'_, M::Element>> {
        Batch { first: self.first.view_mut(), len: self.len, stride: self.stride }
    }
}

impl<P: DerefMut<Target: MatricesMut>> MatricesMut for P {
    fn as_batch_mut(&mut self) -> Batch<BufferCell<'_, Self::Element>> {
        self.deref_mut().as_batch_mut()
    }
}
