//! Runs the layer on sizes that leave edges.

use dx::prelude::*;
use dx_support::{check, device_from_sm80, poisoned, product, random, upload};
use linear_pipelined::kernels::{Product, linear_gelu};

fn main() -> anyhow::Result<()> {
    let (device, (m, n, k)) = (device_from_sm80()?, (300, 520, 328));
    let (x, w, bias) = (random::<f16>(m, k, 1), random::<f16>(k, n, 2), random::<f16>(1, n, 3));
    let expected = (product(&x, &w) + &bias).mapv(|x| dx_support::gelu(x.re).into());
    let (x, w) = (upload(&device, &x, Layout::row_major(m, k))?, upload(&device, &w, Layout::col_major(k, n))?);
    let bias = upload(&device, &bias, Layout::row_major(1, n))?.into_memory();
    let mut y = poisoned(&device, Layout::row_major(m, n))?;

    macro_rules! launch {
        ($G:ty) => {{
            let launcher = linear_gelu::<$G>::on(&device)?;
            let pipeline = Pipeline::new(&launcher, &x, &w)?;
            launcher.launch(pipeline.grid(), (&pipeline, &bias, &mut y))?
        }};
    }
    if device.sm() == 90 {
        launch!(Product<256, 90>)
    } else {
        launch!(Product<128, 80>)
    }
    check("y = gelu(x w + bias)", &y, &expected, 5e-4)
}
