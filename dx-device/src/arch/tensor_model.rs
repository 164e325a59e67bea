//! The arithmetic of tensor cores, for the twins: exact products, and a sum that is cut off, not rounded.

use super::{e4m3_to_f32, e5m2_to_f32, emulator};
use dx_core::{Instruction, Scalar, Unit, e4m3, e5m2, f16};

pub fn require_full(threads: usize, needed: usize, name: &str) {
    if threads != needed {
        emulator::refuse(&std::format!("is in {name}, which needs {needed} threads, with {threads}"));
    }
}

/// The `index`th `scalar` in `bits`.
pub fn decode(scalar: Scalar, bits: u128, index: usize) -> f64 {
    let bits = (bits >> (8 * scalar.size() * index)) as u64;
    match scalar {
        Scalar::E4M3 => e4m3_to_f32(e4m3::from_bits(bits as u8)).into(),
        Scalar::E5M2 => e5m2_to_f32(e5m2::from_bits(bits as u8)).into(),
        Scalar::F16 => f16::from_bits(bits as u16).to_f64(),
        Scalar::BF16 => f32::from_bits((bits as u32) << 16).into(),
        Scalar::TF32 => f32::from_bits(bits as u32 & !0x1fff).into(),
        Scalar::F32 => f32::from_bits(bits as u32).into(),
        Scalar::F64 => f64::from_bits(bits),
        Scalar::I8 => (bits as i8).into(),
        Scalar::U8 => (bits as u8).into(),
        _ => (bits as i32).into(),
    }
}

/// The bits of `sum` plus the products of `row` and `col`.
pub fn multiply_add(instruction: &Instruction, sum: f64, row: &[f64], col: &[f64]) -> u64 {
    if instruction.types[2] == Scalar::F64 {
        return row.iter().zip(col).fold(sum, |sum, (a, b)| a.mul_add(*b, sum)).to_bits();
    }
    // Plain loops, as this is where an unoptimised test spends its time.
    let (mut exact, mut k) = (sum, 0);
    while k < row.len() {
        exact += row[k] * col[k];
        k += 1;
    }
    let fraction_bits = if instruction.unit == Unit::Wgmma && instruction.has_narrow_sum() { 13 } else { 23 };
    match instruction.types[2] {
        Scalar::F16 => crate::convert::<f64, f16>(exact).to_bits().into(),
        Scalar::F32 => (f64::from_bits(exact.to_bits() & u64::MAX << (52 - fraction_bits)) as f32).to_bits().into(),
        _ => (exact as i64 as u32).into(),
    }
}
