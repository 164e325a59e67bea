//! Builds a crate's kernels if they have changed. A first, quick run of rustc lists their instances, and further runs
//! compile the instances in parallel.

mod batches;
mod rustc;

use crate::cargo::dependencies::Libraries;
use crate::conditions::Conditions;
use crate::project::Project;
use crate::ptx::Record;
use crate::system::{self, on_file};
use crate::toolchain::Dialect;
use crate::{Builder, Result, Toolchain};
use batches::Batch;
use rustc::Rustc;
use std::path::{Path, PathBuf};
use std::{env, fs};

/// The builder's own source files that affect the PTX. They are hashed, so that a change to them rebuilds the kernels.
const STEPS: [&str; 14] = [
    include_str!("mod.rs"),
    include_str!("rustc.rs"),
    include_str!("../ir/backend.rs"),
    include_str!("../ir/emit.rs"),
    include_str!("../ir/repair.rs"),
    include_str!("../ir/statics.rs"),
    include_str!("../ptx/instruction.rs"),
    include_str!("../ptx/kernel.rs"),
    include_str!("../ptx/module.rs"),
    include_str!("../ptx/panic_tail.rs"),
    include_str!("../ptx/record.rs"),
    include_str!("../ptx/rewrite.rs"),
    include_str!("../ptx/signs.rs"),
    include_str!("../ptx/stack.rs"),
];

struct Compiler<'a> {
    rustc: Rustc<'a>,
    project: &'a Project,
}

pub enum Outcome {
    /// A folder with a PTX file for each instance of each kernel.
    Built(PathBuf),
    /// rustc's messages.
    Rejected(String),
}

pub struct Build {
    pub outcome: Outcome,
    /// The files and the environment variables that the kernels read.
    pub sources: Vec<PathBuf>,
    pub variables: Vec<String>,
    /// See [`Conditions::agreement`].
    pub agreement: String,
}

pub fn kernels(
    builder: &Builder,
    project: &Project,
    toolchain: &Toolchain,
    dialect: &Dialect,
    libraries: &Libraries,
) -> Result<Build> {
    let rustc = Rustc { builder, project, toolchain, dialect, libraries, cfgs: Vec::new() };
    let mut compiler = Compiler { rustc, project };
    compiler.rustc.cfgs = compiler.cfgs_for(&compiler.conditions());
    let mut outcome = compiler.build_if_changed()?;
    // The kernels' source files, and so the `cfg`s that they test, are known only after a build.
    let cfgs = compiler.cfgs_for(&compiler.conditions());
    if cfgs != compiler.rustc.cfgs {
        compiler.rustc.cfgs = cfgs;
        outcome = compiler.build_if_changed()?;
    }
    let variables = compiler.variables();
    let agreement = compiler.conditions().agreement(&compiler.rustc.cfgs, &variables);
    let variables = variables.into_iter().map(|(name, _)| name).collect();
    Ok(Build { outcome, sources: compiler.sources(), variables, agreement })
}

impl Compiler<'_> {
    fn sources(&self) -> Vec<PathBuf> {
        system::inputs_in(&self.rustc.dep_info())
            .into_iter()
            .filter(|input| !input.starts_with(&self.project.work_dir))
            .collect()
    }

    fn conditions(&self) -> Conditions {
        Conditions::in_files(&self.sources())
    }

    fn cfgs_for(&self, conditions: &Conditions) -> Vec<String> {
        let features = self.project.features.iter().map(|feature| format!("feature={feature:?}"));
        // `debug_assertions` is set only if the kernels name it. Otherwise all profiles share one build, with no
        // `debug_assert!`.
        let debug =
            conditions.cfgs.get("debug_assertions").filter(|_| env::var_os("CARGO_CFG_DEBUG_ASSERTIONS").is_some());
        features.chain(self.project.cfgs.iter().chain(&self.rustc.builder.cfgs).chain(debug).cloned()).collect()
    }

    /// The environment variables that the kernels read with `env!`, and their values.
    fn variables(&self) -> Vec<(String, Option<String>)> {
        let (text, rustc) = (fs::read_to_string(self.rustc.dep_info()).unwrap_or_default(), self.rustc.command());
        let value = |name: &str| match rustc.get_envs().find(|(key, _)| *key == name) {
            Some((_, value)) => value.map(|value| value.to_string_lossy().into_owned()),
            None => env::var(name).ok(),
        };
        let names = text.lines().filter_map(|line| line.strip_prefix("# env-dep:")?.split('=').next());
        names.map(|name| (name.into(), value(name))).collect()
    }

    /// A hash of the GPU build's inputs. It lets `cargo check`, `build` and `build --release` share one compilation.
    fn fingerprint(&self) -> String {
        let sources: Vec<_> = self.sources().iter().map(|source| fs::read(source).ok()).collect();
        let times: Vec<_> = self.rustc.libraries.externs.iter().map(|(_, file)| system::modified(file)).collect();
        system::hash((format!("{:?}", self.rustc.command()), STEPS, sources, self.variables(), times))
    }

    fn build_if_changed(&self) -> Result<Outcome> {
        let (folder, stamp) = (self.project.work_dir.join("ptx"), self.project.work_dir.join("fingerprint"));
        if fs::read_to_string(&stamp).ok() == Some(self.fingerprint()) {
            return Ok(Outcome::Built(folder));
        }
        // The stamp's modification time records when this build started, by the file system's clock.
        fs::write(&stamp, "unfinished").map_err(on_file(&stamp))?;
        system::recreate(&folder)?;
        if let Some(messages) = self.build_into(&folder)? {
            return Ok(Outcome::Rejected(messages));
        }
        // A file that was saved during the build may differ from what rustc read, so the stamp then stays "unfinished".
        let (fingerprint, start) = (self.fingerprint(), system::modified(&stamp));
        let libraries = self.rustc.libraries.externs.iter().map(|(_, file)| file.clone());
        if self.sources().into_iter().chain(libraries).all(|input| system::modified(&input) <= start) {
            system::write(&stamp, &fingerprint)?;
        }
        Ok(Outcome::Built(folder))
    }

    /// Gives rustc's messages if it rejects the kernels.
    fn build_into(&self, folder: &Path) -> Result<Option<String>> {
        let toolchain = self.rustc.toolchain;
        let records = match self.rustc.records()? {
            Ok(module) => Record::all_in(&module).map_err(|what| toolchain.mismatch(&what))?,
            Err(messages) => return Ok(Some(messages)),
        };
        let has_statics = self.conditions().has_statics;
        let jobs = env::var("NUM_JOBS").ok().and_then(|jobs| jobs.parse().ok()).unwrap_or(1);
        let batches = Batch::all_of(&records, jobs);
        let outcomes = std::thread::scope(|scope| {
            let builds = Vec::from_iter(
                batches.into_iter().map(|batch| scope.spawn(move || self.build_batch(batch, has_statics, folder))),
            );
            builds.into_iter().map(|build| build.join().expect("a build does not panic")).collect::<Result<Vec<_>>>()
        })?;
        // Each batch has its own instances, and so may have errors that no other has.
        let mut messages = Vec::new();
        for line in outcomes.iter().flatten().flat_map(|messages| messages.lines()) {
            if !messages.contains(&line) {
                messages.push(line);
            }
        }
        Ok((!messages.is_empty()).then(|| messages.join("\n")))
    }

    /// Most instances need no LTO. Those that lack a function or need a repair are built a second time, with LTO.
    fn build_batch(&self, mut batch: Batch, has_statics: bool, folder: &Path) -> Result<Option<String>> {
        for linked in [false, true] {
            let module = match self.rustc.entries(&batch, linked, has_statics)? {
                Some(Ok(module)) => module,
                Some(Err(messages)) => return Ok(Some(messages)),
                None => continue,
            };
            for record in batch.records.extract_if(.., |record| linked || record.is_complete_in(&module)) {
                let file = folder.join(format!("{}.ptx", record.symbol));
                system::write(&file, &record.extract(&module, self.rustc.toolchain)?)?;
            }
            if batch.records.is_empty() {
                break;
            }
        }
        Ok(None)
    }
}
