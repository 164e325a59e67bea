//! Runs rustc on the kernels, once for each architecture that they name.

use crate::dependencies::Libraries;
use crate::project::Project;
use crate::ptx::Module;
use crate::sysroot::KEEP_CONVERGENT;
use crate::system::{self, on_file};
use crate::{Builder, Result, TARGET, Toolchain};
use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

/// Any build tells which architectures the kernels name. Most name this one.
const FIRST_SM: u32 = 90;

/// An accumulator that is passed to a function which stays a function lands in slow local memory.
const INLINE_THRESHOLD: u32 = 1_000_000;

struct Compiler<'a> {
    builder: &'a Builder,
    project: &'a Project,
    toolchain: &'a Toolchain,
    libraries: &'a Libraries,
}

pub enum Outcome {
    /// A folder with a PTX file for each instance of each kernel.
    Built(PathBuf),
    /// rustc's messages.
    Rejected(String),
}

/// Also the lines that tell cargo when to run the build script again.
pub fn kernels(
    builder: &Builder,
    project: &Project,
    toolchain: &Toolchain,
    libraries: &Libraries,
) -> Result<(Outcome, Vec<String>)> {
    let compiler = Compiler { builder, project, toolchain, libraries };
    let (folder, stamp) = (project.work_dir.join("ptx"), project.work_dir.join("fingerprint"));
    let rejected = std::sync::OnceLock::new();
    if fs::read_to_string(&stamp).ok() != Some(compiler.fingerprint()) {
        // Its time is that of the start, by the file system's clock.
        fs::write(&stamp, "unfinished").map_err(on_file(&stamp))?;
        system::recreate(&folder)?;
        let build = |sm, skipped: String| {
            let module = match compiler.compile(sm, &skipped)? {
                Ok(module) => module,
                Err(messages) => {
                    rejected.get_or_init(|| messages);
                    return Ok(Vec::new());
                }
            };
            for (symbol, text) in module.kernels_for(sm)? {
                system::write(&folder.join(format!("{symbol}.ptx")), &text)?;
            }
            Result::Ok(module.architectures())
        };
        let all = build(FIRST_SM, String::new())?;
        let others = BTreeSet::from_iter(all.iter().map(|&(_, sm)| sm).filter(|&sm| sm != FIRST_SM));
        let skipped = |sm| all.iter().filter(|(_, own)| *own != sm).map(|(symbol, _)| format!("{symbol}\n")).collect();
        std::thread::scope(|scope| {
            let builds: Vec<_> = others.into_iter().map(|sm| scope.spawn(move || build(sm, skipped(sm)))).collect();
            builds.into_iter().try_for_each(|build| build.join().expect("a build does not panic").map(drop))
        })?;
        // A file that was saved meanwhile may not be what rustc read.
        let (fingerprint, start) = (compiler.fingerprint(), system::modified(&stamp));
        let mut inputs = compiler.sources().into_iter().chain(libraries.externs.iter().map(|(_, file)| file.clone()));
        if rejected.get().is_none() && inputs.all(|input| system::modified(&input) <= start) {
            system::write(&stamp, &fingerprint)?;
        }
    }
    let sources = compiler.sources().into_iter().chain(libraries.sources.iter().cloned());
    let mut reruns = Vec::from_iter(sources.map(|source| format!("cargo::rerun-if-changed={}", source.display())));
    reruns.extend(compiler.variables().iter().map(|name| format!("cargo::rerun-if-env-changed={name}")));
    Ok((rejected.into_inner().map_or(Outcome::Built(folder), Outcome::Rejected), reruns))
}

impl Compiler<'_> {
    fn dep_info(&self) -> PathBuf {
        self.project.work_dir.join(format!("sm_{FIRST_SM}/dx_kernels.d"))
    }

    fn sources(&self) -> Vec<PathBuf> {
        system::inputs_in(&self.dep_info())
            .into_iter()
            .filter(|input| !input.starts_with(&self.project.work_dir))
            .collect()
    }

    /// The environment variables that the kernels read with `env!`.
    fn variables(&self) -> Vec<String> {
        let text = fs::read_to_string(self.dep_info()).unwrap_or_default();
        text.lines().filter_map(|line| line.strip_prefix("# env-dep:")?.split('=').next()).map(String::from).collect()
    }

    /// Lets `cargo check`, `build` and `build --release` share one compilation.
    fn fingerprint(&self) -> String {
        let sources: Vec<_> = self.sources().iter().map(|source| fs::read(source).ok()).collect();
        let times = self.libraries.externs.iter().map(|(_, file)| system::modified(file));
        let steps = [include_str!("compile.rs"), include_str!("ptx.rs"), include_str!("panic_tail.rs")];
        let recipe = (format!("{:?}", self.command(FIRST_SM)), steps);
        let variables: Vec<_> = self.variables().iter().map(std::env::var_os).collect();
        system::hash((recipe, sources, variables, times.collect::<Vec<_>>()))
    }

    fn command(&self, sm: u32) -> Command {
        let (Self { builder, project, .. }, folder) = (self, self.project.work_dir.join(format!("sm_{sm}")));
        let mut rustc = self.toolchain.rustc();
        rustc.env("CARGO_CRATE_NAME", "dx_kernels").env("DX_SKIPPED_SYMBOLS", folder.join("skipped"));
        rustc.arg(folder.join("lib.rs")).arg("--out-dir").arg(&folder);
        // LTO, which inlines across crates, runs only when rustc also links.
        rustc.args(["--crate-name=dx_kernels", "--crate-type=staticlib", "--emit=asm,link,dep-info", "--edition=2024"]);
        rustc.args([
            "-Copt-level=3",
            "-Clto=fat",
            "-Ccodegen-units=1",
            "-Cpanic=abort",
            "-Zmerge-functions=disabled",
            "-Awarnings",
        ]);
        rustc.args(["--target", TARGET, "--sysroot"]).arg(&self.toolchain.sysroot);
        rustc.arg(format!("-Ctarget-cpu=sm_{sm}{}", if sm == 90 { "a" } else { "" }));
        rustc.arg(if sm >= 89 { "-Ctarget-feature=+ptx84" } else { "-Ctarget-feature=+ptx80" });
        // LLVM does the same to small blocks, while it does not yet know what their calls hold.
        rustc.args([KEEP_CONVERGENT, "-Cllvm-args=-simplifycfg-max-small-block-size=0"]);
        // A call that LLVM takes for hot or cold has a limit of its own, which replaces the general one.
        let kinds = ["inline", "inlinehint", "locally-hot-callsite", "inline-cold-callsite"];
        rustc.args(kinds.map(|kind| format!("-Cllvm-args=-{kind}-threshold={INLINE_THRESHOLD}")));
        rustc.arg(format!("-Cllvm-args=-unroll-threshold={}", builder.unroll_threshold));
        rustc.arg("-Cllvm-args=-unroll-runtime=false -unroll-allow-partial=false");
        rustc.arg(format!("--remap-path-prefix={}=", project.workspace_dir.display()));
        rustc.args(project.features.iter().map(|feature| format!("--cfg=feature={feature:?}")));
        rustc.args(self.libraries.search_dirs.iter().map(|folder| format!("-Ldependency={}", folder.display())));
        rustc.args(self.libraries.externs.iter().map(|(name, file)| format!("--extern={name}={}", file.display())));
        rustc
    }

    /// The inner error is rustc's messages. `#[kernel]` leaves out the symbols that are lines of `skipped`.
    fn compile(&self, sm: u32, skipped: &str) -> Result<Result<Module>> {
        let (folder, module) = (self.project.work_dir.join(format!("sm_{sm}")), &self.builder.module);
        fs::create_dir_all(&folder).map_err(on_file(&folder))?;
        // Inside a module that stands for `src/`, the kernels find their own submodules as they do on the host.
        let root = format!(
            "#![no_std]\n#![feature(abi_ptx)]\n#[path = {:?}]\nmod source {{ pub mod {module}; }}\nuse source::{module};\n\
             ::dx::__private::kernel_crate!({sm});\n",
            self.project.manifest_dir.join("src")
        );
        system::write(&folder.join("lib.rs"), &root)?;
        system::write(&folder.join("skipped"), skipped)?;
        let failure = |flags: &[&str]| {
            let output = self.command(sm).arg("--error-format=json").args(flags).output();
            let output = output.map_err(|error| format!("dx cannot run rustc: {error}"))?;
            Result::Ok((!output.status.success()).then(|| String::from_utf8_lossy(&output.stderr).into_owned()))
        };
        let (mut flags, mut messages) = (Vec::new(), failure(&[])?);
        if messages.as_ref().is_some_and(|text| text.contains("duplicate lang item `panic_impl`")) {
            flags.push("--cfg=dx_has_panic_handler");
            messages = failure(&flags)?;
        }
        if let Some(messages) = messages {
            // rustc names the call that led to a failed constant only if it has not inlined that call.
            flags.push("-Zinline-mir=no");
            return Ok(Err(failure(&flags)?.unwrap_or(messages)));
        }
        let _ = fs::remove_file(folder.join("libdx_kernels.a"));
        let assembly = folder.join("dx_kernels.s");
        Ok(Ok(Module::parse(&fs::read_to_string(&assembly).map_err(on_file(&assembly))?)))
    }
}
