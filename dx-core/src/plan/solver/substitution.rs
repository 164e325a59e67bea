//! Forward and back substitution, which is the whole of a triangular solve and a part of the other solvers.

use super::common::SolverPlan;
use crate::element::ElementType;
use crate::target::architecture::WARP_SIZE;
use dx_layout::{max, min};

/// The registers in which a lane holds its part of a strip.
const STRIP_WORDS: usize = 32;

/// A solve with a triangle on the left.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Substitution {
    /// The rows of the triangle, and those of the right-hand sides.
    pub order: usize,
    /// Whether the triangle is upper.
    pub is_upper: bool,
    /// Whether its diagonal counts as ones.
    pub is_unit: bool,
    /// How the right-hand sides are divided among lanes.
    pub strips: Strips,
}

/// A strip is a run of adjacent rows of one right-hand side, distributed cyclically over adjacent lanes of one warp.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Strips {
    /// The lanes for one strip, which are a power of two.
    pub lanes: usize,
    /// The rows that each lane holds.
    pub slots: usize,
}

impl Strips {
    /// The most rows that a lane has.
    pub const MAX_SLOTS: usize = 16;

    /// The rows of a strip.
    pub const fn height(self) -> usize {
        self.lanes * self.slots
    }

    /// The solve within a strip is unrolled, so a strip has at most 32 rows. All strips are about equally full.
    pub(super) const fn new(plan: &SolverPlan, order: usize, sides: usize) -> Self {
        let lanes = Self::lanes_for(plan.team, order, sides);
        let count = order.div_ceil(min(lanes * Self::most_slots(plan.element), WARP_SIZE));
        Self { lanes, slots: order.div_ceil(count * lanes) }
    }

    /// The lanes for each right-hand side: enough to keep the team busy, but no more than its `rows` can use.
    pub(super) const fn lanes_for(team: usize, rows: usize, sides: usize) -> usize {
        min(min(1 << max(team / sides, 1).ilog2(), WARP_SIZE), rows.next_power_of_two())
    }

    pub(super) const fn most_slots(element: ElementType) -> usize {
        min(Self::MAX_SLOTS, 4 * STRIP_WORDS / element.size())
    }
}

impl SolverPlan {
    /// The solve with an N x N triangle of a factored matrix, for `sides` right-hand sides.
    pub const fn substitution(&self, sides: usize, is_upper: bool, is_unit: bool) -> Substitution {
        let order = self.shape[1];
        Substitution { order, is_upper, is_unit, strips: Strips::new(self, order, max(sides, 1)) }
    }

    /// Adds the tile of the right-hand sides, if there are any, for [`Self::substitution`].
    pub(super) const fn with_substituted_sides(self, sides: Option<usize>) -> Self {
        let Some(count) = sides else { return self };
        self.with_sides(count, Strips::lanes_for(self.team, self.shape[1], count))
    }
}
