//! The plan of an LU factorisation.

use super::common::{SolverPlan, padded};
use super::substitution::{Strips, Substitution};
use crate::description::solver::SolverDescription;
use dx_layout::{Layout, Refusal, attempt, max, min, refusal};

/// The registers in which a lane holds its part of a panel.
const PANEL_WORDS: usize = 64;

/// The most registers that a lane may use for a panel of one column, including its row indices.
const MAX_COLUMN_WORDS: usize = 160;

/// The plan of a blocked LU factorisation.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct LuPlan {
    /// The threads, and the tiles of A and the pivots.
    pub common: SolverPlan,
    /// How a panel is divided among lanes.
    pub panel: Panel,
    /// The triangular solve that updates the columns to the right of a panel.
    pub update: Substitution,
}

/// A panel is a block of adjacent columns. Its rows are distributed cyclically over the lanes of a system's first warp.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Panel {
    /// The number of lanes, which is a power of two.
    pub lanes: usize,
    /// The rows that each lane holds.
    pub slots: usize,
    /// The number of columns.
    pub width: usize,
}

impl Panel {
    /// The most rows that a lane has.
    pub const MAX_SLOTS: usize = MAX_COLUMN_WORDS / 2;
    /// The most columns. For further columns, shuffling each pivot row would cost more than substitution does.
    pub const MAX_WIDTH: usize = 16;
}

impl LuPlan {
    /// # Errors
    /// Unless the matrix is square, which a solve requires.
    pub const fn check_square(&self) -> Result<(), Refusal> {
        match self.common.shape {
            [m, n] if m == n => Ok(()),
            [m, n] => Err(refusal!(Invalid, "an Lu of Size<{}, {}> cannot solve: use a square size, or a Qr", m, n)),
        }
    }
}

impl SolverDescription {
    /// # Errors
    /// If an operator is missing, repeated or not valid, or a column does not fit the registers of a warp.
    pub const fn plan_lu(&self) -> Result<LuPlan, Refusal> {
        let common = attempt!(self.plan_teams());
        let SolverPlan { shape: [m, n], element, team, .. } = common;
        if self.has_triangle() {
            return Err(refusal!(
                Invalid,
                "an Lu has no side, triangle, diagonal or transposition: remove that operator"
            ));
        }
        let size = element.size();
        let lanes = common.lanes();
        let slots = m.div_ceil(lanes);
        let most_slots = MAX_COLUMN_WORDS / (size / 4 + 1);
        if slots > most_slots {
            return Err(refusal!(
                Registers,
                "a column of {} {} does not fit the registers of {} lanes: use at most {} rows",
                m,
                text(element.name()),
                lanes,
                most_slots * lanes
            ));
        }

        let words = if common.is_crowded() { PANEL_WORDS / 2 } else { PANEL_WORDS };
        let widest = min(max(4 * words / (slots * size), 1), Panel::MAX_WIDTH);
        // The pivot rows to the right of a panel must fit one strip. A single panel may have any width.
        let width = if n <= widest { n } else { 1 << min(widest, Strips::most_slots(element)).ilog2() };
        let common = common.with_mma_if(width.is_multiple_of(SolverPlan::MMA.shape[2]));
        let strip_lanes = if width < n { Strips::lanes_for(team, width, n - width) } else { 1 };
        let a = if width < n { padded([m, n], strip_lanes, size) } else { Layout::col_major(m, n) };
        let strips = Strips { lanes: strip_lanes, slots: if width < n { width / strip_lanes } else { 1 } };
        Ok(LuPlan {
            common: common
                .with_tile(0, "A", a, size)
                .with_tile(1, "the pivots", Layout::col_major(min(m, n), 1), size_of::<u32>())
                .with_substituted_sides(attempt!(self.sides())),
            panel: Panel { lanes, slots, width },
            update: Substitution { order: m, is_upper: false, is_unit: true, strips },
        })
    }
}
