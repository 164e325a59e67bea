//! Tasks. Each is one operation that writes to one tile.

use super::part::Part;
use super::view::{Tile, View};
use crate::kernels::tiles::Structure;

/// Holds alpha and beta of every type exactly.
pub type Scale = dx::Complex<f64>;

pub const ZERO: Scale = Scale::new(0.0, 0.0);
pub const ONE: Scale = Scale::new(1.0, 0.0);

impl Structure {
    pub const FULL: Self = Self::of(Part::All);

    pub const fn of(part: Part) -> Self {
        let (has_lower, has_upper) = (!matches!(part, Part::Upper), !matches!(part, Part::Lower));
        Self { has_lower, has_upper, is_mirrored: false, is_hermitian: false, is_unit: false, is_conjugated: false }
    }

    pub fn mirrored(self, is_hermitian: bool) -> Self {
        Self { is_mirrored: true, is_hermitian, ..self }
    }

    /// The part of the matrix that is stored.
    pub fn part(self) -> Part {
        match (self.has_lower, self.has_upper) {
            (true, true) => Part::All,
            (true, false) => Part::Lower,
            (false, _) => Part::Upper,
        }
    }

    pub fn is_triangular(self) -> bool {
        self.part() != Part::All && !self.is_mirrored
    }

    pub fn transposed(self) -> Self {
        Self { has_lower: self.has_upper, has_upper: self.has_lower, ..self }
    }
}

/// A view, and how to interpret its elements: as full, triangular or mirrored.
#[derive(Clone, Copy, Debug)]
pub struct Operand {
    pub view: View,
    pub structure: Structure,
}

impl Operand {
    pub fn new(view: View, structure: Structure) -> Self {
        Self { view, structure: Structure { is_conjugated: view.is_conjugated, ..structure } }
    }

    pub fn full(view: View) -> Self {
        Self::new(view, Structure::FULL)
    }

    pub fn transposed(self) -> Self {
        Self { view: self.view.transposed(), structure: self.structure.transposed() }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Operation {
    /// `output = beta output`.
    Scale { beta: Scale },
    /// `output = alpha a b + beta output`. Here `b` may be the output itself.
    Product { alpha: Scale, a: Operand, b: Operand, beta: Scale },
    /// `output = alpha inverse(a) output`.
    Solve { alpha: Scale, a: Operand },
}

/// One operation. Each of its views lies within a single tile.
#[derive(Clone, Copy, Debug)]
pub struct Task {
    /// The routine that it is part of.
    pub routine: &'static str,
    pub operation: Operation,
    pub output: Operand,
}

impl Task {
    pub fn inputs(&self) -> Vec<Tile> {
        match self.operation {
            Operation::Scale { .. } => Vec::new(),
            Operation::Product { a, b, .. } => vec![a.view.tile(), b.view.tile()],
            Operation::Solve { a, .. } => vec![a.view.tile()],
        }
    }

    /// Whether the task overwrites the output's whole tile, so that its old values are needed only if it is also an
    /// input.
    pub fn replaces_tile(&self) -> bool {
        let Operand { view, structure } = self.output;
        matches!(self.operation, Operation::Scale { beta } | Operation::Product { beta, .. } if beta == ZERO)
            && structure == Structure::FULL
            && view.as_stored().shape == view.tile().shape()
    }

    /// The real floating-point operations, for the simulated clock of CPU-backed devices.
    pub fn flops(&self) -> f64 {
        let depth = match self.operation {
            Operation::Scale { .. } => 1,
            Operation::Product { a, .. } => 2 * a.view.shape[1],
            Operation::Solve { a, .. } => a.view.shape[1],
        };
        let View { shape: [rows, cols], storage, .. } = self.output.view;
        (rows * cols * depth * if storage.element.complex { 4 } else { 1 }) as f64
    }
}
