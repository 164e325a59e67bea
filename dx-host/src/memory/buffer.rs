//! Memory on a device.

use super::loans::Loans;
use crate::Result;
use crate::device::Device;
use crate::device::allocator::{Allocator, Owner};
use crate::error::Error;
use dx_core::Element;
use std::alloc;
use std::marker::PhantomData;

/// The alignment of the driver's allocations, which the CPU executor matches.
const ALIGNMENT: usize = 256;

/// A vector of `T`s in the memory of a [`Device`]. Buffers that dx allocates are aligned to 256 bytes.
///
/// [`Device::zeros`], [`Device::upload`] and [`Device::temporary`] make one. A kernel takes it as a `GlobalVector` or a
/// `GlobalVectorMut`, or as the memory of a [`Matrix`](crate::Matrix) or a [`Batch`](crate::Batch). [`Self::read`],
/// [`Self::write`] and [`Self::to_vec`] first wait for the kernels that use the buffer, in any stream.
///
/// # Example
/// ```
/// use dx::prelude::*;
///
/// let mut buffer = Device::cpu().upload(&[1, 2, 3, 4])?;
/// buffer.write(1, &[20, 30])?;
/// assert_eq!(buffer.to_vec()?, [1, 20, 30, 4]);
/// assert!(matches!(buffer.write(3, &[5, 6]), Err(dx::Error::BufferTooShort { .. })));
/// # Ok::<(), dx::Error>(())
/// ```
#[derive(Debug)]
pub struct Buffer<T> {
    pub(crate) device: Device,
    allocation: u64,
    len: usize,
    origin: Origin,
    pub(crate) loans: Loans,
    element: PhantomData<T>,
}

/// Who frees a buffer's memory.
#[derive(Debug)]
enum Origin {
    Dx { is_pooled: bool },
    Other(Option<Owner>),
}

/// Asks for an alignment of 1 and room to align by hand, so that `alloc_zeroed` can return untouched zero pages.
fn host_layout<T>(len: usize) -> Option<alloc::Layout> {
    alloc::Layout::from_size_align(len.checked_mul(size_of::<T>())?.checked_add(ALIGNMENT)?, 1).ok()
}

impl Device {
    /// Allocates a buffer of `len` zeros.
    ///
    /// # Errors
    /// If the device has no room.
    pub fn zeros<T: Element>(&self, len: usize) -> Result<Buffer<T>> {
        match &self.allocator {
            Some(allocator) => self.take_from(allocator.as_ref(), &[len]).and_then(|buffer| buffer.with_zeros(len)),
            None => self.allocate(len, false),
        }
    }

    /// Allocates a buffer of `len` elements with unspecified values, for intermediate results between kernels.
    ///
    /// Neither allocating nor dropping it waits for the GPU, because dx keeps a pool of up to 1 GiB of such memory for
    /// reuse. If memory runs out, the allocation waits until dropped buffers are free, and takes their memory.
    ///
    /// # Errors
    /// If the device has no room.
    pub fn temporary<T: Element>(&self, len: usize) -> Result<Buffer<T>> {
        match &self.allocator {
            Some(allocator) => self.take_from(allocator.as_ref(), &[len]),
            None => self.allocate(len, self.gpu.as_ref().is_some_and(|gpu| gpu.has_pool())),
        }
    }

    pub(super) fn take_from<T: Element>(&self, allocator: &dyn Allocator, shape: &[usize]) -> Result<Buffer<T>> {
        let len = shape.iter().product();
        host_layout::<T>(len).ok_or_else(|| self.has_no_room::<T>(len))?;
        let (address, owner) = allocator.allocate(T::TYPE, shape)?.ok_or_else(|| self.has_no_room::<T>(len))?;
        // SAFETY: the `Allocator` contract gives this stream exclusive use of the memory until `owner` is dropped.
        Ok(unsafe { Buffer::from_raw_parts(self, address, len) }.with_owner(owner))
    }

    fn has_no_room<T>(&self, len: usize) -> Error {
        Error::OutOfMemory { device: self.to_string(), len, element_size: size_of::<T>() }
    }

    fn allocate<T: Element>(&self, len: usize, is_pooled: bool) -> Result<Buffer<T>> {
        let allocation = match (&self.gpu, host_layout::<T>(len)) {
            (_, None) => None,
            (Some(gpu), _) => gpu.allocate((len * size_of::<T>()).max(1), is_pooled)?,
            // SAFETY: the size is not zero.
            (None, Some(layout)) => Some(unsafe { alloc::alloc_zeroed(layout) }.expose_provenance() as u64),
        };
        match allocation {
            Some(allocation @ 1..) => Ok(Buffer {
                device: self.clone(),
                allocation,
                len,
                origin: Origin::Dx { is_pooled },
                loans: Loans::after_allocation(self.gpu.as_deref())?,
                element: PhantomData,
            }),
            _ => Err(self.has_no_room::<T>(len)),
        }
    }

    /// Allocates a buffer and copies `values` into it.
    ///
    /// # Errors
    /// If the device has no room.
    pub fn upload<T: Element>(&self, values: &[T]) -> Result<Buffer<T>> {
        let mut buffer = self.zeros(values.len())?;
        buffer.write(0, values).map(|()| buffer)
    }
}

impl<T: Element> Buffer<T> {
    /// Wraps memory that something else owns as a buffer on `device`. Dropping the buffer frees nothing.
    ///
    /// # Panics
    /// Unless `address` is a multiple of an element's size.
    ///
    /// # Safety
    /// `address` must be valid for `len` elements in the device's memory until all work on the buffer is done. Nothing
    /// else may write what that work uses, or read what it writes.
    pub unsafe fn from_raw_parts(device: &Device, address: u64, len: usize) -> Self {
        let bytes = size_of::<T>() as u64;
        assert!(address.is_multiple_of(bytes), "{address:#x} is not aligned to {bytes} bytes");
        let (device, loans) = (device.clone(), Loans::default());
        Self { device, allocation: address, len, origin: Origin::Other(None), loans, element: PhantomData }
    }

    /// Makes a buffer from [`Self::from_raw_parts`] keep `owner` alive. The buffer drops `owner` once the device's
    /// stream is ordered after all work on the memory. Before another stream first uses the buffer, it waits for the
    /// work enqueued in the device's stream so far.
    ///
    /// # Panics
    /// If dx has allocated the memory, or it has an owner already.
    #[must_use]
    pub fn with_owner(mut self, owner: Owner) -> Self {
        assert!(matches!(self.origin, Origin::Other(None)), "the buffer's memory has an owner already");
        self.origin = Origin::Other(Some(owner));
        self.loans = Loans::in_stream_order(self.device.is_gpu());
        self
    }

    /// Returns the owner that [`Self::with_owner`] or an [`Allocator`] gave the buffer, if any.
    pub fn owner(&self) -> Option<&Owner> {
        if let Origin::Other(owner) = &self.origin { owner.as_ref() } else { None }
    }

    /// The device that it lies on.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Enqueues the zeroing of the first `count` elements of a new buffer.
    pub(crate) fn with_zeros(self, count: usize) -> Result<Self> {
        let (address, bytes) = (self.address_of(0, count)?, count * size_of::<T>());
        // SAFETY: the buffer holds `count` elements, and nothing else uses it yet.
        unsafe {
            match &self.device.gpu {
                _ if bytes == 0 => {}
                Some(gpu) => gpu.zero(address, bytes)?,
                None => std::ptr::with_exposed_provenance_mut::<u8>(address as usize).write_bytes(0, bytes),
            }
        }
        Ok(self)
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether the buffer has no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The address of the first element on its device, for other libraries.
    pub fn raw_address(&self) -> u64 {
        match self.origin {
            Origin::Dx { .. } => self.allocation.next_multiple_of(ALIGNMENT as u64),
            Origin::Other(_) => self.allocation,
        }
    }

    /// Replaces the elements from `start` on, once the earlier kernels that use the buffer, in any stream, have
    /// finished.
    ///
    /// # Errors
    /// If the range reaches beyond the buffer, or an earlier kernel faulted.
    pub fn write(&mut self, start: usize, values: &[T]) -> Result<()> {
        let to = self.address_of(start, values.len())?;
        // SAFETY: both sides hold `values.len()` elements, and the buffer is mutably borrowed.
        unsafe { self.copy(to, values.as_ptr().expose_provenance() as u64, size_of_val(values)) }
    }

    /// Fills `values` with the elements from `start` on, once the earlier kernels that use the buffer, in any stream,
    /// have finished.
    ///
    /// # Errors
    /// If the range reaches beyond the buffer, or an earlier kernel faulted.
    pub fn read(&self, start: usize, values: &mut [T]) -> Result<()> {
        let from = self.address_of(start, values.len())?;
        // SAFETY: both sides hold `values.len()` elements, and every bit pattern is a valid element.
        unsafe { self.copy(values.as_mut_ptr().expose_provenance() as u64, from, size_of_val(values)) }
    }

    /// Returns all elements, once the earlier kernels that use the buffer, in any stream, have finished.
    ///
    /// # Errors
    /// If an earlier kernel faulted.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        let mut values = vec![T::ZERO; self.len];
        self.read(0, &mut values).map(|()| values)
    }

    fn address_of(&self, start: usize, count: usize) -> Result<u64> {
        require_len(self.len, start as u128 + count as u128)?;
        Ok(self.raw_address() + (start * size_of::<T>()) as u64)
    }

    /// # Safety
    /// `to` and `from` must each be valid for `bytes` bytes, and no reference may point into `to`.
    unsafe fn copy(&self, to: u64, from: u64, bytes: usize) -> Result<()> {
        let pointer = |address| std::ptr::with_exposed_provenance_mut::<u8>(address as usize);
        // SAFETY: the caller guarantees both ranges, and the buffer's earlier kernels finish before the copy.
        unsafe {
            match &self.device.gpu {
                _ if bytes == 0 => {}
                Some(gpu) => self.loans.recall(gpu).and_then(|()| gpu.copy(to, from, bytes))?,
                None => {
                    self.loans.history.iter().for_each(|history| history.synchronize());
                    self.device.synchronize()?;
                    // Through a `BufferCell`, another thread's kernel may be writing.
                    dx_emulator::between_grids(|| pointer(to).copy_from(pointer(from), bytes));
                }
            }
        }
        Ok(())
    }
}

pub(crate) fn require_len(len: usize, needed: u128) -> Result<()> {
    if needed <= len as u128 { Ok(()) } else { Err(Error::BufferTooShort { len, needed }) }
}

impl<T> Drop for Buffer<T> {
    fn drop(&mut self) {
        // Leak memory that other streams may still use, because freeing it would be unsafe.
        if self.device.gpu.as_ref().is_some_and(|gpu| self.loans.recall(gpu).is_err()) {
            return std::mem::forget(std::mem::replace(&mut self.origin, Origin::Other(None)));
        }
        let Origin::Dx { is_pooled } = self.origin else { return };
        // SAFETY: `allocate` made the allocation, with this layout or from this pool, and no other stream uses it now.
        unsafe {
            match (&self.device.gpu, host_layout::<T>(self.len)) {
                (Some(gpu), _) => gpu.free(self.allocation, is_pooled),
                (None, Some(layout)) => {
                    alloc::dealloc(std::ptr::with_exposed_provenance_mut(self.allocation as usize), layout)
                }
                (None, None) => {}
            }
        }
    }
}

/// Keeps other crates from implementing the traits.
pub trait Sealed {}

/// Device memory that kernels may read: a [`Buffer`], or a reference to one.
pub trait Memory: Sealed {
    /// The type of the memory's elements.
    type Element: Element;

    #[doc(hidden)]
    fn buffer(&self) -> &Buffer<Self::Element>;
}

/// Device memory that kernels may write: a [`Buffer`], a mutable reference to one, or a [`BufferCell`].
pub trait MemoryMut: Memory {}

/// A mutable borrow of a [`Buffer`] that can be copied, from [`Matrix::view_mut`](crate::Matrix::view_mut) or a
/// [`Lender`](crate::Lender). With it, one launch can read some parts of a matrix and write others.
#[derive(Debug)]
pub struct BufferCell<'a, T>(pub(crate) &'a Buffer<T>, pub(crate) PhantomData<*const ()>);

impl<T> Clone for BufferCell<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for BufferCell<'_, T> {}

impl<T> Sealed for BufferCell<'_, T> {}
impl<T> Sealed for Buffer<T> {}
impl<M: Sealed> Sealed for &M {}
impl<M: Sealed> Sealed for &mut M {}

impl<T: Element> Memory for Buffer<T> {
    type Element = T;

    fn buffer(&self) -> &Self {
        self
    }
}

impl<M: Memory> Memory for &M {
    type Element = M::Element;

    fn buffer(&self) -> &Buffer<M::Element> {
        M::buffer(self)
    }
}

impl<M: Memory> Memory for &mut M {
    type Element = M::Element;

    fn buffer(&self) -> &Buffer<M::Element> {
        M::buffer(self)
    }
}

impl<T: Element> Memory for BufferCell<'_, T> {
    type Element = T;

    fn buffer(&self) -> &Buffer<T> {
        self.0
    }
}

impl<T: Element> MemoryMut for Buffer<T> {}
impl<T: Element> MemoryMut for BufferCell<'_, T> {}
impl<M: MemoryMut> MemoryMut for &mut M {}
