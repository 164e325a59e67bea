//! The triangles of a matrix.

use crate::solve::trsm::Triangle;
use std::ops::Range;

/// A part of a matrix: all of it, or one triangle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// Every element.
    All,
    /// The diagonal, and all below it.
    Lower,
    /// The diagonal, and all above it.
    Upper,
}

impl Part {
    /// The rows of column `col` that belong to this part, in a matrix of `len` rows.
    pub(super) fn rows(self, col: usize, len: usize) -> Range<usize> {
        match self {
            Self::All => 0..len,
            Self::Lower => col.min(len)..len,
            Self::Upper => 0..len.min(col + 1),
        }
    }
}

impl From<Triangle> for Part {
    fn from(triangle: Triangle) -> Self {
        if triangle == Triangle::Lower { Self::Lower } else { Self::Upper }
    }
}
