//! One block, or one cluster of blocks: its state, and the scheduler of its threads.

use super::grid::{Common, Grid, MAX_RESIDENT_THREADS};
use super::stack::{self, Ending, STACK_BYTES};
use super::thread::{self, State, Thread};
use crate::check::clock::{Clock, Knowledge, Times};
use crate::check::history::Walk;
use crate::check::padding::Origins;
use crate::check::shared::SharedCheck;
use crate::fault::{Fault, FaultKind, line, name_threads};
use crate::hardware::barrier::Meetings;
use crate::hardware::mbarrier::{self, Mbarrier};
use crate::hardware::memory::Address;
use crate::profile::counting::Counter;
use corosensei::{Coroutine, CoroutineResult};
use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// The state that the threads of a block share. A whole cluster is one `Block`, with the threads and the shared memory
/// of its blocks laid end to end.
pub(crate) struct Block {
    /// The outer `Rc` makes clones cheap: they do not touch the `Arc`'s count, which other cores share.
    #[allow(clippy::redundant_allocation)]
    pub common: Rc<Arc<Common>>,
    /// The cluster's number in the grid.
    pub rank: usize,
    /// The number of threads in one block.
    pub size: usize,
    /// The bytes from the start of one block's shared memory to the next block's.
    pub shared_stride: usize,
    /// Keyed by their offset in `shared`.
    pub mbarriers: HashMap<usize, Mbarrier>,
    pub threads: Vec<Thread>,
    /// The rank of the thread that runs.
    pub current: usize,
    pub ready: VecDeque<usize>,
    pub shared: Vec<u8>,
    pub shared_check: Option<SharedCheck>,
    pub origins: Origins,
    pub counter: Option<Counter>,
    /// The vector clock released to each atomic, keyed by the cluster's block (`usize::MAX` for all) and the address.
    pub carried: HashMap<(usize, Address), Knowledge>,
    /// The cached search of the `History` from each `News`.
    pub walks: HashMap<usize, Walk>,
    pub meetings: Meetings,
    /// Whether a thread wrote something or read something new since the scheduler last looked.
    pub got_further: bool,
    /// If threads have reread unchanged values since that look, how many of those reads count as spinning.
    pub polls: Option<u64>,
    pub fault: Option<Fault>,
}

impl Block {
    pub fn thread(&mut self) -> &mut Thread {
        &mut self.threads[self.current]
    }

    /// Which block of the cluster the running thread is in.
    pub fn member(&self) -> usize {
        self.current / self.size
    }

    /// The block index of a cluster's thread, and the thread's rank in that block.
    pub fn locate(&self, cluster: usize, thread: usize) -> ([usize; 3], usize) {
        let launch = &self.common.launch;
        (launch.block_index(cluster * launch.cluster + thread / self.size), thread % self.size)
    }

    pub fn has_returned(&self, member: usize) -> bool {
        self.threads[member * self.size..][..self.size].iter().rev().all(|thread| matches!(thread.state, State::Exited))
    }

    pub fn fault(&self, kind: FaultKind, message: String) -> Fault {
        Fault::new(kind, self.common.launch.kernel, Some(self.locate(self.rank, self.current).0), message)
    }

    /// A fault of the running thread. Its message is "thread 3 at file:line" followed by `what`.
    pub fn thread_fault(&self, kind: FaultKind, what: &str) -> Fault {
        self.fault(
            kind,
            format!("thread {} at {} {what}", self.current % self.size, line(self.threads[self.current].site)),
        )
    }

    /// Ends the running thread.
    pub fn retire(&mut self) -> Result<(), Fault> {
        if self.common.launch.checks && !self.thread().stores.is_empty() {
            return Err(
                self.thread_fault(FaultKind::MissingWait, "ends while its bulk store still reads shared memory")
            );
        }
        (self.thread().state, self.got_further) = (State::Exited, true);
        Ok(())
    }

    /// The fault for when no thread can run, and some have not returned.
    fn standstill(&mut self) -> Fault {
        let waits_for = |what: fn(&str) -> bool| {
            self.threads.iter().position(|thread| matches!(thread.state, State::Waiting(name) if what(name)))
        };
        let at_meeting = waits_for(|name| name != mbarrier::NAME);
        self.current = at_meeting.or(waits_for(|_| true)).unwrap_or(0);
        let (kind, cause) = match at_meeting {
            Some(_) => (FaultKind::Divergence, ", as only some threads reach a place where all must meet"),
            None => (FaultKind::Deadlock, ""),
        };
        self.fault(kind, format!("deadlock{cause}: {}", self.whereabouts()))
    }

    /// Says where each thread of the running thread's block is.
    fn whereabouts(&self) -> String {
        let mut groups = BTreeMap::<String, Vec<usize>>::new();
        for (rank, thread) in self.threads[self.member() * self.size..][..self.size].iter().enumerate() {
            let place = match thread.state {
                State::Exited => "returned".into(),
                State::Waiting(what) => format!("waiting for the {what} at {}", line(thread.site)),
                State::Ready => format!("reading the same value again and again at {}", line(thread.polled_at)),
            };
            groups.entry(place).or_default().push(rank);
        }
        let mut groups: Vec<_> = groups.into_iter().collect();
        groups.sort_by_key(|(_, ranks)| ranks[0]);
        groups.iter().map(|(place, ranks)| format!("{} {place}", name_threads(ranks))).collect::<Vec<_>>().join("; ")
    }
}

pub(crate) enum Progress {
    Finished,
    /// The block is spinning, and only another block can let it continue.
    Waiting {
        got_further: bool,
        polls: u64,
    },
}

/// A block that has started.
pub(crate) struct Resident<'a> {
    grid: &'a Grid<'a>,
    block: Rc<RefCell<Block>>,
    coroutines: Vec<Coroutine<(), (), Ending>>,
}

impl<'a> Resident<'a> {
    pub fn new(grid: &'a Grid<'a>, rank: usize) -> Self {
        let (launch, size) = (&grid.common.launch, grid.common.launch.block.iter().product::<usize>());
        let (count, shared_stride) = (launch.cluster * size, launch.shared_bytes.next_multiple_of(16));
        let nothing: Knowledge = vec![Times::default(); count].into();
        let block = Block {
            common: Rc::new(grid.common.clone()),
            rank,
            size,
            shared_stride,
            mbarriers: HashMap::new(),
            threads: (0..count).map(|_| Thread::new(Clock::new(nothing.clone()))).collect(),
            current: 0,
            ready: (0..count).collect(),
            // All bits set is a NaN in every float type, so a read of unwritten memory shows even without the checks.
            shared: vec![0xff; launch.cluster * shared_stride],
            shared_check: launch.checks.then(|| SharedCheck::new(launch.cluster * shared_stride)),
            origins: Origins::default(),
            counter: launch.counts.then(|| Counter::new(count)),
            carried: HashMap::new(),
            walks: HashMap::new(),
            meetings: Meetings::new(count),
            got_further: true,
            polls: None,
            fault: None,
        };
        // SAFETY: only the coroutines keep the reference, and `drop` ends them within the grid's lifetime.
        let body: &'static (dyn Fn() + Sync) = unsafe { std::mem::transmute(grid.body) };
        let start = |stack| Coroutine::with_stack(stack, move |yielder, ()| thread::main(yielder, body));
        let coroutines = grid.take_stacks(count).into_iter().map(start).collect();
        Self { grid, block: Rc::new(RefCell::new(block)), coroutines }
    }

    /// Runs threads until all have returned, or until all that can run are only spinning.
    pub fn advance(&mut self) -> Result<Progress, Fault> {
        let _current = thread::make_current(&self.block);
        let (mut got_further, mut idle_turns) = (false, 0);
        loop {
            let mut block = self.block.borrow_mut();
            if std::mem::take(&mut block.got_further) {
                (got_further, idle_turns, block.polls) = (true, 0, None);
            }
            idle_turns += usize::from(block.polls.is_some());
            if idle_turns > 2 * block.threads.len() || self.grid.stopped.load(Relaxed) {
                return Ok(Progress::Waiting { got_further, polls: block.polls.take().unwrap_or(0) });
            }
            let Some(rank) = block.ready.pop_front() else {
                if block.threads.iter().all(|thread| matches!(thread.state, State::Exited)) {
                    if let Some(mut counter) = block.counter.take() {
                        counter.flush(0..block.threads.len());
                        self.grid.add_profile(&counter.profile);
                    }
                    return Ok(Progress::Finished);
                }
                return Err(block.standstill());
            };
            block.current = rank;
            drop(block);

            let coroutine = &mut self.coroutines[rank];
            let outcome =
                stack::guarded(coroutine.trap_handler(), || catch_unwind(AssertUnwindSafe(|| coroutine.resume(()))));
            let mut block = self.block.borrow_mut();
            match outcome {
                Ok(CoroutineResult::Yield(())) => {}
                Ok(CoroutineResult::Return(Ending::Returned)) => block.retire()?,
                Ok(CoroutineResult::Return(Ending::Overflowed)) => {
                    let thread = rank % block.size;
                    let message = format!(
                        "thread {thread} overflows its stack, whose limit on the CPU is {STACK_BYTES} bytes: recurse less deeply, and keep \
                         large arrays in a buffer"
                    );
                    return Err(block.fault(FaultKind::StackOverflow, message));
                }
                Err(_) => {
                    return Err(
                        block.fault(FaultKind::Panic, format!("thread {} {}", rank % block.size, thread::last_panic()))
                    );
                }
            }
            if let Some(fault) = block.fault.take() {
                return Err(fault);
            }
        }
    }

    pub fn endless_wait(&self, unstarted_blocks: usize) -> Fault {
        let block = self.block.borrow();
        let mut message = format!("deadlock: {}", block.whereabouts());
        if unstarted_blocks > 0 {
            message += &format!(
                "; {unstarted_blocks} blocks cannot start, as at most {MAX_RESIDENT_THREADS} threads run at once"
            );
        }
        block.fault(FaultKind::Deadlock, message)
    }
}

impl Drop for Resident<'_> {
    fn drop(&mut self) {
        self.grid.return_stacks(self.coroutines.drain(..).map(|mut coroutine| {
            // SAFETY: a stopped thread is abandoned as a GPU abandons it. A kernel has only `core`, so nothing outside
            // its block points into its stack; docs/limits.md asks the same of kernels that use `std`.
            unsafe { coroutine.force_reset() };
            coroutine.into_stack()
        }));
    }
}
