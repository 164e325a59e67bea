//! Blocked LU with partial pivoting. It factors one panel at a time, and then updates each other column separately.

use super::diagonal::first_failure;
use super::mma::Update;
use super::shape::{Length, Shape, require_rows, require_square};
use super::strip::{Side, Triangle, for_each_side};
use super::substitution::{Factor, substitute};
use super::view::View;
use super::{Solver, Tiles, panel, sync_among, take_tiles, team, warp_in_team};
use crate::arch;
use crate::memory::copy::Team;
use crate::memory::slicer::SharedMemory;
use crate::numeric::math::Field;
use crate::sealed::Sealed;
use crate::view::shared::Shared;
use core::marker::PhantomData;
use dx_core::{Element, Lu, LuPlan, SolverElement, SolverOperator, SolverPlan, Substitution, WARP_SIZE};
use dx_layout::{TileLayout, require};

/// The functions of an [`Lu`], which has an example. [`Solver`] says which threads must call them.
pub trait LuSolver: Solver {
    #[doc(hidden)]
    const LU: LuPlan;

    /// Takes the tiles for A and the pivots of this thread's system, with the suggested layouts.
    #[track_caller]
    #[inline]
    fn tiles<'k>(shared: &SharedMemory<'k>) -> Tiles<'k, Self, u32> {
        const { Self::SHARED_SIZE };
        take_tiles(shared)
    }

    /// Factors `P A = L U` in place. `a` gets U, and L below the diagonal. L's diagonal of ones is not stored.
    ///
    /// `pivots` is one column of `min(M, N)` rows: step `k` exchanged the rows `k` and `pivots[k]`, counted from 0. The
    /// pivot is the first row with the largest `|re| + |im|`. Every thread of the team gets the same result: the first
    /// step whose pivot is zero, or `None`. The factorisation is completed in either case.
    ///
    /// # Threads
    /// Call [`Solver::copy_wait`] first. The team may read both tiles straight after this call, but must call
    /// [`Solver::sync`] before it writes them again.
    ///
    /// # Panics
    /// If the block has fewer threads than `BLOCK_DIM`, or a thread beyond those calls it. A tile of the wrong shape is
    /// a compile error.
    #[track_caller]
    #[inline]
    fn execute<A: TileLayout, P: TileLayout>(a: Shared<Self::Element, A>, pivots: Shared<u32, P>) -> Option<usize> {
        const { require!(Self::PLAN.check_shapes(&[A::LAYOUT, P::LAYOUT])) };
        let _site = arch::enter();
        let team = team::<Self>();
        let shape = Shape::<Self>::of(a);
        let (a, pivots) = (View::of(a), View::of(pivots));
        let width = const { Self::LU.panel.width as u32 };
        let panels = (Self::M.min(Self::N) as u32).div_ceil(width);
        for index in 0..if panels == 1 { 1 } else { arch::opaque(shape.steps().most.div_ceil(width)) } {
            if panels > 1 {
                arch::keep_rolled();
            }
            // SAFETY: the tiles have the plan's shapes, and the panel starts at a multiple of `width`, below M and N.
            unsafe {
                if warp_in_team::<Self>() == 0 {
                    panel::factor::<_, Self, A, P>(a, pivots, shape, index * width);
                }
                sync_among::<Self>(team.size as usize);
                if const { Self::LU.panel.width < Self::N } {
                    apply_panel::<Self, A, P>(team, a, pivots, shape, index * width);
                }
            }
        }
        if const { looks_ahead::<Self>() } {
            sync_among::<Self>(team.size as usize);
        }
        // SAFETY: `check_shapes` has shown that `a` is M x N.
        unsafe { first_failure(a, shape, |pivot| pivot == Element::ZERO) }
    }

    /// Factors a square A as [`Self::execute`] does, and overwrites `b` with the X that solves `A X = B`.
    ///
    /// `b` has N rows, any number of columns and any layout, and must not overlap the other tiles. If a pivot is zero,
    /// A is singular: the call returns that step and leaves `b` unchanged.
    ///
    /// # Threads
    /// Call [`Solver::copy_wait`] first. This call ends with a barrier of the team.
    ///
    /// # Panics
    /// As [`Self::execute`] does. With `RuntimeSize`, also if the extent of A is not square, or the extents of A and B
    /// differ in their number of rows. A `Size` that is not square is a compile error.
    ///
    /// # Example
    /// ```
    /// use dx::prelude::*;
    ///
    /// type S = Lu<(Size<2>, RightHandSides<1>, BlockDim<32>)>;
    ///
    /// #[kernel(block = S::BLOCK_DIM, shared = S::SHARED_SIZE)]
    /// fn solve(a: Global<f32>, b: GlobalMut<f32>, shared: SharedMemory) {
    ///     let (tile_a, pivots) = S::tiles(&shared);
    ///     let tile_b = S::right_hand_sides(&shared);
    ///     S::copy(a, tile_a);
    ///     S::copy(b, tile_b);
    ///     S::copy_wait();
    ///     assert!(S::solve(tile_a, pivots, tile_b).is_none());
    ///     S::copy(tile_b, b);
    /// }
    ///
    /// let device = Device::cpu();
    /// let a = Matrix::new(device.upload(&[1.0, 3.0, 4.0, 4.0])?, Layout::row_major(2, 2))?;
    /// let mut b = Matrix::new(device.upload(&[7.0, 12.0])?, Layout::col_major(2, 1))?;
    /// solve::launch(&device, 1, (&a, &mut b))?;
    /// assert_eq!(b.memory().to_vec()?, [1.0, 2.0]);
    /// # Ok::<(), dx::Error>(())
    /// ```
    #[track_caller]
    #[inline]
    fn solve<A: TileLayout, P: TileLayout, B: TileLayout>(
        a: Shared<Self::Element, A>,
        pivots: Shared<u32, P>,
        b: Shared<Self::Element, B>,
    ) -> Option<usize> {
        const { check_system::<Self, A, P, B>() };
        let first_zero = Self::execute(a, pivots);
        // SAFETY: `check_system` has checked the shapes of all three tiles.
        unsafe { solve_with::<Self, A, P, B>(a, pivots, b, first_zero.is_none()) };
        first_zero
    }

    /// Solves `A X = B` as [`Self::solve`] does, but with the `factors` and `pivots` from an earlier [`Self::execute`].
    /// A zero on the diagonal of U gives infinities or NaN.
    #[track_caller]
    #[inline]
    fn solve_factored<A: TileLayout, P: TileLayout, B: TileLayout>(
        factors: Shared<Self::Element, A>,
        pivots: Shared<u32, P>,
        b: Shared<Self::Element, B>,
    ) {
        const { check_system::<Self, A, P, B>() };
        // SAFETY: `check_system` has checked the shapes of all three tiles.
        unsafe { solve_with::<Self, A, P, B>(factors, pivots, b, true) };
    }
}

const fn check_system<S: LuSolver, A: TileLayout, P: TileLayout, B: TileLayout>() {
    require!(S::LU.check_square());
    require!(S::PLAN.check_shapes(&[A::LAYOUT, P::LAYOUT]));
    require!(S::PLAN.check_sides(B::LAYOUT));
}

/// The unit lower triangle at the top of a panel, with which the columns to its right are solved.
struct OfPanel<S>(PhantomData<S>);

impl<S: LuSolver> Triangle for OfPanel<S> {
    type Solver = S;
    const PLAN: Substitution = S::LU.update;
}

/// Applies the row exchanges of the panel at `start` to all other columns, and updates the columns to its right. The
/// next panel's columns are complete on return, but with look-ahead other warps may still be updating the rest.
///
/// # Safety
/// As for [`panel::factor`].
#[inline]
unsafe fn apply_panel<S: LuSolver, A: TileLayout, P: TileLayout>(
    team: Team,
    a: View<S::Element, A>,
    pivots: View<u32, P>,
    shape: Shape<S>,
    start: u32,
) {
    let width = const { S::LU.panel.width as u32 };
    let (m, n) = (shape.rows().own, shape.cols().own);
    let end = (start + width).min(n);
    let (most_n, most_end) = (shape.cols().most, (start + width).min(shape.cols().most));
    let has_panel = const { !S::PLAN.has_runtime_size } || start < shape.steps().own;
    let others = Length { own: if has_panel { n - (end - start) } else { 0 }, most: most_n - (most_end - start) };
    // The columns to the left come last, so that they go to the threads with the least to do.
    for_each_side::<OfPanel<S>>(team, others, |first_of_warp, index, exists| {
        let (is_right, lanes) = (end + index < n, const { S::LU.update.strips.lanes });
        let col = if is_right { end + index } else { end + index - n };
        if exists && team.rank.is_multiple_of(lanes as u32) {
            // SAFETY: the shapes and `start` are as the caller promises, and `col` is below `n`.
            unsafe { exchange_rows::<S, A, P>(a, pivots, shape, start, col) };
        }
        sync_among::<S>(lanes);
        if most_end + first_of_warp >= most_n {
            return;
        }
        // With no column to the right, the team's panel may be narrower than `width`. An order of 0 reads none of it.
        let order = Length { own: if is_right { m } else { 0 }, ..shape.rows() };
        // SAFETY: a panel with columns to its right has the full width, which is also the height of a strip.
        let side = unsafe { Side::<OfPanel<S>, A, A>::new(a, a, order, col, is_right) };
        let mut top = side.load(start);
        side.solve(&mut top);
        side.store(&top);
        if const { S::PLAN.uses_mma() } {
            return;
        }
        sync_among::<S>(lanes);
        let mut row = end;
        while row < m {
            arch::keep_rolled();
            let mut strip = side.load(row);
            side.subtract(&mut strip, start, end);
            side.store(&strip);
            row += width;
        }
    });
    sync_among::<S>(team.size as usize);
    if const { S::PLAN.uses_mma() } {
        let next_end = if const { looks_ahead::<S>() } { n.min(end + width) } else { n };
        for first_warp in 0..if const { looks_ahead::<S>() } { arch::opaque(2) } else { 1 } {
            arch::keep_rolled();
            let cols = if first_warp == 0 { end..next_end } else { next_end..n };
            let update = Update { rows: end..m, cols, depth: start..start + width, width, is_lower_panel: false };
            // SAFETY: the ranges end at `m` and `n`, and a panel with elements right of and below it is full width.
            unsafe { update.subtract::<S, A>(a, a, first_warp) };
            if first_warp == 0 {
                sync_among::<S>(team.size as usize);
            }
        }
    }
}

/// Whether the first warp factors the next panel while the others update the columns beyond that.
const fn looks_ahead<S: LuSolver>() -> bool {
    S::PLAN.uses_mma() && S::PLAN.team > WARP_SIZE
}

/// # Safety
/// As for [`panel::factor`], and the column must exist.
#[inline]
unsafe fn exchange_rows<S: LuSolver, A: TileLayout, P: TileLayout>(
    a: View<S::Element, A>,
    pivots: View<u32, P>,
    shape: Shape<S>,
    start: u32,
    col: u32,
) {
    let width = const { S::LU.panel.width as u32 };
    let exists = |step: u32| shape.steps().has::<S>(start + step, width);
    let last_row = shape.rows().own.saturating_sub(1);
    let mut rows = [0; dx_core::Panel::MAX_WIDTH];
    for step in 0..width {
        // SAFETY: `exists` checks the step. `min` keeps the row in the matrix, whatever a race has written there.
        rows[step as usize] = unsafe { pivots.get(exists(step), [start, 0], [step, 0]) }.min(last_row);
    }
    for step in 0..width {
        let (exists, pivot) = (exists(step), [rows[step as usize], col]);
        // SAFETY: `exists` checks the step's row, the pivot's row is clipped, and the caller promises the column.
        unsafe {
            let (upper, lower) = (a.get(exists, [start, col], [step, 0]), a.get(exists, pivot, [0; 2]));
            a.set(exists, pivot, [0; 2], upper);
            a.set(exists, [start, col], [step, 0], lower);
        }
    }
}

/// # Safety
/// The tiles must have the plan's shapes, A must be square, and `b` must have as many rows as A.
#[track_caller]
#[inline]
unsafe fn solve_with<S: LuSolver, A: TileLayout, P: TileLayout, B: TileLayout>(
    a: Shared<S::Element, A>,
    pivots: Shared<u32, P>,
    b: Shared<S::Element, B>,
    is_wanted: bool,
) {
    let _site = arch::enter();
    let team = team::<S>();
    let shape = Shape::<S>::of(a);
    require_square::<S, A>(a);
    require_rows::<S, B>(b, 0, shape.rows());
    let sides = Length::of::<S, _, _>(b, 1);
    let (a, b) = (View::of(a), View::of(b));
    let lanes = const { Factor::<S, B, false, true>::PLAN.strips.lanes };
    for_each_side::<Factor<S, B, false, true>>(team, sides, |_, col, exists| {
        if exists && is_wanted && team.rank.is_multiple_of(lanes as u32) {
            for index in 0..arch::opaque(shape.steps().own.div_ceil(const { S::LU.panel.width as u32 })) {
                arch::keep_rolled();
                // SAFETY: the caller promises that `b` has the rows of A, and `exists` checks the column.
                unsafe { exchange_rows(b, View::of(pivots), shape, index * const { S::LU.panel.width as u32 }, col) };
            }
        }
    });
    // SAFETY: the caller promises that A is square and that `b` has as many rows.
    unsafe {
        // The same lanes own a right-hand side in every phase, so only they need to synchronise.
        sync_among::<S>(lanes);
        substitute::<Factor<S, B, false, true>, A, B>(team, a, b, shape.rows(), sides, is_wanted);
        sync_among::<S>(lanes);
        substitute::<Factor<S, B, true, false>, A, B>(team, a, b, shape.rows(), sides, is_wanted);
    }
    sync_among::<S>(team.size as usize);
}

impl<O> Sealed for Lu<O> {}

impl<O: SolverOperator> Solver for Lu<O>
where
    SolverElement<O>: Field,
{
    type Element = SolverElement<O>;
    const PLAN: SolverPlan = Self::LU.common;
}

impl<O: SolverOperator> LuSolver for Lu<O>
where
    SolverElement<O>: Field,
{
    const LU: LuPlan = require!(O::DESCRIPTION.plan_lu());
}
