//! Checks the shared API.

use crate::kernels::shared_api::in_shared_memory;
use crate::kernels::{Product, Sum};
use crate::problems::{COUNT, Problems, poisoned};
use crate::reference::{Number, narrow, widen};
use dx::Error;
use dx::prelude::*;

pub fn run(device: &Device) -> Result<bool, Error> {
    let (problems, unread) = (Problems::new(device)?, poisoned(device, COUNT)?);
    let instruction = Product::PLAN.instruction_for(&get_layout_smem_a::<Product>(), &get_layout_smem_b::<Product>());
    let alpha = narrow::<Sum>(Number::new(2.0, 0.5));
    let mut is_right = true;
    for (name, beta, c) in [
        ("shared API", narrow::<Sum>(Number::new(3.0, -1.0)), &problems.c),
        ("shared API, beta = 0", <Sum as Element>::ZERO, &unread),
    ] {
        let mut out = poisoned(device, COUNT)?;
        in_shared_memory::launch(device, 1, (alpha, &problems.a, &problems.b, beta, c, &mut out))?;
        is_right &= problems.judge(name, instruction, [alpha, beta].map(widen), &out)?;
    }
    Ok(is_right)
}
