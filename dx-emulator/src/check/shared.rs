//! Finds races, missing waits and uninitialised reads in shared memory.

use super::clock::{Counter, Stamp};
use crate::fault::{Fault, FaultKind, line};
use crate::hardware::barrier::{Group, collective};
use crate::run::block::Block;
use crate::run::thread::{Site, with_block};
use std::ops::Range;

const CHUNK: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Use {
    Read,
    Write,
    AtomicRead,
    AtomicWrite,
    /// A write by an asynchronous copy.
    Copy,
    /// A read by a warpgroup's wgmma.
    Tensor,
    /// A write by TMA.
    BulkWrite,
    /// A read by TMA.
    BulkRead,
}

impl Use {
    fn is_read(self) -> bool {
        matches!(self, Self::Read | Self::AtomicRead | Self::Tensor | Self::BulkRead)
    }

    fn is_atomic(self) -> bool {
        matches!(self, Self::AtomicRead | Self::AtomicWrite)
    }

    fn verb(self) -> &'static str {
        match self {
            Self::Read => "reads",
            Self::Write => "writes",
            Self::AtomicRead => "atomically reads",
            Self::AtomicWrite => "atomically updates",
            Self::Copy | Self::BulkWrite => "copies to",
            Self::Tensor => "multiply",
            Self::BulkRead => "copies out",
        }
    }
}

#[derive(Clone, Copy)]
struct Access {
    /// For wgmma, this is the stamp of the warpgroup's first thread.
    stamp: Stamp,
    /// A bit for each byte of the chunk.
    bytes: u16,
    kind: Use,
    site: Option<Site>,
}

/// The accesses to 16 bytes that no later write has replaced.
#[derive(Clone, Default)]
struct Chunk {
    writes: Vec<Access>,
    reads: Vec<Access>,
}

/// A piece of shared memory that the kernel has named.
struct Slice {
    bytes: Range<usize>,
    site: Option<Site>,
    /// Names the element at an offset from the slice's start.
    describe: Box<dyn Fn(usize) -> String>,
}

pub(crate) struct SharedCheck {
    chunks: Vec<Chunk>,
    slices: Vec<Slice>,
}

impl SharedCheck {
    pub fn new(bytes: usize) -> Self {
        Self { chunks: vec![Chunk::default(); bytes.div_ceil(CHUNK)], slices: Vec::new() }
    }

    fn element(&self, offset: usize) -> String {
        match self.slices.iter().rfind(|slice| slice.bytes.contains(&offset)) {
            Some(slice) => format!("{} sliced at {}", (slice.describe)(offset - slice.bytes.start), line(slice.site)),
            None => format!("byte {offset} of shared memory"),
        }
    }
}

impl Block {
    fn who(&self, access: &Access) -> String {
        let ((block, thread), site) = (self.locate(self.rank, access.stamp.thread.into()), line(access.site));
        let is_near = usize::from(access.stamp.thread) / self.size == self.member();
        let whose =
            if is_near { String::new() } else { format!(" of block ({}, {}, {})", block[0], block[1], block[2]) };
        match access.kind {
            Use::Tensor => format!("threads {thread}-{}{whose} at {site} multiply", thread + 127),
            kind => format!("thread {thread}{whose} at {site} {}", kind.verb()),
        }
    }

    /// Returns the missing synchronisation, if `earlier` does not happen before the running thread's `later`.
    fn disorder(&self, earlier: &Access, later: Use) -> Option<(FaultKind, &'static str)> {
        let (clock, stamp) = (&self.threads[self.current].clock, earlier.stamp);
        let thread = usize::from(stamp.thread);
        // wgmma reads for the whole warpgroup, so even the running thread's own accesses need a barrier before it.
        let known = if thread == self.current && later != Use::Tensor { &clock.now } else { &clock.knows[thread] };
        let is_ordered = match stamp.counter {
            Counter::Phases(_) => stamp.is_in(&clock.knows),
            Counter::Tensor => (thread..thread + 128).step_by(32).all(|first| {
                let is_own = first / 32 == self.current / 32 && stamp.is_before(&clock.now);
                is_own || clock.knows[first..first + 32].iter().any(|times| stamp.is_before(times))
            }),
            _ => stamp.is_before(known) || stamp.is_in(&clock.knows),
        };
        let needs_fence = match later {
            Use::Tensor | Use::BulkRead => earlier.kind != Use::BulkWrite,
            // An arrival at an mbarrier may overtake the thread's loads, so TMA could overwrite what they read.
            Use::BulkWrite => earlier.kind == Use::Read,
            _ => false,
        };
        let is_fenced = || {
            let is_near = thread / self.size == self.member();
            let by_later = matches!(later, Use::BulkWrite | Use::Tensor)
                && is_near
                && clock.knew_at_proxy_fence.as_ref().is_some_and(|knew| stamp.is_in(knew));
            by_later || known.fenced[usize::from(earlier.kind == Use::Copy)] >= stamp.time
        };
        let is_in_flight = || !stamp.is_before(&self.threads[thread].clock.now);
        match earlier.kind {
            _ if is_ordered && (!needs_fence || is_fenced()) => None,
            Use::Read if is_ordered => Some((FaultKind::MissingFence, "no proxy fence between")),
            _ if is_ordered => {
                Some((FaultKind::MissingFence, "no proxy fence between: use `copy_wait()` in place of the barrier"))
            }
            Use::Copy if is_in_flight() => {
                Some((FaultKind::MissingWait, "no wait for the copy between: add `copy_wait()`"))
            }
            Use::Copy => Some((FaultKind::Race, "no wait and barrier between: add `copy_wait()`")),
            Use::BulkWrite => Some((FaultKind::MissingWait, "no wait for its mbarrier between")),
            Use::BulkRead if is_in_flight() => Some((FaultKind::MissingWait, "no wait for the bulk store between")),
            Use::Tensor if is_in_flight() => Some((
                FaultKind::MissingWait,
                "no wait for all warps' wgmma between: add `sync_threads()` after the product",
            )),
            _ if later == Use::Tensor => Some((FaultKind::Race, "no barrier between: add `copy_wait()`")),
            _ => Some((FaultKind::Race, "no barrier between: add `sync_threads()`")),
        }
    }

    /// Checks and records an access to aligned bytes of one chunk.
    pub fn check_shared(&mut self, range: &Range<usize>, kind: Use, mut stamp: Stamp) -> Result<(), Fault> {
        let Some(check) = &self.shared_check else { return Ok(()) };
        if kind == Use::Tensor {
            stamp.thread -= stamp.thread % 128;
        }
        let (index, bytes) = (range.start / CHUNK, (u16::MAX >> (CHUNK - range.len())) << (range.start % CHUNK));
        let access = Access { stamp, bytes, kind, site: self.threads[self.current].site };
        let element =
            |bytes: u16| check.element((index * CHUNK + bytes.trailing_zeros() as usize) % self.shared_stride);

        let Chunk { writes, reads } = &check.chunks[index];
        for earlier in writes.iter().chain(if kind.is_read() { &[][..] } else { reads }) {
            let overlap = earlier.bytes & bytes;
            if overlap != 0
                && !(earlier.kind.is_atomic() && kind.is_atomic())
                && let Some((cause, missing)) = self.disorder(earlier, kind)
            {
                let (later, earlier) = (self.who(&access), self.who(earlier));
                return Err(self.fault(cause, format!("{later} {}, which {earlier}, with {missing}", element(overlap))));
            }
        }
        let unwritten = writes.iter().fold(bytes, |unwritten, write| unwritten & !write.bytes);
        if kind.is_read() && unwritten != 0 {
            let advice = "if another thread writes it, put a barrier such as `sync_threads()` between the two";
            let message =
                format!("{} {}, which nothing has written yet: {advice}", self.who(&access), element(unwritten));
            return Err(self.fault(FaultKind::Uninitialized, message));
        }
        if let Some(check) = &mut self.shared_check {
            check.chunks[index].record(access);
        }
        if !kind.is_read() {
            self.forget_origin(range);
        }
        Ok(())
    }
}

impl Chunk {
    fn record(&mut self, access: Access) {
        let key = |access: &Access| (access.stamp.thread, access.bytes, access.kind);
        match access.kind {
            Use::Read | Use::AtomicRead | Use::Tensor | Use::BulkRead => {
                // Before the list grows, drop all but the latest read of each kind by each thread to the same bytes.
                if self.reads.len() >= 16 && self.reads.len() == self.reads.capacity() {
                    self.reads.sort_unstable_by_key(|read| (key(read), std::cmp::Reverse(read.stamp.time)));
                    self.reads.dedup_by_key(|read| key(read));
                    self.reads.reserve(self.reads.len());
                }
                return self.reads.push(access);
            }
            Use::AtomicWrite => self.writes.retain(|write| key(write) != key(&access)),
            Use::Write | Use::Copy | Use::BulkWrite => {
                for list in [&mut self.writes, &mut self.reads] {
                    list.retain_mut(|earlier| {
                        earlier.bytes &= !access.bytes;
                        earlier.bytes != 0
                    });
                }
            }
        }
        self.writes.push(access);
    }
}

/// Names some bytes of shared memory for reports. `describe` names the element at an offset from their start.
pub fn name_slice(bytes: Range<usize>, describe: impl Fn(usize) -> String + 'static) {
    with_block(|block| {
        let site = block.thread().site;
        if let Some(check) = &mut block.shared_check {
            check.slices.retain(|slice| slice.bytes != bytes);
            check.slices.push(Slice { bytes, site, describe: Box::new(describe) });
        }
    });
}

/// Frees the shared memory from `start` on, which then counts as unwritten. The whole block calls this after a barrier.
pub fn release_shared(start: usize) {
    collective(Group::Block, "end of a scope", &mut (), |_| {
        with_block(|block| {
            let (member, len) = (block.member(), block.shared_stride / CHUNK);
            let chunks = block
                .shared_check
                .iter_mut()
                .flat_map(|check| check.chunks[member * len..][..len].iter_mut().enumerate());
            for (index, chunk) in chunks.skip(start / CHUNK) {
                let kept = (1 << start.saturating_sub(index * CHUNK)) - 1;
                chunk.writes.iter_mut().for_each(|write| write.bytes &= kept);
            }
        });
    });
}
