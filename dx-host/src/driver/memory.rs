//! A GPU's memory.

use super::stream::{RawEvent, Stream};
use super::{capture, check, lock};
use crate::Result;
use crate::error::Error;
use cudarc::driver::sys::{self, CUresult};
use std::ptr::null_mut;

const KEPT_BYTES: u64 = 1 << 30;

/// dx has its own pool, so that its release threshold affects no other library.
pub fn new_pool(device: sys::CUdevice) -> Result<sys::CUmemoryPool> {
    // SAFETY: it is plain data, in which zero is each field's default.
    let mut properties = unsafe { std::mem::zeroed::<sys::CUmemPoolProps>() };
    let (mut pool, mut kept) = (null_mut(), KEPT_BYTES);
    properties.allocType = sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location = sys::CUmemLocation { type_: sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE, id: device };
    driver!(cuMemPoolCreate(&mut pool, &properties))?;
    driver!(cuMemPoolSetAttribute(
        pool,
        sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD,
        (&raw mut kept).cast()
    ))?;
    Ok(pool)
}

impl Stream {
    pub fn has_pool(&self) -> bool {
        !self.pool.is_null()
    }

    /// Whether kernels in this context can access `address`, which another library has allocated.
    pub fn holds(&self, address: u64) -> bool {
        use sys::CUpointer_attribute::{CU_POINTER_ATTRIBUTE_CONTEXT, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
        let (mut context, mut ordinal): (sys::CUcontext, i32) = (null_mut(), -1);
        let mut names = [CU_POINTER_ATTRIBUTE_CONTEXT, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL];
        let mut values = [(&raw mut context).cast(), (&raw mut ordinal).cast()];
        let asked = self.call(|| driver!(cuPointerGetAttributes(2, names.as_mut_ptr(), values.as_mut_ptr(), address)));
        // Memory from a pool belongs to no context.
        asked.is_ok() && ordinal as usize == self.ordinal && (context.is_null() || context == self.context)
    }

    /// Pooled memory is uninitialised, and other memory is zeroed. Returns `None` if there is no room.
    pub fn allocate(&self, bytes: usize, is_pooled: bool) -> Result<Option<u64>> {
        match self.try_allocate(bytes, is_pooled)? {
            None if self.has_pool() => self.empty_pool().and_then(|()| self.try_allocate(bytes, is_pooled)),
            address => Ok(address),
        }
    }

    /// Gives the pool's unused memory back to the driver. Freed memory counts as used until the host has synchronised
    /// with the free, so this waits for each stream's last one.
    fn empty_pool(&self) -> Result<()> {
        self.call(|| {
            capture::relaxed(|| {
                let mut frees = lock(&self.last_frees);
                std::mem::take(&mut *frees).values().try_for_each(RawEvent::synchronize)?;
                driver!(cuMemPoolTrimTo(self.pool, 0))
            })
        })
    }

    fn try_allocate(&self, bytes: usize, is_pooled: bool) -> Result<Option<u64>> {
        self.call(|| {
            let mut address = 0;
            // SAFETY: the handles are live, and both calls write only `address`.
            let code = unsafe {
                match is_pooled {
                    true => cuda!(cuMemAllocFromPoolAsync(&mut address, bytes, self.pool, self.handle)),
                    false => cuda!(cuMemAlloc_v2(&mut address, bytes)),
                }
            };
            if code == CUresult::CUDA_ERROR_OUT_OF_MEMORY {
                return Ok(None);
            }
            check(if is_pooled { "cuMemAllocFromPoolAsync" } else { "cuMemAlloc" }, code)?;
            if !is_pooled {
                // SAFETY: `bytes` bytes were just allocated at `address`.
                unsafe { self.zero(address, bytes) }?;
            }
            Ok(Some(address))
        })
    }

    /// # Safety
    /// `address` must be valid for `bytes` bytes.
    pub unsafe fn zero(&self, address: u64, bytes: usize) -> Result<()> {
        self.call(|| driver!(cuMemsetD8Async(address, 0, bytes, self.handle)))
    }

    /// Split-K scratch: the flags, and then one or two `copies` of the GPU's register files, which bound the sums.
    pub fn scratch(&self, copies: usize) -> Result<u64> {
        let scratch = &mut lock(&self.scratch)[copies - 1];
        let len = dx_core::SCRATCH_FLAG_BYTES + copies * self.hardware.sm_count * (256 << 10);
        if scratch.is_none() {
            *scratch = self.aside(|stream| stream.allocate(len, false))?;
        }
        scratch.ok_or_else(|| Error::OutOfMemory { device: self.name.clone(), len, element_size: 1 })
    }

    /// Frees the memory after the kernels already in the stream, which may still use it.
    ///
    /// # Safety
    /// The memory must come from `allocate`, and no other stream may use it any more.
    pub unsafe fn free(&self, address: u64, is_pooled: bool) {
        let _ = match is_pooled {
            true => self.call(|| driver!(cuMemFreeAsync(address, self.handle))).and_then(|()| self.note_free()),
            false => self.synchronize().and_then(|()| self.call(|| driver!(cuMemFree_v2(address)))),
        };
    }

    fn note_free(&self) -> Result<()> {
        let mut frees = lock(&self.last_frees);
        frees.extend(self.record_outside_graph()?.map(|event| (self.handle.addr(), event)));
        Ok(())
    }

    /// Copies within or between host and device memory, and waits.
    ///
    /// # Safety
    /// `to` and `from` must each be valid for `bytes` bytes.
    pub unsafe fn copy(&self, to: u64, from: u64, bytes: usize) -> Result<()> {
        self.call(|| driver!(cuMemcpyAsync(to, from, bytes, self.handle)))?;
        self.synchronize()
    }
}
