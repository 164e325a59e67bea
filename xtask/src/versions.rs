//! Runs the demo and a new project on the oldest and the newest tested Rust, and in cargo's new build layout.

use crate::install::RESULT;
use crate::{cargo, root, say, setup};
use anyhow::{Context, Result, ensure};
use dx_build::{TESTED, Toolchain, cache_dir};
use std::path::{Path, PathBuf};
use xshell::{Cmd, Shell, cmd};

/// `layer` is a folder with the demo's `a.npy`, `b.npy` and `bias.npy`.
pub fn run(checkout: &Shell, own: &Toolchain, layer: Option<&Path>) -> Result<()> {
    let tool = cargo::program(checkout, "cargo-dx")?;
    for version in TESTED {
        let shell = checkout.clone();
        let is_own = own.release.starts_with(&format!("{version}."));
        if !is_own {
            let programs = get(&shell, version).with_context(|| format!("cannot get Rust {version}"))?;
            let path = shell.var_os("PATH").unwrap_or_default();
            shell.set_var(
                "PATH",
                std::env::join_paths([programs.clone()].into_iter().chain(std::env::split_paths(&path)))?,
            );
            shell.set_var("RUSTC", programs.join("rustc"));
            shell.set_var("RUSTDOC", programs.join("rustdoc"));
        }
        let rustc = cmd!(shell, "rustc --version").quiet().read()?;
        // Debian offers only its latest Rust, which may be newer than the newest tested one.
        let minor = |text: &str| text.split('.').nth(1)?.parse::<u32>().ok();
        let is_newer = version == TESTED[1] && minor(&rustc) > minor(version);
        ensure!(minor(&rustc) == minor(version) || is_newer, "Rust {version} is wanted, but this is {rustc}");
        // The new layout becomes the default only after the newest tested Rust, so the oldest one will never meet it.
        for layout in ["default"].into_iter().chain((version == TESTED[1]).then_some("new")) {
            say(&format!("{rustc}, with cargo's {layout} build layout"));
            if layout == "new" {
                shell.set_var("RUSTC_BOOTSTRAP", "1");
                shell.set_var("CARGO_UNSTABLE_BUILD_DIR_NEW_LAYOUT", "true");
            }
            let target = root().join(format!("target/rust-{version}-{layout}"));
            shell.set_var("CARGO_TARGET_DIR", &target);
            // With the checkout's own Rust and layout, the tests have already built the demo.
            demo(if is_own && layout == "default" { checkout } else { &shell }, layer)?;
            new_project(&shell, &tool)?;
            ensure!(layout != "new" || !target.join("debug/deps").exists(), "cargo has not used the new layout");
            if !is_own && layout == "default" {
                with_no_warning(cmd!(shell, "cargo check --package cargo-dx"))?;
                cmd!(shell, "cargo test --quiet --package dx-language-tests").run()?;
            }
        }
    }
    println!("versions: the demo and a new project run with no warning on each Rust, and in the new layout");
    Ok(())
}

/// The folder of that Rust's programs: from rustup, or else from Debian's packages.
fn get(shell: &Shell, version: &str) -> Result<PathBuf> {
    let unpacked = cache_dir().join(format!("rust-{version}"));
    // Debian offers only its latest Rust, which cannot stand in for the oldest tested one.
    if version != TESTED[1] || !unpacked.join("bin/rustc").exists() {
        say(&format!("getting Rust {version} with rustup"));
        setup::rustup(
            &["toolchain", "install", version, "--profile=minimal", "--component=rust-src", "--no-self-update"],
            Some(setup::TOOLCHAIN_PATIENCE),
        );
        let which = cmd!(shell, "rustup which --toolchain {version} rustc").env("RUSTUP_AUTO_INSTALL", "0");
        if let Ok(rustc) = which.quiet().ignore_stderr().read() {
            return Ok(Path::new(&rustc).with_file_name(""));
        }
        ensure!(version == TESTED[1], "rustup did not get Rust {version}");
        say(&format!("rustup did not get it: unpacking Debian's into {}", unpacked.display()));
        cmd!(shell, "bash xtask/src/debian_rust.sh {unpacked}").run()?;
    }
    Ok(unpacked.join("bin"))
}

/// Returns what the command prints. Fails if the command fails or warns.
fn with_no_warning(command: Cmd) -> Result<String> {
    let (line, output) = (command.to_string(), command.ignore_status().output()?);
    let said = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success() && !said.contains("warning"), "`{line}` fails or warns:\n{said}");
    Ok(String::from_utf8(output.stdout)?)
}

fn demo(shell: &Shell, layer: Option<&Path>) -> Result<()> {
    let files = layer
        .iter()
        .flat_map(|folder| ["a", "b", "bias"].map(|name| format!("--{name}={}/{name}.npy", folder.display())));
    let report = with_no_warning(cmd!(shell, "cargo xtask demo linear -- {files...}"))?;
    let error =
        report.lines().find_map(|line| line.strip_prefix("error")?.split_whitespace().next()?.parse::<f64>().ok());
    ensure!(error.is_some_and(|error| error < 1e-5), "the demo is not accurate:\n{report}");
    Ok(())
}

fn new_project(shell: &Shell, tool: &Path) -> Result<()> {
    let temporary = shell.create_temp_dir()?;
    let project = temporary.path().join("newcomer");
    with_no_warning(cmd!(shell, "{tool} dx new {project}"))?;
    let _inside = shell.push_dir(project);
    // Optimising would take longer than the run.
    let printed =
        with_no_warning(cmd!(shell, "cargo run --config profile.dev.opt-level=0 --config profile.dev.debug=false"))?;
    ensure!(printed.contains(RESULT), "the new project prints {printed}");
    Ok(())
}
