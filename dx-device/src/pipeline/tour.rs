//! A block's tour: the tiles that it computes, from all tiles, a filtered set or a scheduler's list, with stream-K.

use super::scheduler::{TileScheduler, Work, checked_count};
use crate::arch::{self, fail_at};
use core::panic::Location;
use dx_core::{Deal, Rounds, Share, Sharing, TileIndex, TileOrder};

/// The schedule that the host has planned for all tiles of the product.
#[derive(Clone, Copy)]
pub struct Dense {
    pub(super) order: TileOrder,
    pub(super) deal: Deal,
    pub(super) sharing: Sharing,
    pub(super) matrices: usize,
    /// The line at which a fault in a scheduler's list is reported.
    pub(super) caller: &'static Location<'static>,
}

/// One block's part of the work on one tile: the steps `from..to`.
#[derive(Clone, Copy)]
pub struct Assignment {
    /// A tile that does not exist may still have steps, whose stages must pass through the ring.
    pub(super) tile: TileIndex,
    pub(super) from: u32,
    pub(super) to: u32,
    /// If this block finishes the tile, the number of blocks that contribute to it. Otherwise it is zero.
    pub(super) parts: u32,
    /// In a grouped pipeline, the rows from the tile's first to the end of its group.
    pub(super) rows: u32,
}

/// The tile that a `Share` stands for, and the start and end of its steps.
pub(super) type Visit = (TileIndex, [u32; 2]);

/// Maps the numbered groups that a `Deal` assigns to workers onto tiles of C.
pub trait Tiles {
    /// Whether the host may launch clusters at all.
    const MAY_HAVE_CLUSTERS: bool = true;
    /// Whether the blocks of a cluster get neighbouring tiles. Otherwise each block is scheduled separately.
    const KEEPS_CLUSTERS: bool = true;
    /// Whether this is the host's schedule of all tiles, which the consumers can work out too. Otherwise only the
    /// producer knows the tiles, and whole warps of it must call the methods.
    const IS_DENSE: bool = false;
    /// Whether many tiles have only a few rows.
    const IS_RAGGED: bool = false;
    /// Whether blocks take their tiles from a queue. Only the producer's first warp then takes them, and tells the
    /// others through the work ring. So all of its warps must run, which rules out `Producer::run_alone`.
    const IS_DYNAMIC: bool = false;

    fn groups(&mut self, dense: &Dense) -> u32;
    fn visit(&mut self, dense: &Dense, share: Share) -> Visit;

    /// [`Assignment::rows`] of the tile that was visited last.
    #[inline]
    fn rows(&self, _: TileIndex) -> u32 {
        0
    }

    /// A worker's shares, in order.
    #[inline]
    fn shares(&self, deal: Deal, worker: u32) -> impl Iterator<Item = Share> + use<Self> {
        deal.tour(worker)
    }

    /// Returns what takes the place of [`Self::visit`] in the warps that are only told of a tile.
    #[inline]
    fn follower(&self) -> impl Fn(TileIndex) + use<Self> {
        |_| {}
    }

    #[inline]
    fn deal(&mut self, dense: &Dense, may_split: bool) -> Deal {
        if Self::IS_DENSE && may_split {
            return dense.deal;
        }
        let workers = if Self::KEEPS_CLUSTERS { dense.deal.workers() } else { arch::grid_dim()[0] };
        let rounds = Rounds { groups: self.groups(dense), steps: dense.deal.steps(), workers: workers.max(1) };
        let sharing = if Self::IS_DYNAMIC { dense.sharing.with_queue(rounds) } else { dense.sharing };
        Deal::new(rounds, if may_split { sharing.sharers(rounds) } else { 0 })
    }

    /// The running block's assignments, in order. K is split only if `may_split`.
    #[cfg_attr(target_os = "cuda", inline(always))]
    fn tour(&mut self, dense: &Dense, may_split: bool) -> impl Iterator<Item = Assignment> {
        let (deal, block) = (self.deal(dense, may_split), arch::block_index()[0]);
        let worker = if Self::KEEPS_CLUSTERS { dense.order.worker(block) } else { block };
        self.shares(deal, worker).map(move |share| {
            let (tile, [from, to]) = self.visit(dense, share);
            let parts = if share.to == deal.steps() { 1 + deal.helpers(worker, share) } else { 0 };
            Assignment { tile, from, to, parts, rows: self.rows(tile) }
        })
    }

    /// The number of blocks in a worker, which is a cluster or a single block.
    #[inline]
    fn blocks_per_worker(dense: &Dense) -> u32 {
        if Self::KEEPS_CLUSTERS { dense.order.cluster_size() } else { 1 }
    }
}

/// Every tile.
pub struct AllTiles;

impl Tiles for AllTiles {
    const IS_DENSE: bool = true;

    #[inline]
    fn groups(&mut self, dense: &Dense) -> u32 {
        dense.order.groups()
    }

    #[inline]
    fn visit(&mut self, dense: &Dense, Share { group, from, to }: Share) -> Visit {
        (dense.order.tile(arch::block_index()[0], group), [from, to])
    }
}

/// The groups (one cluster's tiles) in which a closure keeps any tile, in their usual order. A warp tests 32 at a time.
pub struct Only<C> {
    keep: C,
    /// The first of the 32 groups that were tested last, and how many of the groups before it are kept.
    first: u32,
    kept_before: u32,
}

impl<C: Fn(Work) -> bool> Only<C> {
    #[inline]
    pub(super) fn new(keep: C) -> Self {
        Self { keep, first: 0, kept_before: 0 }
    }

    #[inline]
    fn keeps(&self, tile: TileIndex) -> bool {
        tile.exists && (self.keep)(Work::of(tile))
    }

    /// A mask of the groups that are kept, among the 32 that start at `first`.
    #[inline]
    fn kept(&self, order: &TileOrder, first: u32) -> u32 {
        let (group, mut is_kept) = (first + arch::thread_rank() % 32, false);
        for member in 0..order.cluster_size() {
            arch::keep_rolled();
            is_kept |= group < order.groups() && self.keeps(order.tile(member, group));
        }
        arch::ballot(is_kept)
    }

    /// Finds the `index`th group that is kept. A tour's indices increase, except for one step back in the last round.
    #[inline]
    fn find(&mut self, dense: &Dense, index: u32) -> u32 {
        let order = &dense.order;
        loop {
            arch::keep_rolled();
            let goes_back = index < self.kept_before;
            self.first = self.first.wrapping_sub(if goes_back { 32 } else { 0 });
            if self.first >= order.groups() {
                fail_at!(
                    dense.caller,
                    "the closure of `only` has changed its mind about a tile: let it give the same answer each time"
                );
            }
            let kept = self.kept(order, self.first);
            if goes_back {
                self.kept_before = self.kept_before.wrapping_sub(kept.count_ones());
            } else if index - self.kept_before < kept.count_ones() {
                let up_to_own = kept << (31 - arch::thread_rank() % 32);
                return self.first + arch::ballot(up_to_own.count_ones() > index - self.kept_before).trailing_zeros();
            } else {
                self.first += 32;
                self.kept_before += kept.count_ones();
            }
        }
    }
}

impl<C: Fn(Work) -> bool> Tiles for Only<C> {
    #[inline]
    fn groups(&mut self, dense: &Dense) -> u32 {
        let mut count = 0;
        for batch in 0..dense.order.groups().div_ceil(32) {
            arch::keep_rolled();
            count += self.kept(&dense.order, 32 * batch).count_ones();
        }
        count
    }

    #[inline]
    fn visit(&mut self, dense: &Dense, Share { group, from, to }: Share) -> Visit {
        let tile = dense.order.tile(arch::block_index()[0], self.find(dense, group));
        (TileIndex { exists: self.keeps(tile), ..tile }, [from, to])
    }
}

/// A scheduler's list.
pub struct Listed<S>(pub(super) S);

impl<S: TileScheduler> Tiles for Listed<S> {
    const KEEPS_CLUSTERS: bool = false;

    #[inline]
    fn groups(&mut self, dense: &Dense) -> u32 {
        checked_count(self.0.count(), dense.caller)
    }

    #[inline]
    fn visit(&mut self, dense: &Dense, share: Share) -> Visit {
        let Some(work @ Work { matrix, row, col, .. }) = self.0.work(share.group as usize) else {
            return (TileIndex { matrix: 0, row: 0, col: 0, exists: false }, [0, 0]);
        };
        let ([rows, cols], all) = (dense.order.tiles(), dense.deal.steps() as usize);
        let steps = work.steps(all);
        if matrix >= dense.matrices {
            fail_at!(dense.caller, "the scheduler names matrix {}, but the product has {}", matrix, dense.matrices);
        }
        if row >= rows as usize || col >= cols as usize {
            fail_at!(
                dense.caller,
                "the scheduler names tile ({}, {}), but the product has {} x {} tiles",
                row,
                col,
                rows,
                cols
            );
        }
        if steps.start > steps.end || steps.end > all {
            fail_at!(
                dense.caller,
                "the scheduler names the steps {}..{}, but the product has 0..{}",
                steps.start,
                steps.end,
                all
            );
        }
        let steps = dense.deal.scaled(share, [steps.start as u32, steps.end as u32]);
        (TileIndex { matrix: matrix as u32, row: row as u32, col: col as u32, exists: true }, steps)
    }
}
