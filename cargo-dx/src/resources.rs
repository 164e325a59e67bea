//! `cargo dx resources`: what ptxas says of each kernel of a crate.

use crate::occupancy::Occupancy;
use crate::system;
use anyhow::{Context, Result, ensure};
use comfy_table::CellAlignment;
use dx::Architecture;
use serde_json::{Value, json};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

#[derive(clap::Args)]
pub struct Options {
    /// The package to build; may be repeated
    #[arg(short, long, value_name = "SPEC")]
    package: Vec<String>,
    /// The crate's Cargo.toml
    #[arg(long, value_name = "PATH")]
    manifest_path: Option<PathBuf>,
    /// The features to turn on, separated by commas
    #[arg(short = 'F', long)]
    features: Vec<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// The keys of a kernel in JSON, which with spaces are the table's headings.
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
    let mut kernels = Vec::new();
    for (package, folder) in build(options)? {
        for entry in folder.read_dir().with_context(|| format!("cannot read {}", folder.display()))? {
            let file = entry?.path();
            kernels.push(measure(&ptxas, &package, &file).with_context(|| file.display().to_string())?);
        }
    }
    ensure!(!kernels.is_empty(), "the build has no kernels: name a package whose build.rs calls `dx_build::kernels()`");
    kernels.sort_by_cached_key(|kernel| {
        (["package", "kernel"].map(|key| kernel[key].to_string()), ["instance", "sm"].map(|key| kernel[key].as_u64()))
    });
    system::print(if options.json { format!("{:#}", Value::from(kernels)) } else { as_table(&kernels) })
}

/// Each package that has kernels, and the folder of their PTX.
fn build(options: &Options) -> Result<Vec<(String, PathBuf)>> {
    let messages = system::build(|cargo| {
        cargo.args(options.package.iter().map(|package| format!("--package={package}")));
        cargo.args(options.features.iter().map(|features| format!("--features={features}")));
        cargo.args(options.manifest_path.iter().flat_map(|path| [Path::new("--manifest-path"), path]))
    })?;
    let with_kernels = |message: &Value| {
        let folder = message["env"].as_array()?.iter().find(|pair| pair[0] == "DX_PTX_DIR")?[1].as_str()?;
        // An id ends in `#name@version`, or in `/name#version` if the folder has the package's name.
        let (url, fragment) = message["package_id"].as_str()?.rsplit_once('#')?;
        let name = fragment.split_once('@').map(|(name, _)| name).or(url.split('?').next()?.rsplit('/').next())?;
        Some((name.into(), folder.into()))
    };
    Ok(messages
        .iter()
        .filter(|message| message["reason"] == "build-script-executed")
        .filter_map(with_kernels)
        .collect())
}

/// The numbers that stand right before `phrase`.
fn before<'a>(text: &'a str, phrase: &'a str) -> impl Iterator<Item = usize> + 'a {
    text.match_indices(phrase).filter_map(|(at, _)| text[..at].split_whitespace().next_back()?.parse().ok())
}

struct Header<'a> {
    kernel: &'a str,
    instance: usize,
    target: &'a str,
    sm: u32,
    threads: usize,
    shared_bytes: usize,
}

impl<'a> Header<'a> {
    /// The file is named `NAME_HASH_INSTANCE_SMINDEX.ptx`.
    fn read(file: &Path, ptx: &'a str) -> Option<Self> {
        let after = |start| ptx.lines().find_map(|line| line.strip_prefix(start));
        let (first, target) = (after("// kernel ")?, after(".target ")?);
        Some(Self {
            kernel: first.split_once(',')?.0,
            instance: file.file_stem()?.to_str()?.rsplit('_').nth(1)?.parse().ok()?,
            target,
            sm: target.trim_matches(|letter: char| !letter.is_ascii_digit()).parse().ok()?,
            threads: after(".reqntid ")?.split(", ").map(|side| side.parse::<usize>().ok()).product::<Option<_>>()?,
            shared_bytes: before(first, " bytes of shared memory").next()?,
        })
    }
}

fn measure(ptxas: &Path, package: &str, file: &Path) -> Result<Value> {
    let ptx = fs::read_to_string(file)?;
    let header = Header::read(file, &ptx).context("it is not the PTX of a kernel of this version of dx")?;
    let nowhere = if cfg!(windows) { "NUL" } else { "/dev/null" };
    let mut command = Command::new(ptxas);
    command.args(["--verbose", "--output-file", nowhere, "--gpu-name", header.target]).arg(file);
    let output = command.output().with_context(|| format!("cannot run {}", ptxas.display()))?;
    let report = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{} refuses it:\n{report}", ptxas.display());

    let registers =
        before(&report, " registers").max().with_context(|| format!("ptxas names no registers:\n{report}"))?;
    // Each function that was not inlined has a line of its own.
    let total = |phrase| before(&report, phrase).sum::<usize>();
    let shared_bytes = header.shared_bytes + total(" bytes smem");
    let architecture = Architecture::of(header.sm)?;
    Ok(json!({
        "package": package,
        "kernel": header.kernel,
        "instance": header.instance,
        "sm": header.sm,
        "threads": header.threads,
        "registers": registers,
        "stack": total(" bytes stack frame"),
        "spill_stores": total(" bytes spill stores"),
        "spill_loads": total(" bytes spill loads"),
        "shared_bytes": shared_bytes,
        "blocks_per_sm": Occupancy::of(architecture, header.threads, registers, shared_bytes).blocks(),
        "ptx": file.to_string_lossy(),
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
