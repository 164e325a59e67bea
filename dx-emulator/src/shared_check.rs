//! Finds races, missing waits and reads of nothing in shared memory.

use crate::block::Block;
use crate::fault::line;
use crate::thread::with_block;
use crate::{Fault, FaultKind, Group, Site, collective};
use std::ops::Range;

const CHUNK: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Use {
    Read,
    Write,
    Atomic,
    /// A write by an asynchronous copy.
    Copy,
    /// A read by a warpgroup's wgmma.
    Tensor,
}

#[derive(Clone, Copy)]
struct Access {
    /// For wgmma, the first of the warpgroup.
    thread: u16,
    /// A bit for each byte of the chunk.
    bytes: u16,
    kind: Use,
    /// The thread's own time, or the number of the group that the copy or the wgmma is in.
    time: u32,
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

impl Access {
    fn who(&self) -> String {
        match self.kind {
            Use::Tensor => format!("threads {}-{} at {}", self.thread, self.thread + 127, line(self.site)),
            _ => format!("thread {} at {}", self.thread, line(self.site)),
        }
    }

    fn verb(&self) -> &'static str {
        ["reads", "writes", "atomically updates", "copies to", "multiply"][self.kind as usize]
    }
}

impl Block {
    /// What is missing, if `earlier` does not happen before the running thread's `later`.
    fn disorder(&self, earlier: &Access, later: Use) -> Option<(FaultKind, &'static str)> {
        let (clock, thread, time) = (&self.threads[self.current].clock, earlier.thread as usize, earlier.time);
        // wgmma reads for all its threads, so what one of them did itself is no better known than the rest.
        let known = if thread == self.current && later != Use::Tensor { clock.now } else { clock.knows[thread] };
        let is_ordered = match earlier.kind {
            Use::Copy => known.copies >= time,
            Use::Tensor => (thread..thread + 128).step_by(32).all(|first| {
                let is_own = first / 32 == self.current / 32 && clock.now.tensor >= time;
                is_own || clock.knows[first..first + 32].iter().any(|times| times.tensor >= time)
            }),
            _ => known.own >= time,
        };
        let is_fenced = || known.fenced[usize::from(earlier.kind == Use::Copy)] >= time;
        let theirs = self.threads[thread].clock.now;
        match earlier.kind {
            _ if is_ordered && (later != Use::Tensor || is_fenced()) => None,
            _ if is_ordered => {
                Some((FaultKind::MissingFence, "no proxy fence between: use `copy_wait()` in place of the barrier"))
            }
            Use::Copy if theirs.copies < time => {
                Some((FaultKind::MissingWait, "no wait for the copy between: add `copy_wait()`"))
            }
            Use::Copy => Some((FaultKind::Race, "no wait and barrier between: add `copy_wait()`")),
            Use::Tensor if theirs.tensor < time => Some((FaultKind::MissingWait, "no wait for the wgmma between")),
            _ if later == Use::Tensor => Some((FaultKind::Race, "no barrier between: add `copy_wait()`")),
            _ => Some((FaultKind::Race, "no barrier between: add `sync_threads()`")),
        }
    }

    /// Checks and records an access to aligned bytes of one chunk.
    pub fn check_shared(&mut self, range: &Range<usize>, kind: Use) -> Result<(), Fault> {
        let Some(check) = &self.shared_check else { return Ok(()) };
        let (thread, index) = (&self.threads[self.current], range.start / CHUNK);
        let (first, time) = match kind {
            Use::Copy => (self.current, thread.copies.committed + 1),
            Use::Tensor => (self.current / 128 * 128, thread.tensor.committed + 1),
            _ => (self.current, thread.clock.now.own),
        };
        let bytes = (u16::MAX >> (CHUNK - range.len())) << (range.start % CHUNK);
        let access = Access { thread: first as u16, bytes, kind, time, site: thread.site };
        let element = |bytes: u16| check.element(index * CHUNK + bytes.trailing_zeros() as usize);

        let (Chunk { writes, reads }, is_read) = (&check.chunks[index], matches!(kind, Use::Read | Use::Tensor));
        for earlier in writes.iter().chain(if is_read { &[][..] } else { reads }) {
            let overlap = earlier.bytes & bytes;
            if overlap != 0
                && (earlier.kind, kind) != (Use::Atomic, Use::Atomic)
                && let Some((cause, missing)) = self.disorder(earlier, kind)
            {
                let (later, earlier) = ((access.who(), access.verb()), (earlier.who(), earlier.verb()));
                let message = format!(
                    "{} {} {}, which {} {}, with {missing}",
                    later.0,
                    later.1,
                    element(overlap),
                    earlier.0,
                    earlier.1
                );
                return Err(self.fault(cause, message));
            }
        }
        let unwritten = writes.iter().fold(bytes, |unwritten, write| unwritten & !write.bytes);
        if is_read && unwritten != 0 {
            let message =
                format!("{} {} {}, which nothing has written", access.who(), access.verb(), element(unwritten));
            return Err(self.fault(FaultKind::Uninitialized, message));
        }
        if let Some(check) = &mut self.shared_check {
            check.chunks[index].record(access);
        }
        Ok(())
    }

    /// Refuses an atomic update of what nothing has written.
    pub fn require_written(&self, range: &Range<usize>) -> Result<(), Fault> {
        let Some(check) = &self.shared_check else { return Ok(()) };
        let written = check.chunks[range.start / CHUNK].writes.iter().fold(0, |written, write| written | write.bytes);
        match range.clone().find(|offset| written >> (offset % CHUNK) & 1 == 0) {
            Some(offset) => Err(self.thread_fault(
                FaultKind::Uninitialized,
                &format!("reads {}, which nothing has written", check.element(offset)),
            )),
            None => Ok(()),
        }
    }
}

impl Chunk {
    fn record(&mut self, access: Access) {
        let key = |access: &Access| (access.thread, access.bytes, access.kind);
        match access.kind {
            Use::Read | Use::Tensor => {
                // Before the list grows, each reader's latest read stands in for its earlier ones.
                if self.reads.len() >= 16 && self.reads.len() == self.reads.capacity() {
                    self.reads.sort_unstable_by_key(|read| (key(read), std::cmp::Reverse(read.time)));
                    self.reads.dedup_by_key(|read| key(read));
                    self.reads.reserve(self.reads.len());
                }
                return self.reads.push(access);
            }
            Use::Atomic => self.writes.retain(|write| key(write) != key(&access)),
            Use::Write | Use::Copy => {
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

/// The whole block gives up the bytes from `start` on, after a barrier. They count as unwritten again.
pub fn release_shared(start: usize) {
    collective(Group::Block, "end of a scope", &mut (), |_| {
        with_block(|block| {
            let chunks = block.shared_check.iter_mut().flat_map(|check| check.chunks.iter_mut().enumerate());
            for (index, chunk) in chunks.skip(start / CHUNK) {
                let kept = (1 << start.saturating_sub(index * CHUNK)) - 1;
                chunk.writes.iter_mut().for_each(|write| write.bytes &= kept);
            }
        });
    });
}
