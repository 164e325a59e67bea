//! Builds a user's packages, and reads what the builder wrote about each kernel into its PTX.

use crate::system;
use anyhow::{Context, Result, ensure};
use cargo_metadata::{Message, MetadataCommand};
use serde_json::Value;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Packages {
    /// The package to build; may be repeated
    #[arg(short, long, value_name = "NAME")]
    package: Vec<String>,
    /// The crate's Cargo.toml
    #[arg(long, value_name = "PATH")]
    manifest_path: Option<PathBuf>,
    /// The features to turn on, separated by commas
    #[arg(short = 'F', long)]
    features: Vec<String>,
}

/// One instance of a kernel, for one architecture.
pub struct Kernel {
    pub package: String,
    pub file: PathBuf,
    pub name: String,
    pub symbol: String,
    pub instance: usize,
    /// Such as `sm_90a`.
    pub target: String,
    pub sm: u32,
    pub block: Vec<usize>,
    pub shared_bytes: usize,
    pub parameters: Vec<Value>,
}

impl Packages {
    /// Builds the packages and returns their own kernels, without those of their dependencies.
    pub fn kernels(&self) -> Result<Vec<Kernel>> {
        let messages = system::build("check", |cargo| {
            cargo.args(self.package.iter().map(|package| format!("--package={package}")));
            cargo.args(self.manifest_path.iter().flat_map(|path| [Path::new("--manifest-path"), path]));
            cargo.args(self.features.iter().map(|features| format!("--features={features}")))
        })?;
        let (wanted, mut kernels) = (self.names()?, Vec::new());
        for message in &messages {
            let Message::BuildScriptExecuted(script) = message else { continue };
            let package = dx_build::package_name(&script.package_id);
            let variable = script.env.iter().find(|(name, _)| name == "DX_PTX_DIR");
            let Some((_, folder)) = variable.filter(|_| wanted.iter().any(|one| one == package)) else { continue };
            let folder = Path::new(folder);
            // The builder leaves some errors for a full build to report, and `cargo check` does not reach them.
            if let Ok(errors) = std::fs::read_to_string(folder.join("errors.txt")) {
                anyhow::bail!(errors);
            }
            for entry in folder.read_dir().with_context(|| format!("cannot read {}", folder.display()))? {
                let file = entry?.path();
                let kernel = Kernel::read(package, &file);
                kernels.push(kernel.with_context(|| format!("{} is no kernel of this version of dx", file.display()))?);
            }
        }
        ensure!(
            !kernels.is_empty(),
            "the build has no kernels: name a package that has a `#[kernel]`, and whose build.rs calls `dx_build::kernels()`"
        );
        kernels.sort_by_cached_key(|one| {
            (one.package.clone(), one.name.clone(), one.instance, one.sm, one.symbol.clone())
        });
        Ok(kernels)
    }

    fn names(&self) -> Result<Vec<String>> {
        if !self.package.is_empty() {
            return Ok(self.package.iter().filter_map(|spec| spec.split('@').next()).map(String::from).collect());
        }
        let mut command = MetadataCommand::new();
        if let Some(path) = &self.manifest_path {
            command.manifest_path(path);
        }
        let metadata = command.no_deps().exec()?;
        Ok(metadata.workspace_default_packages().iter().map(|package| package.name.to_string()).collect())
    }
}

impl Kernel {
    /// The file has the name of the symbol: `NAME_HASH_INSTANCE_SMINDEX`.
    fn read(package: &str, file: &Path) -> Option<Self> {
        let (ptx, symbol) = (std::fs::read_to_string(file).ok()?, file.file_stem()?.to_str()?);
        let after = |start| ptx.lines().filter_map(move |line| line.strip_prefix(start));
        let ((name, shared), target) = (after("// kernel ").next()?.split_once(", ")?, after(".target ").next()?);
        Some(Self {
            package: package.into(),
            file: file.into(),
            name: name.into(),
            symbol: symbol.into(),
            instance: symbol.rsplit('_').nth(1)?.parse().ok()?,
            target: target.into(),
            sm: target.trim_matches(|letter: char| !letter.is_ascii_digit()).parse().ok()?,
            block: after(".reqntid ").next()?.split(", ").map(|side| side.parse().ok()).collect::<Option<_>>()?,
            shared_bytes: shared.split(' ').next()?.parse().ok()?,
            parameters: after("// parameter ").map(|json| serde_json::from_str(json).ok()).collect::<Option<_>>()?,
        })
    }

    pub fn threads(&self) -> usize {
        self.block.iter().product()
    }
}
