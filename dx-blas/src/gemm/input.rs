//! The input types of `gemm`, and the table of kernel launches for each.

use super::choice::Shape;
use super::passes::{Emulated, InPieces};
use crate::kernels::copy::{SQUARE, copy_squares};
use crate::kernels::gemm::*;
use crate::kernels::{C32, C64};
use crate::view::{Views, ViewsMut};
use dx::Error;
use dx::prelude::*;

type Start<T, Out> = fn([<T as Input>::Sum; 2], &Views<T>, &Views<T>, &mut ViewsMut<Out>, Skip) -> Result<(), Error>;

/// A flag in device memory. If it is not zero when the kernel starts, the kernel does nothing.
pub type Skip<'a> = Option<&'a Buffer<u32>>;

/// The kernels that multiply `T`s into a C of `Out`s.
pub type Kernels<T, Out> = &'static [(Shape, Start<T, Out>)];

/// An element type of A and B.
///
/// | input | sum, alpha and beta | C |
/// | --- | --- | --- |
/// | `f16`, `bf16` | `f32` | the same as the input |
/// | `e4m3` | `f32` | `bf16` |
/// | `i8` | `i32` | `i32` |
/// | `tf32` | `f32` | `f32` |
/// | `f32`, `f64`, `Complex<f32>`, `Complex<f64>` | the same | the same |
#[diagnostic::on_unimplemented(
    message = "dx-blas has no kernel for `{Self}`: use f16, bf16, e4m3, i8, tf32, f32, f64 or their `Complex` with its feature on, or write a pipeline"
)]
pub trait Input: Element {
    /// The type of the sum, and of alpha and beta.
    type Sum: Element;
    /// The type of C.
    type Output: Element;

    /// No other crate can name a `Shape`, which seals the trait.
    #[doc(hidden)]
    const KERNELS: Kernels<Self, Self::Output>;
    #[doc(hidden)]
    const EMULATED: Option<InPieces<Self, Self::Sum, Self::Output>>;
    #[doc(hidden)]
    fn copy_squares(from: Views<Self>, to: ViewsMut<Self>) -> Result<(), Error>;
}

/// `f16` or `bf16`, whose products [`gemm_to_f32`](crate::gemm_to_f32) stores without rounding them to 16 bits.
#[diagnostic::on_unimplemented(message = "`gemm_to_f32` takes f16 or bf16, with its feature on, and not `{Self}`")]
pub trait Half: Input<Sum = f32> {
    #[doc(hidden)]
    const KERNELS_TO_F32: Kernels<Self, f32>;
}

macro_rules! implement {
    (Input $T:ty, $Sum:ty, $Out:ty, $kernels:expr) => {
        impl Input for $T {
            type Sum = $Sum;
            type Output = $Out;
            const KERNELS: Kernels<Self, $Out> = $kernels;
            const EMULATED: Option<InPieces<Self, $Sum, $Out>> = <Self as Emulated<$Sum, $Out>>::IN_PIECES;

            fn copy_squares(from: Views<Self>, mut to: ViewsMut<Self>) -> Result<(), Error> {
                let [down, across] = [to.layout().rows(), to.layout().cols()].map(|length| length.div_ceil(SQUARE));
                let (blocks, by_rows) =
                    (down.saturating_mul(across).saturating_mul(to.len()), from.layout().order() == Order::RowMajor);
                copy_squares::<$T>::on(to.first().device())?.enqueue(blocks, (&from, by_rows, &mut to))
            }
        }
    };
    (Half $T:ty, $Sum:ty, $Out:ty, $kernels:expr) => {
        impl Half for $T {
            const KERNELS_TO_F32: Kernels<Self, f32> = $kernels;
        }
    };
}

macro_rules! inputs {
    ($(
        $feature:literal $Trait:ident $T:ty, $Sum:ty, $Out:ty:
        $(($m:literal $n:literal $k:literal $threads:literal $blocks:literal $sm:literal $C:ident $More:tt [$($AB:ident)*]))*;
    )*) => {$(
        #[cfg(feature = $feature)]
        implement!($Trait $T, $Sum, $Out, &[$($({
            type G = Tile<$T, $Sum, $m, $n, $k, $threads, $sm, $AB, $C, $More>;
            // Not a closure, as every crate that uses the constant would compile that again.
            #[inline(never)]
            fn start([alpha, beta]: [$Sum; 2], a: &Views<$T>, b: &Views<$T>, c: &mut ViewsMut<$Out>, skip: Skip) -> Result<(), Error> {
                let launcher = multiply::<G, $Out, $C, $blocks>::on(c.first().device())?;
                let pipeline = skip.into_iter().try_fold(Pipeline::new(&launcher, a, b)?, Pipeline::skipped_if)?;
                launcher.enqueue(pipeline.grid(), (&pipeline, alpha, beta, c))
            }
            (Shape::of::<G>($blocks), start)
        },)*)*]);
    )*};
}
all_tiles!(inputs);
