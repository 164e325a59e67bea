//! Builds dx, and the dependencies that kernels use, for the GPU: once for all architectures.

use super::manifest::{self, Dependency, Package};
use super::{features, package_name};
use crate::project::Project;
use crate::toolchain::Dialect;
use crate::{Result, TARGET, Toolchain, system};
use cargo_metadata::{Artifact, Message};
use std::collections::BTreeSet;
use std::path::PathBuf;

pub struct Libraries {
    /// The crate name and library file of each direct dependency. One with several files has several entries.
    pub externs: Vec<(String, PathBuf)>,
    pub search_dirs: BTreeSet<PathBuf>,
    /// The source files of path dependencies, and the manifests and lock files that select the dependencies.
    pub sources: Vec<PathBuf>,
}

pub fn build(project: &Project, toolchain: &Toolchain, dialect: &Dialect, names: &[String]) -> Result<Libraries> {
    let mut dependencies = vec![Dependency::at_path("dx", "dx-gemm", &project.dx_dir)];
    // Unless these manifests are watched, cargo does not rerun the script when a version, feature or patch changes.
    let mut folders = vec![&project.manifest_dir, &project.workspace_dir];
    let mut sources = Vec::new();
    if !names.is_empty() {
        dependencies.extend(manifest::declared(project, names)?);
        sources = features::match_host(project, &mut dependencies)?;
        folders.push(&project.lock_dir);
    }
    let manifests = folders.iter().flat_map(|folder| ["Cargo.toml", "Cargo.lock"].map(|file| folder.join(file)));
    sources.extend(manifests.filter(|file| file.exists()));

    let package = Package::write(project, &dependencies)?;
    let artifacts = compile(project, toolchain, dialect, &package)?;
    let library = |name: &str| {
        // A package that a build script also uses is built a second time, for the host.
        let is_for_gpu = |artifact: &Artifact| {
            artifact
                .filenames
                .iter()
                .filter_map(|file| file.strip_prefix(&project.root).ok())
                .any(|file| file.iter().any(|part| part == TARGET))
        };
        let mut of_package = artifacts.iter().filter(|artifact| package_name(&artifact.package_id) == name);
        let found = of_package.rfind(|artifact| is_for_gpu(artifact) || artifact.target.is_proc_macro());
        found.ok_or(format!("`{name}` has no library"))
    };
    let mut externs = Vec::new();
    for Dependency { name, package, .. } in &dependencies[..=names.len()] {
        let artifact = library(package)?;
        let name = if name == package { &artifact.target.name } else { name }.replace('-', "_");
        externs.extend(artifact.filenames.iter().map(|file| (name.clone(), file.into())));
    }
    let dep_infos = library(&package.name)?.filenames.iter().map(|file| file.as_std_path().with_extension("d"));
    let inputs = Vec::from_iter(dep_infos.flat_map(|file| system::inputs_in(&file)));
    if inputs.is_empty() {
        return Err(toolchain.mismatch("its cargo does not say which files the kernels' dependencies have"));
    }
    sources.extend(inputs.into_iter().filter(|source| !source.starts_with(&package.folder)));

    let of_dependencies = artifacts.iter().filter(|artifact| package_name(&artifact.package_id) != package.name);
    let files =
        of_dependencies.filter(|artifact| !artifact.target.is_custom_build()).flat_map(|artifact| &artifact.filenames);
    let search_dirs = files.filter_map(|file| Some(file.parent()?.into())).collect();
    Ok(Libraries { externs, search_dirs, sources })
}

fn compile(project: &Project, toolchain: &Toolchain, dialect: &Dialect, package: &Package) -> Result<Vec<Artifact>> {
    // The host's build already shows the lints, and new lints of a later rustc must not stop the GPU build.
    let mut flags = vec!["--cap-lints=warn".to_owned(), format!("--sysroot={}", toolchain.sysroot.display())];
    flags.extend(dialect.library_flags.iter().cloned().chain(project.cfgs.iter().map(|cfg| format!("--cfg={cfg}"))));
    let output = project.outer.run(|| {
        let mut cargo = package.cargo(project, "build");
        cargo.args(["--profile=gpu", "--message-format=json-render-diagnostics", "--target", TARGET]);
        cargo.env("CARGO_BUILD_WARNINGS", "warn");
        cargo.env("RUSTC_BOOTSTRAP", "1").env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
        cargo
    })?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        // An older cargo warns about `resolver.lockfile-path`, which dx has set and the user has not.
        let said = Vec::from_iter(said.lines().filter(|line| !line.contains("`resolver.lockfile-path`"))).join("\n");
        let lacking =
            ["std", "alloc"].into_iter().find(|name| said.contains(&format!("can't find crate for `{name}`")));
        let cause = lacking.map(|name| format!(", which has no `{name}`")).unwrap_or_default();
        return Err(format!("the kernels' dependencies do not build for the GPU{cause}:\n{}", said.trim_end()));
    }
    let artifact = |message| if let Ok(Message::CompilerArtifact(artifact)) = message { Some(artifact) } else { None };
    Ok(Message::parse_stream(&output.stdout[..]).filter_map(artifact).collect())
}
