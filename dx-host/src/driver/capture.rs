//! Keeps work that is done only once out of a CUDA graph that the user is capturing.

use super::check;
use crate::Result;
use cudarc::driver::sys::{self, CUstreamCaptureMode, CUstreamCaptureStatus};

/// Runs `calls` in the relaxed capture mode, which lets this thread allocate and wait during a stream capture.
pub fn relaxed<R>(calls: impl FnOnce() -> Result<R>) -> Result<R> {
    let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
    driver!(cuThreadExchangeStreamCaptureMode(&mut mode))?;
    let result = calls();
    driver!(cuThreadExchangeStreamCaptureMode(&mut mode)).and(result)
}

pub fn is_on(stream: sys::CUstream) -> Result<bool> {
    let mut status = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
    driver!(cuStreamIsCapturing(stream, &mut status))?;
    Ok(status != CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE)
}
