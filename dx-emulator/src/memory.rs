//! Shared and global memory, with every access checked.

use crate::block::Block;
use crate::thread::{checked, suspend, with_block};
use crate::{Fault, FaultKind};
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

/// The address at which a block's shared memory starts. It is not zero, so that an offset cannot pass for one.
pub const SHARED_BASE: u32 = 1024;

/// A place in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Address {
    /// In the block's shared memory.
    Shared(u32),
    /// In one of the launch's regions.
    Global(u64),
}

pub(crate) struct SharedBytes(Vec<u8>);

impl SharedBytes {
    /// All bits set is a NaN in every float type, so a result that uses unwritten memory shows it.
    pub fn new(bytes: usize) -> Self {
        Self(vec![0xff; bytes])
    }
}

/// What a thread read last, by which a loop that waits is told from one that works.
#[derive(Default)]
pub(crate) struct RecentReads {
    reads: [Option<(Address, u128)>; 4],
    repeats: u32,
}

/// The copies that a thread has started and not waited for, each with the number of its group.
#[derive(Default)]
pub(crate) struct AsyncCopies {
    pending: VecDeque<(usize, Range<usize>, u128)>,
    committed: usize,
}

macro_rules! by_width {
    ($bytes:expr, $address:expr, |$cell:ident| $action:expr) => {
        match $bytes {
            1 => by_width!(AtomicU8, $address, $cell, $action),
            2 => by_width!(AtomicU16, $address, $cell, $action),
            4 => by_width!(AtomicU32, $address, $cell, $action),
            _ => by_width!(AtomicU64, $address, $cell, $action),
        }
    };
    ($atomic:ident, $address:expr, $cell:ident, $action:expr) => {{
        // SAFETY: `check_global` found the address aligned and inside a region, which `run` was promised.
        let $cell = unsafe { $atomic::from_ptr(std::ptr::with_exposed_provenance_mut($address as usize)) };
        $action
    }};
}

impl Block {
    fn check_alignment(&self, space: &str, address: u64, bytes: usize) -> Result<(), Fault> {
        if matches!(bytes, 1 | 2 | 4 | 8 | 16) && address & (bytes as u64 - 1) == 0 {
            return Ok(());
        }
        let what = format!("accesses {bytes} bytes at the misaligned {space} address {address:#x}");
        Err(self.thread_fault(FaultKind::Misaligned, &what))
    }

    fn shared_range(&self, address: u32, bytes: usize) -> Result<Range<usize>, Fault> {
        self.check_alignment("shared", address.into(), bytes)?;
        let (start, size) = (address.wrapping_sub(SHARED_BASE) as usize, self.shared.0.len());
        if start + bytes > size {
            let what = format!("accesses {bytes} bytes at offset {} of {size} bytes of shared memory", start as i32);
            return Err(self.thread_fault(FaultKind::OutOfBounds, &what));
        }
        Ok(start..start + bytes)
    }

    fn check_global(&self, address: u64, bytes: usize, writes: bool) -> Result<(), Fault> {
        let end = address.saturating_add(bytes as u64);
        let mut allowed = self.launch.regions.iter().filter(|region| region.writable || !writes);
        if allowed.any(|region| region.addresses.start <= address && end <= region.addresses.end) {
            return Ok(());
        }
        let (verb, kind) = if writes { ("writes", "writable ") } else { ("reads", "") };
        let what = format!("{verb} {bytes} bytes at {address:#x}, outside every {kind}argument");
        Err(self.thread_fault(FaultKind::OutOfBounds, &what))
    }

    #[allow(clippy::useless_conversion)]
    fn load(&mut self, address: Address, bytes: usize) -> Result<u128, Fault> {
        match address {
            Address::Shared(address) => {
                let mut value = [0; 16];
                value[..bytes].copy_from_slice(&self.shared.0[self.shared_range(address, bytes)?]);
                Ok(u128::from_le_bytes(value))
            }
            Address::Global(address) => {
                self.check_alignment("global", address, bytes)?;
                self.check_global(address, bytes, false)?;
                let half = |at: u64| by_width!(bytes, at, |cell| u128::from(cell.load(Relaxed)));
                Ok(if bytes == 16 { half(address) | half(address + 8) << 64 } else { half(address) })
            }
        }
    }

    fn store(&mut self, address: Address, bytes: usize, value: u128) -> Result<(), Fault> {
        // A loop that waits may keep passing the same value on.
        self.got_further =
            self.got_further || self.load(address, bytes).is_ok_and(|old| (old ^ value) << (128 - 8 * bytes) != 0);
        match address {
            Address::Shared(address) => {
                let range = self.shared_range(address, bytes)?;
                self.shared.0[range].copy_from_slice(&value.to_le_bytes()[..bytes]);
            }
            Address::Global(address) => {
                self.check_alignment("global", address, bytes)?;
                self.check_global(address, bytes, true)?;
                by_width!(bytes, address, |cell| cell.store(value as _, Relaxed));
                if bytes == 16 {
                    by_width!(bytes, address + 8, |cell| cell.store((value >> 64) as _, Relaxed));
                }
            }
        }
        Ok(())
    }

    /// Whether the thread should let others run, as it keeps reading the same value.
    fn note_read(&mut self, address: Address, value: u128) -> bool {
        const REPEATS_PER_TURN: u32 = 64;
        let thread = &mut self.threads[self.current];
        let recent = &mut thread.recent_reads;
        if !recent.reads.contains(&Some((address, value))) {
            recent.reads.rotate_right(1);
            (recent.reads[0], recent.repeats, self.got_further) = (Some((address, value)), 0, true);
            return false;
        }
        recent.repeats += 1;
        if recent.repeats < REPEATS_PER_TURN {
            return false;
        }
        (recent.repeats, thread.polled_at) = (0, thread.site);
        self.polls += u64::from(REPEATS_PER_TURN);
        self.ready.push_back(self.current);
        true
    }
}

/// Reads 1, 2, 4, 8 or 16 bytes.
pub fn load(address: Address, bytes: usize) -> u128 {
    checked(|block| block.load(address, bytes))
}

/// Writes the low 1, 2, 4, 8 or 16 bytes of `value`.
pub fn store(address: Address, bytes: usize, value: u128) {
    checked(|block| block.store(address, bytes, value));
}

/// Says that the thread read `value` in code that may loop until it changes.
pub fn poll(address: Address, value: u128) {
    if with_block(|block| block.note_read(address, value)) {
        suspend();
    }
}

/// Replaces 4 or 8 bytes in one step, unless `update` gives `None`, and returns what they were.
#[allow(clippy::useless_conversion)]
pub fn atomic(address: Address, bytes: usize, update: &dyn Fn(u64) -> Option<u64>) -> u64 {
    let (old, changed) = checked(|block| {
        let mut old = block.load(address, bytes)? as u64;
        match (address, update(old)) {
            (Address::Shared(_), Some(new)) => block.store(address, bytes, new.into())?,
            (Address::Shared(_), None) => {}
            (Address::Global(at), new) => {
                block.check_global(at, bytes, new.is_some())?;
                old = by_width!(bytes, at, |cell| {
                    let result = cell.fetch_update(SeqCst, SeqCst, |old| update(old.into()).map(|new| new as _));
                    result.unwrap_or_else(|old| old).into()
                });
            }
        }
        let changed = update(old).is_some_and(|new| new != old);
        block.got_further |= changed;
        Ok((old, changed))
    });
    if !changed {
        poll(address, old.into());
    }
    old
}

/// Orders the thread's accesses before it against those after it.
pub fn fence() {
    std::sync::atomic::fence(SeqCst);
}

/// Starts to copy `bytes` bytes, of which the first `present` come from `from` and the others are zero.
/// They land as late as they may: when the thread waits for them.
pub fn copy_async(to: u32, from: u64, bytes: usize, present: usize) {
    checked(|block| {
        let range = block.shared_range(to, bytes)?;
        let mut value = 0;
        if present == bytes {
            value = block.load(Address::Global(from), bytes)?;
        } else if present > 0 {
            block.check_alignment("global", from, bytes)?;
            for byte in 0..present {
                value |= block.load(Address::Global(from + byte as u64), 1)? << (8 * byte);
            }
        }
        let copies = &mut block.thread().copies;
        copies.pending.push_back((copies.committed, range, value));
        Ok(())
    });
}

/// Closes the thread's current group of copies.
pub fn commit_copies() {
    with_block(|block| block.thread().copies.committed += 1);
}

/// Lands the thread's committed groups of copies, but for the last `newest`.
pub fn wait_copies(newest: usize) {
    with_block(|block| {
        let copies = &mut block.threads[block.current].copies;
        let done = copies.committed.saturating_sub(newest);
        while let Some((_, range, value)) = copies.pending.pop_front_if(|(group, ..)| *group < done) {
            block.shared.0[range.clone()].copy_from_slice(&value.to_le_bytes()[..range.len()]);
            block.got_further = true;
        }
    });
}
