//! The A of a product: a tile in shared memory, or an accumulator that never leaves its registers.

use super::dispatch::{LinesOfA, lines_of_a, multiply_while, pin_sum};
use super::mma::{self, Fragment};
use super::operand::Lines;
use super::packed;
use super::padding::Survey;
use super::suggested::TileA;
use super::wgmma::Wgmma;
use crate::arch::registers::{Registers, Vector, reinterpret};
use crate::arch::{self, Chosen, Left, Shuffle};
use crate::fragment::accumulator::Accumulator;
use crate::fragment::partition::{Partition, Tiled, Whole};
use crate::numeric::convert::cast;
use crate::sealed::Sealed;
use crate::view::access::Access;
use crate::view::extent::Extents;
use crate::view::shared::Shared;
use crate::view::transform::{Transform, Transformed};
use dx_core::{Descriptor, Element, Instruction, Tiling, Unit, f16};
use dx_layout::{Layout, TileLayout, refusal};

/// What [`Gemm::execute`](crate::Gemm::execute) takes as A: an [`Operand`](crate::Operand) in shared memory, or an
/// `&Accumulator` in registers. A packed tile may also be [`Decoded`](crate::Decoded) by a closure.
///
/// An accumulator is converted to the precision of A, and its columns beyond its extent count as zero. Both
/// descriptions then need tensor cores, real numbers, the same M, the same threads and
/// [`WholeRows`](dx_core::WholeRows). The second product's K must equal the first one's N and be a multiple of 8.
/// Anything else is a compile error.
#[diagnostic::on_unimplemented(
    message = "the description stores this operand as `{T}`, but it is a `{Self}`: pass a `Shared` of `{T}`, or add `Storage<..>`"
)]
pub trait LeftOperand<T: Element>: Sealed {
    #[doc(hidden)]
    const LAYOUT: Layout;
    /// The partition among threads, if A is an accumulator.
    #[doc(hidden)]
    const TILING: Option<Tiling>;
    #[doc(hidden)]
    fn instruction<G: Descriptor<StoredA = T>, B: Lines>() -> Instruction;
    #[doc(hidden)]
    fn extents_as_a(&self) -> Extents;
    /// Surveys column `k` of a tile, or the thread's part of column `k` of an accumulator.
    #[doc(hidden)]
    fn survey<G: Descriptor<StoredA = T>>(&self, extents: Extents, k: u32) -> Survey;
    /// If `is_new`, the product may assume that `sum` is zero.
    #[doc(hidden)]
    fn multiply<G: Descriptor<StoredA = T>, B: Lines, R>(
        &self,
        partition: Partition<Whole<G>>,
        b: &B,
        sum: &mut Registers,
        is_new: bool,
        work: impl FnOnce() -> R,
    ) -> R;
}

macro_rules! in_shared_memory {
    ([$($generics:tt)*] $type:ty, $is_as_stored:expr) => {
        impl<T: Element, L: TileLayout, $($generics)*> LeftOperand<T> for $type {
            const LAYOUT: Layout = {
                assert!($is_as_stored || T::PACKING.is_none(), "`on_load` cannot reach packed codes: use `decode_with`");
                packed::check_layout(T::PACKING, &L::LAYOUT, L::RUNTIME_LD);
                L::LAYOUT
            };
            const TILING: Option<Tiling> = None;

            #[inline]
            fn instruction<G: Descriptor<StoredA = T>, B: Lines>() -> Instruction {
                Wgmma::<Whole<G>, LinesOfA<G, Self>, B>::INSTRUCTION
            }

            #[inline]
            fn extents_as_a(&self) -> Extents {
                let tile = crate::view::transform::Operand::parts(self).0;
                match const { T::PACKING } {
                    Some(packing) => tile.extents_of_codes(packing),
                    None => tile.extents(),
                }
            }

            fn survey<G: Descriptor<StoredA = T>>(&self, extents: Extents, k: u32) -> Survey {
                Survey::of_lines(&lines_of_a::<G, _>(self), extents, k)
            }

            #[cfg_attr(target_os = "cuda", inline(always))]
            fn multiply<G: Descriptor<StoredA = T>, B: Lines, R>(
                &self,
                partition: Partition<Whole<G>>,
                b: &B,
                sum: &mut Registers,
                is_new: bool,
                work: impl FnOnce() -> R,
            ) -> R {
                multiply_while(partition, &lines_of_a::<G, _>(self), b, sum, is_new, work)
            }
        }
    };
}
in_shared_memory!([] Shared<'_, T, L>, true);
in_shared_memory!([Load: Transform<T>, Store] Transformed<Shared<'_, T, L>, Load, Store>, Load::IS_IDENTITY);

/// Refuses an accumulator whose threads hold other rows than `G` needs.
pub const fn check_rows<G: Descriptor>(tiling: Option<Tiling>) {
    let (Some(Tiling([rows, cols])), Tiling([needed, across])) = (tiling, Whole::<G>::TILING) else { return };
    if rows.value_step != 8
        || matches!(G::PLAN.general_instruction().unit, Unit::Fma)
        || G::A::TYPE.complex
        || G::K % 8 != 0
    {
        panic!(
            "an accumulator is an operand only between real products on tensor cores, with K a multiple of 8: store it to a shared tile"
        );
    }
    if cols.warps * across.warps > 1 || rows.warps != needed.warps {
        refusal!(
            Invalid,
            "the accumulator lies on {} x {} warps and the product on {} x {}: give both descriptions WholeRows and one BlockDim",
            rows.warps as usize, cols.warps as usize, needed.warps as usize, across.warps as usize
        )
        .panic();
    }
}

/// The instruction is chosen as if A were a shared tile with the suggested layout.
type Chained<'a, G, B> = Wgmma<Whole<G>, LinesOfA<'a, G, TileA<'a, G>>, B>;

impl<H, U> Sealed for &Accumulator<H, U> {}

impl<T: Element, H: Descriptor, U: Element> LeftOperand<T> for &Accumulator<H, U> {
    const LAYOUT: Layout = Layout::row_major(H::M, H::N);
    const TILING: Option<Tiling> = Some(Whole::<H>::TILING);

    #[inline]
    fn instruction<G: Descriptor<StoredA = T>, B: Lines>() -> Instruction {
        Chained::<G, B>::INSTRUCTION
    }

    #[inline]
    fn extents_as_a(&self) -> Extents {
        self.extents
    }

    fn survey<G: Descriptor<StoredA = T>>(&self, Extents { carried, traced }: Extents, k: u32) -> Survey {
        let mut survey = Survey::default();
        Partition::<Whole<H>>::of_thread().for_each_owned(|slot, row, col| {
            if col as u32 == k && k < carried.len[1] && (row as u32) < traced.len[0] {
                // A softmax can spread a NaN into the columns that it has masked, so a NaN does not count as data.
                let value = cast::<U, G::A>(self.registers.get(slot));
                survey.add(value, traced.is_known(1) && !cast::<_, f64>(value).is_nan());
            }
        });
        survey
    }

    #[cfg_attr(target_os = "cuda", inline(always))]
    fn multiply<G: Descriptor<StoredA = T>, B: Lines, R>(
        &self,
        partition: Partition<Whole<G>>,
        b: &B,
        sum: &mut Registers,
        is_new: bool,
        work: impl FnOnce() -> R,
    ) -> R {
        let (mut a, size) = (self.convert::<G::A>(), const { Chained::<G, B>::INSTRUCTION.types[0].size() });
        // Only columns need clearing: padding rows of A affect only padding rows of the result.
        a.clear_beyond([H::M as u32, self.extents.carried.len[1]]);
        let register = |row, chunk| register(&a, partition.lane, size, row, chunk);
        if const { !Chained::<G, B>::APPLIES } {
            if partition.is_active() {
                let fragment = |row, chunk| -> Fragment { [[register(row, chunk), 0], [register(row, chunk + 1), 0]] };
                mma::multiply_held::<Whole<G>, B>(
                    partition,
                    |band, chunk| [fragment(2 * band, chunk), fragment(2 * band + 1, chunk)],
                    b,
                    sum,
                );
                pin_sum::<Whole<G>>(sum);
            }
            return work();
        }
        // wgmma may read its registers at any time until the wait, so all of A must be ready before it starts.
        let (chunks, rows, mut held) =
            ((G::K * size / 16) as u32, Whole::<G>::TILING.0[0].count, const { Registers::ZERO });
        for word in 0..rows * chunks {
            held.set(word, register(word / (2 * chunks) * 2 + word % 2, word / 2 % chunks) as u32);
        }
        arch::pin(&mut held.0[..(rows * chunks) as usize], false);
        let left = |band: u32, [_, k]: [u32; 2]| {
            let first = (2 * (band * chunks + k * size as u32 / 16)) as usize;
            Left::Registers([held.0[first], held.0[first + 1], held.0[first + 2], held.0[first + 3]])
        };
        Chained::<G, B>::multiply_while(partition, (left, true), b, sum, is_new, work)
    }
}

/// Returns a lane's fragment for one row and one chunk of K, for an instruction whose elements have `size` bytes. The
/// lane owns two adjacent columns of every eight. For 16-bit types those are the columns it needs, with no shuffle.
#[inline]
fn register<H: Descriptor, T: Element>(a: &Accumulator<H, T>, lane: u32, size: usize, row: u32, chunk: u32) -> u64 {
    let (slot, exists) =
        (|block: u32| Whole::<H>::TILING.slot(row, 2 * block), |block: u32| 8 * (block as usize) < H::N);
    let value =
        |block: u32, index: u32| if exists(block) { a.registers.get::<T>(slot(block) + index) } else { T::ZERO };
    let (first_of_four, place) = (lane & !3, lane % 4);
    match size {
        2 if !exists(chunk) => 0,
        2 if size_of::<T>() == 2 => a.registers.get::<u32>(slot(chunk) / 2).into(),
        2 => {
            let mut pair = Vector::of::<f16>(cast(value(chunk, 0)));
            pair.set::<f16>(1, cast(value(chunk, 1)));
            pair.get::<u32>(0).into()
        }
        1 => {
            let pair = |block| reinterpret::<T, u32>(value(block, 0)) | reinterpret::<T, u32>(value(block, 1)) << 8;
            let offered = pair(2 * chunk) | pair(2 * chunk + 1) << 16;
            let half = |from| {
                arch::shuffle(Shuffle::Index, offered, first_of_four + place % 2 * 2 + from) >> (place / 2 * 16)
                    & 0xffff
            };
            (half(0) | half(1) << 16).into()
        }
        _ => {
            let fetch = |index| {
                arch::exchange(Shuffle::Index, value(chunk / 2, index), first_of_four + chunk % 2 * 2 + place / 2)
            };
            let (even, odd) = (fetch(0), fetch(1));
            reinterpret(core::hint::select_unpredictable(place % 2 == 0, even, odd))
        }
    }
}
