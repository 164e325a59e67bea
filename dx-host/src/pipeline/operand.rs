//! What a pipeline takes for A and B: matrices in memory, or only their shape.

use crate::memory::buffer::Memory;
use crate::memory::matrices::{Located, Matrices};
use crate::memory::packed::Packed;
use crate::memory::placement::{Placement, Transport};
use dx_core::{Architecture, Element, Quantized, TensorBox};
use std::marker::PhantomData;

/// An operand that has a shape but no memory, such as the im2col matrix of a convolution.
///
/// It only tells a [`Pipeline`](super::Pipeline) the shape. The kernel supplies the tiles with `OpenPipeline::with_a`,
/// which has an example, or with `with_b`.
#[derive(Clone, Copy, Debug)]
pub struct Implicit<T> {
    shape: [usize; 2],
    element: PhantomData<T>,
}

impl<T: Element> Implicit<T> {
    /// A `rows` x `cols` matrix of `T`s.
    pub fn new(rows: usize, cols: usize) -> Self {
        Self { shape: [rows, cols], element: PhantomData }
    }
}

/// A [`Matrix`](crate::Matrix), a [`Batch`](crate::Batch), a [`Packed`] A, or an [`Implicit`] matrix.
pub trait PipelineOperand {
    /// The type of the operand's elements.
    type Element: Element;

    /// Other crates cannot name the return type, which seals the trait.
    #[doc(hidden)]
    fn operand(&self) -> Operand<'_>;
}

#[derive(Clone, Copy)]
pub struct Operand<'a> {
    /// Its rows and columns in the product. For a packed operand, `placement` has the shape of the packed words.
    pub(super) shape: [usize; 2],
    pub(super) placement: Placement,
    pub(super) memory: Option<Located<'a>>,
}

impl Operand<'_> {
    pub(super) fn transport(&self, architecture: &Architecture, boxes: Option<TensorBox>) -> Transport {
        match self.memory {
            Some(_) => self.placement.tensor_map(architecture, boxes).err().unwrap_or(Transport::Tma),
            None => Transport::ByKernel,
        }
    }
}

impl<M: Matrices> PipelineOperand for M {
    type Element = M::Element;

    fn operand(&self) -> Operand<'_> {
        let located = self.locate();
        let placement = located.placement;
        let shape = M::Element::PACKING.map_or(placement.shape, |packing| packing.shape_of_codes(placement.shape));
        Operand { shape, placement, memory: Some(located) }
    }
}

impl<M: Memory<Element: Quantized>> PipelineOperand for Packed<M> {
    type Element = M::Element;

    fn operand(&self) -> Operand<'_> {
        Operand { shape: [self.rows(), self.cols()], ..self.words().operand() }
    }
}

impl<T: Element> PipelineOperand for Implicit<T> {
    type Element = T;

    fn operand(&self) -> Operand<'_> {
        let (element_bytes, shape) =
            (size_of::<T>(), T::PACKING.map_or(self.shape, |packing| packing.shape_of_words(self.shape)));
        let placement =
            Placement { address: 0, element_bytes, shape, strides: [0; 2], fractals: [None; 2], len: 1, between: 0 };
        Operand { shape: self.shape, placement, memory: None }
    }
}
