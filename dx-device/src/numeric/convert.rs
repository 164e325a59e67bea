//! Conversions and arithmetic for all element types.

use crate::arch;
use crate::arch::registers::{RegisterArray, Vector, reinterpret};
use dx_core::{Complex, Element, Scalar, bf16, tf32};

/// Converts between element types, with the GPU's own instructions where it has them.
///
/// Floats round to nearest, ties to even (`tf32`: ties away from zero), and fp8 saturates to its largest finite value.
/// Integers convert as with `as`. Converting a complex number to a real type is a compile error.
///
/// ```
/// # use {dx_core::*, dx_device::convert};
/// assert_eq!(convert::<f32, f16>(0.1).to_f32(), 0.099975586);
/// assert_eq!(convert::<f64, Complex<f32>>(2.0), Complex::new(2.0, 0.0));
/// ```
#[inline]
pub fn convert<From: Element, To: Element>(value: From) -> To {
    const { assert!(To::TYPE.complex || !From::TYPE.complex, "a complex number does not convert to a real: take its `re`") };
    cast(value)
}

/// Like [`convert`], but drops an imaginary part, so that it also compiles in generic branches that never run.
#[inline]
pub(crate) fn cast<From: Element, To: Element>(value: From) -> To {
    if const { From::TYPE.is(To::TYPE) } {
        return reinterpret(value);
    }
    let (parts, mut result) = (Vector::of(value), Vector::ZERO);
    result.set(0, cast_real::<From::Real, To::Real>(parts.get(0)));
    if const { From::TYPE.complex && To::TYPE.complex } {
        result.set(1, cast_real::<From::Real, To::Real>(parts.get(1)));
    }
    result.get(0)
}

#[inline]
fn cast_real<From: Element, To: Element>(value: From) -> To {
    if const { From::TYPE.is(To::TYPE) } {
        reinterpret(value)
    } else if const { From::TYPE.scalar.is(Scalar::U64) } {
        let value: u64 = reinterpret(value);
        match const { To::TYPE.scalar } {
            _ if const { To::TYPE.scalar.is_integer() } => reinterpret(value),
            Scalar::F32 => reinterpret(value as f32),
            Scalar::F64 => reinterpret(value as f64),
            _ => from_f64(rounded_to_odd(value)),
        }
    } else if const { From::TYPE.scalar.is_integer() } {
        let value = to_i64(value);
        match const { To::TYPE.scalar } {
            _ if const { To::TYPE.scalar.is_integer() } => reinterpret(value),
            Scalar::F32 => reinterpret(value as f32),
            Scalar::F64 => reinterpret(value as f64),
            _ if size_of::<From>() <= 2 => from_f32(value as f32),
            _ if size_of::<From>() <= 4 => from_f64(value as f64),
            _ => from_f64(rounded_to_odd(value.unsigned_abs()).copysign(value as f64)),
        }
    } else if const { From::TYPE.scalar.is(Scalar::F64) } {
        from_f64(reinterpret(value))
    } else {
        from_f32(to_f32(value))
    }
}

/// An `f64` that rounds to a narrow float just as `value` would. A sticky bit records the bits that do not fit.
#[inline]
fn rounded_to_odd(value: u64) -> f64 {
    const LOW_BITS: u64 = (1 << 11) - 1;
    let is_exact = value < 1 << 53 || value & LOW_BITS == 0;
    (if is_exact { value } else { value & !LOW_BITS | 1 << 11 }) as f64
}

#[inline]
fn to_i64<T: Element>(value: T) -> i64 {
    match const { T::TYPE.scalar } {
        Scalar::I8 => reinterpret::<T, i8>(value).into(),
        Scalar::I16 => reinterpret::<T, i16>(value).into(),
        Scalar::I32 => reinterpret::<T, i32>(value).into(),
        // For the unsigned types, `reinterpret` zero-extends.
        _ => reinterpret(value),
    }
}

#[inline]
fn to_f32<T: Element>(value: T) -> f32 {
    match const { T::TYPE.scalar } {
        Scalar::E4M3 => arch::e4m3_to_f32(reinterpret(value)),
        Scalar::E5M2 => arch::e5m2_to_f32(reinterpret(value)),
        Scalar::F16 => arch::f16_to_f32(reinterpret(value)),
        Scalar::BF16 => f32::from_bits(u32::from(reinterpret::<T, bf16>(value).to_bits()) << 16),
        _ => reinterpret(value),
    }
}

macro_rules! to_integer {
    ($T:ident, $value:expr) => {
        match const { $T::TYPE.scalar } {
            Scalar::I8 => reinterpret($value as i8),
            Scalar::U8 => reinterpret($value as u8),
            Scalar::I16 => reinterpret($value as i16),
            Scalar::U16 => reinterpret($value as u16),
            Scalar::I32 => reinterpret($value as i32),
            Scalar::U32 => reinterpret($value as u32),
            Scalar::I64 => reinterpret($value as i64),
            _ => reinterpret($value as u64),
        }
    };
}

#[inline]
fn from_f32<T: Element>(value: f32) -> T {
    if const { T::TYPE.scalar.is_integer() } {
        return to_integer!(T, value);
    }
    match const { T::TYPE.scalar } {
        Scalar::E4M3 => reinterpret(arch::f32_to_e4m3(value)),
        Scalar::E5M2 => reinterpret(arch::f32_to_e5m2(value)),
        Scalar::F16 => reinterpret(arch::f32_to_f16(value)),
        Scalar::BF16 => reinterpret(arch::f32_to_bf16(value)),
        Scalar::TF32 => reinterpret(tf32::from_f32(value)),
        Scalar::F64 => reinterpret(f64::from(value)),
        _ => reinterpret(value),
    }
}

#[inline]
fn from_f64<T: Element>(value: f64) -> T {
    if const { T::TYPE.scalar.is_integer() } {
        return to_integer!(T, value);
    }
    let nearest = value as f32;
    match const { T::TYPE.scalar } {
        Scalar::F64 => reinterpret(value),
        Scalar::F32 => reinterpret(nearest),
        _ if f64::from(nearest) == value || value.is_nan() => from_f32(nearest),
        // Round to odd, so that the second rounding gives what a single rounding of the f64 would.
        _ => from_f32(f32::from_bits((nearest.to_bits() - u32::from(f64::from(nearest).abs() > value.abs())) | 1)),
    }
}

/// Converts `count` `values` into the first `To`s of `registers`, two at a time if there is an instruction for that.
#[inline]
pub(crate) fn pack<From: Element, To: Element, const WORDS: usize>(
    registers: &mut RegisterArray<WORDS>,
    count: u32,
    values: impl Fn(u32) -> From,
) {
    let in_pairs = const {
        From::TYPE.is(f32::TYPE) && matches!(To::TYPE.scalar, Scalar::F16 | Scalar::BF16) && !To::TYPE.complex
    };
    let pairs = if in_pairs { count / 2 } else { 0 };
    for pair in 0..pairs {
        let (low, high) = (reinterpret(values(2 * pair)), reinterpret(values(2 * pair + 1)));
        let is_f16 = const { To::TYPE.scalar.is(Scalar::F16) };
        registers.set(pair, if is_f16 { arch::pack_f16(low, high) } else { arch::pack_bf16(low, high) });
    }
    for index in 2 * pairs..count {
        registers.set::<To>(index, convert(values(index)));
    }
}

/// A type in which arithmetic is done. Narrower elements are converted to one of these first. Integers wrap.
pub(crate) trait Working: Element {
    /// `a b + self`.
    fn plus_product(self, a: Self, b: Self) -> Self;
    fn times(self, other: Self) -> Self;
    fn plus(self, other: Self) -> Self;
}

macro_rules! working {
    ($($float:ident $fma:ident $integer:ident;)*) => {$(
        impl Working for $float {
            #[inline]
            fn plus(self, other: Self) -> Self {
                self + other
            }

            #[inline]
            fn plus_product(self, a: Self, b: Self) -> Self {
                arch::$fma(a, b, self)
            }

            #[inline]
            fn times(self, other: Self) -> Self {
                self * other
            }
        }

        impl Working for Complex<$float> {
            #[inline]
            fn plus(self, other: Self) -> Self {
                Self::new(self.re + other.re, self.im + other.im)
            }

            #[inline]
            fn plus_product(self, a: Self, b: Self) -> Self {
                // This order halves the number of register bank conflicts in ptxas's code.
                let (re, im) = (self.re.plus_product(a.re, b.re), self.im.plus_product(a.im, b.re));
                Self::new(re.plus_product(-a.im, b.im), im.plus_product(a.re, b.im))
            }

            #[inline]
            fn times(self, other: Self) -> Self {
                let re = (self.re * other.re).plus_product(-self.im, other.im);
                Self::new(re, (self.re * other.im).plus_product(self.im, other.re))
            }
        }

        impl Working for $integer {
            #[inline]
            fn plus(self, other: Self) -> Self {
                self.wrapping_add(other)
            }

            #[inline]
            fn plus_product(self, a: Self, b: Self) -> Self {
                self.wrapping_add(a.wrapping_mul(b))
            }

            #[inline]
            fn times(self, other: Self) -> Self {
                self.wrapping_mul(other)
            }
        }
    )*};
}

working! {
    f32 fma_f32 i32;
    f64 fma_f64 i64;
}

/// Evaluates `$body` with `$W` as the [`Working`] type that the constant `$type` names.
macro_rules! with_working_type {
    ($type:expr, $W:ident => $body:expr) => {
        with_working_type!($type, $W => $body; f32, f64, i32, i64, dx_core::Complex<f32>; dx_core::Complex<f64>)
    };
    ($type:expr, $W:ident => $body:expr; $($choice:ty),*; $last:ty) => {
        $(if const { $type.is(<$choice as dx_core::Element>::TYPE) } {
            type $W = $choice;
            $body
        } else)* {
            type $W = $last;
            $body
        }
    };
}
pub(crate) use with_working_type;

/// `alpha x`, plus `beta y` if there is a `y`, rounded once to `T`.
#[inline]
pub(crate) fn scale_and_add<T: Element>(alpha: T, x: T, beta: T, y: Option<T>) -> T {
    with_working_type!(T::TYPE.working_with(T::TYPE), W => {
        let scaled = cast::<T, W>(alpha).times(cast(x));
        cast(y.map_or(scaled, |y| scaled.plus_product(cast(beta), cast(y))))
    })
}

/// `sum + x y`.
#[inline]
pub(crate) fn plus_product<T: Element>(sum: T, x: T, y: T) -> T {
    with_working_type!(T::TYPE.working_with(T::TYPE), W => cast(cast::<T, W>(sum).plus_product(cast(x), cast(y))))
}

#[inline]
pub(crate) fn add<T: Element>(x: T, y: T) -> T {
    with_working_type!(T::TYPE.working_with(T::TYPE), W => cast(cast::<T, W>(x).plus(cast(y))))
}

#[inline]
pub(crate) fn is_zero<T: Element>(value: T) -> bool {
    with_working_type!(T::TYPE.working_with(T::TYPE), W => cast::<T, W>(value) == <W as Element>::ZERO)
}

/// A real number is its own conjugate.
#[inline]
pub(crate) fn conjugate<T: Element>(value: T) -> T {
    let mut parts = Vector::of(value);
    if const { T::TYPE.complex } {
        parts.set(1, negate::<T::Real>(parts.get(1)));
    }
    parts.get(0)
}

/// Only for the real types of complex numbers: f64, f32 and f16.
#[inline]
fn negate<T: Element>(value: T) -> T {
    match const { T::TYPE.scalar } {
        Scalar::F64 => reinterpret(-reinterpret::<T, f64>(value)),
        Scalar::F32 => reinterpret(-reinterpret::<T, f32>(value)),
        _ => reinterpret(reinterpret::<T, u16>(value) ^ 0x8000),
    }
}
