//! The XOR swizzle that spreads the rows or columns of a tile over the banks of shared memory.

use crate::refusal;

/// A permutation of offsets that avoids bank conflicts. The `bits` bits that start at bit `base + shift` are XORed into
/// the `bits` bits that start at bit `base`.
///
/// Offsets count elements, not bytes, so the 128-byte swizzle of 2-byte elements is `Swizzle::new(3, 3, 3)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Swizzle {
    pub(crate) bits: u32,
    pub(crate) base: u32,
    pub(crate) shift: u32,
}

impl Swizzle {
    /// Leaves every offset where it is.
    pub const NONE: Self = Self { bits: 0, base: 0, shift: 0 };

    /// Makes a swizzle. If `bits` is zero, it changes no offset.
    ///
    /// # Panics
    /// If `shift < bits`, or if the three arguments add up to more than 20.
    #[track_caller]
    pub const fn new(bits: u32, base: u32, shift: u32) -> Self {
        if shift < bits || bits.saturating_add(base).saturating_add(shift) > 20 {
            refusal!(
                Invalid,
                "Swizzle::new({}, {}, {}) is not valid: use a shift of at least `bits`, and a sum of at most 20",
                bits as usize,
                base as usize,
                shift as usize
            )
            .panic();
        }
        if bits == 0 { Self::NONE } else { Self { bits, base, shift } }
    }

    /// The swizzled `offset`.
    #[inline]
    #[doc(hidden)]
    pub const fn apply(self, offset: usize) -> usize {
        offset ^ (offset >> self.shift & self.mask() as usize)
    }

    #[inline]
    pub(crate) const fn mask(self) -> u32 {
        ((1 << self.bits) - 1) << self.base
    }

    /// The pattern repeats after this many elements.
    #[inline]
    pub(crate) const fn period(self) -> usize {
        1 << (self.base + self.shift + self.bits)
    }

    /// The swizzle moves an element only within an aligned block of this many elements.
    #[inline]
    pub(crate) const fn reach(self) -> usize {
        1 << (self.base + self.bits)
    }
}

/// The arguments of [`Swizzle::new`].
#[doc(hidden)]
impl Swizzle {
    pub const fn bits(self) -> u32 {
        self.bits
    }

    pub const fn base(self) -> u32 {
        self.base
    }

    pub const fn shift(self) -> u32 {
        self.shift
    }
}
