//! Inlines the function that reports a panic as the last basic block of a kernel that uses `setmaxnreg`.
//!
//! On every path to a `trap`, or to a call that cannot return, ptxas uses only the registers that a thread has at
//! launch, and spills. With a call that can return, its register allocation may fail altogether.

use super::instruction::{Instruction, words};
use super::module::{function, name_of};
use crate::Result;
use std::collections::BTreeSet;

const MAX_ARGUMENTS: usize = 16;

/// A store to address 0. It ends the grid as a trap does, and the host reads the panic's record in either case.
const FAULT: &str = "\tmov.b64 %dx_argument0, 0; st.volatile.global.b64 [%dx_argument0], %dx_argument0; exit;";

pub fn is_reporter(item: &str) -> bool {
    function(item).is_some_and(|(signature, body)| signature.contains(".func") && body.contains("[dx_panic_state]"))
}

/// A load or store of one whole parameter.
struct Transfer<'a> {
    width: &'a str,
    /// The parameter's index: 3 for `[param3]` or `[name_param_3]`.
    number: usize,
    value: &'a str,
}

impl<'a> Transfer<'a> {
    /// `operation` is `ld` or `st`. The result is `None` unless the line is that operation on a parameter.
    fn parse(line: &'a str, operation: &str) -> Result<Option<Self>> {
        let Some(instruction) = Instruction::parse(line).filter(|one| one.is(&[operation, "param"])) else {
            return Ok(None);
        };
        let read = || {
            let (&[_, _, kind], &[first, second]) = (&instruction.opcode[..], &instruction.operands[..]) else {
                return None;
            };
            let (place, value) = if operation == "st" { (first, second) } else { (second, first) };
            let number = place.strip_suffix(']')?.rsplit_once("param")?.1.trim_start_matches('_').parse().ok()?;
            let width = kind.strip_prefix(['b', 'u'])?;
            (number < MAX_ARGUMENTS && instruction.guard.is_empty()).then_some(Some(Self { width, number, value }))
        };
        read().ok_or(format!("`{}` passes an argument of a panic in an unknown way", line.trim()))
    }
}

/// Replaces each call of `reporter` with a branch to one copy of it. `body` follows the kernel's opening brace.
pub fn inline(body: &str, reporter: &str) -> Result<String> {
    let name = name_of(reporter);
    if !body.contains(name) {
        return Ok(body.into());
    }
    let (tail, loaded) = tail(function(reporter).unwrap_or_default().1)?;
    let mut lines = Vec::from_iter(body.trim_end().strip_suffix('}').unwrap_or(body).lines().map(String::from));
    for call in 0..lines.len() {
        if !lines[call].contains(name) {
            continue;
        }
        if !Instruction::parse(&lines[call]).is_some_and(|one| one.callee() == Some(name) && one.guard.is_empty()) {
            return Err(format!("`{}` is no plain call of the panic's report", lines[call].trim()));
        }
        lines[call] = "\tbra dx_panic;".into();
        let mut declared = 0;
        for line in lines[..call].iter_mut().rev().take_while(|line| line.trim() != "{") {
            declared += usize::from(line.trim_start().starts_with(".param"));
            if let Some(Transfer { width, number, value }) = Transfer::parse(line, "st")? {
                let operation = if width == "64" { "mov.b64".into() } else { format!("cvt.u64.u{width}") };
                *line = format!("\t{operation} %dx_argument{number}, {value};");
            } else if !line.trim_start().starts_with(".param") && words(line).any(|word| word.starts_with("param")) {
                return Err(format!("`{}` passes an argument of a panic in an unknown way", line.trim()));
            }
        }
        if loaded.last().is_some_and(|&last| last >= declared) {
            return Err("a call of the panic's report declares too few arguments".into());
        }
    }
    Ok(format!("\n\t.reg .b64 %dx_argument<{MAX_ARGUMENTS}>;{}\ndx_panic:\n{{{tail}}}\n", lines.join("\n")))
}

/// The reporter's body, changed to read its arguments from registers, and the indices of the arguments that it reads.
fn tail(body: &str) -> Result<(String, BTreeSet<usize>)> {
    let (mut text, mut loaded, mut traps) = (String::new(), BTreeSet::new(), 0);
    for line in body.lines() {
        if let Some(Transfer { width, number, value }) = Transfer::parse(line, "ld")? {
            loaded.insert(number);
            text += &format!("\tcvt.u{width}.u64 {value}, %dx_argument{number};\n");
        } else if line.trim() == "trap;" || line.split_whitespace().eq(["trap;", "exit;"]) {
            traps += 1;
            text += &format!("{FAULT}\n");
        } else if words(line).any(|word| word.contains("_param_") || word == "trap") {
            return Err(format!("`{}` in the panic's report cannot be inlined", line.trim()));
        } else {
            text += &format!("{line}\n");
        }
    }
    if traps == 0 { Err("the panic's report has no `trap`".into()) } else { Ok((text, loaded)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    const REPORTER: &str = ".func report(\n.param .b64 report_param_0,\n.param .b32 report_param_1\n)\n{\n\
        ld.param.b64 %rd1, [report_param_0];\nld.param.b8 %rs1, [report_param_1];\n\
        atom.global.cas.b32 %r1, [dx_panic_state], 0, 1;\ntrap;\n}\n";
    const BODY: &str = "\nld.param.b64 %rd9, [k_param_0];\n{\n.param .b64 param0;\n.param .b32 param1;\n\
        st.param.b64 [param0], %rd9;\nst.param.b32 [param1], 1;\ncall.uni report, (param0, param1);\n}\n}\n";

    #[test]
    fn the_report_becomes_the_last_block() {
        for (of_function, of_entry) in [("param", "param"), ("param::func", "param::entry")] {
            let body =
                BODY.replace("st.param", &format!("st.{of_function}")).replace("ld.param", &format!("ld.{of_entry}"));
            let reporter = REPORTER.replace("ld.param", &format!("ld.{of_function}"));
            assert!(is_reporter(&reporter));
            let text = inline(&body, &reporter).unwrap();
            let call = "\tmov.b64 %dx_argument0, %rd9;\n\tcvt.u64.u32 %dx_argument1, 1;\n\tbra dx_panic;";
            let tail = "dx_panic:\n{\n\tcvt.u64.u64 %rd1, %dx_argument0;\n\tcvt.u8.u64 %rs1, %dx_argument1;";
            assert!([call, tail, FAULT, "[k_param_0]"].iter().all(|part| text.contains(part)), "{text}");
            assert!(!text.contains("report") && !text.contains("trap"), "{text}");
        }
    }

    #[test]
    fn a_kernel_that_cannot_panic_stays() {
        assert_eq!(inline("\nret;\n}\n", REPORTER).unwrap(), "\nret;\n}\n");
    }

    #[test]
    fn each_unknown_spelling_is_refused() {
        let changes = [
            ("call.uni report,", "call.uni\nreport,\n"),
            ("st.param.b64 [param0]", "st.param.v2.b32 [param0]"),
            ("st.param.b64 [param0]", "st.arg.b64 [param0]"),
            ("[param1], 1", "[param0+8], 1"),
            (".param .b32 param1;\n", ""),
            ("ld.param.b8", "ld.arg.b8"),
            ("[report_param_1]", "[report_param_0+8]"),
            ("trap;", "@%p1 trap;"),
            ("trap;", "brkpt;"),
        ];
        for (old, new) in changes {
            assert!(inline(&BODY.replace(old, new), &REPORTER.replace(old, new)).is_err(), "{new}");
        }
    }
}
