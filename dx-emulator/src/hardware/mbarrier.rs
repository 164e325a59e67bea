//! mbarriers: barriers in shared memory, which count arrivals and bytes, and go through phases.

use crate::check::clock::{Counter, Knowledge, Stamp, Times, learn, set_times};
use crate::check::history::News;
use crate::check::shared::Use;
use crate::fault::{Fault, FaultKind};
use crate::run::block::Block;
use crate::run::thread::{State, checked, suspend};
use std::sync::Arc;

pub(crate) const NAME: &str = "mbarrier";

/// The hardware's limit on the arrival count and the byte count.
const MAX_COUNT: u32 = (1 << 20) - 1;

pub(crate) struct Mbarrier {
    /// Its index in a [`Knowledge`], after the threads. That entry's `own` counts the barrier's phases.
    clock: u16,
    expected: u32,
    pending: u32,
    bytes: i64,
    phase: u32,
    /// The joined vector clocks of all arrivals so far, and (`published`) of the arrivals in completed phases.
    gathered: (Knowledge, News),
    published: (Knowledge, News),
    /// Caches the last waiter's vector clock before and after its wait, as the next waiter usually has the same one.
    last_lesson: Option<[Knowledge; 2]>,
    waiting: Vec<usize>,
}

impl Block {
    /// The key of the barrier at `address` in a block of the cluster.
    pub fn mbarrier(&mut self, member: usize, address: u32) -> Result<usize, Fault> {
        let range = self.shared_range_in(member, address, 8)?;
        if !self.mbarriers.contains_key(&range.start) {
            return Err(self.thread_fault(FaultKind::Uninitialized, "uses an mbarrier that nothing has initialised"));
        }
        self.check_shared(&range, Use::Read, self.stamp(Counter::Own)).map(|()| range.start)
    }

    fn mbarrier_mut(&mut self, key: usize) -> &mut Mbarrier {
        self.mbarriers.get_mut(&key).expect("`mbarrier` found it")
    }

    /// The stamp for a TMA load that completes with the barrier's current phase.
    pub fn phase_stamp(&self, key: usize) -> Stamp {
        let barrier = &self.mbarriers[&key];
        Stamp { thread: self.current as u16, counter: Counter::Phases(barrier.clock), time: barrier.phase + 1 }
    }

    /// Counts `arrivals`, and adds `bytes` to those that are still to come.
    pub fn advance_mbarrier(&mut self, key: usize, arrivals: u32, bytes: i64) -> Result<(), Fault> {
        let barrier = self.mbarrier_mut(key);
        barrier.bytes += bytes;
        if barrier.pending < arrivals || barrier.bytes.unsigned_abs() > MAX_COUNT.into() {
            let what = format!(
                "overruns an mbarrier, which waits for {} arrivals and {} bytes",
                barrier.pending, barrier.bytes
            );
            return Err(self.thread_fault(FaultKind::IllegalInstruction, &what));
        }
        barrier.pending -= arrivals;
        if barrier.pending == 0 && barrier.bytes == 0 {
            (barrier.phase, barrier.pending, barrier.last_lesson) = (barrier.phase + 1, barrier.expected, None);
            set_times(&mut barrier.gathered.0, barrier.clock.into(), Times { own: barrier.phase, ..Times::default() });
            barrier.published = barrier.gathered.clone();
            for rank in std::mem::take(&mut barrier.waiting) {
                self.threads[rank].state = State::Ready;
                self.ready.push_back(rank);
            }
        }
        self.got_further = true;
        Ok(())
    }

    /// Publishes these times of the running thread to every thread that sees the barrier's phase end.
    pub fn pass_to_mbarrier(&mut self, key: usize, times: Times) {
        let rank = self.current;
        set_times(&mut self.mbarrier_mut(key).gathered.0, rank, times);
    }

    fn has_passed(&mut self, key: usize, parity: u32) -> bool {
        let (thread, barrier) = (&mut self.threads[self.current], self.mbarriers.get_mut(&key).expect("it was found"));
        if barrier.phase % 2 == parity % 2 {
            thread.state = State::Waiting(NAME);
            barrier.waiting.push(self.current);
            return false;
        }
        let clock = &mut thread.clock;
        match &barrier.last_lesson {
            Some([before, after]) if Arc::ptr_eq(before, &clock.knows) => clock.knows = after.clone(),
            _ => {
                let before = clock.knows.clone();
                learn(&mut clock.knows, &barrier.published.0);
                barrier.last_lesson = Some([before, clock.knows.clone()]);
            }
        }
        clock.news = self.common.union(clock.news, barrier.published.1);
        true
    }
}

/// Initialises an mbarrier in 8 bytes. Each of its phases ends after `arrivals` arrivals and all expected bytes.
pub fn init_mbarrier(address: u32, arrivals: u32) {
    checked(|block| {
        let range = block.shared_range(address, 8)?;
        block.check_shared(&range, Use::Write, block.stamp(Counter::Own))?;
        if !(1..=MAX_COUNT).contains(&arrivals) {
            return Err(block
                .thread_fault(FaultKind::IllegalInstruction, &format!("makes an mbarrier for {arrivals} arrivals")));
        }
        let (clock, nothing) = ((block.threads.len() + block.mbarriers.len()) as u16, (Knowledge::default(), None));
        let barrier = Mbarrier {
            clock,
            expected: arrivals,
            pending: arrivals,
            bytes: 0,
            phase: 0,
            gathered: nothing.clone(),
            published: nothing,
            last_lesson: None,
            waiting: Vec::new(),
        };
        match block.mbarriers.insert(range.start, barrier) {
            Some(_) => Err(block.thread_fault(FaultKind::IllegalInstruction, "initialises an mbarrier again")),
            None => Ok(()),
        }
    });
}

/// Arrives at a barrier, of the thread's own block or of another in its cluster, and makes it expect `bytes` more.
pub fn arrive_at_mbarrier(address: u32, member: Option<usize>, bytes: u32) {
    checked(|block| {
        let (key, common) = (block.mbarrier(member.unwrap_or(block.member()), address)?, block.common.clone());
        let clock = block.clock();
        let (now, knows, news) = (clock.now, clock.knows.clone(), clock.news);
        clock.now.own += 1;
        let gathered = &mut block.mbarrier_mut(key).gathered;
        learn(&mut gathered.0, &knows);
        gathered.1 = common.union(gathered.1, news);
        block.pass_to_mbarrier(key, now);
        block.advance_mbarrier(key, 1, bytes.into())
    });
}

/// Waits until the barrier is past a phase with this parity.
pub fn wait_for_mbarrier(address: u32, parity: u32) {
    while !checked(|block| block.mbarrier(block.member(), address).map(|key| block.has_passed(key, parity))) {
        suspend();
    }
}
