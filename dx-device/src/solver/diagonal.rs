//! Finds the first element on the diagonal of a factor that a solve cannot divide by.

use super::Solver;
use super::shape::Shape;
use super::view::View;
use crate::arch;
use crate::thread::warp::max_in_group;
use dx_layout::TileLayout;

/// Every thread of the team gets the same result.
///
/// # Safety
/// `a` must be M x N.
#[inline]
pub(super) unsafe fn first_failure<S: Solver, A: TileLayout>(
    a: View<S::Element, A>,
    shape: Shape<S>,
    fails: impl Fn(S::Element) -> bool,
) -> Option<usize> {
    let steps = shape.steps().own;
    let lanes = const { S::PLAN.lanes() as u32 };
    let lane = arch::thread_rank() % lanes;
    let mut first = u32::MAX;
    for round in 0..(S::M.min(S::N) as u32).div_ceil(lanes) {
        let step = round * lanes + lane;
        // SAFETY: `a` is M x N, and only steps below the length of its diagonal are read.
        let pivot = unsafe { a.get(step < steps, [lane; 2], [round * lanes; 2]) };
        if (step < steps) & fails(pivot) {
            first = first.min(step);
        }
    }
    let first = !max_in_group(!first, lanes);
    (first < steps).then_some(first as usize)
}
