//! Functions that a CPU gets from its C library or its compiler's runtime, and that a GPU lacks.
//!
//! The builder replaces `%` on floats, and casts between floats and 128-bit integers, with calls to these functions. So
//! they must not use those operations themselves. On the CPU only the tests call them.

/// LLVM calls this for comparisons of slices.
#[cfg(target_os = "cuda")]
#[unsafe(no_mangle)]
unsafe extern "C" fn memcmp(left: *const u8, right: *const u8, len: usize) -> i32 {
    // SAFETY: as in C, the caller passes two pointers to `len` bytes each.
    let difference = |at| unsafe { i32::from(left.add(at).read_volatile()) - i32::from(right.add(at).read()) };
    (0..len).map(difference).find(|&difference| difference != 0).unwrap_or(0)
}

macro_rules! builtins {
    ($float:ident $bits:ident: $rem:ident $from_unsigned:ident $from_signed:ident $to_unsigned:ident $to_signed:ident) => {
        /// `x % y`, which is always exact. It is a long division of the significands, several bits at a time.
        #[cfg_attr(target_os = "cuda", unsafe(export_name = concat!("dx_builtin_", stringify!($rem))))]
        pub fn $rem(x: $float, y: $float) -> $float {
            const FRACTION: u32 = $float::MANTISSA_DIGITS - 1;
            if x.abs() < y.abs() {
                return x;
            }
            let split = |value: $float| {
                let bits = u64::from(value.abs().to_bits());
                let exponent = (bits >> FRACTION).max(1) - 1;
                (bits - (exponent << FRACTION), exponent)
            };
            let ((dividend, high), (divisor, low)) = (split(x), split(y));
            if !x.is_finite() || y.is_nan() || divisor == 0 {
                return $float::NAN;
            }
            let (mut rest, mut shift) = (dividend, high - low);
            loop {
                let step = shift.min(u64::from(63 - FRACTION));
                (rest, shift) = ((rest << step) % divisor, shift - step);
                if shift == 0 {
                    break;
                }
            }
            let power = ((low + 1) << FRACTION) as $bits;
            let last_place = $float::from_bits(power + 1) - $float::from_bits(power);
            (rest as $float * last_place).copysign(x)
        }

        /// `x as f32` or `x as f64`. The top 64 bits round just as the whole number does, if their lowest is a sticky
        /// bit that stands for all the bits below.
        #[cfg_attr(target_os = "cuda", unsafe(export_name = concat!("dx_builtin_", stringify!($from_unsigned))))]
        pub fn $from_unsigned(x: u128) -> $float {
            let shift = 64 - ((x >> 64) as u64).leading_zeros();
            let top = (x >> shift) as u64 | u64::from(x.trailing_zeros() < shift);
            let exponent = $float::MAX_EXP as $bits - 1 + $bits::from(shift);
            top as $float * $float::from_bits(exponent << ($float::MANTISSA_DIGITS - 1))
        }

        #[cfg_attr(target_os = "cuda", unsafe(export_name = concat!("dx_builtin_", stringify!($from_signed))))]
        pub fn $from_signed(x: i128) -> $float {
            let magnitude = $from_unsigned(x.unsigned_abs());
            if x < 0 { -magnitude } else { magnitude }
        }

        /// `x as u128`, which saturates, and is 0 for a NaN. Splitting a float at 2^64 needs no rounding.
        #[cfg_attr(target_os = "cuda", unsafe(export_name = concat!("dx_builtin_", stringify!($to_unsigned))))]
        pub fn $to_unsigned(x: $float) -> u128 {
            const HALF: $float = (1u128 << 64) as $float;
            let high = (x / HALF) as u64;
            let low = if high == u64::MAX { high } else { (x - high as $float * HALF) as u64 };
            u128::from(high) << 64 | u128::from(low)
        }

        #[cfg_attr(target_os = "cuda", unsafe(export_name = concat!("dx_builtin_", stringify!($to_signed))))]
        pub fn $to_signed(x: $float) -> i128 {
            let magnitude = $to_unsigned(x.abs());
            if x < 0.0 { 0i128.saturating_sub_unsigned(magnitude) } else { 0i128.saturating_add_unsigned(magnitude) }
        }
    };
}

builtins!(f32 u32: rem_f32 u128_to_f32 i128_to_f32 f32_to_u128 f32_to_i128);
builtins!(f64 u64: rem_f64 u128_to_f64 i128_to_f64 f64_to_u128 f64_to_i128);
