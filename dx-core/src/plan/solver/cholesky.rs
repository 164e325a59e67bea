//! The plan of a Cholesky factorisation.

use super::common::{SolverPlan, padded};
use crate::description::solver::SolverDescription;
use dx_layout::{Layout, Refusal, attempt, min, refusal};

/// The plan of a blocked, left-looking Cholesky: each panel is first updated with all the columns to its left.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct CholeskyPlan {
    /// The threads, and the tile of A.
    pub common: SolverPlan,
    /// Whether the upper triangle is used. It is factored as the lower one of the transpose.
    pub is_upper: bool,
    /// The columns of a panel. Each thread holds the panel's diagonal triangle in registers.
    pub width: usize,
    /// The rows of a panel that a thread updates at once.
    pub slots: usize,
}

impl CholeskyPlan {
    /// The most columns of a panel.
    pub const MAX_WIDTH: usize = 8;
    /// The most rows that a thread updates at once.
    pub const MAX_SLOTS: usize = 2;

    /// Returns the rows of a tile for `execute_panel`, or with an upper triangle its columns.
    ///
    /// # Errors
    /// If the description or the tile does not suit that call.
    pub const fn rows_of_panel(&self, given: Layout) -> Result<usize, Refusal> {
        let n = self.common.shape[0];
        if self.common.has_runtime_size || !n.is_multiple_of(Self::MAX_WIDTH) {
            return Err(refusal!(
                Invalid,
                "`execute_panel` needs a fixed size that is a multiple of 8: pad the matrix with the identity"
            ));
        }
        let [rows, cols] = if self.is_upper { [given.cols(), given.rows()] } else { [given.rows(), given.cols()] };
        if cols == n && rows >= n {
            return Ok(rows);
        }
        Err(refusal!(
            Invalid,
            "the tile for the panel is {} x {}: give it {} {}, and at least as many {}",
            given.rows(),
            given.cols(),
            n,
            text(if self.is_upper { "rows" } else { "columns" }),
            text(if self.is_upper { "columns" } else { "rows" })
        ))
    }
}

impl SolverDescription {
    /// # Errors
    /// If an operator is missing, repeated or not valid, or the size is not square.
    pub const fn plan_cholesky(&self) -> Result<CholeskyPlan, Refusal> {
        let common = attempt!(self.plan_teams());
        let [m, n] = common.shape;
        if m != n {
            return Err(refusal!(Invalid, "a Cholesky needs a square, not Size<{}, {}>: use Size<N>", m, n));
        }
        if self.is_right.is_some() || self.is_unit.is_some() || self.transposition.is_some() {
            return Err(refusal!(Invalid, "a Cholesky has no side, diagonal or transposition: remove that operator"));
        }
        let is_upper = matches!(self.is_upper, Some(true));
        let sides = attempt!(self.sides());
        let size = common.element.size();

        let widest = CholeskyPlan::MAX_WIDTH >> (size > 8) as u32 >> common.is_crowded() as u32;
        let common = common.with_mma_if(widest.is_multiple_of(SolverPlan::MMA.shape[2]));
        // Without tensor cores, all panels are about equally wide.
        let width = if common.uses_mma() { widest } else { n.div_ceil(n.div_ceil(widest)) };
        let slots = if n - width > common.team { CholeskyPlan::MAX_SLOTS } else { 1 };
        // With an upper triangle, and in one of a solve's two substitutions, lanes access the tile along its rows.
        let crosses = (is_upper || sides.is_some()) && min(common.team, n) > 1;
        let a = match () {
            // In one shared-memory access, the lanes read a few elements from each of four lines.
            () if common.uses_mma() => padded([n, n], 2, size),
            () if crosses => padded([n, n], 1, size),
            () => Layout::col_major(n, n),
        };
        let common = common.with_tile(0, "A", a, size).with_substituted_sides(sides);
        Ok(CholeskyPlan { common, is_upper, width, slots })
    }
}
