//! Replaces `neg` and `abs` where a GPU gives another result than Rust defines.
//!
//! On a NaN, the instructions for floats lose the sign or the payload, whereas Rust changes only the sign bit. On
//! `i16::MIN`, ptxas keeps the result of the 16-bit instructions as 32768, and later instructions see that value.

use super::instruction::{Instruction, without_comment, words};
use crate::Result;
use std::collections::{HashMap, HashSet};

/// Rust does not specify which NaN these operations return, so the sign and payload of a NaN input do not matter.
const ARITHMETIC: &[&str] =
    &["add", "sub", "mul", "fma", "div", "rcp", "sqrt", "min", "max", "ex2", "tanh", "setp", "testp", "cvt", "mma"];

/// Replaces `neg` and `abs` in a function. On floats that only feed arithmetic they stay, as there they cost nothing.
pub fn with_exact_signs(function: &str) -> Result<String> {
    if !function.contains("neg.") && !function.contains("abs.") {
        return Ok(function.into());
    }
    let has_floats = function.contains("neg.f") || function.contains("abs.f");
    let seen = if has_floats { registers_whose_bits_are_seen(function) } else { HashSet::new() };
    let replacement = |line: &str| {
        let Instruction { guard, opcode, operands } = Instruction::parse(without_comment(line))?;
        let (&[operation @ ("neg" | "abs"), ty], &[to, from]) = (&opcode[..], &operands[..]) else { return None };
        match (operation, ty) {
            (_, "s16") => Some(format!(
                "\t{{ .reg .b32 %dx_wide; cvt.s32.s16 %dx_wide, {from}; {operation}.s32 %dx_wide, %dx_wide; \
                 {guard} cvt.u16.u32 {to}, %dx_wide; }}"
            )),
            _ if !seen.contains(to) => None,
            ("neg", "f32") => Some(format!("\t{guard} xor.b32 {to}, {from}, 0x80000000;")),
            ("abs", "f32") => Some(format!("\t{guard} and.b32 {to}, {from}, 0x7fffffff;")),
            ("neg", "f64") => Some(format!("\t{guard} xor.b64 {to}, {from}, 0x8000000000000000;")),
            ("abs", "f64") => Some(format!("\t{guard} and.b64 {to}, {from}, 0x7fffffffffffffff;")),
            _ => None,
        }
    };
    let mut text = String::new();
    for line in function.lines() {
        let has_sign = line.contains("neg.") || line.contains("abs.");
        let new = has_sign.then(|| replacement(line)).flatten();
        if has_sign && new.is_none() {
            check_left_alone(without_comment(line))?;
        }
        text.extend([new.as_deref().unwrap_or(line), "\n"]);
    }
    Ok(text)
}

/// Refuses a `neg` or `abs` that was not replaced only because of its spelling. LLVM prints each one on floats on a line
/// of its own and without `.ftz`, so the others are inline PTX, which keeps the meaning that it has in PTX.
fn check_left_alone(line: &str) -> Result<()> {
    if words(line).any(|word| word == "neg.s16" || word == "abs.s16") {
        return Err(format!("`{}` is wrong for `i16::MIN`, and cannot be rewritten", line.trim()));
    }
    let first = line.split_whitespace().find(|word| !word.starts_with('@')).unwrap_or_default();
    let parts = Vec::from_iter(first.split(['.', ':']));
    let is_on_floats = ["neg", "abs"].contains(&parts[0]) && (parts.contains(&"f32") || parts.contains(&"f64"));
    let is_inline = parts.contains(&"ftz") || line.matches(';').count() > 1;
    let is_known = Instruction::parse(line).is_some_and(|known| known.opcode.len() == 2 && known.operands.len() == 2);
    if is_on_floats && !is_inline && !is_known {
        return Err(format!("`{}` may lose the bits of a NaN, and cannot be rewritten", line.trim()));
    }
    Ok(())
}

/// The registers whose values reach anything other than floating-point arithmetic, directly or through copies.
fn registers_whose_bits_are_seen(function: &str) -> HashSet<&str> {
    let (mut pending, mut sources) = (Vec::new(), HashMap::<_, Vec<_>>::new());
    for line in function.lines() {
        let mut parts = words(line).skip(usize::from(line.trim_start().starts_with('@')));
        let opcode = parts.next().unwrap_or_default();
        let operation = opcode.split('.').next().unwrap_or_default();
        let is_one = line.matches(';').count() == 1;
        let takes_floats = opcode.ends_with(".f32") || opcode.ends_with(".f64");
        if is_one && takes_floats && ARITHMETIC.contains(&operation) {
            continue;
        }
        let mut registers = parts.filter(|word| word.starts_with('%'));
        if is_one && ["mov", "selp", "neg", "abs"].contains(&operation) && !line.contains('{') {
            sources.entry(registers.next().unwrap_or_default()).or_default().extend(registers);
        } else {
            pending.extend(registers);
        }
    }
    let mut seen = HashSet::new();
    while let Some(register) = pending.pop() {
        if seen.insert(register) {
            pending.extend(sources.get(register).into_iter().flatten());
        }
    }
    seen
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sign_is_changed_by_bits_only_where_those_are_seen() {
        let with_use =
            |rest: &str| with_exact_signs(&format!("\tneg.f32 %r2, %r1;\n\tmov.b32 %r3, %r2;\n\t{rest}\n")).unwrap();
        for seen in [
            "st.global.b32 [%rd1], %r3;",
            "setp.lt.s32 %p1, %r2, 0;",
            "cvt.u64.u32 %rd1, %r3;",
            "mov.b64 %rd1, {%r3, %r9};",
        ] {
            assert!(with_use(seen).starts_with("\t xor.b32 %r2, %r1, 0x80000000;\n"), "{seen}");
        }
        for hidden in ["fma.rn.f32 %r4, %r3, %r2, %r1;\nst.global.b32 [%rd1], %r4;", "@%p1 setp.lt.f32 %p2, %r3, %r1;"]
        {
            assert!(with_use(hidden).starts_with("\tneg.f32"), "{hidden}");
        }
        assert!(
            with_exact_signs("abs.f64 %rd2, %rd1;\nst.b64 [%rd3], %rd2;")
                .unwrap()
                .contains("and.b64 %rd2, %rd1, 0x7fffffffffffffff;")
        );
    }

    #[test]
    fn a_new_spelling_is_refused_and_inline_ptx_is_not() {
        let stored = |line: &str| with_exact_signs(&format!("{line}\nst.global.b32 [%rd1], %r2;\n"));
        for new in ["neg.rn.f32 %r2, %r1;", "@%p1 abs.f64 %r2, %r1, 0;", "neg.f32 %r2,"] {
            assert!(stored(new).unwrap_err().contains(new));
        }
        for inline in ["neg.ftz.f32 %r2, %r1;", "{ neg.f32 %r2, %r1; }", "abs.f32 %r3, %r1; neg.f32 %r2, %r3;"] {
            assert!(stored(inline).unwrap().starts_with(inline));
        }
        assert!(stored("neg.f32 %r2, %r1; // why").unwrap().contains("xor.b32 %r2, %r1"));
    }

    #[test]
    fn sixteen_bits_are_negated_in_32() {
        let text = with_exact_signs("\t@%p1 abs.s16 %rs2, %rs1;\n\tneg.s32 %r2, %r1;\n").unwrap();
        assert!(with_exact_signs("{ neg.s16 %rs2, %rs1; }").is_err());
        assert!(
            text.contains("cvt.s32.s16 %dx_wide, %rs1; abs.s32 %dx_wide, %dx_wide; @%p1 cvt.u16.u32 %rs2, %dx_wide;")
        );
        assert!(text.ends_with("\n\tneg.s32 %r2, %r1;\n"));
    }
}
