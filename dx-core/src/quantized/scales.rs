//! Scales for blocks of an operand, and the operators that ask for them.

use super::codes::Code;
use crate::element::{Scalar, bf16, e4m3, f16};
use crate::sealed::Sealed;
use core::marker::PhantomData;

/// The scale of MXFP4: a byte `e` that stands for 2^(e - 127), or for NaN if it is 255. It has no zero, so it is not an
/// [`Element`](crate::Element), and a buffer holds it as `u8`.
#[allow(non_camel_case_types)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct e8m0(u8);

impl e8m0 {
    /// Makes a scale from its byte.
    #[inline(always)]
    pub const fn from_bits(bits: u8) -> Self {
        Self(bits)
    }

    /// Returns the scale's byte.
    #[inline(always)]
    pub const fn to_bits(self) -> u8 {
        self.0
    }

    /// Returns the scale's exact value.
    #[inline(always)]
    pub const fn to_f32(self) -> f32 {
        // Setting the top bit of the fraction turns the byte 0 into the subnormal 2^-127, and 255 into NaN.
        let is_at_an_end = self.0.wrapping_add(1) < 2;
        f32::from_bits((self.0 as u32) << 23 | (is_at_an_end as u32) << 22)
    }
}

/// The type of a block's scale: [`struct@f16`], [`bf16`], [`e4m3`] or [`e8m0`] for 4-bit codes, and `f32` for fp8.
#[diagnostic::on_unimplemented(message = "`{Self}` is not a type of scales: use f16, bf16, e4m3, e8m0 or f32")]
pub trait Scale: Sealed + Copy + 'static {
    /// `None` for e8m0.
    #[doc(hidden)]
    const SCALAR: Option<Scalar>;
    #[doc(hidden)]
    fn from_word(bits: u32) -> Self;
    #[doc(hidden)]
    fn to_word(self) -> u32;
}

impl Sealed for e8m0 {}

macro_rules! scales {
    ($($name:ident $scalar:expr;)*) => {$(
        impl Scale for $name {
            const SCALAR: Option<Scalar> = $scalar;

            #[inline(always)]
            fn from_word(bits: u32) -> Self {
                Self::from_bits(bits as _)
            }

            #[inline(always)]
            fn to_word(self) -> u32 {
                self.to_bits() as _
            }
        }
    )*};
}

scales! {
    f16 Some(Scalar::F16);
    bf16 Some(Scalar::BF16);
    e4m3 Some(Scalar::E4M3);
    f32 Some(Scalar::F32);
    e8m0 None;
}

/// Multiplies each block of `ROWS` x `COLS` elements of A by a scale of type `S`. The columns of A run along K.
///
/// The scales of 4-bit codes are packed with the codes. The scales of fp8 are a separate matrix of `f32`, which you
/// give to the pipeline's `with_scales`, and the description then needs [`ScalesB`] too.
pub struct ScalesA<S, const ROWS: usize, const COLS: usize>(PhantomData<S>);

/// Multiplies each block of `ROWS` x `COLS` elements of an fp8 B by a scale of type `S`. The rows of B run along K.
pub struct ScalesB<S, const ROWS: usize, const COLS: usize>(PhantomData<S>);

/// Gives each block of [`ScalesA`] a zero point, which has the type of the codes. An element of A is then
/// `(code - zero_point) * scale`.
pub struct ZeroPointsA;

/// [`ScalesA`] or [`ScalesB`] as a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockScales {
    /// The type of a scale, or `None` for e8m0.
    pub scalar: Option<Scalar>,
    /// The rows of A, or the columns of B, in a block.
    pub lines: usize,
    /// The length of a block along K.
    pub depth: usize,
}

impl BlockScales {
    pub(crate) const fn bytes(&self) -> usize {
        if let Some(scalar) = self.scalar { scalar.size() } else { 1 }
    }

    pub(crate) const fn name(&self) -> &'static str {
        if let Some(scalar) = self.scalar { scalar.name() } else { "e8m0" }
    }
}

/// [`ScalesA`], or `()` for none.
pub trait OptionalScales: 'static {
    const SCALES: Option<BlockScales>;
    type Scale: Copy;
    fn from_word(bits: u32) -> Self::Scale;
    fn to_word(scale: Self::Scale) -> u32;
}

impl OptionalScales for () {
    const SCALES: Option<BlockScales> = None;
    type Scale = ();

    #[inline(always)]
    fn from_word(_: u32) {}

    #[inline(always)]
    fn to_word((): ()) -> u32 {
        0
    }
}

impl<S: Scale, const ROWS: usize, const COLS: usize> OptionalScales for ScalesA<S, ROWS, COLS> {
    const SCALES: Option<BlockScales> = Some(BlockScales { scalar: S::SCALAR, lines: ROWS, depth: COLS });
    type Scale = S;

    #[inline(always)]
    fn from_word(bits: u32) -> S {
        S::from_word(bits)
    }

    #[inline(always)]
    fn to_word(scale: S) -> u32 {
        scale.to_word()
    }
}

/// [`ZeroPointsA`], or `()` for none.
pub trait OptionalZeroPoints: 'static {
    const EXIST: bool;
    /// A block's scale, paired with its zero point if there is one.
    type With<S: Copy, C: Code>: Copy;
    fn join<S: Copy, C: Code>(scale: S, zero_point: C) -> Self::With<S, C>;
    fn split<S: Copy, C: Code>(both: Self::With<S, C>) -> (S, C);
}

impl OptionalZeroPoints for () {
    const EXIST: bool = false;
    type With<S: Copy, C: Code> = S;

    #[inline(always)]
    fn join<S: Copy, C: Code>(scale: S, _: C) -> S {
        scale
    }

    #[inline(always)]
    fn split<S: Copy, C: Code>(scale: S) -> (S, C) {
        (scale, C::from_bits(0))
    }
}

impl OptionalZeroPoints for ZeroPointsA {
    const EXIST: bool = true;
    type With<S: Copy, C: Code> = (S, C);

    #[inline(always)]
    fn join<S: Copy, C: Code>(scale: S, zero_point: C) -> (S, C) {
        (scale, zero_point)
    }

    #[inline(always)]
    fn split<S: Copy, C: Code>(both: (S, C)) -> (S, C) {
        both
    }
}

#[cfg(test)]
mod tests {
    use super::e8m0;

    #[test]
    fn every_byte_is_a_power_of_two_except_the_last() {
        let powers = core::iter::successors(Some(f32::MIN_POSITIVE / 2.0), |power| Some(2.0 * power));
        assert!((0..255).map(|bits| e8m0::from_bits(bits).to_f32()).eq(powers.take(255)));
        assert!(e8m0::from_bits(255).to_f32().is_nan());
    }
}
