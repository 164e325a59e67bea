//! Replaces `neg` and `abs` where a GPU gives another result than Rust defines.
//!
//! On a NaN, the instructions for floats lose the sign or the payload, whereas Rust changes only the sign bit. On
//! `i16::MIN`, ptxas keeps the result of the 16-bit instructions as 32768, and later instructions see that value.

use super::instruction::{Instruction, words};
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
        let Instruction { guard, opcode, operands } = Instruction::parse(line)?;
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
        let new = (line.contains("neg.") || line.contains("abs.")).then(|| replacement(line)).flatten();
        if new.is_none() && line.contains(".s16") && words(line).any(|word| word == "neg.s16" || word == "abs.s16") {
            return Err(format!("`{}` is wrong for `i16::MIN`, and cannot be rewritten", line.trim()));
        }
        text.extend([new.as_deref().unwrap_or(line), "\n"]);
    }
    Ok(text)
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
    fn sixteen_bits_are_negated_in_32() {
        let text = with_exact_signs("\t@%p1 abs.s16 %rs2, %rs1;\n\tneg.s32 %r2, %r1;\n").unwrap();
        assert!(with_exact_signs("{ neg.s16 %rs2, %rs1; }").is_err());
        assert!(
            text.contains("cvt.s32.s16 %dx_wide, %rs1; abs.s32 %dx_wide, %dx_wide; @%p1 cvt.u16.u32 %rs2, %dx_wide;")
        );
        assert!(text.ends_with("\n\tneg.s32 %r2, %r1;\n"));
    }
}
