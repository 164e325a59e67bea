//! Distributes the blocks of a grid among the machine's cores.

use super::block::{Progress, Resident};
use super::stack::{self, STACK_BYTES};
use super::thread;
use crate::check::footprint::Marks;
use crate::check::global::GlobalCheck;
use crate::check::history::{History, News};
use crate::fault::Fault;
use crate::profile::report::Profile;
use corosensei::stack::DefaultStack;
use dx_core::TensorMap;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

/// The most threads that are resident at once. Blocks that wait for one another must fit within this together. Each
/// thread's stack takes two memory mappings, and Linux allows a process about 65,000.
pub const MAX_RESIDENT_THREADS: usize = 16384;

/// After this many reads of unchanged values, with nothing written anywhere, spinning counts as a deadlock.
const DEADLOCK_POLLS: u64 = 1 << 25;

/// Global memory that a kernel may use.
#[derive(Clone, Debug)]
pub struct Region {
    /// The parameter's name.
    pub name: &'static str,
    /// Host addresses.
    pub addresses: Range<u64>,
    /// Whether the kernel may write it.
    pub writable: bool,
    /// The size of an element, which is the unit in which races are checked and reported.
    pub element_bytes: usize,
    /// For reports: the strides between matrices, rows and columns, or `None` for a vector. Zero for an extent of 1.
    pub strides: Option<[usize; 3]>,
    /// Where to note the elements that the kernel touches.
    pub marks: Option<Arc<Marks>>,
}

/// A grid to run.
#[derive(Clone, Debug)]
pub struct Launch {
    /// The kernel's name, for reports.
    pub kernel: &'static str,
    /// The size of the grid, in blocks.
    pub grid: [usize; 3],
    /// The size of a block, in threads.
    pub block: [usize; 3],
    /// When the block forks into consumers and a producer.
    pub fork: dx_core::Fork,
    /// The kernel's `blocks_per_sm` option.
    pub blocks_per_sm: usize,
    /// The blocks in a cluster, which lie along x. If there are several, each block must be whole warpgroups.
    pub cluster: usize,
    /// The tensor maps, which TMA copies refer to by index.
    pub tensor_maps: Vec<TensorMap>,
    /// The bytes of shared memory in each block.
    pub shared_bytes: usize,
    /// The architecture whose instructions are allowed.
    pub sm: u32,
    /// The features of that architecture.
    pub features: dx_core::Features,
    /// Every global access must lie in one of these.
    pub regions: Vec<Region>,
    /// Whether to look for races, missing waits and reads of unwritten memory.
    pub checks: bool,
    /// Whether to fill the [`Profile`].
    pub counts: bool,
}

impl Launch {
    fn clusters(&self) -> usize {
        self.grid.iter().product::<usize>() / self.cluster
    }

    pub(crate) fn block_index(&self, rank: usize) -> [usize; 3] {
        let [x, y, _] = self.grid;
        [rank % x, rank / x % y, rank / x / y]
    }
}

/// What the blocks share.
pub(crate) struct Common {
    pub launch: Launch,
    pub global_check: GlobalCheck,
    history: Mutex<History>,
}

impl Common {
    pub fn union(&self, left: News, right: News) -> News {
        if left.is_none() || right.is_none() || left == right {
            left.or(right)
        } else {
            self.history().union(left, right)
        }
    }

    pub fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// What the workers share.
pub(crate) struct Grid<'a> {
    pub common: Arc<Common>,
    profile: Mutex<Profile>,
    pub body: &'a (dyn Fn() + Sync),
    stacks: Mutex<Vec<DefaultStack>>,
    next_block: AtomicUsize,
    free_places: AtomicUsize,
    /// The number of workers whose blocks are not all spinning.
    busy: AtomicUsize,
    /// Counts the turns in which some block made progress.
    epoch: AtomicUsize,
    pub stopped: AtomicBool,
    fault: OnceLock<Fault>,
}

/// The pool of coroutine stacks. Its lock also lets only one grid run at a time.
static STACKS: Mutex<Vec<DefaultStack>> = Mutex::new(Vec::new());

/// Runs `work` while no grid runs.
pub fn between_grids<R>(work: impl FnOnce() -> R) -> R {
    let _turn = STACKS.lock().unwrap_or_else(PoisonError::into_inner);
    work()
}

/// Runs `body` as every thread of the grid. Grids run one at a time, each on all cores.
///
/// # Errors
/// The first fault of any thread.
///
/// # Safety
/// The regions must be valid, and used by nothing else, until this returns.
pub unsafe fn run(launch: Launch, body: &(dyn Fn() + Sync)) -> Result<Profile, Fault> {
    let mut stacks = STACKS.lock().unwrap_or_else(PoisonError::into_inner);
    thread::capture_panics();
    stack::catch_overflows();

    let places = MAX_RESIDENT_THREADS / (launch.cluster * launch.block.iter().product::<usize>());
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let workers = cores.min(places).min(launch.clusters()).max(1);
    let grid = Grid {
        common: Arc::new(Common { launch, global_check: GlobalCheck::default(), history: Mutex::default() }),
        profile: Mutex::default(),
        body,
        stacks: Mutex::new(std::mem::take(&mut stacks)),
        next_block: 0.into(),
        free_places: places.into(),
        busy: workers.into(),
        epoch: 0.into(),
        stopped: false.into(),
        fault: OnceLock::new(),
    };
    std::thread::scope(|scope| {
        for _ in 1..workers {
            scope.spawn(|| grid.work());
        }
        grid.work();
    });
    *stacks = grid.stacks.into_inner().unwrap_or_else(PoisonError::into_inner);
    grid.fault.into_inner().map_or(Ok(grid.profile.into_inner().unwrap_or_else(PoisonError::into_inner)), Err)
}

impl Grid<'_> {
    pub fn take_stacks(&self, count: usize) -> Vec<DefaultStack> {
        let mut pool = self.stacks.lock().unwrap_or_else(PoisonError::into_inner);
        let fresh = || DefaultStack::new(STACK_BYTES).expect("the system has no room for a kernel thread's stack");
        (0..count).map(|_| pool.pop().unwrap_or_else(fresh)).collect()
    }

    pub fn return_stacks(&self, stacks: impl Iterator<Item = DefaultStack>) {
        self.stacks.lock().unwrap_or_else(PoisonError::into_inner).extend(stacks);
    }

    pub fn add_profile(&self, of_block: &Profile) {
        self.profile.lock().unwrap_or_else(PoisonError::into_inner).add(of_block);
    }

    fn start_block(&self) -> Option<Resident<'_>> {
        self.free_places.try_update(SeqCst, SeqCst, |free| free.checked_sub(1)).ok()?;
        let clusters = self.common.launch.clusters();
        let rank = self.next_block.try_update(SeqCst, SeqCst, |next| (next < clusters).then_some(next + 1)).ok()?;
        Some(Resident::new(self, rank))
    }

    fn stop(&self, fault: Fault) {
        self.fault.get_or_init(|| fault);
        self.stopped.store(true, SeqCst);
    }

    /// Runs one block at a time. A block that waits for another is parked, and a new one starts beside it.
    fn work(&self) {
        let _signal_stack = stack::SignalStack::install();
        let mut parked = VecDeque::new();
        let (mut is_busy, mut idle_turns, mut futile_polls, mut epoch) = (true, 0, 0, 0);
        while !self.stopped.load(SeqCst) {
            let fresh = if idle_turns >= parked.len() { self.start_block() } else { None };
            let Some(mut block) = fresh.or_else(|| parked.pop_front()) else { break };
            let polls = match block.advance() {
                Err(fault) => return self.stop(fault),
                Ok(Progress::Finished) => {
                    drop(block);
                    self.free_places.fetch_add(1, SeqCst);
                    None
                }
                Ok(Progress::Waiting { got_further, polls }) => {
                    parked.push_back(block);
                    (!got_further).then_some(polls)
                }
            };
            idle_turns = if polls.is_some() { idle_turns + 1 } else { 0 };
            if polls.is_none() {
                self.epoch.fetch_add(1, SeqCst);
            }
            if is_busy != (idle_turns <= parked.len()) {
                is_busy = !is_busy;
                self.busy.fetch_add(if is_busy { 1 } else { usize::MAX }, SeqCst);
            }
            if is_busy {
                continue;
            }
            let now = self.epoch.load(SeqCst);
            futile_polls =
                if now == epoch && self.busy.load(SeqCst) == 0 { futile_polls + polls.unwrap_or(0) } else { 0 };
            epoch = now;
            if futile_polls > DEADLOCK_POLLS {
                let unstarted =
                    (self.common.launch.clusters() - self.next_block.load(SeqCst)) * self.common.launch.cluster;
                self.stop(parked[0].endless_wait(unstarted));
            }
            std::thread::yield_now();
        }
        if is_busy {
            self.busy.fetch_sub(1, SeqCst);
        }
    }
}
