//! Reports rustc's errors from the GPU build.
//!
//! If a build script fails, cargo checks nothing more and an editor marks no line. So errors that the host's compiler
//! also finds are left to it. Errors in generic constants go to `#[kernel]`, which shows them at the user's line.

use crate::{Result, Toolchain, system};
use serde_json::Value;
use std::path::Path;

/// Errors of types, traits, borrows, arguments and constants. Unresolved names are not listed, because a name may be
/// missing only on the GPU.
const SAME_ON_HOST: &[&str] =
    &["E0061", "E0080", "E0107", "E0271", "E0277", "E0308", "E0382", "E0499", "E0502", "E0631"];

const NO_VARIABLE: &str = "environment variable `";

/// Writes the errors into `folder` for `#[kernel]`, or returns them if the host's compiler might not find them all.
/// Their file names are relative to `workspace`.
pub fn pass_on(json: &str, toolchain: &Toolchain, workspace: &Path, folder: &Path) -> Result<()> {
    let parse = |line: &str| {
        serde_json::from_str(line).unwrap_or_else(|_| serde_json::json!({ "rendered": format!("{line}\n") }))
    };
    let messages: Vec<Value> = json.lines().map(parse).collect();
    let rendered: String = messages.iter().filter_map(|message| message["rendered"].as_str()).collect();
    let mut rendered = format!("the kernels do not compile for the GPU:\n{}", rendered.trim_end());
    if rendered.contains(NO_VARIABLE) {
        rendered += "\nThe GPU build does not see `cargo::rustc-env`: set the variable with `dx_build::Builder::env`.";
    }
    if ["found for type `f32`", "found for type `f64`"].iter().any(|words| rendered.contains(words)) {
        rendered += "\nKernels have no `std`, so call functions such as `math::sqrt(x)` and `math::exp(x)` in place of its methods.";
    }
    let has_place = |message: &&Value| message["level"] == "error" && message["spans"][0].is_object();
    let is_same_on_host = |error: &Value| match error["code"]["code"].as_str() {
        Some(code) => SAME_ON_HOST.contains(&code),
        None => error["message"]
            .as_str()
            .is_some_and(|text| !text.starts_with("cannot find") && !text.starts_with(NO_VARIABLE)),
    };
    if messages.iter().find(has_place).is_none() || !messages.iter().filter(has_place).all(is_same_on_host) {
        return Err(rendered);
    }

    let (mut placed, mut sentence, mut seen) = (String::new(), "", Vec::new());
    for message in &messages {
        let (text, span) = (message["message"].as_str().unwrap_or_default(), &message["spans"][0]);
        if message["level"] == "error" {
            sentence = text.trim_start_matches("evaluation panicked: ");
        } else if text.starts_with("the above error was encountered while instantiating") && !seen.contains(&sentence) {
            seen.push(sentence);
            let (file, line, column) =
                (span["file_name"].as_str().unwrap_or_default(), &span["line_start"], &span["column_start"]);
            // It is also printed as a warning, in case the line lies outside every `#[kernel]`.
            println!("cargo::warning={file}:{line}:{column}: {sentence}");
            placed += &format!("{line}\t{column}\t{sentence}\t{}\n", workspace.join(file).display());
        }
    }
    system::write(&folder.join("placed.tsv"), &placed)?;
    system::write(&folder.join("errors.txt"), &toolchain.explain(rendered))
}
