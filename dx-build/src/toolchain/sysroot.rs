//! Builds `core` for the GPU.

use super::Toolchain;
use super::dialect::KEEP_CONVERGENT;
use crate::system::{self, on_file};
use crate::{Result, TARGET};
use std::fs;
use std::path::{Path, PathBuf};

/// `core` keeps its panic functions out of line, and they build their message on the stack. That gives a stack frame to
/// every kernel that indexes an array, and makes ptxas serialise wgmma. Inlined, they leave one call with no frame.
const PATCHES: [(&str, &str); 2] = [
    ("not(panic = \"immediate-abort\"), inline(never)", "not(panic = \"immediate-abort\"), inline(always)"),
    ("#[inline(never)]\n#[cold]\n#[track_caller]", "#[inline(always)]\n#[cold]\n#[track_caller]"),
];

/// An empty `compiler_builtins`. rustc links that crate into every other, but the GPU's back end never calls it.
const BUILTINS: &str = "#![feature(compiler_builtins)]\n#![compiler_builtins]\n#![no_std]\n";

pub fn build(toolchain: &Toolchain) -> Result<()> {
    let library = toolchain.source().ok_or_else(|| {
        let problem = Toolchain::lack_of_source();
        format!("{problem}: run `rustup component add rust-src` (`cargo dx doctor` has a way without rustup)")
    })?;
    let copy = toolchain.sysroot.join("source");
    system::recreate(&copy)?;
    copy_patched(toolchain, &library, &copy)?;
    system::write(&copy.join("builtins.rs"), BUILTINS)?;

    let manifest = system::read(&library.join("core/Cargo.toml"))?.parse::<toml::Table>().unwrap_or_default();
    let edition = manifest.get("package").and_then(|package| package.get("edition")?.as_str());
    let edition = edition.ok_or_else(|| toolchain.mismatch("the manifest of its `core` names no edition"))?;
    let libraries = toolchain.sysroot.join(format!("lib/rustlib/{TARGET}/lib"));
    system::recreate(&libraries)?;
    for (name, root) in [("core", "core/src/lib.rs"), ("compiler_builtins", "builtins.rs")] {
        let mut rustc = toolchain.rustc_for_gpu();
        rustc.current_dir(&copy).args([root, "--crate-name", name, "--crate-type=rlib", "--edition", edition]);
        rustc.args(["-O", "--cap-lints=allow", KEEP_CONVERGENT, "--out-dir"]).arg(&libraries);
        system::run(&mut rustc, &toolchain.mismatch(&format!("it does not build `{name}` for the GPU")))?;
    }
    fs::remove_dir_all(&copy).map_err(on_file(&copy))
}

/// Copies `core`, and the folders beside it that it takes modules from.
fn copy_patched(toolchain: &Toolchain, library: &Path, copy: &Path) -> Result<()> {
    let root = system::read(&library.join("core/src/lib.rs"))?;
    let others = root.split("\"../../").skip(1).filter_map(|path| path.split(['/', '"']).next());
    let mut pending = Vec::from_iter(["core/src"].into_iter().chain(others).map(PathBuf::from));
    let mut unused = Vec::from(PATCHES);
    while let Some(path) = pending.pop() {
        let (from, to) = (library.join(&path), copy.join(&path));
        if from.is_dir() {
            fs::create_dir_all(&to).map_err(on_file(&to))?;
            pending.extend(system::files_in(&from)?.iter().filter_map(|file| Some(path.join(file.file_name()?))));
        } else if path.starts_with("core") && path.extension().is_some_and(|end| end == "rs") {
            let text = system::read(&from)?;
            unused.retain(|(old, _)| !text.contains(old));
            system::write(&to, &PATCHES.iter().fold(text, |text, (old, new)| text.replace(old, new)))?;
        } else {
            fs::copy(&from, &to).map_err(on_file(&from))?;
        }
    }
    match unused.first() {
        Some((old, _)) => Err(toolchain.mismatch(&format!("its `core` has no {old:?}, so panics cannot be inlined"))),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn patched(panicking: &str) -> Result<String> {
        let folder = tempfile::tempdir().unwrap();
        let (library, copy) = (folder.path().join("library"), folder.path().join("copy"));
        let root = "#[path = \"../../vectors/src/mod.rs\"]\nmod vectors;";
        for (file, text) in
            [("core/src/lib.rs", root), ("core/src/panicking.rs", panicking), ("vectors/src/mod.rs", "")]
        {
            fs::create_dir_all(library.join(file).parent().unwrap()).unwrap();
            fs::write(library.join(file), text).unwrap();
        }
        copy_patched(&Toolchain::named("1.234.0"), &library, &copy)?;
        assert!(copy.join("vectors/src/mod.rs").exists());
        system::read(&copy.join("core/src/panicking.rs"))
    }

    #[test]
    fn every_patch_of_core_is_applied() {
        assert_eq!(patched(&PATCHES.map(|(old, _)| old).concat()).unwrap(), PATCHES.map(|(_, new)| new).concat());
    }

    #[test]
    fn a_patch_that_matches_nothing_names_the_rustc() {
        for (only, _) in PATCHES {
            let error = patched(only).unwrap_err();
            assert!(error.contains("rustc 1.234.0") && error.contains("panics cannot be inlined"), "{error}");
        }
    }
}
