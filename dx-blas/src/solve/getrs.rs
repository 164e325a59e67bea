//! Solves with the factors of an LU.

use super::solvable::Solvable;
use super::trsm::Diagonal;
use super::trsm::{Triangle, require_system, solve};
use crate::kernels::solve::rows::{Group, MAX_GROUP, TRACING_THREADS, trace_moves};
use crate::view::{View, ViewMut};
use dx::{Error, Matrix, Memory, MemoryMut};

/// Whether [`getrs`] solves with the matrix, its transpose or its conjugate transpose.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    /// Solves with A itself.
    Plain,
    /// Solves with the transpose of A.
    Transpose,
    /// Solves with the conjugate transpose of A.
    ConjugateTranspose,
}

/// Enqueues the solve of `op(A) X = B`, which overwrites `b` with X. `factors` and `pivots` are the results of
/// [`getrf`](crate::getrf) for a square A. That function has an example.
///
/// If U has a zero on its diagonal, the result has infinities or NaN.
///
/// # Errors
/// Those of [`trsm`](crate::trsm()). It also fails unless there is one pivot for each of the N rows, and each
/// `pivots[i]` is in `i..N`.
pub fn getrs<T: Solvable>(
    op: Op,
    factors: &Matrix<impl Memory<Element = T>>,
    pivots: &[usize],
    b: &mut Matrix<impl MemoryMut<Element = T>>,
) -> Result<(), Error> {
    substitute(op, factors.view(), pivots, b.view_mut())
}

fn require_pivots(pivots: &[usize], n: usize) -> Result<(), Error> {
    let (value, expected) = match pivots.iter().enumerate().find(|&(row, pivot)| !(row..n).contains(pivot)) {
        _ if pivots.len() != n => (format!("{} long, for {n} rows", pivots.len()), "one for each row"),
        Some((row, pivot)) => {
            (format!("{pivot} at {row}, of {n} rows"), "row numbers from 0, with each pivot at least its own index")
        }
        None => return Ok(()),
    };
    Err(Error::invalid("the list of pivots", value, expected))
}

fn substitute<T: Solvable>(op: Op, factors: View<T>, pivots: &[usize], b: ViewMut<T>) -> Result<(), Error> {
    let (device, n) = (b.device(), factors.rows());
    require_system(&factors, &b)?;
    require_pivots(pivots, n)?;
    // With no right-hand side this computes nothing, but it rejects factors on another device before B is changed.
    (T::LAUNCHES.solve_sides)(device, factors, [false; 2], b.submatrix(0..n, 0..0)?)?;
    let (mut on_device, mut moves) = (device.temporary(n)?, device.temporary(2 * n)?);
    on_device.write(0, &Vec::from_iter(pivots.iter().map(|&row| row as u32)))?;
    trace_moves::on(device)?.enqueue(n.div_ceil(TRACING_THREADS), (&on_device, 0, n, &mut moves))?;
    let exchange = |first: usize| {
        let count = MAX_GROUP.min(n - first) as u32;
        let group = Group { first: first as u32, count, border: u32::MAX, is_undone: op != Op::Plain };
        (T::LAUNCHES.move_rows)(device, [b; 2], &moves, group)
    };
    let mut groups = (0..n).step_by(MAX_GROUP);
    if op == Op::Plain {
        groups.try_for_each(exchange)?;
        solve(device, (Triangle::Lower, Diagonal::Unit), factors, b)?;
        return solve(device, (Triangle::Upper, Diagonal::NonUnit), factors, b);
    }
    // The conjugate of X solves the transposed system for the conjugate of B.
    let conjugate = || if op == Op::ConjugateTranspose { (T::LAUNCHES.conjugate_all)(b) } else { Ok(()) };
    conjugate()?;
    solve(device, (Triangle::Lower, Diagonal::NonUnit), factors.transposed(), b)?;
    solve(device, (Triangle::Upper, Diagonal::Unit), factors.transposed(), b)?;
    groups.rev().try_for_each(exchange)?;
    conjugate()
}
