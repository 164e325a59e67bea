//! Shared and global memory, with every access checked.

use crate::check::clock::{Counter, Stamp};
use crate::check::global::Touch;
use crate::check::shared::Use;
use crate::fault::{Fault, FaultKind};
use crate::profile::counting::Op;
use crate::run::block::Block;
use crate::run::grid::Region;
use crate::run::thread::{checked, suspend, with_block};
use std::collections::HashSet;
use std::ops::Range;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

/// The address at which a block's shared memory starts. It is not zero, to catch an offset used as an address.
pub const SHARED_BASE: u32 = 1024;

/// A place in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Address {
    /// In the block's shared memory.
    Shared(u32),
    /// In one of the launch's regions.
    Global(u64),
}

/// A thread's last reads, which tell a spin loop from a loop that does work.
#[derive(Default)]
pub(crate) struct RecentReads {
    reads: [Option<(Address, u128)>; 4],
    /// Atomics are remembered for longer, as one loop may wait for many flags.
    atomics: HashSet<(Address, u128)>,
    repeats: u32,
    /// The turns in which the thread has read nothing new.
    idle_turns: u32,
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
        // SAFETY: `region` found the address aligned and inside a region, which the caller of `run` keeps valid.
        let $cell = unsafe { $atomic::from_ptr(std::ptr::with_exposed_provenance_mut($address as usize)) };
        $action
    }};
}

impl Block {
    pub fn check_alignment(&self, space: &str, address: u64, bytes: usize) -> Result<(), Fault> {
        if matches!(bytes, 1 | 2 | 4 | 8 | 16) && address & (bytes as u64 - 1) == 0 {
            return Ok(());
        }
        let what = format!("accesses {bytes} bytes at the misaligned {space} address {address:#x}");
        Err(self.thread_fault(FaultKind::Misaligned, &what))
    }

    pub fn shared_range(&self, address: u32, bytes: usize) -> Result<Range<usize>, Fault> {
        self.shared_range_in(self.member(), address, bytes)
    }

    /// Like `shared_range`, for any block of the cluster.
    pub fn shared_range_in(&self, member: usize, address: u32, bytes: usize) -> Result<Range<usize>, Fault> {
        self.check_alignment("shared", address.into(), bytes)?;
        let (start, size) = (address.wrapping_sub(SHARED_BASE) as usize, self.common.launch.shared_bytes);
        if start + bytes > size {
            let what = format!("accesses {bytes} bytes at offset {} of {size} bytes of shared memory", start as i32);
            return Err(self.thread_fault(FaultKind::OutOfBounds, &what));
        }
        if member != self.member() && (member >= self.common.launch.cluster || self.has_returned(member)) {
            let what = format!("reaches into block {member} of its cluster, which has ended or does not exist");
            return Err(self.thread_fault(FaultKind::OutOfBounds, &what));
        }
        let start = member * self.shared_stride + start;
        Ok(start..start + bytes)
    }

    /// The number of the region that holds an access.
    fn region(&self, address: u64, bytes: usize, writes: bool) -> Result<usize, Fault> {
        self.check_alignment("global", address, bytes)?;
        let end = address.saturating_add(bytes as u64);
        let holds = |region: &Region| region.addresses.start <= address && end <= region.addresses.end;
        self.common.launch.regions.iter().position(|region| holds(region) && (region.writable || !writes)).ok_or_else(
            || {
                let (verb, kind) = if writes { ("writes", "writable ") } else { ("reads", "") };
                self.thread_fault(
                    FaultKind::OutOfBounds,
                    &format!("{verb} {bytes} bytes at {address:#x}, outside every {kind}argument"),
                )
            },
        )
    }

    pub fn shared_value(&self, range: Range<usize>) -> u128 {
        let mut value = [0; 16];
        value[..range.len()].copy_from_slice(&self.shared[range]);
        u128::from_le_bytes(value)
    }

    fn set_shared(&mut self, range: Range<usize>, value: u128) {
        let (old, new) = (&mut self.shared[range.clone()], &value.to_le_bytes()[..range.len()]);
        // Rewriting the same value is not progress, as a spin loop may do that.
        self.got_further |= old != new;
        old.copy_from_slice(new);
    }

    pub fn load_shared(&mut self, address: u32, bytes: usize, kind: Use) -> Result<u128, Fault> {
        let range = self.shared_range(address, bytes)?;
        let counter = match kind {
            Use::Tensor => Counter::Tensor,
            Use::BulkRead => Counter::Stores,
            _ => Counter::Own,
        };
        self.check_shared(&range, kind, self.stamp(counter)).map(|()| self.shared_value(range))
    }

    fn store_shared(&mut self, address: u32, bytes: usize, value: u128) -> Result<(), Fault> {
        let range = self.shared_range(address, bytes)?;
        self.check_shared(&range, Use::Write, self.stamp(Counter::Own)).map(|()| self.set_shared(range, value))
    }

    fn load_global(&mut self, address: u64, bytes: usize, stamp: Stamp) -> Result<u128, Fault> {
        self.check_global_race(self.region(address, bytes, false)?, (address, bytes), Touch::Read, stamp)?;
        let half = |at: u64| by_width!(bytes, at, |cell| u128::from(cell.load(Relaxed)));
        Ok(if bytes == 16 { half(address) | half(address + 8) << 64 } else { half(address) })
    }

    /// Reads the first `present` of `bytes` bytes from global memory. The rest are zero.
    pub fn load_present(&mut self, address: u64, bytes: usize, present: usize, stamp: Stamp) -> Result<u128, Fault> {
        if present == bytes {
            return self.load_global(address, bytes, stamp);
        }
        if present > 0 {
            self.check_alignment("global", address, bytes)?;
        }
        (0..present)
            .try_fold(0, |value, byte| Ok(value | self.load_global(address + byte as u64, 1, stamp)? << (8 * byte)))
    }

    pub fn store_global(&mut self, address: u64, bytes: usize, value: u128, stamp: Stamp) -> Result<(), Fault> {
        self.check_global_race(self.region(address, bytes, true)?, (address, bytes), Touch::Write, stamp)?;
        self.got_further = true;
        self.thread().results_written += 1;
        by_width!(bytes, address, |cell| cell.store(value as _, Relaxed));
        if bytes == 16 {
            by_width!(bytes, address + 8, |cell| cell.store((value >> 64) as _, Relaxed));
        }
        Ok(())
    }

    #[allow(clippy::useless_conversion)]
    fn atomic(
        &mut self,
        address: Address,
        bytes: usize,
        is_store: bool,
        update: &dyn Fn(u64) -> Option<u64>,
    ) -> Result<u64, Fault> {
        let stamp = self.stamp(Counter::Own);
        match address {
            Address::Shared(at) => {
                let range = self.shared_range(at, bytes)?;
                let old = self.shared_value(range.clone()) as u64;
                if !is_store {
                    self.check_shared(&range, Use::AtomicRead, stamp)?;
                }
                if let Some(new) = update(old) {
                    self.check_shared(&range, Use::AtomicWrite, stamp)?;
                    self.set_shared(range, new.into());
                }
                self.pass_through(address, update(old).is_some(), None);
                Ok(old)
            }
            Address::Global(at) => {
                let (region, common) = (self.region(at, bytes, true)?, self.common.clone());
                // Record the access first, as another block may act on the new value at once.
                let writes = update(by_width!(bytes, at, |cell| cell.load(SeqCst).into())).is_some();
                self.check_global_race(
                    region,
                    (at, bytes),
                    if writes { Touch::AtomicWrite } else { Touch::AtomicRead },
                    stamp,
                )?;
                // The lock makes the value and the vector clock that it carries change in one step.
                let mut history = common.history();
                let old = by_width!(bytes, at, |cell| {
                    let result = cell.try_update(SeqCst, SeqCst, |old| update(old.into()).map(|new| new as _));
                    result.unwrap_or_else(|old| old).into()
                });
                self.pass_through(address, update(old).is_some(), Some(&mut history));
                self.got_further |= update(old).is_some_and(|new| new != old);
                Ok(old)
            }
        }
    }

    fn count(&mut self, address: Address, bytes: usize, [shared, global]: [Op; 2]) {
        match address {
            Address::Shared(at) => self.count_access(shared, bytes, (at.into(), bytes)),
            Address::Global(at) => self.count_access(global, bytes, (at, bytes)),
        }
    }

    /// Whether the thread should let others run, as it keeps reading the same value.
    fn note_read(&mut self, address: Address, value: u128, is_atomic: bool) -> bool {
        const REPEATS_PER_TURN: u32 = 64;
        /// Repeated plain reads count as spinning only after this many turns, as real work may reread a parameter.
        const TURNS_OF_WORK: u32 = 1 << 14;
        const MAX_REMEMBERED: usize = 1 << 20;
        let thread = &mut self.threads[self.current];
        let recent = &mut thread.recent_reads;
        if recent.atomics.len() > MAX_REMEMBERED {
            recent.atomics.clear();
        }
        let is_new = if is_atomic {
            recent.atomics.insert((address, value))
        } else {
            !recent.reads.contains(&Some((address, value)))
        };
        if is_new {
            recent.reads.rotate_right(1);
            (recent.reads[0], recent.repeats, recent.idle_turns) = (Some((address, value)), 0, 0);
            self.got_further = true;
            return false;
        }
        recent.repeats += 1;
        if recent.repeats < REPEATS_PER_TURN {
            return false;
        }
        (recent.repeats, thread.polled_at) = (0, thread.site);
        recent.idle_turns = recent.idle_turns.saturating_add(1);
        let counts = is_atomic || recent.idle_turns > TURNS_OF_WORK;
        self.polls = Some(self.polls.unwrap_or(0) + if counts { u64::from(REPEATS_PER_TURN) } else { 0 });
        self.ready.push_back(self.current);
        true
    }
}

/// Reads 1, 2, 4, 8 or 16 bytes.
pub fn load(address: Address, bytes: usize) -> u128 {
    checked(|block| {
        block.count(address, bytes, [Op::LoadShared, Op::LoadGlobal]);
        match address {
            Address::Shared(at) => block.load_shared(at, bytes, Use::Read),
            Address::Global(at) => block.load_global(at, bytes, block.stamp(Counter::Own)),
        }
    })
}

/// Reads the 16-byte row whose address a lane gives to `ldmatrix`.
pub fn load_matrix_row(address: u32) -> u128 {
    checked(|block| {
        block.count_access(Op::LoadMatrix, 16, (address.into(), 16));
        block.load_shared(address, 16, Use::Read)
    })
}

/// Writes the 16-byte row whose address a lane gives to `stmatrix`.
pub fn store_matrix_row(address: u32, value: u128) {
    checked(|block| {
        block.count_access(Op::StoreMatrix, 16, (address.into(), 16));
        block.store_shared(address, 16, value)
    });
}

/// Writes the low 1, 2, 4, 8 or 16 bytes of `value`.
pub fn store(address: Address, bytes: usize, value: u128) {
    checked(|block| {
        block.count(address, bytes, [Op::StoreShared, Op::StoreGlobal]);
        match address {
            Address::Shared(at) => block.store_shared(at, bytes, value),
            Address::Global(at) => block.store_global(at, bytes, value, block.stamp(Counter::Own)),
        }
    });
}

/// Notes that the thread read `value` in what may be a spin loop, and lets other threads run if it keeps doing so.
pub fn poll(address: Address, value: u128) {
    let may_change = |block: &Block| !matches!(address, Address::Global(at) if !block.common.launch.regions.iter().any(|region| region.writable && region.addresses.contains(&at)));
    if with_block(|block| may_change(block) && block.note_read(address, value, false)) {
        suspend();
    }
}

/// Atomically replaces 2, 4 or 8 bytes, unless `update` returns `None`, and returns their old value. With `is_store`,
/// the old value may be uninitialised.
pub fn atomic(address: Address, bytes: usize, is_store: bool, update: &dyn Fn(u64) -> Option<u64>) -> u64 {
    let old = checked(|block| {
        block.count(address, bytes, [Op::AtomicShared, Op::AtomicGlobal]);
        let old = block.atomic(address, bytes, is_store, update)?;
        block.thread().results_written += u64::from(update(old).is_some_and(|new| new != old));
        Ok(old)
    });
    if update(old).is_none_or(|new| new == old) && with_block(|block| block.note_read(address, old.into(), true)) {
        suspend();
    }
    old
}
