//! Asynchronous instructions: `cp.async` and wgmma.

use crate::check::clock::{Counter, Times};
use crate::check::shared::Use;
use crate::fault::{FaultKind, line};
use crate::profile::counting::Op;
use crate::run::block::Block;
use crate::run::thread::{Site, checked, with_block};
use std::collections::VecDeque;
use std::ops::Range;

/// The operations that a thread has started and not waited for, each with the number of its commit group, from 1.
pub(crate) struct InFlight<T> {
    pending: VecDeque<(u32, T)>,
    pub committed: u32,
}

impl<T> Default for InFlight<T> {
    fn default() -> Self {
        Self { pending: VecDeque::new(), committed: 0 }
    }
}

impl<T> InFlight<T> {
    pub fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    pub fn start(&mut self, work: T) {
        self.pending.push_back((self.committed + 1, work));
    }

    /// Drains all committed groups except the last `newest`, and advances `done` to the last group drained.
    pub fn finish(&mut self, newest: usize, done: &mut u32) -> impl Iterator<Item = T> {
        *done = self.committed.saturating_sub(newest as u32).max(*done);
        let count = self.pending.partition_point(|(group, _)| group <= done);
        self.pending.drain(..count).map(|(_, work)| work)
    }
}

/// Where the bytes go, and their value.
pub(crate) type Copy = (Range<usize>, u128);

/// The host addresses of a wgmma's accumulator registers, and its source line.
pub(crate) type Product = (Range<usize>, Option<Site>);

/// Starts to copy `bytes` bytes, of which the first `present` come from `from` and the others are zero.
/// They land as late as the hardware allows: when the thread waits for them.
pub fn copy_async(to: u32, from: u64, bytes: usize, present: usize) {
    checked(|block| {
        let (range, stamp) = (block.shared_range(to, bytes)?, block.stamp(Counter::Copies));
        block.check_shared(&range, Use::Copy, stamp)?;
        let value = block.load_present(from, bytes, present, stamp)?;
        block.count_access(Op::CopyIn, bytes, (to.into(), bytes));
        // A sector is fetched once for each 128 bytes of shared memory that it reaches into.
        block.count_access(Op::CopyOut, bytes, (from | u64::from(to / 128) << 48, present));
        block.thread().copies.start((range, value));
        Ok(())
    });
}

/// Closes the thread's current group of copies.
pub fn commit_copies() {
    with_block(|block| block.thread().copies.committed += 1);
}

/// Completes the thread's committed groups of copies, except the last `newest`.
pub fn wait_copies(newest: usize) {
    with_block(|block| block.clock().now.copies = block.land_copies(newest));
}

/// Keeps an mbarrier's phase from ending before all the thread's copies so far have landed.
pub fn tie_copies_to_mbarrier(address: u32) {
    checked(|block| {
        let key = block.mbarrier(block.member(), address)?;
        block.thread().copies.committed += 1;
        let copies = block.land_copies(0);
        block.pass_to_mbarrier(key, Times { copies, ..Times::default() });
        Ok(())
    });
}

impl Block {
    /// Returns the number of the last group that has landed.
    fn land_copies(&mut self, newest: usize) -> u32 {
        let thread = &mut self.threads[self.current];
        let mut done = thread.clock.now.copies;
        for (range, value) in thread.copies.finish(newest, &mut done) {
            self.shared[range.clone()].copy_from_slice(&value.to_le_bytes()[..range.len()]);
            self.got_further = true;
        }
        done
    }
}

fn addresses(registers: &[u32]) -> Range<usize> {
    let Range { start, end } = registers.as_ptr_range();
    start.addr()..end.addr()
}

/// Records that the thread takes part in a wgmma that accumulates into `registers`.
pub fn start_product(registers: &[u32]) {
    with_block(|block| {
        let thread = block.thread();
        thread.tensor.start((addresses(registers), thread.site));
    });
}

/// Reads 16 bytes for the wgmma of the running thread's warpgroup.
pub fn load_for_product(address: u32) -> u128 {
    checked(|block| block.load_shared(address, 16, Use::Tensor))
}

/// Closes the thread's current group of wgmmas.
pub fn commit_products() {
    with_block(|block| block.thread().tensor.committed += 1);
}

/// Waits for the thread's committed groups of wgmmas, except the last `newest`.
pub fn wait_products(newest: usize) {
    with_block(|block| {
        let thread = block.thread();
        thread.tensor.finish(newest, &mut thread.clock.now.tensor).for_each(drop);
    });
}

/// Checks that no wgmma in flight accumulates into `registers`, which the thread is about to read or write.
pub fn use_registers(registers: &[u32]) {
    checked(|block| {
        let (used, mut pending) = (addresses(registers), block.threads[block.current].tensor.pending.iter());
        match pending.find(|(_, (busy, _))| busy.start < used.end && used.start < busy.end) {
            Some((_, (_, site))) if block.common.launch.checks => {
                let what = format!("uses the result of the wgmma at {}, with no wait for it between", line(*site));
                Err(block.thread_fault(FaultKind::MissingWait, &what))
            }
            _ => Ok(()),
        }
    });
}
