//! Fast division by a divisor that is prepared in advance.

/// A precomputed divisor, which divides numbers below 2^31 by a multiplication and a shift. A GPU has no instruction
/// for integer division, so `/` by a variable takes about twenty instructions.
///
/// Make it on the host, and pass it to a kernel as a [`Parameter`](crate::Parameter).
///
/// ```
/// assert_eq!(dx::Divisor::new(7).div_rem(100), (14, 2));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Divisor {
    value: u32,
    factor: u32,
    shift: u32,
}

impl Divisor {
    /// Prepares division by `value`, which must be from 1 to 2^31. Any other value gives wrong quotients.
    #[inline]
    pub const fn new(value: u32) -> Self {
        let shift = 31 + (32 - value.saturating_sub(1).leading_zeros()) % 32;
        Self { value, factor: (1u64 << shift).div_ceil(if value == 0 { 1 } else { value as u64 }) as u32, shift }
    }

    /// Returns the value of the divisor.
    #[inline]
    pub const fn get(self) -> u32 {
        self.value
    }

    /// Returns the quotient and the remainder of `number`. They may be wrong if `number` is 2^31 or more.
    #[inline]
    #[allow(unsafe_code)]
    pub fn div_rem(self, number: u32) -> (u32, u32) {
        // SAFETY: `new` makes the shift at most 62.
        // `>>` would mask the shift, and LLVM would keep each masked shift in a register.
        let quotient = unsafe { (u64::from(number) * u64::from(self.factor)).unchecked_shr(self.shift) } as u32;
        (quotient, number.wrapping_sub(quotient.wrapping_mul(self.value)))
    }
}

#[test]
fn it_divides_as_the_hardware_would() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..100_000 {
        let value = (random.u32(..=1 << 31) >> random.u32(..32)).max(1);
        let last_multiple = i32::MAX as u32 / value * value;
        for number in [random.u32(..1 << 31), last_multiple, last_multiple.saturating_sub(1), i32::MAX as u32] {
            assert_eq!(Divisor::new(value).div_rem(number), (number / value, number % value));
        }
    }
}
