//! What the entry of a kernel does for its pipeline, before and after the kernel's own code.

use super::grouped::{GroupedPipeline, RawGroupedPipeline};
use super::mapped::{RawSource, Source};
use super::open::OpenPipeline;
use super::parameter::RawPipeline;
use super::tile_pipeline::TilePipeline;
use crate::arch;
use crate::view::form::Form;
use dx_core::{Descriptor, Element, Fingerprint, Fork, PipelinePlan, TensorBox};
use dx_layout::TileLayout;

/// A kernel parameter whose type may depend on the kernel's `SM`.
pub trait SameForEverySm {
    /// What the host passes, which does not depend on `SM`.
    type Raw;
    /// The boxes of the parameter's tensor map, unless they come from a pipeline's plan.
    const BOXES: Option<TensorBox> = None;
}

impl<G: Descriptor, const PRODUCTS: usize, F: Form> SameForEverySm for TilePipeline<'_, G, PRODUCTS, F> {
    type Raw = RawPipeline<G::StoredA, G::StoredB, PRODUCTS, F>;
}

impl<G: Descriptor, const PRODUCTS: usize, F: Form> SameForEverySm for OpenPipeline<'_, G, PRODUCTS, F> {
    type Raw = RawPipeline<G::StoredA, G::StoredB, PRODUCTS, F>;
}

impl<G: Descriptor> SameForEverySm for GroupedPipeline<'_, G> {
    type Raw = RawGroupedPipeline<G::StoredA, G::StoredB>;
}

impl<T: Element, L: TileLayout, F: Form> SameForEverySm for Source<'_, T, L, F> {
    type Raw = RawSource<T, F>;
    const BOXES: Option<TensorBox> = TensorBox::of(&L::LAYOUT, size_of::<T>());
}

impl<T: Element, L: TileLayout, F: Form> Source<'_, T, L, F> {
    /// # Safety
    /// The host must have made the map of `raw` with the `planned` boxes.
    #[doc(hidden)]
    #[track_caller]
    #[inline(always)]
    pub unsafe fn enter(raw: RawSource<T, F>, planned: Fingerprint) -> Self {
        if planned.0 != const { Fingerprint::NEW.boxes(Self::BOXES).0 } {
            arch::fail!("the kernel was planned for another layout: write the type `Source` without an alias");
        }
        // SAFETY: the map has the planned boxes, and the test above shows that they are those of `L`.
        unsafe { Self::new(raw.0) }
    }
}

/// With programmatic dependent launch, a kernel that has a producer may start while the previous kernel still runs.
/// Code that runs before the roles split may touch any memory, so in that case the wait for that kernel is here.
#[inline(always)]
pub fn enter_kernel(fork: Fork) {
    if !matches!(fork, Fork::Never) {
        arch::let_next_grid_start();
    }
    if matches!(fork, Fork::AtRun) {
        arch::wait_for_last_grid();
    }
}

/// Waits for the TMA stores, which read shared memory. A [`PendingStore`](super::PendingStore) may live until here.
#[inline(always)]
pub fn leave_kernel(plan: Option<&PipelinePlan>) {
    if plan.is_some_and(|plan| plan.roles.staging_bytes > 0) {
        arch::wait_stores::<0>();
    }
}
