//! The kernels that `peer/cublasdx_pipeline.py` builds.

use super::cubin::{Function, Listed, list};
use anyhow::{Context, Result, ensure};
use dx::{Buffer, Device};

/// The version in the libmathdx that xtask fetches.
pub const NAME: &str = "cuBLASDx 0.8.0";

/// The tile orders: this many rows of tiles are walked together, to keep their operands in L2.
const GROUPS: [usize; 3] = [1, 8, 16];

/// One cubin, which stays loaded.
pub struct Variant {
    pub name: String,
    tile: [usize; 2],
    state_bytes: usize,
    /// The blocks that the GPU holds at once.
    resident: usize,
    prepare: Function,
    gemm: Function,
}

/// A variant that is set up for one product, in one tile order.
pub struct Plan<'a> {
    pub name: String,
    variant: &'a Variant,
    /// Holds the tensor maps of A and B.
    state: Buffer<u8>,
    grid: usize,
    c: u64,
    n: usize,
    group: usize,
}

/// Every variant that was built, or why it does not load.
pub fn load(device: &Device) -> Result<Vec<Result<Variant>>> {
    let load =
        |one: &Listed<5>| Variant::load(device, one).with_context(|| format!("{NAME} {} does not load", one.name));
    Ok(list("DX_PIPELINE_PEER_DIR", "pipelines")?.iter().map(load).collect())
}

impl Variant {
    fn load(device: &Device, listed: &Listed<5>) -> Result<Self> {
        let [rows, cols, threads, shared_bytes, state_bytes] = listed.numbers;
        let (prepare, gemm) = (listed.function(c"prepare", 1, 0)?, listed.function(c"gemm", threads, shared_bytes)?);
        let resident = gemm.blocks_per_sm()? * device.sm_count();
        ensure!(resident > 0, "no block of it fits a multiprocessor");
        Ok(Self { name: listed.name.clone(), tile: [rows, cols], state_bytes, resident, prepare, gemm })
    }

    /// Sets up `c = a b` in each tile order.
    ///
    /// # Safety
    /// While the plans live, the addresses must hold packed n x n matrices of bf16, of which only B is column-major.
    pub unsafe fn plans(&self, device: &Device, [a, b, c]: [u64; 3], n: usize) -> Result<Vec<Plan<'_>>> {
        ensure!(n.is_power_of_two() && n >= 1024, "the peer's sizes are powers of two from 1024");
        let [rows, cols] = self.tile.map(|side| n / side);
        let grid = if self.name.contains("persistent") { self.resident.min(rows * cols) } else { rows * cols };
        let mut groups = GROUPS.map(|group| group.min(rows)).to_vec();
        groups.dedup();
        let plan = |group| {
            let state = device.zeros::<u8>(self.state_bytes)?;
            // SAFETY: the state has the size that the library asked for, and the caller vouches for A and B.
            unsafe { self.prepare.enqueue(device, 1, [state.raw_address(), a, b, n as u64]) }?;
            device.synchronize()?;
            Ok(Plan { name: format!("{NAME} {} group {group}", self.name), variant: self, state, grid, c, n, group })
        };
        groups.into_iter().map(plan).collect()
    }
}

impl Plan<'_> {
    pub fn enqueue(&self, device: &Device) -> Result<()> {
        let arguments = [self.state.raw_address(), self.c, self.n as u64, self.group.ilog2().into()];
        // SAFETY: `prepare` has filled the state, and the caller of `plans` keeps the matrices alive.
        unsafe { self.variant.gemm.enqueue(device, self.grid, arguments) }
            .with_context(|| format!("{} does not start", self.name))
    }
}
