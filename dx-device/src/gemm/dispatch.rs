//! Turns the operands of a product into lines along K, and passes them to the algorithm for its instruction.

use super::decode::Dequantize;
use super::operand::{K, Lines, SharedOperand};
use super::operand_a::LeftOperand;
use super::padding::{self, Survey, Surveyed};
use super::wgmma::Wgmma;
use super::{fma, mma, packed};
use crate::arch;
use crate::arch::registers::{Registers, Vector};
use crate::fragment::accumulator::{Accumulator, slot_in_run};
use crate::fragment::partition::{InPasses, Partition, Tiled, Whole, require_threads};
use crate::numeric::convert::{convert, is_zero, scale_and_add, with_working_type};
use crate::view::access::Access;
use crate::view::extent::Extents;
use crate::view::transform::{Operand, Transform};
use core::marker::PhantomData;
use dx_core::{Descriptor, Element, ElementType, Unit};
use dx_layout::{TileLayout, Transposed};

pub(super) type StoredA<G> = <G as Descriptor>::StoredA;
pub(super) type StoredB<G> = <G as Descriptor>::StoredB;
pub(super) type LinesOfA<'a, G, A> = SharedOperand<
    'a,
    StoredA<G>,
    <A as Operand<StoredA<G>>>::Layout,
    <A as Operand<StoredA<G>>>::Load,
    <G as Descriptor>::A,
>;
pub(super) type LinesOfB<'a, G, B> = SharedOperand<
    'a,
    StoredB<G>,
    Transposed<<B as Operand<StoredB<G>>>::Layout>,
    <B as Operand<StoredB<G>>>::Load,
    <G as Descriptor>::B,
>;

#[inline]
pub(super) fn lines_of_a<G: Descriptor, A: Operand<G::StoredA>>(a: &A) -> LinesOfA<'_, G, A> {
    let (tile, load, _) = a.parts();
    SharedOperand { tile, load, compute: PhantomData }
}

#[inline]
pub(super) fn lines_of_b<G: Descriptor, B: Operand<G::StoredB>>(b: &B) -> LinesOfB<'_, G, B> {
    let (tile, load, _) = b.parts();
    SharedOperand { tile: tile.transposed(), load, compute: PhantomData }
}

#[track_caller]
#[inline]
pub(super) fn own_partition<S: Tiled>() -> Partition<S> {
    require_threads::<S::G>();
    arch::require_sm(S::G::SM, const { arch::features_of(S::G::SM) });
    arch::require_registers::<Partition<S>>();
    Partition::of_thread()
}

/// If `is_new`, the product may assume that `sum` is zero.
#[track_caller]
#[cfg_attr(target_os = "cuda", inline(always))]
pub(super) fn add_product<G: Descriptor, A: LeftOperand<G::StoredA>, B: Operand<G::StoredB>, R>(
    a: &A,
    b: &B,
    sum: &mut Accumulator<G>,
    is_new: bool,
    work: impl FnOnce() -> R,
) -> R {
    let (partition, b) = (own_partition::<Whole<G>>(), lines_of_b::<G, _>(b));
    let result = a.multiply(partition, &b, &mut sum.registers, is_new, work);
    // This comes after the product, so that a missing barrier is not reported as a fault of the padding.
    add_extents(partition, a, &b, sum);
    result
}

/// Updates the extent of `sum` after the product of `a` and `b` was added to it.
#[inline]
pub(super) fn add_extents<G: Descriptor, A: LeftOperand<G::StoredA>, B: Lines>(
    partition: Partition<Whole<G>>,
    a: &A,
    b: &B,
    sum: &mut Accumulator<G>,
) {
    let of_a = a.extents_as_a();
    sum.extents = sum.extents.of_sum(Extents::of_product(of_a, b.tile().extents()));
    // One thread can check a whole shared tile. If A is an accumulator, only the first warp's rows are checked.
    if const { arch::IS_EMULATED } && (partition.is_first() || (partition.warp == 0 && A::TILING.is_some())) {
        check_padding(of_a, &|k| a.survey::<G>(of_a, k), b);
    }
}

pub(super) fn check_padding<B: Lines>(of_a: Extents, survey_a: &dyn Fn(u32) -> Survey, b: &B) {
    if arch::checks_padding() {
        let of_b = b.tile().extents();
        let a = Surveyed { depth: of_a.traced.len[K], at: survey_a };
        let b = Surveyed { depth: of_b.traced.len[K], at: &|k| Survey::of_lines(b, of_b, k) };
        padding::check_depths(a, b, B::LAYOUT.cols() as u32);
    }
}

#[cfg_attr(target_os = "cuda", inline(always))]
pub(super) fn multiply<S: Tiled, A: Lines, B: Lines>(partition: Partition<S>, a: &A, b: &B, sum: &mut Registers) {
    multiply_while(partition, a, b, sum, false, || {});
}

#[cfg_attr(target_os = "cuda", inline(always))]
pub(super) fn multiply_while<S: Tiled, A: Lines, B: Lines, R>(
    partition: Partition<S>,
    a: &A,
    b: &B,
    sum: &mut Registers,
    is_new: bool,
    work: impl FnOnce() -> R,
) -> R {
    if const { A::Stored::PACKING.is_some() } {
        return packed::multiply_while(partition, (a, &Dequantize), b, sum, is_new, work);
    }
    if const { Wgmma::<S, A, B>::APPLIES } {
        return Wgmma::<S, A, B>::multiply_while(
            partition,
            (Wgmma::<S, A, B>::left(partition, a), false),
            b,
            sum,
            is_new,
            work,
        );
    }
    if partition.is_active() {
        if const { !A::Layout::RUNTIME_LD && !B::Layout::RUNTIME_LD } || (a.keeps_vectors() && b.keeps_vectors()) {
            // Two copies of the product, so that whole tiles run code with no tests for padding.
            if const { A::KEEPS_ZERO && B::KEEPS_ZERO } || a.needs_mask() || b.needs_mask() {
                multiply_from_registers::<S, A, B, true>(partition, a, b, sum);
            } else {
                multiply_from_registers::<S, A, B, true>(partition, &a.without_extent(), &b.without_extent(), sum);
            }
        } else {
            multiply_from_registers::<S, A, B, false>(partition, a, b, sum);
        }
        // Without this, LLVM delays the arithmetic until the sum is used, and keeps the operands live until then.
        pin_sum::<S>(sum);
    }
    work()
}

#[inline]
pub(super) fn pin_sum<S: Tiled>(sum: &mut Registers) {
    let (words, as_pairs) = const {
        let sum = <S::G as Descriptor>::C::TYPE;
        ((S::TILING.values() * sum.size()).div_ceil(4), sum.scalar.size() == 8)
    };
    arch::pin(&mut sum.0[..words], as_pairs);
}

#[cfg_attr(target_os = "cuda", inline(always))]
fn multiply_from_registers<S: Tiled, A: Lines, B: Lines, const VECTORS: bool>(
    partition: Partition<S>,
    a: &A,
    b: &B,
    sum: &mut Registers,
) {
    const fn working_type<G: Descriptor>() -> ElementType {
        ElementType::real(G::PLAN.general_instruction().types[2]).working_with(G::C::TYPE)
    }
    if const { matches!(S::G::PLAN.general_instruction().unit, Unit::MmaSync) } {
        mma::multiply::<S, A, B, VECTORS>(partition, a, b, sum);
    } else {
        with_working_type!(working_type::<S::G>(), W => fma::multiply::<S, W, A, B, VECTORS>(partition, a, b, sum));
    }
}

/// `C = alpha sum + beta C`, for one pass.
#[cfg_attr(target_os = "cuda", inline(always))]
pub(super) fn update<G: Descriptor, C>(
    partition: Partition<InPasses<G>>,
    alpha: G::C,
    sum: &Registers,
    beta: G::C,
    c: &C,
) where
    C: Operand<G::StoredC, Store: Transform<G::C>>,
{
    let ((tile, load, store), reads_c) = (c.parts(), !is_zero(beta));
    partition.for_each_run(&tile, |run, first| {
        // SAFETY: `for_each_run` yields only runs that the tile allows.
        let mut values = if reads_c { unsafe { tile.read(run) } } else { Vector::ZERO };
        for index in 0..run.length {
            let (at, extent) = (run.at.moved(run.axis, index), tile.carried());
            if const { !C::Load::KEEPS_ZERO || !<C::Store as Transform<G::C>>::KEEPS_ZERO }
                && extent.is_known(0)
                && !extent.contains(at.along(0), at.along(1))
            {
                values.set(index, G::StoredC::ZERO);
                continue;
            }
            let product = sum.get(slot_in_run(&InPasses::<G>::TILING, first, run.axis, index));
            let old = reads_c.then(|| convert(load.apply(values.get(index))));
            values.set::<G::StoredC>(index, convert(store.apply(scale_and_add(alpha, product, beta, old))));
        }
        // SAFETY: the tile allows this run, and shared tiles are writable.
        unsafe { tile.write(run, values) };
    });
}
