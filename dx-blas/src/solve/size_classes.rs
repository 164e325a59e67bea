//! Launches the batched kernels. Each routine has three size classes, and takes the smallest that holds the matrices.

use crate::kernels::solve::batched::*;
use crate::kernels::{C32, C64};
use crate::view::{Views, ViewsMut};
use dx::Error;
use dx::prelude::*;

/// No other crate can name this trait. Its functions are inlined, so that a program compiles only those that it calls.
pub trait SizeClasses: Field {
    /// The most rows or columns that a matrix may have.
    const MAX_BATCHED: usize;

    fn getrf_each(a: ViewsMut<Self>, pivots: &mut Buffer<u32>, info: &mut Buffer<u32>) -> Result<(), Error>;
    fn getrs_each(factors: Views<Self>, pivots: &Buffer<u32>, b: ViewsMut<Self>) -> Result<(), Error>;
    fn potrf_each(a: ViewsMut<Self>, info: &mut Buffer<u32>) -> Result<(), Error>;
    fn potrs_each(factors: Views<Self>, is_conjugated: bool, b: ViewsMut<Self>) -> Result<(), Error>;
    fn geqrf_each(a: ViewsMut<Self>, tau: &mut Buffer<Self>) -> Result<(), Error>;
    fn geqrs_each(
        factors: Views<Self>,
        tau: &Buffer<Self>,
        b: ViewsMut<Self>,
        info: &mut Buffer<u32>,
    ) -> Result<(), Error>;
}

/// Enqueues `$kernel` for the matrices `$a`, on the stream of `$output`. `$other` is the kernel for the largest class.
macro_rules! enqueue {
    ($kernel:ident<$Solver:ident<$Wrapper:ident<$T:ty, $large:ident>>>, $a:ident, $output:ident, $arguments:expr) => {
        enqueue!($kernel<$Solver<$Wrapper<$T>>>, $kernel<$Solver<$Wrapper<Large<$T, $large>>>>, $a, $output, $arguments)
    };
    ($kernel:ident<$Solver:ident<$Wrapper:ident<$T:ty>>>, $other:ty, $a:ident, $output:ident, $arguments:expr) => {{
        let device = $output.first().device().clone();
        let count = $a.len();
        match $a.layout().rows().max($a.layout().cols()) {
            ..=SMALL => {
                let blocks = count.div_ceil($Solver::<Small<$T>>::SYSTEMS);
                $kernel::<$Solver<$Wrapper<Small<$T>>>>::on(&device)?.enqueue(blocks, $arguments)
            }
            ..=MEDIUM => $kernel::<$Solver<$Wrapper<Medium<$T>>>>::on(&device)?.enqueue(count, $arguments),
            _ => <$other>::on(&device)?.enqueue(count, $arguments),
        }
    }};
}

macro_rules! size_classes {
    ($($feature:literal $T:ty: $large:ident;)*) => {$(
        #[cfg(feature = $feature)]
        #[allow(clippy::match_overlapping_arm)]
        impl SizeClasses for $T {
            const MAX_BATCHED: usize = $large;

            #[inline]
            fn getrf_each(
                mut a: ViewsMut<Self>,
                pivots: &mut Buffer<u32>,
                info: &mut Buffer<u32>,
            ) -> Result<(), Error> {
                enqueue!(getrf_each<Lu<Factoring<$T, $large>>>, a, a, (&mut a, pivots, info))
            }

            #[inline]
            fn getrs_each(factors: Views<Self>, pivots: &Buffer<u32>, mut b: ViewsMut<Self>) -> Result<(), Error> {
                enqueue!(getrs_each<Lu<Solving<$T, $large>>>, factors, b, (&factors, pivots, &mut b))
            }

            #[inline]
            fn potrf_each(mut a: ViewsMut<Self>, info: &mut Buffer<u32>) -> Result<(), Error> {
                enqueue!(potrf_each<Cholesky<Factoring<$T>>>, potrf_by_quarters<$T, { $large / 2 }>, a, a, (&mut a, info))
            }

            #[inline]
            fn potrs_each(factors: Views<Self>, is_conjugated: bool, mut b: ViewsMut<Self>) -> Result<(), Error> {
                enqueue!(potrs_each<Cholesky<Solving<$T, $large>>>, factors, b, (&factors, is_conjugated, &mut b))
            }

            #[inline]
            fn geqrf_each(mut a: ViewsMut<Self>, tau: &mut Buffer<Self>) -> Result<(), Error> {
                enqueue!(geqrf_each<Qr<Factoring<$T, $large>>>, a, a, (&mut a, tau))
            }

            #[inline]
            fn geqrs_each(
                factors: Views<Self>,
                tau: &Buffer<Self>,
                mut b: ViewsMut<Self>,
                info: &mut Buffer<u32>,
            ) -> Result<(), Error> {
                enqueue!(geqrs_each<Qr<Solving<$T, $large>>>, factors, b, (&factors, tau, &mut b, info))
            }
        }
    )*};
}

size_classes! {
    "f32" f32: LARGE;
    "f64" f64: LARGE;
    "complex" C32: LARGE;
    "complex" C64: LARGE_C64;
}
