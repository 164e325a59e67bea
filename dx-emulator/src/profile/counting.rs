//! Groups the accesses of single threads into warp instructions, and counts what those cost.
//!
//! Threads run one after the other. So the nth access of one kind that each lane makes on a source line, counted since
//! the warp last synchronised, is taken to be one instruction.

use super::report::{Counts, Profile};
use crate::hardware::bulk::Piece;
use crate::run::block::Block;
use crate::run::thread::{Site, with_block};
use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

const BANKS: usize = 32;
const SECTOR_BYTES: u64 = 32;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Op {
    LoadShared,
    StoreShared,
    LoadMatrix,
    StoreMatrix,
    AtomicShared,
    /// The shared side of an asynchronous copy.
    CopyIn,
    /// The global side of an asynchronous copy.
    CopyOut,
    LoadGlobal,
    StoreGlobal,
    AtomicGlobal,
}

impl Op {
    fn name(self) -> Option<&'static str> {
        let names = [
            "ld.shared",
            "st.shared",
            "ldmatrix",
            "stmatrix",
            "atom.shared",
            "cp.async",
            "",
            "ld.global",
            "st.global",
            "atom.global",
        ];
        Some(names[self as usize]).filter(|name| !name.is_empty())
    }
}

/// Each lane's address and number of bytes. An inactive lane has zero bytes.
type Request = [(u64, usize); 32];

#[derive(Default)]
struct Stream {
    /// How many requests each lane has joined.
    joined: [usize; 32],
    requests: Vec<Request>,
}

/// A source line, a kind of access, and its width.
type Key = (Option<Site>, Op, usize);

pub(crate) struct Counter {
    warps: Vec<HashMap<Key, Stream>>,
    pub profile: Profile,
}

impl Counter {
    pub fn new(threads: usize) -> Self {
        Self { warps: (0..threads.div_ceil(32)).map(|_| HashMap::new()).collect(), profile: Profile::default() }
    }

    /// Counts what these threads have done since they last synchronised.
    pub fn flush(&mut self, threads: Range<usize>) {
        for streams in &mut self.warps[threads.start / 32..threads.end.div_ceil(32)] {
            for ((site, op, width), stream) in streams.drain() {
                stream.requests.iter().for_each(|request| add(self.profile.at(site), op, width, request));
            }
        }
    }
}

fn add(counts: &mut Counts, op: Op, width: usize, request: &Request) {
    if let Some(name) = op.name() {
        counts.add_instructions(name, 1);
    }
    if op as u8 >= Op::CopyOut as u8 {
        let pieces: BTreeSet<_> = request.iter().filter(|(_, bytes)| *bytes > 0).collect();
        counts.global_bytes_used += pieces.iter().map(|(_, bytes)| *bytes as u64).sum::<u64>();
        counts.sectors_moved +=
            pieces.iter().map(|(address, _)| address / SECTOR_BYTES).collect::<BTreeSet<_>>().len() as u64;
        return;
    }
    // Shared memory serves 128 bytes in a cycle, and twice as many lanes if pairs of them load the same address.
    let agree = |distance: usize| {
        (0..32).all(|lane| {
            request[lane].1 == 0 || request[lane ^ distance].1 == 0 || request[lane] == request[lane ^ distance]
        })
    };
    let at_once = (4 * BANKS / width) << u32::from(op == Op::LoadShared && (agree(1) || agree(2)));
    for lanes in request.chunks(at_once.min(32)) {
        let words: BTreeSet<_> = lanes
            .iter()
            .filter(|(_, bytes)| *bytes > 0)
            .flat_map(|&(address, bytes)| address / 4..(address + bytes as u64).div_ceil(4))
            .collect();
        let mut in_bank = [0u64; BANKS];
        words.into_iter().for_each(|word| in_bank[word as usize % BANKS] += 1);
        let wavefronts = in_bank.into_iter().max().unwrap_or(0);
        counts.shared_wavefronts += wavefronts;
        counts.bank_conflicts += wavefronts.saturating_sub(1);
    }
}

impl Block {
    pub fn count_access(&mut self, op: Op, width: usize, access: (u64, usize)) {
        let Some(counter) = &mut self.counter else { return };
        let (lane, site) = (self.current % 32, self.threads[self.current].site);
        let Stream { joined, requests } = counter.warps[self.current / 32].entry((site, op, width)).or_default();
        if joined[lane] == requests.len() {
            requests.push(Request::default());
        }
        requests[joined[lane]][lane] = access;
        joined[lane] += 1;
    }

    pub fn count_bulk(&mut self, pieces: &[Piece]) {
        let Some(counter) = &mut self.counter else { return };
        let (counts, present) =
            (counter.profile.at(self.threads[self.current].site), pieces.iter().filter(|piece| piece.present > 0));
        counts.add_instructions("cp.async.bulk", 1);
        counts.global_bytes_used += present.clone().map(|piece| piece.present as u64).sum::<u64>();
        counts.sectors_moved += present.map(|piece| piece.global / SECTOR_BYTES).collect::<BTreeSet<_>>().len() as u64;
    }

    /// Counts the instruction `name`, which all `members` have executed together.
    pub fn count_collective(&mut self, members: Range<usize>, name: Option<&'static str>) {
        let Some(counter) = &mut self.counter else { return };
        if let Some(name) = name {
            counter
                .profile
                .at(self.threads[self.current].site)
                .add_instructions(name, members.len().div_ceil(32) as u64);
        }
        counter.flush(members);
    }
}

/// Counts `count` instructions that touch no memory. Every thread of the warp calls this, and only lane 0 counts.
pub fn count_instructions(name: &'static str, count: usize) {
    with_block(|block| {
        if let Some(counter) = block.counter.as_mut().filter(|_| block.current % 32 == 0) {
            counter.profile.at(block.threads[block.current].site).add_instructions(name, count as u64);
        }
    });
}
