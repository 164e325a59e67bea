//! Values that are passed to a kernel by copying their bytes.
#![allow(unsafe_code)]

use super::fingerprint::Fingerprint;
use crate::divisor::Divisor;
use crate::element::{Element, ElementType, Scalar};

/// A kernel's parameter that is plain data: an element, a `usize`, an `isize`, a `bool`, a [`Divisor`], an array of
/// parameters, or a `#[repr(C)]` struct with `#[derive(Parameter)]`.
///
/// # Safety
/// Implement it only with the derive, which checks that the type holds no pointer and has the same layout on the host
/// and the GPU.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be passed to a kernel: use numbers, arrays, views, or a struct with `#[derive(Parameter)]`"
)]
pub unsafe trait Parameter: Copy + Send + Sync + 'static {
    /// If the type is a single number, the element type with the same representation.
    #[doc(hidden)]
    const ELEMENT: Option<ElementType> = None;
    /// A hash of the types and offsets of its fields.
    #[doc(hidden)]
    const PARTS: usize;
}

macro_rules! parameters {
    ($([$($generics:tt)*] $type:ty: $element:expr, $parts:expr;)*) => {$(
        // SAFETY: each of these types holds only numbers, and has the same layout on the host and the GPU.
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
