//! LU, Cholesky and QR of each matrix of a batch, and the solves with their factors.

use super::solvable::Solvable;
use super::trsm::Triangle;
use dx::{Buffer, Element, Error, Layout, Matrices, MatricesMut};

/// Enqueues the factorisation `P A = L U` of each M x N matrix, in place, as [`getrf`](crate::getrf) does for one.
///
/// `pivots` gets `min(M, N)` row indices for each matrix in turn, counted from 0. `info` gets one value for each
/// matrix, as in LAPACK: 0, or the step of the first zero pivot, counted from 1.
///
/// ```
/// use dx::prelude::*;
/// use dx_blas::{getrf_batched, getrs_batched};
///
/// let device = Device::best()?;
/// let mut a = Batch::new(device.upload(&[1.0, 4.0, 3.0, 4.0, 2.0, 0.0, 0.0, 4.0])?, Layout::col_major(2, 2), 2)?;
/// let mut b = Batch::new(device.upload(&[7.0, 12.0, 6.0, 16.0])?, Layout::col_major(2, 1), 2)?;
/// let (mut pivots, mut info) = (device.zeros(4)?, device.zeros(2)?);
/// getrf_batched::<f64>(&mut a, &mut pivots, &mut info)?;
/// getrs_batched(&a, &pivots, &mut b)?;
/// assert_eq!(info.to_vec()?, [0, 0]);
/// assert_eq!(b.memory().to_vec()?, [1.0, 2.0, 3.0, 4.0]);
/// # Ok::<(), dx::Error>(())
/// ```
///
/// # Errors
/// If the matrices have more than 128 rows or columns (96 in complex f64), are stored in fractals or overlap, if a
/// buffer has the wrong length or is on another device, or if the GPU is older than sm_80. With more than 64 rows or
/// columns, all types except f32 also fail on sm_86, sm_89 and sm_120, which have too little shared memory. After an
/// error, nothing has been changed.
pub fn getrf_batched<T: Solvable>(
    a: &mut impl MatricesMut<Element = T>,
    pivots: &mut Buffer<u32>,
    info: &mut Buffer<u32>,
) -> Result<(), Error> {
    let a = a.as_batch_mut();
    require_small::<T>(a.layout())?;
    require_len("the length of the pivots", pivots, a.len(), steps(a.layout()))?;
    require_len("the length of info", info, a.len(), 1)?;
    T::getrf_each(a, pivots, info)
}

/// Enqueues the solve of `A X = B` for each matrix, which overwrites `b` with X. `factors` and `pivots` are the results
/// of [`getrf_batched`] for square matrices. A singular matrix gives infinities or NaN. The pivots are not checked, so
/// wrong ones give a wrong X.
///
/// # Errors
/// Those of [`getrf_batched`], or if the factors are not square, or if `b` differs from them in its number of matrices
/// or of rows.
pub fn getrs_batched<T: Solvable>(
    factors: &impl Matrices<Element = T>,
    pivots: &Buffer<u32>,
    b: &mut impl MatricesMut<Element = T>,
) -> Result<(), Error> {
    require_systems(factors, b)?;
    let factors = factors.as_batch();
    require_square(factors.layout())?;
    require_len("the length of the pivots", pivots, factors.len(), steps(factors.layout()))?;
    T::getrs_each(factors, pivots, b.as_batch_mut())
}

/// Enqueues the Cholesky factorisation `A = L L^H` or `A = U^H U` of each matrix, as [`potrf`](crate::potrf) does for
/// one. The factor overwrites the given triangle, and the other triangle is neither read nor written.
///
/// `info` gets one value for each matrix, as in LAPACK: 0, or the step of the first non-positive pivot, counted from 1.
///
/// # Errors
/// If the matrices are not square. The errors of [`getrf_batched`] apply too, except for the one about shared memory.
pub fn potrf_batched<T: Solvable>(
    triangle: Triangle,
    a: &mut impl MatricesMut<Element = T>,
    info: &mut Buffer<u32>,
) -> Result<(), Error> {
    let a = a.as_batch_mut();
    require_small::<T>(a.layout())?;
    require_square(a.layout())?;
    require_len("the length of info", info, a.len(), 1)?;
    // The transpose of A is its conjugate, whose L is the transpose of U.
    T::potrf_each(if triangle == Triangle::Upper { a.transposed() } else { a }, info)
}

/// Enqueues the solve of `A X = B` for each matrix, which overwrites `b` with X. The given triangle of `factors` is the
/// result of [`potrf_batched`], and the other one is not read.
///
/// # Errors
/// Those of [`getrs_batched`].
pub fn potrs_batched<T: Solvable>(
    triangle: Triangle,
    factors: &impl Matrices<Element = T>,
    b: &mut impl MatricesMut<Element = T>,
) -> Result<(), Error> {
    require_systems(factors, b)?;
    let factors = factors.as_batch();
    require_square(factors.layout())?;
    let is_upper = triangle == Triangle::Upper;
    T::potrs_each(if is_upper { factors.transposed() } else { factors }, is_upper, b.as_batch_mut())
}

/// Enqueues the factorisation `A = Q R` of each M x N matrix, as LAPACK's `geqrf` does. `a` gets R, and below the
/// diagonal the Householder reflectors whose product is Q. `tau` gets the `min(M, N)` scalar factors of the reflectors,
/// for each matrix in turn.
///
/// # Errors
/// Those of [`getrf_batched`].
pub fn geqrf_batched<T: Solvable>(a: &mut impl MatricesMut<Element = T>, tau: &mut Buffer<T>) -> Result<(), Error> {
    let a = a.as_batch_mut();
    require_small::<T>(a.layout())?;
    require_len("the length of tau", tau, a.len(), steps(a.layout()))?;
    T::geqrf_each(a, tau)
}

/// Enqueues a least-squares solve for each matrix. The X that minimises the 2-norm of each column of `A X - B`
/// overwrites the first N rows of `b`. In each column, the remaining rows have the same 2-norm as that residual.
/// `factors` and `tau` are the results of [`geqrf_batched`].
///
/// `info` gets one value for each matrix: 0, or the position of the first zero or infinity on the diagonal of R,
/// counted from 1, in which case that matrix's B is unchanged. If B has no columns, `info` is always 0.
///
/// # Errors
/// Those of [`getrf_batched`], or if the factors have more columns than rows, or if `b` differs from them in its number
/// of matrices or of rows.
pub fn geqrs_batched<T: Solvable>(
    factors: &impl Matrices<Element = T>,
    tau: &Buffer<T>,
    b: &mut impl MatricesMut<Element = T>,
    info: &mut Buffer<u32>,
) -> Result<(), Error> {
    require_systems(factors, b)?;
    let factors = factors.as_batch();
    let layout = factors.layout();
    if layout.cols() > layout.rows() {
        return Err(Error::invalid("the shape of A", shape(layout), "no more columns than rows"));
    }
    require_len("the length of tau", tau, factors.len(), steps(layout))?;
    require_len("the length of info", info, factors.len(), 1)?;
    T::geqrs_each(factors, tau, b.as_batch_mut(), info)
}

fn steps(layout: Layout) -> usize {
    layout.rows().min(layout.cols())
}

fn shape(layout: Layout) -> String {
    format!("{} x {}", layout.rows(), layout.cols())
}

fn require_small<T: Solvable>(layout: Layout) -> Result<(), Error> {
    if layout.rows().max(layout.cols()) <= T::MAX_BATCHED {
        return Ok(());
    }
    Err(Error::invalid("the shape of A", shape(layout), "at most 128 rows and columns, or 96 in complex f64"))
}

fn require_square(layout: Layout) -> Result<(), Error> {
    if layout.rows() == layout.cols() {
        Ok(())
    } else {
        Err(Error::invalid("the shape of A", shape(layout), "a square"))
    }
}

fn require_len<T: Element>(name: &'static str, buffer: &Buffer<T>, count: usize, each: usize) -> Result<(), Error> {
    if count.checked_mul(each) == Some(buffer.len()) {
        return Ok(());
    }
    let expected = format!("{}, which is {each} for each of {count} matrices", count as u128 * each as u128);
    Err(Error::invalid(name, buffer.len(), &expected))
}

fn require_systems<T: Solvable>(a: &impl Matrices<Element = T>, b: &impl Matrices<Element = T>) -> Result<(), Error> {
    let (a, b) = (a.as_batch(), b.as_batch());
    require_small::<T>(a.layout())?;
    if a.len() == b.len() && a.layout().rows() == b.layout().rows() {
        return Ok(());
    }
    let value = format!("{} of {}, with {} A of {}", b.len(), shape(b.layout()), a.len(), shape(a.layout()));
    Err(Error::invalid("the batch B", value, "as many matrices as A, with as many rows"))
}
