//! The product without tensor cores, by each thread's own multiply-adds.

use super::operand::{K, Lines, Patch, for_each_step};
use crate::arch::registers::{RegisterArray, Registers};
use crate::fragment::partition::{Partition, Tiled};
use crate::numeric::convert::{Working, cast};
use crate::view::access::At;
use dx_core::{Descriptor, Split, Tiling};
use dx_layout::max;

/// About how many multiply-adds are unrolled before K becomes a loop.
const UNROLLED: usize = 1024;

/// How much of K is loaded at once: a vector's worth, if there are registers for that much of A.
const fn step_size<S: Tiled, W, A: Lines, B: Lines>() -> u32 {
    let per_k = S::TILING.0[0].count as usize * size_of::<W>() / 4;
    let mut size = dx_layout::min(max(A::VECTOR[K] as usize, B::VECTOR[K] as usize), 16 / size_of::<W>() * 2);
    while size > 1 && (size - 1) * per_k + size * size_of::<W>() > S::G::PLAN.spare_registers(&S::TILING) {
        size /= 2;
    }
    size as u32
}

#[inline]
pub fn multiply<S: Tiled, W: Working, A: Lines, B: Lines, const VECTORS: bool>(
    partition: Partition<S>,
    a: &A,
    b: &B,
    sum: &mut Registers,
) {
    let (Tiling([rows, cols]), [first_row, first_col]) = (S::TILING, partition.thread_origin());
    let size = const { step_size::<S, W, A, B>() };
    let unrolled = const {
        let (Tiling([rows, cols]), size) = (S::TILING, step_size::<S, W, A, B>() as usize);
        let (products, loaded) = (S::TILING.values() * size, (rows.count + cols.count) as usize * size);
        // ptxas issues as many of an iteration's loads at once as it can, and their registers cost occupancy.
        let by_loads = max(256 / size_of::<W>(), 4 * S::TILING.values()) / loaded;
        1 << max(1, dx_layout::min(by_loads, UNROLLED / products / W::TYPE.parts().pow(2))).ilog2()
    };
    crate::arch::count_fma(const { S::TILING.values() * S::G::K * W::TYPE.parts().pow(2) });
    for_each_step(S::G::K as u32, size, unrolled, |moving, fixed, length| {
        let patch = |split: &Split, first: u32, index: u32| Patch {
            at: At { thread: [first, moving], fixed: [split.value_offset(index), fixed] },
            size: [split.group, length],
            may_overhang: [split.may_overhang(index + split.group - 1), false],
        };
        let mut of_a = const { Registers::ZERO };
        for group in 0..rows.count / rows.group {
            let row = group * rows.group;
            a.read::<VECTORS>(patch(&rows, first_row, row), |line, k, value| {
                of_a.set::<W>((row + line) * length + k, cast(value))
            });
        }
        for group in 0..cols.count / cols.group {
            let (col, mut of_b) = (group * cols.group, const { RegisterArray::<32>::ZERO });
            b.read::<VECTORS>(patch(&cols, first_col, col), |line, k, value| {
                of_b.set::<W>(line * length + k, cast(value))
            });
            for k in 0..length {
                for line in 0..cols.group {
                    for turn in 0..rows.count {
                        // Serpentine order, so that each multiply-add shares an operand with the one before it.
                        let row = if line % 2 == 0 || W::TYPE.complex { turn } else { rows.count - 1 - turn };
                        let slot = S::TILING.slot(row, col + line);
                        let old: W = cast(sum.get::<<S::G as Descriptor>::C>(slot));
                        let new = old.plus_product(of_a.get(row * length + k), of_b.get(line * length + k));
                        sum.set::<<S::G as Descriptor>::C>(slot, cast(new));
                    }
                }
            }
        }
    });
}
