//! The arithmetic of Hopper's tensor cores, for the twins, after Xie et al. (arXiv:2511.10909).
//!
//! An instruction multiplies exactly, and does not normalise the products. It truncates each product, and the old sum,
//! to a fixed number of bits below the largest exponent among them all. Then it adds them exactly. If the sum is an
//! `f32`, it truncates the total as well.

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

/// Lower than any sum of two real exponents, so that a zero does not affect where the other terms are truncated.
const EXPONENT_OF_ZERO: i16 = -2000;

/// The exponent of `value` when it is stored as a `scalar`. Subnormal numbers have the smallest normal exponent.
fn exponent(scalar: Scalar, value: f64) -> i16 {
    let least = match scalar {
        Scalar::E4M3 => -6,
        Scalar::E5M2 | Scalar::F16 => -14,
        _ => -126,
    };
    if value == 0.0 { EXPONENT_OF_ZERO } else { ((value.to_bits() >> 52 & 0x7ff) as i16 - 1023).max(least) }
}

fn power_of_two(exponent: i16) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

/// A row of A or a column of B.
#[derive(Clone, Copy)]
pub struct Line {
    values: [f64; 32],
    exponents: [i16; 32],
    is_finite: bool,
}

impl Line {
    pub const ZERO: Self = Self { values: [0.0; 32], exponents: [EXPONENT_OF_ZERO; 32], is_finite: true };

    /// Sets element `k` to the `index`th `scalar` in `bits`.
    pub fn set(&mut self, k: usize, scalar: Scalar, bits: u128, index: usize) {
        let value = decode(scalar, bits, index);
        self.values[k] = value;
        self.exponents[k] = exponent(scalar, value);
        self.is_finite &= value.is_finite();
    }
}

/// The bits of `sum` plus the products of `row` and `col`.
pub fn multiply_add(instruction: &Instruction, sum: f64, row: &Line, col: &Line) -> u64 {
    let ([.., k], [input, _, sum_type]) = (instruction.shape, instruction.types);
    let pairs = || row.values[..k].iter().zip(&col.values[..k]);
    let plain = || pairs().fold(sum, |sum, (a, b)| sum + a * b);
    if sum_type == Scalar::F64 {
        return pairs().fold(sum, |sum, (a, b)| a.mul_add(*b, sum)).to_bits();
    }
    if sum_type == Scalar::I32 {
        return (plain() as i64 as u32).into();
    }
    // For fp8, only wgmma keeps fewer bits, because Hopper's `mma.sync` widens fp8 to f16.
    let is_narrow = instruction.unit == Unit::Wgmma && input.size() == 1;
    let (aligned_bits, kept_bits) = if is_narrow { (13, 13) } else { (25, 23) };
    let total = match k {
        _ if !(row.is_finite && col.is_finite && sum.is_finite()) => plain(),
        8 => aligned_sum::<8>(aligned_bits, sum, exponent(sum_type, sum), row, col),
        16 => aligned_sum::<16>(aligned_bits, sum, exponent(sum_type, sum), row, col),
        _ => aligned_sum::<32>(aligned_bits, sum, exponent(sum_type, sum), row, col),
    };
    match sum_type {
        Scalar::F16 => {
            // The lowest bit is a sticky bit, which tells the rounding to f16 that the truncation was inexact.
            let single = cut_off(total, 23);
            f16::from_f32(f32::from_bits((single as f32).to_bits() | u32::from(single != total))).to_bits().into()
        }
        _ => (cut_off(total, kept_bits) as f32).to_bits().into(),
    }
}

/// Sums the terms after truncating each to `bits` bits below the largest exponent. All terms must be finite.
fn aligned_sum<const K: usize>(bits: i16, sum: f64, mut largest: i16, row: &Line, col: &Line) -> f64 {
    // Plain loops, as this is where an unoptimised test spends its time.
    let mut k = 0;
    while k < K {
        let exponent = row.exponents[k] + col.exponents[k];
        largest = if exponent > largest { exponent } else { largest };
        k += 1;
    }
    if largest < EXPONENT_OF_ZERO / 2 {
        return 0.0;
    }
    let scale = power_of_two(bits - largest);
    let mut units = (sum * scale) as i64;
    while k > 0 {
        k -= 1;
        // SAFETY: the scaled product is finite, and under 2^(bits + 2). Unlike `as`, this is one instruction.
        units += unsafe { (row.values[k] * col.values[k] * scale).to_int_unchecked::<i64>() };
    }
    units as f64 * power_of_two(largest - bits)
}

/// Rounds towards zero to an `f32` that has only `bits` bits of fraction.
fn cut_off(value: f64, bits: i16) -> f64 {
    if value.abs() < f32::MIN_POSITIVE.into() {
        return f64::from((value * power_of_two(126 + bits)) as i32) * power_of_two(-126 - bits);
    }
    f64::from_bits(value.to_bits() & u64::MAX << (52 - bits))
}
