//! Vectors in global and shared memory.

use super::access::InKernel;
use super::atomic::{Atomic, AtomicElement};
use super::shared::Shared;
use crate::arch::{self, Address, fail};
use core::marker::PhantomData;
use dx_core::Element;
use dx_layout::TileLayout;

/// A vector in global memory that the kernel reads and writes. The host passes a `&mut Buffer`. See [`GlobalVector`].
pub type GlobalVectorMut<'k, T> = GlobalVector<'k, T, true>;

/// Adjacent elements in global memory, which the kernel reads. The host passes a `&Buffer`.
///
/// With `MUT`, the kernel may also write them, and names the vector [`GlobalVectorMut`].
/// [`Global`](crate::Global) has the rules for threads, and an example with a vector.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct GlobalVector<'k, T, const MUT: bool = false> {
    pub(super) address: u64,
    len: usize,
    marker: InKernel<'k, T>,
}

/// Adjacent elements in shared memory, from [`SharedMemory::vector`](crate::SharedMemory::vector).
///
/// Threads need the same barriers as for a [`Shared`] tile.
/// [`Accumulator::reduce_rows_in`](crate::Accumulator::reduce_rows_in) takes one as scratch memory.
#[derive(Clone, Copy)]
pub struct SharedVector<'k, T> {
    pub(crate) offset: u32,
    pub(crate) len: usize,
    pub(crate) marker: InKernel<'k, T>,
}

macro_rules! reading {
    () => {
        /// The number of elements.
        #[inline(always)]
        pub fn len(self) -> usize {
            self.len
        }

        /// Whether the vector has no elements.
        #[inline(always)]
        pub fn is_empty(self) -> bool {
            self.len == 0
        }

        /// Reads an element.
        ///
        /// # Panics
        /// If `index` is not below the length.
        #[track_caller]
        #[inline(always)]
        pub fn get(self, index: usize) -> T {
            let _site = arch::enter();
            // SAFETY: `element` checks the bounds.
            unsafe { arch::get(self.element(index)) }
        }

        /// Reads an element, or returns `None` if `index` is not below the length.
        #[track_caller]
        #[inline(always)]
        pub fn try_get(self, index: usize) -> Option<T> {
            if index < self.len { Some(self.get(index)) } else { None }
        }

        #[track_caller]
        #[inline(always)]
        fn element(self, index: usize) -> Address {
            if index >= self.len {
                fail!("index {} is outside a vector of {} elements", index, self.len);
            }
            self.byte(index * size_of::<T>())
        }
    };
}

macro_rules! writing {
    ($kernel:lifetime) => {
        /// Writes an element.
        ///
        /// # Panics
        /// If `index` is not below the length.
        #[track_caller]
        #[inline(always)]
        pub fn set(self, index: usize, value: T) {
            let _site = arch::enter();
            // SAFETY: `element` checks the bounds.
            unsafe { arch::set(self.element(index), value) }
        }

        /// Returns a handle for atomic operations on the element at `index`.
        ///
        /// # Panics
        /// If `index` is not below the length.
        #[track_caller]
        #[inline(always)]
        pub fn atomic(self, index: usize) -> Atomic<$kernel, T>
        where
            T: AtomicElement,
        {
            // SAFETY: `element` checks the bounds.
            unsafe { Atomic::at(self.element(index)) }
        }
    };
}

impl<T: Element, const MUT: bool> GlobalVector<'_, T, MUT> {
    /// Makes a view of the `len` elements that start at `address`.
    ///
    /// # Safety
    /// The elements must be global memory that the kernel may use, aligned to their size.
    #[inline(always)]
    pub unsafe fn from_raw_parts(address: u64, len: usize) -> Self {
        Self { address, len, marker: PhantomData }
    }

    reading!();

    #[inline(always)]
    fn byte(self, offset: usize) -> Address {
        Address::Global(self.address + offset as u64)
    }
}

impl<'k, T: Element> GlobalVectorMut<'k, T> {
    writing!('k);
}

impl<'k, T: Element> SharedVector<'k, T> {
    reading!();
    writing!('k);

    /// Returns the offset in bytes from the start of shared memory to this vector.
    #[inline(always)]
    pub fn byte_offset(self) -> usize {
        self.offset as usize
    }

    /// Returns the same memory as a tile with the layout `L`.
    ///
    /// # Panics
    /// If the vector is shorter, or less aligned, than the layout needs.
    #[track_caller]
    #[inline(always)]
    pub fn as_tile<L: TileLayout>(self) -> Shared<'k, T, L> {
        const { assert!(!L::RUNTIME_LD, "this layout needs a leading dimension: use `tile_with_ld`") };
        let (cosize, alignment) = const { (L::LAYOUT.cosize(), L::LAYOUT.alignment(size_of::<T>())) };
        if self.len < cosize || !self.byte_offset().is_multiple_of(alignment) {
            fail!(
                "the layout needs {} elements aligned to {} bytes, but the slice has {} at offset {}",
                cosize,
                alignment,
                self.len,
                self.offset
            );
        }
        Shared::new(self.offset, 0)
    }

    #[inline(always)]
    fn byte(self, offset: usize) -> Address {
        Address::Shared(arch::shared_base() + self.offset + offset as u32)
    }
}
