//! Words that are read and written as any element type. With constant indices, each word becomes a register.

use dx_core::Element;

/// `WORDS` words of four bytes.
#[derive(Clone, Copy, Debug)]
#[repr(C, align(16))]
pub struct RegisterArray<const WORDS: usize>(pub [u32; WORDS]);

/// The 16 bytes of the widest load or store.
pub type Vector = RegisterArray<4>;

/// As many registers as a thread can have. Those that are never touched cost nothing.
pub type Registers = RegisterArray<256>;

impl<const WORDS: usize> RegisterArray<WORDS> {
    /// All zero.
    pub const ZERO: Self = Self([0; WORDS]);

    /// The `index`th `T`.
    #[inline(always)]
    pub fn get<T: Element>(&self, index: u32) -> T {
        assert!((index as usize) < 4 * WORDS / size_of::<T>());
        // SAFETY: the index is checked, the array is aligned to 16 bytes, and any bit pattern is a valid element.
        unsafe { self.0.as_ptr().cast::<T>().add(index as usize).read() }
    }

    /// Replaces the `index`th `T`.
    #[inline(always)]
    pub fn set<T: Element>(&mut self, index: u32, value: T) {
        assert!((index as usize) < 4 * WORDS / size_of::<T>());
        // SAFETY: the index is checked, the array is aligned to 16 bytes, and no element type has padding bytes.
        unsafe { self.0.as_mut_ptr().cast::<T>().add(index as usize).write(value) }
    }
}

impl Vector {
    /// A vector whose first element is `value`, and whose other bytes are zero.
    #[inline(always)]
    pub fn of<T: Element>(value: T) -> Self {
        let mut vector = Self::ZERO;
        vector.set(0, value);
        vector
    }

    /// The vector whose bytes are those of `bits`, the lowest first.
    #[inline(always)]
    pub fn from_bits(bits: u128) -> Self {
        Self([bits as u32, (bits >> 32) as u32, (bits >> 64) as u32, (bits >> 96) as u32])
    }

    /// The reverse of [`Self::from_bits`].
    #[inline(always)]
    pub fn to_bits(self) -> u128 {
        u128::from(self.get::<u64>(0)) | u128::from(self.get::<u64>(1)) << 64
    }
}

/// The bits of `value` as a `To`, truncated or zero-extended. For generic code that has matched on the type.
#[inline(always)]
pub fn reinterpret<From: Element, To: Element>(value: From) -> To {
    Vector::of(value).get(0)
}
