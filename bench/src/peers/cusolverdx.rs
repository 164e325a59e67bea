//! The kernels that `peer/cusolverdx.py` builds.

use super::cubin::{Function, Listed, list};
use anyhow::{Result, ensure};
use dx::Device;

/// The version in the libmathdx that xtask fetches.
pub const NAME: &str = "cuSolverDx 0.6.0";

pub struct Variant {
    pub name: String,
    per_block: usize,
    factor: Function,
}

/// Every variant of a routine for this order.
pub fn load(routine: &str, n: usize) -> Result<Vec<Variant>> {
    let load = |listed: &Listed<3>| {
        let [per_block, threads, shared_bytes] = listed.numbers;
        let factor = listed.function(c"factor", threads, shared_bytes)?;
        Ok(Variant { name: format!("{NAME} {}", listed.name), per_block, factor })
    };
    let all = list("DX_SOLVER_PEER_DIR", "solvers")?;
    all.iter().filter(|listed| listed.name.starts_with(&format!("{routine}-{n}-"))).map(load).collect()
}

impl Variant {
    /// Factors `count` matrices in place. Pivots count from 1.
    ///
    /// # Safety
    /// The addresses must hold `count` packed matrices, their pivots or tau, and a status for each.
    pub unsafe fn enqueue(&self, device: &Device, count: usize, addresses: [u64; 3]) -> Result<()> {
        ensure!(count.is_multiple_of(self.per_block), "{} needs whole blocks", self.name);
        // SAFETY: the caller guarantees that the addresses hold `count` matrices and their outputs.
        unsafe { self.factor.enqueue(device, count / self.per_block, addresses) }
    }
}
