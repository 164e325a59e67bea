//! Streams, and the events that order their work.

use super::{Gpu, capture, check};
use crate::Result;
use cudarc::driver::sys::{self, CUresult};
use std::ptr::null_mut;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

/// A GPU, and one of its streams.
pub struct Stream {
    gpu: &'static Gpu,
    pub handle: sys::CUstream,
    /// Room for one and for two partial sums per block, which the stream's pipelines use in turn. The larger does not
    /// replace the smaller, as a CUDA graph may hold the smaller's address.
    pub(super) scratch: Mutex<[Option<u64>; 2]>,
    /// Set once the stream is dropped and its work is done.
    pub ended: Arc<OnceLock<()>>,
    owner: StreamOwner,
}

/// Who destroys a stream.
pub enum StreamOwner {
    Dx,
    Other { _kept: Option<Arc<dyn Send + Sync>> },
}

/// `CU_STREAM_PER_THREAD`, which means a different stream in each thread.
const PER_THREAD: usize = 2;

pub struct RawEvent {
    gpu: &'static Gpu,
    handle: sys::CUevent,
    /// Whether it was recorded during a graph capture.
    is_captured: bool,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Stream {}
// SAFETY: as above.
unsafe impl Sync for Stream {}
// SAFETY: as above.
unsafe impl Send for RawEvent {}
// SAFETY: as above.
unsafe impl Sync for RawEvent {}

impl std::ops::Deref for Stream {
    type Target = Gpu;

    fn deref(&self) -> &Gpu {
        self.gpu
    }
}

impl Stream {
    /// A lower `priority` runs first. The driver clamps it to the range that it supports.
    pub(super) fn new(gpu: &'static Gpu, priority: i32) -> Result<Self> {
        let (mut handle, flags) = (null_mut(), sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32);
        gpu.call(|| driver!(cuStreamCreateWithPriority(&mut handle, flags, priority)))?;
        Ok(Self { gpu, handle, scratch: Mutex::default(), ended: Arc::default(), owner: StreamOwner::Dx })
    }

    /// Whether another library's stream belongs to this GPU's context, and is not the per-thread default stream.
    pub fn can_use(&self, handle: sys::CUstream, context: Option<sys::CUcontext>) -> Result<bool> {
        let mut found = context.unwrap_or_default();
        if context.is_none() {
            self.call(|| driver!(cuStreamGetCtx(handle, &mut found)))?;
        }
        Ok(found == self.context && handle.addr() != PER_THREAD)
    }

    pub fn adopt(&self, handle: sys::CUstream, owner: StreamOwner) -> Self {
        Self { gpu: self.gpu, handle, scratch: Mutex::default(), ended: Arc::default(), owner }
    }

    pub fn fork(&self) -> Result<Self> {
        Self::new(self.gpu, -1)
    }

    pub fn synchronize(&self) -> Result<()> {
        self.call(|| driver!(cuStreamSynchronize(self.handle)))
    }

    pub fn record(&self, is_timed: bool) -> Result<RawEvent> {
        self.gpu.record_in(self.handle, is_timed)
    }

    /// Runs `work` on a temporary stream, outside any capture, and waits for that stream only.
    pub(super) fn aside<R>(&self, work: impl FnOnce(&Self) -> Result<R>) -> Result<R> {
        self.call(|| capture::relaxed(|| work(&self.fork()?)))
    }

    /// Records an event that the host can wait for. Returns `None` if the stream is being captured.
    pub(super) fn record_outside_graph(&self) -> Result<Option<RawEvent>> {
        self.record(false).map(|event| (!event.is_captured).then_some(event))
    }

    pub fn wait(&self, event: &RawEvent) -> Result<()> {
        self.gpu.wait_in(self.handle, event)
    }

    /// Makes future work in `later` wait for the work enqueued in `earlier` so far. Both are this GPU's streams.
    pub fn order(&self, earlier: sys::CUstream, later: sys::CUstream) -> Result<()> {
        self.gpu.wait_in(later, &self.gpu.record_in(earlier, false)?)
    }
}

impl Gpu {
    fn record_in(&'static self, stream: sys::CUstream, is_timed: bool) -> Result<RawEvent> {
        let flags = if is_timed { 0 } else { sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32 };
        self.call(|| {
            let (mut handle, is_captured) = (null_mut(), capture::is_on(stream)?);
            driver!(cuEventCreate(&mut handle, flags))?;
            let event = RawEvent { gpu: self, handle, is_captured };
            driver!(cuEventRecord(handle, stream)).map(|()| event)
        })
    }

    fn wait_in(&self, stream: sys::CUstream, event: &RawEvent) -> Result<()> {
        // A captured stream cannot wait for an event outside its graph, so the host waits instead.
        self.call(|| match !event.is_captured && capture::is_on(stream)? {
            true => capture::relaxed(|| event.synchronize()),
            false => driver!(cuStreamWaitEvent(stream, event.handle, 0)),
        })
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let _ = (self.synchronize(), self.ended.set(()));
        super::lock(&self.last_frees).remove(&self.handle.addr());
        for scratch in super::lock(&self.scratch).into_iter().flatten() {
            // SAFETY: only this stream's kernels used it.
            unsafe { self.free(scratch, false) };
        }
        if let StreamOwner::Dx = self.owner {
            let _ = self.call(|| driver!(cuStreamDestroy_v2(self.handle)));
        }
    }
}

impl RawEvent {
    pub fn is_done(&self) -> Result<bool> {
        // SAFETY: the handle is live.
        self.gpu.call(|| match unsafe { cuda!(cuEventQuery(self.handle)) } {
            CUresult::CUDA_ERROR_NOT_READY => Ok(false),
            code => check("cuEventQuery", code).map(|()| true),
        })
    }

    pub fn synchronize(&self) -> Result<()> {
        self.gpu.call(|| driver!(cuEventSynchronize(self.handle)))
    }

    /// Waits for this event. Both must be timed.
    pub fn since(&self, earlier: &Self) -> Result<Duration> {
        let mut milliseconds = 0.0;
        self.synchronize()?;
        self.gpu.call(|| driver!(cuEventElapsedTime(&mut milliseconds, earlier.handle, self.handle)))?;
        Ok(Duration::from_secs_f32(milliseconds.max(0.0) / 1e3))
    }
}

impl Drop for RawEvent {
    fn drop(&mut self) {
        let _ = self.gpu.call(|| driver!(cuEventDestroy_v2(self.handle)));
    }
}
