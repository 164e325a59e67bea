//! Triangular solves of whole matrices.

use super::solvable::Solvable;
use super::state::Update;
use crate::view::{View, ViewMut};
use dx::{Device, Error, Matrix, Memory, MemoryMut};

/// Up to this order, one kernel does the whole solve. A larger triangle is halved, as a GEMM is then worth its launch.
const MAX_DIRECT: usize = 512;

/// Where the symmetric or triangular matrix stands in a product.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// On the left, as in `a b`.
    Left,
    /// On the right, as in `b a`.
    Right,
}

/// The triangle of a square matrix that a routine uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Triangle {
    /// The diagonal and the elements below it.
    Lower,
    /// The diagonal and the elements above it.
    Upper,
}

/// Whether a triangle's diagonal is read, or taken to be ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Diagonal {
    /// The diagonal is taken to be ones, whatever is stored there.
    Unit,
    /// The stored diagonal is used.
    NonUnit,
}

/// Enqueues the solve of `A X = B`, which overwrites `b` with X. A is the given triangle of `a`, and the other triangle
/// has no effect.
///
/// Both matrices may have any strides, so `transposed` views give the transposed and right-hand forms. A zero on the
/// diagonal gives infinities or NaN.
///
/// # Errors
/// If `a` is not square or differs from `b` in its number of rows, if a matrix is stored in fractals or has a side
/// longer than 2^30, if the two are on different devices, if elements of `b` overlap, or if the GPU is older than
/// sm_80.
///
/// # Example
/// ```
/// use dx::prelude::*;
///
/// use dx_blas::{Diagonal, Triangle, trsm};
///
/// let device = Device::cpu();
/// let a = Matrix::new(device.upload(&[2.0, 0.0, 1.0, 4.0])?, Layout::row_major(2, 2))?;
/// let mut b = Matrix::new(device.upload(&[6.0, 23.0])?, Layout::col_major(2, 1))?;
/// trsm::<f64>(Triangle::Lower, Diagonal::NonUnit, &a, &mut b)?;
/// assert_eq!(b.memory().to_vec()?, [3.0, 5.0]);
/// # Ok::<(), dx::Error>(())
/// ```
pub fn trsm<T: Solvable>(
    triangle: Triangle,
    diagonal: Diagonal,
    a: &Matrix<impl Memory<Element = T>>,
    b: &mut Matrix<impl MemoryMut<Element = T>>,
) -> Result<(), Error> {
    let (a, b) = (a.view(), b.view_mut());
    require_system(&a, &b)?;
    solve(b.device(), (triangle, diagonal), a, b)
}

/// Checks the shapes and layouts before the first launch, so that no later launch rejects them with B half solved.
pub fn require_system<T: Solvable>(a: &View<T>, b: &ViewMut<T>) -> Result<(), Error> {
    if a.rows() != a.cols() || a.rows() != b.rows() {
        let value = format!("{} x {}, with B of {} x {}", a.rows(), a.cols(), b.rows(), b.cols());
        return Err(Error::invalid("the shape of A", value, "a square A with as many rows as B"));
    }
    require_plain("the layout of A", a)?;
    require_writable("the layout of B", b)
}

/// Each launch checks only its own submatrix, so it could miss elements that overlap in the whole matrix.
pub fn require_writable<T: Solvable>(name: &'static str, matrix: &ViewMut<T>) -> Result<(), Error> {
    require_plain(name, &matrix.view())?;
    if let Some(strides) = matrix.layout().strides().filter(|_| matrix.layout().overlaps()) {
        let value = format!("{} x {} with the strides {strides:?}", matrix.rows(), matrix.cols());
        return Err(Error::invalid(name, value, "strides with which no elements overlap"));
    }
    Ok(())
}

fn require_plain<T: Solvable>(name: &'static str, matrix: &View<T>) -> Result<(), Error> {
    let (rows, cols, is_plain) = (matrix.rows(), matrix.cols(), matrix.layout().strides().is_some());
    if is_plain && rows.max(cols) <= 1 << 30 {
        return Ok(());
    }
    let value = format!("{rows} x {cols}{}", if is_plain { "" } else { " in fractals" });
    Err(Error::invalid(name, value, "plain strides, and at most 2^30 rows and columns"))
}

pub fn solve<T: Solvable>(device: &Device, kind: (Triangle, Diagonal), a: View<T>, b: ViewMut<T>) -> Result<(), Error> {
    let (order, sides, is_upper) = (a.rows(), 0..b.cols(), kind.0 == Triangle::Upper);
    if order <= MAX_DIRECT {
        return (T::LAUNCHES.solve_sides)(device, a, [is_upper, kind.1 == Diagonal::Unit], b);
    }
    let half = order.div_ceil(2).next_multiple_of(MAX_DIRECT / 4);
    let [first, second] = if is_upper { [half..order, 0..half] } else { [0..half, half..order] };
    let (solved, rest) = (b.submatrix(first.clone(), sides.clone())?, b.submatrix(second.clone(), sides)?);
    solve(device, kind, a.submatrix(first.clone(), first.clone())?, solved)?;
    (T::LAUNCHES.subtract_product)(device, Update::in_place(a.submatrix(second.clone(), first)?, solved.view(), rest))?;
    solve(device, kind, a.submatrix(second.clone(), second)?, rest)
}
