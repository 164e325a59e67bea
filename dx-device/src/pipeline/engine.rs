//! Joins a pipeline's four parts: it forks the block, and leads the consumers through their tiles.

use super::consumers::{Consumers, PipelineTile, ProducerKind};
use super::epilogue::Leftover;
use super::main_loop::{Depths, Steps};
use super::parameter::RawPipeline;
use super::ping_pong::PingPong;
use super::producer::{Producer, Supply};
use super::ring::{Peers, RingLayout};
use super::scales::{ScaleSupply, check_scales};
use super::split_k::{PartialSums, Sums};
use super::stage::{Stage, StageOf};
use super::tour::{AllTiles, Assignment, Dense, Tiles};
use super::unaligned::{ByElements, Unaligned};
use super::work_ring::WorkRing;
use crate::arch::{self, Feature, fail};
use crate::fragment::accumulator::Accumulator;
use crate::gemm::Gemm;
use crate::view::extent::{Extent, Extents};
use crate::view::form::Form;
use core::marker::PhantomData;
use core::panic::Location;
use dx_core::{
    Descriptor, Fingerprint, MIN_DEPTH, PRODUCER_THREADS, PipelinePlan, SuggestedA, SuggestedB, TileIndex, chunk_steps,
};
use dx_layout::require;

/// A product, and the tiles of it that are to be computed.
pub(super) struct Engine<G: Descriptor, const PRODUCTS: usize, F: Form, S> {
    pub raw: RawPipeline<G::StoredA, G::StoredB, PRODUCTS, F>,
    pub tiles: S,
}

/// The consumers' state once the producer has started.
pub(super) struct Running<'k, G> {
    ring: RingLayout,
    consumers: Consumers<'k, G>,
    work_ring: WorkRing,
}

crate::copyable!(['k, G] Running<'k, G>);

/// Where a producer gets A and B.
struct Supplies<A, B, G, F>(PhantomData<(A, B, G, F)>);

impl<A, B, G: Descriptor, F: Form> ProducerKind for Supplies<A, B, G, F>
where
    A: Supply<G::StoredA, SuggestedA<G>, F>,
    B: Supply<G::StoredB, SuggestedB<G>, F>,
{
    const IS_BUSY: bool = A::IS_OWN || B::IS_OWN;
}

impl<G: Descriptor, const PRODUCTS: usize, F: Form, S: Tiles> Engine<G, PRODUCTS, F, S> {
    const PLAN: &'static PipelinePlan = &require!(G::PLAN.pipeline());
    const MAY_MULTICAST: bool = S::MAY_HAVE_CLUSTERS && Self::PLAN.roles.may_multicast();
    const HAS_REGISTERS_TO_SPARE: bool = Self::PLAN.roles.uses_wgmma && Self::PLAN.roles.spare_registers >= 32;
    /// Whether to compile the `Unaligned` path. Without TMA, it would also take aligned operands, which the general
    /// copy moves faster, in vectors.
    const MAY_BE_UNALIGNED: bool = Self::PLAN.roles.has_tma()
        && !Self::PLAN.is_packed
        && Self::PLAN.scale_bytes == 0
        && ByElements::<G::StoredA, SuggestedA<G>, F>::APPLIES
        && ByElements::<G::StoredB, SuggestedB<G>, F>::APPLIES;

    /// The first call of every kind of pipeline. It ends the thread if the launch is to be skipped.
    #[track_caller]
    #[inline(always)]
    pub fn enter(skip: u64, planned: Fingerprint) {
        // `#[kernel]` took the description from the parameter's type as written, which a type alias can make wrong.
        if planned.0 != const { Fingerprint::NEW.pipeline(Some(Self::PLAN)).0 } {
            fail!("the kernel was planned for another description: write the pipeline's type without an alias");
        }
        if skip != 0 {
            arch::wait_for_last_grid();
            // SAFETY: `skip` is the address of a flag that the host has bound to this launch.
            let flag: u32 = unsafe { arch::get(arch::Address::Global(skip)) };
            // A vote tells ptxas that the lanes agree.
            if arch::ballot(flag != 0) != 0 {
                // SAFETY: nothing is in flight yet.
                unsafe { arch::exit() };
            }
        }
    }

    /// Panics if an operand is `Implicit` and no closure of the kernel supplies it.
    #[track_caller]
    #[inline]
    pub fn require_operands(&self, [owns_a, owns_b]: [bool; 2]) {
        let [lacks_a, lacks_b] = self.raw.is_implicit;
        if (!owns_a && lacks_a != 0) || (!owns_b && lacks_b != 0) {
            fail!("an operand of the pipeline is `Implicit`, and nothing supplies its tiles: add `with_a` or `with_b`");
        }
    }

    /// Whether every operand is contiguous along the lines of its tile.
    #[inline]
    fn is_in_order(raw: &RawPipeline<G::StoredA, G::StoredB, PRODUCTS, F>) -> bool {
        (0..PRODUCTS).all(|product| {
            ByElements::<_, SuggestedA<G>, F>::suits(raw.a[product])
                & ByElements::<_, SuggestedB<G>, F>::suits(raw.b[product])
        })
    }

    #[track_caller]
    #[inline]
    fn dense(&self) -> Dense {
        let RawPipeline { order, deal, sharing, .. } = self.raw;
        Dense { order, deal, sharing, matrices: self.raw.matrices(), caller: Location::caller() }
    }

    /// Starts the producer. Only the consumers return. With programmatic dependent launch the previous grid may still
    /// be running, so each role waits for that grid as late as it can, but before it touches global memory.
    ///
    /// K is split only if `may_split`. `has_own_loop` says that the consumers may read a stage in any way.
    #[track_caller]
    #[cfg_attr(target_os = "cuda", inline(always))]
    pub fn start<'k, A, B, C>(
        &mut self,
        (a, b, scales): (&A, &B, &C),
        may_split: bool,
        has_own_loop: bool,
    ) -> Running<'k, G>
    where
        A: Supply<G::StoredA, SuggestedA<G>, F>,
        B: Supply<G::StoredB, SuggestedB<G>, F>,
        C: ScaleSupply<G>,
    {
        const { check_scales::<G>(C::EXIST) };
        let (raw, dense) = (&self.raw, self.dense());
        let (ring, consumers) = Consumers::lay_out(raw.offset, raw.depth * StageOf::<G>::BYTES as u32);
        let count = if Self::MAY_MULTICAST { dense.order.cluster_size() } else { 1 };
        let member = arch::block_index()[0] & (count - 1);
        let peers = if S::KEEPS_CLUSTERS { Peers { first: 0, count } } else { Peers { first: member, count: 1 } };
        // This tells LLVM the minimum depth, so that it drops the main loop's variant for a ring of one stage.
        let depth = raw.depth.max(MIN_DEPTH as u32);
        let readers_fence = ring.uses_wgmma && (A::IS_OWN || B::IS_OWN);
        let may_be_loaded = has_own_loop || !ring.uses_wgmma || const { Self::PLAN.is_packed };
        // Nothing hides a producer warp's latency, so working out a step's tiles can take longer than the step. Teams
        // therefore take turns. Without TMA the copies take most of the time, and one large team is faster.
        let is_plain = A::IS_FETCHED && B::IS_FETCHED && !C::EXIST;
        let team_size = match () {
            () if is_plain || !const { Self::PLAN.roles.has_tma() } => PRODUCER_THREADS as u32,
            // One warp alone would take too long over a stage's copies.
            () if A::IS_OWN || B::IS_OWN || C::EXIST => 64,
            () => 32,
        };
        let teams = (PRODUCER_THREADS as u32 / team_size).min(depth);
        let ring = RingLayout { depth, peers, team_size, teams, readers_fence, may_be_loaded, has_own_loop, ..ring };
        let work_ring = WorkRing::after(ring, member);
        let ring = RingLayout { scales: [work_ring.end(), const { Self::PLAN.scale_bytes as u32 }], ..ring };
        let is_alone = is_plain && raw.is_mapped();
        if arch::has(Feature::Tma) && arch::thread_rank() == Consumers::<G>::COUNT {
            // Prefetch the tensor maps of all operands, and the one after them, which is usually an output's.
            (0..2 * PRODUCTS as u32 + 1).for_each(arch::prefetch_tensor_map);
        }
        ring.open::<StageOf<G>>(if is_alone { 1 } else { team_size / 32 });
        PingPong::open(ring);
        if !S::IS_DENSE {
            work_ring.open::<S>();
        }
        arch::sync_cluster(peers.count);
        consumers.fork::<Supplies<A, B, G, F>>(|| {
            let producer = Producer::<G, PRODUCTS, F, S> {
                raw,
                dense: &dense,
                tiles: &mut self.tiles,
                may_split,
                ring,
                work_ring,
            };
            if is_alone {
                producer.run_alone()
            } else if const { A::IS_FETCHED && B::IS_FETCHED && Self::MAY_BE_UNALIGNED } && Self::is_in_order(raw) {
                producer.run_together(&Unaligned, &Unaligned, scales)
            } else {
                producer.run_together(a, b, scales)
            }
        });
        arch::wait_for_last_grid();
        Running { ring, consumers, work_ring }
    }

    /// [`Self::consume`] with the library's main loop.
    #[track_caller]
    #[cfg_attr(target_os = "cuda", inline(always))]
    pub fn multiply<R: Leftover>(
        &self,
        running: Running<G>,
        mut prefetch: impl FnMut(PipelineTile<'_, G>),
        mut epilogue: impl FnMut(PipelineTile<'_, G>, Accumulator<G>) -> R,
    ) {
        let (rows, cols) = (self.raw.rows(), self.raw.cols());
        self.consume::<_, _, false>(
            running,
            |tile, steps| {
                let mut sum = G::accumulator();
                steps.add_products(&mut sum, || prefetch(tile));
                sum
            },
            |tile, mut sum| {
                if const { Self::PLAN.mantissa_bits.is_some() } && self.raw.emulated != 0 {
                    // SAFETY: the product was emulated, and A, B and C have one type in such a description.
                    sum.load(unsafe { self.raw.emulated::<G::C>(tile.matrix) }.tile(tile.row, tile.col));
                }
                epilogue(tile, sum.with_extent(rows - tile.row * G::M, cols - tile.col * G::N))
            },
        );
    }

    /// Calls `main_loop` for each chunk of the block's tour, adds up the parts of each tile, and calls `epilogue`.
    #[track_caller]
    #[cfg_attr(target_os = "cuda", inline(always))]
    pub fn consume<T: Sums, R: Leftover, const HAS_OWN_LOOP: bool>(
        &self,
        Running { ring, consumers, work_ring }: Running<G>,
        mut main_loop: impl FnMut(PipelineTile<'_, G>, &mut Steps<'_, G, R>) -> T,
        mut epilogue: impl FnMut(PipelineTile<'_, G>, T) -> R,
    ) {
        let (dense, partial_sums) = (self.dense(), PartialSums::<G>::new(self.raw.scratch));
        let limit = if T::MAY_SPLIT { const { Self::PLAN.chunk_steps } } else { None };
        let mut steps = Steps::new(ring, self.depths(), S::IS_RAGGED, arch::site());
        let (mut every_tile, mut received) = (AllTiles, work_ring.receive());
        let mut worked_out = every_tile.tour(&dense, T::MAY_SPLIT);
        // A single loop over assignments and their chunks of K needs fewer registers than two nested loops.
        let tile = TileIndex { matrix: 0, row: 0, col: 0, exists: false };
        let (mut work, mut left) = (Assignment { tile, from: 0, to: 0, parts: 0, rows: 0 }, 0);
        loop {
            let is_first = left == 0;
            if is_first {
                let Some(next) = (if S::IS_DENSE { worked_out.next() } else { received.next() }) else { break };
                (work, left) = (next, next.to - next.from);
            }
            let Assignment { tile, to, .. } = work;
            // If registers allow, work out the tile's position here, while its first stage is still loading.
            let early = |index: u32| if const { Self::HAS_REGISTERS_TO_SPARE } { arch::here(index) } else { index };
            let tile = TileIndex { matrix: early(tile.matrix), row: early(tile.row), col: early(tile.col), ..tile };
            let (matrix, row, col) = (tile.matrix as usize, tile.row as usize, tile.col as usize);
            let count = chunk_steps(tile, left, is_first, limit);
            left -= count;

            let extent = [self.raw.rows().saturating_sub(row * G::M), self.raw.cols().saturating_sub(col * G::N)];
            steps.start(count, to - left, extent, (!is_first).then_some(partial_sums));
            if const { S::IS_RAGGED && Self::PLAN.roles.uses_wgmma && Self::PLAN.roles.consumers > 128 } {
                steps.skip_if_below(work.rows);
            }
            if HAS_OWN_LOOP && !tile.exists {
                steps.by_ref().for_each(drop);
                continue;
            }
            let place = PipelineTile { matrix, row, col, consumers };
            let mut sum = main_loop(place, &mut steps);
            if HAS_OWN_LOOP {
                steps.by_ref().for_each(drop);
            }
            steps.chores.finish_store();
            if !tile.exists {
                continue;
            }
            if T::MAY_SPLIT {
                let ends_tile = left == 0 && work.parts > 0;
                let helpers = if ends_tile { work.parts - 1 } else { 0 };
                partial_sums.collect::<_, HAS_OWN_LOOP>(helpers, S::blocks_per_worker(&dense), !is_first, &mut sum);
                if !ends_tile {
                    partial_sums.send::<HAS_OWN_LOOP>(&mut sum, left > 0);
                    continue;
                }
                if HAS_OWN_LOOP {
                    // If no part multiplied anything, a sum of the tile's shape still gets the tile's extent.
                    sum.for_each_extents(&mut |own, shape| {
                        if shape[0] as usize == G::M && shape[1] as usize == G::N {
                            *own = own.or(Extents::both(Extent::within(shape, extent)));
                        }
                    });
                }
            }
            steps.chores.leftover = Some(epilogue(place, sum));
            // Reconverge. If a divergent branch led straight to the next tile, no loop could use uniform registers.
            arch::sync_warp();
        }
    }

    #[inline]
    fn depths(&self) -> Depths {
        let (mut depths, mut end) = (Depths::default(), 0);
        for product in 0..PRODUCTS {
            end += self.raw.steps[product];
            depths.ends[product] = end;
            depths.tails[product] = (self.raw.depth_of(product).wrapping_sub(1) % G::K) as u32 + 1;
        }
        depths
    }
}
