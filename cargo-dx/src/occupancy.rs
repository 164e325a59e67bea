//! How many blocks a multiprocessor runs at once.

use dx::{Architecture, WARP_SIZE};

/// The blocks that each resource has room for.
pub struct Occupancy(pub [(&'static str, usize); 4]);

impl Occupancy {
    pub fn of(architecture: Architecture, threads: usize, registers: usize, shared_bytes: usize) -> Self {
        let warps = threads.div_ceil(WARP_SIZE).max(1);
        // A warp draws on one of four files of 16384 registers, in steps of eight per thread.
        let warps_by_registers = 4 * (16384 / (registers.max(1).next_multiple_of(8) * WARP_SIZE));
        let reserved = architecture.shared_bytes_per_sm - architecture.shared_bytes;
        let allocated = (shared_bytes + reserved).max(1).next_multiple_of(if architecture.sm < 80 { 256 } else { 128 });
        Self([
            ("registers", warps_by_registers / warps),
            ("shared memory", architecture.shared_bytes_per_sm / allocated),
            ("threads", architecture.warps_per_sm / warps),
            ("block slots", architecture.blocks_per_sm),
        ])
    }

    pub fn blocks(&self) -> usize {
        self.0.iter().map(|&(_, blocks)| blocks).fold(usize::MAX, usize::min)
    }
}
