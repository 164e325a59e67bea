//! Turns tensors into dx's buffers, matrices and batches, and back.

use crate::allocator::{Allocation, CallersAllocator};
use crate::dtype::{dtype_of, name_of};
use crate::library::Library;
use crate::signature::{Kind, layout_of};
use crate::tensor::{Lengths, Tensor};
use anyhow::{Context, Result, ensure};
use dx::{Batch, Buffer, Device, Element, Matrix};
use pyo3::prelude::*;
use smallvec::smallvec;

/// A type that an operator receives a tensor as, or returns one as.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a tensor: use `Buffer<T>`, `Matrix<Buffer<T>>` or `Batch<Buffer<T>>`",
    note = "an operator takes tensors by reference, and all other parameters by value"
)]
pub trait View: Send + Sized {
    type Element: Element;
    const DIMENSIONS: usize;

    /// Makes the view over `memory`, which is the tensor's. The tensor must have `DIMENSIONS` dimensions.
    fn over(memory: Buffer<Self::Element>, tensor: &Tensor) -> Result<Self, dx::Error>;

    fn describe(&self) -> Result<Strided<'_, Self::Element>>;
}

/// Where a view lies in its buffer, in elements.
pub struct Strided<'a, T> {
    buffer: &'a Buffer<T>,
    shape: Lengths,
    strides: Lengths,
    start: usize,
}

impl Kind {
    pub const fn of<V: View>(writes: bool, is_optional: bool) -> Self {
        Self::Tensor { dimensions: V::DIMENSIONS, element: V::Element::TYPE, writes, is_optional }
    }
}

/// # Safety
/// The tensor must lie on `device`, be ready in its stream, and have passed the checks of a parameter of type `V`.
pub unsafe fn view_of<V: View>(device: &Device, tensor: &Tensor) -> Result<V, dx::Error> {
    // SAFETY: the caller guarantees that the tensor is ready on `device`, and its owner keeps the memory alive.
    let memory = unsafe { Buffer::from_raw_parts(device, tensor.address, tensor.reach()) };
    V::over(memory.with_owner(Box::new(tensor.owner.clone())), tensor)
}

impl<T: Element> View for Buffer<T> {
    type Element = T;
    const DIMENSIONS: usize = 1;

    fn over(memory: Self, _: &Tensor) -> Result<Self, dx::Error> {
        Ok(memory)
    }

    fn describe(&self) -> Result<Strided<'_, T>> {
        Ok(Strided { buffer: self, shape: smallvec![self.len()], strides: smallvec![1], start: 0 })
    }
}

impl<T: Element> View for Matrix<Buffer<T>> {
    type Element = T;
    const DIMENSIONS: usize = 2;

    fn over(memory: Buffer<T>, tensor: &Tensor) -> Result<Self, dx::Error> {
        Self::new(memory, layout_of(tensor))
    }

    fn describe(&self) -> Result<Strided<'_, T>> {
        let (buffer, shape) = (self.memory(), smallvec![self.rows(), self.cols()]);
        let start = (self.raw_address() - buffer.raw_address()) as usize / size_of::<T>();
        let strides = self.layout().strides().context("it returns a matrix in fractals, which no tensor can be")?;
        Ok(Strided { buffer, shape, strides: Lengths::from_slice(&strides), start })
    }
}

impl<T: Element> View for Batch<Buffer<T>> {
    type Element = T;
    const DIMENSIONS: usize = 3;

    fn over(memory: Buffer<T>, tensor: &Tensor) -> Result<Self, dx::Error> {
        Self::strided(memory, layout_of(tensor), tensor.shape[0], tensor.strides[0])
    }

    fn describe(&self) -> Result<Strided<'_, T>> {
        let mut strided = self.first().describe()?;
        strided.shape.insert(0, self.len());
        strided.strides.insert(0, self.stride());
        Ok(strided)
    }
}

/// Hands a call's results to the caller's library.
pub struct Exporter<'a, 'py> {
    pub library: &'a Library<'py>,
    pub allocator: &'a CallersAllocator,
}

impl<'py> Exporter<'_, 'py> {
    fn tensor<V: View>(&self, view: V) -> Result<Bound<'py, PyAny>> {
        let Strided { buffer, shape, strides, start } = view.describe()?;
        let allocation = buffer.owner().and_then(|owner| owner.downcast_ref::<Allocation>());
        let allocation = allocation.filter(|allocation| self.allocator.has_made(allocation)).context(
            "it returns memory that this call has not allocated on the device of one of its tensors: use `x.device()`",
        )?;
        let dtype = || name_of(dtype_of(V::Element::TYPE));
        ensure!(allocation.has_dtype, "it returns {}, which {} lacks or has turned off", dtype(), self.library.name()?);
        // Through `memory_mut`, a shorter buffer may have taken the place of the one that was checked.
        let last = shape.iter().zip(&strides).map(|(extent, stride)| extent.saturating_sub(1).saturating_mul(*stride));
        let fits = shape.contains(&0) || last.fold(start, usize::saturating_add) < buffer.len();
        ensure!(fits, "it returns the shape {shape:?} with strides {strides:?} over only {} elements", buffer.len());
        if allocation.shape.is_some_and(|own @ [_, cols]| start == 0 && *shape == own && *strides == [cols, 1]) {
            return Ok(allocation.tensor.bind(self.library.0.py()).clone());
        }
        Ok(self.library.strided(&allocation.tensor, &shape, &strides, start)?)
    }
}

/// The value of an operator's `Result`.
#[diagnostic::on_unimplemented(
    message = "an operator cannot return `{Self}`: return `()`, a buffer, a matrix or a batch, or a tuple of up to four"
)]
pub trait Tensors: Send {
    const COUNT: usize;

    fn export<'py>(self, exporter: &Exporter<'_, 'py>) -> Result<Bound<'py, PyAny>>;
}

impl Tensors for () {
    const COUNT: usize = 0;

    fn export<'py>(self, exporter: &Exporter<'_, 'py>) -> Result<Bound<'py, PyAny>> {
        let py = exporter.library.0.py();
        Ok(py.None().into_bound(py))
    }
}

impl<V: View> Tensors for V {
    const COUNT: usize = 1;

    fn export<'py>(self, exporter: &Exporter<'_, 'py>) -> Result<Bound<'py, PyAny>> {
        exporter.tensor(self)
    }
}

macro_rules! tuples {
    ($($count:literal: $($V:ident $index:tt),*;)*) => {$(
        impl<$($V: View),*> Tensors for ($($V,)*) {
            const COUNT: usize = $count;

            fn export<'py>(self, exporter: &Exporter<'_, 'py>) -> Result<Bound<'py, PyAny>> {
                let tensors = ($(exporter.tensor(self.$index)?,)*);
                Ok(tensors.into_pyobject(exporter.library.0.py())?.into_any())
            }
        }
    )*};
}

tuples! {
    2: A 0, B 1;
    3: A 0, B 1, C 2;
    4: A 0, B 1, C 2, D 3;
}

/// What an operator returns.
#[diagnostic::on_unimplemented(
    message = "an operator cannot return `{Self}`: return a `Result` whose error converts to `anyhow::Error`"
)]
pub trait Outcome {
    type Value: Tensors;
    const TENSORS: usize = Self::Value::COUNT;

    fn into_result(self) -> Result<Self::Value>;
}

impl<V: Tensors, E: Into<anyhow::Error>> Outcome for Result<V, E> {
    type Value = V;

    fn into_result(self) -> Result<V> {
        self.map_err(Into::into)
    }
}
