//! The fork of a block into a producer and consumers, and what only the consumers can do.

use super::epilogue::PendingStore;
use super::mapped::{Output, OutputTile};
use super::ring::{Peers, RingLayout};
use crate::arch::{self, Count};
use crate::fragment::accumulator::Accumulator;
use crate::view::access::{Access, At, InKernel, Tile, oriented};
use crate::view::form::{Form, Ordered};
use crate::view::global::Global;
use core::marker::PhantomData;
use dx_core::{Descriptor, Element, MAX_TRADING_BLOCKS, PRODUCER_THREADS, RolePlan};
use dx_layout::{Order, refusal, require};

/// A handle for the consumers of a [`Roles`](super::Roles) block. They are the block's first threads, as many as `G`
/// has. `Roles` has an example.
pub struct Consumers<'k, G> {
    staging: u32,
    marker: InKernel<'k, G>,
}

crate::copyable!(['k, G] Consumers<'k, G>);

/// The `setmaxnreg` count of a consumer or a producer thread, with `BLOCKS` blocks on a multiprocessor.
struct Registers<G, P, const IS_CONSUMER: bool, const BLOCKS: usize>(PhantomData<(G, P)>);

/// The properties of a block's producer that affect the register split.
pub(super) trait ProducerKind {
    /// See [`RolePlan::traded_registers`].
    const IS_BUSY: bool;
}

impl ProducerKind for () {
    const IS_BUSY: bool = false;
}

impl<G: Descriptor, P: ProducerKind, const IS_CONSUMER: bool, const BLOCKS: usize> Count
    for Registers<G, P, IS_CONSUMER, BLOCKS>
{
    const COUNT: usize = match Consumers::<G>::ROLES.traded_registers(BLOCKS, P::IS_BUSY) {
        Some(counts) => counts[IS_CONSUMER as usize],
        None => 0,
    };
}

impl<G: Descriptor, P: ProducerKind, const IS_CONSUMER: bool, const BLOCKS: usize>
    Registers<G, P, IS_CONSUMER, BLOCKS>
{
    #[inline(always)]
    fn take() {
        if Self::COUNT > 0 && arch::blocks_per_sm() as usize == BLOCKS {
            // SAFETY: the roles' counts fit in the block's registers, and ptxas keeps each role within its count.
            unsafe { arch::set_registers::<Self, IS_CONSUMER>() };
        }
    }
}

/// `setmaxnreg` takes a constant, but only the kernel's entry knows the blocks per multiprocessor, so all cases are
/// listed.
#[inline(always)]
fn trade_registers<G: Descriptor, P: ProducerKind, const IS_CONSUMER: bool>() {
    Registers::<G, P, IS_CONSUMER, 1>::take();
    Registers::<G, P, IS_CONSUMER, 2>::take();
    Registers::<G, P, IS_CONSUMER, 3>::take();
    Registers::<G, P, IS_CONSUMER, MAX_TRADING_BLOCKS>::take();
}

impl<G: Descriptor> Consumers<'_, G> {
    pub(super) const ROLES: RolePlan = require!(G::PLAN.roles());
    pub(super) const COUNT: u32 = Self::ROLES.consumers as u32;
    const STAGING_BYTES: u32 = Self::ROLES.staging_bytes as u32;

    /// Lays out shared memory from the offset `start` on, in the order of [`RolePlan::add_to`].
    #[inline]
    pub(super) fn lay_out(start: u32, bytes_of_stages: u32) -> (RingLayout, Self) {
        let stages = arch::shared_base() + start;
        let staging = stages + bytes_of_stages;
        let place = RingLayout {
            stages,
            barriers: staging + Self::STAGING_BYTES,
            extents: None,
            scales: [0; 2],
            depth: 0,
            peers: Peers::ALONE,
            consumers: Self::COUNT,
            team_size: PRODUCER_THREADS as u32,
            teams: 1,
            uses_wgmma: const { Self::ROLES.uses_wgmma },
            readers_fence: false,
            may_be_loaded: true,
            has_own_loop: false,
        };
        (place, Self { staging, marker: PhantomData })
    }

    /// Splits the block: the producer runs `produce` and exits, and only the consumers return. The kernel must be one
    /// that forks, with a block of [`RolePlan::block`].
    #[inline(always)]
    pub(super) fn fork<P: ProducerKind>(self, produce: impl FnOnce()) {
        arch::require_sm(G::SM, const { arch::features_of(G::SM) });
        arch::fork();
        if arch::uniform_warp_index() >= Self::COUNT / 32 {
            trade_registers::<G, P, false>();
            produce();
            // SAFETY: a producer drains its rings before it returns.
            unsafe { arch::exit() };
        }
        // SAFETY: the producer's warps have exited above. This lets LLVM drop each product's test for idle warps.
        unsafe { core::hint::assert_unchecked(arch::thread_rank() < Self::COUNT) };
        trade_registers::<G, P, true>();
    }

    /// Waits for the TMA stores, because the block must not exit while they still read its shared memory.
    #[inline]
    pub(super) fn finish() {
        if Self::STAGING_BYTES > 0 {
            arch::wait_stores::<0>();
        }
    }

    /// Waits for all consumers, like [`sync_threads`](crate::thread::index::sync_threads), and also makes their writes
    /// to shared memory visible to wgmma.
    #[track_caller]
    #[inline]
    pub fn sync(self) {
        let _site = arch::enter();
        arch::fence_proxy_async();
        arch::sync_block();
    }

    /// Converts every element of `sum` and stores it to `tile`. All consumers make the same call.
    ///
    /// From `Sm<90>` on, TMA does the store in the background if the output's alignment and the accumulator's layout
    /// allow it. It is a compile error if `H` has `Warp`, or more threads than there are consumers.
    #[track_caller]
    #[cfg_attr(target_os = "cuda", inline(always))]
    pub fn store<H: Descriptor, T: Element, U: Element, O: Ordered>(
        self,
        sum: &Accumulator<H, T>,
        tile: OutputTile<U, O>,
    ) {
        const { Self::check::<H>() };
        PendingStore::start(sum, tile, self.staging(), 0);
    }

    pub(super) const fn check<H: Descriptor>() {
        let (threads, consumers) = (H::BLOCK_DIM.count(), Self::ROLES.consumers);
        if H::WARP_SCOPE || threads > consumers {
            refusal!(
                Invalid,
                "the accumulator's description has Warp, or more threads than the {} consumers: give it BlockDim<{}>",
                consumers,
                consumers
            )
            .panic();
        }
    }

    #[inline]
    fn staging(self) -> Option<u32> {
        (Self::STAGING_BYTES > 0).then_some(self.staging)
    }
}

/// The position of the tile of C that a pipeline's main loop or epilogue is working on.
/// [`TilePipeline`](super::TilePipeline) has an example.
pub struct PipelineTile<'k, G> {
    /// The index of the matrix in the batch.
    pub matrix: usize,
    /// The row, counted in tiles. The tile's first element is in row `row * G::M` of C.
    pub row: usize,
    /// The column, counted in tiles. The tile's first element is in column `col * G::N` of C.
    pub col: usize,
    pub(super) consumers: Consumers<'k, G>,
}

crate::copyable!(['k, G] PipelineTile<'k, G>);

impl<G: Descriptor> PipelineTile<'_, G> {
    /// Returns the position (`row`, `col`) in the same matrix, so that a result can be stored to another tile.
    #[inline]
    #[must_use]
    pub fn at(self, row: usize, col: usize) -> Self {
        Self { row, col, ..self }
    }

    /// Asks for this tile's part of `matrix` to be brought into L2, and does not wait for it. All consumers make the same
    /// call. [`TilePipeline::run_with_prefetch`](super::TilePipeline::run_with_prefetch) has an example.
    #[inline]
    pub fn prefetch<T: Element, F: Form, const MUT: bool>(self, matrix: Global<T, F, MUT>) {
        let (matrix, rank) = (matrix.here(), arch::here(arch::thread_rank()));
        let (Some(last_row), Some(last_col)) = (matrix.rows().checked_sub(1), matrix.cols().checked_sub(1)) else {
            return;
        };
        let [top, left] = [arch::here(self.row as u32) as usize * G::M, arch::here(self.col as u32) as usize * G::N];
        let (shape, per_line) = ([G::M as u32, G::N as u32], (128 / size_of::<T>()) as u32);
        // Places are clamped, because a branch that differs among lanes would cost the kernel its uniform registers.
        let along = |axis: usize| {
            let (across, lines) = (shape[1 - axis], shape[axis].div_ceil(per_line));
            for round in 0..(across * lines).div_ceil(Consumers::<G>::COUNT) {
                let line = round * Consumers::<G>::COUNT + rank;
                let [row, col] = oriented(axis, line % lines * per_line, (line / lines).min(across - 1));
                let element = matrix.tile_at((top + row as usize).min(last_row), (left + col as usize).min(last_col));
                if let arch::Address::Global(address) =
                    element.access([1, 1]).address(At { thread: [0; 2], fixed: [0; 2] })
                {
                    arch::prefetch(address);
                }
            }
        };
        match matrix.tile(0, 0).access(shape).order() {
            Order::RowMajor => along(1),
            Order::ColMajor => along(0),
        }
    }

    /// Stores `sum` at this tile's position in `output`, as [`Consumers::store`] does. All consumers make the same
    /// call.
    ///
    /// The position is counted in tiles of the size of `sum`. Return the result from the epilogue, so that the rest of
    /// the store overlaps with the next tile's main loop.
    #[track_caller]
    #[cfg_attr(target_os = "cuda", inline(always))]
    pub fn store<'o, H: Descriptor, T: Element, U: Element, O: Ordered>(
        self,
        sum: &Accumulator<H, T>,
        output: Output<'o, U, O>,
    ) -> PendingStore<'o, H, U, O> {
        self.store_to(sum, output.at(self.matrix).tile(self.row, self.col))
    }

    /// Stores `sum` as [`Self::store`] does, but to any tile, such as one of a [`Submatrix`](super::Submatrix).
    #[track_caller]
    #[cfg_attr(target_os = "cuda", inline(always))]
    pub fn store_to<'o, H: Descriptor, T: Element, U: Element, O: Ordered>(
        self,
        sum: &Accumulator<H, T>,
        tile: OutputTile<'o, U, O>,
    ) -> PendingStore<'o, H, U, O> {
        const { Consumers::<G>::check::<H>() };
        // With several blocks on a multiprocessor, no registers are spare, and other blocks multiply during the store.
        let held = if arch::blocks_per_sm() == 1 { PendingStore::<H, U, O>::HELD } else { 0 };
        PendingStore::start(sum, tile, self.consumers.staging(), held)
    }
}
