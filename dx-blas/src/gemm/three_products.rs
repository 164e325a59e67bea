//! A complex product from three real ones in place of four: the 3M method.

use super::input::Input;
use super::product::gemm;
use super::repack::temporary;
use crate::kernels::parts::{SPAN, join_parts, split_parts};
use crate::view::{View, ViewMut};
use dx::{Batch, Buffer, Complex, Device, Error, Matrix, Memory, MemoryMut, Order};

/// The break-even point: when the harmonic mean of M, N and K is about this, the extra passes over A, B and C cost as
/// much as the fourth real product would.
const LEAST_SIDE: f64 = 1024.0;

/// `Complex<f32>` or `Complex<f64>`, for [`gemm_3m`].
pub trait ComplexInput: Input<Sum = Self, Output = Self> {
    /// No other crate can implement an [`Input`], which seals the trait.
    #[doc(hidden)]
    fn in_three_products(scales: [Self; 2], operands: [View<Self>; 2], c: ViewMut<Self>) -> Result<(), Error>;
}

/// Enqueues `c = alpha a b + beta c` as [`gemm`] does, but from three real products in place of four, as the BLAS's
/// `zgemm3m` does.
///
/// The error of each element is still small relative to that element of `|a| |b|`. But an imaginary part that is much
/// smaller than the real part, or the reverse, may have a large relative error, and an infinite element gives NaNs.
///
/// It needs temporary memory of 1.5 times the size of the three matrices. It calls [`gemm`] instead if there is no room
/// for that, if a matrix is stored in fractals, or if the product is too small to gain: that is, if the harmonic mean
/// of M, N and K is under 1024.
///
/// ```
/// use dx::prelude::*;
///
/// let device = Device::best()?;
/// let a = Matrix::new(device.upload(&[Complex::new(1.0, 2.0)])?, Layout::row_major(1, 1))?;
/// let mut c = Matrix::new(device.zeros(1)?, Layout::row_major(1, 1))?;
/// dx_blas::gemm_3m::<Complex<f64>>(convert(1), &a, &a, convert(0), &mut c)?;
/// assert_eq!(c.memory().to_vec()?, [Complex::new(-3.0, 4.0)]);
/// # Ok::<(), dx::Error>(())
/// ```
///
/// # Errors
/// Those of [`gemm`].
pub fn gemm_3m<T: ComplexInput>(
    alpha: T,
    a: &Matrix<impl Memory<Element = T>>,
    b: &Matrix<impl Memory<Element = T>>,
    beta: T,
    c: &mut Matrix<impl MemoryMut<Element = T>>,
) -> Result<(), Error> {
    let (a, b, mut c) = (a.view(), b.view(), c.view_mut());
    let size = [c.rows(), c.cols(), a.cols()];
    let is_large = 3.0 / size.iter().map(|&side| 1.0 / side as f64).sum::<f64>() >= LEAST_SIDE;
    let is_strided = [a.layout(), b.layout(), c.layout()].iter().all(|layout| layout.strides().is_some());
    if is_large && is_strided && alpha != T::ZERO && [a.rows(), b.cols(), b.rows()] == size {
        match T::in_three_products([alpha, beta], [a, b], c) {
            Err(Error::OutOfMemory { .. }) => {}
            result => return result,
        }
    }
    gemm(alpha, &a, &b, beta, &mut c)
}

fn blocks<M: Memory>(matrix: &Matrix<M>) -> usize {
    matrix.rows().saturating_mul(matrix.cols().div_ceil(SPAN))
}

macro_rules! complex_inputs {
    ($($R:ty)*) => {$(
        impl ComplexInput for Complex<$R> {
            fn in_three_products(scales: [Self; 2], [a, b]: [View<Self>; 2], mut c: ViewMut<Self>) -> Result<(), Error> {
                // The kernels work along rows, so a column-major matrix is transposed first.
                fn parts(device: &Device, matrix: View<Complex<$R>>) -> Result<Batch<Buffer<$R>>, Error> {
                    if matrix.layout().order() == Order::ColMajor {
                        return parts(device, matrix.transposed()).map(Batch::transposed);
                    }
                    let mut parts = temporary(device, [3, matrix.rows(), matrix.cols()])?;
                    split_parts::<$R>::on(device)?.enqueue(blocks(&matrix), (&matrix, &mut parts)).map(|()| parts)
                }
                let (a, b) = match c.layout().order() {
                    Order::RowMajor => (a, b),
                    Order::ColMajor => {
                        c = c.transposed();
                        (b.transposed(), a.transposed())
                    }
                };
                let device = c.device().clone();
                let mut products = temporary(&device, [3, c.rows(), c.cols()])?;
                gemm::<$R>(1.0, &parts(&device, a)?, &parts(&device, b)?, 0.0, &mut products)?;
                join_parts::<$R>::on(&device)?.enqueue(blocks(&c), (scales[0], &products, scales[1], &mut c))
            }
        }
    )*};
}
complex_inputs!(f32 f64);
