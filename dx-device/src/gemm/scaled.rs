//! The product of fp8 operands with block scales: each step's partial sum is scaled as it is added.

use super::dispatch::{multiply as multiply_unscaled, pin_sum};
use super::operand::Lines;
use super::wgmma::Wgmma;
use crate::arch::registers::Registers;
use crate::arch::{self, Address};
use crate::fragment::partition::{Partition, Tiled};
use crate::numeric::math;
use core::marker::PhantomData;
use dx_core::{Descriptor, ScaleTile, Split, Tiling};

/// Returns a placeholder if there are no scales, as this code is compiled for such descriptions too, but never run.
pub const fn scale_tile<G: Descriptor>() -> ScaleTile {
    match G::DESCRIPTION.scale_tile() {
        Some(tile) => tile,
        None => ScaleTile { lines: [1; 2], depth: 1, counts: [0; 2] },
    }
}

/// The scales of a thread's rows, if `AXIS` is 0, or else of its columns.
struct LineScales<S, const AXIS: usize>(Registers, PhantomData<S>);

impl<S: Tiled, const AXIS: usize> LineScales<S, AXIS> {
    const SPLIT: Split = S::TILING.0[AXIS];
    const BLOCK: u32 = scale_tile::<S::G>().lines[AXIS] as u32;
    const COUNT: u32 = scale_tile::<S::G>().counts[AXIS] as u32;
    /// Whether all threads use the same blocks. A thread then holds one scale for each block, instead of for each line.
    const ARE_COMMON: bool = Self::COUNT == 1 || (Self::BLOCK > 1 && Self::SPLIT.warps == 1);

    #[inline]
    fn load(partition: Partition<S>, address: u32) -> Self {
        let mut scales = const { Registers::ZERO };
        for index in 0..if Self::ARE_COMMON { Self::COUNT } else { Self::SPLIT.count } {
            let own = (partition.thread_origin()[AXIS] + Self::SPLIT.value_offset(index)) / Self::BLOCK;
            let block = match () {
                () if Self::ARE_COMMON => index,
                () if Self::SPLIT.may_overhang(index) => own.min(Self::COUNT - 1),
                () => own,
            };
            // SAFETY: `block` is below `COUNT`, the number of scales that the stage holds at `address`.
            scales.set(index, unsafe { arch::load::<f32>(Address::Shared(address + 4 * block), 1) }.0[0]);
        }
        Self(scales, PhantomData)
    }

    #[inline]
    fn get(&self, index: u32) -> f32 {
        self.0.get(if Self::ARE_COMMON { Self::SPLIT.value_offset(index) / Self::BLOCK } else { index })
    }
}

/// `scales` is the address of the step's [`ScaleTile`]. `meanwhile([is_first, is_last])` runs at least once, and with
/// wgmma it runs while the tensor cores are busy.
#[cfg_attr(target_os = "cuda", inline(always))]
pub fn multiply<S: Tiled, A: Lines, B: Lines>(
    partition: Partition<S>,
    (a, b): (&A, &B),
    scales: u32,
    sum: &mut Registers,
    mut meanwhile: impl FnMut([bool; 2]),
) {
    if !partition.is_active() {
        return meanwhile([true; 2]);
    }
    let of_rows = LineScales::<S, 0>::load(partition, scales);
    let of_cols = LineScales::<S, 1>::load(partition, scales + 4 * LineScales::<S, 0>::COUNT);
    let add =
        |[row, col]: [u32; 2], sum: f32, partial: f32| math::fma(partial, of_rows.get(row) * of_cols.get(col), sum);
    if const { Wgmma::<S, A, B>::APPLIES } {
        Wgmma::<S, A, B>::promoting(partition, (Wgmma::<S, A, B>::left(partition, a), false), b, sum, add, meanwhile);
    } else {
        let (Tiling([rows, cols]), mut partial) = (S::TILING, const { Registers::ZERO });
        multiply_unscaled(partition, a, b, &mut partial);
        for row in 0..rows.count {
            for col in 0..cols.count {
                let slot = S::TILING.slot(row, col);
                sum.set(slot, add([row, col], sum.get(slot), partial.get(slot)));
            }
        }
        meanwhile([true; 2]);
    }
    pin_sum::<S>(sum);
}
