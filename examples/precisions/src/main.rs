//! One generic kernel in nine precisions, with the instruction that each gets.

mod kernels;

use dx::prelude::*;
use dx_support::{check, poisoned, product, random, upload};
use kernels::{Product, multiply};

macro_rules! run {
    ($device:ident, $A:ident, $B:ident, $C:ident, $tolerance:literal) => {{
        type Any = Product<$A, $B, $C, 75>;
        let (a, b) = (random::<$A>(Any::M, Any::K, 1), random::<$B>(Any::K, Any::N, 2));
        let expected = product(&a, &b);
        let (a, b) = (upload(&$device, &a, get_layout_gmem_a::<Any>())?, upload(&$device, &b, get_layout_gmem_b::<Any>())?);
        let mut c = poisoned(&$device, Layout::row_major(Any::M, Any::N))?;
        let launcher = multiply::<$A, $B, $C>::on(&$device)?;
        launcher.launch(1, (&a, &b, &mut c))?;
        let instruction = Any::DESCRIPTION.with_sm(launcher.sm()).plan()?.instruction();
        check(&format!("{} by {instruction}", stringify!($A x $B into $C)), &c, &expected, $tolerance)?;
    }};
}

fn main() -> anyhow::Result<()> {
    let device = Device::best()?;
    println!("on {device}");
    run!(device, e4m3, e5m2, f32, 3e-4);
    run!(device, f16, f16, f16, 1e-3);
    run!(device, bf16, bf16, f32, 1e-6);
    run!(device, tf32, tf32, f32, 1e-6);
    run!(device, f32, f32, f32, 1e-6);
    run!(device, f64, f64, f64, 1e-15);
    run!(device, i8, u8, i32, 0.0);
    run!(device, f16, f32, f64, 1e-15);
    run!(device, i16, i32, i64, 0.0);
    Ok(())
}
