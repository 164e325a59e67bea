//! Fetches an operand that has its tile's order but lacks the alignment for TMA, with one `cp.async` for each element.
//!
//! The producer has only one warp on each warp scheduler, so nothing hides the latency of its instructions, and each
//! takes an issue slot from the consumers. The general copy needs about ten times as many instructions for an element.

use super::fill::{Fill, Multicast};
use super::mapped::Mapped;
use super::producer::Supply;
use super::scheduler::Work;
use super::stage::Slot;
use crate::arch;
use crate::memory::copy::Team;
use crate::sealed::Sealed;
use crate::view::access::{At, oriented};
use crate::view::addressing::Addressing;
use crate::view::form::Form;
use crate::view::shared::Shared;
use dx_core::{Element, PRODUCER_THREADS};
use dx_layout::{TileLayout, power_dividing};

/// The most copies by one thread for a tile. They are unrolled, and more would not be worth the code size.
const MAX_COPIES: usize = 64;

/// Supplies the host's matrix, for which [`suits`](ByElements::suits) must hold. The whole producer copies each tile.
pub struct Unaligned;

/// A tile that `Unaligned` supplies.
pub struct ByElements<T, L, F: Form>(Multicast<'static, T, L, F>);

impl<T: Element, L: TileLayout, F: Form> Supply<T, L, F> for Unaligned {
    const IS_FETCHED: bool = true;
    type Fill = ByElements<T, L, F>;

    #[inline]
    fn fill(&self, fetched: Multicast<'static, T, L, F>, _: Work, _: usize) -> Self::Fill {
        ByElements(fetched)
    }
}

impl<T: Element, L: TileLayout, F: Form> ByElements<T, L, F> {
    const AXIS: usize = L::LAYOUT.order().inner_axis();
    const LENGTH: usize = L::LAYOUT.extent(Self::AXIS);
    const LINES: usize = L::LAYOUT.extent(1 - Self::AXIS);
    /// The threads that copy adjacent elements of a line, up to 128 bytes in all.
    const LANES: usize = power_dividing(Self::LENGTH, 128 / size_of::<T>());
    const LINES_AT_ONCE: usize = PRODUCER_THREADS / Self::LANES;

    /// Whether the tile can be copied in this way.
    pub(super) const APPLIES: bool = size_of::<T>() >= 4
        && !F::Addressing::IS_FRACTAL
        && Self::LANES * size_of::<T>() >= 64
        && Self::LINES.is_multiple_of(Self::LINES_AT_ONCE)
        && Self::LINES * Self::LENGTH <= MAX_COPIES * PRODUCER_THREADS;

    #[inline]
    pub(super) fn suits(operand: Mapped<T, F, false>) -> bool {
        operand.first().byte_strides()[Self::AXIS] == size_of::<T>() as u64
    }
}

impl<T, L, F: Form> Sealed for ByElements<T, L, F> {}

impl<T: Element, L: TileLayout, F: Form> Fill<Slot<T, L, F>> for ByElements<T, L, F> {
    #[inline]
    unsafe fn write_extents(&self, extents: u32) {
        // SAFETY: `extents` is reserved for this slot.
        unsafe { self.0.write_extents(extents) }
    }

    #[cfg_attr(target_os = "cuda", inline(always))]
    unsafe fn copy(&self, address: u32, team: Team) -> bool {
        let (source, index, axis) = (self.0.tile.source.0, self.0.tile.index, Self::AXIS);
        if source.map().is_some() {
            return false;
        }
        let (matrix, tile, size) = (source.first(), Shared::<T, L>::at_address(address), size_of::<T>());
        let (along, line) = (team.rank % Self::LANES as u32, team.rank / Self::LANES as u32);
        let (shape, stride) = ([matrix.rows(), matrix.cols()], matrix.byte_strides()[1 - axis]);
        // A tour names no tile that starts beyond the matrix, and without clusters the producer fetches no other.
        let start = [index[axis] * Self::LENGTH, index[1 - axis] * Self::LINES];
        let elements_left = (shape[axis] - start[0]).min(Self::LENGTH) as i32 - along as i32;
        let lines_left = (shape[1 - axis] - start[1]).min(Self::LINES) as i32 - line as i32;
        let (elements_left, lines_left) =
            (arch::opaque(elements_left as u32) as i32, arch::opaque(lines_left as u32) as i32);

        let own = stride.wrapping_mul(line.into()).wrapping_add(u64::from(along) * size as u64);
        let corner = stride.wrapping_mul(start[1] as u64).wrapping_add((start[0] * size) as u64);
        let mut from = matrix.address.wrapping_add(own).wrapping_add(corner);
        for further in (0..Self::LINES / Self::LINES_AT_ONCE).map(|turn| turn * Self::LINES_AT_ONCE) {
            from = arch::opaque_address(from);
            for onward in (0..Self::LENGTH / Self::LANES).map(|turn| turn * Self::LANES) {
                let at =
                    At { thread: oriented(axis, along, line), fixed: oriented(axis, onward as u32, further as u32) };
                let exists = ((onward as i32) < elements_left) & ((further as i32) < lines_left);
                let element = from.wrapping_add((onward * size) as u64);
                // SAFETY: the destination is inside the slot, and the element is read only if it exists.
                unsafe { arch::copy_async_if(exists, tile.shared_address(at), element, size as u32) };
            }
            from = from.wrapping_add(stride.wrapping_mul(Self::LINES_AT_ONCE as u64));
        }
        true
    }

    #[inline]
    fn bulk_bytes(&self) -> u32 {
        self.0.bulk_bytes()
    }

    #[inline]
    unsafe fn start_bulk(&self, address: u32, barrier: u32) {
        // SAFETY: the slot is empty, and `barrier` is its mbarrier.
        unsafe { self.0.start_bulk(address, barrier) }
    }
}
