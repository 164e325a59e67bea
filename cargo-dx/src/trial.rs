//! `cargo dx try`: writes the crate in `trial/` with the user's description, builds it and runs it.

use crate::analysis::Analysis;
use crate::flags::Flags;
use crate::origin::Origin;
use crate::system;
use anyhow::{Context, Result, bail};
use cargo_metadata::Message;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

#[derive(clap::Args)]
pub struct Options {
    /// Print the program's path, and do not run it
    #[arg(long)]
    build_only: bool,
    #[command(flatten)]
    folder: Folder,
    #[command(flatten)]
    flags: Flags,
}

#[derive(clap::Args)]
pub struct Folder {
    /// The folder in which to keep the crate, its build and the programs [default: dx's cache]
    #[arg(long, value_name = "PATH")]
    dir: Option<PathBuf>,
}

macro_rules! templates {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../trial/", $name)))),*] };
}

const TEMPLATES: [(&str, &str); 8] = templates!(
    "main.rs",
    "problems.rs",
    "reference.rs",
    "register_api.rs",
    "shared_api.rs",
    "kernels/mod.rs",
    "kernels/register_api.rs",
    "kernels/shared_api.rs"
);

/// Returns whether the results are right.
pub fn run(options: &Options) -> Result<bool> {
    let program = build(&options.flags, &options.folder)?;
    if options.build_only {
        return system::print(program.display()).map(|()| true);
    }
    system::print(format!("built {}", program.display()))?;
    let status = Command::new(&program).status().with_context(|| format!("cannot run {}", program.display()))?;
    match status.code() {
        Some(code @ (0 | 1)) => Ok(code == 0),
        _ => bail!("the program did not finish its checks ({status})"),
    }
}

/// Builds a program that checks the description's kernels, and returns its path.
pub fn build(flags: &Flags, Folder { dir }: &Folder) -> Result<PathBuf> {
    let analysis = &Analysis::of(flags, None)?;
    let folder = &std::path::absolute(dir.clone().unwrap_or_else(dx_build::cache_dir))?.join("dx-try");
    let programs = folder.join("programs");
    fs::create_dir_all(&programs)
        .with_context(|| format!("cannot make {} (--dir or DX_CACHE names another folder)", programs.display()))?;
    // All runs share one crate, so that its dependencies are compiled only once.
    let turn = File::create(folder.join("lock"))?;
    turn.lock()?;
    write_crate(analysis, folder)?;
    let messages = system::build("build", |cargo| cargo.current_dir(folder).args(["--target-dir", "target"]))?;
    let program = |message| if let Message::CompilerArtifact(artifact) = message { artifact.executable } else { None };
    let built = messages.into_iter().find_map(program).context("cargo built no program")?;

    let ([m, n, k], mut hasher) = (analysis.size, DefaultHasher::new());
    analysis.source.hash(&mut hasher);
    let (sm, hash, suffix) = (analysis.architecture.sm, hasher.finish() as u32, std::env::consts::EXE_SUFFIX);
    let (partial, program) =
        (folder.join("partial"), programs.join(format!("try-{m}x{n}x{k}-sm{sm}-{hash:08x}{suffix}")));
    // An earlier copy may be running, and cannot be written over.
    fs::copy(built, &partial).and_then(|_| fs::rename(&partial, &program)).context("cannot copy the program")?;
    Ok(program)
}

fn write_crate(analysis: &Analysis, folder: &Path) -> Result<()> {
    let origin = Origin::of_this_tool();
    write(&folder.join("Cargo.toml"), &manifest(&origin))?;
    write(&folder.join("build.rs"), include_str!("../starter/build.rs"))?;
    if let Some(lock) = origin.lock() {
        write(&folder.join("Cargo.lock"), &lock)?;
    }
    let source = &analysis.source;
    let description =
        format!("use dx::prelude::*;\n\npub type Product = {source};\npub const SOURCE: &str = {source:?};\n");
    write(&folder.join("src/kernels/description.rs"), &description)?;

    for (name, template) in TEMPLATES {
        let api = match name.trim_start_matches("kernels/") {
            "register_api.rs" => Some(&analysis.register_api),
            "shared_api.rs" => Some(&analysis.shared_api),
            _ => None,
        };
        // An API that lacks registers or shared memory would not compile, so a stub that says so takes its place.
        let text = match api.and_then(|api| Some(format!("{}: NO ROOM: {}", api.name, api.no_room?))) {
            None => template.into(),
            Some(_) if name.starts_with("kernels/") => String::new(),
            Some(report) => format!(
                "pub fn run(_: &dx::Device) -> Result<bool, dx::Error> {{\n    println!(\"{{}}\", {report:?});\n    Ok(true)\n}}\n"
            ),
        };
        write(&folder.join("src").join(name), &text)?;
    }
    Ok(())
}

fn manifest(origin: &Origin) -> String {
    let dependencies = origin.dependencies(false) + &origin.patches(false);
    format!(
        r#"[package]
name = "dx-try"
edition = "2024"

{dependencies}
[dependencies.fastrand]
version = "2"

# Kernels for the GPU are optimised whatever the profile, and the CPU runs only one block.
[profile.dev]
debug = false
incremental = false
strip = true

[lints.rust]
unused = "allow"

[workspace]
"#
    )
}

/// Does not touch a file that already holds `text`, as cargo would then build it again.
fn write(file: &Path, text: &str) -> Result<()> {
    if fs::read_to_string(file).is_ok_and(|old| old == text) {
        return Ok(());
    }
    let written = file.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(file, text));
    written.with_context(|| format!("cannot write {}", file.display()))
}
