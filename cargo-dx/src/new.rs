//! `cargo dx new`: writes the crate in `starter/`, or the Python package in `starter_python/`.

use crate::origin::Origin;
use crate::system::{self, quoted};
use anyhow::{Context, Result, ensure};
use dx_build::PACKAGES;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

#[derive(clap::Args)]
pub struct Options {
    /// The new folder, whose last part names the package
    name: PathBuf,
    /// Take dx from this git repository
    #[arg(long, value_name = "URL", conflicts_with = "path")]
    git: Option<String>,
    /// Take dx from this checkout, or folder of unpacked crates [default: the tool's own sources]
    #[arg(long, value_name = "DIR")]
    path: Option<PathBuf>,
    /// Make a Python package, whose kernel takes the tensors of PyTorch, CuPy, JAX and NumPy
    #[arg(long)]
    python: bool,
}

macro_rules! files {
    ($folder:literal: $($file:literal),*) => { [$(($file, include_str!(concat!("../", $folder, "/", $file)))),*] };
}

/// In these paths and texts, the word `starter` stands for the package.
const PYTHON_FILES: [(&str, &str); 7] = files!("starter_python": "pyproject.toml", "src/kernels.rs", "src/lib.rs",
    "python/starter/__init__.py", "python/starter/_native.pyi", "python/starter/ops.py", "tests/test_kernels.py");

/// Python's keywords that cargo allows, and the modules and operator namespaces that the package would hide.
const TAKEN_IN_PYTHON: &str = "and assert class def del elif except finally from global import is lambda nonlocal not \
    or pass raise with False None True aten cupy dx_python jax numpy prim prims pyo3 pytest torch";

const PROFILE: &str = "
# The CPU executor is some twenty times slower with no optimisation.
[profile.dev]
opt-level = 1
";

pub fn run(options: &Options) -> Result<()> {
    let origin = match (&options.git, &options.path) {
        (Some(url), _) => {
            ensure!(url.contains("://"), "{url:?} is no URL: write it as https://.., ssh://.. or file://..");
            Origin::Git(url.clone())
        }
        (_, Some(folder)) => Origin::at(folder)?,
        _ => {
            let origin = Origin::of_this_tool();
            ensure!(
                !origin.is_in_cargos_cache(),
                "this tool was installed from a git repository: name it with --git URL"
            );
            origin
        }
    };
    let folder = &options.name;
    let name = folder.file_name().unwrap_or_default().to_string_lossy().replace('_', "-");
    let is_ours = ["dx", "dx-kernels", "dx-python"].iter().chain(&PACKAGES).any(|ours| *ours == name);
    ensure!(!is_ours, "dx uses the name `{name}` itself: choose another");
    let package = options.python.then(|| python_name(&name)).transpose()?;

    ensure!(!folder.exists(), "{} exists already: name a new folder", folder.display());

    // `cargo new` checks the name, and adds the package to an enclosing workspace.
    let (mut new, kind) = (system::cargo(), if options.python { "--lib" } else { "--bin" });
    run_quietly(new.args(["new", "--quiet", kind, "--edition=2024", "--"]).arg(folder))?;
    fill(folder, &origin, package.as_deref()).with_context(|| format!("cannot fill {}", folder.display()))?;
    let commands = if options.python { "pip install '.[test]'\npytest" } else { "cargo run\ncargo test" };
    system::print(format!("made {0}\n\ncd {0}\n{commands}", quoted(&folder.to_string_lossy())))
}

fn python_name(name: &str) -> Result<String> {
    let package = name.replace('-', "_");
    let is_plain = name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '-');
    ensure!(
        is_plain && !name.starts_with('-') && !name.ends_with('-'),
        "`{package}` cannot name a Python package: use ASCII letters and digits, with `_` or `-` only between them"
    );
    let is_taken = TAKEN_IN_PYTHON.split_whitespace().any(|taken| taken == package);
    ensure!(!is_taken, "Python or one of its libraries uses the name `{package}`: choose another");
    Ok(package)
}

fn run_quietly(cargo: &mut Command) -> Result<String> {
    let output = cargo.output().context("cannot run cargo")?;
    let error = String::from_utf8_lossy(&output.stderr);
    // Cargo's notes are dropped, as they are about flags of `cargo new`.
    let cause = error.trim().trim_start_matches("error: ").split("\nnote:").next().unwrap_or_default();
    ensure!(output.status.success(), "{cause}");
    Ok(String::from_utf8_lossy(&output.stdout).trim_end().into())
}

/// `package` is the name of the Python package, or `None` for a Rust program.
fn fill(folder: &Path, origin: &Origin, package: Option<&str>) -> Result<()> {
    let manifest = folder.join("Cargo.toml");
    let mut locate = system::cargo();
    let root =
        run_quietly(locate.args(["locate-project", "--workspace", "--message-format=plain"]).current_dir(folder))?;
    // Only the root of a workspace may have patches and profiles.
    let is_root = Path::new(&root).canonicalize()? == manifest.canonicalize()?;
    let (text, patches) = (fs::read_to_string(&manifest)?, origin.patches(package.is_some()));
    let text = text.replacen("[dependencies]\n", &origin.dependencies(package.is_some()), 1);
    fs::write(&manifest, if is_root { text + &patches + PROFILE } else { text })?;
    fs::write(folder.join("build.rs"), include_str!("../starter/build.rs"))?;
    match package {
        Some(package) => add_python(folder, package)?,
        None => {
            for (file, text) in files!("starter": "main.rs", "kernels.rs") {
                fs::write(folder.join("src").join(file), text)?;
            }
        }
    }
    if !is_root {
        system::print(format!("it has joined a workspace, so add this to {root}:\n{patches}{PROFILE}"))?;
    }
    Ok(())
}

fn add_python(folder: &Path, package: &str) -> Result<()> {
    for (file, text) in PYTHON_FILES.into_iter().chain([("python/starter/py.typed", "")]) {
        let file = folder.join(file.replace("starter", package));
        fs::create_dir_all(file.parent().unwrap_or(folder))?;
        fs::write(file, text.replace("starter", package))?;
    }
    // `maturin develop` leaves the module among the sources.
    Ok(fs::write(folder.join(".gitignore"), "/target\n/.venv\n*.so\n__pycache__\n")?)
}
