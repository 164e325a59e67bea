//! The types that matrices hold.

use crate::packing::Packing;
use crate::sealed::Sealed;
use core::fmt;

pub use float8::{F8E4M3 as e4m3, F8E5M2 as e5m2};
pub use half::{bf16, f16};
pub use num_complex::Complex;

/// TensorFloat-32: the range of an `f32` with 10 bits of fraction, stored in four bytes.
#[allow(non_camel_case_types)]
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
#[repr(transparent)]
pub struct tf32(f32);

impl tf32 {
    /// Converts an `f32`. It rounds to nearest, with ties away from zero, as the GPU's `cvt.rna` does.
    #[inline]
    pub const fn from_f32(value: f32) -> Self {
        // A NaN must keep one of the upper 10 bits of its fraction, or it would become an infinity.
        let bits = if value.is_nan() { f32::NAN.to_bits() } else { value.to_bits() + 0x1000 };
        Self(f32::from_bits(bits & !0x1fff))
    }

    /// Converts to `f32`, exactly.
    #[inline]
    pub const fn to_f32(self) -> f32 {
        self.0
    }
}

/// A type that matrices can hold. Every bit pattern of such a type is a valid value.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an element type: use a float, an integer of 8 to 64 bits, or a `Complex` of f16, f32 or f64"
)]
pub trait Element: Sealed + Copy + PartialEq + fmt::Debug + Send + Sync + 'static {
    /// This type as a value.
    const TYPE: ElementType;
    /// Zero.
    const ZERO: Self;
    /// The format, if this type is a `PackedWord`.
    #[doc(hidden)]
    const PACKING: Option<Packing> = None;
    /// The type of the real and imaginary parts of a complex type. For a real type, it is the type itself.
    type Real: Element;
}

macro_rules! scalars {
    ($($variant:ident $type:ident $zero:expr;)*) => {
        /// A real element type as a value.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Scalar {
            $(#[doc = concat!("`", stringify!($type), "`")] $variant,)*
        }

        impl Scalar {
            /// Every scalar type.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The name of the Rust type.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => stringify!($type),)* }
            }

            /// The size in bytes.
            #[inline]
            pub const fn size(self) -> usize {
                match self { $(Self::$variant => size_of::<$type>(),)* }
            }
        }

        $(
            impl Sealed for $type {}

            impl Element for $type {
                const TYPE: ElementType = ElementType::real(Scalar::$variant);
                const ZERO: Self = $zero;
                type Real = Self;
            }
        )*
    };
}

scalars! {
    E4M3 e4m3 e4m3::from_bits(0);
    E5M2 e5m2 e5m2::from_bits(0);
    F16 f16 f16::ZERO;
    BF16 bf16 bf16::ZERO;
    TF32 tf32 tf32(0.0);
    F32 f32 0.0;
    F64 f64 0.0;
    I8 i8 0;
    U8 u8 0;
    I16 i16 0;
    U16 u16 0;
    I32 i32 0;
    U32 u32 0;
    I64 i64 0;
    U64 u64 0;
}

macro_rules! complex {
    ($($real:ident)*) => {$(
        impl Sealed for Complex<$real> {}

        impl Element for Complex<$real> {
            const TYPE: ElementType = ElementType::complex(<$real>::TYPE.scalar);
            const ZERO: Self = Complex::new(<$real as Element>::ZERO, <$real as Element>::ZERO);
            type Real = $real;
        }
    )*};
}

complex!(f16 f32 f64);

impl Scalar {
    /// Whether this is an integer type.
    #[inline]
    pub const fn is_integer(self) -> bool {
        self as u8 >= Self::I8 as u8
    }

    #[doc(hidden)]
    #[inline]
    pub const fn is(self, other: Self) -> bool {
        self as u8 == other as u8
    }
}

/// An element type as a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ElementType {
    /// The real type, or the type of each part of a complex number.
    pub scalar: Scalar,
    /// Whether it has a real and an imaginary part.
    pub complex: bool,
}

impl ElementType {
    /// Returns the real element type `scalar`.
    pub const fn real(scalar: Scalar) -> Self {
        Self { scalar, complex: false }
    }

    /// Returns the complex element type whose parts are of the type `scalar`.
    pub const fn complex(scalar: Scalar) -> Self {
        Self { scalar, complex: true }
    }

    /// The size in bytes, which is also the alignment in device memory.
    #[inline]
    pub const fn size(self) -> usize {
        self.scalar.size() * self.parts()
    }

    #[doc(hidden)]
    #[inline]
    pub const fn parts(self) -> usize {
        1 + self.complex as usize
    }

    #[doc(hidden)]
    #[inline]
    pub const fn is(self, other: Self) -> bool {
        self.scalar.is(other.scalar) && self.complex == other.complex
    }

    /// The type in which to compute with values of both types. The GPU has native arithmetic for it.
    #[doc(hidden)]
    pub const fn working_with(self, other: Self) -> Self {
        const fn needs_f64(scalar: Scalar) -> bool {
            scalar.size() == 8 || (scalar.is_integer() && scalar.size() == 4)
        }
        let (first, second) = (self.scalar, other.scalar);
        let scalar = match first.is_integer() && second.is_integer() {
            true if first.size() == 8 || second.size() == 8 => Scalar::I64,
            true => Scalar::I32,
            false if needs_f64(first) || needs_f64(second) => Scalar::F64,
            false => Scalar::F32,
        };
        Self { scalar, complex: self.complex || other.complex }
    }

    /// The name of the Rust type.
    pub const fn name(self) -> &'static str {
        match self.scalar {
            _ if !self.complex => self.scalar.name(),
            Scalar::F16 => "Complex<f16>",
            Scalar::F32 => "Complex<f32>",
            Scalar::F64 => "Complex<f64>",
            _ => "Complex<_>",
        }
    }
}

impl fmt::Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}
