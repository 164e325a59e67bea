//! The outer cargo, which runs the build script. It does not pass `--offline` or `--config` on to a script, so they are
//! read from its command line. The nested cargo then has the same configuration and the same network access.

use crate::{Result, system};
use lexopt::prelude::*;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::{env, fs};

/// The subcommands that build packages of the current workspace.
const BUILDS: &[&str] =
    &["b", "bench", "build", "c", "check", "d", "doc", "fix", "r", "run", "rustc", "rustdoc", "t", "test"];
/// The subcommands that build a package from elsewhere, or a copy of one.
const BUILDS_ALONE: &[&str] = &["install", "package", "publish"];
const OTHERS_WITH_VALUES: &[&str] =
    &["bench", "bin", "color", "example", "jobs", "message-format", "profile", "target", "target-dir", "test"];

#[derive(Debug, Default, PartialEq)]
struct CommandLine {
    subcommand: Option<String>,
    is_offline: bool,
    configs: Vec<OsString>,
    manifest_path: Option<OsString>,
    /// The options that choose packages and features, as `cargo tree` takes them.
    selection: Vec<OsString>,
    has_tests: bool,
}

impl CommandLine {
    fn parse(arguments: Vec<OsString>) -> std::result::Result<Self, lexopt::Error> {
        let is_offline =
            arguments.iter().take_while(|word| *word != "--").any(|word| word == "--offline" || word == "--frozen");
        let mut line = Self { is_offline, ..Self::default() };
        let mut parser = lexopt::Parser::from_args(arguments);
        while let Some(argument) = parser.next()? {
            match argument {
                // What follows is for the user's program.
                Value(_) if matches!(line.subcommand.as_deref(), Some("r" | "run")) => break,
                Value(word) if line.subcommand.is_none() => {
                    let word = line.subcommand.insert(word.string()?).as_str();
                    line.has_tests = ["t", "test", "bench"].contains(&word);
                    // What follows an alias or an unknown subcommand may also be meant for another program.
                    if !BUILDS.contains(&word) && !BUILDS_ALONE.contains(&word) {
                        break;
                    }
                }
                Long("config") => line.configs.push(parser.value()?),
                Long("manifest-path") | Short('m') => line.manifest_path = Some(parser.value()?),
                Long("package") | Short('p') => line.selection.extend(["--package".into(), parser.value()?]),
                Long("features") | Short('F') => line.selection.extend(["--features".into(), parser.value()?]),
                Long("exclude") => line.selection.extend(["--exclude".into(), parser.value()?]),
                Long(flag @ ("workspace" | "all-features" | "no-default-features")) => {
                    line.selection.push(format!("--{flag}").into())
                }
                Long("all") => line.selection.push("--workspace".into()),
                Long("all-targets" | "tests" | "examples" | "benches") => line.has_tests = true,
                Long(name) if OTHERS_WITH_VALUES.contains(&name) => drop(parser.value()?),
                Short('C' | 'Z' | 'j') => drop(parser.value()?),
                Long(_) => drop(parser.optional_value()),
                Short(_) | Value(_) => {}
            }
        }
        Ok(line)
    }

    fn is_one_of(&self, subcommands: &[&str]) -> bool {
        self.subcommand.as_deref().is_some_and(|word| subcommands.contains(&word))
    }
}

pub struct Outer {
    line: CommandLine,
    /// The folder from which cargo searches for its configuration files.
    folder: PathBuf,
}

impl Outer {
    /// If the parent process is not cargo, this assumes a cargo that was started in `manifest_dir` with no options.
    pub fn find(manifest_dir: &Path) -> Self {
        let started = || {
            let parent = PathBuf::from(format!("/proc/{}", std::os::unix::process::parent_id()));
            let cargo = PathBuf::from(env::var_os("CARGO")?).canonicalize().ok()?;
            parent.join("exe").canonicalize().ok().filter(|program| *program == cargo)?;
            let words = String::from_utf8(fs::read(parent.join("cmdline")).ok()?).ok()?;
            let line = CommandLine::parse(words.split_terminator('\0').skip(1).map(OsString::from).collect()).ok()?;
            let mut outer = Self { line, folder: fs::read_link(parent.join("cwd")).ok()? };
            if outer.line.is_one_of(&["install"]) {
                // `cargo install` ignores the current directory's configuration, but reads the files of `--config`.
                let files = outer
                    .line
                    .configs
                    .iter_mut()
                    .filter(|config| Path::new(config).is_file() || outer.folder.join(config).is_file());
                files.for_each(|config| *config = outer.folder.join(&*config).into());
                outer.folder = manifest_dir.into();
            }
            Some(outer)
        };
        started().unwrap_or_else(|| Self { line: CommandLine::default(), folder: manifest_dir.into() })
    }

    /// A cargo command with the outer cargo's configuration.
    pub fn cargo(&self, subcommand: &str) -> Command {
        let mut command = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
        // Under `cargo clippy`, the wrapper would run clippy in the nested build too.
        command.current_dir(&self.folder).env_remove("RUSTC_WORKSPACE_WRAPPER").arg(subcommand);
        command.args(self.line.configs.iter().flat_map(|config| ["--config".as_ref(), config.as_os_str()]));
        command
    }

    /// Runs cargo offline first, as the outer build has fetched all crates except those that only the GPU build needs.
    /// If that fails before anything is built, it runs again with the network, unless the user has ruled that out.
    pub fn run(&self, cargo: impl Fn() -> Command) -> Result<Output> {
        let output = system::output(cargo().arg("--offline"))?;
        match output.status.success() || !output.stdout.is_empty() || self.line.is_offline {
            true => Ok(output),
            false => system::output(&mut cargo()),
        }
    }

    fn in_workspace(&self, subcommand: &str) -> Command {
        let mut cargo = self.cargo(subcommand);
        cargo.args(self.line.manifest_path.iter().flat_map(|path| ["--manifest-path".as_ref(), path.as_os_str()]));
        cargo
    }

    /// The root of the workspace that is being built.
    pub fn workspace_dir(&self) -> Option<PathBuf> {
        let mut locate = self.in_workspace("locate-project");
        let manifest = system::run(locate.args(["--workspace", "--message-format=plain"]), "").ok();
        Some(Path::new(manifest.filter(|_| !self.line.is_one_of(BUILDS_ALONE))?.trim_end()).parent()?.into())
    }

    /// `cargo tree` for the packages and features that are being built, if the command line shows them.
    pub fn tree(&self) -> Option<Command> {
        let mut tree = self.in_workspace("tree");
        tree.args(&self.line.selection).args(self.line.has_tests.then_some("--edges=dev"));
        self.line.is_one_of(BUILDS).then_some(tree)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> CommandLine {
        CommandLine::parse(line.split(' ').map(OsString::from).collect()).unwrap()
    }

    #[test]
    fn options_count_in_every_spelling_and_place() {
        let line = parse(
            "--config a.toml -Zpublic-dependency test --frozen -papp -j 2 --config=b=1 -F fast name -m here --all",
        );
        assert!(line.is_offline && line.has_tests);
        assert_eq!(line.configs, ["a.toml", "b=1"]);
        assert_eq!(line.manifest_path, Some("here".into()));
        assert_eq!(line.selection, ["--package", "app", "--features", "fast", "--workspace"]);
    }

    #[test]
    fn the_options_of_the_users_program_do_not_count() {
        for line in
            ["run -- --config own.toml --offline", "run --bin app input --config own.toml", "alias --config own.toml"]
        {
            let CommandLine { configs, is_offline, .. } = parse(line);
            assert!(configs.is_empty() && !is_offline, "{line}");
        }
        assert_eq!(parse("run --bin app --config a.toml input").configs, ["a.toml"]);
    }
}
