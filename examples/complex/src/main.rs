//! The Gram matrix of complex vectors.

mod kernels;

use dx::prelude::*;
use dx_support::{check, poisoned, product, random, upload};

type Product = kernels::Product<75>;

fn main() -> anyhow::Result<()> {
    let device = Device::best()?;
    println!("on {device}");
    let (x, scale) = (random::<Complex<f64>>(Product::K, Product::N, 1), Complex::new(0.5, -2.0));
    let expected = product(&x.t().mapv(|value| value.conj()), &x) * scale;
    let x = upload(&device, &x, get_layout_gmem_b::<Product>())?;
    let mut gram = poisoned(&device, get_layout_gmem_c::<Product>())?;
    kernels::gram::launch(&device, 1, (scale, &x, &mut gram))?;
    check("scale x^H x", &gram, &expected, 1e-15)
}
