//! Tracks which elements of a tile were written. Only those are copied to the host, as other threads may use the rest.

use crate::tiled::part::Part;
use crate::tiled::task::Operand;
use crate::tiled::view::Tile;
use std::ops::Range;

/// A rectangle or a triangle, counted from the first element of its tile.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Region {
    pub start: [usize; 2],
    pub shape: [usize; 2],
    pub part: Part,
}

impl Region {
    pub fn whole(tile: Tile) -> Self {
        Self { start: [0, 0], shape: tile.shape(), part: Part::All }
    }

    pub fn of(output: Operand) -> Self {
        let Operand { view, structure } = if output.view.is_transposed { output.transposed() } else { output };
        let start = [0, 1].map(|axis| view.start[axis] - view.tile().start()[axis]);
        Self { start, shape: view.shape, part: structure.part() }
    }

    pub fn len(&self) -> usize {
        (0..self.shape[1]).map(|col| self.part.rows(col, self.shape[0]).len()).sum()
    }

    fn range(&self, axis: usize) -> Range<usize> {
        self.start[axis]..self.start[axis] + self.shape[axis]
    }

    /// Conservative: it is never wrongly true, but it is false for a region that lies within a triangle.
    fn covers(&self, other: &Self) -> bool {
        let spans = |axis| self.start[axis] <= other.start[axis] && other.range(axis).end <= self.range(axis).end;
        self == other || (self.part == Part::All && spans(0) && spans(1))
    }

    /// The union of the two regions, if both are rectangles and it is one too.
    fn joined(&self, other: &Self) -> Option<Self> {
        let meet = |axis| self.start[axis] <= other.range(axis).end && other.start[axis] <= self.range(axis).end;
        let is_rectangle = |axis: usize| meet(axis) && self.range(1 - axis) == other.range(1 - axis);
        let start = [0, 1].map(|axis| self.start[axis].min(other.start[axis]));
        let shape = [0, 1].map(|axis| self.range(axis).end.max(other.range(axis).end) - start[axis]);
        let are_full = self.part == Part::All && other.part == Part::All;
        (are_full && (is_rectangle(0) || is_rectangle(1))).then_some(Self { start, shape, part: Part::All })
    }
}

/// Adds a region to a list, which it keeps short, since each entry costs a copy.
pub fn add(regions: &mut Vec<Region>, mut new: Region) {
    if regions.iter().any(|old| old.covers(&new)) {
        return;
    }
    while let Some((index, joined)) =
        regions.iter().enumerate().find_map(|(index, old)| Some((index, old.joined(&new)?)))
    {
        regions.swap_remove(index);
        new = joined;
    }
    regions.retain(|old| !new.covers(old));
    regions.push(new);
}
