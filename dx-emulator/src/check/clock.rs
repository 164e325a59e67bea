//! Happens-before, by vector clocks: what each thread knows of what the others have done.
//!
//! Every access is stamped with its thread's time, and happens before the later work of any thread whose clock has
//! reached that time. Clocks are joined at barriers, and through an atomic with a fence on each side.

use super::history::{History, News};
use crate::run::block::Block;
use crate::run::thread::with_block;
use std::ops::Range;
use std::sync::Arc;

/// One thread's entry in a vector clock.
#[derive(Clone, Copy, Default)]
pub(crate) struct Times {
    /// Goes up at each barrier and fence.
    pub own: u32,
    /// The groups of asynchronous copies that it has waited for.
    pub copies: u32,
    /// The groups of wgmmas that it has waited for.
    pub tensor: u32,
    /// The groups of bulk stores that it has waited for.
    pub stores: u32,
    /// `own` and `copies` at its last proxy fence.
    pub fenced: [u32; 2],
}

impl Times {
    fn max(self, other: Self) -> Self {
        let fenced = [self.fenced[0].max(other.fenced[0]), self.fenced[1].max(other.fenced[1])];
        Self {
            own: self.own.max(other.own),
            copies: self.copies.max(other.copies),
            tensor: self.tensor.max(other.tensor),
            stores: self.stores.max(other.stores),
            fenced,
        }
    }
}

/// A vector clock: the times of all threads of a cluster, and then of the mbarriers that are known so far. Threads that
/// leave a barrier together share one.
pub(crate) type Knowledge = Arc<[Times]>;

fn at_least(knowledge: &mut Knowledge, len: usize) -> &mut [Times] {
    if knowledge.len() < len {
        *knowledge = (0..len).map(|index| knowledge.get(index).copied().unwrap_or_default()).collect();
    }
    Arc::make_mut(knowledge)
}

pub(crate) fn learn(knowledge: &mut Knowledge, more: &Knowledge) {
    if !Arc::ptr_eq(knowledge, more) {
        at_least(knowledge, more.len()).iter_mut().zip(more.iter()).for_each(|(times, more)| *times = times.max(*more));
    }
}

pub(crate) fn set_times(knowledge: &mut Knowledge, index: usize, times: Times) {
    let known = &mut at_least(knowledge, index + 1)[index];
    *known = known.max(times);
}

/// The counter whose advance shows that an access is complete.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Counter {
    Own,
    Copies,
    Tensor,
    Stores,
    /// The phases of the mbarrier with this index in a [`Knowledge`].
    Phases(u16),
}

/// Which thread made an access, and the time at which it is complete.
#[derive(Clone, Copy)]
pub(crate) struct Stamp {
    pub thread: u16,
    pub counter: Counter,
    pub time: u32,
}

impl Stamp {
    pub fn is_before(self, times: &Times) -> bool {
        self.time
            <= match self.counter {
                Counter::Own | Counter::Phases(_) => times.own,
                Counter::Copies => times.copies,
                Counter::Tensor => times.tensor,
                Counter::Stores => times.stores,
            }
    }

    pub fn is_in(self, knowledge: &[Times]) -> bool {
        let index = if let Counter::Phases(index) = self.counter { index } else { self.thread };
        knowledge.get(usize::from(index)).is_some_and(|times| self.is_before(times))
    }
}

pub(crate) struct Clock {
    pub now: Times,
    pub knows: Knowledge,
    pub news: News,
    pub knew_at_proxy_fence: Option<Knowledge>,
    /// The thread's vector clock at its last fence, which its atomic writes release.
    released: Option<Knowledge>,
    released_to_device: Option<(Knowledge, News)>,
    /// The vector clock that its atomics have acquired, which takes effect at its next fence.
    acquired: Option<Knowledge>,
    acquired_from_device: News,
}

impl Clock {
    pub fn new(knows: Knowledge) -> Self {
        let now = Times { own: 1, ..Times::default() };
        Self {
            now,
            knows,
            news: None,
            knew_at_proxy_fence: None,
            released: None,
            released_to_device: None,
            acquired: None,
            acquired_from_device: None,
        }
    }
}

impl Block {
    pub fn clock(&mut self) -> &mut Clock {
        &mut self.thread().clock
    }

    /// The stamp for an access that the running thread starts now.
    pub fn stamp(&self, counter: Counter) -> Stamp {
        let thread = &self.threads[self.current];
        let time = match counter {
            Counter::Copies => thread.copies.committed + 1,
            Counter::Tensor => thread.tensor.committed + 1,
            Counter::Stores => thread.stores.committed + 1,
            Counter::Own | Counter::Phases(_) => thread.clock.now.own,
        };
        Stamp { thread: self.current as u16, counter, time }
    }

    /// Whether an access in the running thread's own cluster happens before that thread's next step.
    pub fn knows(&self, stamp: Stamp) -> bool {
        let clock = &self.threads[self.current].clock;
        let is_own = usize::from(stamp.thread) == self.current && !matches!(stamp.counter, Counter::Phases(_));
        (is_own && stamp.is_before(&clock.now)) || stamp.is_in(&clock.knows)
    }

    /// Joins the vector clocks of all `members`, as a barrier does.
    pub fn meet(&mut self, members: Range<usize>) {
        let first = &self.threads[members.start].clock;
        let (mut knows, mut last, mut news) = (first.knows.clone(), first.knows.clone(), first.news);
        for clock in self.threads[members.clone()].iter().map(|thread| &thread.clock) {
            if !Arc::ptr_eq(&clock.knows, &last) {
                last = clock.knows.clone();
                learn(&mut knows, &last);
            }
            news = self.common.union(news, clock.news);
        }
        let times = Arc::make_mut(&mut knows);
        members.clone().for_each(|rank| times[rank] = times[rank].max(self.threads[rank].clock.now));
        for clock in self.threads[members].iter_mut().map(|thread| &mut thread.clock) {
            (clock.knows, clock.news, clock.now.own) = (knows.clone(), news, clock.now.own + 1);
        }
    }

    /// Acquires and releases vector clocks through the running thread's atomic. `history` is given for global memory.
    pub fn pass_through(
        &mut self,
        address: crate::hardware::memory::Address,
        writes: bool,
        history: Option<&mut History>,
    ) {
        let key = (self.member(), address);
        let clock = &mut self.threads[self.current].clock;
        if let Some(carried) = self.carried.get(&key) {
            learn(clock.acquired.get_or_insert_with(|| carried.clone()), carried);
        }
        if let Some(released) = clock.released.as_ref().filter(|_| writes) {
            learn(self.carried.entry(key).or_insert_with(|| released.clone()), released);
        }
        let (Some(history), crate::hardware::memory::Address::Global(address)) = (history, address) else { return };
        // The cluster's other blocks use the same vector clocks, so they acquire a device-scope release directly.
        let to_cluster = (usize::MAX, key.1);
        if let Some(carried) = self.carried.get(&to_cluster) {
            learn(clock.acquired.get_or_insert_with(|| carried.clone()), carried);
        }
        if let Some((released, _)) = clock.released_to_device.as_ref().filter(|_| writes) {
            learn(self.carried.entry(to_cluster).or_insert_with(|| released.clone()), released);
        }
        let carried = history.carried.get(&address).copied().flatten();
        clock.acquired_from_device = history.union(clock.acquired_from_device, carried);
        if let Some((knowledge, earlier)) = clock.released_to_device.clone().filter(|_| writes) {
            let release = history.release(self.rank, knowledge, earlier);
            let union = history.union(carried, release);
            history.carried.insert(address, union);
        }
    }
}

/// The threads for which a fence orders accesses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// The thread's own block.
    Block,
    /// All blocks.
    Device,
}

/// Orders the thread's accesses before the fence against those after it.
pub fn fence(scope: Scope) {
    std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
    with_block(|block| {
        let (rank, common) = (block.current, block.common.clone());
        let clock = block.clock();
        if let Some(acquired) = clock.acquired.take() {
            learn(&mut clock.knows, &acquired);
        }
        let mut released = clock.knows.clone();
        set_times(&mut released, rank, clock.now);
        if scope == Scope::Device {
            clock.news = common.union(clock.news, clock.acquired_from_device.take());
            clock.released_to_device = Some((released.clone(), clock.news));
        }
        (clock.released, clock.now.own) = (Some(released), clock.now.own + 1);
    });
}

/// A proxy fence, which lets wgmma and TMA read what the thread has written to shared memory so far.
pub fn fence_proxy() {
    with_block(|block| {
        let Clock { now, knows, knew_at_proxy_fence, .. } = block.clock();
        *knew_at_proxy_fence = Some(knows.clone());
        (now.fenced, now.own) = ([now.own, now.copies], now.own + 1);
    });
}
