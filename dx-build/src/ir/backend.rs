//! Turns repaired IR into PTX. rustc does not accept IR as input, but a procedural macro can call rustc's own LLVM.

use super::repair::PREFIX;
use crate::{Result, Toolchain, system};
use std::path::Path;

const MACRO: &str = concat!(
    include_str!("emit.rs"),
    "#[proc_macro]\npub fn emit_ptx(_: proc_macro::TokenStream) -> proc_macro::TokenStream {
        emit().unwrap_or_else(|error| panic!(\"{error}\"));
        Default::default()
    }"
);

/// Temporary files go in `folder`, and the compiled macro is kept in `cache`. `cpu` is a target such as `sm_90a`.
pub fn to_ptx(toolchain: &Toolchain, ir: &str, cpu: &str, folder: &Path, cache: &Path) -> Result<String> {
    let failure =
        toolchain.mismatch("its LLVM cannot be called, which `%` on floats and casts of 128-bit integers need");
    let cache = cache.join(format!("backend-{}", system::hash((&toolchain.sysroot, MACRO))));
    let library = cache.join("libbackend.so");
    {
        let _turn = system::lock(&cache)?;
        if !library.exists() {
            let (source, partial) = (cache.join("backend.rs"), cache.join("partial.so"));
            system::write(&source, MACRO)?;
            let mut rustc = toolchain.rustc();
            rustc.args(["--crate-type=proc-macro", "--edition=2024", "--extern=proc_macro", "--cap-lints=allow"]);
            system::run(rustc.arg(source).arg("-o").arg(&partial), &failure)?;
            std::fs::rename(partial, &library).map_err(system::on_file(&library))?;
        }
    }
    let [input, output, caller] = ["repaired.ir", "repaired.s", "caller.rs"].map(|name| folder.join(name));
    system::write(&input, ir)?;
    system::write(&caller, "#![no_std]\nbackend::emit_ptx!();\n")?;
    let mut rustc = toolchain.rustc_for_gpu();
    rustc.args(["--crate-type=rlib", "--edition=2024", "--emit=metadata", "--out-dir"]).arg(folder).arg(caller);
    rustc.arg(format!("--extern=backend={}", library.display()));
    system::run(rustc.env("DX_IR", input).env("DX_PTX", &output).env("DX_CPU", cpu), &failure)?;

    let ptx = system::read(&output)?;
    match ptx.lines().find(|line| line.contains(PREFIX) && line.trim_start().starts_with("call")) {
        Some(line) => Err(toolchain.mismatch(&format!("its LLVM does not inline `{}`", line.trim()))),
        None => Ok(ptx),
    }
}
