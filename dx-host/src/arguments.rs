//! Turns what the host passes into a kernel's parameters, and checks what their types promise.

use crate::buffer::Span;
use crate::{Batch, Buffer, Device, Error, Matrix, Memory, MemoryMut, Result};
use dx_core::{Element, Parameter};
use dx_device::{BatchView, Form, GlobalView, VectorView};
use dx_emulator::Region;
use std::ffi::c_void;

pub struct Binder<'a> {
    pub(crate) device: &'a Device,
    pub(crate) kernel: &'static str,
    /// The names of the parameters that are still to be bound.
    pub(crate) names: &'static [&'static str],
    pub(crate) regions: Vec<Region>,
}

impl Binder<'_> {
    /// The address of element `start`, from which `len` elements may be used.
    fn admit<T>(
        &mut self,
        span: Span,
        start: usize,
        len: usize,
        strides: Option<[usize; 3]>,
        writable: bool,
    ) -> Result<u64> {
        let (kernel, parameter) = (self.kernel, self.names[0]);
        if !span.device.shares_memory_with(self.device) {
            return Err(Error::WrongDevice {
                kernel,
                parameter,
                found: span.device.to_string(),
                expected: self.device.to_string(),
            });
        }
        let address = span.address + (start * size_of::<T>()) as u64;
        if !self.device.is_gpu() {
            self.regions.push(Region {
                name: parameter,
                addresses: address..address + (len * size_of::<T>()) as u64,
                writable,
                element_bytes: size_of::<T>(),
                strides,
            });
        }
        Ok(address)
    }

    fn require_aligned(&self, alignment: usize, what: &'static str, bytes: usize) -> Result<()> {
        match bytes % alignment {
            0 => Ok(()),
            excess => Err(Error::Misaligned { kernel: self.kernel, parameter: self.names[0], alignment, what, excess }),
        }
    }

    fn matrix<M: Memory, F: Form, const MUT: bool>(
        &mut self,
        matrix: &Matrix<M>,
        len: usize,
        between: usize,
    ) -> Result<GlobalView<'static, M::Element, F, MUT>> {
        let (shape, mut strides) = ([matrix.rows(), matrix.cols()], matrix.strides);
        let [down, across] = [0, 1].map(|axis| if shape[axis] > 1 { strides[axis] } else { 0 });
        let address =
            self.admit::<M::Element>(matrix.memory().span(), matrix.start, len, Some([between, down, across]), MUT)?;
        if let Some(layout) = F::LAYOUT {
            let expected = ([layout.rows(), layout.cols()], layout.strides().unwrap_or_default());
            if shape != expected.0 || (0..2).any(|axis| shape[axis] > 1 && strides[axis] != expected.1[axis]) {
                return Err(Error::WrongLayout {
                    kernel: self.kernel,
                    parameter: self.names[0],
                    expected,
                    found: (shape, strides),
                });
            }
        }
        if let Some(inner) = F::KNOWN_ORDER.filter(|_| len > 0).map(|order| order.inner_axis()) {
            if shape[inner] > 1 && strides[inner] != 1 {
                let order = ["column", "row"][inner];
                return Err(Error::WrongOrder { kernel: self.kernel, parameter: self.names[0], order, strides });
            }
            if shape[1 - inner] == 1 {
                strides[1 - inner] = 0;
            }
            self.require_aligned(F::ALIGNMENT, "start", address as usize)?;
            self.require_aligned(F::LINE_ALIGNMENT, "leading dimension", strides[1 - inner] * size_of::<M::Element>())?;
        }
        // SAFETY: the matrix lies in its memory, which the launch borrows, and the form was just checked.
        Ok(unsafe { GlobalView::from_raw_parts(address, shape, strides) })
    }

    fn batch<M: Memory, F: Form, const MUT: bool>(
        &mut self,
        batch: &Batch<M>,
    ) -> Result<BatchView<'static, M::Element, F, MUT>> {
        let stride = if batch.len() > 1 { batch.stride } else { 0 };
        let first = self.matrix(&batch.first, batch.cosize() as usize, stride)?;
        self.require_aligned(F::ALIGNMENT, "stride between matrices", stride * size_of::<M::Element>())?;
        // SAFETY: as for the first matrix.
        Ok(unsafe { BatchView::from_raw_parts(first, batch.len(), stride) })
    }

    fn vector<T: Element, const MUT: bool>(&mut self, buffer: &Buffer<T>) -> Result<VectorView<'static, T, MUT>> {
        let address = self.admit::<T>(buffer.span(), 0, buffer.len(), None, MUT)?;
        // SAFETY: the launch borrows the buffer.
        Ok(unsafe { VectorView::from_raw_parts(address, buffer.len()) })
    }
}

/// What the host passes for a kernel's parameter of type `P`.
///
/// | parameter | argument |
/// | --- | --- |
/// | `Global`, `GlobalMut` | `&Matrix`, `&mut Matrix` |
/// | `GlobalVector`, `GlobalVectorMut` | `&Buffer`, `&mut Buffer` |
/// | `GlobalBatch`, `GlobalBatchMut` | `&Batch`, `&mut Batch` |
/// | a [`Parameter`] | the value |
#[diagnostic::on_unimplemented(
    message = "the kernel takes a `{P}` here, not a `{Self}`: pass a `&Matrix`, `&Buffer` or `&Batch` of that element (`&mut` if it writes), or the value"
)]
pub trait Argument<P> {
    /// No other crate can name the binder, which seals the trait.
    #[doc(hidden)]
    fn bind(self, binder: &mut Binder) -> Result<P>;
}

impl<P: Parameter> Argument<P> for P {
    fn bind(self, _: &mut Binder) -> Result<P> {
        const { assert!(size_of::<P>() > 0, "a kernel's parameter has no bytes: remove it") };
        Ok(self)
    }
}

macro_rules! views {
    ($Memory:ident, $MUT:literal $(, $mutable:tt)?) => {
        impl<T: Element, M: $Memory<Element = T>, F: Form> Argument<GlobalView<'static, T, F, $MUT>> for &$($mutable)? Matrix<M> {
            fn bind(self, binder: &mut Binder) -> Result<GlobalView<'static, T, F, $MUT>> {
                binder.matrix(self, self.layout().cosize(), 0)
            }
        }

        impl<T: Element, M: $Memory<Element = T>, F: Form> Argument<BatchView<'static, T, F, $MUT>> for &$($mutable)? Batch<M> {
            fn bind(self, binder: &mut Binder) -> Result<BatchView<'static, T, F, $MUT>> {
                binder.batch(self)
            }
        }

        impl<T: Element> Argument<VectorView<'static, T, $MUT>> for &$($mutable)? Buffer<T> {
            fn bind(self, binder: &mut Binder) -> Result<VectorView<'static, T, $MUT>> {
                binder.vector(self)
            }
        }
    };
}

views!(Memory, false);
views!(MemoryMut, true, mut);

/// A tuple with an [`Argument`] for each of a kernel's parameters, but for its shared memory.
#[diagnostic::on_unimplemented(
    message = "the kernel takes `{P}`, not `{Self}`: pass a tuple with one argument for each"
)]
pub trait Arguments<P> {
    #[doc(hidden)]
    fn bind(self, binder: &mut Binder) -> Result<P>;
    /// A pointer to each parameter, as the driver takes them.
    #[doc(hidden)]
    fn pointers(parameters: &mut P) -> impl AsMut<[*mut c_void]>;
}

macro_rules! tuples {
    ($($A:ident $P:ident)*) => {
        #[allow(non_snake_case, unused_variables)]
        impl<$($P, $A: Argument<$P>),*> Arguments<($($P,)*)> for ($($A,)*) {
            fn bind(self, binder: &mut Binder) -> Result<($($P,)*)> {
                let ($($A,)*) = self;
                $(
                    let $P = $A.bind(binder)?;
                    binder.names = &binder.names[1..];
                )*
                Ok(($($P,)*))
            }

            fn pointers(($($P,)*): &mut ($($P,)*)) -> impl AsMut<[*mut c_void]> {
                [$(std::ptr::from_mut($P).cast()),*]
            }
        }
        tuples!(@shorter $($A $P)*);
    };
    (@shorter) => {};
    (@shorter $A:ident $P:ident $($rest:ident)*) => { tuples!($($rest)*); };
}

tuples!(A0 P0 A1 P1 A2 P2 A3 P3 A4 P4 A5 P5 A6 P6 A7 P7 A8 P8 A9 P9 A10 P10 A11 P11 A12 P12 A13 P13 A14 P14 A15 P15);
