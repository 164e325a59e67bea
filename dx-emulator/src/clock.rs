//! Happens-before: what each thread knows of what the others have done.
//!
//! Every access carries its thread's time. It is ordered before whatever a thread does that knows of that time, and
//! threads learn at barriers, and through an atomic with a fence on each side.

use crate::block::Block;
use crate::thread::with_block;
use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

/// How far one thread has come.
#[derive(Clone, Copy, Default)]
pub(crate) struct Times {
    /// Goes up at each barrier and fence.
    pub own: u32,
    /// The groups of asynchronous copies that it has waited for.
    pub copies: u32,
    /// The groups of wgmmas that it has waited for.
    pub tensor: u32,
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
            fenced,
        }
    }
}

/// The times of all threads of a block. Those who leave a barrier together share one.
pub(crate) type Knowledge = Arc<[Times]>;

fn learn(knowledge: &mut Knowledge, more: &Knowledge) {
    if !Arc::ptr_eq(knowledge, more) {
        Arc::make_mut(knowledge).iter_mut().zip(more.iter()).for_each(|(times, more)| *times = times.max(*more));
    }
}

/// What is known of other blocks: an index into the [`History`].
pub(crate) type News = Option<usize>;

pub(crate) struct Clock {
    pub now: Times,
    pub knows: Knowledge,
    pub news: News,
    /// What the thread knew at its last fence, which its atomics pass on.
    released: Option<Knowledge>,
    released_to_device: Option<(Knowledge, News)>,
    /// What its atomics have brought, which counts from its next fence on.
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
            released: None,
            released_to_device: None,
            acquired: None,
            acquired_from_device: None,
        }
    }
}

enum Event {
    Release { block: usize, knowledge: Knowledge, earlier: News },
    Both(usize, usize),
}

/// What blocks have passed to one another. It is a graph, so that passing on takes no longer as more is known.
#[derive(Default)]
pub(crate) struct History {
    events: Vec<Event>,
    unions: HashMap<(usize, usize), usize>,
    /// What each global atomic carries.
    carried: HashMap<u64, News>,
}

impl History {
    fn add(&mut self, event: Event) -> usize {
        self.events.push(event);
        self.events.len() - 1
    }

    fn union(&mut self, left: News, right: News) -> News {
        let Some(pair) = left.zip(right).filter(|(left, right)| left != right) else { return left.or(right) };
        let union = self.unions.get(&pair).copied().unwrap_or_else(|| self.add(Event::Both(pair.0, pair.1)));
        self.unions.insert(pair, union);
        Some(union)
    }

    /// What `news` says of each block.
    pub fn by_block(&self, news: usize) -> HashMap<usize, Knowledge> {
        let (mut blocks, mut seen, mut pending) = (HashMap::new(), HashSet::new(), vec![news]);
        while let Some(index) = pending.pop() {
            match &self.events[index] {
                _ if !seen.insert(index) => {}
                Event::Both(left, right) => pending.extend([left, right]),
                Event::Release { block, knowledge, earlier } => {
                    learn(blocks.entry(*block).or_insert_with(|| knowledge.clone()), knowledge);
                    pending.extend(earlier);
                }
            }
        }
        blocks
    }
}

impl Block {
    pub fn clock(&mut self) -> &mut Clock {
        &mut self.thread().clock
    }

    /// All `members` learn what any of them knows.
    pub fn meet(&mut self, members: Range<usize>) {
        let first = &self.threads[members.start].clock;
        let (mut knows, mut last, mut news) = (first.knows.clone(), first.knows.clone(), first.news);
        for clock in self.threads[members.clone()].iter().map(|thread| &thread.clock) {
            if !Arc::ptr_eq(&clock.knows, &last) {
                last = clock.knows.clone();
                learn(&mut knows, &last);
            }
            if clock.news.is_some() && clock.news != news {
                news = self.common.history().union(news, clock.news);
            }
        }
        let times = Arc::make_mut(&mut knows);
        members.clone().for_each(|rank| times[rank] = self.threads[rank].clock.now);
        for clock in self.threads[members].iter_mut().map(|thread| &mut thread.clock) {
            (clock.knows, clock.news, clock.now.own) = (knows.clone(), news, clock.now.own + 1);
        }
    }

    /// The running thread does an atomic operation. `history` is there if that is in global memory.
    pub fn pass_through(&mut self, address: crate::Address, writes: bool, history: Option<&mut History>) {
        let clock = &mut self.threads[self.current].clock;
        if let Some(carried) = self.carried.get(&address) {
            learn(clock.acquired.get_or_insert_with(|| carried.clone()), carried);
        }
        if let Some(released) = clock.released.as_ref().filter(|_| writes) {
            learn(self.carried.entry(address).or_insert_with(|| released.clone()), released);
        }
        let (Some(history), crate::Address::Global(address)) = (history, address) else { return };
        let carried = history.carried.get(&address).copied().flatten();
        clock.acquired_from_device = history.union(clock.acquired_from_device, carried);
        if let Some((knowledge, earlier)) = clock.released_to_device.clone().filter(|_| writes) {
            let release = history.add(Event::Release { block: self.rank, knowledge, earlier });
            let union = history.union(carried, Some(release));
            history.carried.insert(address, union);
        }
    }
}

/// Who sees the order that a fence makes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// The thread's own block.
    Block,
    /// All blocks.
    Device,
}

/// Orders the thread's accesses before it against those after it.
pub fn fence(scope: Scope) {
    std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
    with_block(|block| {
        let (rank, common) = (block.current, block.common.clone());
        let clock = block.clock();
        if let Some(acquired) = clock.acquired.take() {
            learn(&mut clock.knows, &acquired);
        }
        let mut released = clock.knows.clone();
        Arc::make_mut(&mut released)[rank] = clock.now;
        if scope == Scope::Device {
            clock.news = common.history().union(clock.news, clock.acquired_from_device.take());
            clock.released_to_device = Some((released.clone(), clock.news));
        }
        (clock.released, clock.now.own) = (Some(released), clock.now.own + 1);
    });
}

/// Lets wgmma read what the thread has written to shared memory so far.
pub fn fence_proxy() {
    with_block(|block| {
        let now = &mut block.clock().now;
        (now.fenced, now.own) = ([now.own, now.copies], now.own + 1);
    });
}
