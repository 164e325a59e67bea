//! A whole GEMM with an epilogue of its own, on matrices that TMA can fetch and on one that it cannot.

mod kernels;

use dx::prelude::*;
use dx_support::{check, device_from_sm80, poisoned, product, random, upload};
use kernels::scaled_relu;

fn main() -> anyhow::Result<()> {
    let device = device_from_sm80()?;
    let (launcher, scale) = (scaled_relu::on(&device)?, 0.25);
    for (m, n, k) in [(500, 296, 200), (100, 72, 2000), (130, 131, 65)] {
        let (a, b) = (random::<bf16>(m, k, 1), random::<bf16>(k, n, 2));
        let expected = product(&a, &b).mapv(|x| (f64::from(scale) * x.re).max(0.0).into());
        let (a, b) = (upload(&device, &a, Layout::row_major(m, k))?, upload(&device, &b, Layout::col_major(k, n))?);
        let mut c = poisoned(&device, Layout::row_major(m, n))?;

        let pipeline = Pipeline::new(&launcher, &a, &b)?;
        launcher.launch(pipeline.grid(), (&pipeline, scale, &mut c))?;
        println!("\n{pipeline}");
        check(&format!("{m} x {n} x {k}"), &c, &expected, 3e-3)?;
    }
    Ok(())
}
