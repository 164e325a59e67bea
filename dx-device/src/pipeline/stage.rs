//! What one stage of a ring holds.

use crate::arch::{self, Address};
use crate::sealed::Sealed;
use crate::view::form::{Form, Strided};
use crate::view::shared::Shared;
use core::marker::PhantomData;
use dx_core::{Descriptor, Element, SuggestedA, SuggestedB, TensorBox};
use dx_layout::TileLayout;

/// The rows and columns of a slot's source, and the row and column of its tile. The consumers work out the extent from
/// these, because the producer has no registers to spare and most consumers never need it.
pub(super) type ExtentTerms = [usize; 4];

/// One tile of a [`Stage`], with elements `T` in the layout `L`. `F` is the form of the [`Source`](super::Source) that
/// fills it.
pub struct Slot<T, L, F = Strided>(PhantomData<(T, L, F)>);

pub(super) type SlotA<G, F> = Slot<<G as Descriptor>::StoredA, SuggestedA<G>, F>;

/// The [`Stage`] that holds A and B of the description `G`, with the suggested layouts. [`Roles`](super::Roles) has an
/// example.
pub type StageOf<G, F = Strided> =
    (Slot<<G as Descriptor>::StoredA, SuggestedA<G>, F>, Slot<<G as Descriptor>::StoredB, SuggestedB<G>, F>);

/// The tiles that arrive together in one stage of a ring: a [`Slot`], or a pair of stages.
///
/// Pairs nest, so a stage of three tiles is `(Slot<..>, (Slot<..>, Slot<..>))`. What the producer pushes and the tiles
/// that the consumers get are nested in the same way.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a stage: use a `Slot<T, L>`, a pair of them, or `StageOf<G>`"
)]
pub trait Stage: Sealed + 'static {
    /// A [`Shared`] for each slot.
    type Tiles<'k>: Copy;
    #[doc(hidden)]
    const BYTES: usize;
    /// The bytes of shared memory through which the producer passes the tiles' extents to the consumers.
    #[doc(hidden)]
    const EXTENT_BYTES: u32;
    #[doc(hidden)]
    #[track_caller]
    fn name(offset: u32);
    /// # Safety
    /// `address` must point to a stage of this type, and `extents`, if given, to the extents written for it.
    #[doc(hidden)]
    unsafe fn tiles<'k>(address: u32, extents: Option<u32>) -> Self::Tiles<'k>;
}

/// Stores the terms of a slot's extent. A whole warp must call this.
///
/// # Safety
/// `extents` must be the shared address that is reserved for the slot's extent.
#[inline]
pub(super) unsafe fn write_extent(extents: u32, terms: ExtentTerms) {
    if arch::elect() {
        for place in 0..terms.len() {
            // SAFETY: `extents` has room for all four terms.
            unsafe { arch::set(Address::Shared(extents + 8 * place as u32), terms[place] as u64) };
        }
    }
}

impl<T, L, F> Sealed for Slot<T, L, F> {}

impl<T: Element, L: TileLayout, F: Form> Stage for Slot<T, L, F> {
    type Tiles<'k> = Shared<'k, T, L>;
    const BYTES: usize = {
        assert!(!L::RUNTIME_LD, "a ring's layouts are known at compile time: remove RuntimeLd");
        TensorBox::slot_bytes(&L::LAYOUT, size_of::<T>())
    };
    const EXTENT_BYTES: u32 = size_of::<ExtentTerms>() as u32;

    #[inline]
    fn name(offset: u32) {
        arch::name_tile::<T, L>(offset, 0);
    }

    #[inline]
    unsafe fn tiles<'k>(address: u32, extents: Option<u32>) -> Shared<'k, T, L> {
        let tile = Shared::at_address(address);
        let Some(extents) = extents else { return tile };
        // SAFETY: the producer has written four terms at `extents`.
        let read = |place: usize| unsafe { arch::load_if_used(extents + 8 * place as u32) } as usize;
        let left = |axis: usize| {
            read(axis).saturating_sub(read(2 + axis).saturating_mul(Shared::<T, L>::SHAPE[axis] as usize))
        };
        tile.with_extent(left(0), left(1))
    }
}

impl<First: Stage, Second: Stage> Stage for (First, Second) {
    type Tiles<'k> = (First::Tiles<'k>, Second::Tiles<'k>);
    const BYTES: usize = First::BYTES + Second::BYTES;
    const EXTENT_BYTES: u32 = First::EXTENT_BYTES + Second::EXTENT_BYTES;

    #[inline]
    fn name(offset: u32) {
        First::name(offset);
        Second::name(offset + First::BYTES as u32);
    }

    #[inline]
    unsafe fn tiles<'k>(address: u32, extents: Option<u32>) -> Self::Tiles<'k> {
        let of_second = extents.map(|at| at + First::EXTENT_BYTES);
        // SAFETY: the second stage follows the first, and so do its extents.
        unsafe { (First::tiles(address, extents), Second::tiles(address + First::BYTES as u32, of_second)) }
    }
}
