//! What the consumers do with the stages of a tile: the library's loop of products, or a loop of the kernel's own.

use super::consumers::Consumers;
use super::epilogue::Leftover;
use super::ping_pong::PingPong;
use super::ring::{Filled, Reader, RingLayout};
use super::split_k::PartialSums;
use super::stage::{Stage, StageOf};
use crate::arch;
use crate::fragment::accumulator::{Accumulator, AccumulatorOf};
use crate::fragment::partition::{Partition, Whole};
use crate::gemm::{self, Gemm, TileA, TileB};
use crate::view::extent::{Extent, Extents};
use core::ops::Range;
use dx_core::{Descriptor, Element};

/// The steps that follow a prefetch for the epilogue. They hide its latency, and are too few to evict it from L2 again.
const PREFETCH_STEPS: u32 = 3;

/// Implemented only for [`StageOf<G>`]. A trait bound gives a better error message than a mismatch of types.
#[diagnostic::on_unimplemented(
    message = "the ring holds `{Self}`, not the operands of `{G}`: make it a ring of `StageOf` that description"
)]
pub trait OperandsOf<G>: Stage {}

impl<G: Descriptor, F> OperandsOf<G> for StageOf<G, F> where Self: Stage {}

impl<S: Stage> Reader<'_, S> {
    /// Pops the next `steps` stages, and adds the product of each one's A and B to `sum`. All consumers make the same
    /// call. With wgmma, each product starts before the previous one has finished.
    #[track_caller]
    #[cfg_attr(target_os = "cuda", inline(always))]
    pub fn accumulate<G: Descriptor>(&mut self, steps: usize, sum: &mut impl AccumulatorOf<G>)
    where
        S: OperandsOf<G>,
    {
        const { gemm::check_unscaled::<G>() };
        let _site = arch::enter();
        self.add_products(steps.min(u32::MAX as usize) as u32, sum.as_own(), |_| {});
    }

    /// The stages must be `StageOf<G>`. `meanwhile(left)` runs in each step, with the number of steps that follow it.
    #[cfg_attr(target_os = "cuda", inline(always))]
    fn add_products<G: Descriptor>(&mut self, steps: u32, sum: &mut Accumulator<G>, meanwhile: impl FnMut(u32)) {
        if const { G::DESCRIPTION.scale_tile().is_some() } {
            self.add_scaled(steps, sum, meanwhile);
        } else if const { gemm::Suggested::<G>::IS_ASYNC && size_of::<G::C>() == 2 } {
            // Use a copy. If other code reads the 16-bit halves of `sum`, LLVM splits its words in this loop too, and
            // that serialises the wgmmas.
            let mut words = G::accumulator();
            gemm::copy_words(sum, &mut words);
            self.add_in_place(steps, &mut words, meanwhile);
            gemm::copy_words(&words, sum);
        } else {
            self.add_in_place(steps, sum, meanwhile);
        }
    }

    /// A warp must wait for each wgmma before it scales the result, so the loop does its other work during those waits.
    #[inline]
    fn add_scaled<G: Descriptor>(&mut self, steps: u32, sum: &mut Accumulator<G>, mut meanwhile: impl FnMut(u32)) {
        let (peers, mut left) = (self.layout().peers, arch::opaque(steps));
        gemm::pin(sum);
        if left == 0 {
            return;
        }
        let mut next = self.take();
        while left > 0 {
            arch::keep_rolled();
            let stage = next;
            // SAFETY: the stage is full, and is released only after its product.
            let (a, b) = unsafe { StageOf::<G>::tiles(stage.address, stage.extents) };
            if stage.extents.is_some() {
                gemm::Suggested::<G>::add_extents(a, b, sum);
            }
            left -= 1;
            gemm::Suggested::<G>::execute_scaled(a, b, stage.scales, sum, |[is_first, is_last]| {
                if is_first {
                    meanwhile(left);
                }
                if is_last && left > 0 {
                    next = self.take();
                }
            });
            peers.release(stage.empty);
        }
    }

    #[inline]
    fn add_in_place<G: Descriptor>(&mut self, steps: u32, sum: &mut Accumulator<G>, mut meanwhile: impl FnMut(u32)) {
        let RingLayout { depth, peers, .. } = self.layout();
        let overlaps = const { gemm::Suggested::<G>::IS_ASYNC } && depth > 1;
        let (mut left, mut last) = (arch::opaque(steps), None);
        gemm::pin(sum);
        while left > 0 {
            arch::keep_rolled();
            let stage = self.take();
            // SAFETY: the stage is full, and is released only after the wait for its product.
            let (a, b) = unsafe { StageOf::<G>::tiles(stage.address, stage.extents) };
            if stage.extents.is_some() {
                gemm::Suggested::<G>::add_extents(a, b, sum);
            }
            if const { gemm::Suggested::<G>::IS_ASYNC } && overlaps {
                gemm::Suggested::<G>::start(a, b, sum);
                arch::wgmma_wait::<1>();
                if let Some(earlier) = last.replace(stage.empty) {
                    peers.release(earlier);
                }
            } else {
                gemm::Suggested::<G>::execute(a, b, sum);
                peers.release(stage.empty);
            }
            left -= 1;
            meanwhile(left);
        }
        if overlaps {
            arch::wgmma_wait::<0>();
            gemm::pin(sum);
        }
        if let Some(last) = last {
            peers.release(last);
        }
    }
}

/// Background work that the consumers do every few steps: the pending store, and the prefetch of a partial sum.
pub(super) struct Chores<G, R> {
    /// What the previous tile's epilogue returned.
    pub leftover: Option<R>,
    /// Whether the main loop may store tiles too, through the same staging buffers.
    shares_staging: bool,
    /// The partial sum that the block has stored for an earlier chunk of this tile's K.
    set_aside: Option<PartialSums<G>>,
    pause: u32,
    until_next: u32,
}

impl<G: Descriptor, R: Leftover> Chores<G, R> {
    /// Only the library's loop passes `left`, the steps that follow, as other loops may lack the registers to prefetch.
    #[inline]
    fn after_step(&mut self, left: Option<u32>) {
        self.until_next -= 1;
        if self.until_next == 0 {
            self.until_next = self.pause;
            self.separate_stores();
            if let Some(leftover) = &mut self.leftover {
                R::advance(leftover);
            }
            self.separate_stores();
            if let Some(sums) = self.set_aside.filter(|_| matches!(left, Some(4..8))) {
                sums.prefetch_own();
            }
        }
    }

    /// Stores all that is left of the previous tile.
    #[inline]
    pub fn finish_store(&mut self) {
        self.separate_stores();
        self.leftover = None;
    }

    /// A store does not wait for the latest group, which it takes to use the other staging buffer. That fails if two
    /// stores interleave, so this puts an empty group between their pieces.
    #[inline]
    fn separate_stores(&self) {
        if self.shares_staging {
            arch::commit_stores();
        }
    }
}

/// For each of up to three summed products, the step at which it ends, and the length along K of its last step.
#[derive(Clone, Copy, Default)]
pub(super) struct Depths {
    pub ends: [u32; 3],
    pub tails: [u32; 3],
}

/// The steps along K that a main loop computes for one tile. As an iterator, it waits until each [`Step`] has arrived.
///
/// All consumers must take the same steps. Steps that the loop does not take are skipped. Between steps, the pipeline
/// continues the store that the previous epilogue returned. [`OpenPipeline::run_with`](super::OpenPipeline::run_with)
/// has an example.
pub struct Steps<'k, G: Descriptor, R> {
    reader: Reader<'k, StageOf<G>>,
    ping_pong: PingPong,
    pub(super) chores: Chores<G, R>,
    depths: Depths,
    /// The rows and columns of the tile that lie inside C.
    extent: [usize; 2],
    /// The index of the next step. It is a `usize`, so that addresses computed from it need no widening in the loop.
    index: usize,
    left: u32,
    site: arch::Site,
}

/// One step of a main loop: a tile of A and one of B. Dropping it lets the producer fill their stage again.
pub struct Step<'k, G: Descriptor> {
    /// Its index along K: the tiles start at `index * G::K`. In a sum of products, the count runs across all of them.
    pub index: usize,
    stage: Filled<'k, StageOf<G>>,
    /// How much of the step's M, N and K lies inside the operands.
    extent: [usize; 3],
}

impl<G: Descriptor> Step<'_, G> {
    /// Returns the tiles of A and B, ready for a product. Each carries its extent: the part that lies inside its
    /// matrix.
    #[inline]
    pub fn tiles(&self) -> (TileA<'_, G>, TileB<'_, G>) {
        let ((a, b), [m, n, k]) = (self.stage.tiles(), self.extent);
        let a = if const { G::StoredA::PACKING.is_some() } { a.with_rows_of_codes(m) } else { a.with_extent(m, k) };
        (a, b.with_extent(k, n))
    }
}

impl<G: Descriptor, R: Leftover> Steps<'_, G, R> {
    const PLAYS_PING_PONG: bool = gemm::Suggested::<G>::IS_ASYNC && G::DESCRIPTION.scale_tile().is_none();

    #[inline]
    pub(super) fn new(ring: RingLayout, depths: Depths, is_grouped: bool, site: arch::Site) -> Self {
        let shares_staging = ring.has_own_loop && const { Consumers::<G>::ROLES.staging_bytes > 0 };
        Self {
            reader: Reader::new(ring),
            ping_pong: PingPong::new(ring, is_grouped),
            chores: Chores { leftover: None, shares_staging, set_aside: None, pause: 1, until_next: 1 },
            depths,
            extent: [0; 2],
            index: 0,
            left: 0,
            site,
        }
    }

    /// Starts a tile with this extent. The next `count` stages hold its steps `end - count..end`.
    #[inline]
    pub(super) fn start(&mut self, count: u32, end: u32, extent: [usize; 2], set_aside: Option<PartialSums<G>>) {
        (self.left, self.index, self.extent) = (count, (end - count) as usize, extent);
        self.chores.set_aside = set_aside;
        // Storing the previous tile's pieces all at once would delay the loads.
        (self.chores.pause, self.chores.until_next) = ((count / 4).clamp(1, 4), 1);
    }

    /// Releases the stages unused if the warpgroup owns none of the tile's first `rows` rows. That leaves the other
    /// warpgroups more time on the tensor cores.
    #[inline]
    pub(super) fn skip_if_below(&mut self, rows: u32) {
        let mut first_warp = Partition::<Whole<G>>::of_thread();
        first_warp.warp = arch::uniform_warp_index() / 4 * 4;
        let steps = self.left;
        while self.left > 0 && first_warp.warp_origin()[0] >= rows {
            arch::keep_rolled();
            let stage = self.reader.take();
            self.reader.layout().peers.release(stage.empty);
            self.left -= 1;
            if const { Self::PLAYS_PING_PONG } {
                self.ping_pong.after_step(steps, self.left);
            }
        }
    }

    /// Returns the indices of the remaining steps.
    #[inline]
    pub fn indices(&self) -> Range<usize> {
        self.index..self.index + self.left as usize
    }

    /// Adds the products of all remaining steps to `sum`, by the library's main loop. All consumers must call it.
    #[track_caller]
    #[cfg_attr(target_os = "cuda", inline(always))]
    pub fn accumulate(&mut self, sum: &mut impl AccumulatorOf<G>) {
        let (_site, sum) = (arch::enter(), sum.as_own());
        self.add_products(sum, || {});
        sum.extents = sum.extents.of_sum(Extents::both(Extent::within(Accumulator::<G>::SHAPE, self.extent)));
    }

    /// Calls `prefetch` a few steps before the end, except with wgmma, whose products it would serialise.
    #[cfg_attr(target_os = "cuda", inline(always))]
    pub(super) fn add_products(&mut self, sum: &mut Accumulator<G>, mut prefetch: impl FnMut()) {
        let Self { reader, ping_pong, chores, index, left, .. } = self;
        let steps = core::mem::take(left);
        *index += steps as usize;
        reader.add_products(steps, sum, |left| {
            if const { Self::PLAYS_PING_PONG } {
                ping_pong.after_step(steps, left);
            }
            chores.after_step(Some(left));
            if const { !gemm::Suggested::<G>::IS_ASYNC } && left == PREFETCH_STEPS.min(steps - 1) {
                prefetch();
            }
        });
    }
}

impl<'k, G: Descriptor, R: Leftover> Iterator for Steps<'k, G, R> {
    type Item = Step<'k, G>;

    #[inline]
    fn next(&mut self) -> Option<Step<'k, G>> {
        let (_site, index) = (arch::enter_at(self.site), self.index);
        self.left = self.left.checked_sub(1)?;
        self.index += 1;
        arch::keep_rolled();
        self.chores.after_step(None);
        let mut depth = G::K as u32;
        // Go backwards, so that a product with no steps does not override the previous one, which has the same end.
        for product in (0..3).rev() {
            depth = if index as u32 + 1 == self.depths.ends[product] { self.depths.tails[product] } else { depth };
        }
        let extent = [self.extent[0], self.extent[1], depth as usize];
        Some(Step {
            index,
            stage: self.reader.pop_at(self.site, const { Consumers::<G>::ROLES.may_multicast() }),
            extent,
        })
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left as usize, Some(self.left as usize))
    }
}
