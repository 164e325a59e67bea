//! Closures inside a product: here they dequantise its weights, among other things.

mod kernels;

use dx::prelude::*;
use dx_support::{Number, check, product, random, upload};
use kernels::{Quantisation, transform};

type Product = kernels::Product<75>;

fn main() -> anyhow::Result<()> {
    let device = Device::best()?;
    println!("on {device}");
    let (m, n, k) = (Product::M, Product::N, Product::K);
    let (x, weights, y) = (random::<f16>(m, k, 1), random::<u8>(k, n, 2), random::<f32>(m, n, 3));
    let quantisation = Quantisation { scale: 1.0 / 256.0, zero_point: 130 };
    let real_weights = (&weights - f64::from(quantisation.zero_point)) * f64::from(quantisation.scale);
    let expected =
        (product(&x.mapv(|x| Number::from(x.re.abs())), &real_weights) + &y * &y).mapv(|y| Number::from(y.re.tanh()));

    let x = upload(&device, &x, get_layout_gmem_a::<Product>())?;
    let weights = upload(&device, &weights, get_layout_gmem_b::<Product>())?;
    let mut y = upload(&device, &y, get_layout_gmem_c::<Product>())?;
    transform::launch(&device, 1, (&x, &weights, quantisation, &mut y))?;
    check("y = tanh(|x| weights + y^2)", &y, &expected, 1e-6)
}
