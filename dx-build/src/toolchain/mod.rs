//! The rustc in use: which one it is, what it accepts, and its `core` for the GPU.

mod dialect;
mod sysroot;

pub use dialect::Dialect;

use crate::{Result, system};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// rustc's name for NVIDIA GPUs.
pub const TARGET: &str = "nvptx64-nvidia-cuda";

/// The oldest and the newest Rust that `cargo xtask check` tries. Only messages depend on them.
pub const TESTED: [&str; 2] = [env!("CARGO_PKG_RUST_VERSION"), "1.99"];

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// Returns the folder for downloads and slow builds: `DX_CACHE` if it is set, or else `dx` in the user's cache folder.
pub fn cache_dir() -> PathBuf {
    let of_user = || variable("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    variable("DX_CACHE").unwrap_or_else(|| of_user().unwrap_or_else(env::temp_dir).join("dx"))
}

/// The rustc in use.
pub struct Toolchain {
    rustc: PathBuf,
    /// Such as `1.95.0` or `1.97.0-nightly`.
    pub release: String,
    /// The folder of `core` for the GPU, once [`Self::prepare`] has built it.
    pub sysroot: PathBuf,
}

impl Toolchain {
    /// Finds rustc, by `RUSTC` or on the `PATH`, and reads its version. Fails if it does not run.
    pub fn identify() -> Result<Self> {
        let rustc = variable("RUSTC").unwrap_or("rustc".into());
        let version = system::run(Command::new(&rustc).arg("-vV"), "rustc does not tell its version")?;
        let release = version.lines().find_map(|line| line.strip_prefix("release: ")).unwrap_or_default().to_owned();
        let recipe = [include_str!("dialect.rs"), include_str!("sysroot.rs")];
        let sysroot = cache_dir().join(format!("sysroot-{release}-{}", system::hash((&version, recipe))));
        Ok(Self { rustc, release, sysroot })
    }

    /// Puts the sysroot in `folder` instead, if the user's cache is read-only and `DX_CACHE` is not set.
    pub(crate) fn or_cached_in(mut self, folder: &Path) -> Self {
        if variable("DX_CACHE").is_none() && !self.is_prepared() && system::lock(&self.sysroot).is_err() {
            self.sysroot = folder.join(self.sysroot.file_name().unwrap_or_default());
        }
        self
    }

    /// This file is written last, so it also shows that the sysroot is complete.
    fn dialect_file(&self) -> PathBuf {
        self.sysroot.join("dialect.json")
    }

    /// Whether `core` is built for the GPU.
    pub fn is_prepared(&self) -> bool {
        self.dialect_file().exists()
    }

    /// Builds `core` for the GPU and probes rustc, unless the cache has both.
    pub fn prepare(&self) -> Result<Dialect> {
        let file = self.dialect_file();
        if !self.is_prepared() {
            let _turn = system::lock(&self.sysroot)
                .map_err(|error| format!("{error}\nSet DX_CACHE to a folder that dx can write to."))?;
            if !self.is_prepared() {
                sysroot::build(self)?;
                let partial = file.with_extension("partial");
                system::write(&partial, &serde_json::json!(Dialect::probe(self)?).to_string())?;
                fs::rename(&partial, &file).map_err(system::on_file(&file))?;
            }
        }
        serde_json::from_str(&system::read(&file)?)
            .map_err(|error| format!("{} is damaged ({error}): remove its folder", file.display()))
    }

    /// Returns the error message for when [`Self::source`] finds nothing.
    pub fn lack_of_source() -> String {
        let note =
            variable("DX_RUST_SRC").map(|folder| format!(" (DX_RUST_SRC is {folder:?}, which has no folder `core`)"));
        format!("dx builds `core` for the GPU, and its source is missing{}", note.unwrap_or_default())
    }

    /// Returns the folder for the source of `core`, for when rustup cannot supply it.
    pub fn cached_source(&self) -> PathBuf {
        cache_dir().join(format!("rust-src-{}", self.release))
    }

    /// Finds the `library` folder of Rust's source: at `DX_RUST_SRC`, in rustc's own sysroot, or in dx's cache.
    pub fn source(&self) -> Option<PathBuf> {
        let installed =
            system::run(self.rustc().args(["--print", "sysroot"]), "").map(|root| PathBuf::from(root.trim_end()));
        let roots = [installed.ok(), Some(self.cached_source())].into_iter().flatten();
        let mut folders =
            variable("DX_RUST_SRC").into_iter().chain(roots.map(|root| root.join("lib/rustlib/src/rust/library")));
        folders.find(|folder| folder.join("core/src/lib.rs").exists())
    }

    /// Returns a notice if dx is not tested with this rustc.
    pub fn untested(&self) -> Option<String> {
        let ([oldest, newest], release) = (TESTED, &self.release);
        let minor = |version: &str| version.strip_prefix("1.")?.split('.').next()?.parse::<u32>().ok();
        let is_tested = !release.contains('-') && (minor(oldest)..=minor(newest)).contains(&minor(release));
        (!is_tested).then(|| {
            format!(
                "dx is tested with Rust {oldest} to {newest}, and this is rustc {release}, which may be the cause. \
                 `rustup override set {oldest}` selects a tested one."
            )
        })
    }

    /// Puts the notice of [`Self::untested`], if there is one, in front of `failure`.
    pub fn explain(&self, failure: String) -> String {
        self.untested().map(|notice| notice + "\n\n").unwrap_or_default() + &failure
    }

    /// The error message for when this rustc does not behave as the builder expects.
    pub(crate) fn mismatch(&self, what: &str) -> String {
        format!("dx does not work with rustc {}: {what}", self.release)
    }

    pub(crate) fn rustc(&self) -> Command {
        let mut command = Command::new(&self.rustc);
        command.env("RUSTC_BOOTSTRAP", "1");
        command
    }

    pub(crate) fn rustc_for_gpu(&self) -> Command {
        let mut command = self.rustc();
        command.args(["--target", TARGET, "-Cpanic=abort", "--sysroot"]).arg(&self.sysroot);
        command
    }

    #[cfg(test)]
    pub(crate) fn named(release: &str) -> Self {
        Self { rustc: "rustc".into(), release: release.into(), sysroot: PathBuf::new() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_stable_releases_in_the_range_count_as_tested() {
        for release in ["1.95.0", "1.97.1", "1.99.1"] {
            assert_eq!(Toolchain::named(release).untested(), None);
        }
        for release in ["1.94.1", "1.100.0", "1.97.0-nightly", "1.99.0-beta.2", "2.0.0", ""] {
            let notice = Toolchain::named(release).untested().unwrap();
            assert!(notice.contains("1.95 to 1.99") && notice.contains("`rustup override set 1.95`"), "{notice}");
        }
    }
}
