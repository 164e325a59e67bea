//! Runs the two-stage GEMM on sizes that leave edges.

use ::two_stage::kernels::{Product, shared_size, two_stage};
use dx::prelude::*;
use dx_support::{check, poisoned, product, random, upload};

fn main() -> anyhow::Result<()> {
    // Copies that overlap a product came with sm_80.
    let device = Some(Device::best()?).filter(|device| device.sm() >= 80).unwrap_or_else(Device::cpu);
    println!("on {device}, with {} bytes of shared memory", shared_size::<Product<80>>());

    let (m, n, k) = (200, 300, 232);
    let (a, b) = (random::<f16>(m, k, 1), random::<f16>(k, n, 2));
    let expected = product(&a, &b);
    let (a, b) = (upload(&device, &a, Layout::row_major(m, k))?, upload(&device, &b, Layout::col_major(k, n))?);
    let mut c = poisoned(&device, Layout::row_major(m, n))?;
    let grid = (m.div_ceil(Product::<80>::M), n.div_ceil(Product::<80>::N));
    two_stage::launch(&device, grid, (&a, &b, &mut c))?;
    check("c = a b", &c, &expected, 3e-4)
}
