//! Two 16-bit floats in one register, with the GPU's arithmetic on both at once.

use super::convert::convert;
use crate::arch::{self, registers::Vector};
use core::fmt;
use core::marker::PhantomData;
use core::ops::{Add, Mul, Neg, Sub};
use dx_core::{Element, bf16, f16};

/// An element type of a [`Pair`]: `f16` or `bf16`.
pub trait PairElement: Element {
    #[doc(hidden)]
    const ONE_BITS: u16;
    #[doc(hidden)]
    fn fma(a: u32, b: u32, c: u32) -> u32;
    #[doc(hidden)]
    fn pack(low: f32, high: f32) -> u32;
}

macro_rules! elements {
    ($($T:ident $fma:ident $pack:ident;)*) => {$(
        impl PairElement for $T {
            const ONE_BITS: u16 = $T::ONE.to_bits();

            #[inline(always)]
            fn fma(a: u32, b: u32, c: u32) -> u32 {
                arch::$fma(a, b, c)
            }

            #[inline(always)]
            fn pack(low: f32, high: f32) -> u32 {
                arch::$pack(low, high)
            }
        }
    )*};
}

elements! {
    f16 fma_f16x2 pack_f16;
    bf16 fma_bf16x2 pack_bf16;
}

const SIGNS: u32 = 0x8000_8000;

/// Two `f16` or `bf16` in one word, like CUDA's `half2` and `nv_bfloat162`.
///
/// `+`, `-`, `*` and [`Self::mul_add`] each work on both halves in one instruction, and round once, to nearest. By
/// contrast, the operators of a single `f16` or `bf16` compute in software. On sm_75, `Pair<bf16>` does so too.
///
/// # Example
/// ```
/// use dx::prelude::*;
///
/// #[kernel(sm = 80, block = 2)]
/// fn square_plus_one(values: GlobalVectorMut<bf16>) {
///     let pair = Pair::new(values.get_run(thread::rank()));
///     values.set_run(thread::rank(), pair.mul_add(pair, Pair::splat(bf16::ONE)).to_array());
/// }
///
/// let device = Device::cpu();
/// let mut values = device.upload(&[1.0, 2.0, 3.0, 4.0].map(bf16::from_f32))?;
/// square_plus_one::launch(&device, 1, (&mut values,))?;
/// assert_eq!(values.to_vec()?, [2.0, 5.0, 10.0, 17.0].map(bf16::from_f32));
/// # Ok::<(), dx::Error>(())
/// ```
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Pair<T>(u32, PhantomData<T>);

impl<T: PairElement> Pair<T> {
    const ONES: Self = Self::from_bits(T::ONE_BITS as u32 * 0x1_0001);

    /// Packs two elements. The first becomes the low half of the word.
    #[inline(always)]
    pub fn new([low, high]: [T; 2]) -> Self {
        let mut word = Vector::of(low);
        word.set(1, high);
        Self::from_bits(word.get(0))
    }

    /// Returns a pair with `value` in both halves.
    #[inline(always)]
    pub fn splat(value: T) -> Self {
        Self::new([value; 2])
    }

    /// Rounds both values to nearest and packs them. From sm_80 on, that is one instruction.
    #[inline(always)]
    pub fn from_f32([low, high]: [f32; 2]) -> Self {
        Self::from_bits(T::pack(low, high))
    }

    /// Reinterprets a word as a pair.
    #[inline(always)]
    pub const fn from_bits(bits: u32) -> Self {
        Self(bits, PhantomData)
    }

    /// Returns the word that holds the pair.
    #[inline(always)]
    pub const fn to_bits(self) -> u32 {
        self.0
    }

    /// Returns both elements, with the low half of the word first.
    #[inline(always)]
    pub fn to_array(self) -> [T; 2] {
        let word = Vector::of(self.0);
        [word.get(0), word.get(1)]
    }

    /// Returns both elements as `f32`, with the low half of the word first.
    #[inline(always)]
    pub fn to_f32(self) -> [f32; 2] {
        self.to_array().map(convert)
    }

    /// `self * factor + term`, rounded once.
    #[must_use]
    #[inline(always)]
    pub fn mul_add(self, factor: Self, term: Self) -> Self {
        Self::from_bits(T::fma(self.0, factor.0, term.0))
    }
}

impl<T: PairElement> Neg for Pair<T> {
    type Output = Self;

    #[inline(always)]
    fn neg(self) -> Self {
        Self::from_bits(self.0 ^ SIGNS)
    }
}

impl<T: PairElement> Add for Pair<T> {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        self.mul_add(Self::ONES, other)
    }
}

impl<T: PairElement> Sub for Pair<T> {
    type Output = Self;

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        other.mul_add(-Self::ONES, self)
    }
}

impl<T: PairElement> Mul for Pair<T> {
    type Output = Self;

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        // Adding -0 keeps the sign of a product that is zero.
        self.mul_add(other, Self::from_bits(SIGNS))
    }
}

impl<T: PairElement> fmt::Debug for Pair<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.to_array().fmt(f)
    }
}
