//! Replaces the operations that LLVM's GPU back end gets wrong, or cannot compile, with functions of `dx-device`.
//!
//! The back end turns `x % y` on floats into `x - trunc(x / y) * y`, which is far off for a large quotient. It also has
//! no conversions between floats and 128-bit integers.

use crate::Result;
use std::collections::BTreeSet;

/// Starts the names of the replacement functions, which are in `dx-device/src/arch/builtins.rs`.
pub const PREFIX: &str = "dx_builtin_";

/// The IR with those operations replaced, if it has any. An error says what cannot be replaced.
pub fn repaired(ir: &str) -> Result<Option<String>> {
    if !ir.contains("frem ") && !ir.contains("i128") {
        return Ok(None);
    }
    let (mut text, mut used) = (String::new(), BTreeSet::new());
    for line in ir.lines() {
        let instruction = line.starts_with("  %").then(|| line.split_once(" = ")).flatten();
        match instruction.map(|(_, operation)| call_for(operation)).transpose()?.flatten().zip(instruction) {
            Some((Call { result, name, arguments }, (target, _))) => {
                text += &format!("{target} = call {result} @{PREFIX}{name}({arguments}) alwaysinline\n");
                used.insert(name);
            }
            None => text.extend([line, "\n"]),
        }
    }
    match used.iter().find(|name| !ir.contains(&format!("@{PREFIX}{name}("))) {
        Some(name) => Err(format!("it has dropped the function `{PREFIX}{name}`")),
        None => Ok((!used.is_empty()).then_some(text)),
    }
}

struct Call<'a> {
    result: &'a str,
    name: String,
    arguments: String,
}

fn call_for(operation: &str) -> Result<Option<Call<'_>>> {
    let operation = operation.split(", !").next().unwrap_or(operation);
    let opcode = operation.split(' ').next().unwrap_or_default();
    let call = match opcode {
        "frem" => remainder(operation),
        "uitofp" | "sitofp" | "fptoui" | "fptosi" if operation.split([' ', '>']).any(|word| word == "i128") => {
            cast(opcode, operation)
        }
        _ if operation.contains("@llvm.fpto") && operation.contains("i128.") => saturating_cast(operation),
        _ => return Ok(None),
    };
    call.map(Some).ok_or(format!("its back end cannot compile `{operation}` correctly"))
}

/// The type of an operation's first operand, and what follows. Flags such as `nneg` come before it.
fn typed_operands(operation: &str) -> Option<(&str, &str)> {
    let is_type = |word: &&str| ["float", "double", "i128"].contains(word);
    let ty = operation.split(' ').find(is_type)?;
    Some((ty, operation.split_once(&format!(" {ty} "))?.1))
}

fn in_rust<'a>(ty: &str, is_signed: bool) -> Option<&'a str> {
    [("float", "f32"), ("double", "f64"), ("i128", if is_signed { "i128" } else { "u128" })]
        .into_iter()
        .find_map(|(in_llvm, name)| (in_llvm == ty).then_some(name))
}

/// `frem float %x, %y`
fn remainder(operation: &str) -> Option<Call<'_>> {
    let (ty, operands) = typed_operands(operation)?;
    let (x, y) = operands.rsplit_once(", ")?;
    Some(Call { result: ty, name: format!("rem_{}", in_rust(ty, true)?), arguments: format!("{ty} {x}, {ty} {y}") })
}

/// `uitofp i128 %x to double`
fn cast<'a>(opcode: &str, operation: &'a str) -> Option<Call<'a>> {
    let (from, rest) = typed_operands(operation)?;
    let (value, to) = rest.rsplit_once(" to ")?;
    let is_signed = opcode.contains("si");
    let name = format!("{}_to_{}", in_rust(from, is_signed)?, in_rust(to, is_signed)?);
    Some(Call { result: to, name, arguments: format!("{from} {value}") })
}

/// `tail call i128 @llvm.fptoui.sat.i128.f64(double %x)`
fn saturating_cast(operation: &str) -> Option<Call<'_>> {
    let (intrinsic, rest) = operation.split_once("@llvm.fpto")?.1.split_once('(')?;
    let (sign, from) = intrinsic.split_once("i.sat.i128.")?;
    let name = format!("{from}_to_{}", in_rust("i128", sign == "s")?);
    Some(Call { result: "i128", name, arguments: rest.rsplit_once(')')?.0.into() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_operation_becomes_a_call() {
        let rows = [
            ("frem float %x, 7.000000e+00", "float", "rem_f32", "float %x, float 7.000000e+00"),
            ("frem nnan double %x, %y, !dbg !7", "double", "rem_f64", "double %x, double %y"),
            ("uitofp nneg i128 %x to double", "double", "u128_to_f64", "i128 %x"),
            ("sitofp i128 %x to float", "float", "i128_to_f32", "i128 %x"),
            ("fptoui float %x to i128", "i128", "f32_to_u128", "float %x"),
            ("tail call noundef i128 @llvm.fptosi.sat.i128.f64(double %x) #3", "i128", "f64_to_i128", "double %x"),
        ];
        for (operation, result, name, arguments) in rows {
            let definition = format!("define {result} @dx_builtin_{name}()\n");
            let expected = format!("{definition}  %r = call {result} @dx_builtin_{name}({arguments}) alwaysinline\n");
            assert_eq!(repaired(&format!("{definition}  %r = {operation}\n")), Ok(Some(expected)));
            assert!(repaired(&format!("  %r = {operation}\n")).unwrap_err().contains("dropped"));
        }
    }

    #[test]
    fn other_operations_stay() {
        let ir = "  %a = zext i64 %x to i128\n  %b = uitofp i64 %i128 to float\n  %c = call i64 @llvm.fptoui.sat.i64.f64(double %x)\n";
        assert_eq!(repaired(ir), Ok(None));
    }

    #[test]
    fn a_form_with_no_function_is_refused() {
        for operation in [
            "frem <2 x float> %x, %y",
            "frem half %x, %y",
            "uitofp <2 x i128> %x to <2 x float>",
            "call <2 x i128> @llvm.fptoui.sat.v2i128.v2f32(<2 x float> %x)",
        ] {
            assert!(repaired(&format!("  %r = {operation}\n")).unwrap_err().contains(operation));
        }
    }
}
