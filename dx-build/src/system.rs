//! Files and processes, with errors that name them.

use crate::Result;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::time::SystemTime;

pub fn on_file(path: &Path) -> impl Fn(io::Error) -> String {
    move |error| format!("dx cannot use {}: {error}", path.display())
}

pub fn hash(value: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}

/// Makes the folder, and locks it against other builds until the returned file is dropped.
pub fn lock(folder: &Path) -> Result<File> {
    let path = folder.join(".lock");
    let file = fs::create_dir_all(folder).and_then(|()| File::create(&path)).map_err(on_file(&path))?;
    file.lock().map_err(on_file(&path)).map(|()| file)
}

pub fn modified(path: &Path) -> Option<SystemTime> {
    path.metadata().and_then(|data| data.modified()).ok()
}

pub fn recreate(folder: &Path) -> Result<()> {
    let _ = fs::remove_dir_all(folder);
    fs::create_dir_all(folder).map_err(on_file(folder))
}

pub fn files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    entries.map_err(on_file(folder))
}

/// Does not touch a file that already holds `text`, so that its modification time stays.
pub fn write(path: &Path, text: &str) -> Result<()> {
    if fs::read_to_string(path).is_ok_and(|old| old == text) {
        return Ok(());
    }
    fs::write(path, text).map_err(on_file(path))
}

pub fn read(path: &Path) -> Result<String> {
    fs::read_to_string(path).map_err(on_file(path))
}

pub fn output(command: &mut Command) -> Result<Output> {
    command.output().map_err(|error| format!("dx cannot run {}: {error}", command.get_program().display()))
}

/// Returns the command's standard output. If it fails, the error is `failure` followed by its standard error.
pub fn run(command: &mut Command, failure: &str) -> Result<String> {
    let output = output(command)?;
    if !output.status.success() {
        return Err(format!("{failure}:\n{}", String::from_utf8_lossy(&output.stderr).trim_end()));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// The inputs that a Makefile-style dependency file names in its first rule.
pub fn inputs_in(dep_info: &Path) -> Vec<PathBuf> {
    let text = fs::read_to_string(dep_info).unwrap_or_default();
    let inputs = text.lines().next().and_then(|rule| rule.split_once(": ")).unwrap_or_default().1.replace("\\ ", "\0");
    inputs.split_whitespace().map(|input| input.replace('\0', " ").into()).collect()
}
