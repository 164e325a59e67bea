//! A whole triangular solve, strip after strip.

use super::shape::Length;
use super::strip::{Side, Triangle, for_each_side};
use super::view::View;
use super::{Solver, sync_among};
use crate::arch;
use crate::memory::copy::Team;
use core::marker::PhantomData;
use dx_core::{Substitution, WARP_SIZE};
use dx_layout::TileLayout;

/// Carries the plan of a whole solve.
pub(super) trait Solve: Triangle {
    /// The largest number of right-hand sides.
    const SIDES: usize;
}

/// A triangle of the factors of `S`, for right-hand sides in the layout `B`.
pub(super) struct Factor<S, B, const IS_UPPER: bool, const IS_UNIT: bool>(PhantomData<(S, B)>);

impl<S: Solver, B: TileLayout, const IS_UPPER: bool, const IS_UNIT: bool> Triangle for Factor<S, B, IS_UPPER, IS_UNIT> {
    type Solver = S;
    const MAY_BE_UNWANTED: bool = true;
    const PLAN: Substitution = S::PLAN.substitution(B::LAYOUT.cols(), IS_UPPER, IS_UNIT);
}

impl<S: Solver, B: TileLayout, const IS_UPPER: bool, const IS_UNIT: bool> Solve for Factor<S, B, IS_UPPER, IS_UNIT> {
    const SIDES: usize = B::LAYOUT.cols();
}

/// Overwrites `b` with the solution. If `is_wanted` is false, the team writes nothing, but still takes part in the
/// warp's shuffles and barriers. There is no barrier at the end.
///
/// # Safety
/// `a` must be square with the plan's order. `b` must have as many rows, and `sides` columns.
#[cfg_attr(target_os = "cuda", inline(always))]
pub(super) unsafe fn substitute<P: Solve, A: TileLayout, B: TileLayout>(
    team: Team,
    a: View<<P::Solver as Solver>::Element, A>,
    b: View<<P::Solver as Solver>::Element, B>,
    order: Length,
    sides: Length,
    is_wanted: bool,
) {
    let Substitution { is_upper, strips, .. } = P::PLAN;
    let height = strips.height() as u32;
    let is_fixed = const { !<P::Solver>::PLAN.has_runtime_size };
    let has_fixed_count = is_fixed || const { P::PLAN.order <= P::PLAN.strips.height() };
    let count = if has_fixed_count { const { P::PLAN.order as u32 } } else { order.most }.div_ceil(height);
    let sides = if is_fixed { Length::fixed(P::SIDES) } else { sides };
    for_each_side::<P>(team, sides, |_, col, exists| {
        // This constant must be inside the closure, or LLVM sinks all arithmetic to the conditional stores. Teams that
        // share a warp are left out, as their speed was measured with the stores conditional.
        let always_exists = const {
            let plan = <P::Solver>::PLAN;
            let is_full = P::SIDES.is_multiple_of(plan.lanes() / P::PLAN.strips.lanes);
            let shares_warp = plan.team > 1 && plan.team < WARP_SIZE;
            is_full && !shares_warp && !plan.has_runtime_size && !P::MAY_BE_UNWANTED
        };
        let exists = always_exists || exists & (!P::MAY_BE_UNWANTED || is_wanted);
        // SAFETY: the caller promises the shapes, and each strip starts in the triangle, on a multiple of `height`.
        let side = unsafe { Side::<P, A, B>::new(a, b, order, col, exists) };
        for turn in 0..if count == 1 { 1 } else { arch::opaque(count) } {
            let start = if is_upper { count - 1 - turn } else { turn } * height;
            let mut strip = side.load(start);
            if count > 1 {
                arch::keep_rolled();
                sync_among::<P::Solver>(strips.lanes);
                let (first, end) = if is_upper { (start + height, count * height) } else { (0, start) };
                side.subtract(&mut strip, first, end);
            }
            side.solve(&mut strip);
            side.store(&strip);
        }
    });
}
