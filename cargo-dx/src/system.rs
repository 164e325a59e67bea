//! The standard output, and the programs that the tool runs.

use anyhow::{Context, Result, ensure};
use cargo_metadata::Message;
use std::env;
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};

/// Prints a line. A closed pipe, as after `| head`, is not an error.
pub fn print(text: impl std::fmt::Display) -> Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error).context("cannot write the output"),
        _ => Ok(()),
    }
}

/// A table with no borders.
pub fn table() -> comfy_table::Table {
    let mut table = comfy_table::Table::new();
    table.load_preset(comfy_table::presets::NOTHING);
    table
}

pub fn cargo() -> Command {
    Command::new(env::var_os("CARGO").unwrap_or("cargo".into()))
}

/// Runs `cargo build` or `cargo check` with what `configure` adds, and returns its messages.
pub fn build(verb: &str, configure: impl FnOnce(&mut Command) -> &mut Command) -> Result<Vec<Message>> {
    let mut cargo = cargo();
    cargo.args([verb, "--message-format=json-render-diagnostics"]).stderr(Stdio::inherit());
    let output = configure(&mut cargo).output().context("cannot run cargo")?;
    ensure!(output.status.success(), "the build failed, as cargo says above");
    Ok(Message::parse_stream(&output.stdout[..]).collect::<io::Result<_>>()?)
}

/// NVIDIA's assembler: on the `PATH`, in `CUDA_HOME`, or where pip has put it in dx's cache.
pub fn ptxas() -> Option<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
    let mut folders: Vec<_> = variable("PATH").iter().flat_map(env::split_paths).collect();
    folders.extend(variable("CUDA_HOME").map(|home| PathBuf::from(home).join("bin")));
    let cached = dx_build::cache_dir().read_dir().into_iter().flatten().flatten();
    let mut cached: Vec<_> = cached.map(|entry| entry.path().join("nvidia/cu13/bin")).collect();
    cached.sort();
    let name = format!("ptxas{}", env::consts::EXE_SUFFIX);
    folders.iter().chain(cached.iter().rev()).map(|folder| folder.join(&name)).find(|file| file.is_file())
}

/// A shell command that installs ptxas where [`ptxas`] finds it.
pub fn ptxas_fix() -> String {
    let folder = quoted(&dx_build::cache_dir().join("ptxas-13.0.88").to_string_lossy());
    format!("python3 -m pip install --no-deps --target {folder} nvidia-cuda-nvcc==13.0.88")
}

/// `text` as one word of a POSIX shell.
pub fn quoted(text: &str) -> String {
    let is_plain = text.chars().all(|letter| letter.is_ascii_alphanumeric() || "/._-".contains(letter));
    if is_plain { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}
