//! Arithmetic that `core` lacks.

#[cfg(target_os = "cuda")]
use super::asm;

macro_rules! exact {
    ($($name:ident = $float:ident::$method:ident($($arg:ident),*), $intrinsic:literal;)*) => {$(
        #[inline(always)]
        pub fn $name($($arg: $float),*) -> $float {
            intrinsics! {
                #[link_name = $intrinsic]
                fn $method($($arg: $float),*) -> $float;
            }
            #[cfg(target_os = "cuda")]
            unsafe {
                $method($($arg),*)
            }
            #[cfg(not(target_os = "cuda"))]
            $float::$method($($arg),*)
        }
    )*};
}

exact! {
    fma_f32 = f32::mul_add(a, b, c), "llvm.fma.f32";
    fma_f64 = f64::mul_add(a, b, c), "llvm.fma.f64";
    sqrt_f32 = f32::sqrt(x), "llvm.sqrt.f32";
    sqrt_f64 = f64::sqrt(x), "llvm.sqrt.f64";
}

macro_rules! approximate {
    ($($(#[$doc:meta])* $name:ident = $instruction:literal, $twin:expr;)*) => {$(
        $(#[$doc])*
        #[inline(always)]
        pub fn $name(x: f32) -> f32 {
            #[cfg(target_os = "cuda")]
            unsafe {
                let result;
                asm!(concat!($instruction, " {}, {};"), out(reg32) result, in(reg32) x, options(pure, nomem, nostack));
                result
            }
            #[cfg(not(target_os = "cuda"))]
            {
                let flush = |x: f32| if x.is_subnormal() && $instruction.contains(".ftz") { 0f32.copysign(x) } else { x };
                flush($twin(flush(x)))
            }
        }
    )*};
}

approximate! {
    /// Within 2 units in the last place. Subnormal numbers count as zero.
    exp2_approx = "ex2.approx.ftz.f32", f32::exp2;
    /// The relative error is at most 2^-11.
    tanh_approx = "tanh.approx.f32", f32::tanh;
    /// Within 1 unit in the last place. Subnormal numbers count as zero.
    reciprocal_approx = "rcp.approx.ftz.f32", f32::recip;
    /// The relative error is at most 2^-22. Subnormal numbers count as zero.
    rsqrt_approx = "rsqrt.approx.ftz.f32", |x: f32| x.sqrt().recip();
    /// Within 2 units in the last place, for subnormal numbers too.
    rsqrt_f32 = "rsqrt.approx.f32", |x: f32| x.sqrt().recip();
}

macro_rules! of_high_words {
    ($($name:ident = $instruction:literal, $twin:expr;)*) => {$(
        /// Uses only the upper 32 bits of `x`, and computes only the upper 32 bits of the result, so the relative error
        /// is up to 2^-19. Subnormal numbers count as zero.
        #[inline(always)]
        pub fn $name(x: f64) -> f64 {
            #[cfg(target_os = "cuda")]
            unsafe {
                let result;
                asm!(concat!($instruction, " {}, {};"), out(reg64) result, in(reg64) x, options(pure, nomem, nostack));
                result
            }
            #[cfg(not(target_os = "cuda"))]
            {
                let flush = |x: f64| if x.is_subnormal() { 0f64.copysign(x) } else { x };
                let cut = |x: f64| f64::from_bits(flush(x).to_bits() >> 32 << 32);
                if x.is_nan() { x } else { cut($twin(cut(x))) }
            }
        }
    )*};
}

of_high_words! {
    reciprocal_approx_f64 = "rcp.approx.ftz.f64", f64::recip;
    rsqrt_approx_f64 = "rsqrt.approx.ftz.f64", |x: f64| x.sqrt().recip();
}
