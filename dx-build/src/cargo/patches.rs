//! The `[patch]` table of the nested build, which gives the GPU build the same sources as the host's.

use crate::project::Project;
use crate::{Result, VERSION};
use std::fs;
use std::path::Path;
use toml::{Table, Value};

/// The packages of dx that a project needs. Cargo must find them all, though only some are built for the GPU.
pub const PACKAGES: [&str; 8] =
    ["dx-build", "dx-device", "dx-emulator", "dx-gemm", "dx-gemm-core", "dx-host", "dx-layout", "dx-macros"];

pub fn of(project: &Project, lock: Option<&str>) -> Result<Table> {
    let mut patches = of_user(&project.lock_dir)?;
    let mut add = |source: &str, package: &str, folder: &Path| {
        let Value::Table(of_source) = patches.entry(source).or_insert(Table::new().into()) else { return };
        let is_it = |name: &str, patch: &Value| patch.get("package").and_then(Value::as_str).unwrap_or(name) == package;
        // The path of the host's `dx-gemm` is known, so it replaces any patch of the user's. For dx's other crates, the
        // user's patches win.
        of_source.retain(|name, patch| package != "dx-gemm" || !is_it(name, patch));
        if !of_source.iter().any(|(name, patch)| is_it(name, patch)) {
            let path = Table::from_iter([("path".to_owned(), folder.to_string_lossy().as_ref().into())]);
            of_source.insert(package.into(), path.into());
        }
    };
    // A dependency of the kernels may use dx too, and the build must have only one copy of dx.
    for source in ["crates-io"].into_iter().map(String::from).chain(lock.and_then(git_url_of_dx)) {
        add(&source, "dx-gemm", &project.dx_dir);
    }
    // Unpacked crates lie beside `dx-gemm`. A library with kernels may not see the manifest that patches them in.
    for part in PACKAGES.into_iter().filter(|&package| package != "dx-gemm") {
        let folder = project.dx_dir.with_file_name(format!("{part}-{VERSION}"));
        if folder.join("Cargo.toml").exists() {
            add("crates-io", part, &folder);
        }
    }
    Ok(Table::from_iter([("patch".to_owned(), patches.into())]))
}

fn of_user(workspace: &Path) -> Result<Table> {
    let manifest = workspace.join("Cargo.toml");
    let parsed = fs::read_to_string(&manifest).unwrap_or_default().parse::<Table>();
    let mut all = parsed.map_err(|error| format!("dx cannot read {}: {error}", manifest.display()))?;
    let Some(Value::Table(mut patches)) = all.remove("patch") else { return Ok(Table::new()) };
    let sources = patches.iter_mut().filter_map(|(_, source)| source.as_table_mut());
    for (_, patch) in sources.flat_map(Table::iter_mut) {
        if let Some(Value::String(path)) = patch.get_mut("path") {
            *path = workspace.join(&path).to_string_lossy().into_owned();
        }
    }
    Ok(patches)
}

fn git_url_of_dx(lock: &str) -> Option<String> {
    let lock = lock.parse::<Table>().ok()?;
    let is_dx = |package: &&Value| package.get("name").and_then(Value::as_str) == Some("dx-gemm");
    let source = lock.get("package")?.as_array()?.iter().find(is_dx)?.get("source")?.as_str()?;
    source.strip_prefix("git+")?.split(['?', '#']).next().map(String::from)
}
