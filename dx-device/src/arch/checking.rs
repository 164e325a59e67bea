//! Hooks that inform the CPU executor, for its reports and counts. On the GPU they compile to nothing.
#![cfg_attr(target_os = "cuda", allow(unused_variables, clippy::extra_unused_type_parameters))]

#[cfg(not(target_os = "cuda"))]
use super::emulator;
use dx_core::Element;
use dx_layout::TileLayout;

/// A line of the user's kernel.
#[derive(Clone, Copy)]
pub struct Site(#[cfg(not(target_os = "cuda"))] emulator::Site);

/// The caller's line.
#[track_caller]
#[inline(always)]
pub fn site() -> Site {
    Site(
        #[cfg(not(target_os = "cuda"))]
        core::panic::Location::caller(),
    )
}

/// While the guard lives, the CPU executor attributes everything that the thread does to `site`.
#[inline(always)]
pub fn enter_at(site: Site) -> impl Sized {
    #[cfg(not(target_os = "cuda"))]
    {
        emulator::enter(site.0)
    }
    #[cfg(target_os = "cuda")]
    core::marker::PhantomData::<()>
}

/// Calls [`enter_at`] with the caller's line.
#[track_caller]
#[inline(always)]
pub fn enter() -> impl Sized {
    enter_at(site())
}

/// Records that `len` elements were allocated at `offset` in shared memory, so that reports can name them.
#[track_caller]
#[inline(always)]
pub fn name_vector<T: Element>(offset: u32, len: usize) {
    #[cfg(not(target_os = "cuda"))]
    {
        let (_site, start) = (enter(), offset as usize);
        let describe = move |byte| std::format!("element {} of the vector of {len} {}", byte / size_of::<T>(), T::TYPE);
        emulator::name_slice(start..start + len * size_of::<T>(), describe);
    }
}

/// Records that a tile was allocated at `offset`. `ld` is used only if `L` has a run-time leading dimension.
#[track_caller]
#[inline(always)]
pub fn name_tile<T: Element, L: TileLayout>(offset: u32, ld: u32) {
    #[cfg(not(target_os = "cuda"))]
    {
        let _site = enter();
        name_layout(offset as usize, T::TYPE, &L::LAYOUT, L::RUNTIME_LD.then_some(ld as usize));
    }
}

#[cfg(not(target_os = "cuda"))]
fn name_layout(start: usize, element: dx_core::ElementType, layout: &dx_layout::Layout, ld: Option<usize>) {
    let layout = ld.map_or(*layout, |ld| layout.with_ld(ld.max(layout.extent(layout.order().inner_axis()))));
    let (rows, cols) = (layout.rows(), layout.cols());
    emulator::name_slice(start..start + layout.cosize() * element.size(), move |byte| {
        let mut all = (0..rows).flat_map(|row| (0..cols).map(move |col| (row, col)));
        match all.find(|&(row, col)| layout.offset(row, col) == byte / element.size()) {
            Some((row, col)) => std::format!("element ({row}, {col}) of the {rows} x {cols} {element} tile"),
            None => std::format!("the padding of the {rows} x {cols} {element} tile"),
        }
    });
}

/// Records that the whole block has freed shared memory from `offset` on.
#[inline(always)]
pub fn release_shared(offset: u32) {
    #[cfg(not(target_os = "cuda"))]
    emulator::release_shared(offset as usize);
}

/// Records that each thread of the warp has done `count` multiply-adds for a product.
#[inline(always)]
pub fn count_fma(count: usize) {
    #[cfg(not(target_os = "cuda"))]
    emulator::count_instructions("fma", count);
}

/// Reports a fault if the caller is a producer thread. `what` names a block-wide operation, which is for consumers.
#[inline(always)]
pub fn refuse_producer(what: &str) {
    #[cfg(not(target_os = "cuda"))]
    emulator::refuse_producer(what);
}
