//! The source from which a generated crate gets dx.

use anyhow::{Context, Result, bail};
use dx_build::{PACKAGES, VERSION};
use serde_json::json;
use std::path::{Path, PathBuf};

/// It must match the version of PyO3 in `dx-python`.
const PYO3: &str = r#"pyo3 = { version = "0.30", features = ["abi3-py310"] }"#;

pub enum Origin {
    Registry,
    Git(String),
    Checkout(PathBuf),
    /// A folder of unpacked `.crate` files.
    Packages(PathBuf),
}

impl Origin {
    /// The sources that the tool was built from if they still exist, or else the registry.
    pub fn of_this_tool() -> Self {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).parent();
        // Cargo's registry cache also looks like a folder of unpacked crates, but cargo may delete it.
        let is_cached = |folder: &&Path| folder.parent().is_some_and(|parent| parent.ends_with("registry/src"));
        folder.filter(|folder| !is_cached(folder)).and_then(|folder| Self::at(folder).ok()).unwrap_or(Self::Registry)
    }

    pub fn at(folder: &Path) -> Result<Self> {
        let root = folder.canonicalize().with_context(|| format!("cannot open {}", folder.display()))?;
        let has = |name: &str| root.join(name).join("Cargo.toml").exists();
        if root.to_str().is_none() {
            bail!("a manifest cannot name {}, which is not Unicode", root.display())
        } else if has("dx-gemm") {
            Ok(Self::Checkout(root))
        } else if has(&format!("dx-gemm-{VERSION}")) {
            Ok(Self::Packages(root))
        } else {
            bail!(
                "{} holds neither dx-gemm nor dx-gemm-{VERSION}: name a checkout of dx, or a folder of its unpacked crates",
                root.display()
            )
        }
    }

    /// Whether it is cargo's cached checkout of a git repository, which no manifest should refer to.
    pub fn is_in_cargos_cache(&self) -> bool {
        matches!(self, Self::Checkout(root) if root.ancestors().any(|folder| folder.ends_with("git/checkouts")))
    }

    /// The dependency tables of a manifest. A Python module also gets `[lib]`.
    pub fn dependencies(&self, is_python: bool) -> String {
        let [dx, builder, python] = ["dx-gemm", "dx-build", "dx-python"].map(|package| match self {
            Self::Registry | Self::Packages(_) => format!("version = \"{VERSION}\""),
            Self::Git(url) => format!("git = {}", json!(url)),
            Self::Checkout(root) => path(&root.join(package)),
        });
        let (library, bindings) = match is_python {
            true => ("[lib]\ncrate-type = [\"cdylib\"]\n\n", format!("dx-python = {{ {python} }}\n{PYO3}\n")),
            false => ("", String::new()),
        };
        format!(
            "{library}[dependencies]\ndx = {{ package = \"dx-gemm\", {dx} }}\n{bindings}\n\
             [build-dependencies]\ndx-build = {{ {builder} }}\n"
        )
    }

    /// The `[patch]` table for the workspace's root manifest. It is empty except for unpacked crates.
    pub fn patches(&self, is_python: bool) -> String {
        let Self::Packages(root) = self else { return String::new() };
        let line = |package| format!("{package} = {{ {} }}\n", path(&root.join(format!("{package}-{VERSION}"))));
        let packages = PACKAGES.into_iter().chain(is_python.then_some("dx-python"));
        format!("\n[patch.crates-io]\n{}", String::from_iter(packages.map(line)))
    }

    /// A checkout's `Cargo.lock`, which has the versions of other crates that dx is tested with.
    pub fn lock(&self) -> Option<String> {
        let Self::Checkout(root) = self else { return None };
        std::fs::read_to_string(root.join("Cargo.lock")).ok()
    }
}

/// The path is quoted as JSON, whose strings are also valid TOML.
fn path(folder: &Path) -> String {
    format!("path = {}", json!(folder.to_string_lossy()))
}
