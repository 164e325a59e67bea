//! Finds races in global memory. For each kind of access, an element remembers the latest one, and one more that does
//! not happen before the latest.

use super::clock::{Counter, Stamp};
use crate::fault::{Fault, FaultKind, line};
use crate::run::block::Block;
use crate::run::grid::Region;
use crate::run::thread::Site;
use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

const PAGE_BYTES: u64 = 256;
const SHARDS: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Touch {
    Write,
    Read,
    AtomicWrite,
    AtomicRead,
}

impl Touch {
    pub const ALL: [Self; 4] = [Self::Write, Self::Read, Self::AtomicWrite, Self::AtomicRead];

    pub fn writes(self) -> bool {
        matches!(self, Self::Write | Self::AtomicWrite)
    }

    pub fn conflicts_with(self, other: Self) -> bool {
        let is_plain = |touch| matches!(touch, Self::Write | Self::Read);
        (self.writes() || other.writes()) && (is_plain(self) || is_plain(other))
    }

    pub fn verb(self) -> &'static str {
        ["writes", "reads", "atomically updates", "atomically reads"][self as usize]
    }
}

#[derive(Clone, Copy)]
struct Access {
    cluster: usize,
    site: Option<Site>,
    stamp: Stamp,
}

/// For each [`Touch`], the latest and the other access to each element. A list is empty until it is needed.
type Page = [[Vec<Option<Access>>; 2]; 4];

/// Pages are found by their number and the size of an element, as another library's small arrays can share a page.
pub(crate) struct GlobalCheck([Mutex<HashMap<(u64, usize), Page>>; SHARDS]);

impl Default for GlobalCheck {
    fn default() -> Self {
        Self(std::array::from_fn(|_| Mutex::default()))
    }
}

impl Region {
    /// Names the element at `address`, for a report.
    pub fn element(&self, address: u64) -> String {
        let (index, name) = ((address - self.addresses.start) as usize / self.element_bytes, self.name);
        let Some(strides) = self.strides else { return format!("element {index} of `{name}`") };
        let (mut axes, mut place, mut rest) = ([0, 1, 2], [0; 3], index);
        axes.sort_by_key(|&axis| Reverse(strides[axis]));
        for axis in axes.into_iter().filter(|&axis| strides[axis] > 0) {
            (place[axis], rest) = (rest / strides[axis], rest % strides[axis]);
        }
        let [matrix, row, col] = place;
        let of_batch = if strides[0] == 0 { String::new() } else { format!("matrix {matrix} of ") };
        format!("element ({row}, {col}) of {of_batch}`{name}`")
    }
}

impl Block {
    fn knows_of(&mut self, earlier: &Access) -> bool {
        if earlier.cluster == self.rank {
            return self.knows(earlier.stamp);
        }
        let Some(news) = self.threads[self.current].clock.news else { return false };
        let walk = self.walks.entry(news).or_default();
        walk.has_found(earlier.cluster, earlier.stamp)
            || self.common.history().tells(news, walk, earlier.cluster, earlier.stamp)
    }

    fn global_race(&self, element: &str, touch: Touch, earlier: &Access, was: Touch) -> Fault {
        let (block, thread) = self.locate(earlier.cluster, earlier.stamp.thread.into());
        let is_near = block == self.locate(self.rank, self.current).0;
        let (kind, missing) = match earlier.stamp.counter {
            Counter::Stores => (FaultKind::MissingWait, "a store that may last until the kernel ends"),
            Counter::Copies | Counter::Phases(_) if is_near => {
                (FaultKind::MissingWait, "no wait for that copy and barrier between")
            }
            _ if is_near => (FaultKind::Race, "no barrier between"),
            _ => (
                FaultKind::Race,
                "no atomic and `fence_device()` on each side to order them (for whole blocks: barrier, fence, atomic; \
                 then atomic, fence, barrier)",
            ),
        };
        let [x, y, z] = block;
        let whose = if is_near { String::new() } else { format!(" of block ({x}, {y}, {z})") };
        let (verb, site, did) = (touch.verb(), line(earlier.site), was.verb());
        self.thread_fault(
            kind,
            &format!("{verb} {element}, which thread {thread}{whose} at {site} {did}, with {missing}"),
        )
    }

    /// Checks and records an access to aligned bytes of a region.
    pub fn check_global_race(
        &mut self,
        region: usize,
        (address, bytes): (u64, usize),
        touch: Touch,
        stamp: Stamp,
    ) -> Result<(), Fault> {
        let common = self.common.clone();
        let region = &common.launch.regions[region];
        region.mark(address, bytes, touch);
        if !common.launch.checks || !region.writable {
            return Ok(());
        }
        let access = Access { cluster: self.rank, site: self.threads[self.current].site, stamp };
        let (page, size) = (address / PAGE_BYTES, region.element_bytes);
        let mut shard = common.global_check.0[page as usize % SHARDS].lock().unwrap_or_else(PoisonError::into_inner);
        let lists = shard.entry((page, size)).or_default();
        for at in (address..address + bytes as u64).step_by(size) {
            let index = (at % PAGE_BYTES) as usize / size;
            for was in Touch::ALL.into_iter().filter(|was| was.conflicts_with(touch)) {
                let mut earlier = lists[was as usize].iter().filter_map(|list| *list.get(index)?);
                if let Some(earlier) = earlier.find(|earlier| !self.knows_of(earlier)) {
                    return Err(self.global_race(&region.element(at), touch, &earlier, was));
                }
            }
            let [latest, other] = &mut lists[touch as usize];
            latest.resize(PAGE_BYTES as usize / size, None);
            if let Some(unordered) = latest[index].replace(access).filter(|last| !self.knows_of(last)) {
                other.resize(latest.len(), None);
                // Prefer to keep another cluster's access, as a later barrier can order this cluster's own.
                let keeps = |kept: &Access, block: &mut Self| {
                    kept.cluster != unordered.cluster && unordered.cluster == block.rank && !block.knows_of(kept)
                };
                if !other[index].is_some_and(|kept| keeps(&kept, self)) {
                    other[index] = Some(unordered);
                }
            }
        }
        Ok(())
    }
}
