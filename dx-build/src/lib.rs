//! Compiles a crate's kernels to PTX. The whole `build.rs` is:
//!
//! ```no_run
//! # #![allow(clippy::needless_doctest_main)]
//! fn main() {
//!     dx_build::kernels();
//! }
//! ```
//!
//! It needs no CUDA SDK, as the driver compiles the PTX. It runs the stable rustc with its unstable GPU features
//! turned on, and is tested with Rust 1.95 to 1.99.

mod cargo;
mod compile;
mod conditions;
mod diagnostics;
mod ir;
mod project;
mod ptx;
mod system;
mod toolchain;

use compile::Outcome;
use project::Project;
use std::path::Path;

#[doc(hidden)]
pub use cargo::{package_name, patches::PACKAGES};
#[doc(hidden)]
pub use toolchain::{TARGET, TESTED, Toolchain, cache_dir};

/// The version that all of dx's crates share.
#[doc(hidden)]
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// An error is a sentence for the user.
type Result<T> = std::result::Result<T, String>;

/// Compiles the kernels in the module `kernels` (`src/kernels.rs` or `src/kernels/mod.rs`) to PTX. Call it from
/// `build.rs`. It is short for `Builder::new().build()`, and fails as [`Builder::build`] does.
pub fn kernels() {
    Builder::new().build();
}

/// Compiles a crate's kernels as [`kernels`] does, with options. It works only in a build script.
///
/// # Example
/// ```no_run
/// dx_build::Builder::new().module("gpu").dependency("libm").cfg("fast").env("TILE", "64").build();
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    module: String,
    dependencies: Vec<String>,
    cfgs: Vec<String>,
    variables: Vec<(String, String)>,
    unroll_threshold: u32,
}

impl Default for Builder {
    fn default() -> Self {
        Self::new()
    }
}

impl Builder {
    /// Returns a builder for the module `kernels`, with no dependencies, `cfg`s or variables.
    pub fn new() -> Self {
        Self {
            module: "kernels".into(),
            dependencies: Vec::new(),
            cfgs: Vec::new(),
            variables: Vec::new(),
            unroll_threshold: 100_000,
        }
    }

    /// Sets the module in `src/` that holds the kernels. The default is `kernels`. For the GPU, this module is compiled
    /// without the rest of the crate, and without `std`.
    pub fn module(self, name: &str) -> Self {
        Self { module: name.into(), ..self }
    }

    /// Lets kernels use one of the crate's `no_std` dependencies, by its name in `Cargo.toml`. The build fails if that
    /// name is not in `[dependencies]`, or if the dependency does not compile for the GPU.
    pub fn dependency(mut self, name: &str) -> Self {
        self.dependencies.push(name.into());
        self
    }

    /// Sets a `cfg`, such as `fast` or `mode="fast"`, for the host and for the GPU. Use it in place of printing
    /// `cargo::rustc-cfg`, which only the host's build sees.
    pub fn cfg(mut self, cfg: &str) -> Self {
        self.cfgs.push(cfg.into());
        self
    }

    /// Sets a variable for `env!` on the host and on the GPU. Use it in place of printing `cargo::rustc-env`, which
    /// only the host's build sees.
    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.variables.push((name.into(), value.into()));
        self
    }

    /// Sets LLVM's limit for unrolling loops of known length. The default is 100,000. Lower it if your own long loops
    /// make kernels large. If it is too low for dx's loops, accumulators end up in slow local memory.
    pub fn unroll_threshold(self, unroll_threshold: u32) -> Self {
        Self { unroll_threshold, ..self }
    }

    /// Compiles the kernels to PTX, which `#[kernel]` then embeds in the crate.
    ///
    /// If the environment variable `DOCS_RS` is set, it compiles nothing, because the documentation service has no
    /// network and no cache to write to. The kernels then run only on the CPU executor. `DX_SKIP_PTX` does the same
    /// for the packages that it lists, with commas between them.
    ///
    /// # Failures
    /// If the toolchain, a dependency or an option is at fault, it prints the cause and exits the build script with an
    /// error. It does the same for compile errors that may occur only on the GPU. Other compile errors in the kernels
    /// are left to the crate's own build, which reports them. A kernel that uses slow local memory gives a warning.
    pub fn build(self) {
        if let Err(message) = self.try_build() {
            eprintln!("{message}");
            std::process::exit(1);
        }
    }

    fn try_build(&self) -> Result<()> {
        let mut directives = self.for_host()?;
        let (package, skipped) = (std::env::var("CARGO_PKG_NAME"), std::env::var("DX_SKIP_PTX").unwrap_or_default());
        if std::env::var_os("DOCS_RS").is_some() {
            directives.push("warning=DOCS_RS is set, so the kernels are not built for GPUs".into());
        } else if package.is_ok_and(|package| skipped.split(',').any(|name| name.trim() == package)) {
            directives.push("warning=DX_SKIP_PTX lists this package, so its kernels are not built for GPUs".into());
            // The variable is watched only while the build is skipped: setting it need not discard PTX that is built.
            directives.push("rerun-if-env-changed=DX_SKIP_PTX".into());
        } else {
            let project = Project::from_env(self)?;
            let toolchain = Toolchain::identify()?.or_cached_in(&project.root);
            directives.extend(self.for_gpu(&project, &toolchain).map_err(|failure| toolchain.explain(failure))?);
        }
        // These are printed last, as cargo shows the user all that a failed script has printed.
        directives.iter().for_each(|directive| println!("cargo::{directive}"));
        Ok(())
    }

    /// What to tell cargo, whether or not the kernels are built.
    fn for_host(&self) -> Result<Vec<String>> {
        let mut directives = vec!["rerun-if-env-changed=DOCS_RS".to_owned()];
        directives.extend(self.cfgs.iter().map(|cfg| format!("rustc-cfg={cfg}")));
        directives.extend(self.variables.iter().map(|(name, value)| format!("rustc-env={name}={value}")));
        match directives.iter().find(|directive| directive.contains('\n') || directive.trim() != *directive) {
            Some(directive) => {
                Err(format!("cargo cannot set {directive:?}: remove line breaks, and spaces at the end"))
            }
            None => Ok(directives),
        }
    }

    /// Builds the kernels, and returns what to tell cargo.
    fn for_gpu(&self, project: &Project, toolchain: &Toolchain) -> Result<Vec<String>> {
        let _turn = system::lock(&project.work_dir)?;
        let dialect = toolchain.prepare()?;
        let libraries = cargo::dependencies::build(project, toolchain, &dialect, &self.dependencies)?;
        let build = compile::kernels(self, project, toolchain, &dialect, &libraries)?;

        let (folder, mut sources) = (project.out_dir.join("ptx"), build.sources);
        system::recreate(&folder)?;
        system::write(&project.out_dir.join("dx_agreement.rs"), &build.agreement)?;
        match build.outcome {
            Outcome::Built(built) => deliver(&built, &folder)?,
            Outcome::Rejected(json) => {
                diagnostics::pass_on(&json, toolchain, &project.workspace_dir, &folder)?;
                // After a syntax error, rustc does not say which files it read.
                sources.push(project.manifest_dir.join("src"));
            }
        }
        let files = sources.iter().chain(&libraries.sources).map(|file| format!("rerun-if-changed={}", file.display()));
        let variables = build.variables.iter().map(|name| format!("rerun-if-env-changed={name}"));
        Ok(files.chain(variables).chain([format!("rustc-env=DX_PTX_DIR={}", folder.display())]).collect())
    }
}

fn deliver(built: &Path, folder: &Path) -> Result<()> {
    for file in system::files_in(built)? {
        let (text, copy) = (system::read(&file)?, folder.join(file.file_name().unwrap_or_default()));
        if ptx::uses_local_memory(&text) {
            println!(
                "cargo::warning={} uses slow local memory: an array is indexed by a variable, or is not inlined",
                copy.display()
            );
        }
        system::write(&copy, &text)?;
    }
    Ok(())
}
