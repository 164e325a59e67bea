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
//! turned on, and is tested with Rust 1.95.

mod compile;
mod dependencies;
mod diagnostics;
mod panic_tail;
mod patches;
mod project;
mod ptx;
mod sysroot;
mod system;

use compile::Outcome;
use project::Project;
use std::fs;
use std::path::Path;

#[doc(hidden)]
pub use dependencies::package_name;
#[doc(hidden)]
pub use patches::PACKAGES;
#[doc(hidden)]
pub use sysroot::{TARGET, Toolchain, cache_dir};

/// That of all of dx's crates.
#[doc(hidden)]
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// An error is a sentence for the user.
type Result<T> = std::result::Result<T, String>;

/// Builds the kernels in the module `kernels` (`src/kernels.rs` or `src/kernels/mod.rs`), or fails the build.
pub fn kernels() {
    Builder::new().build();
}

/// [`kernels`] with options.
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    module: String,
    dependencies: Vec<String>,
    unroll_threshold: u32,
}

impl Default for Builder {
    fn default() -> Self {
        Self::new()
    }
}

impl Builder {
    /// The defaults.
    pub fn new() -> Self {
        Self { module: "kernels".into(), dependencies: Vec::new(), unroll_threshold: 100_000 }
    }

    /// The module in `src/` that holds the kernels. It is compiled alone and with no `std`.
    pub fn module(self, name: &str) -> Self {
        Self { module: name.into(), ..self }
    }

    /// Lets kernels use one of the crate's `no_std` dependencies, by its name in `Cargo.toml`.
    pub fn dependency(mut self, name: &str) -> Self {
        self.dependencies.push(name.into());
        self
    }

    /// LLVM's limit for unrolling loops of known length, by default 100,000. Lower it if long loops of your own make
    /// kernels large; if it is too low for the library's loops, accumulators land in slow local memory.
    pub fn unroll_threshold(self, unroll_threshold: u32) -> Self {
        Self { unroll_threshold, ..self }
    }

    /// Builds the kernels, or prints why not and fails the build. With `DOCS_RS` set it builds nothing, as docs.rs
    /// has no network and no cache to write to.
    pub fn build(self) {
        if std::env::var_os("DOCS_RS").is_some() {
            println!("cargo::warning=DOCS_RS is set, so the kernels are not built for GPUs");
        } else if let Err(message) = self.try_build() {
            eprintln!("{message}");
            std::process::exit(1);
        }
        println!("cargo::rerun-if-env-changed=DOCS_RS");
    }

    fn try_build(&self) -> Result<()> {
        let project = Project::from_env(self)?;
        let _turn = system::lock(&project.work_dir)?;
        let toolchain = Toolchain::find()?;
        let libraries = dependencies::build(&project, &toolchain, &self.dependencies)?;
        let (outcome, reruns) = compile::kernels(self, &project, &toolchain, &libraries)?;

        let folder = project.out_dir.join("ptx");
        system::recreate(&folder)?;
        match outcome {
            Outcome::Built(built) => deliver(&built, &folder)?,
            Outcome::Rejected(json) => {
                diagnostics::pass_on(&json, &project.workspace_dir, &folder)?;
                // After a syntax error, rustc does not say which files it read.
                println!("cargo::rerun-if-changed={}", project.manifest_dir.join("src").display());
            }
        }
        // Only now, as cargo shows all that a failed script has printed.
        reruns.iter().for_each(|line| println!("{line}"));
        println!("cargo::rustc-env=DX_PTX_DIR={}", folder.display());
        Ok(())
    }
}

fn deliver(built: &Path, folder: &Path) -> Result<()> {
    for file in system::files_in(built)? {
        let text = fs::read_to_string(&file).map_err(system::on_file(&file))?;
        let copy = folder.join(file.file_name().unwrap_or_default());
        if ptx::uses_local_memory(&text) {
            println!(
                "cargo::warning={} uses slow local memory: an array is indexed by a variable, or is not inlined",
                copy.display()
            );
        }
        fs::write(&copy, text).map_err(system::on_file(&copy))?;
    }
    Ok(())
}
