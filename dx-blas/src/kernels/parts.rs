//! The elementwise passes before and after the three real products of the 3M method.

use core::ops::{Add, Mul, Sub};
use dx::prelude::*;

/// The threads of a block. Each takes one element, and all work on the same row.
pub const SPAN: usize = 256;

#[inline]
fn place(cols: usize) -> [usize; 2] {
    let across = cols.div_ceil(SPAN) as u32;
    [(block::idx_x() as u32 / across) as usize, (block::idx_x() as u32 % across) as usize * SPAN + thread::idx_x()]
}

/// Writes the real part, the imaginary part and their sum to the three matrices of `to`.
#[kernel(sm = 80, block = SPAN, instances = [<f32>, <f64>])]
pub fn split_parts<R: Element + Add<Output = R>>(from: Global<Complex<R>>, to: GlobalBatchMut<R>)
where
    Complex<R>: Element,
{
    let [row, col] = place(from.cols());
    if col < from.cols() {
        let Complex { re, im } = from.get(row, col);
        to.at(0).set(row, col, re);
        to.at(1).set(row, col, im);
        to.at(2).set(row, col, re + im);
    }
}

/// `c = alpha a b + beta c`, from the `products` of the parts that [`split_parts`] has made of `a` and `b`.
#[kernel(sm = 80, block = SPAN, instances = [<f32>, <f64>])]
pub fn join_parts<R: Element + Sub<Output = R>>(
    alpha: Complex<R>,
    products: GlobalBatch<R>,
    beta: Complex<R>,
    c: GlobalMut<Complex<R>>,
) where
    Complex<R>: Element + Add<Output = Complex<R>> + Mul<Output = Complex<R>>,
{
    let [row, col] = place(c.cols());
    if col < c.cols() {
        let [real, imaginary, sums] = [0, 1, 2].map(|part| products.at(part).get(row, col));
        let product = alpha * Complex::new(real - imaginary, sums - real - imaginary);
        c.set(row, col, if beta == Complex::<R>::ZERO { product } else { product + beta * c.get(row, col) });
    }
}
