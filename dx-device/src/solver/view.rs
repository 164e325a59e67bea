//! A tile as the solvers read and write it, with no check of bounds.

use crate::arch::{self, Address};
use crate::numeric::convert::conjugate;
use crate::view::access::At;
use crate::view::shared::Shared;
use dx_core::Element;
use dx_layout::TileLayout;

/// A tile, which may be seen transposed or conjugated.
pub(super) struct View<'k, T, L> {
    pub tile: Shared<'k, T, L>,
    pub is_transposed: bool,
    pub is_conjugated: bool,
}

crate::copyable!(['k, T, L] View<'k, T, L>);

impl<'k, T: Element, L: TileLayout> View<'k, T, L> {
    #[inline]
    pub fn of(tile: Shared<'k, T, L>) -> Self {
        Self { tile, is_transposed: false, is_conjugated: false }
    }

    #[inline]
    fn address(self, thread: [u32; 2], fixed: [u32; 2]) -> Address {
        let turned = |[row, col]: [u32; 2]| if self.is_transposed { [col, row] } else { [row, col] };
        Address::Shared(self.tile.shared_address(At { thread: turned(thread), fixed: turned(fixed) }))
    }

    #[inline]
    fn seen(self, value: T) -> T {
        if self.is_conjugated { conjugate(value) } else { value }
    }

    /// Returns the element at `thread + fixed` if `exists` is set, and otherwise zero.
    ///
    /// # Safety
    /// If `exists` is set, the element must be inside the tile.
    #[inline]
    pub unsafe fn get(self, exists: bool, thread: [u32; 2], fixed: [u32; 2]) -> T {
        let address = self.address(thread, fixed);
        // SAFETY: the caller promises that the element is inside the tile if `exists` is set.
        self.seen(if exists { unsafe { arch::load::<T>(address, 1) }.get(0) } else { T::ZERO })
    }

    /// # Safety
    /// As for `get`.
    #[inline]
    pub unsafe fn set(self, exists: bool, thread: [u32; 2], fixed: [u32; 2], value: T) {
        let address = self.address(thread, fixed);
        if exists {
            // SAFETY: the caller promises that the element is inside the tile if `exists` is set.
            unsafe { arch::set(address, self.seen(value)) };
        }
    }
}
