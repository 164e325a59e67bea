//! How many blocks a multiprocessor runs at once.

use dx::{Architecture, WARP_SIZE};

/// For each resource, its name and the number of blocks that it has room for.
pub struct Occupancy(pub [(&'static str, usize); 4]);

impl Occupancy {
    pub fn of(architecture: Architecture, threads: usize, registers: usize, shared_bytes: usize) -> Self {
        let warps = threads.div_ceil(WARP_SIZE).max(1);
        let reserved = architecture.shared_bytes_per_sm - architecture.shared_bytes;
        let allocated = (shared_bytes + reserved).max(1).next_multiple_of(architecture.shared_step);
        Self([
            ("registers", architecture.warps_with(registers.max(1)) / warps),
            ("shared memory", architecture.shared_bytes_per_sm / allocated),
            ("threads", architecture.warps_per_sm / warps),
            ("block slots", architecture.blocks_per_sm),
        ])
    }

    pub fn blocks(&self) -> usize {
        self.0.iter().map(|&(_, blocks)| blocks).fold(usize::MAX, usize::min)
    }
}
