//! Registered matrices, their tiles and their submatrices, with the element type erased.

use super::part::Part;
use dx::ElementType;
use std::ops::Range;

/// A column-major matrix in host memory, which is cut into tiles from its first element on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Storage {
    /// Unique within the process.
    pub id: u64,
    pub address: u64,
    pub shape: [usize; 2],
    pub ld: usize,
    pub element: ElementType,
    pub tile: usize,
    pub is_writable: bool,
}

impl Storage {
    pub fn address_of(&self, [row, col]: [usize; 2]) -> u64 {
        self.address + ((row + col * self.ld) * self.element.size()) as u64
    }

    /// The bytes from the start of the first element to the end of the last.
    pub fn bytes(&self) -> usize {
        let [rows, cols] = self.shape;
        if rows.min(cols) == 0 { 0 } else { (self.address_of([rows, cols - 1]) - self.address) as usize }
    }
}

/// A matrix's id, and the tile's row and column in the grid of tiles.
pub type TileId = (u64, [usize; 2]);

/// The unit of caching, of copies and of dependencies.
#[derive(Clone, Copy, Debug)]
pub struct Tile {
    pub storage: Storage,
    pub index: [usize; 2],
}

impl Tile {
    pub fn id(&self) -> TileId {
        (self.storage.id, self.index)
    }

    pub fn start(&self) -> [usize; 2] {
        [self.index[0] * self.storage.tile, self.index[1] * self.storage.tile]
    }

    pub fn shape(&self) -> [usize; 2] {
        let (Storage { shape, tile, .. }, start) = (self.storage, self.start());
        [tile.min(shape[0] - start[0]), tile.min(shape[1] - start[1])]
    }

    /// The leading dimension on a device, where TMA needs each column to start on a multiple of 16 bytes.
    pub fn ld(&self) -> usize {
        self.shape()[0].next_multiple_of(16 / self.storage.element.size())
    }

    /// The size on a device, with padding.
    pub fn bytes(&self) -> usize {
        self.ld() * self.shape()[1] * self.storage.element.size()
    }
}

/// A rectangle of a matrix. If it is transposed, so are `start` and `shape`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct View {
    pub storage: Storage,
    pub start: [usize; 2],
    pub shape: [usize; 2],
    pub is_transposed: bool,
    pub is_conjugated: bool,
}

impl View {
    pub fn whole(storage: Storage) -> Self {
        Self { storage, start: [0, 0], shape: storage.shape, is_transposed: false, is_conjugated: false }
    }

    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    pub fn part(self, rows: &Range<usize>, cols: &Range<usize>) -> Self {
        let start = [self.start[0] + rows.start, self.start[1] + cols.start];
        Self { start, shape: [rows.len(), cols.len()], ..self }
    }

    pub fn transposed(self) -> Self {
        let Self { start: [row, col], shape: [rows, cols], is_transposed, .. } = self;
        Self { start: [col, row], shape: [cols, rows], is_transposed: !is_transposed, ..self }
    }

    pub fn conjugated_if(self, wanted: bool) -> Self {
        Self { is_conjugated: self.is_conjugated != (wanted && self.storage.element.complex), ..self }
    }

    pub fn as_stored(self) -> Self {
        if self.is_transposed { self.transposed() } else { self }
    }

    pub fn overlaps(self, other: Self) -> bool {
        let (one, other) = (self.as_stored(), other.as_stored());
        let meet = |axis: usize| {
            let end = |view: Self| view.start[axis] + view.shape[axis];
            one.start[axis].max(other.start[axis]) < end(one).min(end(other))
        };
        one.storage.id == other.storage.id && meet(0) && meet(1)
    }

    /// The tile of the first element.
    pub fn tile(self) -> Tile {
        let (storage, [row, col]) = (self.storage, self.as_stored().start);
        Tile { storage, index: [row / storage.tile, col / storage.tile] }
    }

    /// The tiles that hold an element of `part`.
    pub fn tiles(self, part: Part) -> Vec<Tile> {
        if self.is_empty() {
            return Vec::new();
        }
        let (down, across, mut tiles) = (pieces(&[(self, 0)]), pieces(&[(self, 1)]), Vec::new());
        for cols in &across {
            let wanted = part.rows(cols.start, self.shape[0]).start..part.rows(cols.end - 1, self.shape[0]).end;
            let touched = down.iter().filter(|rows| rows.start < wanted.end && wanted.start < rows.end);
            tiles.extend(touched.map(|rows| self.part(rows, cols).tile()));
        }
        tiles
    }
}

/// Cuts an axis that several views share, so that no piece crosses the edge of a tile in any of them.
pub fn pieces(axes: &[(View, usize)]) -> Vec<Range<usize>> {
    let (extent, mut start, mut pieces) = (axes[0].0.shape[axes[0].1], 0, Vec::new());
    while start < extent {
        let room = |(view, axis): &(View, usize)| view.storage.tile - (view.start[*axis] + start) % view.storage.tile;
        let end = start + axes.iter().map(room).fold(extent - start, usize::min);
        pieces.push(start..end);
        start = end;
    }
    pieces
}
