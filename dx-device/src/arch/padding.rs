//! Hooks for the CPU executor's tracking of padding. On the GPU they compile to nothing.
#![cfg_attr(target_os = "cuda", allow(unused_variables, dead_code))]

#[cfg(not(target_os = "cuda"))]
use super::emulator::{self, Origin, SharedTile};
use crate::arch::registers::Vector;
use core::fmt;
use dx_layout::Layout;

/// Code under this constant is not even compiled for the GPU.
pub const IS_EMULATED: bool = cfg!(not(target_os = "cuda"));

/// A shared tile without type parameters, so that the code that inspects it is compiled once, with optimisation.
#[derive(Clone, Copy)]
pub struct UntypedTile {
    pub layout: &'static Layout,
    pub runtime_ld: Option<u32>,
    pub element_bytes: u32,
    /// The start of the slice of shared memory that holds the tile.
    pub address: u32,
    /// The tile's offset in the slice, in elements.
    pub origin: u32,
}

impl UntypedTile {
    fn address_of(&self, at: [u32; 2]) -> u32 {
        let inner = self.layout.order().inner_axis();
        let plain = self.runtime_ld.map_or_else(|| self.layout.unswizzled(at), |ld| at[1 - inner] * ld + at[inner]);
        self.address + self.layout.swizzle().apply((self.origin + plain) as usize) as u32 * self.element_bytes
    }

    #[cfg(not(target_os = "cuda"))]
    fn in_emulator<R>(&self, action: impl FnOnce(&SharedTile) -> R) -> R {
        let shape = [self.layout.rows() as u32, self.layout.cols() as u32];
        action(&SharedTile { shape, inner_axis: self.layout.order().inner_axis(), address: &|at| self.address_of(at) })
    }

    /// Records that the thread writes its share of the tile while the guard lives. Elements beyond `extent` are
    /// padding. The others come from a matrix if `is_copied`, and are otherwise computed. One thread sets `speaks`, and
    /// records that for the whole tile.
    pub fn fill(&self, extent: [u32; 2], is_copied: bool, speaks: bool) -> impl Sized + use<> {
        #[cfg(not(target_os = "cuda"))]
        {
            let inside = if is_copied { Origin::Copied } else { Origin::Computed };
            if speaks {
                self.in_emulator(|tile| emulator::set_origins(tile, extent, inside));
            }
            emulator::start_filling()
        }
    }

    /// The numbers of rows and columns that are not padding, if the executor knows where the tile's data came from.
    pub fn traced_extent(&self) -> Option<[u32; 2]> {
        #[cfg(not(target_os = "cuda"))]
        {
            self.in_emulator(emulator::extent_of)
        }
        #[cfg(target_os = "cuda")]
        None
    }

    /// Returns an element, and whether it was copied from a matrix. The executor does not count this as an access.
    pub fn peek(&self, at: [u32; 2]) -> (Vector, bool) {
        #[cfg(not(target_os = "cuda"))]
        {
            let (bits, origin) = emulator::peek(self.address_of(at), self.element_bytes as usize);
            (Vector::from_bits(bits), origin == Origin::Copied)
        }
        #[cfg(target_os = "cuda")]
        (Vector::ZERO, false)
    }
}

/// Whether padding that reaches a result is reported.
#[inline(always)]
pub fn checks_padding() -> bool {
    #[cfg(not(target_os = "cuda"))]
    {
        emulator::checks_padding()
    }
    #[cfg(target_os = "cuda")]
    false
}

/// Whether `work` writes global memory, or changes anything by an atomic.
pub fn writes_result(work: &mut dyn FnMut()) -> bool {
    #[cfg(not(target_os = "cuda"))]
    {
        let before = emulator::results_written();
        work();
        emulator::results_written() != before
    }
    #[cfg(target_os = "cuda")]
    {
        work();
        false
    }
}

/// Stops the grid with a fault. The message is "thread 3 at file:line", followed by `what`.
pub fn report_padding(what: fmt::Arguments) {
    #[cfg(not(target_os = "cuda"))]
    emulator::report_padding(&std::format!("{what}"));
}
