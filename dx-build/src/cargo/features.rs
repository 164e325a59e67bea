//! Gives the kernels' dependencies the same features as on the host, whichever crate has turned them on.

use super::manifest::{self, Dependency, Package};
use super::patches::PACKAGES;
use crate::project::Project;
use crate::{Result, TARGET};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// A package of the host's build.
struct OnHost {
    name: String,
    version: String,
    /// `None` unless it is a path dependency or a member of the workspace.
    manifest: Option<PathBuf>,
    features: Vec<String>,
}

impl OnHost {
    /// From a line such as `fast,std|numbers v1.2.0 (/its/folder)`.
    fn parse(line: &str) -> Option<Self> {
        let (features, package) = line.trim_end_matches(" (*)").split_once('|')?;
        let mut words = package.splitn(3, ' ');
        let (name, version) = (words.next()?.into(), words.next()?.strip_prefix('v')?.into());
        let folder = words.next().and_then(|source| source.strip_prefix('(')?.strip_suffix(')'));
        let manifest = folder.map(|folder| Path::new(folder).join("Cargo.toml")).filter(|file| file.is_file());
        Some(Self { name, version, manifest, features: features.split_terminator(',').map(String::from).collect() })
    }
}

fn on_host(project: &Project) -> Result<Vec<OnHost>> {
    let alone = || {
        let mut tree = project.outer.cargo("tree");
        tree.arg("--manifest-path").arg(project.manifest_dir.join("Cargo.toml"));
        tree.arg("--no-default-features").arg(format!("--features={}", project.features.join(",")));
        tree
    };
    let output = project.outer.run(|| {
        let mut tree = project.outer.tree().unwrap_or_else(alone);
        tree.args(["--edges=normal,no-proc-macro", "--prefix=none", "--format={f}|{p}", "--color=never"]);
        tree
    })?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        return Err(format!("cargo tree does not tell which features the kernels' dependencies have:\n{said}"));
    }
    Ok(String::from_utf8_lossy(&output.stdout).lines().filter_map(OnHost::parse).collect())
}

/// A feature that needs `std` or `alloc` cannot work on a GPU, and one that adds an optional dependency might not.
fn suits_gpu(feature: &str, table: &BTreeMap<String, Vec<String>>, depth: usize) -> bool {
    let needs_host =
        feature.starts_with("dep:") || feature.split(['/', '-', '_']).any(|word| word == "std" || word == "alloc");
    // `name/feature` also turns on the optional dependency `name`. `depth` ends the search if features form a cycle.
    let mut implied = table.get(feature.split('/').next().unwrap_or(feature)).into_iter().flatten();
    !needs_host && (depth > table.len() || implied.all(|other| suits_gpu(other, table, depth + 1)))
}

/// Adds the host's features to `dependencies`, with new entries for indirect path dependencies that lack some. Returns
/// the manifests that can change these features.
pub fn match_host(project: &Project, dependencies: &mut Vec<Dependency>) -> Result<Vec<PathBuf>> {
    let (host, package) = (on_host(project)?, Package::write(project, dependencies)?);
    let for_gpu = manifest::metadata(&project.outer, || {
        let mut cargo = package.cargo(project, "metadata");
        cargo.args(["--filter-platform", TARGET]);
        cargo
    })?;
    let nodes = for_gpu.resolve.iter().flat_map(|resolve| &resolve.nodes);
    let direct = nodes.clone().find(|node| *for_gpu[&node.id].name == package.name).map(|root| &root.dependencies);
    for node in nodes {
        let used = &for_gpu[&node.id];
        let is_it = |other: &&OnHost| *used.name == other.name && used.version.to_string() == other.version;
        let Some(same) = host.iter().find(is_it).filter(|same| !PACKAGES.contains(&same.name.as_str())) else {
            continue;
        };
        let is_missing = |feature: &&String| {
            !node.features.iter().any(|has| has.as_str() == *feature) && suits_gpu(feature, &used.features, 0)
        };
        let missing = Vec::from_iter(same.features.iter().filter(is_missing).cloned());
        if direct.is_some_and(|direct| direct.contains(&node.id)) {
            let lines = dependencies.iter_mut().filter(|line| line.package == same.name);
            lines.for_each(|line| line.features.extend_from_slice(&missing));
        } else if used.source.is_none() && !missing.is_empty() {
            let line = Dependency::at_path(&format!("dx-with-{}", same.name), &same.name, used.manifest_path.parent());
            dependencies.push(Dependency { features: missing, ..line });
        }
    }
    Ok(host.into_iter().filter_map(|package| package.manifest).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn features_that_need_the_host_are_left_out() {
        let rows = [
            ("double", &[][..]),
            ("precise", &["double", "helper/precise", "serde?/derive"]),
            ("default", &["double", "std"]),
            ("std", &[]),
            ("io", &["helper/use_std"]),
            ("serde", &["dep:serde"]),
            ("json", &["serde/derive"]),
        ];
        let table =
            rows.iter().map(|(name, list)| (name.to_string(), list.iter().map(|one| one.to_string()).collect()));
        let table = BTreeMap::from_iter(table);
        assert_eq!(Vec::from_iter(table.keys().filter(|name| suits_gpu(name, &table, 0))), ["double", "precise"]);
    }
}
