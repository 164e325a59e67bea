//! What layouts cost, line by line, as the CPU executor counts it. A GPU runs the same launches, for a profiler.

mod kernels;

use dx::prelude::*;
use dx_support::{check, poisoned, product, random, upload};
use kernels::{Halves, Singles, laid_out};

/// `gap` elements after each column of C in global memory move its columns off the starts of sectors.
macro_rules! run {
    ($G:ident, $A:ident, $B:ident, $C:ident, gap $gap:literal) => {
        let (a, b) = (random::<<$G as Descriptor>::A>($G::M, $G::K, 1), random::<<$G as Descriptor>::B>($G::K, $G::N, 2));
        let gpu = Some(Device::best()?).filter(|device| device.is_gpu() && device.sm() >= 80);
        for device in gpu.into_iter().chain([Device::cpu()]) {
            let (on_a, on_b) = (upload(&device, &a, get_layout_gmem_a::<$G>())?, upload(&device, &b, get_layout_gmem_b::<$G>())?);
            let mut c = poisoned(&device, get_layout_gmem_c::<$G>().with_ld($G::M + $gap))?;
            let launcher = laid_out::<$G, $A<$G>, $B<$G>, $C<$G>>::on(&device)?;
            if device.is_gpu() {
                launcher.launch(1, (&on_a, &on_b, &mut c))?;
            } else {
                println!("\n{}\n{}", stringify!($G in $A, $B and $C), launcher.profile(1, (&on_a, &on_b, &mut c))?);
            }
            check(&format!("on {device}"), &c, &product(&a, &b), 1e-6)?;
        }
    };
}

fn main() -> anyhow::Result<()> {
    run!(Halves, PlainA, PlainB, PlainC, gap 1);
    run!(Halves, SuggestedA, SuggestedB, SuggestedC, gap 0);
    run!(Singles, PlainA, PlainB, PlainC, gap 2);
    run!(Singles, SuggestedA, SuggestedB, SuggestedC, gap 0);
    Ok(())
}
