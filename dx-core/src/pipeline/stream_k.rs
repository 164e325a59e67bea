//! Stream-K: which worker (a block or a cluster) of a persistent grid computes which K steps of which group of tiles.
//!
//! Workers take whole groups in turn, one round (wave) after another. If the last round is short, the K steps of its
//! groups may be laid end to end and cut into equal shares. The worker with a group's last step adds the others'
//! partial sums to its own, always in the same order. It may get some extra steps, which it multiplies while those sums
//! are on their way.

#![allow(missing_docs)]

use super::tile_order::{MAX_COUNT, TileIndex};
use crate::divisor::Divisor;

/// The number of groups of tiles, the steps of K in each group, and the number of workers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rounds {
    pub groups: u32,
    pub steps: u32,
    pub workers: u32,
}

impl Rounds {
    /// The number of groups in the last round, or zero if that round is full.
    #[inline]
    pub fn rest(&self) -> u32 {
        self.groups % self.workers
    }

    /// The most workers that can share the last round. It is zero if the arithmetic on their steps would overflow.
    #[inline]
    pub fn max_sharers(&self) -> u32 {
        let steps = self.rest().saturating_mul(self.steps);
        if (steps.saturating_mul(self.workers) as usize) < MAX_COUNT { steps.min(self.workers) } else { 0 }
    }

    /// How many workers share the last round if each group is cut into at most `parts`. It is zero if no group is cut.
    #[inline]
    pub fn sharers(&self, parts: u32) -> u32 {
        let sharers = self.rest().saturating_mul(parts).min(self.max_sharers());
        if sharers > self.rest() { sharers } else { 0 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C, align(8))]
pub struct Deal {
    steps: Divisor,
    workers: u32,
    whole: u32,
    sharers: Divisor,
    /// The steps that are cut into equal shares: of all groups, and of each. The rest of a group is its extra steps.
    shared_steps: u32,
    shared_of_group: Divisor,
    extra_steps: u32,
}

/// The K steps `from..to` of one group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Share {
    pub group: u32,
    pub from: u32,
    pub to: u32,
}

impl Deal {
    /// `sharers` must be zero, or above [`Rounds::rest`] and at most [`Rounds::max_sharers`].
    #[inline]
    pub fn new(rounds: Rounds, sharers: u32) -> Self {
        let shared = if sharers > 0 { rounds.rest() } else { 0 };
        Self {
            steps: Divisor::new(rounds.steps),
            workers: rounds.workers,
            whole: rounds.groups - shared,
            sharers: Divisor::new(sharers),
            shared_steps: shared * rounds.steps,
            shared_of_group: Divisor::new(rounds.steps),
            extra_steps: 0,
        }
    }

    /// Like [`Self::new`], but the worker that finishes a shared group gets up to `extra` steps beyond its share.
    pub fn with_extra_steps(rounds: Rounds, sharers: u32, extra: u32) -> Self {
        if sharers == 0 {
            return Self::new(rounds, 0);
        }
        // No share may be empty, or its finisher would wait for a sum that is never sent.
        let left = rounds.steps.saturating_sub(extra).max(sharers.div_ceil(rounds.rest()));
        Self {
            shared_steps: rounds.rest() * left,
            shared_of_group: Divisor::new(left),
            extra_steps: rounds.steps - left,
            ..Self::new(rounds, sharers)
        }
    }

    #[inline]
    pub fn workers(&self) -> u32 {
        self.workers
    }

    /// The number of groups whose K is not split. They come first.
    #[inline]
    pub fn whole(&self) -> u32 {
        self.whole
    }

    /// The workers that share the last round's steps.
    pub fn sharers(&self) -> u32 {
        self.sharers.get()
    }

    #[inline]
    pub fn steps(&self) -> u32 {
        self.steps.get()
    }

    /// Where a worker's part of the shared steps starts.
    #[inline]
    fn start(&self, worker: u32) -> u32 {
        let shared = self.sharers.div_rem(worker.min(self.sharers.get()) * self.shared_steps).0;
        shared + self.shared_of_group.div_rem(shared).0 * self.extra_steps
    }

    /// A worker's shares, in order. It visits its shared groups from the last to the first, so that the one partial sum
    /// that it must send is ready early.
    #[inline]
    pub fn tour(self, worker: u32) -> impl Iterator<Item = Share> {
        self.tour_from(worker, worker)
    }

    /// A worker's shares of the groups whose K is split, in the order of [`Self::tour`].
    #[inline]
    pub fn split_shares(self, worker: u32) -> impl Iterator<Item = Share> {
        self.tour_from(self.whole, worker)
    }

    #[inline]
    fn tour_from(self, mut next: u32, worker: u32) -> impl Iterator<Item = Share> {
        let mut end = self.start(worker + 1);
        core::iter::from_fn(move || {
            if next < self.whole {
                next += self.workers;
                return Some(Share { group: next - self.workers, from: 0, to: self.steps() });
            }
            let left = end - self.start(worker);
            if left == 0 {
                return None;
            }
            let (group, last) = self.steps.div_rem(end - 1);
            let count = left.min(last + 1);
            end -= count;
            Some(Share { group: self.whole + group, from: last + 1 - count, to: last + 1 })
        })
    }

    /// How many workers have the group's steps before `share`. They have the next lower numbers, so they have started.
    #[inline]
    pub fn helpers(&self, worker: u32, share: Share) -> u32 {
        let mut count = 0;
        while share.from > 0 && self.start(worker - count) > (share.group - self.whole) * self.steps() {
            count += 1;
        }
        count
    }

    /// Maps `share` in proportion onto a tile that has only the steps from `first` to `end`.
    #[inline]
    pub fn scaled(&self, share: Share, [first, end]: [u32; 2]) -> [u32; 2] {
        if share.to - share.from == self.steps() {
            return [first, end];
        }
        if end - first == self.steps() {
            return [share.from, share.to];
        }
        // In 16-bit fractions, since a 64-bit division takes more registers than a producer has.
        let shift = 16_u32.saturating_sub(self.steps().leading_zeros());
        let fraction = |step: u32| ((step >> shift << 16) / (self.steps() >> shift).max(1)).min(0xffff);
        let part = |step: u32| ((u64::from(fraction(step)) * u64::from(end - first)) >> 16) as u32;
        let scale = |step: u32| if step == self.steps() { end } else { first + part(step) };
        [scale(share.from), scale(share.to)]
    }
}

/// How many of the `left` steps of a share go into its next chunk, which has at most `limit` steps.
///
/// Neighbouring tiles start with chunks of different lengths, so that their sums do not all go to memory at once. The
/// length does not depend on which block has the tile, so neither do the bits of the result. Each 2 x 2 square of tiles
/// has one length, as the blocks of a cluster wait for one another.
#[inline]
pub fn chunk_steps(tile: TileIndex, left: u32, is_first: bool, limit: Option<u32>) -> u32 {
    match limit.filter(|&limit| left > limit) {
        Some(limit) if is_first => {
            let turn = (tile.row / 2).wrapping_mul(4).wrapping_add(tile.col / 2 + tile.matrix) % 16;
            let spare = left.next_multiple_of(limit) - left;
            limit - spare.max(limit / 4) * turn / 16
        }
        Some(limit) => limit,
        None => left,
    }
}
