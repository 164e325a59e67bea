//! `cargo dx build`: a crate's PTX and a list of its kernels, for hosts in other languages.

use crate::kernels::{Kernel, Packages};
use crate::system;
use anyhow::{Context, Result, ensure};
use serde_json::json;
use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

/// The version of kernels.json. Within one version, keys and kinds of parameters are only ever added.
const FORMAT: u32 = 1;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    packages: Packages,
    /// The folder that gets kernels.json and the PTX files
    #[arg(long, value_name = "DIR", default_value = "target/dx-kernels")]
    out: PathBuf,
}

pub fn run(options: &Options) -> Result<()> {
    let (kernels, folder) = (options.packages.kernels()?, &options.out);
    require_identities(&kernels)?;
    let cannot_write = || format!("cannot write to {}", folder.display());
    fs::create_dir_all(folder).with_context(cannot_write)?;
    let mut entries = Vec::new();
    for kernel in &kernels {
        let file = format!("{}.{}.{}.sm_{}.ptx", kernel.package, kernel.name, kernel.instance, kernel.sm);
        fs::copy(&kernel.file, folder.join(&file)).with_context(cannot_write)?;
        entries.push(json!({
            "package": kernel.package,
            "name": kernel.name,
            "instance": kernel.instance,
            "sm": kernel.sm,
            "ptx": file,
            "symbol": kernel.symbol,
            "block": kernel.block,
            "shared_bytes": kernel.shared_bytes,
            "parameters": kernel.parameters,
        }));
    }
    let list = folder.join("kernels.json");
    fs::write(&list, format!("{:#}\n", json!({ "format": FORMAT, "kernels": entries }))).with_context(cannot_write)?;
    system::print(format!("wrote {} and {} PTX files", list.display(), kernels.len()))
}

/// Refuses kernels with the same name in different modules of a package, as a host could not tell them apart.
fn require_identities(kernels: &[Kernel]) -> Result<()> {
    let mut symbols = BTreeSet::new();
    for kernel in kernels {
        // The instances of one kernel differ only in the last two parts of their symbols.
        symbols.insert((&kernel.package, &kernel.name, kernel.symbol.rsplitn(3, '_').last()));
        let namesakes =
            symbols.iter().filter(|(package, name, _)| (*package, *name) == (&kernel.package, &kernel.name));
        ensure!(
            namesakes.count() == 1,
            "package `{}` has two kernels named `{}`, which kernels.json cannot tell apart: rename one",
            kernel.package,
            kernel.name
        );
    }
    Ok(())
}
