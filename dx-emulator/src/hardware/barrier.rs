//! Meetings, where threads wait for one another: barriers, and instructions that a warp or warpgroup executes as one.

use crate::fault::{Fault, FaultKind, line};
use crate::run::block::Block;
use crate::run::thread::{Site, State, checked, refuse_producer, suspend, with_block};
use std::any::TypeId;
use std::ops::Range;

/// The threads that take part in a barrier or a collective instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Group {
    /// 32 threads, or what is left of the block.
    Warp,
    /// 128 threads.
    Warpgroup,
    /// All threads of the block, or after its fork the consumers.
    Block,
    /// The block's first threads, at a named barrier.
    First {
        /// The number of threads.
        count: usize,
        /// The barrier's number, below 16.
        id: usize,
    },
    /// All threads of the cluster.
    Cluster,
}

const NAMED_BARRIERS: usize = 16;
const KINDS: usize = 4 + NAMED_BARRIERS;

impl Group {
    /// An index into `Meetings::open`, as groups of different kinds can have meetings open at the same time.
    fn kind(self) -> usize {
        match self {
            Self::Warp => 0,
            Self::Warpgroup => 1,
            Self::Block => 2,
            Self::Cluster => 3,
            Self::First { id, .. } => 4 + id,
        }
    }

    fn around(self, block: &Block) -> Range<usize> {
        let start = block.member() * block.size;
        let width = match self {
            Self::Warp => 32,
            Self::Warpgroup => 128,
            Self::Block => block.threads[block.current].consumers.unwrap_or(block.size),
            Self::First { count, .. } => count,
            Self::Cluster => return 0..block.threads.len(),
        };
        let first = start + (block.current - start) / width * width;
        first..(start + block.size).min(first + width)
    }
}

/// The first thread to arrive at a meeting, with which the others must agree.
#[derive(Clone, Copy)]
struct Opener {
    rank: usize,
    name: &'static str,
    site: Option<Site>,
    operands: TypeId,
}

pub(crate) struct Meetings {
    /// For each group, by its first warp: who opened the meeting, and how many have come.
    open: Vec<[Option<(Opener, usize)>; KINDS]>,
    /// Each waiting thread's operands, which lie on its stack.
    operands: Vec<*mut ()>,
    /// For each named barrier, the thread count and the source line of its first use.
    named: [Option<(usize, Option<Site>)>; NAMED_BARRIERS],
}

impl Meetings {
    pub fn new(threads: usize) -> Self {
        Self {
            open: vec![[None; KINDS]; threads.div_ceil(32)],
            operands: vec![std::ptr::null_mut(); threads],
            named: [None; NAMED_BARRIERS],
        }
    }
}

impl Block {
    /// A named barrier must always have the same thread count, as timing decides whether two uses of it overlap.
    fn claim_barrier(&mut self, id: usize, count: usize) -> Result<(), Fault> {
        let site = self.thread().site;
        let (other, other_site) = *self.meetings.named[id].get_or_insert((count, site));
        if other == count {
            return Ok(());
        }
        let what = format!(
            "waits among {count} threads, at the same hardware barrier as the {other} threads at {}: give one of the two \
             a multiple of 128 threads",
            line(other_site)
        );
        Err(self.thread_fault(FaultKind::IllegalInstruction, &what))
    }

    /// Returns the operands of the whole group if the running thread is the last to arrive.
    fn arrive(
        &mut self,
        group: Group,
        name: &'static str,
        operands: TypeId,
        mine: *mut (),
    ) -> Result<Option<Vec<*mut ()>>, Fault> {
        let (rank, site) = (self.current, self.thread().site);
        if let Group::First { count, id } = group {
            self.claim_barrier(id, count)?;
        }
        let members = group.around(self);
        self.meetings.operands[rank] = mine;
        let meeting = &mut self.meetings.open[members.start / 32][group.kind()];
        let (opener, arrived) = meeting.get_or_insert((Opener { rank, name, site, operands }, 0));
        *arrived += 1;
        if (opener.name, opener.operands) != (name, operands) || !same_line(opener.site, site) {
            let (other, at) = (*opener, line(opener.site));
            let what = format!(
                "is at this {name}, but thread {} is at the {} at {at}: all must take one path",
                other.rank % self.size,
                other.name
            );
            return Err(self.thread_fault(FaultKind::Divergence, &what));
        }
        if *arrived < members.len() {
            self.thread().state = State::Waiting(name);
            return Ok(None);
        }
        *meeting = None;
        // `ldmatrix` and `stmatrix` are counted with their memory accesses, and the end of a scope is no instruction.
        self.count_collective(
            members.clone(),
            Some(name).filter(|name| !["ldmatrix", "stmatrix", "end of a scope"].contains(name)),
        );
        for other in members.clone().filter(|&other| other != rank) {
            self.threads[other].state = State::Ready;
            self.ready.push_back(other);
        }
        Ok(Some(self.meetings.operands[members].to_vec()))
    }
}

fn same_line(left: Option<Site>, right: Option<Site>) -> bool {
    left.map(std::ptr::from_ref) == right.map(std::ptr::from_ref) || left == right
}

/// Waits for the whole group. Then one of its threads runs `execute` on the operands of all, in the order of rank.
pub fn collective<T: 'static>(group: Group, name: &'static str, mine: &mut T, execute: impl FnOnce(&mut [&mut T])) {
    let mine = std::ptr::from_mut(mine).cast();
    match checked(|block| block.arrive(group, name, TypeId::of::<T>(), mine)) {
        // SAFETY: each points to a different thread's `T`, and those threads stay suspended until this one yields.
        Some(all) => execute(&mut all.into_iter().map(|one| unsafe { &mut *one.cast() }).collect::<Vec<_>>()),
        None => suspend(),
    }
}

/// Waits for the whole group, and orders its accesses to memory.
pub fn barrier(group: Group) {
    if group == Group::Block {
        refuse_producer("barrier");
    }
    let name = if group == Group::Warp { "warp barrier" } else { "barrier" };
    collective(group, name, &mut (), |_| with_block(|block| block.meet(group.around(block))));
}
