//! The package that the nested cargo builds. It has no code, only the kernels' dependencies.

use super::outer::Outer;
use super::patches;
use crate::project::Project;
use crate::{Result, system};
use cargo_metadata::{DependencyKind, Metadata, MetadataCommand};
use serde_json::json;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

/// One line of `[dependencies]`.
#[derive(Clone)]
pub struct Dependency {
    pub name: String,
    pub package: String,
    /// The TOML keys for its source, such as `path = ".."` or `version = ".."`.
    pub origin: String,
    pub features: Vec<String>,
    pub has_default_features: bool,
}

impl Dependency {
    /// The path is quoted as JSON, whose strings and lists are also valid TOML.
    pub fn at_path(name: &str, package: &str, path: impl serde::Serialize) -> Self {
        let origin = format!("path = {}", json!(path));
        Self { name: name.into(), package: package.into(), origin, features: Vec::new(), has_default_features: false }
    }

    fn line(&self) -> String {
        let Self { name, package, origin, features, has_default_features } = self;
        let (name, package, features) = (json!(name), json!(package), json!(features));
        format!(
            "{name} = {{ package = {package}, {origin}, features = {features}, default-features = {has_default_features} }}\n"
        )
    }
}

pub fn metadata(outer: &Outer, cargo: impl Fn() -> Command) -> Result<Metadata> {
    let output = outer.run(|| {
        let mut command = cargo();
        command.arg("--format-version=1");
        command
    })?;
    MetadataCommand::parse(String::from_utf8_lossy(&output.stdout))
        .map_err(|error| format!("cargo metadata failed ({error}):\n{}", String::from_utf8_lossy(&output.stderr)))
}

/// The dependencies called `names`, as the user's manifest declares them.
pub fn declared(project: &Project, names: &[String]) -> Result<Vec<Dependency>> {
    let manifest = project.manifest_dir.join("Cargo.toml");
    let metadata = metadata(&project.outer, || {
        let mut cargo = project.outer.cargo("metadata");
        cargo.args(["--no-deps", "--manifest-path"]).arg(&manifest);
        cargo
    })?;
    let own = metadata.packages.iter().filter(|package| package.manifest_path == manifest);
    let all = own.flat_map(|package| &package.dependencies).filter(|entry| entry.kind == DependencyKind::Normal);
    let find = |name: &String| {
        let entry = all.clone().find(|entry| entry.rename.as_ref().unwrap_or(&entry.name) == name);
        let entry = entry.ok_or(format!("kernels are to use `{name}`, which is not in [dependencies]"))?;
        Ok(Dependency {
            name: name.clone(),
            package: entry.name.clone(),
            origin: origin(entry),
            features: entry.features.clone(),
            has_default_features: entry.uses_default_features,
        })
    };
    names.iter().map(find).collect()
}

fn origin(entry: &cargo_metadata::Dependency) -> String {
    let git = entry.source.as_ref().and_then(|source| source.repr.strip_prefix("git+"));
    match (&entry.path, git, &entry.registry) {
        (Some(path), ..) => format!("path = {}", json!(path)),
        (_, Some(url), _) => match url
            .split_once('?')
            .and_then(|(url, query)| Some((url, form_urlencoded::parse(query.as_bytes()).next()?)))
        {
            Some((url, (key, value))) => format!("git = {}, {key} = {}", json!(url), json!(value)),
            None => format!("git = {}", json!(url)),
        },
        (.., Some(registry)) => format!("version = {}, registry-index = {}", json!(entry.req), json!(registry)),
        _ => format!("version = {}", json!(entry.req)),
    }
}

/// The package on disk. Its folder is locked against other builds until this value is dropped.
pub struct Package {
    pub name: String,
    pub folder: PathBuf,
    _turn: fs::File,
}

impl Package {
    pub fn write(project: &Project, dependencies: &[Dependency]) -> Result<Self> {
        let lines: String = dependencies.iter().map(Dependency::line).collect();
        let user_lock = fs::read_to_string(project.lock_dir.join("Cargo.lock")).ok();
        let patches = patches::of(project, user_lock.as_deref())?.to_string();
        let name = format!("dependencies_{}", system::hash((&lines, &patches, &user_lock)));
        let folder = project.root.join(&name);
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
        Ok(Self { name, folder, _turn })
    }

    /// A cargo command for this package. It overrides any target folder or lock file in the user's configuration.
    pub fn cargo(&self, project: &Project, subcommand: &str) -> Command {
        let mut cargo = project.outer.cargo(subcommand);
        cargo.arg("--manifest-path").arg(self.folder.join("Cargo.toml"));
        let (target, lock) = (json!(project.root.join("target")), json!(self.folder.join("Cargo.lock")));
        cargo.env_remove("CARGO_TARGET_DIR");
        for (key, path) in
            [("build.target-dir", &target), ("build.build-dir", &target), ("resolver.lockfile-path", &lock)]
        {
            cargo.arg(format!("--config={key}={path}"));
        }
        cargo
    }
}
