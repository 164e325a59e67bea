//! Functions of `f32` and `f64` that `core` lacks, and arithmetic over a [`Field`]. Except for [`rough_tanh`], the real
//! functions are accurate to 4 units in the last place.

use crate::arch::{self, exp2_approx, fma_f32, reciprocal_approx};
pub use crate::numeric::field::{Field, conjugate, divide, magnitude, multiply_add, multiply_subtract, real_part};
use core::f32::consts::{LN_2, LOG2_E};
use core::hint::select_unpredictable;

macro_rules! functions {
    ($($(#[$doc:meta])* $name:ident($($arg:ident),*) = $single:expr, $double:expr;)*) => {
        /// A type that the real functions of this module accept: `f32` or `f64`.
        pub trait Float: dx_core::Element {
            $(#[doc(hidden)] fn $name($($arg: Self),*) -> Self;)*
        }

        impl Float for f32 {
            $(#[inline(always)] fn $name($($arg: Self),*) -> Self { $single($($arg),*) })*
        }

        impl Float for f64 {
            $(#[inline(always)] fn $name($($arg: Self),*) -> Self { $double($($arg),*) })*
        }

        $(
            $(#[$doc])*
            #[inline(always)]
            pub fn $name<T: Float>($($arg: T),*) -> T {
                T::$name($($arg),*)
            }
        )*
    };
}

functions! {
    /// Returns `a * b + c`, rounded once. rustc never fuses a multiplication and an addition by itself.
    fma(a, b, c) = fma_f32, arch::fma_f64;
    /// The square root, correctly rounded.
    sqrt(x) = arch::sqrt_f32, arch::sqrt_f64;
    /// The reciprocal of the square root.
    rsqrt(x) = arch::rsqrt_f32, rsqrt_f64;
    /// `e` to the power `x`. An `f32` result below 2^-126 is zero.
    exp(x) = exp_f32, libm::exp;
    /// 2 to the power `x`, which for `f32` is one instruction. An `f32` result below 2^-126 is zero.
    exp2(x) = exp2_approx, libm::exp2;
    /// The natural logarithm.
    ln(x) = libm::logf, libm::log;
    /// The error function.
    erf(x) = erf_f32, libm::erf;
    /// The hyperbolic tangent.
    tanh(x) = tanh_f32, libm::tanh;
}

/// The hyperbolic tangent in one instruction, to about the precision of an `f16`.
#[inline(always)]
pub fn rough_tanh(x: f32) -> f32 {
    arch::tanh_approx(x)
}

/// The constant term comes first. The callers' coefficients are minimax fits on the ranges where they are used.
#[inline(always)]
fn polynomial<const TERMS: usize>(x: f32, coefficients: [f32; TERMS]) -> f32 {
    (0..TERMS - 1).rev().fold(coefficients[TERMS - 1], |sum, term| fma_f32(sum, x, coefficients[term]))
}

#[inline(always)]
fn rsqrt_f64(x: f64) -> f64 {
    1.0 / arch::sqrt_f64(x)
}

#[inline(always)]
fn exp_f32(x: f32) -> f32 {
    const LOG2_E_REST: f32 = 1.925963e-8;
    // The rounding error of the exponent is put back as a first-order correction.
    let exponent = x * LOG2_E;
    let lost = fma_f32(x, LOG2_E_REST, fma_f32(x, LOG2_E, -exponent));
    let power = exp2_approx(exponent);
    select_unpredictable(exponent.abs() < 128.0, fma_f32(power, lost * LN_2, power), power)
}

#[inline(always)]
fn erf_f32(x: f32) -> f32 {
    const OVER_X_LESS_ONE: [f32; 7] =
        [0.12837917, -0.37612626, 0.112835854, -0.026853811, 0.005188325, -0.00080101687, 7.8537734e-5];
    const LOG2_ERFC: [f32; 7] =
        [-0.00051024463, -1.6259754, -0.9207646, -0.14865184, 0.03145858, -0.004240994, 0.00026773033];
    let near = fma_f32(polynomial(x * x, OVER_X_LESS_ONE), x, x);
    let far = 1.0 - exp2_approx(polynomial(x.abs().min(4.0), LOG2_ERFC));
    select_unpredictable(x.abs() >= 1.0, far.copysign(x), near)
}

#[inline(always)]
fn tanh_f32(x: f32) -> f32 {
    const REST_OVER_CUBE: [f32; 5] = [-0.33333284, 0.13331491, -0.053743478, 0.020650523, -0.0057169683];
    let near = fma_f32(polynomial(x * x, REST_OVER_CUBE) * (x * x), x, x);
    let far = fma_f32(-2.0, reciprocal_approx(exp2_approx(x.abs() * (2.0 * LOG2_E)) + 1.0), 1.0);
    select_unpredictable(x.abs() >= 0.625, far, near).copysign(x)
}
