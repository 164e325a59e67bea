//! Runs every rung on sizes that leave edges. With a CSV file of the suite `ladder` and the folder of the docs, it
//! makes the study's tables and pictures.

mod page;
mod pictures;

use dx::Device;
use ladder::rungs::RUNGS;
use std::path::PathBuf;

fn main() -> anyhow::Result<()> {
    match &Vec::from_iter(std::env::args_os().skip(1).map(PathBuf::from))[..] {
        [] => {}
        [csv, docs] => return page::update(csv, docs),
        _ => anyhow::bail!("give no arguments, or a CSV file and the folder of the docs"),
    }
    // The last rungs are for wgmma.
    let device = Some(Device::best()?).filter(|device| device.sm() == 90).unwrap_or_else(Device::cpu);
    println!("on {device}");
    for rung in &RUNGS {
        let (error, _) = rung.run(&device, [37, 40, 136], false)?;
        println!("{} in {}: relative error {error:.1e}", rung.name, rung.precision());
        anyhow::ensure!(error < if rung.precision() == "f32" { 1e-6 } else { 3e-4 }, "that is too much");
    }
    Ok(())
}
