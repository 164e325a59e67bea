//! Many tiny products, one in each warp.

mod kernels;

use dx::prelude::*;
use dx_support::{download_batch, poison, product, random, relative_error, upload_batch};
use kernels::{Product, batched};

const PROBLEMS: usize = 1001;

fn main() -> anyhow::Result<()> {
    let device = Device::best()?;
    println!("on {device}");
    let (m, n, k) = (Product::M, Product::N, Product::K);
    let a: Vec<_> = (0..PROBLEMS as u64).map(|problem| random::<f32>(m, k, 2 * problem)).collect();
    let b: Vec<_> = (0..PROBLEMS as u64).map(|problem| random::<f32>(k, n, 2 * problem + 1)).collect();
    let expected: Vec<_> = a.iter().zip(&b).map(|(a, b)| product(a, b)).collect();

    let a = upload_batch(&device, &a, get_layout_gmem_a::<Product>())?;
    let b = upload_batch(&device, &b, get_layout_gmem_b::<Product>())?;
    let mut c =
        Batch::new(device.upload(&vec![poison(); PROBLEMS * m * n])?, get_layout_gmem_c::<Product>(), PROBLEMS)?;
    let blocks = PROBLEMS.div_ceil(Product::DESCRIPTION.products_per_block());
    batched::launch(&device, blocks, (&a, &b, &mut c))?;

    let results = download_batch(&c)?;
    let error = results.iter().zip(&expected).map(|(c, expected)| relative_error(c, expected)).fold(0.0, f64::max);
    println!("{PROBLEMS} products in {blocks} blocks: largest relative error {error:.1e}");
    anyhow::ensure!(error <= 1e-6, "the error is above 1e-6");
    Ok(())
}
