//! Builds dx, and the dependencies that kernels use, for the GPU: by a nested cargo, once for all architectures.

use crate::project::Project;
use crate::sysroot::KEEP_CONVERGENT;
use crate::{Result, TARGET, Toolchain, patches, system};
use serde_json::{Value, json};
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

pub struct Libraries {
    /// The name that kernels use for each direct dependency, and its file.
    pub externs: Vec<(String, PathBuf)>,
    pub search_dirs: [PathBuf; 2],
    /// The files of path dependencies, and those that choose the dependencies.
    pub sources: Vec<PathBuf>,
}

struct Dependency {
    name: String,
    package: String,
    /// Its inline table in a manifest.
    table: String,
}

fn cargo(project: &Project) -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    // From there it sees the user's registries. The wrapper would run clippy in this build too.
    command
        .current_dir(&project.manifest_dir)
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .env_remove("CARGO_BUILD_BUILD_DIR");
    command
}

/// The dependencies called `names`, as the user's manifest declares them. JSON's strings and lists are TOML's too.
fn declared(project: &Project, names: &[String]) -> Result<Vec<Dependency>> {
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let text =
        system::run(cargo(project).args(["metadata", "--no-deps", "--format-version=1"]), "cargo metadata failed")?;
    let metadata: Value =
        serde_json::from_str(&text).map_err(|error| format!("cargo metadata is not JSON: {error}"))?;
    let manifest = json!(project.manifest_dir.join("Cargo.toml"));
    let packages =
        metadata["packages"].as_array().into_iter().flatten().filter(|package| package["manifest_path"] == manifest);
    let all: Vec<_> = packages.filter_map(|package| package["dependencies"].as_array()).flatten().collect();
    let find = |name: &String| {
        let is_it = |entry: &&&Value| {
            entry["kind"].is_null() && entry["rename"].as_str().or(entry["name"].as_str()) == Some(name)
        };
        let entry =
            all.iter().find(is_it).ok_or(format!("kernels are to use `{name}`, which is not in [dependencies]"))?;
        let origin = origin(entry);
        let (package, features, defaults) = (&entry["name"], &entry["features"], &entry["uses_default_features"]);
        let table =
            format!("{{ package = {package}, {origin}, features = {features}, default-features = {defaults} }}");
        Ok(Dependency { name: name.clone(), package: package.as_str().unwrap_or_default().into(), table })
    };
    names.iter().map(find).collect()
}

/// The keys that say where a dependency of `cargo metadata` comes from.
fn origin(entry: &Value) -> String {
    match entry["source"].as_str().and_then(|source| source.strip_prefix("git+")) {
        _ if entry["path"].is_string() => format!("path = {}", entry["path"]),
        Some(url) => match url.split_once('?').and_then(|(url, query)| Some((url, query.split_once('=')?))) {
            Some((url, (key, value))) => format!("git = {}, {key} = {}", json!(url), json!(value)),
            None => format!("git = {}", json!(url)),
        },
        None if entry["registry"].is_null() => format!("version = {}", entry["req"]),
        None => format!("version = {}, registry-index = {}", entry["req"], entry["registry"]),
    }
}

pub fn build(project: &Project, toolchain: &Toolchain, names: &[String]) -> Result<Libraries> {
    let table = format!("{{ package = \"dx-gemm\", path = {} }}", json!(project.dx_dir));
    let mut dependencies = declared(project, names)?;
    dependencies.push(Dependency { name: "dx".into(), package: "dx-gemm".into(), table });

    let lines: String =
        dependencies.iter().map(|Dependency { name, table, .. }| format!("{} = {table}\n", json!(name))).collect();
    let user_lock = fs::read_to_string(project.workspace_dir.join("Cargo.lock")).ok();
    let patches = patches::of(project, user_lock.as_deref())?.to_string();
    let name = format!("dependencies_{}", system::hash((&lines, &patches, &user_lock)));
    let folder = project.target_dir.with_file_name(&name);
    let _turn = system::lock(&folder)?;
    let manifest = format!(
        "[package]\nname = \"{name}\"\nedition = \"2024\"\n[lib]\npath = \"lib.rs\"\n[dependencies]\n{lines}\
         [profile.gpu]\ninherits = \"release\"\nopt-level = 3\nlto = \"fat\"\npanic = \"abort\"\ndebug = false\n\
         debug-assertions = false\noverflow-checks = false\n[workspace]\n{patches}"
    );
    system::write(&folder.join("Cargo.toml"), &manifest)?;
    system::write(&folder.join("lib.rs"), "#![no_std]\n")?;
    if let Some(lock) = user_lock.filter(|_| !folder.join("Cargo.lock").exists()) {
        system::write(&folder.join("Cargo.lock"), &lock)?;
    }

    let mut command = cargo(project);
    command.args(["build", "--profile=gpu", "--message-format=json-render-diagnostics", "--target", TARGET]);
    command.arg("--manifest-path").arg(folder.join("Cargo.toml")).arg("--target-dir").arg(&project.target_dir);
    command
        .env("RUSTC_BOOTSTRAP", "1")
        .env("CARGO_ENCODED_RUSTFLAGS", format!("{KEEP_CONVERGENT}\x1f--sysroot\x1f{}", toolchain.sysroot.display()));
    let messages = system::run(&mut command, "the kernels' dependencies do not build for the GPU, which has no `std`")?;

    let artifacts: Vec<Value> = messages.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
    let output = project.target_dir.join(TARGET).join("gpu");
    let library = |Dependency { name, package, .. }: &Dependency| {
        let of_package = artifacts.iter().filter(|artifact| package_name(artifact) == Some(package));
        let files =
            of_package.filter_map(|artifact| Some((artifact, PathBuf::from(artifact["filenames"][0].as_str()?))));
        let mut usable =
            files.filter(|(artifact, file)| file.starts_with(&output) || artifact["target"]["kind"][0] == "proc-macro");
        let (artifact, file) = usable.next_back().ok_or(format!("`{name}` has no library"))?;
        let own_name = artifact["target"]["name"].as_str().filter(|_| name == package);
        Ok((own_name.unwrap_or(name).replace('-', "_"), file))
    };
    let mut sources = system::inputs_in(&output.join(format!("lib{name}.d")));
    sources.retain(|source| !source.starts_with(&folder));
    // Cargo would not run the build script again for another version, feature or patch of a dependency.
    let (own, shared) = (&project.manifest_dir, &project.workspace_dir);
    let manifests = [own.join("Cargo.toml"), shared.join("Cargo.toml"), shared.join("Cargo.lock")];
    sources.extend(manifests.into_iter().filter(|file| file.exists()));
    let externs = dependencies.iter().map(library).collect::<Result<_>>()?;
    Ok(Libraries { externs, sources, search_dirs: [output.join("deps"), project.target_dir.join("gpu/deps")] })
}

/// The package that one of cargo's messages is about. Its id ends in `#name@version`, or in `/name#version`
/// if its folder has its name.
pub fn package_name(artifact: &Value) -> Option<&str> {
    let (url, fragment) = artifact["package_id"].as_str()?.rsplit_once('#')?;
    fragment.split_once('@').map(|(name, _)| name).or(url.split('?').next()?.rsplit('/').next())
}
