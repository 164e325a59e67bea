//! Values that a kernel takes as they are.

use crate::Element;

/// A kernel's parameter that is plain data: an element, a `usize`, an `isize`, a `bool`, an array of parameters, or
/// a `#[repr(C)]` struct with `#[derive(Parameter)]`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be passed to a kernel: use numbers, arrays, views, or a struct with `#[derive(Parameter)]`"
)]
pub trait Parameter: Copy + Send + Sync + 'static {
    /// Only the derive, which checks the fields, defines this.
    #[doc(hidden)]
    const USE_THE_DERIVE: ();
}

macro_rules! parameters {
    ($([$($generics:tt)*] $type:ty;)*) => {$(
        impl<$($generics)*> Parameter for $type {
            const USE_THE_DERIVE: () = ();
        }
    )*};
}

parameters! {
    [T: Element] T;
    [] usize;
    [] isize;
    [] bool;
    [T: Parameter, const LEN: usize] [T; LEN];
}
