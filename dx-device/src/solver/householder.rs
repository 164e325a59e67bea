//! The loops of QR. Each group of lanes takes a column, and applies one reflector after another to it.

use super::column::Column;
use super::mma::SIDE;
use super::qr_panel::QrPanel;
use super::shape::{Length, Shape};
use super::view::View;
use super::{Solver, sync_among, warp_in_team};
use crate::arch;
use crate::memory::copy::Team;
use crate::numeric::convert::conjugate;
use crate::numeric::math::Field;
use core::ops::Range;
use dx_core::WARP_SIZE;
use dx_layout::TileLayout;

/// The tiles of a factorisation: the reflectors below the diagonal of `a`, and a `tau` for each.
pub(super) struct Reflectors<'k, S: Solver, A, U> {
    team: Team,
    a: View<'k, S::Element, A>,
    tau: View<'k, S::Element, U>,
    shape: Shape<S>,
}

/// One pass of the team over adjacent columns, as many as it can hold in registers at once.
#[derive(Clone, Copy)]
struct Round {
    start: u32,
    end: u32,
    /// The range of columns that the thread's warp holds.
    warp_start: u32,
    warp_end: u32,
    /// The column that this thread holds a share of.
    col: u32,
}

impl<'k, T: Field, S: Solver<Element = T>, A: TileLayout, U: TileLayout> Reflectors<'k, S, A, U> {
    /// # Safety
    /// The tiles must have the plan's shapes.
    #[inline]
    pub unsafe fn new(team: Team, a: View<'k, T, A>, tau: View<'k, T, U>, shape: Shape<S>) -> Self {
        Self { team, a, tau, shape }
    }

    /// Visits the rounds that cover `cols` columns of a tile in the layout `L`.
    #[inline]
    fn for_each_round<L: TileLayout>(&self, cols: Length, is_backward: bool, mut visit: impl FnMut(Round)) {
        let lanes = Column::<S, L>::LANES;
        let width = self.team.size / lanes;
        let per_warp = self.team.size.min(WARP_SIZE as u32) / lanes;
        let has_one_round = L::LAYOUT.cols() as u32 <= width;
        let count = if has_one_round { 1 } else { arch::opaque(cols.most.div_ceil(width)) };
        for turn in 0..count {
            if !has_one_round {
                arch::keep_rolled();
            }
            let start = if is_backward { count - 1 - turn } else { turn } * width;
            let warp_start = start + warp_in_team::<S>() * per_warp;
            let col = start + self.team.rank / lanes;
            visit(Round { start, end: start + width, warp_start, warp_end: warp_start + per_warp, col });
        }
    }

    #[inline]
    fn reflect<L: TileLayout>(&self, column: &mut Column<S, L>, step: u32, is_adjoint: bool) {
        let exists = const { !S::PLAN.has_runtime_size } || step < self.shape.steps().own;
        // SAFETY: callers keep `step` below `steps().most`, `exists` checks the team's own size, and the column has the
        // rows of `a`.
        unsafe {
            let tau = self.tau.get(exists, [step, 0], [0; 2]);
            column.reflect(self.a, step, if is_adjoint { conjugate(tau) } else { tau }, exists);
        }
    }

    /// Multiplies by the product of the reflections of these steps, or by its adjoint.
    #[inline]
    fn reflect_all<L: TileLayout>(&self, column: &mut Column<S, L>, steps: Range<u32>, is_adjoint: bool) {
        let (start, end) = (steps.start, arch::opaque(steps.end.min(self.shape.steps().most)));
        let width = if const { Column::<S, L>::USES_MMA } { SIDE } else { 1 };
        let count = end.saturating_sub(start).div_ceil(width);
        for turn in 0..count {
            arch::keep_rolled();
            let first = start + if is_adjoint { turn } else { count - 1 - turn } * width;
            if const { Column::<S, L>::USES_MMA } {
                // SAFETY: `end` is clipped to the number of steps, and the column has the rows of `a`.
                unsafe { column.reflect_panel((self.a, self.tau), first..end.min(first + SIDE), is_adjoint) };
            } else {
                self.reflect(column, first, is_adjoint);
            }
        }
    }

    /// Each warp applies the panels to its left as they are finished, and then factors its own columns as one panel. A
    /// barrier follows each panel.
    #[inline]
    pub fn factor(&self) {
        let (cols, steps, width) = (self.shape.cols(), self.shape.steps().most, QrPanel::<S, A>::WIDTH);
        let sync = || sync_among::<S>(self.team.size as usize);
        self.for_each_round::<A>(cols, false, |Round { start, end, warp_start, col, .. }| {
            if const { S::N as u32 > QrPanel::<S, A>::WIDTH || S::PLAN.team > WARP_SIZE } && warp_start > 0 {
                // SAFETY: `a` has these rows, and the column is read only if it is below `cols.own`.
                let mut column = unsafe { Column::<S, A>::load(self.a, self.shape.rows(), col, col < cols.own) };
                for first in (0..warp_start.min(steps).div_ceil(width)).map(|panel| panel * width) {
                    arch::keep_rolled();
                    if first >= start {
                        sync();
                    }
                    if warp_start < cols.most {
                        self.reflect_all(&mut column, first..first + width, true);
                    }
                }
                // SAFETY: these are the elements that were loaded above.
                unsafe { column.store(self.a, col, col < cols.own) };
                sync_among::<S>(const { S::PLAN.lanes() });
            }
            // SAFETY: the tiles have the plan's shapes, and `warp_start` is the same in the whole warp.
            if warp_start < steps && !unsafe { QrPanel::factor(self.a, self.tau, self.shape, warp_start) } {
                self.factor_with_scaling(warp_start, col);
            }
            for _ in 0..end.min(steps).saturating_sub(warp_start).div_ceil(width) {
                arch::keep_rolled();
                sync();
            }
        });
        sync();
    }

    /// Factors the warp's panel, however large or small its elements are.
    #[inline]
    fn factor_with_scaling(&self, first: u32, col: u32) {
        let (cols, steps) = (self.shape.cols(), self.shape.steps());
        // The failed fast attempt read these elements in other lanes, so wait for those before writing.
        sync_among::<S>(const { S::PLAN.lanes() });
        // SAFETY: `a` has these rows, and the column is read only if it is below `cols.own`.
        let mut column = unsafe { Column::<S, A>::load(self.a, self.shape.rows(), col, col < cols.own) };
        for step in first..arch::opaque(steps.most.min(first + QrPanel::<S, A>::WIDTH)) {
            arch::keep_rolled();
            // SAFETY: it stores only if `step` is below the team's number of steps.
            unsafe { column.finish(self.a, self.tau, step, (col == step) & (step < steps.own)) };
            sync_among::<S>(const { S::PLAN.lanes() });
            self.reflect(&mut column, step, true);
        }
        if const { S::N > S::M || S::PLAN.has_runtime_size } {
            // SAFETY: the column is below `cols.own`. It lies right of the diagonal's end, so no step has stored it.
            unsafe { column.store(self.a, col, (steps.own..cols.own).contains(&col)) };
        }
    }

    /// Overwrites the first `sides` columns of `b` with `Q B` or `Q^H B`.
    ///
    /// # Safety
    /// `b` must have M rows, and those columns.
    #[inline]
    pub unsafe fn multiply<B: TileLayout>(&self, b: View<T, B>, sides: Length, is_adjoint: bool) {
        self.for_each_round::<B>(sides, false, |Round { warp_start, col, .. }| {
            if warp_start < sides.most {
                // SAFETY: the caller promises that `b` has M rows and `sides` columns.
                let mut column = unsafe { Column::<S, B>::load(b, self.shape.rows(), col, col < sides.own) };
                self.reflect_all(&mut column, 0..u32::MAX, is_adjoint);
                // SAFETY: these are the elements that were loaded above.
                unsafe { column.store(b, col, col < sides.own) };
            }
        });
        sync_among::<S>(self.team.size as usize);
    }

    /// Writes the first `cols` columns of Q. Column `k` needs no reflector after `k`, so going right to left lets Q
    /// overwrite the reflectors.
    ///
    /// # Safety
    /// `q` must have M rows, and those columns.
    #[inline]
    pub unsafe fn form<Q: TileLayout>(&self, q: View<T, Q>, cols: Length) {
        self.for_each_round::<Q>(cols, true, |Round { warp_start, warp_end, col, .. }| {
            let mut column = Column::<S, Q>::unit(self.shape.rows(), col);
            if warp_start < cols.most {
                self.reflect_all(&mut column, 0..warp_end.min(cols.most), false);
            }
            sync_among::<S>(self.team.size as usize);
            // SAFETY: the caller promises that `q` has M rows and `cols` columns.
            unsafe { column.store(q, col, col < cols.own) };
        });
        sync_among::<S>(self.team.size as usize);
    }
}
