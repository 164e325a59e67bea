//! Stores an accumulator through shared memory. Each warp has buffers of its own, so none waits for another.

use super::{Mapped, OutputTile};
use crate::bag::Vector;
use crate::copy::{self, Team};
use crate::gemm::seat::{Schedule, Seat, Whole};
use crate::number::pack;
use crate::window::{At, Run, Window};
use crate::{Accumulator, Form, Shared, arch};
use core::marker::PhantomData;
use dx_core::{Descriptor, Element, Major, STAGING_BYTES, Tiling};
use dx_layout::{Layout, Order, Swizzle, TensorBox, TileLayout};

const ROWS: u32 = 16;

const fn width<U>() -> u32 {
    (STAGING_BYTES / size_of::<U>()) as u32 / ROWS
}

/// One buffer.
pub struct Staging<U, O>(PhantomData<(U, O)>);

impl<U: Element, O: Major> TileLayout for Staging<U, O> {
    const LAYOUT: Layout = {
        let (layout, chunk) = (Layout::packed(ROWS as usize, width::<U>() as usize, O::ORDER), 16 / size_of::<U>());
        let chunks = dx_layout::min(layout.extent(O::ORDER.inner_axis()) / chunk, 8);
        layout.swizzled(Swizzle::new(chunks.ilog2(), chunk.ilog2(), 3)).aligned(128)
    };
}

/// Whether each warp owns whole buffers' worth.
pub const fn can_stage<G: Descriptor, U: Element>() -> bool {
    let Tiling([rows, cols]) = Whole::<G>::TILING;
    let is_exact = !rows.may_overhang(rows.count - 1) && !cols.may_overhang(cols.count - 1);
    rows.value_step == 8 && is_exact && size_of::<U>() <= 4 && (4 * cols.count).is_multiple_of(width::<U>())
}

#[inline]
pub fn store_staged<G: Descriptor, T: Element, U: Element, O: Major + Form>(
    sum: &Accumulator<G, T>,
    tile: OutputTile<U, O>,
    staging: u32,
) {
    let (mut seat, Tiling([rows, cols])) = (Seat::<Whole<G>>::of_thread(), Whole::<G>::TILING);
    if !seat.is_active() {
        return;
    }
    seat.warp = arch::uniform_warp_index();
    let (origin, per_band) = (seat.warp_origin(), 4 * cols.count / width::<U>());
    let pieces = rows.count / 2 * per_band;
    for piece in 0..pieces {
        let (band, col) = (piece / per_band, piece % per_band * width::<U>());
        let address = staging + (2 * seat.warp + piece % 2) * STAGING_BYTES as u32;
        let buffer = Shared::<U, Staging<U, O>>::at_address(address);
        arch::wait_stores::<1>();
        arch::sync_warp();
        fill(buffer, seat.lane, |row, along| {
            sum.registers.get::<T>(Whole::<G>::TILING.slot(2 * band + row, col / 4 + along))
        });
        arch::fence_proxy_async();
        arch::sync_warp();

        let (mapped, within) = (tile.output.0, [origin[0] + rows.value_offset(2 * band), origin[1] + col]);
        match const { TensorBox::of(&Staging::<U, O>::LAYOUT, size_of::<U>()) }.zip(mapped.map()) {
            Some((boxes, map)) if arch::elect() => {
                let near = |axis: usize, size| Mapped::<U, O, true>::start(tile.index[axis], size) + within[axis];
                for index in 0..boxes.count {
                    let from = address + (index * boxes.stride * size_of::<U>()) as u32;
                    // SAFETY: the map has this box, which lies inside the buffer.
                    unsafe {
                        arch::tma_store(from, map, mapped.coordinates(&boxes, index, [near(0, G::M), near(1, G::N)]))
                    };
                }
            }
            Some(_) => {}
            None => {
                let start = |axis: usize, size| tile.index[axis].saturating_mul(size).saturating_add(within[axis] as usize);
                copy::by_elements(Team { rank: arch::here(seat.lane), size: 32 }, buffer, mapped.first().tile_at(start(0, G::M), start(1, G::N)));
            }
        }
        arch::commit_stores();
    }
    if pieces % 2 == 1 {
        // An empty group stands for the second buffer, as the next store starts with the first again.
        arch::commit_stores();
    }
}

/// `value(row, col)` counts the thread's own 2 rows, and its own columns.
#[inline]
fn fill<T: Element, U: Element, O: Major>(buffer: Shared<U, Staging<U, O>>, lane: u32, value: impl Fn(u32, u32) -> T) {
    let by_rows = O::ORDER == Order::RowMajor;
    if size_of::<U>() == 2 {
        let thread = if by_rows { [lane % 16, lane / 16 * 8] } else { [lane / 8 % 2 * 8, lane / 16 * 8 + lane % 8] };
        for block in 0..width::<U>() / 16 {
            let mut words = Vector::ZERO;
            pack::<T, U, _>(&mut words, 8, |index| value(index / 2 % 2, 4 * block + index / 4 * 2 + index % 2));
            // SAFETY: each lane names 16 aligned bytes inside the buffer.
            unsafe { arch::stmatrix(buffer.shared_address(At { thread, fixed: [0, 16 * block] }), words.0, !by_rows) };
        }
        return;
    }
    let length = if by_rows { 2 } else { 1 };
    for run in 0..width::<U>() / 4 / length {
        for row in 0..2 {
            let (col, mut values) = (run * length, Vector::ZERO);
            pack::<T, U, _>(&mut values, length, |index| value(row, col + index));
            let at = At { thread: [lane / 4, lane % 4 * 2], fixed: [8 * row, col / 2 * 8 + col % 2] };
            // SAFETY: the run is aligned, and inside the buffer.
            unsafe { buffer.write(Run { at, axis: 1, length, as_vector: true, inside: true }, values) };
        }
    }
}
