//! Matrices that are stored as f16 and computed as f32, in half the shared memory.

mod kernels;

use dx::prelude::*;
use dx_support::{check, product, random, upload};
use kernels::{Computed, Product, decoupled};

fn main() -> anyhow::Result<()> {
    let device = Device::best()?;
    let (as_f16, as_f32) = (get_shared_storage_size::<Product>(), get_shared_storage_size::<Blas<Computed>>());
    println!("on {device}, by {}, in {as_f16} bytes of shared memory and not {as_f32}", Product::INSTRUCTION);

    let (m, n, k) = (Product::M, Product::N, Product::K);
    let (a, b, c) = (random::<f16>(m, k, 1), random::<f16>(k, n, 2), random::<f16>(m, n, 3));
    let expected = product(&a, &b) + &c;
    let a = upload(&device, &a, get_layout_gmem_a::<Product>())?;
    let b = upload(&device, &b, get_layout_gmem_b::<Product>())?;
    let mut c = upload(&device, &c, get_layout_gmem_c::<Product>())?;
    decoupled::launch(&device, 1, (&a, &b, &mut c))?;
    check("c = a b + c", &c, &expected, 3e-4)
}
