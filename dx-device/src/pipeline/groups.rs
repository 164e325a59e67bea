//! The groups of a grouped pipeline: where each lies, and the scheduler that walks their tiles.

use super::tile_queue::TileQueue;
use super::tour::{Dense, Tiles, Visit};
use crate::arch::{self, Shuffle, fail_at};
use crate::view::vector::GlobalVector;
use core::cell::Cell;
use core::marker::PhantomData;
use core::panic::Location;
use dx_core::{Deal, Descriptor, Grouping, Share, TileIndex};

/// The table in device memory that defines the groups, and the shape of the operands that they divide.
#[derive(Clone, Copy)]
#[repr(C)]
#[allow(missing_docs)]
pub struct GroupTable {
    pub entries: GlobalVector<'static, u32>,
    /// M, N and K of the host's operands, each below 2^31.
    pub size: [u32; 3],
    pub grouping: Grouping,
}

/// The part of the operands that one group multiplies.
#[derive(Clone, Copy, Default)]
pub(super) struct Group {
    /// Where it starts along the axis that the offsets divide.
    pub offset: u32,
    /// M, N and K.
    pub size: [u32; 3],
}

impl Group {
    /// Its first row, first column and first index along K, in the whole operands.
    #[inline]
    pub fn start(self, grouping: Grouping) -> [u32; 3] {
        [Grouping::AlongM, Grouping::AlongN, Grouping::AlongK].map(|own| if own == grouping { self.offset } else { 0 })
    }
}

impl GroupTable {
    #[inline]
    fn entry(&self, index: usize) -> u32 {
        self.entries.get_or_zero(index)
    }

    /// Reads a group. It is clipped to the operands, whatever the table holds.
    #[inline]
    pub(super) fn group(&self, index: u32) -> Group {
        let ([m, n, k], has_offsets) = (self.size, self.grouping != Grouping::OwnSizes);
        let first = index as usize * if has_offsets { 1 } else { 3 };
        let [start, end, depth] = [self.entry(first), self.entry(first + 1), self.entry(first + 2)];
        let length = |of_all: u32| end.min(of_all).saturating_sub(start);
        match self.grouping {
            Grouping::AlongM => Group { offset: start.min(m), size: [length(m), n, k] },
            Grouping::AlongN => Group { offset: start.min(n), size: [m, length(n), k] },
            Grouping::AlongK => Group { offset: start.min(k), size: [m, n, length(k)] },
            Grouping::OwnSizes => Group { offset: 0, size: [start.min(m), end.min(n), depth.min(k)] },
        }
    }

    #[inline]
    fn check(&self, index: usize, caller: &'static Location<'static>) {
        if self.grouping == Grouping::OwnSizes {
            let (own, [m, n, k]) = (|axis: usize| self.entry(3 * index + axis), self.size);
            match () {
                () if own(0) > m => fail_at!(caller, "group {} has M = {}, but the operands have {}", index, own(0), m),
                () if own(1) > n => fail_at!(caller, "group {} has N = {}, but the operands have {}", index, own(1), n),
                () if own(2) > k => fail_at!(caller, "group {} has K = {}, but the operands have {}", index, own(2), k),
                () => return,
            }
        }
        let (start, end) = (self.entry(index), self.entry(index + 1));
        // A `match` would compile to an indexed load, which would move the whole pipeline struct to local memory.
        let of = |own, length: u32| if self.grouping == own { length } else { 0 };
        let [m, n, k] = self.size;
        let length = of(Grouping::AlongM, m) | of(Grouping::AlongN, n) | of(Grouping::AlongK, k);
        if start > end || end > length {
            fail_at!(
                caller,
                "group {} has the offsets {} and {}, but offsets must not decrease, nor exceed {}",
                index,
                start,
                end,
                length
            );
        }
    }
}

/// The sum of `value` over this lane and all lower ones.
#[inline]
fn running_total(mut value: u32) -> u32 {
    let lane = arch::here(arch::thread_rank()) % 32;
    for distance in (0..5).map(|round| 1 << round) {
        let lower = arch::shuffle(Shuffle::Up, value, distance);
        value = value.wrapping_add(if lane >= distance { lower } else { 0 });
    }
    value
}

/// Lists the tiles of all groups, one group after another. A warp reads the sizes of 32 groups at a time.
pub struct GroupTiles<'c, G> {
    table: GroupTable,
    queue: TileQueue,
    /// The group of the tile that was visited last, for the producer to read.
    current: &'c Cell<Group>,
    /// The first of the 32 groups that were read last, and the number of tiles in all groups before it.
    first: u32,
    tiles_before: u32,
    description: PhantomData<G>,
}

impl<'c, G: Descriptor> GroupTiles<'c, G> {
    #[inline]
    pub(super) fn new(table: GroupTable, queue: TileQueue, current: &'c Cell<Group>) -> Self {
        Self { table, queue, current, first: 0, tiles_before: 0, description: PhantomData }
    }

    /// A group's tiles down and across. The host has checked that all groups together have fewer than 2^31 tiles.
    #[inline]
    fn tiles_of(Group { size: [m, n, _], .. }: Group) -> [u32; 2] {
        [m.div_ceil(G::M as u32), n.div_ceil(G::N as u32)]
    }

    /// The number of tiles in this lane's group, among the 32 that start at `first`.
    #[inline]
    fn own_tiles(&self, dense: &Dense, first: u32) -> u32 {
        let index = first + arch::here(arch::thread_rank()) % 32;
        let [down, across] = Self::tiles_of(self.table.group(index));
        if index < dense.matrices as u32 { down * across } else { 0 }
    }

    /// The group that has the `index`th tile, and the tile's number in it.
    #[inline]
    fn find(&mut self, dense: &Dense, index: u32) -> (u32, u32) {
        // A tour's indices increase, except for one step back in the last round.
        if index < self.tiles_before {
            (self.first, self.tiles_before) = (0, 0);
        }
        loop {
            arch::keep_rolled();
            if self.first >= dense.matrices as u32 {
                fail_at!(dense.caller, "the table of groups has changed while the kernel runs");
            }
            let (own, wanted) = (self.own_tiles(dense, self.first), index - self.tiles_before);
            let up_to_own = running_total(own);
            let holders = arch::ballot(up_to_own > wanted);
            if holders != 0 {
                let lane = holders.trailing_zeros();
                return (self.first + lane, wanted - arch::shuffle(Shuffle::Index, up_to_own - own, lane));
            }
            self.tiles_before += arch::shuffle(Shuffle::Index, up_to_own, 31);
            self.first += 32;
        }
    }
}

impl<'c, G: Descriptor> Tiles for GroupTiles<'c, G> {
    const MAY_HAVE_CLUSTERS: bool = false;
    const KEEPS_CLUSTERS: bool = false;
    const IS_RAGGED: bool = true;
    const IS_DYNAMIC: bool = true;

    #[inline]
    fn shares(&self, deal: Deal, worker: u32) -> impl Iterator<Item = Share> + use<'c, G> {
        self.queue.tour(deal, worker)
    }

    #[inline]
    fn follower(&self) -> impl Fn(TileIndex) + use<'c, G> {
        let Self { table, current, .. } = *self;
        move |tile| current.set(table.group(tile.matrix))
    }

    #[inline]
    fn rows(&self, tile: TileIndex) -> u32 {
        self.current.get().size[0].saturating_sub(tile.row * G::M as u32)
    }

    #[inline]
    fn groups(&mut self, dense: &Dense) -> u32 {
        let mut own = 0;
        for first in (0..(dense.matrices as u32).div_ceil(32)).map(|batch| 32 * batch) {
            arch::keep_rolled();
            let index = first + arch::thread_rank() % 32;
            if index < dense.matrices as u32 {
                self.table.check(index as usize, dense.caller);
            }
            own += self.own_tiles(dense, first);
        }
        arch::shuffle(Shuffle::Index, running_total(own), 31)
    }

    /// Within a group, tiles go down a band of rows, column by column.
    #[inline]
    fn visit(&mut self, dense: &Dense, share: Share) -> Visit {
        let (matrix, index) = self.find(dense, share.group);
        let group = self.table.group(matrix);
        self.current.set(group);
        let ([down, across], full) = (Self::tiles_of(group), dense.order.band_height());
        let (band, within) = (index / (full * across).max(1), index % (full * across).max(1));
        let height = down.saturating_sub(band * full).clamp(1, full);
        let tile = TileIndex { matrix, row: band * full + within % height, col: within / height, exists: true };
        (tile, dense.deal.scaled(share, [0, group.size[2].div_ceil(G::K as u32)]))
    }
}
