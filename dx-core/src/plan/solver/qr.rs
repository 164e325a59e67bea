//! The plan of a QR factorisation.

use super::common::{SolverPlan, padded};
use super::substitution::Strips;
use crate::description::solver::SolverDescription;
use crate::target::architecture::WARP_SIZE;
use dx_layout::{Layout, Refusal, attempt, max, min, refusal};

/// The most registers for a lane's part of a column, if the team has enough lanes to spread the column further.
const COLUMN_WORDS: usize = 32;

/// The hard limit on those registers, once a column is spread over all of a team's lanes in a warp.
const MAX_COLUMN_WORDS: usize = 128;

/// Householder QR, on columns that stay in registers until they are finished.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct QrPlan {
    /// The threads, and the tiles of A and tau.
    pub common: SolverPlan,
    /// How the columns of A are divided among lanes.
    pub columns: Columns,
}

/// The rows of each column are distributed cyclically over a group of adjacent lanes in one warp.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Columns {
    /// The lanes for one column, which are a power of two.
    pub lanes: usize,
    /// The rows that each lane holds.
    pub slots: usize,
    /// Whether a reflector fits in registers beside the column. If not, it is read twice.
    pub keeps_reflector: bool,
    /// Whether the reflector fits in registers while a panel is factored, which needs fewer other registers.
    pub keeps_tail: bool,
    /// Whether tensor cores apply the reflectors, [`Self::PANEL`] at a time. A warp then holds that many columns.
    pub uses_mma: bool,
}

impl Columns {
    /// The rows, and the columns, of the `mma.sync` accumulator.
    pub const PANEL: usize = SolverPlan::MMA.shape[0];
    /// The lanes that hold one row of that accumulator.
    const MMA_LANES: usize = WARP_SIZE / Self::PANEL;
    /// The most rows that a lane has.
    pub const MAX_SLOTS: usize = MAX_COLUMN_WORDS;
    /// The most rows that a lane has if it keeps a reflector too.
    pub const MAX_KEPT_SLOTS: usize = COLUMN_WORDS;
}

impl SolverPlan {
    /// How `count` columns of M rows are divided among lanes. Fewer lanes for each column need fewer shuffles.
    pub const fn columns(&self, count: usize) -> Columns {
        let rows = self.shape[0];
        let words = self.element.size() / 4;
        let budget = if self.is_crowded() { COLUMN_WORDS / 2 } else { COLUMN_WORDS };
        let lanes_within = (rows * words).div_ceil(budget).next_power_of_two();
        // Twice as many rows for each lane are worth it if the matrix is then a single panel.
        let is_one_panel = count * lanes_within.div_ceil(2) <= self.lanes();
        let needed = if is_one_panel { lanes_within.div_ceil(2) } else { lanes_within };
        let lanes = min(max(Strips::lanes_for(self.team, rows, max(count, 1)), needed), self.lanes());
        let uses_mma = self.uses_mma() && count >= Columns::PANEL;
        let lanes = if uses_mma { Columns::MMA_LANES } else { lanes };
        let slots = rows.div_ceil(lanes);
        Columns {
            lanes,
            slots,
            keeps_reflector: slots * words <= budget,
            keeps_tail: slots * words <= 2 * budget,
            uses_mma,
        }
    }
}

impl QrPlan {
    /// # Errors
    /// If the matrix has more columns than rows, which a least-squares solve does not allow.
    pub const fn check_tall(&self) -> Result<(), Refusal> {
        match self.common.shape {
            [m, n] if m >= n => Ok(()),
            [m, n] => Err(refusal!(
                Invalid,
                "a Qr of Size<{}, {}> cannot solve, as it has more unknowns than equations: factor its adjoint",
                m,
                n
            )),
        }
    }

    /// # Errors
    /// Unless the layout has all M rows of Q, and at most M columns.
    pub const fn check_q(&self, given: Layout) -> Result<(), Refusal> {
        let m = self.common.shape[0];
        if given.rows() == m && given.cols() <= m {
            return Ok(());
        }
        Err(refusal!(
            Invalid,
            "the tile for Q is {} x {}, but Q is {} x {}: pass a tile with all its rows, and no more columns",
            given.rows(),
            given.cols(),
            m,
            m
        ))
    }
}

impl SolverDescription {
    /// # Errors
    /// If an operator is missing, repeated or not valid, or a column does not fit the registers of a warp.
    pub const fn plan_qr(&self) -> Result<QrPlan, Refusal> {
        let common = attempt!(self.plan_teams());
        if self.has_triangle() {
            return Err(refusal!(
                Invalid,
                "a Qr has no side, triangle, diagonal or transposition: remove that operator"
            ));
        }
        let [m, n] = common.shape;
        let size = common.element.size();
        let most_rows = 4 * MAX_COLUMN_WORDS / size * common.lanes();
        if m > most_rows {
            return Err(refusal!(
                Registers,
                "a column of {} {} does not fit the registers of {} lanes: use at most {} rows",
                m,
                text(common.element.name()),
                common.lanes(),
                most_rows
            ));
        }
        let most_words = if common.is_crowded() { COLUMN_WORDS } else { MAX_COLUMN_WORDS };
        let common = common.with_mma_if(m.div_ceil(Columns::MMA_LANES) * size <= 4 * most_words);
        let columns = common.columns(n);
        // With the full padding, the largest complex matrices would no longer fit.
        let step = if columns.uses_mma && size > 8 { 2 } else { columns.lanes };
        let a = if columns.lanes < common.team { padded([m, n], step, size) } else { Layout::col_major(m, n) };
        let mut common = common.with_tile(0, "A", a, size).with_tile(1, "tau", Layout::col_major(min(m, n), 1), size);
        if let Some(count) = attempt!(self.sides()) {
            common = common.with_sides(count, common.columns(count).lanes);
        }
        Ok(QrPlan { common, columns })
    }
}
