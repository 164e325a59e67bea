//! The project's own commands. Each first fetches what it needs into the cache, and says so.

mod assemble;
mod bench;
mod cargo;
mod check;
mod install;
mod interop;
mod mutants;
mod netlib;
mod peer;
mod python;
mod setup;
mod stage;
mod test;
mod versions;

use anyhow::{Result, ensure};
use clap::Parser;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use xshell::Shell;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Builds and runs an example
    Demo {
        /// A folder in examples/
        #[arg(default_value = "linear")]
        example: String,
        /// The example's own arguments
        #[arg(last = true)]
        arguments: Vec<String>,
    },
    /// Runs the tests and the examples: on the CPU, and on a GPU too if there is one
    Test,
    /// Runs the lints, and the slow checks that a change must pass
    Check {
        /// [default: all]
        parts: Vec<check::Part>,
        /// A folder with a.npy, b.npy and bias.npy, for the demo on each Rust [default: random data]
        #[arg(long, value_name = "DIR")]
        layer: Option<PathBuf>,
    },
    /// Measures dx beside its peers on an H100
    #[command(disable_help_flag = true)]
    Bench {
        /// Suites, and options such as --csv FILE
        #[arg(allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Runs netlib's tests of the BLAS and LAPACK on libdx_blas.so, on the device that DX_DEVICE names
    Netlib {
        /// Only on a few small sizes
        #[arg(long)]
        quick: bool,
        /// Takes the programs and the library from this folder, as `stage` packs them
        #[arg(long, hide = true)]
        staged: Option<PathBuf>,
        /// Tests this libdx_blas.so, and builds none
        #[arg(long, conflicts_with = "staged")]
        library: Option<PathBuf>,
    },
    /// Measures the example `ladder` on an H100, and makes the tables and pictures of docs/study.md
    Study {
        /// Takes the rates from this result of `bench ladder --csv`, and needs no GPU
        #[arg(long)]
        csv: Option<PathBuf>,
    },
    /// Draws the README's chart from a result of `bench pipeline --csv`, and needs no GPU
    Chart {
        /// The benchmark's result
        #[arg(long)]
        csv: PathBuf,
        /// The GPU that it was measured on, as the benchmark's first line names it
        #[arg(long, value_name = "NAME")]
        gpu: String,
        /// [default: docs/images/pipeline.svg]
        #[arg(long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Fills a folder for a GPU machine that has no Rust: DIR/run test|sanitize|bench|demo|interop|mutants|netlib
    Stage {
        /// A new or empty folder, or one that was staged before
        dir: PathBuf,
        /// What to stage [default: test, bench and demo]
        parts: Vec<stage::Part>,
    },
}

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask lies in the workspace")
}

/// The examples that need no other library, and so also run on the CPU.
fn examples() -> Result<Vec<String>> {
    let folders = root().join("examples").read_dir()?.collect::<Result<Vec<_>, _>>()?;
    let programs = folders.iter().filter(|folder| folder.path().join("src/main.rs").exists());
    let mut names: Vec<_> = programs.map(|folder| folder.file_name().to_string_lossy().into_owned()).collect();
    names.retain(|name| !interop::EXAMPLES.contains(&name.as_str()));
    names.sort();
    Ok(names)
}

/// The examples that have kernels of their own.
fn kernel_examples() -> Result<Vec<String>> {
    let has_kernels = |name: &String| root().join("examples").join(name).join("src/kernels.rs").exists();
    Ok(examples()?.into_iter().filter(has_kernels).collect())
}

fn say(what: &str) {
    eprintln!("xtask: {what}");
}

/// Runs a program in the user's current directory, so that relative paths keep their meaning.
fn hand_over(command: &mut Command) -> Result<ExitCode> {
    Ok(command.status()?.code().map_or(ExitCode::FAILURE, |code| ExitCode::from(code as u8)))
}

fn main() -> Result<ExitCode> {
    let (task, shell) = (Task::parse(), Shell::new()?);
    shell.change_dir(root());
    match task {
        Task::Demo { example, arguments } => {
            let known = [examples()?, interop::EXAMPLES.map(String::from).into()].concat();
            ensure!(known.contains(&example), "there is no example `{example}`: use one of {}", known.join(", "));
            setup::core_source(&shell)?;
            hand_over(interop::command(&shell, &example)?.args(arguments))
        }
        Task::Test => test::run(&shell).map(|()| ExitCode::SUCCESS),
        Task::Check { parts, layer } => {
            check::run(&shell, &parts, layer.map(std::path::absolute).transpose()?.as_deref())
                .map(|()| ExitCode::SUCCESS)
        }
        Task::Bench { arguments } => bench::run(&shell, &arguments),
        Task::Netlib { quick, staged, library } => {
            let staged = library.map(|file| netlib::fill(&shell, &std::path::absolute(file)?)).transpose()?.or(staged);
            netlib::run(&shell, &staged.map_or_else(|| netlib::prepare(&shell), Ok)?, quick).map(|()| ExitCode::SUCCESS)
        }
        Task::Study { csv } => bench::study(&shell, csv),
        Task::Chart { csv, gpu, output } => bench::chart(&shell, &csv, &gpu, output),
        Task::Stage { dir, parts } => {
            stage::run(&shell, &std::path::absolute(dir)?, &parts).map(|()| ExitCode::SUCCESS)
        }
    }
}

/// Does `work` on all cores, and reports every failure.
fn in_parallel<T: Sync>(items: &[T], work: impl Fn(&T) -> Result<()> + Sync) -> Result<()> {
    let (next, failures) = (std::sync::Mutex::new(items.iter()), std::sync::Mutex::new(Vec::new()));
    let take = || next.lock().expect("no worker panics").next();
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                let failed: Vec<_> = std::iter::from_fn(take).filter_map(|item| work(item).err()).collect();
                failures.lock().expect("no worker panics").extend(failed.iter().map(|error| format!("{error:#}")));
            });
        }
    });
    let failures = failures.into_inner()?;
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}
