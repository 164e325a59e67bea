//! Dynamic scheduling: a producer that has started a tile's last load takes the next tile from a global counter.
//!
//! If tiles differ in cost, blocks that take them in fixed turns drift apart. Some then end late, and tiles that share
//! an operand no longer run at the same time, so that it is read from memory again.

use crate::arch::{self, Address, Shuffle};
use crate::view::atomic::Atomic;
use dx_core::{Deal, SCRATCH_FLAG_BYTES, Share};

/// The counter's low half counts the tiles that were taken, and its high half the blocks that found none left.
const ONE_BLOCK: u64 = 1 << 32;

/// The counter follows the flags of split K in the scratch memory. Like them, it is zero between launches.
#[derive(Clone, Copy)]
pub(super) struct TileQueue {
    scratch: u64,
}

impl TileQueue {
    #[inline]
    pub fn new(scratch: u64) -> Self {
        Self { scratch }
    }

    #[inline]
    fn counter(self) -> Atomic<'static, u64> {
        // SAFETY: the host gives every grouped pipeline scratch memory, and no grid has enough warps to use this flag.
        unsafe { Atomic::at(Address::Global(self.scratch + SCRATCH_FLAG_BYTES as u64 - 8)) }
    }

    /// Each block's first tile is the one with its own number, and the queue has those after them.
    #[inline]
    fn take(self, deal: &Deal) -> u32 {
        let taken = if is_first_lane() { self.counter().fetch_add(1) as u32 } else { 0 };
        deal.workers() + arch::shuffle(Shuffle::Index, taken, 0)
    }

    #[inline]
    fn leave(self, deal: &Deal) {
        if is_first_lane() && self.counter().fetch_add(ONE_BLOCK) / ONE_BLOCK + 1 == u64::from(deal.workers()) {
            self.counter().store(0);
        }
        arch::sync_warp();
    }

    /// The block's whole tiles, and then its shares of those whose K is split. Those shares are fixed, so the bits of
    /// the result do not depend on timing. One whole warp of each block must run the iterator to its end.
    #[inline]
    pub fn tour(self, deal: Deal, block: u32) -> impl Iterator<Item = Share> {
        let (mut is_first, mut has_left, mut split) = (true, false, deal.split_shares(block));
        core::iter::from_fn(move || {
            if !has_left {
                let group = if core::mem::take(&mut is_first) { block } else { self.take(&deal) };
                if group < deal.whole() {
                    return Some(Share { group, from: 0, to: deal.steps() });
                }
                has_left = true;
                self.leave(&deal);
            }
            split.next()
        })
    }
}

#[inline]
fn is_first_lane() -> bool {
    arch::here(arch::thread_rank()).is_multiple_of(32)
}
