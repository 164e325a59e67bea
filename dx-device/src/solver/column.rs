//! A column in the registers of a few lanes, and Householder reflections of it.

use super::mma::{self, SIDE};
use super::shape::Length;
use super::view::View;
use super::{Solver, broadcast, sum_in_group};
use crate::arch::{self, Shuffle, exchange};
use crate::numeric::convert::{add, conjugate};
use crate::numeric::householder::{Reflection, size_key};
use crate::numeric::math::{Field, multiply_add, multiply_subtract};
use crate::thread::warp::max_in_group;
use core::hint::select_unpredictable;
use core::marker::PhantomData;
use core::ops::Range;
use dx_core::{Columns, Element};
use dx_layout::TileLayout;

/// One branch skips this many slots, if they all lie above a reflector's first row or below the matrix.
pub(super) const SLOTS_PER_BRANCH: u32 = 4;

/// A lane's share of one column of a tile in the layout `L`. Its register `slot` holds the row `lane + slot * LANES`,
/// or zero beyond the matrix. Whole warps make each call together, with the same step.
pub(super) struct Column<S: Solver, L> {
    rows: Length,
    lane: u32,
    values: [S::Element; Columns::MAX_SLOTS],
    layout: PhantomData<L>,
}

impl<T: Field, S: Solver<Element = T>, L: TileLayout> Column<S, L> {
    const PLAN: Columns = S::PLAN.columns(L::LAYOUT.cols());
    pub const LANES: u32 = Self::PLAN.lanes as u32;
    pub const USES_MMA: bool = Self::PLAN.uses_mma;
    const SLOTS: u32 = Self::PLAN.slots as u32;

    #[inline]
    fn from_fn(rows: Length, mut value: impl FnMut(&Self, u32) -> T) -> Self {
        let lane = arch::thread_rank() % Self::LANES;
        let mut column = Self { rows, lane, values: [T::ZERO; Columns::MAX_SLOTS], layout: PhantomData };
        for slot in 0..Self::SLOTS {
            column.values[slot as usize] = value(&column, slot);
        }
        column
    }

    /// # Safety
    /// `tile` must have `rows` rows. If `exists` is set, it must also have the column `col`.
    #[inline]
    pub unsafe fn load(tile: View<T, L>, rows: Length, col: u32, exists: bool) -> Self {
        // SAFETY: `has_row` checks the row, and the caller promises the column if `exists` is set.
        Self::from_fn(rows, |own, slot| unsafe {
            tile.get(exists & own.has_row(slot), [own.lane, col], [slot * Self::LANES, 0])
        })
    }

    /// A column of the identity.
    #[inline]
    pub fn unit(rows: Length, col: u32) -> Self {
        Self::from_fn(rows, |own, slot| select_unpredictable(own.row(slot) == col, T::ONE, T::ZERO))
    }

    /// # Safety
    /// As for [`Self::load`].
    #[inline]
    pub unsafe fn store(&self, tile: View<T, L>, col: u32, exists: bool) {
        for slot in 0..Self::SLOTS {
            let value = self.values[slot as usize];
            // SAFETY: `has_row` checks the row, and the caller promises the column if `exists` is set.
            unsafe { tile.set(exists & self.has_row(slot), [self.lane, col], [slot * Self::LANES, 0], value) };
        }
    }

    #[inline]
    fn row(&self, slot: u32) -> u32 {
        self.lane + slot * Self::LANES
    }

    #[inline]
    fn has_row(&self, slot: u32) -> bool {
        self.rows.has::<S>(self.row(slot), Self::LANES)
    }

    /// Visits the slots in which some lane has a row from `step` on. It may visit a few others as well.
    #[inline]
    fn for_slots_from(rows: Length, step: u32, mut visit: impl FnMut(u32)) {
        for group in 0..Self::SLOTS.div_ceil(SLOTS_PER_BRANCH) {
            let first = group * SLOTS_PER_BRANCH;
            let end = first + SLOTS_PER_BRANCH;
            let is_above = end < Self::SLOTS && end * Self::LANES <= step;
            if !is_above && (first == 0 || !rows.ends_before::<S>(first * Self::LANES)) {
                for offset in 0..SLOTS_PER_BRANCH {
                    if first + offset < Self::SLOTS {
                        visit(first + offset);
                    }
                }
            }
        }
    }

    /// Multiplies the column by `I - tau v v^H`. v is 1 in row `step`, and its later elements are in column `step` of
    /// `a`. If `exists` is false, `tau` must be zero.
    ///
    /// # Safety
    /// `a` must have as many rows as this column. If `exists` is set, it must also have the column `step`.
    #[inline]
    pub unsafe fn reflect<A: TileLayout>(&mut self, a: View<T, A>, step: u32, tau: T, exists: bool) {
        let Self { rows, lane, .. } = *self;
        let read = |slot: u32| {
            let row = lane + slot * Self::LANES;
            let is_stored = exists & (row > step) & rows.has::<S>(row, Self::LANES);
            // SAFETY: `is_stored` checks the row, and the caller promises the column if `exists` is set.
            let stored = unsafe { a.get(is_stored, [lane, step], [slot * Self::LANES, 0]) };
            select_unpredictable(row == step, T::ONE, stored)
        };
        let keeps = const { Self::PLAN.keeps_reflector };
        let mut kept = [T::ZERO; Columns::MAX_KEPT_SLOTS];
        // Two partial sums halve the length of the dependency chain.
        let mut sums = [T::ZERO; 2];
        Self::for_slots_from(rows, step, |slot| {
            let v = read(slot);
            if keeps {
                kept[slot as usize] = v;
            }
            let sum = &mut sums[slot as usize % 2];
            *sum = multiply_add(conjugate(v), self.values[slot as usize], *sum);
        });
        let own = if Self::SLOTS > 1 { add(sums[0], sums[1]) } else { sums[0] };
        let weight = multiply_add(tau, sum_in_group(own, Self::LANES), T::ZERO);
        Self::for_slots_from(rows, step, |slot| {
            let v = if keeps { kept[slot as usize] } else { read(slot) };
            let value = &mut self.values[slot as usize];
            *value = multiply_subtract(weight, v, *value);
        });
    }

    /// Applies [`Self::reflect`] for each of the `steps`, on tensor cores. There are at most [`SIDE`] steps, starting
    /// on a multiple of `SIDE`. With `is_adjoint` they are applied in order, and otherwise in reverse.
    ///
    /// The warp's columns are the rows of the mma accumulators, so that those registers can also serve as operand A.
    ///
    /// # Safety
    /// `a` must have as many rows as this column. For each step, `a` must have a column and `tau` a row.
    #[inline]
    pub unsafe fn reflect_panel<A: TileLayout, U: TileLayout>(
        &mut self,
        (a, tau): (View<T, A>, View<T, U>),
        steps: Range<u32>,
        is_adjoint: bool,
    ) {
        let (rows, first, [line, piece]) = (self.rows, steps.start, mma::line_and_piece());
        let reflector = |row: u32, further: u32, step: u32| {
            let is_stored = (step < steps.end) & (row + further > step) & (row + further < rows.own);
            // SAFETY: `is_stored` checks the row and the step, and the caller promises a column for each step.
            let stored = unsafe { a.get(is_stored, [row, step], [further, 0]) };
            select_unpredictable(row + further == step, T::ONE, stored)
        };
        let tau_of = |step: u32| {
            // SAFETY: the caller promises a row of `tau` for each step below `steps.end`.
            let tau = unsafe { tau.get(step < steps.end, [step, 0], [0; 2]) };
            if is_adjoint { conjugate(tau) } else { tau }
        };

        // The dot products of each reflector with the columns, and with the other reflectors.
        let (mut weights, mut overlaps) = ([T::ZERO; 2], [T::ZERO; 2]);
        Self::for_slots_from(rows, first, |slot| {
            let v = reflector(piece, slot * Self::LANES, first + line);
            mma::multiply_add(&mut weights, self.values[slot as usize], conjugate(v));
            mma::multiply_add(&mut overlaps, v, conjugate(v));
        });
        for value in 0..2 {
            let follows = if is_adjoint { 2 * piece + value > line } else { 2 * piece + value < line };
            let scaled = multiply_add(tau_of(first + line), overlaps[value as usize], T::ZERO);
            overlaps[value as usize] = select_unpredictable(follows, scaled, T::ZERO);
        }
        // Each reflection changes the column, and so the weights of the reflectors that follow it.
        for turn in 0..SIDE - 1 {
            let step = if is_adjoint { turn } else { SIDE - 1 - turn };
            let weight = broadcast(weights[step as usize % 2], Self::LANES, step / 2);
            for value in 0..2 {
                let overlap = exchange(Shuffle::Index, overlaps[value], step * Self::LANES + piece);
                weights[value] = multiply_subtract(weight, overlap, weights[value]);
            }
        }
        for value in 0..2 {
            let weight = &mut weights[value as usize];
            *weight = multiply_subtract(tau_of(first + 2 * piece + value), *weight, T::ZERO);
        }

        Self::for_slots_from(rows, first, |slot| {
            if slot % 2 == 0 {
                let own = slot as usize;
                let has_pair = slot + 1 < Self::SLOTS;
                let mut sum = [self.values[own], if has_pair { self.values[own + 1] } else { T::ZERO }];
                for value in 0..2 {
                    let row = line % 2 * Self::LANES + line / 2;
                    let v = reflector(row, slot * Self::LANES, first + 2 * piece + value);
                    mma::multiply_add(&mut sum, weights[value as usize], v);
                }
                self.values[own] = sum[0];
                if has_pair {
                    self.values[own + 1] = sum[1];
                }
            }
        });
    }

    /// Finds the reflection that zeroes the column below row `step`. If `is_wanted`, it stores the finished column of
    /// R, the reflector below the diagonal, and tau. The registers do not change.
    ///
    /// # Safety
    /// If `is_wanted`, `a` must have this column's rows and a column `step`, and `tau` must have a row `step`.
    #[inline]
    pub unsafe fn finish<U: TileLayout>(&self, a: View<T, L>, tau: View<T, U>, step: u32, is_wanted: bool) {
        let below = |slot: u32| select_unpredictable(self.row(slot) > step, self.values[slot as usize], T::ZERO);
        let mut head = T::ZERO;
        let mut key = 0;
        Self::for_slots_from(self.rows, step, |slot| {
            head = select_unpredictable(self.row(slot) == step, self.values[slot as usize], head);
            key = key.max(size_key(below(slot)));
        });
        let head = broadcast(head, Self::LANES, step % Self::LANES);
        let reflection = Reflection::new(head, max_in_group(key, Self::LANES), |scale| {
            let mut squares = Element::ZERO;
            Self::for_slots_from(self.rows, step, |slot| squares = below(slot).scaled(scale).plus_square(squares));
            sum_in_group(squares, Self::LANES)
        });
        if !is_wanted {
            return;
        }
        for slot in 0..Self::SLOTS {
            let row = self.row(slot);
            let value = self.values[slot as usize];
            let from_diagonal = select_unpredictable(row == step, reflection.beta, reflection.element(value));
            let value = select_unpredictable(row < step, value, from_diagonal);
            // SAFETY: `has_row` checks the row, and the caller promises the column `step`.
            unsafe { a.set(self.has_row(slot), [self.lane, step], [slot * Self::LANES, 0], value) };
        }
        // SAFETY: the caller promises that `tau` has the row `step`.
        unsafe { tau.set(self.lane == 0, [step, 0], [0; 2], reflection.tau) };
    }
}
