//! Computes the coefficients of one Householder reflection, with no intermediate overflow or underflow.

use super::convert::{add, cast, conjugate};
use super::field::{Divisor, Field, from_high_word, high_word};
use super::math::sqrt;
use crate::arch::registers::Vector;
use core::hint::select_unpredictable;
use dx_core::Element;

/// A key that orders values by the exponent of their larger part (real or imaginary). It is zero only for zero.
#[inline]
pub(crate) fn size_key<T: Field>(value: T) -> u32 {
    let parts = Vector::of(value);
    let of_part = |part: u32| high_word(parts.get::<T::Real>(part)) & u32::MAX >> 1;
    let larger = if const { T::TYPE.complex } { of_part(0).max(of_part(1)) } else { of_part(0) };
    larger | u32::from(value != T::ZERO)
}

/// Whether a sum of squares is so far from overflow and underflow that its terms needed no scaling.
#[inline]
pub(crate) fn is_moderate<T: Field>(squares: T::Real) -> bool {
    let one = high_word::<T::Real>(cast(T::ONE));
    high_word(squares).wrapping_sub(one / 4) < 3 * (one / 2)
}

#[inline]
fn with_sign_of<T: Field>(other: T::Real, value: T) -> T {
    select_unpredictable(high_word(other) >> 31 == 1, value.negated(), value)
}

/// The square of `value` must pass `is_moderate`.
#[inline]
fn reciprocal<T: Field>(value: T) -> T {
    match const { T::TYPE.complex } {
        true => conjugate(value).scaled(T::reciprocal_of(value.plus_square(<T::Real>::ZERO))),
        false => cast(T::reciprocal_of(cast(value))),
    }
}

/// Returns the `beta` and `tau` of a [`Reflection`], and the factor that scales the vector's tail to the tail of v.
/// `head` is the vector's first element. `squares` is its squared norm, which must pass `is_moderate`.
#[inline]
pub(crate) fn moderate_reflection<T: Field>(head: T, squares: T::Real) -> [T; 3] {
    let signed = |value: T::Real| with_sign_of::<T>(cast(head), cast(value));
    let [minus_beta, its_reciprocal] = T::moderate_root_and_reciprocal(squares).map(signed);
    let difference = add(head, minus_beta);
    [minus_beta.negated(), difference.scaled(cast(its_reciprocal)), reciprocal(difference)]
}

/// `H = I - tau v v^H`, where v starts with 1. `H^H` maps the given vector to `(beta, 0, .., 0)`, with a real `beta`.
pub(crate) struct Reflection<T> {
    pub beta: T,
    pub tau: T,
    /// The vector's first element minus `beta`.
    divisor: Divisor<T>,
}

impl<T: Field> Reflection<T> {
    /// `head` is the vector's first element, and the others are its tail. `tail_key` is the largest [`size_key`] in the
    /// tail. `tail_squares(scale)` returns the squared norm of the tail times `scale`.
    #[inline]
    pub fn new(head: T, tail_key: u32, tail_squares: impl FnOnce(T::Real) -> T::Real) -> Self {
        // A power of two that brings the largest element close to 1.
        let scale = T::scale_for(tail_key.max(size_key(head)));
        let unscale = 2 * high_word::<T::Real>(cast(T::ONE)) - scale;
        let scaled_head = head.scaled(from_high_word(scale));
        let norm = sqrt(scaled_head.plus_square(tail_squares(from_high_word(scale))));

        // As in LAPACK, H is the identity if the tail is zero and the head is real.
        let real_head: T::Real = cast(head);
        let is_done = (tail_key == 0) & (head == cast(real_head));
        let norm: T = select_unpredictable(is_done, T::ONE, cast(norm));
        // Giving the norm the head's sign avoids cancellation.
        let minus_beta = with_sign_of(real_head, norm);
        let difference = add(scaled_head, minus_beta);
        let tau = difference.scaled(T::reciprocal_of(cast(minus_beta)));
        Self {
            beta: select_unpredictable(is_done, head, minus_beta.negated().scaled(from_high_word(unscale))),
            tau: select_unpredictable(is_done, T::ZERO, tau),
            divisor: Divisor { scale, reciprocal: reciprocal(difference) },
        }
    }

    /// The element of v that corresponds to this element of the vector's tail.
    #[inline]
    pub fn element(&self, value: T) -> T {
        value.divided(self.divisor)
    }
}
