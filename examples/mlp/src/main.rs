//! Runs the two layers on sizes that leave edges.

use dx::prelude::*;
use dx_support::{check, device_from_sm80, poisoned, product, random, rounded, upload};
use mlp::kernels::two_layers;

fn main() -> anyhow::Result<()> {
    let (device, rows, [inputs, hidden, outputs]) = (device_from_sm80()?, 700, [136, 120, 104]);
    let (x, w1, w2) =
        (random::<f16>(rows, inputs, 1), random::<f16>(inputs, hidden, 2), random::<f16>(hidden, outputs, 3));
    let expected = product(&rounded::<f16>(&product(&x, &w1).mapv(|x| x.re.max(0.0).into())), &w2);
    let x = upload(&device, &x, Layout::row_major(rows, inputs))?;
    let w1 = upload(&device, &w1, Layout::col_major(inputs, hidden))?;
    let w2 = upload(&device, &w2, Layout::col_major(hidden, outputs))?;
    let mut y = poisoned(&device, Layout::row_major(rows, outputs))?;

    let launcher = two_layers::on(&device)?;
    let pipeline = Pipeline::new(&launcher, &x, &w1)?;
    launcher.launch(pipeline.grid(), (&pipeline, &w2, &mut y))?;
    check("y = max(x w1, 0) w2", &y, &expected, 3e-4)
}
