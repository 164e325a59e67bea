//! Installs the tool and starts projects as a stranger would: from a git URL, and from the packaged crates.
//!
//! It works outside the checkout, in paths with spaces, and with `RUSTFLAGS` set.

use crate::{python, root, say};
use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use std::path::{Path, PathBuf};
use std::process::Command;
use xshell::{Shell, cmd};

pub const RESULT: &str = "y = [19.0, 2.0, 43.0, 0.0]";

pub fn run(checkout: &Shell) -> Result<()> {
    let python = python::environment(checkout)?;
    let temporary = checkout.create_temp_dir()?;
    let (shell, home) = (Shell::new()?, checkout.create_dir(temporary.path().join("a stranger's home"))?);
    let crates = unpack_crates(checkout, &home)?;
    let url = commit_a_copy(checkout)?;

    shell.change_dir(&home);
    let around = cmd!(shell, "cargo locate-project").quiet().ignore_stderr().read();
    ensure!(around.is_err(), "{} lies in a cargo project, which new ones would join: set TMPDIR", home.display());
    // One target folder lets the builds share third-party crates.
    shell.set_var("CARGO_TARGET_DIR", home.join("target"));
    shell.set_var("CARGO_PROFILE_DEV_OPT_LEVEL", "0");
    shell.set_var("CARGO_PROFILE_DEV_DEBUG", "false");
    shell.set_var("CARGO_INCREMENTAL", "0");
    shell.set_var("RUSTFLAGS", "--deny warnings --codegen force-frame-pointers=yes");
    let path = std::env::var_os("PATH").unwrap_or_default();
    shell.set_var("PATH", std::env::join_paths([home.join("bin")].into_iter().chain(std::env::split_paths(&path)))?);
    from_git(&shell, &home, &url)?;
    python_package(&shell, &python, &url)?;
    from_crates(&shell, &home, &crates)?;
    println!("install: projects from a git URL and from the packaged crates build, run and pass their tests");
    Ok(())
}

fn unpack_crates(shell: &Shell, home: &Path) -> Result<PathBuf> {
    let (target, crates) = (home.join("packaged"), shell.create_dir(home.join("unpacked crates"))?);
    cmd!(shell, "cargo package --quiet --workspace --no-verify --allow-dirty --target-dir {target}").run()?;
    for file in shell.read_dir(target.join("package"))? {
        if file.extension().is_some_and(|end| end == "crate") {
            cmd!(shell, "tar --extract --file {file} --directory {crates}").quiet().run()?;
        }
    }
    Ok(crates)
}

/// Commits the working tree to a scratch repository, and returns its URL. The URL never changes, as cargo keeps a clone
/// for each one.
fn commit_a_copy(shell: &Shell) -> Result<String> {
    let copy = root().join("target/install check.git");
    cmd!(shell, "git init --quiet --bare {copy}").quiet().run()?;
    let _variables = [shell.push_env("GIT_DIR", &copy), shell.push_env("GIT_WORK_TREE", root())];
    cmd!(shell, "git add --all").quiet().run()?;
    let settings = ["user.name=dx", "user.email=dx@example.invalid", "commit.gpgsign=false"];
    let settings = settings.into_iter().flat_map(|setting| ["-c", setting]);
    cmd!(shell, "git {settings...} commit --quiet --no-verify --allow-empty --message copy").quiet().run()?;
    Ok(format!("file://{}", copy.to_string_lossy().replace('%', "%25").replace(' ', "%20")))
}

fn expect(output: &str, text: &str) -> Result<()> {
    ensure!(output.contains(text), "{text:?} is not in:\n{output}");
    Ok(())
}

fn run_and_test(shell: &Shell) -> Result<()> {
    expect(&cmd!(shell, "cargo run --quiet").read()?, RESULT)?;
    expect(&cmd!(shell, "cargo test --quiet").read()?, "1 passed")
}

fn from_git(shell: &Shell, home: &Path, url: &str) -> Result<()> {
    say("a project from a git URL");
    cmd!(shell, "cargo install --quiet --debug --root {home} --git {url} cargo-dx").run()?;
    expect(&cmd!(shell, "cargo dx new from-git").ignore_status().read_stderr()?, "name it with --git URL")?;
    cmd!(shell, "cargo dx new from-git --git {url}").run()?;
    let _inside = shell.push_dir("from-git");
    run_and_test(shell)?;
    cmd!(shell, "cargo fmt --check").run()?;
    Ok(())
}

fn python_package(shell: &Shell, python: &Path, url: &str) -> Result<()> {
    say("a Python package from a git URL");
    cmd!(shell, "cargo dx new my-kernels --python --git {url}").run()?;
    let _inside = shell.push_dir("my-kernels");
    let site = shell.current_dir().join("installed");
    let _variables = [shell.push_env("MATURIN_PEP517_ARGS", "--profile=dev"), shell.push_env("PYTHONPATH", &site)];
    python::pip(shell, python).arg("--target").arg(&site).arg(".").run()?;
    expect(&shell.read_file(site.join("my_kernels-0.1.0.dist-info/WHEEL"))?, "cp310-abi3")?;
    let module = site.join("my_kernels/_native.abi3.so");
    let needed = cmd!(shell, "ldd {module}").quiet().read()?;
    ensure!(!["libpython", "libtorch", "libcuda"].iter().any(|name| needed.contains(name)), "it links:\n{needed}");
    cmd!(shell, "{python} -m pytest --quiet tests").run()?;
    cmd!(shell, "{python} -m mypy.stubtest my_kernels._native").run()?;
    Ok(cmd!(shell, "cargo fmt --check").run()?)
}

fn from_crates(shell: &Shell, home: &Path, crates: &Path) -> Result<()> {
    say("projects from the packaged crates, alone and in a workspace");
    let (version, mut patches) = (dx_build::VERSION, String::from("[patch.crates-io]\n"));
    for folder in shell.read_dir(crates)? {
        let name = folder.file_name().unwrap_or_default().to_string_lossy();
        let Some(package) = name.strip_suffix(&format!("-{version}")) else { continue };
        for file in ["README.md", "LICENSE-APACHE", "LICENSE-MIT"] {
            ensure!(folder.join(file).exists(), "the package {package} has no {file}");
        }
        patches += &format!("{package}.path = {}\n", json!(folder));
    }
    let (config, tool) = (home.join("patches.toml"), crates.join(format!("cargo-dx-{version}")));
    shell.write_file(&config, &patches)?;
    cmd!(shell, "cargo install --quiet --debug --force --root {home} --config {config} --path {tool}").run()?;

    cmd!(shell, "cargo dx new alone").ignore_stdout().run()?;
    let mut clippy = Command::from(lint_a_workspace(shell)?).spawn()?;
    let _inside = shell.push_dir("alone");
    let ran = run_and_test(shell);
    ensure!(clippy.wait()?.success(), "clippy fails on a new project");
    ran.and_then(|()| export(shell))
}

/// Makes a workspace and returns its clippy command. The member depends on a library with kernels, which lies outside
/// the workspace and so does not see its patches.
fn lint_a_workspace(shell: &Shell) -> Result<xshell::Cmd<'_>> {
    cmd!(shell, "cargo dx new library").ignore_stdout().run()?;
    let manifest = shell.read_file("library/Cargo.toml")?;
    shell.write_file("library/Cargo.toml", manifest.split("[patch").next().unwrap_or_default())?;
    shell.write_file("library/src/lib.rs", "pub mod kernels;\n")?;

    let _inside = shell.push_dir(shell.create_dir("my workspace")?);
    // Cargo locks each profile separately, so this build runs alongside that of `alone`, and both use `target/dx`.
    shell.write_file("Cargo.toml", "[workspace]\nresolver = \"3\"\n[profile.lint]\ninherits = \"dev\"\n")?;
    let said = cmd!(shell, "cargo dx new member").read()?;
    let patches =
        said.split("\n\n").find(|part| part.starts_with("[patch")).context("the tool did not print a [patch] table")?;
    shell.write_file("Cargo.toml", shell.read_file("Cargo.toml")? + patches)?;
    cmd!(shell, "cargo add --quiet --package member --path ../library").run()?;
    let manifest = shell.current_dir().join("Cargo.toml");
    Ok(cmd!(shell, "cargo clippy --quiet --all-targets --profile lint --manifest-path {manifest}"))
}

fn export(shell: &Shell) -> Result<()> {
    cmd!(shell, "cargo dx build --out exported").run()?;
    let list: Value = serde_json::from_str(&shell.read_file("exported/kernels.json")?)?;
    let newest =
        list["kernels"].as_array().filter(|kernels| kernels.len() == 3).context("the list does not have 3 kernels")?[2]
            .clone();
    let y = json!({ "name": "y", "size": 40, "kind": "matrix", "element": "f32", "writes": true });
    let found = json!([newest["name"], newest["sm"], newest["block"], newest["shared_bytes"], newest["parameters"][2]]);
    ensure!(found == json!(["linear_relu", 90, [256, 1, 1], 32768, y]), "kernels.json has {newest:#}");
    let [file, symbol] = ["ptx", "symbol"].map(|key| newest[key].as_str().unwrap_or_default());
    expect(&shell.read_file(Path::new("exported").join(file))?, &format!(".entry {symbol}("))?;

    let namesake = "pub mod other { use dx::prelude::*; #[kernel(sm = 86, block = 1)] pub fn linear_relu(_n: u32) {} }";
    shell.write_file("src/kernels.rs", shell.read_file("src/kernels.rs")? + namesake)?;
    let said = cmd!(shell, "cargo dx build --out refused").ignore_status().read_stderr()?;
    ensure!(!shell.path_exists("refused"), "a refused export has written files");
    expect(&said, "has two kernels named `linear_relu`")
}
