//! The triangular solve.

use super::shape::{Length, require_rows, require_square};
use super::strip::Triangle;
use super::substitution::{Solve, substitute};
use super::view::View;
use super::{Solver, Tiles, take_tiles, team};
use crate::arch;
use crate::memory::slicer::SharedMemory;
use crate::numeric::math::Field;
use crate::sealed::Sealed;
use crate::view::shared::Shared;
use core::marker::PhantomData;
use dx_core::{SolverElement, SolverOperator, SolverPlan, Substitution, Trsm, TrsmPlan};
use dx_layout::{TileLayout, require};

/// The functions of a [`Trsm`], which has an example. [`Solver`] says which threads must call them.
pub trait TriangularSolver: Solver {
    #[doc(hidden)]
    const TRSM: TrsmPlan;

    /// Takes the tiles for A and B of this thread's system, with the suggested layouts. All systems of the block
    /// together take `SHARED_SIZE` bytes.
    #[track_caller]
    #[inline]
    fn tiles<'k>(shared: &SharedMemory<'k>) -> Tiles<'k, Self, Self::Element> {
        const { Self::SHARED_SIZE };
        take_tiles(shared)
    }

    /// Solves `op(A) X = B`, or `X op(A) = B` with `Right`, and overwrites `b` with X.
    ///
    /// It reads only the triangle of `a` that the description names. A zero on the diagonal gives infinities or NaN.
    /// The tiles may have any layout, and must not overlap.
    ///
    /// # Threads
    /// Call [`Solver::copy_wait`] first. This call does not end with a barrier, so call [`Solver::sync`] before the
    /// tiles are read or written again.
    ///
    /// # Panics
    /// If the block has fewer threads than `BLOCK_DIM`, or a thread beyond those calls it. With `RuntimeSize`, also if
    /// the extent of A is not square, or does not match that of B. A tile of the wrong shape is a compile error.
    #[track_caller]
    #[inline]
    fn execute<A: TileLayout, B: TileLayout>(a: Shared<Self::Element, A>, b: Shared<Self::Element, B>) {
        const { require!(Self::PLAN.check_shapes(&[A::LAYOUT, B::LAYOUT])) };
        let _site = arch::enter();
        let TrsmPlan { transposed, is_conjugated, .. } = Self::TRSM;
        let order = Length::of::<Self, _, _>(a, 0);
        let sides = Length::of::<Self, _, _>(b, usize::from(!transposed[1]));
        require_square::<Self, A>(a);
        require_rows::<Self, B>(b, usize::from(transposed[1]), order);
        let a = View { tile: a, is_transposed: transposed[0], is_conjugated: false };
        // `conj(A) X = B` equals `A conj(X) = conj(B)`. Conjugating B is cheaper, as its elements are read less often.
        let b = View { tile: b, is_transposed: transposed[1], is_conjugated };
        // SAFETY: `check_shapes` has shown that the tiles have the plan's shapes.
        unsafe { substitute::<Described<Self>, A, B>(team::<Self>(), a, b, order, sides, true) };
    }
}

struct Described<S>(PhantomData<S>);

impl<S: TriangularSolver> Triangle for Described<S> {
    type Solver = S;
    const PLAN: Substitution = S::TRSM.substitution;
}

impl<S: TriangularSolver> Solve for Described<S> {
    const SIDES: usize = if S::TRSM.transposed[1] { S::M } else { S::N };
}

impl<O> Sealed for Trsm<O> {}

impl<O: SolverOperator> Solver for Trsm<O>
where
    SolverElement<O>: Field,
{
    type Element = SolverElement<O>;
    const PLAN: SolverPlan = Self::TRSM.common;
}

impl<O: SolverOperator> TriangularSolver for Trsm<O>
where
    SolverElement<O>: Field,
{
    const TRSM: TrsmPlan = require!(O::DESCRIPTION.plan_trsm());
}
