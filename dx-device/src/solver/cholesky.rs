//! Cholesky, and the solve with its factor.

use super::cholesky_panel::{DiagonalBlock, update};
use super::mma::Update;
use super::shape::{Length, Shape, require_rows, require_square};
use super::substitution::{Factor, substitute};
use super::view::View;
use super::{Solver, SolverTile, sync_among, take_tile, team};
use crate::arch;
use crate::memory::copy::{self, Team};
use crate::memory::region::{Region, copy_region};
use crate::memory::slicer::SharedMemory;
use crate::numeric::math::Field;
use crate::sealed::Sealed;
use crate::view::access::{Tile, TileMut};
use crate::view::shared::Shared;
use dx_core::{Cholesky, CholeskyPlan, SolverElement, SolverOperator, SolverPlan};
use dx_layout::{TileLayout, require};

/// The functions of a [`Cholesky`], which has an example. [`Solver`] says which threads must call them.
///
/// # Threads
/// Call [`Solver::copy_wait`] before a factorisation or a solve. Both end with a barrier of the team.
///
/// # Panics
/// If the block has fewer threads than `BLOCK_DIM`, or a thread beyond those makes a call. With `RuntimeSize`, also if
/// the extent of A is not square, or the extents of A and B differ in their number of rows. A tile of the wrong shape
/// is a compile error.
pub trait CholeskySolver: Solver {
    #[doc(hidden)]
    const CHOLESKY: CholeskyPlan;

    /// Takes the tile for A of this thread's system, with the suggested layout.
    #[track_caller]
    #[inline]
    fn tile<'k>(shared: &SharedMemory<'k>) -> Shared<'k, Self::Element, SolverTile<Self, 0>> {
        const { Self::SHARED_SIZE };
        take_tile::<Self, _, 0>(shared)
    }

    /// Copies as [`Solver::copy`] does, but only the triangle that the description names. The other triangle is neither
    /// read nor written on either side.
    #[track_caller]
    #[inline]
    fn copy_triangle<From: Tile, To: TileMut<Element = From::Element>>(from: From, to: To) {
        const { require!(Self::PLAN.check_shapes(&[copy::guide::<From::Access, To::Access>()])) };
        let region = if const { Self::CHOLESKY.is_upper } { Region::Upper } else { Region::Lower };
        copy_region(team::<Self>(), from, to, region, const { Self::PLAN.has_runtime_size });
    }

    /// Factors `A = L L^H` in place, or with `Upper` `A = U^H U`. The other triangle is neither read nor written, and
    /// the imaginary parts of the diagonal count as zero.
    ///
    /// Every thread of the team gets the same result: `None` on success, or the first step `k`, counted from 0, whose
    /// pivot is zero, negative or NaN. In that case A is not positive definite. The leading `k` x `k` block then holds
    /// its Cholesky factor, and the rest of the triangle may hold anything.
    #[track_caller]
    #[inline]
    fn execute<A: TileLayout>(a: Shared<Self::Element, A>) -> Option<usize> {
        const { require!(Self::PLAN.check_shapes(&[A::LAYOUT])) };
        let _site = arch::enter();
        require_square::<Self, A>(a);
        // SAFETY: `check_shapes` has shown that `a` is N x N.
        unsafe { factor::<Self, A>(team::<Self>(), lower::<Self, A>(a), [Shape::<Self>::of(a).steps(); 2]) }
    }

    /// Factors the first N columns of a larger matrix, which is one step of a blocked Cholesky.
    ///
    /// `a` has N columns and at least N rows. Its first N rows are factored as [`Self::execute`] does, and the rows B
    /// below them are overwritten with `B L^-H`. If step `k` fails, the first `k` columns are final. With `Upper`,
    /// rows and columns swap roles. The call takes little longer than the factorisation alone, so it is faster than a
    /// [`Trsm`](dx_core::Trsm) afterwards.
    ///
    /// It is a compile error if N is not a multiple of 8, or if the description has `RuntimeSize`.
    #[track_caller]
    #[inline]
    fn execute_panel<A: TileLayout>(a: Shared<Self::Element, A>) -> Option<usize> {
        let rows = const { require!(Self::CHOLESKY.rows_of_panel(A::LAYOUT)) };
        let _site = arch::enter();
        // SAFETY: `rows_of_panel` has checked the shape, and that N is a multiple of the width.
        unsafe { factor::<Self, A>(team::<Self>(), lower::<Self, A>(a), [rows, Self::N].map(Length::fixed)) }
    }

    /// Factors A as [`Self::execute`] does, and overwrites `b` with the X that solves `A X = B`.
    ///
    /// `b` has N rows, any number of columns and any layout, and must not overlap `a`. If the factorisation fails, it
    /// returns the failed step and leaves `b` unchanged.
    #[track_caller]
    #[inline]
    fn solve<A: TileLayout, B: TileLayout>(a: Shared<Self::Element, A>, b: Shared<Self::Element, B>) -> Option<usize> {
        const { require!(Self::PLAN.check_shapes(&[A::LAYOUT])) };
        const { require!(Self::PLAN.check_sides(B::LAYOUT)) };
        let failed_step = Self::execute(a);
        // SAFETY: the checks above show that `a` is N x N and that `b` has N rows.
        unsafe { solve_with::<Self, A, B>(a, b, failed_step.is_none()) };
        failed_step
    }

    /// Overwrites `b` with the X that solves `A X = B`, where `factor` holds the result of [`Self::execute`] for A. `b`
    /// has the same requirements as in [`Self::solve`].
    #[track_caller]
    #[inline]
    fn solve_factored<A: TileLayout, B: TileLayout>(factor: Shared<Self::Element, A>, b: Shared<Self::Element, B>) {
        const { require!(Self::PLAN.check_shapes(&[A::LAYOUT])) };
        const { require!(Self::PLAN.check_sides(B::LAYOUT)) };
        require_square::<Self, A>(factor);
        // SAFETY: the checks above show that `factor` is N x N and that `b` has N rows.
        unsafe { solve_with::<Self, A, B>(factor, b, true) };
    }
}

/// Views `a` as a lower triangle. For `Upper` that is its transpose, `conj(A)`, whose factor L is the transpose of U.
#[inline]
fn lower<S: CholeskySolver, A: TileLayout>(a: Shared<S::Element, A>) -> View<S::Element, A> {
    View { is_transposed: const { S::CHOLESKY.is_upper }, ..View::of(a) }
}

/// Left-looking blocked Cholesky, with two barriers for each panel and no shuffles.
///
/// # Safety
/// `a` must be `rows` x `cols`. Unless it is square, it must have more rows, and whole panels of columns.
#[inline]
unsafe fn factor<S: CholeskySolver, A: TileLayout>(
    team: Team,
    a: View<S::Element, A>,
    [rows, cols]: [Length; 2],
) -> Option<usize> {
    let width = const { S::CHOLESKY.width as u32 };
    let has_one_panel = const { S::CHOLESKY.width == S::N };
    let mut failed_step = u32::MAX;
    for index in 0..if has_one_panel { 1 } else { arch::opaque(cols.most.div_ceil(width)) } {
        let start = index * width;
        if !has_one_panel {
            arch::keep_rolled();
        }
        // SAFETY: the caller promises the shape, and `start` is a multiple of the panel's width.
        unsafe {
            if index > 0 {
                if const { S::PLAN.uses_mma() } {
                    let (rows, cols) = (start..rows.own, start..cols.own.min(start + width));
                    let adjoint = View { is_transposed: !a.is_transposed, is_conjugated: true, ..a };
                    Update { rows, cols, depth: 0..start, width, is_lower_panel: true }.subtract::<S, A>(a, adjoint, 0);
                } else {
                    update::<_, S, A>(team, a, rows, start);
                }
                sync_among::<S>(team.size as usize);
            }
            let mut block = DiagonalBlock::<S>::load(a, rows, start);
            failed_step = failed_step.min(block.factor());
            if !has_one_panel || const { A::LAYOUT.rows() != A::LAYOUT.cols() } {
                block.solve_rows(team, a);
            }
            sync_among::<S>(team.size as usize);
            // Every thread has read the block, and no later panel reads it. The last thread has the least work.
            if team.rank == team.size - 1 {
                block.store(a);
            }
        }
    }
    sync_among::<S>(team.size as usize);
    (failed_step != u32::MAX).then_some(failed_step as usize)
}

/// # Safety
/// `a` must be N x N, and `b` must have N rows.
#[track_caller]
#[inline]
unsafe fn solve_with<S: CholeskySolver, A: TileLayout, B: TileLayout>(
    a: Shared<S::Element, A>,
    b: Shared<S::Element, B>,
    is_wanted: bool,
) {
    let _site = arch::enter();
    let team = team::<S>();
    let order = Shape::<S>::of(a).steps();
    require_rows::<S, B>(b, 0, order);
    let sides = Length::of::<S, _, _>(b, 1);
    let forward = lower::<S, A>(a);
    let backward = View { is_transposed: !forward.is_transposed, ..forward };
    // `conj(T) X = B` equals `T conj(X) = conj(B)`. Conjugating B is cheaper, as its elements are read less often.
    let b_for = |triangle: View<_, A>| View { is_conjugated: triangle.is_transposed, ..View::of(b) };
    // SAFETY: the caller promises that `a` is N x N and that `b` has N rows.
    unsafe {
        substitute::<Factor<S, B, false, false>, A, B>(team, forward, b_for(forward), order, sides, is_wanted);
        // The same lanes own a right-hand side in both solves, so only they need to synchronise.
        sync_among::<S>(const { S::PLAN.lanes() });
        substitute::<Factor<S, B, true, false>, A, B>(team, backward, b_for(backward), order, sides, is_wanted);
    }
    sync_among::<S>(team.size as usize);
}

impl<O> Sealed for Cholesky<O> {}

impl<O: SolverOperator> Solver for Cholesky<O>
where
    SolverElement<O>: Field,
{
    type Element = SolverElement<O>;
    const PLAN: SolverPlan = Self::CHOLESKY.common;
}

impl<O: SolverOperator> CholeskySolver for Cholesky<O>
where
    SolverElement<O>: Field,
{
    const CHOLESKY: CholeskyPlan = require!(O::DESCRIPTION.plan_cholesky());
}
