//! The performance figures of one model of GPU, which do not follow from its architecture.

/// The properties of a GPU that a [`CostModel`](crate::CostModel) needs. `Device::hardware` reads them from the driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Hardware {
    /// The number of multiprocessors.
    pub sm_count: usize,
    /// The highest clock of the multiprocessors, in MHz.
    pub clock_mhz: usize,
    /// The peak bandwidth of global memory, in GB/s.
    pub memory_gb_per_s: usize,
    /// The size of the L2 cache, in bytes.
    pub l2_bytes: usize,
}

impl Hardware {
    /// An H100 80GB HBM3, one of the GPUs on which the cost model's constants were measured.
    pub const H100: Self = Self { sm_count: 132, clock_mhz: 1980, memory_gb_per_s: 3352, l2_bytes: 50 << 20 };

    /// Returns a GPU of the same kind with `sm_count` multiprocessors, and memory bandwidth and L2 in proportion.
    #[must_use]
    pub const fn scaled_to(self, sm_count: usize) -> Self {
        let sm_count = dx_layout::max(sm_count, 1);
        Self {
            sm_count,
            memory_gb_per_s: self.memory_gb_per_s * sm_count / self.sm_count,
            l2_bytes: self.l2_bytes * sm_count / self.sm_count,
            ..self
        }
    }
}
