//! The fast path of QR: one warp factors its panel of columns in registers, if their norms need no scaling.
//!
//! The panel's rows are counted from its first diagonal element, and its steps are unrolled. So each step knows which
//! registers lie below the diagonal, and needs no masks. Reflectors pass between lanes by shuffles, with no barrier.

use super::column::SLOTS_PER_BRANCH;
use super::shape::Shape;
use super::view::View;
use super::{Solver, broadcast, sum_in_group};
use crate::arch;
use crate::numeric::convert::{add, cast, conjugate};
use crate::numeric::householder::{is_moderate, moderate_reflection};
use crate::numeric::math::{Field, multiply_add, multiply_subtract};
use core::hint::select_unpredictable;
use core::marker::PhantomData;
use dx_core::{Columns, Element};
use dx_layout::{TileLayout, min};

/// A lane's part of one of the panel's columns. Rows beyond the matrix hold zero.
pub(super) struct QrPanel<S: Solver, A> {
    shape: Shape<S>,
    first: u32,
    /// The column's index within the panel, and the lane's index among the lanes that share that column.
    col: u32,
    lane: u32,
    values: [S::Element; Columns::MAX_SLOTS],
    /// The current step's column below the diagonal (its *tail*), kept to save shuffling it twice.
    kept: [S::Element; Columns::MAX_SLOTS],
    /// The factor that turns this column's own tail into its reflector.
    factor: S::Element,
    /// Not zero once a norm has turned out to need scaling, which makes the results invalid.
    doubts: u32,
    layout: PhantomData<A>,
}

impl<T: Field, S: Solver<Element = T>, A: TileLayout> QrPanel<S, A> {
    const PLAN: Columns = S::PLAN.columns(A::LAYOUT.cols());
    const LANES: u32 = Self::PLAN.lanes as u32;
    const SLOTS: u32 = Self::PLAN.slots as u32;
    /// The number of the team's lanes in one warp.
    const ALL_LANES: u32 = S::PLAN.lanes() as u32;
    pub const WIDTH: u32 = Self::ALL_LANES / Self::LANES;

    /// Factors the panel whose first element is (`first`, `first`). If any system in the warp needs scaling, it returns
    /// false and leaves `a` as it was.
    ///
    /// # Safety
    /// The tiles must have the plan's shapes. All lanes of the warp must give the same `first`.
    #[inline]
    pub unsafe fn factor<U: TileLayout>(a: View<T, A>, tau: View<T, U>, shape: Shape<S>, first: u32) -> bool {
        let (rank, zeros) = (arch::thread_rank() % Self::ALL_LANES, [T::ZERO; Columns::MAX_SLOTS]);
        let mut panel = Self {
            shape,
            first,
            col: rank / Self::LANES,
            lane: rank % Self::LANES,
            values: zeros,
            kept: zeros,
            factor: T::ONE,
            doubts: 0,
            layout: PhantomData,
        };
        let at = [first + panel.lane, first + panel.col];
        panel.for_slots_from(0, |panel, slot| {
            // SAFETY: `exists` checks the row and the column.
            panel.values[slot as usize] = unsafe { a.get(panel.exists(slot), at, [slot * Self::LANES, 0]) };
        });
        if const { S::N > S::M || S::PLAN.has_runtime_size } {
            panel.check_column_without_step();
        }
        for step in 0..const { min(Self::WIDTH as usize, min(S::M, S::N)) as u32 } {
            if first + step < shape.steps().most {
                let has_step = first + step < shape.steps().own;
                let (of_step, is_own) = (panel.step(step, has_step), (panel.col == step) & (panel.lane == 0));
                // SAFETY: `has_step` shows that `tau` has the row `first + step`.
                unsafe { tau.set(has_step & is_own, [first, 0], [step, 0], of_step) };
            }
        }
        // A team of one thread may be the only one of its warp to make the call.
        let doubts = if Self::ALL_LANES == 1 { panel.doubts } else { arch::ballot(panel.doubts != 0) };
        if doubts != 0 {
            return false;
        }
        panel.for_slots_from(0, |panel, slot| {
            let (value, row) = (panel.values[slot as usize], panel.lane + slot * Self::LANES);
            let value = select_unpredictable(row > panel.col, multiply_add(value, panel.factor, T::ZERO), value);
            // SAFETY: `exists` checks the row and the column.
            unsafe { a.set(panel.exists(slot), at, [slot * Self::LANES, 0], value) };
        });
        true
    }

    #[inline]
    fn exists(&self, slot: u32) -> bool {
        let (row, col) = (self.first + self.lane + slot * Self::LANES, self.first + self.col);
        (row < self.shape.rows().own) & self.shape.cols().has::<S>(col, Self::WIDTH)
    }

    /// Visits the slots from `start` on in which the warp has a row. It may visit a few later ones as well.
    #[inline]
    fn for_slots_from(&mut self, start: u32, mut visit: impl FnMut(&mut Self, u32)) {
        for group in (0..Self::SLOTS.div_ceil(SLOTS_PER_BRANCH)).map(|group| group * SLOTS_PER_BRANCH) {
            if group <= start || self.first + group * Self::LANES < self.shape.rows().most {
                for slot in (0..SLOTS_PER_BRANCH).map(|offset| group + offset) {
                    if (start..Self::SLOTS).contains(&slot) {
                        visit(self, slot);
                    }
                }
            }
        }
    }

    /// Without the calls of `here` in this file, LLVM would keep each step's values live until the end of the panel.
    #[inline]
    fn require(&mut self, is_accurate: bool) {
        self.doubts = arch::here(select_unpredictable(is_accurate, self.doubts, 1));
    }

    /// Checks the columns right of the diagonal's end, as no step's norm can reveal their overflow or underflow.
    #[inline]
    fn check_column_without_step(&mut self) {
        let (mut squares, col) = (Element::ZERO, self.first + self.col);
        self.for_slots_from(0, |panel, slot| squares = panel.values[slot as usize].plus_square(squares));
        let is_without = (self.shape.steps().own..self.shape.cols().own).contains(&col);
        let has_rows = self.first < self.shape.rows().own;
        self.require(!(is_without & has_rows) | is_moderate::<T>(sum_in_group(squares, Self::LANES)));
    }

    /// Computes the reflection for `step`, applies it to the columns to its right, and returns its tau.
    #[inline]
    fn step(&mut self, step: u32, exists: bool) -> T {
        let (top, top_lane) = (step / Self::LANES, step % Self::LANES);
        let start = (step + 1) / Self::LANES;
        let tail = |panel: &Self, slot: u32| {
            let value = broadcast(panel.values[slot as usize], Self::ALL_LANES, step * Self::LANES + panel.lane);
            select_unpredictable((slot > top) | (panel.lane > top_lane), value, T::ZERO)
        };
        // Two partial sums halve the length of the dependency chain.
        let mut sums = [T::ZERO; 2];
        self.for_slots_from(start, |panel, slot| {
            let (x, sum) = (tail(panel, slot), &mut sums[slot as usize % 2]);
            panel.kept[slot as usize] = x;
            *sum = multiply_add(conjugate(x), panel.values[slot as usize], *sum);
        });
        let product = sum_in_group(add(sums[0], sums[1]), Self::LANES);
        let own_head = broadcast(self.values[top as usize], Self::LANES, top_lane);
        let head = broadcast(self.values[top as usize], Self::ALL_LANES, step * Self::LANES + top_lane);
        let tail_squares: T::Real = broadcast(cast(product), Self::ALL_LANES, step * Self::LANES);
        let squares = head.plus_square(tail_squares);
        let [beta, tau, factor] = moderate_reflection(head, squares);

        // As in LAPACK, the step on the last row needs no reflection if its one element is real.
        let is_last = self.first + step + 1 >= self.shape.rows().own;
        let reflects = exists & !(is_last & (const { !T::TYPE.complex } || head == cast(cast::<T, T::Real>(head))));
        self.require(!exists | is_moderate::<T>(squares) & (is_last | is_moderate::<T>(tail_squares)));
        let (is_own, is_right) = (reflects & (self.col == step), reflects & (self.col > step));
        self.factor = arch::here(select_unpredictable(is_own, factor, self.factor));

        let weight = multiply_add(conjugate(tau), multiply_add(conjugate(factor), product, own_head), T::ZERO);
        let of_tail = select_unpredictable(is_right, multiply_add(weight, factor, T::ZERO), T::ZERO);
        self.for_slots_from(start, |panel, slot| {
            let x = if Self::PLAN.keeps_tail { panel.kept[slot as usize] } else { tail(panel, slot) };
            panel.values[slot as usize] = multiply_subtract(of_tail, x, panel.values[slot as usize]);
        });
        let (has_head, value) = (self.lane == top_lane, &mut self.values[top as usize]);
        let reflected = select_unpredictable(is_own, beta, add(own_head, weight.negated()));
        *value = arch::here(select_unpredictable(has_head & (is_own | is_right), reflected, *value));
        select_unpredictable(reflects, tau, T::ZERO)
    }
}
