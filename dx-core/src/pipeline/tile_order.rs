//! The order in which a persistent grid visits the tiles of C, so that their operands stay in L2.
//!
//! The blocks of a cluster take a group of neighbouring tiles together. Without clusters, a group is one tile.

#![allow(missing_docs)]

use crate::divisor::Divisor;

/// Counts of tiles and of steps stay below this.
pub const MAX_COUNT: usize = 1 << 31;

/// What the table of a grouped pipeline holds: offsets along M, N or K, or M, N and K for each group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Grouping {
    AlongM,
    AlongN,
    AlongK,
    OwnSizes,
}

/// The tiles and K steps of a launch, and the clusters that compute them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Workload {
    /// The tiles down and across one matrix.
    pub tiles: [usize; 2],
    pub matrices: usize,
    pub steps: usize,
    /// The blocks of a cluster, down and across. Both are powers of two.
    pub cluster: [usize; 2],
    /// The most clusters that run at once.
    pub workers: usize,
}

impl Workload {
    #[inline]
    fn groups_of_one(&self) -> [usize; 2] {
        [self.tiles[0].div_ceil(self.cluster[0]), self.tiles[1].div_ceil(self.cluster[1])]
    }

    #[inline]
    pub fn groups(&self) -> usize {
        let [down, across] = self.groups_of_one();
        down.saturating_mul(across).saturating_mul(self.matrices)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
// If a pair of words straddles two 64-bit words of a kernel parameter, LLVM loads it through local memory.
#[repr(C, align(8))]
pub struct TileOrder {
    tiles: [u32; 2],
    cluster_bits: [u32; 2],
    groups_across: u32,
    per_matrix: Divisor,
    per_band: Divisor,
    /// The height in groups of every band except the last, and of the last band.
    band_heights: [Divisor; 2],
    last_band: u32,
    groups: u32,
}

/// A block's tile of a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TileIndex {
    pub matrix: u32,
    pub row: u32,
    pub col: u32,
    /// False if the tile is outside the matrix, as a group at the edge may reach beyond it.
    pub exists: bool,
}

impl TileOrder {
    /// `tile` is the M and N of one tile.
    #[inline]
    pub fn new(load: &Workload, tile: [usize; 2]) -> Self {
        let [down, across] = load.groups_of_one().map(|groups| groups as u32);
        // The groups that run at the same time cover a square of C, so the least of A and B passes through L2.
        let square = ((load.workers * load.cluster[1] * tile[1] / (load.cluster[0] * tile[0])) as u32).isqrt();
        let height = square.min(down).max(1);
        let last_band = down.saturating_sub(1) / height;
        Self {
            tiles: load.tiles.map(|count| count as u32),
            cluster_bits: load.cluster.map(usize::trailing_zeros),
            groups_across: across,
            per_matrix: Divisor::new(down * across),
            per_band: Divisor::new(height * across),
            band_heights: [height, down - last_band * height].map(Divisor::new),
            last_band,
            groups: load.groups() as u32,
        }
    }

    /// The tiles down and across one matrix.
    #[inline]
    pub fn tiles(&self) -> [u32; 2] {
        self.tiles
    }

    #[inline]
    pub fn groups(&self) -> u32 {
        self.groups
    }

    /// The height of a band in groups, which is at least one.
    #[inline]
    pub fn band_height(&self) -> u32 {
        self.band_heights[0].get().max(1)
    }

    /// The blocks of a cluster, down and across.
    #[inline]
    pub fn cluster(&self) -> [u32; 2] {
        [1 << self.cluster_bits[0], 1 << self.cluster_bits[1]]
    }

    #[inline]
    pub fn cluster_size(&self) -> u32 {
        1 << (self.cluster_bits[0] + self.cluster_bits[1])
    }

    /// A block's row and column in its cluster.
    #[inline]
    pub fn member(&self, block: u32) -> [u32; 2] {
        let [down, across] = self.cluster();
        [block & (down - 1), block >> self.cluster_bits[0] & (across - 1)]
    }

    /// The index of a block's cluster.
    #[inline]
    pub fn worker(&self, block: u32) -> u32 {
        block >> (self.cluster_bits[0] + self.cluster_bits[1])
    }

    /// The tile of `block` in `group`. Groups fill a band of rows column by column, and the next band runs backwards.
    #[inline]
    pub fn tile(&self, block: u32, group: u32) -> TileIndex {
        let (matrix, group) = self.per_matrix.div_rem(group);
        let (band, within) = self.per_band.div_rem(group);
        let (col, row) = if band == self.last_band {
            self.band_heights[1].div_rem(within)
        } else {
            self.band_heights[0].div_rem(within)
        };
        let (row, col) =
            (band * self.band_heights[0].get() + row, if band % 2 == 0 { col } else { self.groups_across - 1 - col });
        let [down, across] = self.member(block);
        let (row, col) = ((row << self.cluster_bits[0]) + down, (col << self.cluster_bits[1]) + across);
        TileIndex { matrix, row, col, exists: row < self.tiles[0] && col < self.tiles[1] }
    }
}
