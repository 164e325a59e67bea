//! One run of rustc on the kernels' crate.

use super::batches::Batch;
use crate::cargo::dependencies::Libraries;
use crate::project::Project;
use crate::ptx::Module;
use crate::system::{self, on_file};
use crate::toolchain::Dialect;
use crate::{Builder, Result, Toolchain, ir};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Very high, as an accumulator that is passed to a function that is not inlined ends up in slow local memory.
const INLINE_THRESHOLD: u32 = 1_000_000;

pub struct Rustc<'a> {
    pub builder: &'a Builder,
    pub project: &'a Project,
    pub toolchain: &'a Toolchain,
    pub dialect: &'a Dialect,
    pub libraries: &'a Libraries,
    pub cfgs: Vec<String>,
}

/// The error is rustc's messages.
type Compiled = std::result::Result<Module, String>;

impl Rustc<'_> {
    fn records_folder(&self) -> PathBuf {
        self.project.work_dir.join("records")
    }

    /// The dep-info file, in which rustc lists the files and the environment variables that the kernels read.
    pub fn dep_info(&self) -> PathBuf {
        self.records_folder().join("dx_kernels.d")
    }

    /// The part of the rustc command that all runs have in common.
    pub fn command(&self) -> Command {
        let Self { builder, project, .. } = self;
        let mut rustc = self.toolchain.rustc_for_gpu();
        rustc.envs(builder.variables.iter().map(|(name, value)| (name, value)));
        rustc.env("CARGO_CRATE_NAME", "dx_kernels").env_remove("DX_ENTRIES");
        rustc.args(["--crate-name=dx_kernels", "--edition=2024", "--cap-lints=allow", "--error-format=json"]);
        rustc.args(["-Ccodegen-units=1", "-Cdebug-assertions=no"]).args(&self.dialect.kernel_flags);
        // LLVM also copies small blocks into both arms of a branch, before it knows if their calls contain barriers.
        rustc.arg("-Cllvm-args=-simplifycfg-max-small-block-size=0");
        // For calls that LLVM considers hot or cold, separate thresholds replace the general one.
        let kinds = ["inline", "inlinehint", "locally-hot-callsite", "inline-cold-callsite"];
        rustc.args(kinds.map(|kind| format!("-Cllvm-args=-{kind}-threshold={INLINE_THRESHOLD}")));
        rustc.arg(format!("-Cllvm-args=-unroll-threshold={}", builder.unroll_threshold));
        rustc.arg("-Cllvm-args=-unroll-runtime=false -unroll-allow-partial=false");
        rustc.arg(format!("--remap-path-prefix={}=", project.workspace_dir.display()));
        rustc.args(self.cfgs.iter().map(|cfg| format!("--cfg={cfg}")));
        rustc.args(self.libraries.search_dirs.iter().map(|folder| format!("-Ldependency={}", folder.display())));
        rustc.args(self.libraries.externs.iter().map(|(name, file)| format!("--extern={name}={}", file.display())));
        rustc
    }

    /// Writes a crate root into `folder`, with the kernels' module and the code `more`. Returns a maker of its command.
    fn command_in(&self, folder: &Path, more: &str) -> Result<impl Fn() -> Command> {
        fs::create_dir_all(folder).map_err(on_file(folder))?;
        let (module, sources) = (&self.builder.module, self.project.manifest_dir.join("src"));
        // Inside a module that stands for `src/`, the kernels find their own submodules as they do on the host.
        let root = format!(
            "#![no_std]\n#![feature(abi_ptx, asm_experimental_arch)]\n#[path = {sources:?}]\nmod source {{ pub mod {module}; }}\n\
             use source::{module};\n{more}"
        );
        system::write(&folder.join("lib.rs"), &root)?;
        Ok(move || {
            let mut rustc = self.command();
            rustc.arg(folder.join("lib.rs")).arg("--out-dir").arg(folder);
            rustc
        })
    }

    /// Compiles only the record of every instance, and none of the kernels' code.
    pub fn records(&self) -> Result<Compiled> {
        let folder = self.records_folder();
        let mut rustc = self.command_in(&folder, "")?();
        Ok(match failure(rustc.args(["--crate-type=rlib", "--emit=asm,dep-info"]))? {
            Some(messages) => Err(messages),
            None => Ok(Module::parse(&system::read(&folder.join("dx_kernels.s"))?)),
        })
    }

    /// Compiles the kernels of a batch. `linked` turns on LTO, which takes a third longer. Without it, the PTX may lack
    /// functions of other crates that were not inlined, and the result is `None` if the IR needs a repair.
    pub fn entries(&self, batch: &Batch, linked: bool, has_statics: bool) -> Result<Option<Compiled>> {
        let (folder, first) = (self.project.work_dir.join(&batch.name), batch.records[0]);
        let root = format!("::dx::__private::kernel_crate!({});\n", first.sm);
        let command = self.command_in(&folder, &root)?;
        let list = folder.join("entries");
        system::write(&list, &String::from_iter(batch.records.iter().map(|record| format!("{}\n", record.symbol))))?;
        let mut flags = Vec::new();
        let failure = |flags: &[String], more: &[&str]| {
            let mut rustc = command();
            rustc.env("DX_ENTRIES", &list).arg(format!("-Ctarget-cpu={}", first.target));
            rustc.arg("-Copt-level=3").arg(if linked { "--crate-type=staticlib" } else { "--crate-type=rlib" });
            rustc.args(flags).args(more);
            failure(&mut rustc)
        };
        // Reads the IR and deletes it, as it is large and a stale file must not be used. If the back end fails, the
        // file keeps a temporary name.
        let take_ir = || {
            let files = system::files_in(&folder)?;
            let file = files.iter().find(|file| file.extension().is_some_and(|end| end == "ll"));
            let file = file.ok_or_else(|| self.toolchain.mismatch("it writes no LLVM IR"))?;
            system::read(file).and_then(|ir| fs::remove_file(file).map(|()| ir).map_err(on_file(file)))
        };
        while take_ir().is_ok() {}

        // LTO, which inlines across crates, runs only when rustc also links.
        let emit: &[&str] = if linked { &["--emit=asm,llvm-ir,link", "-Clto=fat"] } else { &["--emit=asm,llvm-ir"] };
        let mut messages = failure(&flags, emit)?;
        if messages.as_ref().is_some_and(|text| text.contains("duplicate lang item `panic_impl`")) {
            flags.push("--cfg=dx_has_panic_handler".into());
            messages = failure(&flags, emit)?;
        }
        let _ = fs::remove_file(folder.join("libdx_kernels.a"));
        let optimised = take_ir();
        // rustc writes the IR first, so it is there even if the back end then stops at an operation that it lacks.
        if !linked && optimised.as_deref().is_ok_and(|ir| ir::repaired(ir) != Ok(None)) {
            return Ok(None);
        }
        let repaired =
            optimised.as_deref().map_or(Ok(None), ir::repaired).map_err(|what| self.toolchain.mismatch(&what))?;
        if let Some(messages) = messages.filter(|_| repaired.is_none()) {
            flags.extend_from_slice(&self.dialect.error_flags);
            return Ok(Some(Err(failure(&flags, emit)?.unwrap_or(messages))));
        }
        ir::refuse_mutable_statics(&optimised?)?;
        // LLVM removes a static that the kernels only read or only write, so the unoptimised IR is checked too.
        if has_statics {
            if let Some(messages) = failure(&flags, &["--emit=llvm-ir", "-Cno-prepopulate-passes"])? {
                return Ok(Some(Err(messages)));
            }
            ir::refuse_mutable_statics(&take_ir()?)?;
        }
        Ok(Some(Ok(Module::parse(&match repaired {
            Some(ir) => ir::to_ptx(self.toolchain, &ir, &first.target, &folder, &self.project.root)?,
            None => system::read(&folder.join("dx_kernels.s"))?,
        }))))
    }
}

/// rustc's messages, if it fails.
fn failure(rustc: &mut Command) -> Result<Option<String>> {
    let output = system::output(rustc)?;
    Ok((!output.status.success()).then(|| String::from_utf8_lossy(&output.stderr).into_owned()))
}
