//! Lets another library provide a device's memory.

use super::Device;
use crate::Result;
use dx_core::ElementType;
use std::any::Any;
use std::sync::Arc;

/// Keeps another library's memory alive. Dropping it returns the memory to that library.
pub type Owner = Box<dyn Any + Send + Sync>;

/// Another library's stream-ordered allocator, such as PyTorch's, for [`Device::with_allocator`].
///
/// # Safety
/// An allocation must lie in the device's memory and be aligned to 16 bytes. Work that is enqueued in the device's
/// stream after the allocation, and before its owner is dropped, must have exclusive use of the memory.
pub unsafe trait Allocator: Send + Sync + 'static {
    /// Returns the address of the elements of a contiguous array and their owner, or `None` if there is no room. The
    /// `shape` is a length, or the rows and columns of a row-major matrix, so that a tensor needs no reshaping.
    ///
    /// # Errors
    /// If the allocator cannot be used at all. The call that asked for the memory then returns this error.
    fn allocate(&self, element: ElementType, shape: &[usize]) -> Result<Option<(u64, Owner)>>;
}

impl Device {
    /// Returns the same device and stream, with all new buffers and the scratch memory of pipelines taken from
    /// `allocator`. Allocating and dropping those buffers then never waits.
    ///
    /// dx keeps the allocator for as long as it may enqueue work in the stream, so the allocator can keep another
    /// library's stream alive. The exception is the wait for the stream when the device's last handle is dropped.
    ///
    /// A device with another stream, from [`Self::fork`] or [`Self::with_stream`], does not use the allocator.
    #[must_use]
    pub fn with_allocator(&self, allocator: Arc<dyn Allocator>) -> Self {
        Self { allocator: Some(allocator), ..self.clone() }
    }
}
