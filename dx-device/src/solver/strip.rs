//! Substitution, one *strip* of adjacent rows at a time. A right-hand side stays within one warp, so no barrier of the
//! block is needed.

use super::shape::Length;
use super::view::View;
use super::{Solver, broadcast, warp_in_team};
use crate::arch;
use crate::memory::copy::Team;
use crate::numeric::math::{Field, multiply_subtract};
use core::hint::select_unpredictable;
use dx_core::{Strips, Substitution, WARP_SIZE};
use dx_layout::{TileLayout, power_dividing};

/// The most columns of the triangle that one iteration of the loop handles.
const UNROLLED_COLUMNS: usize = 8;
/// The limit with a run-time size. It is lower, as the bounds check of each load takes registers too.
const UNROLLED_TESTED_COLUMNS: usize = 2;

/// Carries the plan of one substitution.
pub(super) trait Triangle {
    type Solver: Solver;
    const PLAN: Substitution;
    /// Whether a team may have to leave its B unchanged, because its factorisation failed.
    const MAY_BE_UNWANTED: bool = false;
}

/// Calls `visit(first, own, exists)` for each of the thread's right-hand sides. `own` is its index, `exists` says
/// whether that is below `end`, and `first` is the warp's lowest index. Whole warps call this together.
#[inline]
pub(super) fn for_each_side<P: Triangle>(team: Team, end: Length, mut visit: impl FnMut(u32, u32, bool)) {
    let lanes = const { P::PLAN.strips.lanes as u32 };
    let (in_warp, per_warp) = (team.rank % WARP_SIZE as u32 / lanes, WARP_SIZE as u32 / lanes);
    let mut start = warp_in_team::<P::Solver>() * per_warp;
    while start < end.most {
        visit(start, start + in_warp, end.has::<P::Solver>(start + in_warp, per_warp.min(team.size / lanes)));
        start += team.size / lanes;
    }
}

/// One right-hand side in `b`, and its triangle in `a`.
pub(super) struct Side<'k, P: Triangle, A, B> {
    a: View<'k, <P::Solver as Solver>::Element, A>,
    b: View<'k, <P::Solver as Solver>::Element, B>,
    order: Length,
    col: u32,
    exists: bool,
    lane: u32,
}

/// A lane's share of the strip that begins at row `start`. Rows beyond the triangle hold zero, and affect no other row.
pub(super) struct Strip<T> {
    start: u32,
    values: [T; Strips::MAX_SLOTS],
}

impl<'k, T: Field, P: Triangle<Solver: Solver<Element = T>>, A: TileLayout, B: TileLayout> Side<'k, P, A, B> {
    const LANES: u32 = P::PLAN.strips.lanes as u32;
    const SLOTS: u32 = P::PLAN.strips.slots as u32;
    const HEIGHT: u32 = Self::LANES * Self::SLOTS;

    /// # Safety
    /// Both views must have the triangle's rows, and if `exists` is set, `b` must have the column `col`. In later
    /// calls, strips must start inside the triangle, on multiples of their height, and `a` must have every column of
    /// the triangle that those calls use.
    #[inline]
    pub unsafe fn new(a: View<'k, T, A>, b: View<'k, T, B>, order: Length, col: u32, exists: bool) -> Self {
        Self { a, b, order, col, exists, lane: arch::thread_rank() % Self::LANES }
    }

    #[inline]
    fn is_within(&self, index: u32) -> bool {
        let is_fixed = const { !<P::Solver>::PLAN.has_runtime_size };
        if is_fixed { Length::fixed(const { P::PLAN.order }) } else { self.order }.has::<P::Solver>(index, Self::HEIGHT)
    }

    #[inline]
    fn has_row(&self, start: u32, slot: u32) -> bool {
        self.is_within(start + self.lane + slot * Self::LANES)
    }

    /// The triangle's element in the row of `slot`, and in the column `col + step`.
    #[inline]
    fn coefficient(&self, is_wanted: bool, start: u32, slot: u32, col: u32, step: u32) -> T {
        let exists = is_wanted & self.has_row(start, slot) & self.is_within(col + step);
        // SAFETY: `exists` keeps the element within the triangle's order, and `new` requires that `a` has it.
        unsafe { self.a.get(exists, [start + self.lane, col], [slot * Self::LANES, step]) }
    }

    #[inline]
    pub fn load(&self, start: u32) -> Strip<T> {
        let mut values = [T::ZERO; Strips::MAX_SLOTS];
        for slot in 0..Self::SLOTS {
            let exists = self.exists & self.has_row(start, slot);
            // SAFETY: `has_row` checks the row, and `new` requires the column if `self.exists` is set.
            values[slot as usize] =
                unsafe { self.b.get(exists, [start + self.lane, self.col], [slot * Self::LANES, 0]) };
        }
        Strip { start, values }
    }

    #[inline]
    pub fn store(&self, Strip { start, values }: &Strip<T>) {
        for slot in 0..Self::SLOTS {
            let exists = self.exists & self.has_row(*start, slot);
            // SAFETY: `has_row` checks the row, and `new` requires the column if `self.exists` is set.
            unsafe {
                self.b.set(exists, [start + self.lane, self.col], [slot * Self::LANES, 0], values[slot as usize])
            };
        }
    }

    /// Subtracts from `strip` the contribution of the rows `first..end`, which are whole strips, solved and stored.
    #[inline]
    pub fn subtract(&self, strip: &mut Strip<T>, mut first: u32, end: u32) {
        let unrolled = const {
            let most = if <P::Solver>::PLAN.has_runtime_size { UNROLLED_TESTED_COLUMNS } else { UNROLLED_COLUMNS };
            power_dividing(Self::HEIGHT as usize, most) as u32
        };
        let end = arch::opaque(end);
        while first < end {
            arch::keep_rolled();
            for step in 0..unrolled {
                // SAFETY: `is_within` checks the row, and `new` requires the column if `self.exists` is set.
                let x = unsafe { self.b.get(self.exists & self.is_within(first + step), [first, self.col], [step, 0]) };
                for slot in 0..Self::SLOTS {
                    let (a, value) =
                        (self.coefficient(true, strip.start, slot, first, step), &mut strip.values[slot as usize]);
                    *value = multiply_subtract(x, a, *value);
                }
            }
            first += unrolled;
        }
    }

    /// Solves the strip with its diagonal block of the triangle.
    #[inline]
    pub fn solve(&self, Strip { start, values }: &mut Strip<T>) {
        let (start, is_upper) = (*start, const { P::PLAN.is_upper });
        let in_order = |index: u32, count: u32| if is_upper { count - 1 - index } else { index };
        let follows = |index: u32, other: u32| if is_upper { index < other } else { index > other };
        for turn in 0..Self::SLOTS {
            let slot = in_order(turn, Self::SLOTS);
            if self.order.ends_before::<P::Solver>(start + slot * Self::LANES) {
                continue;
            }
            let divisor = const { !P::PLAN.is_unit }.then(|| self.diagonal(start, slot).as_divisor());
            let solved = |value: T| divisor.map_or(value, |divisor| value.divided(divisor));
            for turn in 0..Self::LANES {
                let lane = in_order(turn, Self::LANES);
                let step = slot * Self::LANES + lane;
                let x = broadcast(solved(values[slot as usize]), Self::LANES, lane);
                if turn + 1 < Self::LANES {
                    let (is_open, value) = (follows(self.lane, lane), &mut values[slot as usize]);
                    let updated = multiply_subtract(x, self.coefficient(is_open, start, slot, start, step), *value);
                    *value = select_unpredictable(is_open, updated, *value);
                }
                for other in 0..Self::SLOTS {
                    if follows(other, slot) {
                        let value = &mut values[other as usize];
                        *value = multiply_subtract(x, self.coefficient(true, start, other, start, step), *value);
                    }
                }
            }
            values[slot as usize] = solved(values[slot as usize]);
            // Without `here`, LLVM sinks all arithmetic to the conditional stores, and keeps the whole triangle live.
            if const { P::MAY_BE_UNWANTED || <P::Solver>::PLAN.has_runtime_size } {
                values[slot as usize] = arch::here(values[slot as usize]);
                for other in 0..Self::SLOTS {
                    if follows(other, slot) {
                        values[other as usize] = arch::here(values[other as usize]);
                    }
                }
            }
        }
    }

    #[inline]
    fn diagonal(&self, start: u32, slot: u32) -> T {
        let value = self.coefficient(true, start, slot, start + self.lane, slot * Self::LANES);
        select_unpredictable(self.has_row(start, slot), value, T::ONE)
    }
}
