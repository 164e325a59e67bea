//! Tile schedulers: lists of work that the blocks of a persistent grid take in turn.

use crate::arch::{self, fail_at};
use core::ops::Range;
use core::panic::Location;
use dx_core::{Deal, MAX_COUNT, Rounds, TileIndex, TileOrder, Workload};

/// One tile of C to compute, and the steps of K to sum for it. A [`TileScheduler`] lists these.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Work {
    /// The index of the matrix in the batch.
    pub matrix: usize,
    /// The row, counted in tiles.
    pub row: usize,
    /// The column, counted in tiles.
    pub col: usize,
    pub(super) steps: Option<[usize; 2]>,
}

impl Work {
    /// Returns the work for one tile, with all steps of K.
    #[inline]
    pub const fn new(matrix: usize, row: usize, col: usize) -> Self {
        Self { matrix, row, col, steps: None }
    }

    /// Returns the same tile with only these steps. Step `k` multiplies the `k`th tiles of A and B along K. With an
    /// empty range, the sum is zero.
    #[inline]
    #[must_use]
    pub const fn with_steps(self, steps: Range<usize>) -> Self {
        Self { steps: Some([steps.start, steps.end]), ..self }
    }

    /// Returns the steps to sum, given that the whole product has `all` steps.
    #[inline]
    pub const fn steps(&self, all: usize) -> Range<usize> {
        match self.steps {
            Some([first, end]) => first..end,
            None => 0..all,
        }
    }

    #[inline]
    pub(super) const fn of(tile: TileIndex) -> Self {
        Self::new(tile.matrix as usize, tile.row as usize, tile.col as usize)
    }
}

/// A list of tiles to compute, which the kernel makes on the device. In a grid of `n` blocks, block `b` takes the items
/// `b`, `b + n`, `b + 2 n` and so on.
///
/// Every thread that calls the methods must get the same answers. In a pipeline, whole warps of the producer call them
/// and pass the work on to the consumers. In [`Roles`](super::Roles), both roles loop over [`Self::for_block`].
/// [`OpenPipeline::with_scheduler`](super::OpenPipeline::with_scheduler) has an example.
pub trait TileScheduler {
    /// Returns the length of the list, which must be below 2^31.
    fn count(&self) -> usize;

    /// Returns the item at `index`, or `None` if the list has a gap there.
    fn work(&self, index: usize) -> Option<Work>;

    /// Returns the items that the calling block takes, for the loops of [`Roles`](super::Roles).
    ///
    /// # Panics
    /// If the list has 2^31 items or more.
    #[track_caller]
    #[inline]
    fn for_block(&self) -> impl Iterator<Item = Work> {
        let rounds =
            Rounds { groups: checked_count(self.count(), Location::caller()), steps: 0, workers: arch::grid_dim()[0] };
        Deal::new(rounds, 0).tour(arch::block_index()[0]).filter_map(|share| self.work(share.group as usize))
    }
}

#[inline]
pub(super) fn checked_count(count: usize, caller: &'static Location<'static>) -> u32 {
    if count >= MAX_COUNT {
        fail_at!(caller, "a tile scheduler has {} items, but the limit is {}: use larger tiles", count, MAX_COUNT - 1);
    }
    count as u32
}

/// A [`TileScheduler`] whose items come from a closure.
/// [`OpenPipeline::with_scheduler`](super::OpenPipeline::with_scheduler) has an example.
#[derive(Clone, Copy)]
pub struct WorkList<C> {
    count: usize,
    closure: C,
}

impl<C: Fn(usize) -> Option<Work>> WorkList<C> {
    /// Returns the list of `closure(index)` for each index below `count`.
    #[inline]
    pub fn new(count: usize, closure: C) -> Self {
        Self { count, closure }
    }
}

impl<C: Fn(usize) -> Option<Work>> TileScheduler for WorkList<C> {
    #[inline]
    fn count(&self) -> usize {
        self.count
    }

    #[inline]
    fn work(&self, index: usize) -> Option<Work> {
        (self.closure)(index)
    }
}

/// A [`TileScheduler`] that lists every tile in a pipeline's default order: in bands of rows, so that the operands stay
/// in the L2 cache.
#[derive(Clone, Copy)]
pub struct Bands(TileOrder);

impl Bands {
    /// Lists the tiles of `matrices` matrices, each with `rows` x `cols` tiles.
    ///
    /// # Panics
    /// If that makes 2^31 tiles or more.
    #[track_caller]
    #[inline]
    pub fn new(matrices: usize, rows: usize, cols: usize) -> Self {
        let is_empty = checked_count(matrices.saturating_mul(rows).saturating_mul(cols), Location::caller()) == 0;
        let (tiles, workers) = (if is_empty { [0, 0] } else { [rows, cols] }, arch::grid_dim()[0] as usize);
        Self(TileOrder::new(&Workload { tiles, matrices, steps: 0, cluster: [1, 1], workers }, [1, 1]))
    }
}

impl TileScheduler for Bands {
    #[inline]
    fn count(&self) -> usize {
        self.0.groups() as usize
    }

    #[inline]
    fn work(&self, index: usize) -> Option<Work> {
        (index < self.count()).then(|| Work::of(self.0.tile(0, index as u32)))
    }
}

/// A [`TileScheduler`] that lists every tile, for work that grows or shrinks with the row, as under a causal mask or
/// with a triangular operand.
///
/// A block takes tiles in pairs, one from each end of a column, and all pairs have about the same work.
#[derive(Clone, Copy)]
pub struct PairedRows {
    rows: u32,
    cols: u32,
    pairs: u32,
}

impl PairedRows {
    /// Lists the tiles of `matrices` matrices, each with `rows` x `cols` tiles.
    ///
    /// # Panics
    /// If that makes 2^31 tiles or more.
    #[track_caller]
    #[inline]
    pub fn new(matrices: usize, rows: usize, cols: usize) -> Self {
        checked_count(matrices.saturating_mul(rows).saturating_mul(cols), Location::caller());
        let (rows, cols) = (rows as u32, cols as u32);
        Self { rows, cols, pairs: (matrices as u32).wrapping_mul(rows.div_ceil(2)).wrapping_mul(cols) }
    }
}

impl PairedRows {
    /// The two tiles of a pair come in consecutive rounds of the grid, so that one block gets both.
    #[inline]
    fn in_round(&self, round: u32, block: u32) -> Option<Work> {
        let pair = round / 2 * arch::grid_dim()[0] + block;
        // As one condition, the two tests make Rust 1.99 use selects, for which attention lacks the registers.
        if pair >= self.pairs {
            return None;
        }
        let (cols, half) = (self.cols.max(1), self.rows.div_ceil(2).max(1));
        let (matrix, near, is_far) = (pair / cols / half, pair / cols % half, round.is_multiple_of(2));
        let row = if is_far { self.rows.wrapping_sub(1 + near) } else { near };
        if !is_far && 2 * near + 1 >= self.rows {
            return None;
        }
        Some(Work::new(matrix as usize, row as usize, (pair % cols) as usize))
    }
}

impl TileScheduler for PairedRows {
    #[inline]
    fn count(&self) -> usize {
        2 * self.pairs.next_multiple_of(arch::grid_dim()[0]) as usize
    }

    #[inline]
    fn work(&self, index: usize) -> Option<Work> {
        let blocks = arch::grid_dim()[0];
        self.in_round(u32::try_from(index).ok()? / blocks, index as u32 % blocks)
    }

    /// Avoids a division by the grid's size for each item, for which a producer may lack the registers.
    #[inline]
    fn for_block(&self) -> impl Iterator<Item = Work> {
        let (block, blocks) = (arch::block_index()[0], arch::grid_dim()[0]);
        let rounds = 2 * self.pairs.saturating_sub(block).div_ceil(blocks);
        (0..rounds).filter_map(move |round| self.in_round(round, block))
    }
}
