//! Makes the function that reports a panic the last block of a kernel whose warps trade registers.
//!
//! On every path to a `trap` or to a call that cannot return, ptxas keeps to the registers of the launch, and spills.
//! With a call that can return, it may find no allocation at all.

const MAX_ARGUMENTS: usize = 16;

/// It ends the grid as a trap does, and the host reads the record in either case.
const FAULT: &str = "mov.b64 %dx_argument0, 0; st.volatile.global.b64 [%dx_argument0], %dx_argument0; exit;";

pub fn is_reporter(item: &str) -> bool {
    item.starts_with(".func") && item.contains("[dx_panic_state]")
}

/// The width and the two operands of `ld.param.b32 a, b;` or the like.
fn parse<'a>(line: &'a str, operation: &str) -> Option<(&'a str, &'a str, &'a str)> {
    let (width, operands) = line.trim().strip_prefix(operation)?[1..].split_once(char::is_whitespace)?;
    let (first, second) = operands.trim_end_matches(';').split_once(',')?;
    Some((width, first.trim(), second.trim()))
}

/// Of `[param3]` or `[name_param_3]`.
fn number(parameter: &str) -> &str {
    parameter.trim_end_matches(']').rsplit(|c: char| !c.is_ascii_digit()).next().unwrap_or_default()
}

/// `body` is the kernel's, after its opening brace.
pub fn inline(body: &str, name: &str, reporter: &str) -> String {
    let mut lines: Vec<String> = body.trim_end().trim_end_matches('}').lines().map(String::from).collect();
    let calls: Vec<_> = (0..lines.len()).filter(|&at| lines[at].contains("call") && lines[at].contains(name)).collect();
    for &call in &calls {
        lines[call] = "\tbra dx_panic;".into();
        for line in lines[..call].iter_mut().rev().take_while(|line| line.trim() != "{") {
            if let Some((width, parameter, value)) = parse(line, "st.param.") {
                let operation = if width == "64" { "mov.b64".into() } else { format!("cvt.u64.u{width}") };
                *line = format!("\t{operation} %dx_argument{}, {value};", number(parameter));
            }
        }
    }
    let Some((_, tail)) = reporter.split_once("\n{").filter(|_| !calls.is_empty()) else { return body.into() };
    let tail = tail.lines().map(|line| match parse(line, "ld.param.") {
        Some((width, register, parameter)) => {
            format!("\tcvt.u{width}.u64 {register}, %dx_argument{};\n", number(parameter))
        }
        None => line.replace("trap;", FAULT) + "\n",
    });
    format!(
        "\n\t.reg .b64 %dx_argument<{MAX_ARGUMENTS}>;{}\ndx_panic:\n{{{}}}\n",
        lines.join("\n"),
        tail.collect::<String>()
    )
}
