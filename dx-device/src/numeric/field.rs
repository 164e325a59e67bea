//! Arithmetic over the four types in which systems are solved.

use super::convert::{self, Working};
use super::math::Float;
use crate::arch;
use crate::arch::registers::reinterpret;
use core::hint::select_unpredictable;
use dx_core::{Complex, Element};

/// An element type that the solvers accept: `f32`, `f64`, or a `Complex` of either.
#[diagnostic::on_unimplemented(message = "`{Self}` cannot be solved in: use f32, f64, Complex<f32> or Complex<f64>")]
pub trait Field: Element<Real: Float + PartialOrd> {
    /// The number one.
    const ONE: Self;
    #[doc(hidden)]
    fn negated(self) -> Self;
    #[doc(hidden)]
    fn magnitude(self) -> Self::Real;
    #[doc(hidden)]
    fn as_divisor(self) -> Divisor<Self>;
    #[doc(hidden)]
    fn divided(self, divisor: Divisor<Self>) -> Self;
    #[doc(hidden)]
    fn scaled(self, factor: Self::Real) -> Self;
    /// `sum + |self|^2`.
    #[doc(hidden)]
    fn plus_square(self, sum: Self::Real) -> Self::Real;
    /// `1 / value`. Neither `value` nor the result may be subnormal.
    #[doc(hidden)]
    fn reciprocal_of(value: Self::Real) -> Self::Real;
    /// The square root of a positive value, and its reciprocal.
    #[doc(hidden)]
    fn root_and_reciprocal(value: Self::Real) -> [Self::Real; 2];
    /// A faster `root_and_reciprocal`, for a finite value that is far from subnormal.
    #[doc(hidden)]
    fn moderate_root_and_reciprocal(value: Self::Real) -> [Self::Real; 2];
    /// The `scale` of a [`Divisor`], given the high word of the larger of the divisor's real and imaginary parts.
    #[doc(hidden)]
    fn scale_for(word: u32) -> u32;
}

/// Returns `c + a b`. Each real multiply-add in it is fused, and so rounds once.
#[inline(always)]
pub fn multiply_add<T: Field>(a: T, b: T, c: T) -> T {
    convert::plus_product(c, a, b)
}

/// Returns `c - a b`. Each real multiply-add in it is fused, and so rounds once.
#[inline(always)]
pub fn multiply_subtract<T: Field>(a: T, b: T, c: T) -> T {
    convert::plus_product(c, a.negated(), b)
}

/// Returns `x / y`, with no branch. The error is a few units in the last place of the quotient's modulus. If that
/// modulus is finite, nothing overflows, however large or small `y` is. Dividing by zero gives an infinity or NaN.
///
/// All the work except two multiplications depends only on `y`, so several divisions by the same value share it.
///
/// ```
/// # use {dx_core::Complex, dx_device::math::divide};
/// assert_eq!(divide(3.0 * 5e-324, 5e-324), 3.0);
/// assert_eq!(divide(Complex::new(0.0, 2f32.powi(127)), Complex::new(2f32.powi(126), 0.0)), Complex::new(0.0, 2.0));
/// ```
#[inline(always)]
pub fn divide<T: Field>(x: T, y: T) -> T {
    x.divided(y.as_divisor())
}

/// Returns `|re| + |im|`, the measure by which LAPACK chooses its pivots.
#[inline(always)]
pub fn magnitude<T: Field>(x: T) -> T::Real {
    x.magnitude()
}

/// Returns the complex conjugate. A real number is returned unchanged.
#[inline(always)]
pub fn conjugate<T: Field>(x: T) -> T {
    convert::conjugate(x)
}

/// Returns the real part. A real number is returned unchanged.
#[inline(always)]
pub fn real_part<T: Field>(x: T) -> T::Real {
    convert::cast(x)
}

/// The reciprocal of a divisor, kept as two factors because their product may overflow.
#[derive(Clone, Copy)]
pub struct Divisor<T> {
    /// The high word of a power of two that scales the divisor's larger part to between 1/4 and 1/2, where possible.
    pub(crate) scale: u32,
    /// The reciprocal of the scaled divisor.
    pub(crate) reciprocal: T,
}

/// The upper 32 bits of a real number, which hold its sign and exponent.
#[inline(always)]
pub(crate) fn high_word<T: Element>(value: T) -> u32 {
    (reinterpret::<T, u64>(value) >> (8 * size_of::<T>() - 32)) as u32
}

#[inline(always)]
pub(crate) fn from_high_word<T: Element>(word: u32) -> T {
    reinterpret(u64::from(word) << (8 * size_of::<T>() - 32))
}

macro_rules! fields {
    ($($real:ident: $scale_for:ident $reciprocal:ident $estimate:ident $rsqrt:ident;)*) => {$(
        #[inline(always)]
        fn $scale_for(re: $real, im: $real) -> u32 {
            let (mask, step) = (high_word($real::INFINITY), high_word($real::MIN_POSITIVE));
            let exponent = (high_word(re) & mask).max(high_word(im) & mask);
            mask - 3 * step - exponent.min(mask - 4 * step)
        }

        /// Neither `value` nor the result may be subnormal. One refinement step cubes the estimate's relative error.
        #[inline(always)]
        fn $reciprocal(value: $real) -> $real {
            let estimate = arch::$estimate(value);
            let error = (1.0 as $real).plus_product(-value, estimate);
            let refined = estimate.plus_product(estimate, error.plus_product(error, error));
            // For zero and infinity the refinement gives NaN, but the estimate is already exact.
            select_unpredictable(error.is_nan(), estimate, refined)
        }

        impl Field for $real {
            const ONE: Self = 1.0;

            #[inline(always)]
            fn negated(self) -> Self {
                -self
            }

            #[inline(always)]
            fn magnitude(self) -> Self {
                self.abs()
            }

            #[inline(always)]
            fn as_divisor(self) -> Divisor<Self> {
                let scale = $scale_for(self, 0.0);
                Divisor { scale, reciprocal: $reciprocal(self * from_high_word::<Self>(scale)) }
            }

            #[inline(always)]
            fn divided(self, divisor: Divisor<Self>) -> Self {
                self * from_high_word::<Self>(divisor.scale) * divisor.reciprocal
            }

            #[inline(always)]
            fn scaled(self, factor: Self) -> Self {
                self * factor
            }

            #[inline(always)]
            fn plus_square(self, sum: Self) -> Self {
                sum.plus_product(self, self)
            }

            #[inline(always)]
            fn reciprocal_of(value: Self) -> Self {
                $reciprocal(value)
            }

            #[inline(always)]
            fn root_and_reciprocal(value: Self) -> [Self; 2] {
                const LIFT: $real = (1_u64 << 32) as $real;
                let is_tiny = value < $real::MIN_POSITIVE * LIFT * LIFT;
                let lifted = select_unpredictable(is_tiny, value * (LIFT * LIFT), value);
                let [root, reciprocal] = Self::moderate_root_and_reciprocal(lifted);
                let unlifted = |result: $real, factor: $real, of_infinity: $real| {
                    let finite = select_unpredictable(is_tiny, result * factor, result);
                    select_unpredictable(value == $real::INFINITY, of_infinity, finite)
                };
                [unlifted(root, 1.0 / LIFT, value), unlifted(reciprocal, LIFT, 0.0)]
            }

            /// The reciprocal is computed first, as Cholesky's next step waits for it and not for the root.
            #[inline(always)]
            fn moderate_root_and_reciprocal(value: Self) -> [Self; 2] {
                let estimate = arch::$rsqrt(value);
                let error = (1.0 as $real).plus_product(-value * estimate, estimate);
                let reciprocal = estimate.plus_product(estimate * error, (0.5 as $real).plus_product(error, 0.375));
                let rough = value * reciprocal;
                [rough.plus_product(value.plus_product(-rough, rough), 0.5 * reciprocal), reciprocal]
            }

            #[inline(always)]
            fn scale_for(word: u32) -> u32 {
                $scale_for(from_high_word(word), 0.0)
            }
        }

        impl Field for Complex<$real> {
            const ONE: Self = Self::new(1.0, 0.0);

            #[inline(always)]
            fn negated(self) -> Self {
                -self
            }

            #[inline(always)]
            fn magnitude(self) -> $real {
                self.re.abs() + self.im.abs()
            }

            #[inline(always)]
            fn as_divisor(self) -> Divisor<Self> {
                let scale = $scale_for(self.re, self.im);
                let Self { re, im } = self.scale(from_high_word(scale));
                Divisor { scale, reciprocal: Self::new(re, -im).scale($reciprocal((re * re).plus_product(im, im))) }
            }

            #[inline(always)]
            fn divided(self, divisor: Divisor<Self>) -> Self {
                self.scale(from_high_word(divisor.scale)).times(divisor.reciprocal)
            }

            #[inline(always)]
            fn scaled(self, factor: $real) -> Self {
                self.scale(factor)
            }

            #[inline(always)]
            fn plus_square(self, sum: $real) -> $real {
                self.im.plus_square(self.re.plus_square(sum))
            }

            #[inline(always)]
            fn reciprocal_of(value: $real) -> $real {
                $reciprocal(value)
            }

            #[inline(always)]
            fn root_and_reciprocal(value: $real) -> [$real; 2] {
                $real::root_and_reciprocal(value)
            }

            #[inline(always)]
            fn moderate_root_and_reciprocal(value: $real) -> [$real; 2] {
                $real::moderate_root_and_reciprocal(value)
            }

            #[inline(always)]
            fn scale_for(word: u32) -> u32 {
                $real::scale_for(word)
            }
        }
    )*};
}

fields! {
    f32: scale_for_f32 reciprocal_f32 reciprocal_approx rsqrt_approx;
    f64: scale_for_f64 reciprocal_f64 reciprocal_approx_f64 rsqrt_approx_f64;
}
