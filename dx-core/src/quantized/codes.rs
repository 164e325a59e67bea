//! The 4-bit number types.

use crate::packing::CodeType;
use crate::sealed::Sealed;

/// A number of four bits: [`u4`], [`i4`] or [`e2m1`]. It can be the type of A in a [`Storage`](crate::Storage), and is
/// stored in memory only as a part of a [`PackedWord`](crate::PackedWord).
pub trait Code: Sealed + Copy + PartialEq + core::fmt::Debug + Send + Sync + 'static {
    #[doc(hidden)]
    const TYPE: CodeType;

    /// Makes a code from the lowest four bits of `bits`, and ignores the others.
    fn from_bits(bits: u8) -> Self;
    /// Returns the code's four bits, in the low half of the byte.
    fn to_bits(self) -> u8;
    /// Returns the code's exact value.
    fn to_f32(self) -> f32;
    /// Rounds `value` to the nearest code, with ties to even. Values beyond the range saturate, and NaN gives zero.
    fn from_f32(value: f32) -> Self;
}

macro_rules! codes {
    ($($(#[$doc:meta])* $name:ident $Type:ident $values:expr;)*) => {$(
        $(#[$doc])*
        #[allow(non_camel_case_types)]
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct $name(u8);

        impl Sealed for $name {}

        impl Code for $name {
            const TYPE: CodeType = CodeType::$Type;

            #[inline(always)]
            fn from_bits(bits: u8) -> Self {
                Self(bits & 15)
            }

            #[inline(always)]
            fn to_bits(self) -> u8 {
                self.0
            }

            #[inline]
            fn to_f32(self) -> f32 {
                let value: fn(u8) -> f32 = $values;
                value(self.0)
            }

            #[inline]
            fn from_f32(value: f32) -> Self {
                nearest(value)
            }
        }
    )*};
}

codes! {
    /// An integer from 0 to 15, as in GPTQ and AWQ.
    u4 U4 f32::from;
    /// An integer from -8 to 7, in two's complement.
    i4 I4 |bits| f32::from((bits << 4) as i8 >> 4);
    /// The float of MXFP4 and NVFP4: 0, 0.5, 1, 1.5, 2, 3, 4 or 6, with a sign.
    e2m1 E2M1 |bits| {
        // The constant holds twice each magnitude, in one nibble each.
        let magnitude = 0.5 * (0xc864_3210_u32 >> (4 * (bits & 7)) & 15) as f32;
        if bits < 8 { magnitude } else { -magnitude }
    };
}

#[inline]
fn nearest<C: Code>(value: f32) -> C {
    let distance = |code: C| (f64::from(code.to_f32()) - f64::from(value.clamp(-16.0, 16.0))).abs();
    // Ties go to even: the even codes come first, and only a strictly nearer code replaces an earlier one.
    let codes = (0..16).map(|index| C::from_bits(index % 8 * 2 + index / 8));
    codes.fold(C::from_bits(0), |best, code| if distance(code) < distance(best) { code } else { best })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn codes_have_their_values() {
        let all = || 0..16;
        assert!(all().map(|bits| u4::from_bits(bits).to_f32()).eq(all().map(f32::from)));
        assert!(all().map(|bits| i4::from_bits(bits).to_f32()).eq((0..8_i8).chain(-8..0).map(f32::from)));
        let magnitudes = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0];
        let values = magnitudes.into_iter().chain(magnitudes.map(|value: f32| -value));
        assert!(all().map(|bits| e2m1::from_bits(bits).to_f32().to_bits()).eq(values.map(f32::to_bits)));
    }

    #[test]
    fn values_round_to_even_and_saturate() {
        let values = [0.25, 0.75, 2.5, 3.5, 5.0, -1.3, -7.5, 1e30, f32::NEG_INFINITY, f32::NAN];
        let rounded = [
            values.map(|value| u4::from_f32(value).to_f32()),
            values.map(|value| i4::from_f32(value).to_f32()),
            values.map(|value| e2m1::from_f32(value).to_f32()),
        ];
        assert_eq!(rounded[0], [0.0, 1.0, 2.0, 4.0, 5.0, 0.0, 0.0, 15.0, 0.0, 0.0]);
        assert_eq!(rounded[1], [0.0, 1.0, 2.0, 4.0, 5.0, -1.0, -8.0, 7.0, -8.0, 0.0]);
        assert_eq!(rounded[2], [0.0, 1.0, 2.0, 4.0, 4.0, -1.5, -6.0, 6.0, -6.0, 0.0]);
    }
}
