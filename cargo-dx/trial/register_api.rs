//! Checks the register API, and times it.

use crate::kernels::register_api::in_registers;
use crate::kernels::{LAYOUTS, Product, Sum};
use crate::problems::{COUNT, Problems, poisoned};
use dx::Error;
use dx::prelude::*;

/// How often a timed block multiplies its tiles, which hides their loads and the launch.
const REPEATS: u32 = 2000;
const TIMINGS: usize = 9;

pub fn run(device: &Device) -> Result<bool, Error> {
    let (problems, mut out) = (Problems::new(device)?, poisoned(device, COUNT)?);
    in_registers::launch(device, 1, (&problems.a, &problems.b, &mut out, 1))?;
    let is_right = problems.judge("register API", Product::INSTRUCTION, [1.0.into(), 0.0.into()], &out)?;
    if !device.is_gpu() {
        println!("no timing: that needs a GPU");
    } else if is_right {
        time(device, &problems)?;
    }
    Ok(is_right)
}

/// Fills the GPU with one wave of blocks, which all read the first problem.
fn time(device: &Device, problems: &Problems) -> Result<(), Error> {
    let launcher = in_registers::on(device)?;
    let resident = launcher.blocks_per_sm()?;
    let blocks = resident * device.sm_count();
    let a = Batch::strided(problems.a.memory(), LAYOUTS[0], blocks * COUNT, 0)?;
    let b = Batch::strided(problems.b.memory(), LAYOUTS[1], blocks * COUNT, 0)?;
    let mut out = poisoned(device, blocks * COUNT)?;
    let mut once = || device.time(|| launcher.enqueue(blocks, (&a, &b, &mut out, REPEATS)));
    // The first run warms the GPU up.
    once()?;
    let mut times = (0..TIMINGS).map(|_| once()).collect::<Result<Vec<_>, _>>()?;
    times.sort();

    let seconds = times[TIMINGS / 2].as_secs_f64() / f64::from(REPEATS);
    let operations = if Sum::TYPE.complex { 8 } else { 2 } * Product::M * Product::N * Product::K * blocks * COUNT;
    let unit = if Sum::TYPE.scalar.is_integer() { "TOP/s" } else { "TFLOP/s" };
    let rate = operations as f64 / seconds / 1e12;
    println!("timing: {rate:.2} {unit}, {:.0} ns for an execute, with {resident} blocks per SM", seconds * 1e9);
    Ok(())
}
