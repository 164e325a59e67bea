//! Hands a block's assignments from its producer to its consumers, where a kernel has its own scheduler.
//!
//! The producer runs ahead, so the consumers neither wait for the scheduler nor spend registers on it.

use super::ring::{Peers, Reader, RingLayout, Writer};
use super::stage::Stage;
use super::tour::{Assignment, Dense, Tiles};
use crate::arch::registers::RegisterArray;
use crate::arch::{self, Address, Shuffle};
use crate::sealed::Sealed;
use dx_core::{PRODUCER_THREADS, STAGE_BARRIER_BYTES, TileIndex, WORK_BYTES, WORK_RING_DEPTH};

/// A stage that holds one assignment, or marks the end of the list.
struct Message;

impl Sealed for Message {}

impl Stage for Message {
    type Tiles<'k> = ();
    const BYTES: usize = WORK_BYTES;
    const EXTENT_BYTES: u32 = 0;

    fn name(_: u32) {}
    unsafe fn tiles<'k>(_: u32, _: Option<u32>) -> Self::Tiles<'k> {}
}

const IS_WORK: u32 = 1;
const EXISTS: u32 = 2;

/// The ring of assignments. In shared memory it follows the operand ring's mbarriers and the ping-pong's mbarrier.
#[derive(Clone, Copy)]
pub(super) struct WorkRing(RingLayout);

impl WorkRing {
    /// `member` is the block's rank in its cluster.
    #[inline]
    pub fn after(operands: RingLayout, member: u32) -> Self {
        let stages = operands.barriers + (operands.depth + 1) * STAGE_BARRIER_BYTES as u32;
        let (barriers, peers) = (stages + (WORK_RING_DEPTH * WORK_BYTES) as u32, Peers { first: member, count: 1 });
        Self(RingLayout { stages, barriers, depth: WORK_RING_DEPTH as u32, peers, readers_fence: false, ..operands })
    }

    /// The first address after the ring.
    #[inline]
    pub fn end(self) -> u32 {
        self.0.barriers + (WORK_RING_DEPTH * STAGE_BARRIER_BYTES) as u32
    }

    /// Initialises the mbarriers. The whole block calls this, and then synchronises.
    #[inline]
    pub fn open<S: Tiles>(self) {
        let followers = if S::IS_DYNAMIC { PRODUCER_THREADS as u32 / 32 - 1 } else { 0 };
        self.0.open_for::<Message>(1, self.0.consumers / 32 + followers);
    }

    /// Yields the block's assignments, and also sends them to the consumers unless they can work them out themselves.
    /// Whole warps of the producer must run the iterator to its end. K is split only if `may_split`.
    #[cfg_attr(target_os = "cuda", inline(always))]
    pub fn send<S: Tiles>(self, tiles: &mut S, dense: &Dense, may_split: bool) -> impl Iterator<Item = Assignment> {
        let (mut writer, mut received) = (Writer::<Message>::new(self.0), self.receive());
        let (follow, mut tour) = (tiles.follower(), tiles.tour(dense, may_split));
        core::iter::from_fn(move || {
            let leads = arch::uniform_warp_index() == self.0.consumers / 32;
            if S::IS_DYNAMIC && !leads {
                return received.next().inspect(|work| follow(work.tile));
            }
            let next = tour.next();
            let halves = next.map_or([[0; 4]; 2], |Assignment { tile, from, to, parts, rows }| {
                let flags = IS_WORK | (u32::from(tile.exists) * EXISTS);
                [[flags, tile.matrix, tile.row, tile.col], [from, to, parts, rows]]
            });
            if !S::IS_DENSE && leads && arch::elect() {
                // SAFETY: the stage is empty, and has room for two 16-byte vectors.
                writer.write_alone(|address| unsafe {
                    arch::store::<u32>(Address::Shared(address), 4, RegisterArray(halves[0]));
                    arch::store::<u32>(Address::Shared(address + 16), 4, RegisterArray(halves[1]));
                });
            }
            next
        })
    }

    /// Yields the assignments that the producer sends. All consumers must run the iterator.
    #[inline]
    pub fn receive(self) -> impl Iterator<Item = Assignment> {
        let mut reader = Reader::<Message>::new(self.0);
        core::iter::from_fn(move || {
            let stage = reader.take();
            // SAFETY: the stage is full, and holds two 16-byte vectors.
            let half = |offset: u32| unsafe { arch::load::<u32>(Address::Shared(stage.address + offset), 4) }.0;
            let ([flags, matrix, row, col], [from, to, parts, rows]) = (half(0), half(16));
            self.0.peers.release(stage.empty);
            // The shuffle shows ptxas that all lanes agree, so it keeps the main loop's state in uniform registers.
            let [flags, from, to, parts, rows] =
                [flags, from, to, parts, rows].map(|word| arch::shuffle(Shuffle::Index, word, 0));
            let tile = TileIndex { matrix, row, col, exists: flags & EXISTS != 0 };
            (flags != 0).then_some(Assignment { tile, from, to, parts, rows })
        })
    }
}
