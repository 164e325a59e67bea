//! A pipeline's producer: it walks the block's tour, and fills a stage with A and B for each step.

use super::consumers::Consumers;
use super::fill::{Audience, Fill, Multicast};
use super::mapped::Source;
use super::parameter::RawPipeline;
use super::ring::{RingLayout, Writer};
use super::scales::ScaleSupply;
use super::scheduler::Work;
use super::stage::{Slot, SlotA, Stage, StageOf};
use super::tour::{Assignment, Dense, Tiles};
use super::work_ring::WorkRing;
use crate::arch;
use crate::view::form::Form;
use crate::view::shared::Shared;
use dx_core::{Descriptor, Element, SuggestedA, SuggestedB, TileIndex};
use dx_layout::TileLayout;

const PACKED_PREFETCH_STEPS: u32 = 4;

/// Where the tiles of one operand come from.
pub trait Supply<T: Element, L: TileLayout, F: Form> {
    /// Whether these are the unchanged tiles of the host's matrix.
    const IS_FETCHED: bool = false;
    /// Whether the kernel's own closure supplies them.
    const IS_OWN: bool = false;
    type Fill: Fill<Slot<T, L, F>>;

    /// `fetched` is the host's tile for this `work` and `step`.
    fn fill(&self, fetched: Multicast<'static, T, L, F>, work: Work, step: usize) -> Self::Fill;
}

/// Supplies the tiles of the host's matrix.
pub struct Fetched;

impl<T: Element, L: TileLayout, F: Form> Supply<T, L, F> for Fetched {
    const IS_FETCHED: bool = true;
    type Fill = Multicast<'static, T, L, F>;

    #[inline]
    fn fill(&self, fetched: Self::Fill, _: Work, _: usize) -> Self::Fill {
        fetched
    }
}

/// Supplies the tiles that the kernel's closure returns, clipped to the host's shape if the fill allows that.
pub struct Supplied<C>(pub(super) C);

impl<T: Element, L: TileLayout, F: Form, C, R> Supply<T, L, F> for Supplied<C>
where
    C: Fn(Work, usize) -> R,
    R: Fill<Slot<T, L, F>>,
{
    const IS_OWN: bool = true;
    type Fill = R;

    #[inline]
    fn fill(&self, Multicast { tile, .. }: Multicast<'static, T, L, F>, work: Work, step: usize) -> R {
        let shape = Shared::<T, L>::SHAPE;
        let left = |axis: usize, length: usize| {
            length.saturating_sub(tile.index[axis] * shape[axis] as usize).min(shape[axis] as usize) as u32
        };
        (self.0)(work, step).within([left(0, tile.source.rows()), left(1, tile.source.cols())])
    }
}

type SourceA<G, F> = Source<'static, <G as Descriptor>::StoredA, SuggestedA<G>, F>;
type SourceB<G, F> = Source<'static, <G as Descriptor>::StoredB, SuggestedB<G>, F>;
type FetchedA<G, F> = Multicast<'static, <G as Descriptor>::StoredA, SuggestedA<G>, F>;
type FetchedB<G, F> = Multicast<'static, <G as Descriptor>::StoredB, SuggestedB<G>, F>;

pub(super) struct Producer<'p, G: Descriptor, const PRODUCTS: usize, F: Form, S> {
    pub raw: &'p RawPipeline<G::StoredA, G::StoredB, PRODUCTS, F>,
    pub dense: &'p Dense,
    pub tiles: &'p mut S,
    pub may_split: bool,
    pub ring: RingLayout,
    pub work_ring: WorkRing,
}

impl<G: Descriptor, const PRODUCTS: usize, F: Form, S: Tiles> Producer<'_, G, PRODUCTS, F, S> {
    /// Runs the producer on all of its threads.
    #[cfg_attr(target_os = "cuda", inline(always))]
    pub fn run_together<A, B, C>(mut self, a: &A, b: &B, scales: &C)
    where
        A: Supply<G::StoredA, SuggestedA<G>, F>,
        B: Supply<G::StoredB, SuggestedB<G>, F>,
        C: ScaleSupply<G>,
    {
        // The host uses clusters only if TMA can fetch all operands, and a plain product then takes `run_alone`.
        let audiences =
            if A::IS_FETCHED && B::IS_FETCHED && !C::EXIST { [Audience::ALONE; 2] } else { self.audiences() };
        let (mut writer, [rows, cols]) = (Writer::<StageOf<G, F>>::new(self.ring), self.dense.order.tiles());
        arch::wait_for_last_grid();
        self.for_each_step(
            audiences,
            || true,
            |tile, step, of_a, of_b| {
                if !writer.takes_turn() {
                    return;
                }
                // A cluster may overhang the matrix. Clamp the tile, so that closures only see tiles that exist.
                let work = Work::of(TileIndex { row: tile.row.min(rows - 1), col: tile.col.min(cols - 1), ..tile });
                // SAFETY: the writer passes the address of an empty stage's scales.
                let copy_scales =
                    C::EXIST.then_some(|address, team| unsafe { scales.copy(work, step as usize, address, team) });
                writer.fill_scaled((a.fill(of_a, work, step as usize), b.fill(of_b, work, step as usize)), copy_scales);
            },
        );
        writer.drain();
    }

    /// Runs the producer with one thread issuing all loads. TMA must be able to fetch every operand.
    #[cfg_attr(target_os = "cuda", inline(always))]
    pub fn run_alone(mut self) {
        let mut writer = Writer::<StageOf<G, F>>::new(self.ring);
        if !arch::uniform_warp_index().is_multiple_of(4) || (S::IS_DENSE && !arch::elect()) {
            return;
        }
        let is_elected = || S::IS_DENSE || arch::elect();
        if S::IS_DENSE {
            self.prefetch();
        }
        let mut is_first = true;
        self.for_each_step(self.audiences(), is_elected, |_, _, a, b| {
            let bytes = FetchedA::<G, F>::BULK_BYTES + FetchedB::<G, F>::BULK_BYTES;
            // SAFETY: the stage is empty in all blocks, and the host made the maps for these audiences.
            writer.fill_alone(bytes, |address, barrier| unsafe {
                if core::mem::take(&mut is_first) {
                    arch::wait_for_last_grid();
                }
                a.fetch(address, barrier);
                b.fetch(address + SlotA::<G, F>::BYTES as u32, barrier);
            });
        });
        if is_elected() {
            writer.drain();
        }
    }

    /// Prefetches the first step into L2 while the previous kernel ends. That is safe even if that kernel still writes
    /// the operands. More steps would delay the first loads, which queue behind the prefetches. Packed weights are the
    /// exception: decoding them is slower than loading them, so a deeper prefetch lets the loads stay ahead.
    #[cfg_attr(target_os = "cuda", inline(always))]
    fn prefetch(&mut self) {
        let [of_a, of_b] = self.audiences();
        let first = self.tiles.tour(self.dense, self.may_split).next();
        let Some(Assignment { tile, from, to, .. }) = first.filter(|work| work.from < work.to) else { return };
        let (a, b) = Self::sources(self.raw, 0, tile);
        // SAFETY: only `run_alone` calls this, so every operand has a tensor map.
        unsafe {
            Multicast { tile: a.tile(tile.row as usize, from as usize), audience: of_a }.prefetch();
            Multicast { tile: b.tile(from as usize, tile.col as usize), audience: of_b }.prefetch();
            if const { G::StoredA::PACKING.is_some() } {
                for step in from + 1..to.min(from + PACKED_PREFETCH_STEPS) {
                    Multicast { tile: a.tile(tile.row as usize, step as usize), audience: of_a }.prefetch();
                }
            }
        }
    }

    #[inline]
    fn sources(
        raw: &RawPipeline<G::StoredA, G::StoredB, PRODUCTS, F>,
        product: usize,
        tile: TileIndex,
    ) -> (SourceA<G, F>, SourceB<G, F>) {
        // SAFETY: a tour names only matrices of these batches, whose maps have the boxes of these layouts.
        unsafe {
            (
                Source::new(raw.a[product].at_unchecked(tile.matrix)),
                Source::new(raw.b[product].at_unchecked(tile.matrix)),
            )
        }
    }

    /// A tile of A is multicast to a row of the cluster's blocks, and a tile of B to a column.
    #[inline]
    fn audiences(&self) -> [Audience; 2] {
        if const { !Consumers::<G>::ROLES.may_multicast() } {
            return [Audience::ALONE; 2];
        }
        let ([down, across], [row, col]) =
            (self.dense.order.cluster(), self.dense.order.member(arch::block_index()[0]));
        let in_first_row = (0..4).map(|col| u32::from(col < across) << (col * down % 16)).sum::<u32>();
        let members = |mask: u32| S::KEEPS_CLUSTERS.then_some(mask as u16);
        [
            Audience { bits: across / 2, own: col, members: members(in_first_row << row) },
            Audience { bits: down / 2, own: row, members: members(((1 << down) - 1) << (col * down)) },
        ]
    }

    /// All calling threads walk the tour, but only those for which `take_part()` is true call `visit` for each step.
    #[cfg_attr(target_os = "cuda", inline(always))]
    fn for_each_step(
        &mut self,
        [of_a, of_b]: [Audience; 2],
        take_part: impl Fn() -> bool,
        mut visit: impl FnMut(TileIndex, u32, FetchedA<G, F>, FetchedB<G, F>),
    ) {
        let steps = &self.raw.steps;
        for work in self.work_ring.send(self.tiles, self.dense, self.may_split) {
            if !take_part() {
                continue;
            }
            let (tile, mut before) = (work.tile, 0);
            for product in 0..PRODUCTS {
                let (a, b) = Self::sources(self.raw, product, tile);
                for step in work.from.saturating_sub(before)..work.to.saturating_sub(before).min(steps[product]) {
                    arch::keep_rolled();
                    let a = Multicast { tile: a.tile(tile.row as usize, step as usize), audience: of_a };
                    let b = Multicast { tile: b.tile(step as usize, tile.col as usize), audience: of_b };
                    visit(tile, before + step, a, b);
                }
                before += steps[product];
            }
        }
    }
}
