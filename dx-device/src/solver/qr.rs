//! QR, products with Q, and least squares.

use super::diagonal::first_failure;
use super::householder::Reflectors;
use super::shape::{Length, Shape, require_rows};
use super::substitution::{Factor, substitute};
use super::view::View;
use super::{Solver, Tiles, sync_among, take_tiles, team};
use crate::arch::{self, fail};
use crate::memory::slicer::SharedMemory;
use crate::numeric::convert::cast;
use crate::numeric::math::Field;
use crate::sealed::Sealed;
use crate::view::shared::Shared;
use dx_core::{Element, Qr, QrPlan, SolverElement, SolverOperator, SolverPlan};
use dx_layout::{TileLayout, require};

/// The functions of a [`Qr`], which has an example. [`Solver`] says which threads must call them.
///
/// `a` is M x N, and `tau` is one column of `min(M, N)` rows. `b` has M rows and any number of columns. All may have
/// any layout, and must not overlap.
///
/// # Threads
/// Call [`Solver::copy_wait`] before the first call. Each call ends with a barrier of the team.
///
/// # Panics
/// If the block has fewer threads than `BLOCK_DIM`, or a thread beyond those makes a call. With `RuntimeSize`, also if
/// the extents of `a` and `b` differ in their number of rows. A tile of the wrong shape is a compile error.
pub trait QrSolver: Solver {
    #[doc(hidden)]
    const QR: QrPlan;

    /// Takes the tiles for A and tau of this thread's system, with the suggested layouts.
    #[track_caller]
    #[inline]
    fn tiles<'k>(shared: &SharedMemory<'k>) -> Tiles<'k, Self, Self::Element> {
        const { Self::SHARED_SIZE };
        take_tiles(shared)
    }

    /// Factors `A = Q R` in place, as LAPACK's `geqrf` does. `a` gets R, whose diagonal is real.
    ///
    /// Q is `H_0 H_1 ..`, where `H_k = I - tau[k] v v^H`. The vector v is zero above row `k` and 1 in row `k`. The rest
    /// of v is stored in column `k` of `a`, below the diagonal. A may have any rank. The norms are scaled so that huge
    /// and tiny elements do not overflow or vanish when they are squared. As in LAPACK, a column whose norm is above
    /// half of the type's largest number may still overflow.
    #[track_caller]
    #[inline]
    fn execute<A: TileLayout, U: TileLayout>(a: Shared<Self::Element, A>, tau: Shared<Self::Element, U>) {
        const { require!(Self::PLAN.check_shapes(&[A::LAYOUT, U::LAYOUT])) };
        let _site = arch::enter();
        // SAFETY: `check_shapes` has shown that the tiles have the plan's shapes.
        unsafe { Reflectors::new(team::<Self>(), View::of(a), View::of(tau), Shape::<Self>::of(a)) }.factor();
    }

    /// Overwrites `b` with `Q B`. `factors` and `tau` are the results of [`Self::execute`].
    #[track_caller]
    #[inline]
    fn apply_q<A: TileLayout, U: TileLayout, B: TileLayout>(
        factors: Shared<Self::Element, A>,
        tau: Shared<Self::Element, U>,
        b: Shared<Self::Element, B>,
    ) {
        const { check_tiles::<Self, A, U, B>() };
        // SAFETY: the tiles have passed `check_tiles`.
        unsafe { multiply::<Self, A, U, B>(factors, tau, b, false, true) };
    }

    /// Overwrites `b` with `Q^H B`. `factors` and `tau` are the results of [`Self::execute`].
    #[track_caller]
    #[inline]
    fn apply_q_adjoint<A: TileLayout, U: TileLayout, B: TileLayout>(
        factors: Shared<Self::Element, A>,
        tau: Shared<Self::Element, U>,
        b: Shared<Self::Element, B>,
    ) {
        const { check_tiles::<Self, A, U, B>() };
        // SAFETY: the tiles have passed `check_tiles`.
        unsafe { multiply::<Self, A, U, B>(factors, tau, b, true, true) };
    }

    /// Fills `q`, which has M rows and at most M columns, with the first columns of Q. `factors` and `tau` are the
    /// results of [`Self::execute`]. If M ≥ N, `q` may be the tile `factors` itself, and R is then overwritten.
    ///
    /// With `RuntimeSize`, `q` gets as many columns as its extent has, but no more than A has rows.
    ///
    /// # Example
    /// ```
    /// use dx::prelude::*;
    ///
    /// type S = Qr<(Size<2, 1>, BlockDim<32>)>;
    ///
    /// #[kernel(block = S::BLOCK_DIM, shared = S::SHARED_SIZE)]
    /// fn orthonormalise(a: GlobalMut<f32>, shared: SharedMemory) {
    ///     let (tile, tau) = S::tiles(&shared);
    ///     S::copy(a, tile);
    ///     S::copy_wait();
    ///     S::execute(tile, tau);
    ///     S::form_q(tile, tau, tile);
    ///     S::copy(tile, a);
    /// }
    ///
    /// let device = Device::cpu();
    /// let mut a = Matrix::new(device.upload(&[3e30, 4e30])?, Layout::col_major(2, 1))?;
    /// orthonormalise::launch(&device, 1, (&mut a,))?;
    /// let q = a.memory().to_vec()?;
    /// assert!((q[0] + 0.6).abs() < 1e-6 && (q[1] + 0.8).abs() < 1e-6);
    /// # Ok::<(), dx::Error>(())
    /// ```
    #[track_caller]
    #[inline]
    fn form_q<A: TileLayout, U: TileLayout, Q: TileLayout>(
        factors: Shared<Self::Element, A>,
        tau: Shared<Self::Element, U>,
        q: Shared<Self::Element, Q>,
    ) {
        const { require!(Self::PLAN.check_shapes(&[A::LAYOUT, U::LAYOUT])) };
        const { require!(Self::QR.check_q(Q::LAYOUT)) };
        let _site = arch::enter();
        let shape = Shape::<Self>::of(factors);
        require_rows::<Self, Q>(q, 0, shape.rows());
        let cols = Length::of::<Self, _, _>(q, 1).min(shape.rows());
        // SAFETY: the tiles have the plan's shapes, and `check_q` has shown that `q` has M rows.
        unsafe { Reflectors::new(team::<Self>(), View::of(factors), View::of(tau), shape).form(View::of(q), cols) };
    }

    /// Factors A as [`Self::execute`] does, and finds the least-squares X, which minimises each column of `A X - B`.
    ///
    /// X overwrites the first N rows of `b`. In each column, the 2-norm of the remaining rows is that of the residual.
    /// Every thread of the team gets the same result: `None` on success, or the first step at which the diagonal of R
    /// is exactly zero or has overflowed, and then `b` is unchanged. A nearly rank-deficient A gives a huge X, as in
    /// LAPACK's `gels`. Unlike that routine, this one does not rescale an A or a B near the ends of the type's range.
    ///
    /// A must have no more columns than rows. A wider `Size` is a compile error, and a wider run-time extent panics.
    #[track_caller]
    #[inline]
    fn solve<A: TileLayout, U: TileLayout, B: TileLayout>(
        a: Shared<Self::Element, A>,
        tau: Shared<Self::Element, U>,
        b: Shared<Self::Element, B>,
    ) -> Option<usize> {
        const { check_tiles::<Self, A, U, B>() };
        const { require!(Self::QR.check_tall()) };
        Self::execute(a, tau);
        Self::solve_factored(a, tau, b)
    }

    /// Solves as [`Self::solve`] does, but with the `factors` and `tau` from an earlier [`Self::execute`].
    #[track_caller]
    #[inline]
    fn solve_factored<A: TileLayout, U: TileLayout, B: TileLayout>(
        factors: Shared<Self::Element, A>,
        tau: Shared<Self::Element, U>,
        b: Shared<Self::Element, B>,
    ) -> Option<usize> {
        const { check_tiles::<Self, A, U, B>() };
        const { require!(Self::QR.check_tall()) };
        let _site = arch::enter();
        let team = team::<Self>();
        let shape = Shape::<Self>::of(factors);
        let (rows, cols) = (shape.rows().own, shape.cols().own);
        if rows < cols {
            fail!("A has the extent {} x {}, but least squares needs no more columns than rows", rows, cols);
        }
        // SAFETY: the tiles have passed `check_tiles`, and as M ≥ N, the first N rows of `factors` hold all of R.
        unsafe {
            // Dividing by a norm that has overflowed would give an X that is finite and wrong.
            let fails = |r: Self::Element| (r == Element::ZERO) | (r.magnitude() == cast(f32::INFINITY));
            let failure = first_failure(View::of(factors), shape, fails);
            let is_wanted = failure.is_none();
            multiply::<Self, A, U, B>(factors, tau, b, true, is_wanted);
            let sides = Length::of::<Self, _, _>(b, 1);
            let (r, b) = (View::of(factors), View::of(b));
            substitute::<Factor<Self, B, true, false>, A, B>(team, r, b, shape.cols(), sides, is_wanted);
            sync_among::<Self>(team.size as usize);
            failure
        }
    }
}

const fn check_tiles<S: Solver, A: TileLayout, U: TileLayout, B: TileLayout>() {
    require!(S::PLAN.check_shapes(&[A::LAYOUT, U::LAYOUT]));
    require!(S::PLAN.check_sides(B::LAYOUT));
}

/// # Safety
/// The tiles must pass [`check_tiles`].
#[track_caller]
#[inline]
unsafe fn multiply<S: Solver, A: TileLayout, U: TileLayout, B: TileLayout>(
    a: Shared<S::Element, A>,
    tau: Shared<S::Element, U>,
    b: Shared<S::Element, B>,
    is_adjoint: bool,
    is_wanted: bool,
) {
    let _site = arch::enter();
    let shape = Shape::<S>::of(a);
    require_rows::<S, B>(b, 0, shape.rows());
    let all = Length::of::<S, _, _>(b, 1);
    let sides = Length { own: if is_wanted { all.own } else { 0 }, ..all };
    // SAFETY: by `check_tiles`, `a` and `tau` have the plan's shapes, and `b` has M rows.
    unsafe { Reflectors::new(team::<S>(), View::of(a), View::of(tau), shape).multiply(View::of(b), sides, is_adjoint) };
}

impl<O> Sealed for Qr<O> {}

impl<O: SolverOperator> Solver for Qr<O>
where
    SolverElement<O>: Field,
{
    type Element = SolverElement<O>;
    const PLAN: SolverPlan = Self::QR.common;
}

impl<O: SolverOperator> QrSolver for Qr<O>
where
    SolverElement<O>: Field,
{
    const QR: QrPlan = require!(O::DESCRIPTION.plan_qr());
}
