//! A kernel that is loaded on a device.

use crate::Result;
use crate::device::Device;
use crate::driver::Function;
use crate::error::Error;
use dx_core::Bounds;

/// The part of a [`Launcher`](crate::Launcher) that does not depend on the kernel's type.
pub(crate) struct Loaded {
    pub device: Device,
    pub name: &'static str,
    pub bounds: &'static Bounds,
    pub function: Option<Function>,
    pub dynamic_shared: usize,
    pub is_cooperative: bool,
}

impl Loaded {
    /// The bytes of shared memory that the kernel itself uses, excluding a pipeline's.
    pub fn own_shared(&self) -> usize {
        self.bounds.shared.saturating_add(self.dynamic_shared)
    }

    pub fn shared_bytes(&self) -> Result<usize> {
        let (static_bytes, dynamic_bytes, limit) =
            (self.bounds.shared, self.dynamic_shared, self.device.shared_limit());
        Some(self.own_shared()).filter(|&bytes| bytes <= limit).ok_or(Error::SharedMemory {
            kernel: self.name,
            static_bytes,
            dynamic_bytes,
            limit,
        })
    }

    /// How many clusters run at once, with no more than the kernel's `blocks_per_sm` on a multiprocessor.
    pub fn resident_clusters(&self, size: usize, shared: usize) -> Result<usize> {
        let (architecture, wanted) = (self.bounds.architecture(), self.bounds.blocks_per_sm);
        let fitting = (2..=wanted).rfind(|&blocks| shared <= architecture.shared_bytes_of_each(blocks));
        let most = self.device.sm_count() * fitting.unwrap_or(1) / size;
        match self.device.gpu.as_ref().zip(self.function) {
            Some((gpu, function)) if size > 1 => {
                Ok(gpu.resident_clusters(function, self.bounds.block, shared, size)?.min(most).max(1))
            }
            _ => Ok(most),
        }
    }
}
