//! The two ends of a ring of stages. Each stage has one mbarrier that says it is full, and one that says it is empty.

use super::fill::Fill;
use super::stage::Stage;
use crate::arch::{self, Feature};
use crate::memory::copy::Team;
use crate::view::access::InKernel;
use core::marker::PhantomData;
use dx_core::{PRODUCER_THREADS, STAGE_BARRIER_BYTES};

/// A ring's addresses in shared memory, and the threads that use it. All blocks of a cluster use these addresses.
#[derive(Clone, Copy)]
pub struct RingLayout {
    pub(super) stages: u32,
    pub(super) barriers: u32,
    /// Where the producer leaves the extents of each stage's tiles, unless the consumers know them anyway.
    pub(super) extents: Option<u32>,
    /// The address of the scales of fp8 operands, and their size in bytes for each stage.
    pub(super) scales: [u32; 2],
    pub(super) depth: u32,
    pub(super) peers: Peers,
    pub(super) consumers: u32,
    /// The threads that fill one stage, and how many such teams take turns. There are no more teams than stages, or one
    /// could get two phases of an mbarrier ahead.
    pub(super) team_size: u32,
    pub(super) teams: u32,
    pub(super) uses_wgmma: bool,
    /// wgmma sees the results of ordinary copies only after a proxy fence. If this is set, the consumers make that
    /// fence for every stage, so the producer need not wait for its copies before it starts the next ones.
    pub(super) readers_fence: bool,
    /// Whether the consumers may read a stage with ordinary loads, and not only through wgmma.
    pub(super) may_be_loaded: bool,
    /// Whether the kernel's own main loop takes the stages, and so may release them in any order.
    pub(super) has_own_loop: bool,
}

/// The blocks whose producers write to a block's ring: consecutive ranks of its cluster, including its own.
#[derive(Clone, Copy)]
pub(super) struct Peers {
    pub first: u32,
    /// A power of two.
    pub count: u32,
}

impl RingLayout {
    /// Initialises the mbarriers for `producer_warps` writers. The whole block calls this, and then synchronises.
    #[track_caller]
    #[inline]
    pub(super) fn open<S: Stage>(self, producer_warps: u32) {
        self.open_for::<S>(producer_warps, self.consumers / 32 * self.peers.count);
    }

    /// Like [`Self::open`], for the given numbers of warps that write and that read each stage.
    #[track_caller]
    #[inline]
    pub(super) fn open_for<S: Stage>(self, writers: u32, readers: u32) {
        // One warp for each stage, because the lanes of a warp would run one after another and delay every launch.
        let mut stage = arch::uniform_warp_index();
        while stage < self.depth {
            arch::keep_rolled();
            if arch::elect() {
                let cursor = Cursor::<S> { place: self, stage, phase: 0, marker: PhantomData };
                S::name(cursor.address() - arch::shared_base());
                // SAFETY: both mbarriers lie in the ring's own shared memory.
                unsafe {
                    arch::mbarrier_init(cursor.full(), writers);
                    arch::mbarrier_init(cursor.empty(), readers);
                }
                arch::fence_mbarrier_init();
            }
            stage += (self.consumers + PRODUCER_THREADS as u32) / 32;
        }
    }
}

struct Cursor<'k, S> {
    place: RingLayout,
    stage: u32,
    phase: u32,
    marker: InKernel<'k, S>,
}

impl<S: Stage> Cursor<'_, S> {
    #[inline]
    fn address(&self) -> u32 {
        self.place.stages + self.stage * S::BYTES as u32
    }

    #[inline]
    fn full(&self) -> u32 {
        self.place.barriers + self.stage * STAGE_BARRIER_BYTES as u32
    }

    #[inline]
    fn empty(&self) -> u32 {
        self.full() + 8
    }

    #[inline]
    fn extents(&self) -> Option<u32> {
        self.place.extents.map(|first| first + self.stage * S::EXTENT_BYTES)
    }

    #[inline]
    fn scales(&self) -> u32 {
        self.place.scales[0] + self.stage * self.place.scales[1]
    }

    #[inline]
    fn advance(&mut self) {
        let wraps = self.stage + 1 == self.place.depth;
        (self.stage, self.phase) = (if wraps { 0 } else { self.stage + 1 }, self.phase ^ u32::from(wraps));
    }
}

/// The producer's end of a [`Ring`](super::Ring). [`Roles`](super::Roles) has an example.
pub struct Writer<'k, S> {
    cursor: Cursor<'k, S>,
    /// The warp's index in its team, the team's own index, and that of the team which fills the next stage.
    warp: u32,
    team: u32,
    turn: u32,
}

impl<S: Stage> Writer<'_, S> {
    #[inline]
    pub(super) fn new(place: RingLayout) -> Self {
        let (of_producer, warps) = (arch::uniform_warp_index() % (PRODUCER_THREADS as u32 / 32), place.team_size / 32);
        // A wait for parity 1 on a new mbarrier returns at once, so every stage starts empty.
        let cursor = Cursor { place, stage: 0, phase: 1, marker: PhantomData };
        let team = of_producer / warps;
        Self { cursor, warp: of_producer % warps, team, turn: 0 }
    }

    /// Returns whether this team fills the next stage. If not, the cursor skips that stage.
    #[inline]
    pub(super) fn takes_turn(&mut self) -> bool {
        let is_own = self.cursor.place.teams == 1 || self.turn == self.team;
        self.turn = if self.turn + 1 == self.cursor.place.teams { 0 } else { self.turn + 1 };
        if !is_own {
            self.cursor.advance();
        }
        is_own
    }

    /// Waits for an empty stage, and starts to fill it with `from`. All threads of the producer make the same call.
    #[track_caller]
    #[cfg_attr(target_os = "cuda", inline(always))]
    pub fn push(&mut self, from: impl Fill<S>) {
        let _site = arch::enter();
        self.fill(from);
    }

    #[cfg_attr(target_os = "cuda", inline(always))]
    pub(super) fn fill(&mut self, from: impl Fill<S>) {
        self.fill_scaled(from, None::<fn(u32, Team)>);
    }

    /// Fills the next stage. `copy_scales(address, team)` starts the copies of its scales, which wgmma never reads.
    #[inline]
    pub(super) fn fill_scaled(&mut self, from: impl Fill<S>, copy_scales: Option<impl FnOnce(u32, Team)>) {
        let cursor = &mut self.cursor;
        let (address, full, place) = (cursor.address(), cursor.full(), cursor.place);
        let team = Team { rank: arch::thread_rank() % place.team_size, size: place.team_size };
        let has_bulk = self.warp == 0 && arch::has(Feature::Tma);
        let bytes = if has_bulk { from.bulk_bytes() } else { 0 };
        // SAFETY: after the wait on its "empty" mbarrier, only the producer uses the stage.
        unsafe {
            // Another team may have the stage's previous turn. While the turn before that is still held, the parity of
            // "empty" already matches, so first wait until the previous turn has been filled.
            if place.has_own_loop && place.team_size < PRODUCER_THREADS as u32 {
                arch::mbarrier_wait(full, cursor.phase);
            }
            arch::mbarrier_wait(cursor.empty(), cursor.phase);
            // Fence before starting any copies, because the fence waits for all copies in flight.
            if bytes > 0 && place.may_be_loaded {
                wait_for_loads();
            }
            if let Some(extents) = cursor.extents() {
                // The second warp writes these, so as not to delay the first, which issues the TMA loads.
                if self.warp == 1 {
                    from.write_extents(extents);
                }
                arch::sync_warp();
            }
            if let Some(copy_scales) = copy_scales {
                copy_scales(cursor.scales(), team);
                arch::mbarrier_await_copies(full);
                arch::sync_warp();
            }
            if from.copy(address, team) {
                if place.uses_wgmma && !place.readers_fence {
                    arch::commit_copies();
                    arch::wait_copies::<0>();
                    arch::fence_proxy_async();
                } else {
                    arch::mbarrier_await_copies(full);
                }
                arch::sync_warp();
            }
            if has_bulk {
                if arch::elect() {
                    arch::mbarrier_arrive_expecting(full, bytes);
                }
                from.start_bulk(address, full);
            } else if arch::elect() {
                arch::mbarrier_arrive(full);
            }
        }
        cursor.advance();
    }

    /// Fills a stage from a producer of one thread. `start(address, barrier)` issues TMA loads of `bytes` bytes.
    #[inline]
    pub(super) fn fill_alone(&mut self, bytes: u32, start: impl FnOnce(u32, u32)) {
        // SAFETY: the barriers are the ring's.
        unsafe {
            arch::mbarrier_wait(self.cursor.empty(), self.cursor.phase);
            arch::mbarrier_arrive_expecting(self.cursor.full(), bytes);
        }
        if self.cursor.place.may_be_loaded {
            wait_for_loads();
        }
        start(self.cursor.address(), self.cursor.full());
        self.cursor.advance();
    }

    /// Fills a stage from one thread. `write(address)` does so with ordinary stores.
    #[inline]
    pub(super) fn write_alone(&mut self, write: impl FnOnce(u32)) {
        // SAFETY: the barriers are the ring's.
        unsafe { arch::mbarrier_wait(self.cursor.empty(), self.cursor.phase) };
        write(self.cursor.address());
        // SAFETY: the barrier is the ring's.
        unsafe { arch::mbarrier_arrive(self.cursor.full()) };
        self.cursor.advance();
    }

    /// Waits until all stages are empty. After that, no copy or arrival from another block can reach this ring.
    #[inline]
    pub(super) fn drain(&mut self) {
        for _ in 0..self.cursor.place.depth {
            arch::keep_rolled();
            // SAFETY: the barrier is the ring's.
            unsafe { arch::mbarrier_wait(self.cursor.empty(), self.cursor.phase) };
            self.cursor.advance();
        }
    }
}

/// A consumer's arrival on the mbarrier may overtake its last loads from the stage. Without this proxy fence, TMA could
/// overwrite the stage before those loads. The fence covers only the consumers in the producer's own block.
#[inline]
fn wait_for_loads() {
    arch::fence_proxy_async();
}

/// The consumers' end of a [`Ring`](super::Ring). Every consumer takes every stage. [`Roles`](super::Roles) has an
/// example.
pub struct Reader<'k, S>(Cursor<'k, S>);

/// A stage whose tiles have arrived, from [`Reader::pop`]. Once all consumers have dropped it, the producer can fill it
/// again.
pub struct Filled<'k, S: Stage> {
    taken: Taken,
    peers: Peers,
    may_have_peers: bool,
    site: arch::Site,
    marker: InKernel<'k, S>,
}

/// The addresses of a full stage, its extents, its scales and its "empty" mbarrier.
#[derive(Clone, Copy)]
pub(super) struct Taken {
    pub address: u32,
    pub extents: Option<u32>,
    pub scales: u32,
    pub empty: u32,
}

impl<S: Stage> Filled<'_, S> {
    /// Returns a shared tile for each slot, nested in the same way as the stage. Each tile carries its extent: the part
    /// that lies inside its source. The tiles are ready for a product with no further barrier.
    #[inline]
    pub fn tiles(&self) -> S::Tiles<'_> {
        // SAFETY: the stage is full, and is not released until `self` is dropped.
        unsafe { S::tiles(self.taken.address, self.taken.extents) }
    }
}

impl<S: Stage> Drop for Filled<'_, S> {
    #[inline]
    fn drop(&mut self) {
        let _site = arch::enter_at(self.site);
        // Another block's producer cannot make the fence of `wait_for_loads` for this block, so the consumer makes it.
        if self.may_have_peers {
            arch::fence_proxy_async_if(self.peers.count > 1);
        }
        self.peers.release(self.taken.empty);
    }
}

impl Peers {
    pub const ALONE: Self = Self { first: 0, count: 1 };

    /// Tells each peer that this warp is done with a stage.
    #[inline]
    pub fn release(self, empty: u32) {
        arch::sync_warp();
        let lane = arch::thread_rank() % 32;
        // SAFETY: the barrier is the ring's, and every block waits in `drain` for these arrivals.
        unsafe { arch::mbarrier_arrive_in(empty, self.first + (lane & (self.count - 1)), lane < self.count) };
    }
}

impl<'k, S: Stage> Reader<'k, S> {
    #[inline]
    pub(super) fn new(place: RingLayout) -> Self {
        Self(Cursor { place, stage: 0, phase: 0, marker: PhantomData })
    }

    #[inline]
    pub(super) fn layout(&self) -> RingLayout {
        self.0.place
    }

    /// Waits until the next stage is full, and returns it. The caller must release it.
    #[inline]
    pub(super) fn take(&mut self) -> Taken {
        let taken = Taken {
            address: self.0.address(),
            extents: self.0.extents(),
            scales: self.0.scales(),
            empty: self.0.empty(),
        };
        // SAFETY: the barrier is the ring's.
        unsafe { arch::mbarrier_wait(self.0.full(), self.0.phase) };
        if self.0.place.readers_fence {
            arch::fence_proxy_async();
        }
        self.0.advance();
        taken
    }

    /// Waits until the next stage is full, and returns it. All consumers make the same call. They may hold as many
    /// stages at once as the ring has.
    #[track_caller]
    #[inline]
    pub fn pop(&mut self) -> Filled<'k, S> {
        let _site = arch::enter();
        self.pop_at(arch::site(), false)
    }

    #[inline]
    pub(super) fn pop_at(&mut self, site: arch::Site, may_have_peers: bool) -> Filled<'k, S> {
        Filled { taken: self.take(), peers: self.0.place.peers, may_have_peers, site, marker: PhantomData }
    }
}
