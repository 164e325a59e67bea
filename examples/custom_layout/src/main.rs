//! Tiles in layouts of the user's own: one nested, one swizzled.

mod kernels;

use dx::prelude::*;
use dx_support::{check, poisoned, product, random, upload};
use kernels::{Blocked, Swizzled, custom_layout};

type Product = kernels::Product<75>;

fn main() -> anyhow::Result<()> {
    let device = Device::best()?;
    let launcher = custom_layout::on(&device)?;
    let plan = Product::DESCRIPTION.with_sm(launcher.sm()).plan()?;
    println!("on {device}, by {}", plan.instruction_for(&Blocked::LAYOUT, &Swizzled::LAYOUT));
    for (name, layout) in [("a", Blocked::LAYOUT), ("b", Swizzled::LAYOUT)] {
        println!("{name}: {} elements, aligned to {} bytes", layout.cosize(), layout.alignment(size_of::<f16>()));
    }

    let (a, b) = (random::<f16>(Product::M, Product::K, 1), random::<f16>(Product::K, Product::N, 2));
    let expected = product(&a, &b);
    let a = upload(&device, &a, get_layout_gmem_a::<Product>())?;
    let b = upload(&device, &b, get_layout_gmem_b::<Product>())?;
    let mut c = poisoned(&device, get_layout_gmem_c::<Product>())?;
    launcher.launch(1, (&a, &b, &mut c))?;
    check("c = a b", &c, &expected, 1e-6)
}
