//! The updates of the factorisations on tensor cores, in real and complex f64.
//!
//! They issue the block GEMM's instruction themselves, because a product's shape is fixed at compile time, and theirs
//! changes with each panel.

use super::view::View;
use super::{Solver, warp_in_team};
use crate::arch::registers::Vector;
use crate::arch::{self, Chosen};
use crate::numeric::math::Field;
use core::ops::Range;
use dx_core::{Instruction, SolverPlan, WARP_SIZE};
use dx_layout::TileLayout;

struct Mma;

impl Chosen for Mma {
    const INSTRUCTION: Instruction = SolverPlan::MMA;
}

/// The rows and the columns of one instruction's sum, and its depth.
pub(super) const SIDE: u32 = SolverPlan::MMA.shape[0] as u32;
pub(super) const DEPTH: u32 = SolverPlan::MMA.shape[2] as u32;

/// A warp holds up to so many sums down, and so many across. They share operands, and hide one another's latency.
const SUMS: u32 = 2;

/// The lane's row of the sum and of the left operand, which is also its column of the right one, and its place along K.
/// It has the columns `2 * piece` and `2 * piece + 1` of the sum.
#[inline]
pub(super) fn line_and_piece() -> [u32; 2] {
    let lane = arch::thread_rank() % WARP_SIZE as u32;
    [lane / DEPTH, lane % DEPTH]
}

/// `sum += left right`, by the whole warp.
#[inline]
pub(super) fn multiply_add<T: Field>(sum: &mut [T; 2], left: T, right: T) {
    const SIGN: u64 = 1 << 63;
    arch::require_sm(SolverPlan::MMA_SM, const { arch::features_of(SolverPlan::MMA_SM) });
    let part = |value: T, part: u32| Vector::of(value).get::<u64>(part);
    let mut sums = [Vector::of(sum[0]), Vector::of(sum[1])];
    let mut add = |to: u32, left: u64, right: u64| {
        let mut words = [sums[0].get(to), sums[1].get(to), 0, 0];
        arch::mma::<Mma>(&mut words, [left, 0, 0, 0], [right, 0]);
        sums[0].set(to, words[0]);
        sums[1].set(to, words[1]);
    };
    add(0, part(left, 0), part(right, 0));
    if const { T::TYPE.complex } {
        add(1, part(left, 0), part(right, 1));
        add(0, part(left, 1) ^ SIGN, part(right, 1));
        add(1, part(left, 1), part(right, 0));
    }
    *sum = [sums[0].get(0), sums[1].get(0)];
}

/// The elements that an update changes.
pub(super) struct Update {
    pub rows: Range<u32>,
    pub cols: Range<u32>,
    /// It is cut into whole panels.
    pub depth: Range<u32>,
    /// Of a panel: a multiple of [`DEPTH`].
    pub width: u32,
    /// Whether the columns are one panel, which starts on the diagonal and must not change above it.
    pub is_lower_panel: bool,
}

impl Update {
    /// `a[rows, cols] -= a[rows, depth] right[depth, cols]`, by the team's warps from `first_warp` on.
    ///
    /// # Safety
    /// Those elements must exist, and the ones that change must not be among the others.
    #[cfg_attr(target_os = "cuda", inline(always))]
    pub unsafe fn subtract<S: Solver, A: TileLayout>(
        self,
        a: View<S::Element, A>,
        right: View<S::Element, A>,
        first_warp: u32,
    ) {
        let Some(warp) = warp_in_team::<S>().checked_sub(first_warp) else { return };
        let across = if self.is_lower_panel { 1 } else { SUMS };
        let height = self.rows.end.saturating_sub(self.rows.start).next_multiple_of(SUMS * SIDE);
        let (mut down, mut left) = (warp * SUMS * SIDE, self.cols.start);
        while left < self.cols.end {
            arch::keep_rolled();
            if down < height {
                // SAFETY: the caller's.
                unsafe { self.subtract_at(a, right, [self.rows.start + down, left], across) };
                down += (const { (S::PLAN.team / WARP_SIZE) as u32 } - first_warp) * SUMS * SIDE;
            } else {
                (down, left) = (down - height, left + across * SIDE);
            }
        }
    }

    #[cfg_attr(target_os = "cuda", inline(always))]
    unsafe fn subtract_at<T: Field, A: TileLayout>(
        &self,
        a: View<T, A>,
        right: View<T, A>,
        [top, left]: [u32; 2],
        across: u32,
    ) {
        let [line, piece] = line_and_piece();
        let (row, col) = (top + line, left + 2 * piece);
        let has_row = |down: u32| row + down * SIDE < self.rows.end;
        let exists = |down: u32, further: u32| {
            let is_kept = self.is_lower_panel & (col + further > row + down * SIDE);
            has_row(down) & (col + further < self.cols.end) & !is_kept
        };
        let mut sums = [[[T::ZERO; 2]; SUMS as usize]; SUMS as usize];
        for down in 0..SUMS {
            for value in 0..2 * across {
                let (sum, further) = (&mut sums[down as usize][value as usize / 2], value / 2 * SIDE + value % 2);
                // SAFETY: it is one of the elements that change.
                sum[value as usize % 2] = unsafe { a.get(exists(down, further), [row, col], [down * SIDE, further]) };
            }
        }
        // What lies beyond the update is not stored, so it may repeat the last row or column, and needs no mask.
        let own_row = |down: u32| (row + down * SIDE).min(self.rows.end - 1);
        let own_col = |side: u32| (left + line + side * SIDE).min(self.cols.end - 1);
        // A lane takes neighbours along K, which spreads a warp over the banks.
        let steps = self.width / DEPTH;
        let mut first = self.depth.start;
        while first < self.depth.end {
            arch::keep_rolled();
            let k = first + piece * steps;
            for step in 0..steps {
                let mut lefts = [T::ZERO; SUMS as usize];
                for down in 0..SUMS {
                    // SAFETY: the caller's.
                    lefts[down as usize] = unsafe { a.get(true, [own_row(down), k], [0, step]) };
                }
                for side in 0..across {
                    // SAFETY: the caller's.
                    let right = unsafe { right.get(true, [k, own_col(side)], [step, 0]) }.negated();
                    for down in 0..SUMS as usize {
                        multiply_add(&mut sums[down][side as usize], lefts[down], right);
                    }
                }
            }
            first += self.width;
        }
        for down in 0..SUMS {
            for value in 0..2 * across {
                let (sum, further) = (sums[down as usize][value as usize / 2], value / 2 * SIDE + value % 2);
                // SAFETY: as for the loads.
                unsafe { a.set(exists(down, further), [row, col], [down * SIDE, further], sum[value as usize % 2]) };
            }
        }
    }
}
