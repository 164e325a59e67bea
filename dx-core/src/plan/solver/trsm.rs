//! The plan of a triangular solve.

use super::common::{SolverPlan, padded};
use super::substitution::{Strips, Substitution};
use crate::description::solver::{SolverDescription, Transposition};
use crate::plan::layouts::BANK_BYTES;
use dx_layout::{Layout, MAX_VECTOR_BYTES, Refusal, attempt, max, min, refusal};

/// The plan of a triangular solve. Every case becomes a solve from the left, as `X op(A) = B` is `op(A)^T X^T = B^T`.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct TrsmPlan {
    /// The threads, and the tiles of A and B.
    pub common: SolverPlan,
    /// Whether A, and B, are read transposed.
    pub transposed: [bool; 2],
    /// Whether the elements of A are conjugated.
    pub is_conjugated: bool,
    /// The solve on the matrices as they are read.
    pub substitution: Substitution,
}

impl SolverDescription {
    /// # Errors
    /// If an operator is missing, repeated or not valid.
    pub const fn plan_trsm(&self) -> Result<TrsmPlan, Refusal> {
        let common = attempt!(self.plan_teams());
        if self.sides.is_some() {
            return Err(refusal!(Invalid, "a Trsm takes the shape of B from its Size: remove RightHandSides"));
        }
        let [m, n] = common.shape;
        let is_right = matches!(self.is_right, Some(true));
        let (order, sides) = if is_right { (n, m) } else { (m, n) };
        let transposes_a = self.transposition.is_some() != is_right;
        let strips = Strips::new(&common, order, sides);

        let size = common.element.size();
        let groups = max(BANK_BYTES / size / strips.lanes, 1);
        let a = match transposes_a && strips.lanes > 1 {
            true => padded([order, order], min(groups, MAX_VECTOR_BYTES / size), size),
            false => Layout::col_major(order, order),
        };
        let b = padded([m, n], if is_right { groups } else { strips.lanes }, size);
        Ok(TrsmPlan {
            common: common.with_tile(0, "A", a, size).with_tile(1, "B", b, size),
            transposed: [transposes_a, is_right],
            is_conjugated: matches!(self.transposition, Some(Transposition::Conjugate)),
            substitution: Substitution {
                order,
                is_upper: matches!(self.is_upper, Some(true)) != transposes_a,
                is_unit: self.is_unit.is_some(),
                strips,
            },
        })
    }
}
