//! Atomic access to one element.

use super::access::InKernel;
use crate::arch::registers::reinterpret;
use crate::arch::{self, Address, AtomicOp};
use dx_core::Element;

/// An element of 4 or 8 bytes that has atomic instructions.
#[diagnostic::on_unimplemented(message = "`{Self}` has no atomic operations: use u32, i32, u64, i64, f32 or f64")]
pub trait AtomicElement: Element {}

impl AtomicElement for f32 {}
impl AtomicElement for f64 {}

/// An element that [`Accumulator::add_to`](crate::Accumulator::add_to) can add to: an [`AtomicElement`], `f16` or
/// `bf16`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` has no atomic addition: use f16, bf16, f32, f64, or an integer of 32 or 64 bits"
)]
pub trait AtomicSum: Element {}

impl<T: AtomicElement> AtomicSum for T {}
impl AtomicSum for dx_core::f16 {}
impl AtomicSum for dx_core::bf16 {}

/// One element in global or shared memory, for atomic operations. The `atomic` method of a view returns one.
///
/// All operations are relaxed. Use [`fence_device`](crate::thread::index::fence_device) or
/// [`fence_block`](crate::thread::index::fence_block) to order other accesses around them. `swap` and the `fetch_`
/// methods return the previous value.
///
/// # Example
/// ```
/// use dx::prelude::*;
///
/// #[kernel(block = 32)]
/// fn count_threads(total: GlobalVectorMut<u32>) {
///     total.atomic(0).fetch_add(1);
/// }
///
/// let device = Device::cpu();
/// let mut total = device.zeros(1)?;
/// count_threads::launch(&device, 3, (&mut total,))?;
/// assert_eq!(total.to_vec()?, [96]);
/// # Ok::<(), dx::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Atomic<'k, T> {
    address: Address,
    marker: InKernel<'k, T>,
}

impl<T: AtomicElement> Atomic<'_, T> {
    /// # Safety
    /// The address must be that of a writable `T`.
    #[inline(always)]
    pub(crate) unsafe fn at(address: Address) -> Self {
        Self { address, marker: core::marker::PhantomData }
    }

    #[track_caller]
    #[inline(always)]
    fn apply(self, op: AtomicOp, operand: T) -> T {
        let _site = arch::enter();
        // SAFETY: the caller of `at` promised that the address is that of a writable `T`.
        reinterpret(unsafe { arch::atomic(self.address, T::TYPE.scalar, op, reinterpret(operand)) })
    }

    /// Reads the element from memory, so that a loop sees what other threads store.
    #[track_caller]
    #[inline(always)]
    pub fn load(self) -> T {
        self.apply(AtomicOp::Load, T::ZERO)
    }

    /// Writes `value` to the element.
    #[track_caller]
    #[inline(always)]
    pub fn store(self, value: T) {
        self.apply(AtomicOp::Store, value);
    }

    /// Replaces the element with `value`, and returns the previous value.
    #[track_caller]
    #[inline(always)]
    pub fn swap(self, value: T) -> T {
        self.apply(AtomicOp::Swap, value)
    }

    /// Replaces the element with `new` if its bits equal those of `current`, and returns the previous value.
    ///
    /// # Errors
    /// Returns the element's value if it was not `current`.
    #[track_caller]
    #[inline(always)]
    pub fn compare_exchange(self, current: T, new: T) -> Result<T, T> {
        let old = self.apply(AtomicOp::SwapIf(reinterpret(current)), new);
        if reinterpret::<T, u64>(old) == reinterpret(current) { Ok(old) } else { Err(old) }
    }

    /// Adds `value` to the element, and returns the previous value. Integers wrap.
    #[track_caller]
    #[inline(always)]
    pub fn fetch_add(self, value: T) -> T {
        self.apply(AtomicOp::Add, value)
    }
}

impl<T: AtomicElement + Ord> Atomic<'_, T> {
    /// Sets the element to the minimum of itself and `value`, and returns the previous value.
    #[track_caller]
    #[inline(always)]
    pub fn fetch_min(self, value: T) -> T {
        self.apply(AtomicOp::Min, value)
    }

    /// Sets the element to the maximum of itself and `value`, and returns the previous value.
    #[track_caller]
    #[inline(always)]
    pub fn fetch_max(self, value: T) -> T {
        self.apply(AtomicOp::Max, value)
    }
}

impl AtomicElement for u32 {}
impl AtomicElement for i32 {}
impl AtomicElement for u64 {}
impl AtomicElement for i64 {}
