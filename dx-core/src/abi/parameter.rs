//! Values that a kernel takes as they are.
#![allow(unsafe_code)]

use super::fingerprint::Fingerprint;
use crate::divisor::Divisor;
use crate::element::{Element, ElementType, Scalar};

/// A kernel's parameter that is plain data: an element, a `usize`, an `isize`, a `bool`, a [`Divisor`], an array of
/// parameters, or a `#[repr(C)]` struct with `#[derive(Parameter)]`.
///
/// # Safety
/// Only the derive implements this. It checks that the type holds no address, and lies alike on the host and the GPU.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be passed to a kernel: use numbers, arrays, views, or a struct with `#[derive(Parameter)]`"
)]
pub unsafe trait Parameter: Copy + Send + Sync + 'static {
    /// The element type with the same bytes, for a single number.
    #[doc(hidden)]
    const ELEMENT: Option<ElementType> = None;
    /// Of the types and places of its parts.
    #[doc(hidden)]
    const PARTS: usize;
}

macro_rules! parameters {
    ($([$($generics:tt)*] $type:ty: $element:expr, $parts:expr;)*) => {$(
        // SAFETY: it is made of numbers.
        unsafe impl<$($generics)*> Parameter for $type {
            const ELEMENT: Option<ElementType> = $element;
            const PARTS: usize = $parts.0 as usize;
        }
    )*};
}

parameters! {
    [T: Element] T: Some(T::TYPE), Fingerprint::NEW.text(T::TYPE.name());
    [] usize: Some(ElementType::real(Scalar::U64)), Fingerprint::NEW.text("u64");
    [] isize: Some(ElementType::real(Scalar::I64)), Fingerprint::NEW.text("i64");
    [] bool: None, Fingerprint::NEW.text("bool");
    [] Divisor: None, Fingerprint::NEW.text("Divisor");
    [T: Parameter, const LEN: usize] [T; LEN]: None, Fingerprint::NEW.numbers(&[T::PARTS, LEN]);
}
