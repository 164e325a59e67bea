//! What a pipeline's main loop needs of the block GEMM: products that it can start and wait for separately.

use super::decode::Dequantize;
use super::dispatch::{
    LinesOfA, LinesOfB, StoredA, StoredB, add_extents, lines_of_a, lines_of_b, multiply, own_partition, pin_sum,
};
use super::wgmma::Wgmma;
use super::{packed, scaled};
use crate::arch;
use crate::fragment::accumulator::Accumulator;
use crate::fragment::partition::{Partition, Tiled, Whole};
use crate::view::shared::Shared;
use core::marker::PhantomData;
use dx_core::{Descriptor, Element, SuggestedA, SuggestedB};

#[inline]
pub(crate) fn pin<G: Descriptor>(sum: &mut Accumulator<G>) {
    pin_sum::<Whole<G>>(&mut sum.registers);
}

/// A copy that LLVM cannot optimise away, so that it splits each accumulator into registers independently.
#[inline]
pub(crate) fn copy_words<G: Descriptor>(from: &Accumulator<G>, to: &mut Accumulator<G>) {
    for index in 0..const { (Whole::<G>::TILING.values() * size_of::<G::C>()).div_ceil(4) } {
        let mut word = [from.registers.0[index]];
        arch::pin(&mut word, false);
        to.registers.0[index] = word[0];
    }
    to.extents = from.extents;
}

pub(crate) type TileA<'k, G> = Shared<'k, StoredA<G>, SuggestedA<G>>;
pub(crate) type TileB<'k, G> = Shared<'k, StoredB<G>, SuggestedB<G>>;

type OnSuggested<'k, G> = Wgmma<Whole<G>, LinesOfA<'k, G, TileA<'k, G>>, LinesOfB<'k, G, TileB<'k, G>>>;

/// The product of tiles with the suggested layouts. Faults are reported at the line of the caller's `arch::enter`.
pub(crate) struct Suggested<G>(PhantomData<G>);

impl<G: Descriptor> Suggested<G> {
    pub const IS_ASYNC: bool = OnSuggested::<G>::IS_ASYNC;

    #[cfg_attr(target_os = "cuda", inline(always))]
    pub fn execute(a: TileA<G>, b: TileB<G>, sum: &mut Accumulator<G>) {
        multiply(own_partition::<Whole<G>>(), &lines_of_a::<G, _>(&a), &lines_of_b::<G, _>(&b), &mut sum.registers);
    }

    /// See [`scaled::multiply`].
    #[cfg_attr(target_os = "cuda", inline(always))]
    pub fn execute_scaled(
        a: TileA<G>,
        b: TileB<G>,
        scales: u32,
        sum: &mut Accumulator<G>,
        meanwhile: impl FnMut([bool; 2]),
    ) {
        let (a, b) = (lines_of_a::<G, _>(&a), lines_of_b::<G, _>(&b));
        scaled::multiply(own_partition::<Whole<G>>(), (&a, &b), scales, &mut sum.registers, meanwhile);
    }

    /// Updates the extent of `sum` for tiles of a ring, which carry their extents and have already arrived.
    #[inline]
    pub fn add_extents(a: TileA<G>, b: TileB<G>, sum: &mut Accumulator<G>) {
        add_extents(Partition::of_thread(), &a, &lines_of_b::<G, _>(&b), sum);
    }

    /// See [`Wgmma::start`].
    #[cfg_attr(target_os = "cuda", inline(always))]
    pub fn start(a: TileA<G>, b: TileB<G>, sum: &mut Accumulator<G>) {
        let partition = own_partition::<Whole<G>>();
        if partition.is_active() {
            let (a, b) = (lines_of_a::<G, _>(&a), lines_of_b::<G, _>(&b));
            if const { G::StoredA::PACKING.is_some() } {
                return packed::start(partition, (&a, &Dequantize, None), &b, &mut sum.registers, false);
            }
            OnSuggested::<G>::start(partition, OnSuggested::<G>::left(partition, &a), &b, &mut sum.registers, false);
        }
    }
}
