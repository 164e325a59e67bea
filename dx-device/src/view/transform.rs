//! Tiles whose elements pass through a closure on their way into or out of a product.

use super::shared::Shared;
use crate::numeric::convert::conjugate;
use crate::sealed::Sealed;
use dx_core::Element;
use dx_layout::TileLayout;

pub trait Transform<T> {
    type Output: Element;
    const IS_IDENTITY: bool = false;
    /// Whether it maps zero to zero, so that it may be applied to padding.
    const KEEPS_ZERO: bool = Self::IS_IDENTITY;
    fn apply(&self, value: T) -> Self::Output;
}

#[derive(Clone, Copy)]
pub struct Identity;

#[derive(Clone, Copy)]
pub struct Conjugate;

#[derive(Clone, Copy)]
pub struct Closure<F>(pub F);

impl<T: Element> Transform<T> for Identity {
    type Output = T;
    const IS_IDENTITY: bool = true;

    #[inline(always)]
    fn apply(&self, value: T) -> T {
        value
    }
}

/// Implemented only for `T` itself. A trait bound gives a better error message than a mismatch of types.
#[diagnostic::on_unimplemented(
    message = "a tile of `{T}` cannot be copied to a tile of `{Self}`: use `copy_with(from, to, convert)`"
)]
pub trait Same<T>: Element {}

impl<T: Element> Same<T> for T {}

/// The identity, for generic code in which `To` is known to equal the source type only through [`Same`].
pub struct Unchanged<To>(pub core::marker::PhantomData<To>);

impl<T: Element, To: Same<T>> Transform<T> for Unchanged<To> {
    type Output = To;
    const IS_IDENTITY: bool = true;

    #[inline(always)]
    fn apply(&self, value: T) -> To {
        crate::arch::registers::reinterpret(value)
    }
}

impl<T: Element> Transform<T> for Conjugate {
    type Output = T;
    const IS_IDENTITY: bool = !T::TYPE.complex;
    const KEEPS_ZERO: bool = true;

    #[inline(always)]
    fn apply(&self, value: T) -> T {
        conjugate(value)
    }
}

impl<T, U: Element, F: Fn(T) -> U> Transform<T> for Closure<F> {
    type Output = U;

    #[inline(always)]
    fn apply(&self, value: T) -> U {
        self.0(value)
    }
}

impl<T, First: Transform<T>, Second: Transform<First::Output>> Transform<T> for (First, Second) {
    type Output = Second::Output;
    const IS_IDENTITY: bool = First::IS_IDENTITY && Second::IS_IDENTITY;
    const KEEPS_ZERO: bool = First::KEEPS_ZERO && Second::KEEPS_ZERO;

    #[inline(always)]
    fn apply(&self, value: T) -> Self::Output {
        self.1.apply(self.0.apply(value))
    }
}

/// The A, B or C of a product: a [`Shared`] tile of `T`s, either plain or [`Transformed`].
#[diagnostic::on_unimplemented(
    message = "the description stores this operand as `{T}`, but it is a `{Self}`: pass a `Shared` of `{T}`, or add `Storage<..>`"
)]
pub trait Operand<T: Element>: Sealed {
    /// The tile's layout.
    type Layout: TileLayout;
    #[doc(hidden)]
    type Load: Transform<T>;
    #[doc(hidden)]
    type Store;
    #[doc(hidden)]
    fn parts(&self) -> (Shared<'_, T, Self::Layout>, &Self::Load, &Self::Store);
}

/// An [`Operand`] that can serve as the C of a product whose accumulator has the type `Sum`.
#[diagnostic::on_unimplemented(
    message = "the description stores C as `{T}` from sums of `{Sum}`, but it is a `{Self}`: pass a `Shared` of `{T}`, or add `Storage<..>`"
)]
pub trait OutputOperand<T: Element, Sum>: Operand<T, Store: Transform<Sum>> {}

impl<T: Element, Sum, C: Operand<T, Store: Transform<Sum>>> OutputOperand<T, Sum> for C {}

/// A [`Shared`] tile whose elements pass through closures as a product loads or stores them.
///
/// [`Shared::on_load`], [`Shared::on_store`] and [`Shared::conj`] make one. An A or B with a closure passes through
/// registers, so the product cannot use wgmma.
#[derive(Clone, Copy)]
pub struct Transformed<Tile, Load, Store> {
    tile: Tile,
    load: Load,
    store: Store,
}

impl<T: Element, L: TileLayout> Shared<'_, T, L> {
    /// Returns an operand for which a product reads `closure(element)`, converted to the product's precision.
    ///
    /// The closure may be called any number of times for an element. Beyond the tile's [extent](Self::with_extent_of)
    /// it is not called, and the product reads zero.
    #[inline(always)]
    pub fn on_load<U: Element, F: Fn(T) -> U>(self, closure: F) -> Transformed<Self, Closure<F>, Identity> {
        Transformed { tile: self, load: Closure(closure), store: Identity }
    }

    /// Returns a C for [`Gemm::execute_shared`](crate::Gemm::execute_shared) that stores `closure(result)`, converted
    /// to `T`.
    #[inline(always)]
    pub fn on_store<Sum, U: Element, F: Fn(Sum) -> U>(self, closure: F) -> Transformed<Self, Identity, Closure<F>> {
        Transformed { tile: self, load: Identity, store: Closure(closure) }
    }

    /// Returns an operand that a product loads and stores as its complex conjugate. Real elements are unchanged.
    #[inline(always)]
    pub fn conj(self) -> Transformed<Self, Conjugate, Conjugate> {
        Transformed { tile: self, load: Conjugate, store: Conjugate }
    }
}

impl<'k, T: Element, L: TileLayout, Load: Transform<T>, Store> Transformed<Shared<'k, T, L>, Load, Store> {
    /// Adds a closure for loading. It runs after the transforms that the operand already has.
    #[inline(always)]
    pub fn on_load<U: Element, F: Fn(Load::Output) -> U>(
        self,
        closure: F,
    ) -> Transformed<Shared<'k, T, L>, (Load, Closure<F>), Store> {
        Transformed { tile: self.tile, load: (self.load, Closure(closure)), store: self.store }
    }

    /// Adds a closure for storing. It runs before the transforms that the operand already has.
    #[inline(always)]
    pub fn on_store<Sum, U: Element, F: Fn(Sum) -> U>(
        self,
        closure: F,
    ) -> Transformed<Shared<'k, T, L>, Load, (Closure<F>, Store)> {
        Transformed { tile: self.tile, load: self.load, store: (Closure(closure), self.store) }
    }
}

impl<T: Element, L: TileLayout> Operand<T> for Shared<'_, T, L> {
    type Layout = L;
    type Load = Identity;
    type Store = Identity;

    #[inline(always)]
    fn parts(&self) -> (Shared<'_, T, L>, &Identity, &Identity) {
        (*self, &Identity, &Identity)
    }
}

impl<Tile, Load, Store> Sealed for Transformed<Tile, Load, Store> {}

impl<T: Element, L: TileLayout, Load: Transform<T>, Store> Operand<T> for Transformed<Shared<'_, T, L>, Load, Store> {
    type Layout = L;
    type Load = Load;
    type Store = Store;

    #[inline(always)]
    fn parts(&self) -> (Shared<'_, T, L>, &Load, &Store) {
        (self.tile, &self.load, &self.store)
    }
}
