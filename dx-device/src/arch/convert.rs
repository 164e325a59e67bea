//! Conversions of narrow floats. The CPU, and GPUs that lack the `cvt`, convert in software.

#[cfg(target_os = "cuda")]
use super::{Feature, has};
use dx_core::{bf16, e4m3, e5m2, f16};

#[cfg(target_os = "cuda")]
macro_rules! cvt {
    ($template:literal, $to:ident $(, $from:ident $value:expr)*) => {{
        let result;
        unsafe { super::asm!($template, out($to) result, $(in($from) $value,)* options(pure, nomem, nostack)) };
        result
    }};
}

#[inline(always)]
pub fn f16_to_f32(value: f16) -> f32 {
    #[cfg(target_os = "cuda")]
    {
        cvt!("cvt.f32.f16 {}, {};", reg32, reg16 value.to_bits())
    }
    #[cfg(not(target_os = "cuda"))]
    value.to_f32()
}

#[inline(always)]
pub fn f32_to_f16(value: f32) -> f16 {
    #[cfg(target_os = "cuda")]
    {
        f16::from_bits(cvt!("cvt.rn.f16.f32 {}, {};", reg16, reg32 value))
    }
    #[cfg(not(target_os = "cuda"))]
    f16::from_f32(value)
}

#[inline(always)]
pub fn f32_to_bf16(value: f32) -> bf16 {
    #[cfg(target_os = "cuda")]
    if has(Feature::PackedConversions) {
        return bf16::from_bits(cvt!("cvt.rn.bf16.f32 {}, {};", reg16, reg32 value));
    }
    bf16::from_f32(value)
}

#[inline(always)]
pub fn pack_f16(low: f32, high: f32) -> u32 {
    #[cfg(target_os = "cuda")]
    if has(Feature::PackedConversions) {
        return cvt!("cvt.rn.f16x2.f32 {}, {}, {};", reg32, reg32 high, reg32 low);
    }
    u32::from(f32_to_f16(low).to_bits()) | u32::from(f32_to_f16(high).to_bits()) << 16
}

#[inline(always)]
pub fn pack_bf16(low: f32, high: f32) -> u32 {
    #[cfg(target_os = "cuda")]
    if has(Feature::PackedConversions) {
        return cvt!("cvt.rn.bf16x2.f32 {}, {}, {};", reg32, reg32 high, reg32 low);
    }
    u32::from(f32_to_bf16(low).to_bits()) | u32::from(f32_to_bf16(high).to_bits()) << 16
}

#[inline(always)]
pub fn e4m3_to_f32(value: e4m3) -> f32 {
    #[cfg(target_os = "cuda")]
    if has(Feature::Fp8Conversions) {
        let pair: u32 = cvt!("cvt.rn.f16x2.e4m3x2 {}, {};", reg32, reg16 u16::from(value.to_bits()));
        return f16_to_f32(f16::from_bits(pair as u16));
    }
    // Placed in the fields of an f32, the value is too small by 2^120, as the exponents' biases are 127 and 7.
    let (sign, magnitude) = (u32::from(value.to_bits() & 0x80), u32::from(value.to_bits() & 0x7f));
    let scaled = f32::from_bits(sign << 24 | magnitude << 20) * f32::from_bits((127 + 120) << 23);
    if magnitude == 0x7f { f32::NAN } else { scaled }
}

#[inline(always)]
pub fn e5m2_to_f32(value: e5m2) -> f32 {
    f16_to_f32(f16::from_bits(u16::from(value.to_bits()) << 8))
}

/// Saturates to the largest finite value.
#[inline(always)]
pub fn f32_to_e4m3(value: f32) -> e4m3 {
    #[cfg(target_os = "cuda")]
    if has(Feature::Fp8Conversions) {
        let pair: u16 = cvt!("cvt.rn.satfinite.e4m3x2.f32 {}, 0f00000000, {};", reg16, reg32 value);
        return e4m3::from_bits(pair as u8);
    }
    e4m3::from_f32(value)
}

/// Saturates to the largest finite value.
#[inline(always)]
pub fn f32_to_e5m2(value: f32) -> e5m2 {
    #[cfg(target_os = "cuda")]
    if has(Feature::Fp8Conversions) {
        let pair: u16 = cvt!("cvt.rn.satfinite.e5m2x2.f32 {}, 0f00000000, {};", reg16, reg32 value);
        return e5m2::from_bits(pair as u8);
    }
    e5m2::from_f32(value)
}
