//! How a tuple of operators becomes a description, for products and solvers alike.
//!
//! The operators' values are merged in an associated constant, and their types in generic associated types. A
//! `const fn` cannot call a trait's method, so a macro writes the merging for each kind of description.

use crate::element::Element;
use crate::quantized::scales::{OptionalScales, OptionalZeroPoints};
use crate::quantized::word::StorageOfA;

/// The element types of A, B and C. A solver uses only the first.
pub trait Types {
    type A: Element;
    type B: Element;
    type C: Element;
}

impl<A: Element, B: Element, C: Element> Types for (A, B, C) {
    type A = A;
    type B = B;
    type C = C;
}

/// The types in which A, B and C are stored, and the scales and zero points, which are part of a packed A's type.
pub trait StoredTypes {
    type A: StorageOfA;
    type B: Element;
    type C: Element;
    type Scales: OptionalScales;
    type ZeroPoints: OptionalZeroPoints;
}

impl<A: StorageOfA, B: Element, C: Element, S: OptionalScales, Z: OptionalZeroPoints> StoredTypes for (A, B, C, S, Z) {
    type A = A;
    type B = B;
    type C = C;
    type Scales = S;
    type ZeroPoints = Z;
}

/// Declares a description, with an optional field for each operator.
macro_rules! description {
    ($(#[$attribute:meta])* $Description:ident { $($field:ident: $type:ty as $name:literal;)* }) => {
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct $Description {
            $(pub(crate) $field: Option<$type>,)*
            repeated: Option<&'static str>,
        }

        impl $Description {
            /// The empty description, with no operators.
            pub const NEW: Self = Self { $($field: None,)* repeated: None };

            pub(crate) const fn and(mut self, other: Self) -> Self {
                $(if other.$field.is_some() {
                    if self.$field.is_some() {
                        self.repeated = Some($name);
                    }
                    self.$field = other.$field;
                })*
                if other.repeated.is_some() {
                    self.repeated = other.repeated;
                }
                self
            }

            pub(crate) const fn each_once(&self) -> Result<&Self, dx_layout::Refusal> {
                match self.repeated {
                    Some(name) => Err(dx_layout::refusal!(Invalid, "the description has {} twice: remove one", text(name))),
                    None => Ok(self),
                }
            }
        }
    };
}
pub(super) use description;

/// Declares the trait for the operators of `$Description`, and implements it for the listed types and for tuples. An
/// operator that chooses element types gives them after `=>`: first the compute types, then the stored types.
macro_rules! operators {
    (
        $(#[$attribute:meta])* $Operator:ident of $Description:ident;
        $([$($generics:tt)*] $type:ty: $($field:ident = $value:expr),+ $(=> $compute:ty, $stored:ty)?;)*
    ) => {
        $(#[$attribute])*
        pub trait $Operator: Sealed + 'static {
            #[doc(hidden)]
            const DESCRIPTION: $Description;
            #[doc(hidden)]
            type Compute<Default: Types>: Types;
            #[doc(hidden)]
            type Stored<Default: StoredTypes>: StoredTypes;
        }

        $(operators!(@one $Operator $Description [$($generics)*] $type: {
            let mut description = $Description::NEW;
            $(description.$field = Some($value);)+
            description
        }, $($compute, $stored)?);)*
        operators!(@tuples $Operator $Description A B C D E F G H I J K L);
    };
    (@one $Operator:ident $Description:ident $generics:tt $type:ty: $value:expr,) => {
        operators!(@one $Operator $Description $generics $type: $value, Default, Default);
    };
    (@one $Operator:ident $Description:ident [$($generics:tt)*] $type:ty: $value:expr, $compute:ty, $stored:ty) => {
        impl<$($generics)*> $Operator for $type {
            const DESCRIPTION: $Description = $value;
            type Compute<Default: Types> = $compute;
            type Stored<Default: StoredTypes> = $stored;
        }
    };
    (@tuples $Operator:ident $Description:ident) => {
        operators!(@one $Operator $Description [] (): $Description::NEW,);
    };
    (@tuples $Operator:ident $Description:ident $first:ident $($rest:ident)*) => {
        operators!(
            @one $Operator $Description [$first: $Operator, $($rest: $Operator),*] ($first, $($rest,)*):
            $first::DESCRIPTION.and(<($($rest,)*) as $Operator>::DESCRIPTION),
            $first::Compute<<($($rest,)*) as $Operator>::Compute<Default>>,
            $first::Stored<<($($rest,)*) as $Operator>::Stored<Default>>
        );
        operators!(@tuples $Operator $Description $($rest)*);
    };
}
pub(super) use operators;

/// Seals each type, and every tuple that [`operators`] takes.
macro_rules! seal {
    ($([$($generics:tt)*] $type:ty;)*) => {$(
        impl<$($generics)*> crate::sealed::Sealed for $type {}
    )*};
    (@tuples) => { seal!([] ();); };
    (@tuples $first:ident $($rest:ident)*) => {
        seal!([$first, $($rest),*] ($first, $($rest,)*););
        seal!(@tuples $($rest)*);
    };
}
pub(super) use seal;

seal!(@tuples A B C D E F G H I J K L);
