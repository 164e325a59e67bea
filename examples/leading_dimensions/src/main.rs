//! Leading dimensions in shared memory, fixed at compile time or given at run time, and in global memory.

mod kernels;

use dx::prelude::*;
use dx_support::{check, poisoned, product, random, upload};
use kernels::{Packed, Padded, at_compile_time, at_run_time};

fn main() -> anyhow::Result<()> {
    let device = Device::best()?;
    println!("on {device}");
    let (a, b) = (random::<f16>(Packed::M, Packed::K, 1), random::<f16>(Packed::K, Packed::N, 2));
    let expected = product(&a, &b);
    // Matrices in global memory carry their own.
    let a = upload(&device, &a, get_layout_gmem_a::<Packed>().with_ld(48))?;
    let b = upload(&device, &b, get_layout_gmem_b::<Packed>().with_ld(35))?;

    let mut c = poisoned(&device, get_layout_gmem_c::<Packed>())?;
    at_compile_time::launch(&device, 1, (&a, &b, &mut c))?;
    check(&format!("{:?} at compile time", Padded::LEADING_DIMENSION), &c, &expected, 1e-6)?;

    for [lda, ldb, ldc] in [[40, 56, 36], [33, 34, 35]] {
        let mut c = poisoned(&device, get_layout_gmem_c::<Packed>())?;
        let bytes = get_shared_storage_size_with_ld::<Packed>(lda, ldb, ldc)?;
        at_run_time::on(&device)?.with_dynamic_shared(bytes).launch(1, (&a, &b, &mut c, [lda, ldb, ldc]))?;
        check(&format!("{:?} at run time, in {bytes} bytes", [lda, ldb, ldc]), &c, &expected, 1e-6)?;
    }
    Ok(())
}
