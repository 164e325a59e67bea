//! Pinned memory, peer access and asynchronous copies.

use super::check;
use super::staging::StagedCopy;
use super::stream::Stream;
use crate::Result;
use cudarc::driver::sys::{self, CUresult};
use std::ffi::c_void;
use std::ops::Range;

/// The driver's limit on the pitch of a 2D copy, in bytes.
const MAX_PITCH: usize = i32::MAX as usize;
/// From this size on, a copy of pageable memory is faster through our own buffers than through the driver's.
const STAGING_PAYS: usize = 4 << 20;

impl Stream {
    pub fn free_memory(&self) -> Result<usize> {
        let mut free = 0;
        self.call(|| driver!(cuMemGetInfo_v2(&mut free, &mut 0))).map(|()| free)
    }

    pub fn enable_peer_access(&self, other: &Self) -> Result<()> {
        let (mut devices, mut is_linked) = ([0; 2], 0);
        driver!(cuDeviceGet(&mut devices[0], self.ordinal as i32))?;
        driver!(cuDeviceGet(&mut devices[1], other.ordinal as i32))?;
        driver!(cuDeviceCanAccessPeer(&mut is_linked, devices[0], devices[1]))?;
        if is_linked == 0 {
            return Ok(());
        }
        // SAFETY: contexts are never freed.
        let is_enabled = self.call(|| match unsafe { cuda!(cuCtxEnablePeerAccess(other.context, 0)) } {
            CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED => Ok(true),
            // Without NVSwitch, a GPU has at most eight peers, and reaches the others through the host.
            CUresult::CUDA_ERROR_TOO_MANY_PEERS => Ok(false),
            code => check("cuCtxEnablePeerAccess", code).map(|()| true),
        })?;
        if !is_enabled || !other.has_pool() {
            return Ok(());
        }
        // Peer access does not cover a memory pool, which has its own access rights.
        let access = sys::CUmemAccessDesc {
            location: sys::CUmemLocation { type_: sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE, id: devices[0] },
            flags: sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
        };
        self.call(|| driver!(cuMemPoolSetAccess(other.pool, &access, 1)))
    }

    /// Whether the first byte and the last byte are each device memory or page-locked.
    fn knows_ends(&self, address: u64, bytes: usize) -> Result<[bool; 2]> {
        let knows = |address: u64| {
            // This returns zero for unknown memory. `cuPointerGetAttribute` fails, which compute-sanitizer reports.
            let mut attribute = sys::CUpointer_attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
            let mut kind = 0u32;
            driver!(cuPointerGetAttributes(1, &mut attribute, &mut (&raw mut kind).cast(), address)).map(|()| kind != 0)
        };
        self.call(|| Ok([knows(address)?, knows(address + bytes as u64 - 1)?]))
    }

    /// Whether the first or the last byte is host memory that is not page-locked.
    pub fn is_pageable(&self, address: u64, bytes: usize) -> Result<bool> {
        Ok(self.knows_ends(address, bytes)?.contains(&false))
    }

    /// Returns false if the memory was already pinned.
    pub fn pin(&self, address: u64, bytes: usize) -> Result<bool> {
        if !self.is_pageable(address, bytes)? {
            return Ok(false);
        }
        let lock = |flags| {
            // SAFETY: the driver only locks the pages, and refuses those that are not mapped.
            let code =
                unsafe { cuda!(cuMemHostRegister_v2(address as _, bytes, sys::CU_MEMHOSTREGISTER_PORTABLE | flags)) };
            check("cuMemHostRegister", code)
        };
        // Read-only pages need `READ_ONLY`. That flag stops the GPU from writing, so it is only the fallback.
        self.call(|| lock(0).or_else(|error| lock(sys::CU_MEMHOSTREGISTER_READ_ONLY).or(Err(error))))?;
        Ok(true)
    }

    pub fn unpin(&self, address: u64) {
        // Other streams may still be copying from this memory, so wait for the whole context.
        let _ = self.call(|| driver!(cuCtxSynchronize()).and(driver!(cuMemHostUnregister(address as *mut c_void))));
    }

    /// # Safety
    /// As for `Device::enqueue_copy_from`.
    pub unsafe fn copy_from_peer(&self, to: u64, source: &Self, from: u64, bytes: usize) -> Result<()> {
        // Memory from a pool belongs to no context, so with no peer access a plain copy cannot reach it.
        self.call(|| driver!(cuMemcpyPeerAsync(to, self.context, from, source.context, bytes, self.handle)))
    }

    /// # Safety
    /// As for `Device::enqueue_copy`.
    pub unsafe fn copy_lines(
        &self,
        to: (u64, usize),
        from: (u64, usize),
        line_bytes: usize,
        lines: usize,
    ) -> Result<()> {
        if lines == 0 || line_bytes == 0 {
            return Ok(());
        }
        let is_staged = |(address, pitch): (u64, usize)| {
            let [first, last] = self.knows_ends(address, (lines - 1) * pitch + line_bytes)?;
            // The driver refuses memory of which only a part is locked.
            Result::Ok(first != last || (!first && lines * line_bytes >= STAGING_PAYS))
        };
        // SAFETY: the caller guarantees that the lines at both ends stay valid and do not overlap.
        unsafe {
            if is_staged(from)? {
                self.upload_staged(StagedCopy { host: from, device: to, line_bytes, lines })
            } else if is_staged(to)? {
                self.download_parts(to, from, line_bytes, lines, &|_| 0..line_bytes)
            } else {
                self.copy_directly(to, from, line_bytes, lines)
            }
        }
    }

    /// # Safety
    /// As for `Device::download_parts`.
    pub unsafe fn download_parts(
        &self,
        to: (u64, usize),
        from: (u64, usize),
        line_bytes: usize,
        lines: usize,
        wanted: &(dyn Fn(usize) -> Range<usize> + Sync),
    ) -> Result<()> {
        // SAFETY: the caller guarantees the device's lines, and the wanted bytes on the host.
        unsafe { self.download_staged(StagedCopy { host: to, device: from, line_bytes, lines }, wanted) }
    }

    /// # Safety
    /// As for `Device::enqueue_copy`.
    pub(super) unsafe fn copy_directly(
        &self,
        to: (u64, usize),
        from: (u64, usize),
        line_bytes: usize,
        lines: usize,
    ) -> Result<()> {
        if lines <= 1 || to.1.max(from.1) > MAX_PITCH {
            return self.call(|| {
                (0..lines).try_for_each(|line| {
                    let [to, from] = [to, from].map(|(address, pitch)| address + (line * pitch) as u64);
                    driver!(cuMemcpyAsync(to, from, line_bytes, self.handle))
                })
            });
        }
        let copy = sys::CUDA_MEMCPY2D {
            srcXInBytes: 0,
            srcY: 0,
            srcMemoryType: sys::CUmemorytype::CU_MEMORYTYPE_UNIFIED,
            srcHost: std::ptr::null(),
            srcDevice: from.0,
            srcArray: std::ptr::null_mut(),
            srcPitch: from.1,
            dstXInBytes: 0,
            dstY: 0,
            dstMemoryType: sys::CUmemorytype::CU_MEMORYTYPE_UNIFIED,
            dstHost: std::ptr::null_mut(),
            dstDevice: to.0,
            dstArray: std::ptr::null_mut(),
            dstPitch: to.1,
            WidthInBytes: line_bytes,
            Height: lines,
        };
        self.call(|| driver!(cuMemcpy2DAsync_v2(&copy, self.handle)))
    }
}
