//! Writes an accumulator to rows at arbitrary addresses, in the widest vectors that shuffles can assemble.

use super::padding;
use super::partition::{Partition, Tiled, Whole};
use crate::arch::registers::{Registers, Vector};
use crate::arch::{self, Address, Shuffle};
use crate::numeric::convert::pack;
use crate::view::access::{Access, longest_run};
use crate::view::extent::Extents;
use core::hint::select_unpredictable;
use dx_core::{Descriptor, Element, Tiling};
use dx_layout::{MAX_VECTOR_BYTES, min};

/// Tensor cores give each of four lanes two adjacent columns. Returns how many lanes swap pairs to hold 16 bytes each.
const fn trading_lanes<G: Descriptor, U: Element>() -> u32 {
    let (cols, lanes) = (Whole::<G>::TILING.0[1], (MAX_VECTOR_BYTES / 2 / size_of::<U>()) as u32);
    let has_pairs = cols.lane_mask == 0b11 && cols.group == 2 && cols.value_step == 1;
    if has_pairs && matches!(lanes, 2 | 4) && cols.count.is_multiple_of(2 * lanes) { lanes } else { 1 }
}

/// `values` has `lanes` equal pieces. Afterwards, piece `i` of lane `j` is what piece `j` of lane `i` was.
#[inline]
fn transpose(values: &mut Vector, lanes: u32, lane: u32) {
    for bit in (0..lanes.ilog2()).map(|round| 1 << round) {
        let (is_upper, apart) = (lane & bit != 0, (4 / lanes * bit) as usize);
        for low in (0..2).map(|pair| pair / apart * 2 * apart + pair % apart) {
            let (first, second) = (values.0[low], values.0[low + apart]);
            let received = arch::shuffle(Shuffle::Xor, select_unpredictable(is_upper, first, second), bit);
            values.0[low] = select_unpredictable(is_upper, received, first);
            values.0[low + apart] = select_unpredictable(is_upper, second, received);
        }
    }
}

/// Calls `put(address, length, values)` for runs that cover the accumulator's extent, clipped to `access`.
#[cfg_attr(target_os = "cuda", inline(always))]
pub(super) fn scatter<G: Descriptor, T: Element, W: Access>(
    registers: &Registers,
    Extents { carried, traced }: Extents,
    access: &W,
    put: impl Fn(Address, u32, Vector),
) {
    let (mut partition, Tiling([rows, cols])) = (Partition::<Whole<G>>::of_thread(), Whole::<G>::TILING);
    let extent = [access.extent()[0].min(carried.len[0]), access.extent()[1].min(carried.len[1])];
    if const { arch::IS_EMULATED } {
        padding::check_store(traced, extent);
    }
    if !partition.is_active() {
        return;
    }
    partition.lane = arch::here(partition.lane) % 32;
    let [first_row, first_col] = partition.thread_origin();
    let find = |row: u32| {
        let row = first_row + rows.value_offset(row);
        access.find_row(if row < extent[0] { row } else { u32::MAX })
    };
    let run = |row: u32, col: u32, length: u32| {
        let mut values = Vector::ZERO;
        pack::<T, W::Element, _>(&mut values, length, |index| registers.get(Whole::<G>::TILING.slot(row, col + index)));
        values
    };

    let lanes = const { trading_lanes::<G, W::Element>() };
    let length =
        if lanes > 1 { 2 * lanes } else { min(cols.run() as usize, longest_run::<W>(1, G::N) as usize) as u32 };
    if length > 1 && !cols.may_overhang(cols.count - 1) && extent[1] == cols.extent && access.allows(1, length) {
        let turn = partition.lane % lanes;
        let own_col = first_col - turn * cols.lane_step + turn * cols.group_step;
        for row in 0..rows.count {
            let found = find(row);
            for col in (0..cols.count / length).map(|index| index * length) {
                let mut values = run(row, col, length);
                transpose(&mut values, lanes, partition.lane);
                if let Some(found) = found {
                    put(access.address_in(found, own_col, cols.value_offset(col)), length, values);
                }
            }
        }
        return;
    }
    let cols_left = arch::opaque(extent[1].saturating_sub(first_col));
    for row in 0..rows.count {
        let Some(found) = find(row) else { continue };
        for col in 0..cols.count {
            if cols.value_offset(col) < cols_left {
                put(access.address_in(found, first_col, cols.value_offset(col)), 1, run(row, col, 1));
            }
        }
    }
}
