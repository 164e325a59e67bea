//! Turns what the host passes into a kernel's parameters.

use super::binder::Binder;
use crate::Result;
use crate::error::Error;
use crate::memory::batch::Batch;
use crate::memory::buffer::{Memory, MemoryMut};
use crate::memory::matrices::{Located, Matrices, MatricesMut};
use crate::memory::matrix::Matrix;
use crate::memory::placement::Placement;
use dx_core::{Element, Parameter, TensorBox};
use dx_device::{Form, Global, GlobalBatch, GlobalVector, Mapped, Ordered, Output, RawSource, Source, Staging};
use dx_layout::TileLayout;
use std::ffi::c_void;

/// What the host passes for a kernel's parameter of type `P`.
///
/// | parameter | argument |
/// | --- | --- |
/// | `Global`, `GlobalMut` | `&Matrix`, `&mut Matrix` |
/// | `GlobalVector`, `GlobalVectorMut` | `&Buffer`, `&mut Buffer` |
/// | `GlobalBatch`, `GlobalBatchMut` | `&Batch`, `&mut Batch` |
/// | `Source`, `Output` | `&Matrix` or `&Batch`, `&mut Matrix` or `&mut Batch` |
/// | `TilePipeline`, `OpenPipeline`, `GroupedPipeline` | `&Pipeline` |
/// | a [`Parameter`] | the value |
#[diagnostic::on_unimplemented(
    message = "the kernel takes a `{P}` here, not a `{Self}`: pass a `&Matrix`, `&Buffer` or `&Batch` of that element (`&mut` if it writes), or the value",
    note = "a last argument of `true` means `GlobalMut`, `GlobalVectorMut` or `GlobalBatchMut`"
)]
pub trait Argument<P> {
    /// Other crates cannot name `Binder`, which seals the trait.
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
        impl<T: Element, M: $Memory<Element = T>, F: Form> Argument<Global<'static, T, F, $MUT>> for &$($mutable)? Matrix<M> {
            fn bind(self, binder: &mut Binder) -> Result<Global<'static, T, F, $MUT>> {
                binder.batch(&self.locate()).map(|batch| batch.at(0))
            }
        }

        impl<T: Element, M: $Memory<Element = T>, F: Form> Argument<GlobalBatch<'static, T, F, $MUT>> for &$($mutable)? Batch<M> {
            fn bind(self, binder: &mut Binder) -> Result<GlobalBatch<'static, T, F, $MUT>> {
                binder.batch(&self.locate())
            }
        }

        impl<T: Element, M: $Memory<Element = T>> Argument<GlobalVector<'static, T, $MUT>> for &$($mutable)? M {
            fn bind(self, binder: &mut Binder) -> Result<GlobalVector<'static, T, $MUT>> {
                binder.vector(self.buffer())
            }
        }
    };
}

views!(Memory, false);
views!(MemoryMut, true, mut);

fn source<T: Element, F: Form>(
    matrices: &Located,
    boxes: Option<TensorBox>,
    binder: &mut Binder,
) -> Result<Mapped<'static, T, F, false>> {
    binder.batch::<T, F, false>(matrices)?;
    // The binder gives an empty batch a 0 x 0 first matrix, which a `Fixed` shape cannot represent.
    if F::LAYOUT.is_some() && matrices.placement.len == 0 {
        let name = "the length of the batch for a `Fixed` source";
        return Err(Error::invalid(name, "0", "at least one matrix, or another form"));
    }
    Ok(binder.mapped(&matrices.placement, boxes))
}

impl<T: Element, M: Matrices<Element = T>, L: TileLayout, F: Form> Argument<Source<'static, T, L, F>> for &M {
    fn bind(self, binder: &mut Binder) -> Result<Source<'static, T, L, F>> {
        let mapped = source(&self.locate(), const { TensorBox::of(&L::LAYOUT, size_of::<T>()) }, binder)?;
        // SAFETY: the tensor map has the boxes of `L`, and the binder ensures that the first matrix exists or is empty.
        Ok(unsafe { Source::new(mapped) })
    }
}

impl<T: Element, M: Matrices<Element = T>, F: Form> Argument<RawSource<T, F>> for &M {
    fn bind(self, binder: &mut Binder) -> Result<RawSource<T, F>> {
        let boxes = binder.kernel.bounds.boxes;
        source(&self.locate(), boxes[boxes.len() - binder.names.len()], binder).map(RawSource)
    }
}

impl<T: Element, M: MatricesMut<Element = T>, O: Ordered> Argument<Output<'static, T, O>> for &mut M {
    fn bind(self, binder: &mut Binder) -> Result<Output<'static, T, O>> {
        // Dereference only once: a user's `deref_mut` may return different matrices from `deref`, and on each call.
        let batch = self.as_batch_mut();
        let located = batch.locate();
        binder.batch::<T, O, true>(&located)?;
        if !O::HAS_OWN_SHAPE {
            let Placement { len, shape: [rows, cols], .. } = located.placement;
            binder.outputs.push((binder.names[0], [len, rows, cols]));
        }
        let boxes = const { TensorBox::of(&Staging::<T, O>::LAYOUT, size_of::<T>()) };
        let mapped = binder.mapped(&located.placement, boxes);
        // SAFETY: the tensor map has the staging tile's boxes, and the first matrix exists or is empty.
        Ok(unsafe { Output::new(mapped) })
    }
}

/// A tuple with an [`Argument`] for each of a kernel's parameters except its `SharedMemory`.
#[diagnostic::on_unimplemented(
    message = "the number of arguments is not that of the kernel's parameters: pass a tuple with one for each",
    label = "compare this with the kernel's signature",
    note = "a `SharedMemory` takes no argument, and a tuple of one needs a comma, as in `(&a,)`"
)]
pub trait Arguments<P> {
    #[doc(hidden)]
    fn bind(self, binder: &mut Binder) -> Result<P>;
    /// A pointer to each parameter, as the driver takes them.
    #[doc(hidden)]
    fn pointers(parameters: &mut P) -> Vec<*mut c_void>;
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

            fn pointers(($($P,)*): &mut ($($P,)*)) -> Vec<*mut c_void> {
                vec![$(std::ptr::from_mut($P).cast()),*]
            }
        }
        tuples!(@shorter $($A $P)*);
    };
    (@shorter) => {};
    (@shorter $A:ident $P:ident $($rest:ident)*) => { tuples!($($rest)*); };
}

tuples!(A0 P0 A1 P1 A2 P2 A3 P3 A4 P4 A5 P5 A6 P6 A7 P7 A8 P8 A9 P9 A10 P10 A11 P11 A12 P12 A13 P13 A14 P14 A15 P15);
