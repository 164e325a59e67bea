//! `cargo dx resources`: what ptxas says of each kernel of a crate.

use crate::kernels::{Kernel, Packages};
use crate::occupancy::Occupancy;
use crate::system;
use anyhow::{Context, Result, ensure};
use comfy_table::CellAlignment;
use dx::Architecture;
use serde_json::{Value, json};
use std::path::Path;
use std::process::Command;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    packages: Packages,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// A kernel's keys in the JSON output. With spaces for underscores, they are also the table's headings.
const COLUMNS: [&str; 11] = [
    "package",
    "kernel",
    "instance",
    "sm",
    "threads",
    "registers",
    "stack",
    "spill_stores",
    "spill_loads",
    "shared_bytes",
    "blocks_per_sm",
];

pub fn run(options: &Options) -> Result<()> {
    let ptxas = system::ptxas().with_context(|| {
        format!("there is no ptxas on the PATH, in CUDA_HOME or in dx's cache: run `{}`", system::ptxas_fix())
    })?;
    let measured = |kernel: &Kernel| measure(&ptxas, kernel).with_context(|| kernel.file.display().to_string());
    let kernels = options.packages.kernels()?.iter().map(measured).collect::<Result<Vec<_>>>()?;
    system::print(if options.json { format!("{:#}", Value::from(kernels)) } else { as_table(&kernels) })
}

/// The numbers that stand right before `phrase`.
fn before<'a>(text: &'a str, phrase: &'a str) -> impl Iterator<Item = usize> + 'a {
    text.match_indices(phrase).filter_map(|(at, _)| text[..at].split_whitespace().next_back()?.parse().ok())
}

fn measure(ptxas: &Path, kernel: &Kernel) -> Result<Value> {
    let mut command = Command::new(ptxas);
    command.args(["--verbose", "--output-file", "/dev/null", "--gpu-name", &kernel.target]).arg(&kernel.file);
    let output = command.output().with_context(|| format!("cannot run {}", ptxas.display()))?;
    let report = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{} refuses it:\n{report}", ptxas.display());

    let registers =
        before(&report, " registers").max().with_context(|| format!("ptxas names no registers:\n{report}"))?;
    // Each function that was not inlined has a line of its own.
    let total = |phrase| before(&report, phrase).sum::<usize>();
    let shared_bytes = kernel.shared_bytes + total(" bytes smem");
    let architecture = Architecture::of(kernel.sm)?;
    Ok(json!({
        "package": kernel.package,
        "kernel": kernel.name,
        "instance": kernel.instance,
        "sm": kernel.sm,
        "threads": kernel.threads(),
        "registers": registers,
        "stack": total(" bytes stack frame"),
        "spill_stores": total(" bytes spill stores"),
        "spill_loads": total(" bytes spill loads"),
        "shared_bytes": shared_bytes,
        "blocks_per_sm": Occupancy::of(architecture, kernel.threads(), registers, shared_bytes).blocks(),
        "ptx": kernel.file.to_string_lossy(),
    }))
}

fn as_table(kernels: &[Value]) -> String {
    let mut table = system::table();
    table.set_header(COLUMNS.map(|key| key.replace('_', " ")));
    for kernel in kernels {
        table.add_row(COLUMNS.map(|key| kernel[key].as_str().map_or_else(|| kernel[key].to_string(), String::from)));
    }
    table.column_iter_mut().skip(2).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    table.trim_fmt()
}
