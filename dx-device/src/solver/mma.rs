//! The updates of the factorisations on tensor cores, in real and complex f64.
//!
//! They issue `mma.sync` directly instead of calling the block GEMM, because its shape is fixed at compile time, while
//! the shape of an update changes with each panel.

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

/// `SIDE` is the M and the N of one instruction, and `DEPTH` is its K.
pub(super) const SIDE: u32 = SolverPlan::MMA.shape[0] as u32;
pub(super) const DEPTH: u32 = SolverPlan::MMA.shape[2] as u32;

/// A warp holds up to `SUMS` x `SUMS` accumulator fragments. They share operands, and hide one another's latency.
const SUMS: u32 = 2;

/// The lane's place in the fragments. `line` is its row of the sum and of A, and its column of B. `piece` is its index
/// along K. In the sum, it holds the columns `2 * piece` and `2 * piece + 1`.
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
    /// The range along K. It must consist of whole panels.
    pub depth: Range<u32>,
    /// The width of a panel, which is a multiple of [`DEPTH`].
    pub width: u32,
    /// Whether the columns are one panel that starts on the diagonal. Elements above the diagonal then stay unchanged.
    pub is_lower_panel: bool,
}

impl Update {
    /// `a[rows, cols] -= a[rows, depth] right[depth, cols]`, by the team's warps from `first_warp` on.
    ///
    /// # Safety
    /// All those elements must be inside the tiles, and `a[rows, cols]` must not overlap the two operands.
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
                // SAFETY: the caller promises that the ranges are inside the tiles.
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
                // SAFETY: `exists` holds only within `rows` and `cols`.
                sum[value as usize % 2] = unsafe { a.get(exists(down, further), [row, col], [down * SIDE, further]) };
            }
        }
        // Results beyond the ranges are not stored, so their operands can repeat the last row or column, with no mask.
        let own_row = |down: u32| (row + down * SIDE).min(self.rows.end - 1);
        let own_col = |side: u32| (left + line + side * SIDE).min(self.cols.end - 1);
        // Each lane takes adjacent elements along K, which spreads the warp's loads over the banks.
        let steps = self.width / DEPTH;
        let mut first = self.depth.start;
        while first < self.depth.end {
            arch::keep_rolled();
            let k = first + piece * steps;
            for step in 0..steps {
                let mut lefts = [T::ZERO; SUMS as usize];
                for down in 0..SUMS {
                    // SAFETY: the row is clipped to `rows`, and the column lies in `depth`.
                    lefts[down as usize] = unsafe { a.get(true, [own_row(down), k], [0, step]) };
                }
                for side in 0..across {
                    // SAFETY: the row lies in `depth`, and the column is clipped to `cols`.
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
                // SAFETY: `exists` holds only within `rows` and `cols`.
                unsafe { a.set(exists(down, further), [row, col], [down * SIDE, further], sum[value as usize % 2]) };
            }
        }
    }
}
