//! Runs the product as the cost model chooses, and then emulated although it is small.

use dx::prelude::*;
use dx_blas::Emulation;
use dx_support::{check, device_from_sm80, poisoned, product, random, upload};
use emulated::kernels::magnitudes;

fn main() -> anyhow::Result<()> {
    let (device, [m, n, k]) = (device_from_sm80()?, [131, 70, 100]);
    let (a, b) = (random::<f64>(m, k, 1), random::<f64>(k, n, 2));
    let expected = product(&a, &b).mapv(|sum| sum.re.abs().into());
    let (a, b) = (upload::<f64>(&device, &a, Layout::row_major(m, k))?, upload(&device, &b, Layout::col_major(k, n))?);

    let launcher = magnitudes::on(&device)?;
    for emulation in [Emulation::default(), Emulation::default().eager()] {
        let (pipeline, mut c) =
            (Pipeline::emulated(&launcher, &a, &b, &emulation)?, poisoned(&device, Layout::row_major(m, n))?);
        println!("{pipeline}");
        launcher.launch(pipeline.grid(), (&pipeline, &mut c))?;
        check("|a b|", &c, &expected, 1e-15)?;
    }
    Ok(())
}
