//! The three forms of `execute`, each on one block.

mod kernels;

use dx::prelude::*;
use dx_support::{check, poisoned, product, random, upload};
use kernels::{accumulating, in_shared_memory, returning};

// Sizes and layouts in global memory are the same for every `Sm`.
type Product = kernels::Product<75>;

fn main() -> anyhow::Result<()> {
    let device = Device::best()?;
    println!("on {device}");
    let (m, n, k) = (Product::M, Product::N, Product::K);
    let (a, b, c) = (random::<f16>(m, k, 1), random::<f16>(k, n, 2), random::<f32>(m, n, 3));
    let ab = product(&a, &b);
    let a = upload(&device, &a, get_layout_gmem_a::<Product>())?;
    let b = upload(&device, &b, get_layout_gmem_b::<Product>())?;

    let mut result = upload(&device, &c, get_layout_gmem_c::<Product>())?;
    in_shared_memory::launch(&device, 1, (2.0, &a, &b, -0.5, &mut result))?;
    check("c = 2 a b - c / 2", &result, &(&ab * 2.0 - &c * 0.5), 1e-6)?;

    let mut result = upload(&device, &c, get_layout_gmem_c::<Product>())?;
    accumulating::launch(&device, 1, (&a, &b, &mut result))?;
    check("c += a b", &result, &(&ab + &c), 1e-6)?;

    let mut result = poisoned(&device, get_layout_gmem_c::<Product>())?;
    returning::launch(&device, 1, (&a, &b, &mut result))?;
    check("c = a b", &result, &ab, 1e-6)
}
