//! Blocked Cholesky factorisation, a band of columns at a time, and the solve with its factor.
//!
//! L is computed in a second matrix. Its columns are aligned, and products may write above its diagonal.

use super::solvable::{Band, Solvable};
use super::trsm::{Diagonal, Triangle, require_system, require_writable, solve};
use crate::gemm::product::gemm;
use crate::view::{View, ViewMut};
use dx::{Error, Layout, Matrix, Memory, MemoryMut};

/// A band is the columns that one launch factors, after a GEMM has added up the contribution of all earlier columns to
/// them. It has about this many for each multiprocessor.
const BAND_PER_SM: usize = 4;
/// Up to this many columns for each multiprocessor, the steps along the diagonal take longer than the products, so the
/// whole matrix is one band.
const SINGLE_BAND_PER_SM: usize = 46;

/// The time of a block's own factorisation, and of a step along the diagonal, in products of two tiles on an H100.
const PANEL_COST: usize = 8;
const STEP_COST: usize = 9;

/// In the second matrix, each column starts on a cache line.
const LINE_BYTES: usize = 128;

/// Factors a Hermitian positive definite matrix as `A = L L^H` or `A = U^H U`, and waits for the result. The factor
/// overwrites the given triangle of `a`. The other triangle is neither read nor written.
///
/// It returns `None` on success. If A is not positive definite, it returns the first step `k` whose pivot is not
/// positive, counted from 0. The first `k` rows and columns then hold the factor of A's leading `k` x `k` submatrix,
/// and row `k` of L, or column `k` of U, is final before its diagonal. The rest of the triangle may hold anything.
///
/// The matrix may have any strides. The call works on a temporary copy, so it needs device memory for a second matrix,
/// for one more column of tiles, and for the scratch of [`gemm`].
///
/// ```
/// use dx::prelude::*;
/// use dx_blas::{Triangle, potrf, potrs};
///
/// let device = Device::best()?;
/// let mut a = Matrix::new(device.upload(&[4.0, 2.0, -7.0, 17.0])?, Layout::col_major(2, 2))?;
/// let mut b = Matrix::new(device.upload(&[8.0, 36.0])?, Layout::col_major(2, 1))?;
/// assert_eq!(potrf::<f64>(Triangle::Lower, &mut a)?, None);
/// assert_eq!(a.memory().to_vec()?, [2.0, 1.0, -7.0, 4.0]);
/// potrs(Triangle::Lower, &a, &mut b)?;
/// assert_eq!(b.memory().to_vec()?, [1.0, 2.0]);
/// # Ok::<(), dx::Error>(())
/// ```
///
/// # Errors
/// If the matrix is not square, is stored in fractals or has elements that overlap, if there is no room for the copy,
/// or if the GPU is older than sm_80. The matrix is then unchanged.
pub fn potrf<T: Solvable>(
    triangle: Triangle,
    a: &mut Matrix<impl MemoryMut<Element = T>>,
) -> Result<Option<usize>, Error> {
    factor(triangle, a.view_mut())
}

/// Enqueues the solve of `A X = B`, which overwrites `b` with X. The given triangle of `factor` is the result of
/// [`potrf`], which has an example. The other triangle has no effect.
///
/// # Errors
/// Those of [`trsm`](crate::trsm()).
pub fn potrs<T: Solvable>(
    triangle: Triangle,
    factor: &Matrix<impl Memory<Element = T>>,
    b: &mut Matrix<impl MemoryMut<Element = T>>,
) -> Result<(), Error> {
    substitute(triangle, factor.view(), b.view_mut())
}

fn substitute<T: Solvable>(triangle: Triangle, factor: View<T>, b: ViewMut<T>) -> Result<(), Error> {
    let device = b.device();
    require_system(&factor, &b)?;
    // With no right-hand side this computes nothing, but it rejects a factor on another device before B is changed.
    (T::LAUNCHES.solve_sides)(device, factor, [false; 2], b.submatrix(0..b.rows(), 0..0)?)?;
    for half in [Triangle::Lower, Triangle::Upper] {
        if half == triangle {
            solve(device, (half, Diagonal::NonUnit), factor, b)?;
        } else {
            // The conjugate of X solves the transposed system for the conjugate of B.
            (T::LAUNCHES.conjugate_all)(b)?;
            solve(device, (half, Diagonal::NonUnit), factor.transposed(), b)?;
            (T::LAUNCHES.conjugate_all)(b)?;
        }
    }
    Ok(())
}

fn factor<T: Solvable>(triangle: Triangle, a: ViewMut<T>) -> Result<Option<usize>, Error> {
    let (device, order) = (a.device(), a.rows());
    if a.cols() != order {
        return Err(Error::invalid("the shape of A", format!("{order} x {}", a.cols()), "a square"));
    }
    require_writable("the layout of A", &a)?;
    if order == 0 {
        return Ok(None);
    }
    let layout = Layout::col_major(order, order).with_ld(order.next_multiple_of(LINE_BYTES / size_of::<T>()));
    let (tile, tiles) = (T::LAUNCHES.tile, order.div_ceil(T::LAUNCHES.tile));
    let mut factor = device.temporary_matrix(layout)?;
    let mut diagonals = device.temporary_matrix(Layout::col_major(tile, tiles * tile))?;
    let (mut progress, mut failed_step) = (device.temporary(tiles + 1)?, device.temporary(1)?);
    progress.write(0, &vec![0; tiles + 1])?;
    failed_step.write(0, &[u32::MAX])?;

    // The transpose of A is its conjugate, whose L is the transpose of U.
    let lower = if triangle == Triangle::Lower { a } else { a.transposed() };
    let (factor, diagonals) = (factor.view_mut(), diagonals.view_mut());
    let is_single = order <= SINGLE_BAND_PER_SM * device.sm_count();
    let band = if is_single { order } else { (BAND_PER_SM * device.sm_count() / tile).max(1) * tile };
    for first in (0..order).step_by(band) {
        let (cols, rest) = (first..order.min(first + band), first..order);
        if first > 0 {
            let adjoint = match T::TYPE.complex {
                true => factor.submatrix(0..first, cols.clone())?,
                false => factor.submatrix(cols.clone(), 0..first)?.transposed(),
            };
            let left = factor.submatrix(rest.clone(), 0..first)?;
            gemm(T::ONE, &left.view(), &adjoint.view(), T::ZERO, &mut factor.submatrix(rest, cols.clone())?)?;
        }
        let (steps, blocks) = (cols.len().div_ceil(tile), cols.step_by(tile).map(|col| tiles - col / tile).sum());
        // A step along the diagonal is faster if no other block shares its multiprocessor. That pays while those steps
        // take longer than all blocks' work. The average block multiplies `steps / 3` pairs of tiles.
        let are_alone = device.sm() == 90 && blocks * (steps / 3 + PANEL_COST) <= STEP_COST * steps * device.sm_count();
        (T::LAUNCHES.factor_band)(
            Band { first, blocks, are_alone },
            lower.view(),
            [factor, diagonals],
            [&mut progress, &mut failed_step],
        )?;
    }
    (T::LAUNCHES.copy_lower)(factor.view(), lower)?;
    Ok(failed_step.to_vec()?.pop().filter(|&step| step != u32::MAX).map(|step| step as usize))
}
