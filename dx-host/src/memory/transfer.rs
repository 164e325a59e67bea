//! Page-locking and asynchronous copies, for a runtime that moves data itself while its kernels run.

use crate::Result;
use crate::device::Device;
use crate::driver::stream::Stream;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError, Weak};

/// What the CPU executor reports as its free memory.
const CPU_FREE_BYTES: usize = 4 << 30;

/// Host memory that is page-locked until this is dropped.
#[must_use]
pub struct Pinned {
    _lock: Option<Arc<PageLock>>,
}

/// Shared by all callers that pin exactly this range. One that pins only a part must not keep the whole range locked.
struct PageLock {
    gpu: Arc<Stream>,
    addresses: Range<u64>,
}

static PAGE_LOCKS: Mutex<Vec<Weak<PageLock>>> = Mutex::new(Vec::new());

impl Drop for PageLock {
    fn drop(&mut self) {
        self.gpu.unpin(self.addresses.start);
    }
}

impl Device {
    /// Returns the CUDA driver's number for the GPU, or `None` for the CPU executor.
    pub fn ordinal(&self) -> Option<usize> {
        self.gpu.as_ref().map(|gpu| gpu.ordinal)
    }

    /// Returns the bytes of device memory that are free now. The CPU executor reports 4 GiB.
    ///
    /// # Errors
    /// If an earlier kernel faulted.
    pub fn free_memory(&self) -> Result<usize> {
        self.gpu.as_deref().map_or(Ok(CPU_FREE_BYTES), Stream::free_memory)
    }

    /// Lets this device reach the memory of `other` directly, if a link joins them. Otherwise, copies between them pass
    /// through the host.
    ///
    /// # Errors
    /// If the devices are linked, but the driver refuses to enable the access.
    pub fn enable_peer_access(&self, other: &Self) -> Result<()> {
        let pair = self.gpu.as_ref().zip(other.gpu.as_ref()).filter(|_| !self.shares_memory_with(other));
        pair.map_or(Ok(()), |(gpu, other)| gpu.enable_peer_access(other))
    }

    /// Page-locks host memory for all GPUs, so that copies are faster and do not block. Memory that is locked already
    /// stays as it is.
    ///
    /// # Errors
    /// If the system refuses.
    ///
    /// # Safety
    /// The memory must stay allocated until the result is dropped, which waits for all work of this GPU.
    pub unsafe fn pin(&self, address: u64, bytes: usize) -> Result<Pinned> {
        let Some(gpu) = self.gpu.clone().filter(|_| bytes > 0) else { return Ok(Pinned { _lock: None }) };
        let (addresses, mut locks) =
            (address..address + bytes as u64, PAGE_LOCKS.lock().unwrap_or_else(PoisonError::into_inner));
        locks.retain(|lock| lock.strong_count() > 0);
        if let Some(lock) = locks.iter().filter_map(Weak::upgrade).find(|lock| lock.addresses == addresses) {
            return Ok(Pinned { _lock: Some(lock) });
        }
        let lock = gpu.pin(address, bytes)?.then(|| Arc::new(PageLock { gpu, addresses }));
        locks.extend(lock.iter().map(Arc::downgrade));
        Ok(Pinned { _lock: lock })
    }

    /// Returns whether this host memory is pageable, so that a copy of it blocks the caller. Only the first and the
    /// last byte are checked. On the CPU executor, it is always false.
    ///
    /// # Errors
    /// If an earlier kernel faulted.
    pub fn is_pageable(&self, address: u64, bytes: usize) -> Result<bool> {
        self.gpu.as_ref().filter(|_| bytes > 0).map_or(Ok(false), |gpu| gpu.is_pageable(address, bytes))
    }

    /// Enqueues a 2D copy of `lines` runs of `line_bytes` bytes. `to` and `from` are each an address and a pitch in
    /// bytes, one on the host and one on this device. If the host's memory is pageable, it waits for the copy.
    ///
    /// # Errors
    /// If an earlier kernel faulted.
    ///
    /// # Safety
    /// The runs must not overlap. Until the copy is done they must stay allocated, nothing may write them, and nothing
    /// may read those of `to`.
    pub unsafe fn enqueue_copy(
        &self,
        to: (u64, usize),
        from: (u64, usize),
        line_bytes: usize,
        lines: usize,
    ) -> Result<()> {
        // SAFETY: the caller guarantees that the runs stay valid, do not overlap, and are not used meanwhile.
        unsafe {
            match &self.gpu {
                Some(gpu) => gpu.copy_lines(to, from, line_bytes, lines),
                None => self.download_parts(to, from, line_bytes, lines, &|_| 0..line_bytes),
            }
        }
    }

    /// Enqueues a copy from the memory of `source` to that of this device, with or without peer access.
    ///
    /// # Errors
    /// If an earlier kernel faulted.
    ///
    /// # Safety
    /// As for [`Self::enqueue_copy`]. Both devices must be GPUs, or neither.
    pub unsafe fn enqueue_copy_from(&self, to: u64, source: &Self, from: u64, bytes: usize) -> Result<()> {
        // SAFETY: the caller guarantees both ranges, and that both devices are GPUs or neither is.
        unsafe {
            match self.gpu.as_ref().zip(source.gpu.as_ref()) {
                Some((gpu, source)) => gpu.copy_from_peer(to, source, from, bytes),
                None => self.enqueue_copy((to, 0), (from, 0), bytes, 1),
            }
        }
    }

    /// Copies to the host as [`Self::enqueue_copy`] does, but writes only the bytes in `wanted(line)` of each run. It
    /// waits for the copy.
    ///
    /// # Errors
    /// If an earlier kernel faulted.
    ///
    /// # Safety
    /// As for [`Self::enqueue_copy`], for the wanted bytes. Each range from `wanted` must lie within `0..line_bytes`.
    pub unsafe fn download_parts(
        &self,
        to: (u64, usize),
        from: (u64, usize),
        line_bytes: usize,
        lines: usize,
        wanted: &(dyn Fn(usize) -> Range<usize> + Sync),
    ) -> Result<()> {
        if let Some(gpu) = &self.gpu {
            // SAFETY: the caller guarantees the device's runs, and the wanted bytes on the host.
            return unsafe { gpu.download_parts(to, from, line_bytes, lines, wanted) };
        }
        for line in 0..lines {
            let run = wanted(line);
            let start = |(address, pitch): (u64, usize)| {
                std::ptr::with_exposed_provenance_mut::<u8>(address as usize + line * pitch + run.start)
            };
            // SAFETY: the caller guarantees that the wanted bytes are valid at both ends, and do not overlap.
            unsafe { start(to).copy_from_nonoverlapping(start(from), run.len()) };
        }
        Ok(())
    }
}
