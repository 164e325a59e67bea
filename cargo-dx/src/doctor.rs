//! `cargo dx doctor`: what the machine lacks, and the command that fixes it.

use crate::system::{self, quoted};
use crate::{flags::Flags, trial};
use anyhow::{Result, ensure};
use clap::{Args, FromArgMatches};
use dx::{Device, Error};
use dx_build::{TESTED, Toolchain, cache_dir};
use std::ffi::OsStr;
use std::process::Command;
use std::{env, fs};

/// What was found, or what is wrong and its fix.
type Finding = std::result::Result<String, (String, String)>;

/// Returns whether the machine has all that a build needs.
pub fn run(folder: &trial::Folder) -> Result<bool> {
    let toolchain = Toolchain::identify();
    let mut needed = vec![("rustc", rustc(&toolchain))];
    needed.extend(toolchain.iter().map(|toolchain| ("rust-src", core_source(toolchain))));
    needed.extend(cfg!(unix).then(|| ("linker", linker())));
    needed.push(("cache", cache()));
    if let Some(toolchain) = toolchain.as_ref().ok().filter(|_| needed.iter().all(|(_, finding)| finding.is_ok())) {
        needed.push(("kernel", kernel(toolchain, folder)));
    }
    let optional = [("ptxas", ptxas()), ("GPU", gpu())];

    let mut table = system::table();
    for (findings, lack) in [(&needed[..], "MISSING"), (&optional[..], "optional")] {
        for (name, finding) in findings {
            table.add_row(match finding {
                Ok(found) => ["ok", name, found].map(String::from),
                Err((problem, fix)) => [lack.into(), name.to_string(), format!("{problem}\nfix: {fix}")],
            });
        }
    }
    let is_ready = needed.iter().all(|(_, finding)| finding.is_ok());
    let verdict =
        if is_ready { "this machine builds and runs dx kernels" } else { "fix what is MISSING to build kernels" };
    system::print(format!("{}\n\n{verdict}", table.trim_fmt())).map(|()| is_ready)
}

fn version_of(program: impl AsRef<OsStr>) -> Option<String> {
    let output = Command::new(program).arg("--version").output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8_lossy(&output.stdout).into_owned())
}

fn rustc(toolchain: &std::result::Result<Toolchain, String>) -> Finding {
    let [oldest, newest] = TESTED;
    let numbers = |version: &str| version.split(['.', '-']).map_while(|part| part.parse().ok()).collect::<Vec<u32>>();
    let problem = match toolchain {
        Ok(Toolchain { release, .. }) if numbers(release) < numbers(oldest) => {
            format!("it is {release}, and dx needs {oldest}")
        }
        Ok(toolchain) => {
            let notice = toolchain.untested().map(|_| format!(" (dx is tested with {oldest} to {newest})"));
            return Ok(toolchain.release.clone() + &notice.unwrap_or_default());
        }
        Err(_) => "it does not run".into(),
    };
    Err((problem, format!("rustup default {oldest}")))
}

fn core_source(toolchain: &Toolchain) -> Finding {
    match toolchain.source() {
        Some(source) => Ok(source.display().to_string()),
        None if toolchain.is_prepared() => Ok("not needed: `core` is built for the GPU".into()),
        None => {
            let (folder, release) = (quoted(&toolchain.cached_source().to_string_lossy()), &toolchain.release);
            let conda =
                format!("micromamba create --prefix {folder} --channel conda-forge --no-deps rust-src={release}");
            Err((Toolchain::lack_of_source(), format!("rustup component add rust-src\nor:  {conda}")))
        }
    }
}

fn linker() -> Finding {
    let found = version_of("cc").map(|text| text.lines().next().unwrap_or("cc").to_owned());
    let fix = match () {
        _ if cfg!(target_os = "macos") => "xcode-select --install",
        _ if version_of("dnf").is_some() => "sudo dnf install gcc",
        _ => "sudo apt-get install build-essential",
    };
    found.ok_or(("rustc links with `cc`, which does not run".into(), fix.into()))
}

fn cache() -> Finding {
    let folder = cache_dir();
    let probe = folder.join(format!("probe-{}", std::process::id()));
    match fs::create_dir_all(&probe).and_then(|()| fs::remove_dir(&probe)) {
        Ok(()) => Ok(folder.display().to_string()),
        Err(error) => {
            let other = quoted(&env::temp_dir().join("dx").to_string_lossy());
            Err((format!("cannot write to {}: {error}", folder.display()), format!("export DX_CACHE={other}")))
        }
    }
}

/// Only a real build shows that this rustc has all that the builder relies on.
fn kernel(toolchain: &Toolchain, folder: &trial::Folder) -> Finding {
    let built_and_run = || {
        let words = ["doctor", "--size=32x32x16", "--precision=f16,f16,f32", "--sm=75"];
        let flags = Flags::from_arg_matches(&Flags::augment_args(clap::Command::new("")).try_get_matches_from(words)?)?;
        let output = Command::new(trial::build(&flags, folder)?).output()?;
        let said = [output.stdout, output.stderr].concat();
        ensure!(output.status.success(), "it does not pass its checks:\n{}", String::from_utf8_lossy(&said).trim_end());
        Ok("it builds for the GPU, and its results are right".into())
    };
    built_and_run().map_err(|error| {
        let fix = toolchain.untested().unwrap_or("mend the cause that the message names".into());
        (format!("{error:#}"), fix)
    })
}

fn ptxas() -> Finding {
    match system::ptxas() {
        Some(file) if version_of(&file).is_some() => Ok(file.display().to_string()),
        Some(file) => Err((format!("{} does not run: remove it", file.display()), system::ptxas_fix())),
        None => Err(("only `cargo dx resources` needs it".into(), system::ptxas_fix())),
    }
}

fn gpu() -> Finding {
    let (problem, fix) = match Device::gpu(0) {
        Ok(device) => return Ok(device.to_string()),
        Err(Error::NoDriver) => (
            "there is no CUDA driver, so kernels run on the CPU".into(),
            "with an NVIDIA GPU, install its driver (Ubuntu: sudo ubuntu-drivers install)",
        ),
        Err(Error::NoGpu { .. }) if env::var_os("CUDA_VISIBLE_DEVICES").is_some() => {
            ("the driver sees no GPU, so kernels run on the CPU".into(), "unset CUDA_VISIBLE_DEVICES")
        }
        Err(Error::NoGpu { .. }) => {
            ("the driver sees no GPU, so kernels run on the CPU".into(), "see what `nvidia-smi` reports")
        }
        Err(error) => (error.to_string(), "export DX_DEVICE=cpu"),
    };
    Err((problem, fix.into()))
}
