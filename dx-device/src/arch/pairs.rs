//! Two 16-bit floats in one word: the fused multiply-add on which all their arithmetic is built, and a bit operation.

#[cfg(target_os = "cuda")]
use super::{Feature, asm, has};
use dx_core::bf16;

#[inline(always)]
pub fn fma_f16x2(a: u32, b: u32, c: u32) -> u32 {
    #[cfg(target_os = "cuda")]
    unsafe {
        let result;
        asm!("fma.rn.f16x2 {}, {}, {}, {};", out(reg32) result, in(reg32) a, in(reg32) b, in(reg32) c,
            options(pure, nomem, nostack));
        result
    }
    #[cfg(not(target_os = "cuda"))]
    by_halves([a, b, c], |bits| dx_core::f16::from_bits(bits).to_f32(), |sum| dx_core::f16::from_f32(sum).to_bits())
}

#[inline(always)]
pub fn fma_bf16x2(a: u32, b: u32, c: u32) -> u32 {
    #[cfg(target_os = "cuda")]
    if has(Feature::Bf16Arithmetic) {
        let result;
        unsafe {
            asm!("fma.rn.bf16x2 {}, {}, {}, {};", out(reg32) result, in(reg32) a, in(reg32) b, in(reg32) c,
                options(pure, nomem, nostack));
        }
        return result;
    }
    by_halves([a, b, c], |bits| bf16::from_bits(bits).to_f32(), |sum| bf16::from_f32(sum).to_bits())
}

/// `word & mask ^ bits` in one `lop3`. If `mask` and `bits` are constants, ptxas would otherwise use two instructions.
#[inline(always)]
pub fn and_xor(word: u32, mask: u32, bits: u32) -> u32 {
    #[cfg(target_os = "cuda")]
    unsafe {
        let result;
        asm!("lop3.b32 {}, {}, {}, {}, 0x6a;", out(reg32) result, in(reg32) word, in(reg32) mask, in(reg32) bits,
            options(pure, nomem, nostack));
        result
    }
    #[cfg(not(target_os = "cuda"))]
    {
        word & mask ^ bits
    }
}

#[inline]
fn by_halves(words: [u32; 3], widen: impl Fn(u16) -> f32, narrow: impl Fn(f32) -> u16) -> u32 {
    const NAN: u16 = 0x7fff;
    let half = |shift: u32| {
        let [a, b, c] = words.map(|word| f64::from(widen((word >> shift) as u16)));
        let sum = sum_rounded_to_odd(a * b, c);
        u32::from(if sum.is_nan() { NAN } else { narrow(sum) }) << shift
    };
    half(0) | half(16)
}

/// Rounds to odd: an inexact sum gets an odd last bit. Narrowing it further then equals a single rounding of `x + y`.
#[inline]
fn sum_rounded_to_odd(x: f64, y: f64) -> f32 {
    let sum = x + y;
    let of_y = sum - x;
    let lost = (x - (sum - of_y)) + (y - of_y);
    let nearest = sum as f32;
    let rest = (sum - f64::from(nearest)) + lost;
    match nearest.is_finite() && nearest.to_bits().is_multiple_of(2) {
        true if rest > 0.0 => nearest.next_up(),
        true if rest < 0.0 => nearest.next_down(),
        _ => nearest,
    }
}
