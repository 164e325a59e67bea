//! Finds races in global memory, from each element's last write and last read.

use crate::block::Block;
use crate::fault::line;
use crate::{Fault, FaultKind, Region, Site};
use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

/// Buffers start on multiples of this, so a page has elements of one size.
const PAGE_BYTES: u64 = 256;
const SHARDS: usize = 64;

#[derive(Clone, Copy, Default)]
struct Access {
    block: usize,
    site: Option<Site>,
    /// Zero if there was none.
    time: u32,
    thread: u16,
    is_atomic: bool,
}

/// The last reads and the last writes. Each is empty until there is one.
type Page = [Vec<Access>; 2];

pub(crate) struct GlobalCheck([Mutex<HashMap<u64, Page>>; SHARDS]);

impl Default for GlobalCheck {
    fn default() -> Self {
        Self(std::array::from_fn(|_| Mutex::default()))
    }
}

impl Region {
    fn element(&self, address: u64) -> String {
        let (index, name) = ((address - self.addresses.start) as usize / self.element_bytes, self.name);
        let Some([between, down, across]) = self.strides else { return format!("element {index} of `{name}`") };
        let split =
            |index: usize, stride: usize| index.checked_div(stride).map_or((0, index), |steps| (steps, index % stride));
        let (matrix, index) = split(index, between);
        let (outer, rest) = split(index, down.max(across));
        let inner = split(rest, down.min(across)).0;
        let (row, col) = if down >= across { (outer, inner) } else { (inner, outer) };
        let of_batch = if between == 0 { String::new() } else { format!("matrix {matrix} of ") };
        format!("element ({row}, {col}) of {of_batch}`{name}`")
    }
}

impl Block {
    fn knows_of(&mut self, earlier: &Access) -> bool {
        let (clock, thread) = (&self.threads[self.current].clock, earlier.thread as usize);
        if earlier.block == self.rank {
            return thread == self.current || clock.knows[thread].own >= earlier.time;
        }
        let Some(news) = clock.news else { return false };
        let by_block = self.known_blocks.entry(news).or_insert_with(|| self.common.history().by_block(news));
        by_block.get(&earlier.block).is_some_and(|knowledge| knowledge[thread].own >= earlier.time)
    }

    /// Checks and records an access to a writable region.
    pub fn check_global_race(
        &mut self,
        region: usize,
        address: u64,
        bytes: usize,
        writes: bool,
        is_atomic: bool,
    ) -> Result<(), Fault> {
        let common = self.common.clone();
        let (region, thread) = (&common.launch.regions[region], &self.threads[self.current]);
        if !common.launch.checks || !region.writable {
            return Ok(());
        }
        let access = Access {
            block: self.rank,
            site: thread.site,
            time: thread.clock.now.own,
            thread: self.current as u16,
            is_atomic,
        };
        let (page, size) = (address / PAGE_BYTES, region.element_bytes);
        let mut shard = common.global_check.0[page as usize % SHARDS].lock().unwrap_or_else(PoisonError::into_inner);
        let lists = shard.entry(page).or_default();
        lists[usize::from(writes)].resize(PAGE_BYTES as usize / size, Access::default());
        for at in (address..address + bytes as u64).step_by(size) {
            let index = (at % PAGE_BYTES) as usize / size;
            for was_write in [true, false].into_iter().take(1 + usize::from(writes)) {
                let Some(earlier) = lists[usize::from(was_write)].get(index).filter(|earlier| earlier.time > 0) else {
                    continue;
                };
                if (earlier.is_atomic && is_atomic) || self.knows_of(earlier) {
                    continue;
                }
                let (verb, [x, y, z]) =
                    (|writes| if writes { "writes" } else { "reads" }, common.launch.block_index(earlier.block));
                let (whose, missing) = match earlier.block == self.rank {
                    true => (String::new(), "no barrier between"),
                    false => (
                        format!(" of block ({x}, {y}, {z})"),
                        "no atomic and `fence_device()` on each side to order them",
                    ),
                };
                let (element, other, site) = (region.element(at), earlier.thread, line(earlier.site));
                let what = format!(
                    "{} {element}, which thread {other}{whose} at {site} {}, with {missing}",
                    verb(writes),
                    verb(was_write)
                );
                return Err(self.thread_fault(FaultKind::Race, &what));
            }
            lists[usize::from(writes)][index] = access;
        }
        Ok(())
    }
}
