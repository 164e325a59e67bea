//! What cargo tells a build script about the user's crate.

use crate::cargo::outer::Outer;
use crate::{Builder, Result, system};
use std::path::{Path, PathBuf};
use std::{env, fs};

pub struct Project {
    pub outer: Outer,
    pub manifest_dir: PathBuf,
    pub out_dir: PathBuf,
    /// The folder of the package `dx-gemm`.
    pub dx_dir: PathBuf,
    /// The root of the crate's own workspace. File names in panics are relative to it, as on the host.
    pub workspace_dir: PathBuf,
    /// The workspace whose lock file and `[patch]` the host's build uses. For a library, it is the dependent crate's.
    pub lock_dir: PathBuf,
    /// `target/dx`, which all crates and profiles share. The outer cargo holds the lock on its own part of `target`.
    pub root: PathBuf,
    /// The folder in which this crate's kernels are built. All profiles share it.
    pub work_dir: PathBuf,
    pub features: Vec<String>,
    /// The values of `--cfg` in the user's `RUSTFLAGS`.
    pub cfgs: Vec<String>,
}

impl Project {
    pub fn from_env(builder: &Builder) -> Result<Self> {
        let path = |name| {
            env::var_os(name).map(PathBuf::from).ok_or(format!("{name} is not set: call dx_build from a build.rs"))
        };
        let (manifest_dir, out_dir) = (path("CARGO_MANIFEST_DIR")?, path("OUT_DIR")?);
        let dx_dir = path("DEP_DX_ROOT").map_err(
            |_| "the crate does not depend on dx: add `dx = { package = \"dx-gemm\", .. }` to [dependencies]",
        )?;
        let source = manifest_dir.join("src").join(&builder.module);
        if !source.with_extension("rs").exists() && !source.join("mod.rs").exists() {
            return Err(format!("there is no {}.rs: put the kernels there", source.display()));
        }
        let variable = |name| env::var(name).unwrap_or_default();
        let name = variable("CARGO_PKG_NAME");
        let features = Vec::from_iter(variable("CARGO_CFG_FEATURE").split_terminator(',').map(String::from));
        let cfgs = cfgs_in(&variable("CARGO_ENCODED_RUSTFLAGS"));

        let outer = Outer::find(&manifest_dir);
        let lock_in = |folder: &Path| fs::read_to_string(folder.join("Cargo.lock")).ok();
        let workspace_dir =
            PathBuf::from(manifest_dir.ancestors().find(|folder| lock_in(folder).is_some()).unwrap_or(&manifest_dir));
        let has_crate =
            |folder: &PathBuf| lock_in(folder).is_some_and(|lock| lock.contains(&format!("name = {name:?}")));
        let lock_dir = outer.workspace_dir().filter(has_crate).unwrap_or_else(|| workspace_dir.clone());

        let root = target_dir(&out_dir).join("dx");
        let work_dir = root.join(format!("{name}-{}", system::hash((&manifest_dir, &builder.module, &features))));
        Ok(Self { outer, manifest_dir, out_dir, dx_dir, workspace_dir, lock_dir, root, work_dir, features, cfgs })
    }
}

/// Derives the target folder, which cargo does not tell a build script. In an unknown layout this returns `out_dir`, so
/// builds share nothing, which only costs time.
fn target_dir(out_dir: &Path) -> &Path {
    let scripts = out_dir.ancestors().take(4).filter(|folder| folder.ends_with("build")).last();
    scripts.and_then(|folder| folder.parent()?.parent()).unwrap_or(out_dir)
}

fn cfgs_in(encoded_flags: &str) -> Vec<String> {
    let flags = encoded_flags.replace("--cfg\x1f", "--cfg=");
    flags.split('\x1f').filter_map(|flag| flag.strip_prefix("--cfg=")).map(String::from).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_target_folder_is_found_in_both_of_cargos_layouts() {
        for inside in ["debug/build/app-12ab/out", "debug/build/app/12ab/out", "debug/build/build/12ab/out"] {
            assert_eq!(target_dir(&Path::new("/build/target").join(inside)), Path::new("/build/target"));
        }
        assert_eq!(target_dir(Path::new("/other/layout/out")), Path::new("/other/layout/out"));
    }

    #[test]
    fn only_cfgs_are_taken_from_the_users_flags() {
        assert_eq!(cfgs_in("-Ctarget-cpu=native\x1f--cfg\x1ffast\x1f--cfg=mode=\"a b\""), ["fast", "mode=\"a b\""]);
    }
}
