//! The four element types of the BLAS, and the kernel launches for each.

use crate::kernels::tiles::{LINE, SQUARE, Structure, merge, plain_product, plain_solve, recompute_nans};
use crate::solve::solvable::Solvable;
use crate::view::{View as Source, ViewMut as Target};
use dx::{Complex, Element, Error};

/// An element type of the BLAS: `f32`, `f64`, `Complex<f32>` or `Complex<f64>`.
pub trait Number: Solvable + Kernels {}

/// No other crate can name it, which seals [`Number`].
pub trait Kernels: Element {
    fn narrowed(scale: Complex<f64>) -> Self;

    fn plain_product(
        scales: [Self; 2],
        a: &Source<Self>,
        b: &Source<Self>,
        c: &mut Target<Self>,
        structures: [Structure; 3],
    ) -> Result<(), Error>;

    fn recompute_nans(
        alpha: Self,
        a: &Source<Self>,
        b: &Source<Self>,
        c: &mut Target<Self>,
        structures: [Structure; 2],
    ) -> Result<(), Error>;

    fn plain_solve(alpha: Self, a: &Source<Self>, of_a: Structure, b: &mut Target<Self>) -> Result<(), Error>;

    fn merge(from: &Source<Self>, beta: Self, to: &mut Target<Self>, structures: [Structure; 2]) -> Result<(), Error>;
}

pub fn squares([rows, cols]: [usize; 2]) -> (usize, usize) {
    (rows.div_ceil(SQUARE), cols.div_ceil(SQUARE))
}

macro_rules! numbers {
    ($($T:ty: $scale:ident => $narrowed:expr;)*) => {
        $(
            impl Number for $T {}

            impl Kernels for $T {
                fn narrowed($scale: Complex<f64>) -> Self {
                    $narrowed
                }

                fn plain_product(
                    [alpha, beta]: [Self; 2],
                    a: &Source<Self>,
                    b: &Source<Self>,
                    c: &mut Target<Self>,
                    structures: [Structure; 3],
                ) -> Result<(), Error> {
                    let blocks = (c.rows() * c.cols()).div_ceil(LINE);
                    plain_product::<$T>::on(c.device())?.enqueue(blocks, (alpha, a, b, beta, c, structures))
                }

                fn recompute_nans(
                    alpha: Self,
                    a: &Source<Self>,
                    b: &Source<Self>,
                    c: &mut Target<Self>,
                    structures: [Structure; 2],
                ) -> Result<(), Error> {
                    let grid = squares([c.rows(), c.cols()]);
                    recompute_nans::<$T>::on(c.device())?.enqueue(grid, (alpha, a, b, c, structures))
                }

                fn plain_solve(alpha: Self, a: &Source<Self>, of_a: Structure, b: &mut Target<Self>) -> Result<(), Error> {
                    plain_solve::<$T>::on(b.device())?.enqueue(b.cols().div_ceil(LINE), (alpha, a, of_a, b))
                }

                fn merge(from: &Source<Self>, beta: Self, to: &mut Target<Self>, [of_from, of_to]: [Structure; 2]) -> Result<(), Error> {
                    merge::<$T>::on(to.device())?.enqueue(squares([to.rows(), to.cols()]), (from, of_from, beta, to, of_to))
                }
            }
        )*
    };
}

numbers! {
    f32: scale => scale.re as f32;
    f64: scale => scale.re;
    Complex<f32>: scale => dx::convert(scale);
    Complex<f64>: scale => scale;
}
