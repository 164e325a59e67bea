//! The running warp. All of its threads must reach each call that shuffles, votes, copies or waits.
//!
//! The last warp of a block may have fewer than 32 threads. A shuffle must not read a lane that the warp lacks: on a
//! GPU the result is undefined, and the CPU executor reports it.

use crate::arch::{self, Feature, Shuffle};
use crate::memory::copy::{self, Team};
use crate::view::access::{Tile, TileMut};
use crate::view::transform::{Same, Unchanged};
use dx_core::Element;

/// The thread's number in its warp.
#[inline(always)]
pub fn lane() -> usize {
    arch::thread_rank() as usize % dx_core::WARP_SIZE
}

/// The warp's number in its block.
#[inline(always)]
pub fn idx() -> usize {
    arch::thread_rank() as usize / dx_core::WARP_SIZE
}

/// The number of warps in the block.
#[inline(always)]
pub fn count() -> usize {
    (arch::thread_count() as usize).div_ceil(dx_core::WARP_SIZE)
}

/// Waits for all threads of the warp, and makes their writes visible to one another.
#[track_caller]
#[inline(always)]
pub fn sync_warp() {
    let _site = arch::enter();
    arch::sync_warp();
}

macro_rules! shuffles {
    ($($(#[$doc:meta])* $name:ident($operand:ident) = $mode:ident;)*) => {$(
        $(#[$doc])*
        #[track_caller]
        #[inline(always)]
        pub fn $name<T: Element>(value: T, $operand: usize) -> T {
            let _site = arch::enter();
            arch::exchange(Shuffle::$mode, value, $operand as u32)
        }
    )*};
}

shuffles! {
    /// Returns the `value` of lane `lane % 32`, like CUDA's `__shfl_sync`.
    shuffle(lane) = Index;
    /// Returns the `value` of the lane whose number is this lane's XOR `mask % 32`, like CUDA's `__shfl_xor_sync`.
    shuffle_xor(mask) = Xor;
    /// Returns the `value` of the lane that is `delta % 32` lower, or this lane's own if that would be below lane 0.
    shuffle_up(delta) = Up;
    /// Returns the `value` of the lane that is `delta % 32` higher, or this lane's own if that would be past lane 31.
    shuffle_down(delta) = Down;
}

/// Returns the largest `value` of all lanes. From sm_80 on, it is one instruction.
#[track_caller]
#[inline(always)]
pub fn max(value: u32) -> u32 {
    let _site = arch::enter();
    if !arch::has(Feature::WarpReductions) && !arch::thread_count().is_multiple_of(32) {
        // A butterfly would pass through lanes that the last warp lacks.
        let lanes = (arch::thread_count() - arch::thread_rank() / 32 * 32).min(32);
        return (0..lanes).fold(0, |largest, lane| largest.max(arch::shuffle(Shuffle::Index, value, lane)));
    }
    max_in_group(value, dx_core::WARP_SIZE as u32)
}

/// Returns a mask in which bit `i` is the `vote` of lane `i`, like CUDA's `__ballot_sync`.
#[track_caller]
#[inline(always)]
pub fn ballot(vote: bool) -> u32 {
    let _site = arch::enter();
    arch::ballot(vote)
}

/// Copies a tile as [`copy`](crate::copy()) does, but with only the threads of this warp.
#[track_caller]
#[inline(always)]
pub fn copy<From: Tile, To: TileMut<Element: Same<From::Element>>>(from: From, to: To) {
    const { copy::guide::<From::Access, To::Access>() };
    copy::by_team(Team::warp(), from, to, Unchanged(core::marker::PhantomData));
}

/// Waits until the warp's copies have arrived, and then for all threads of the warp.
#[track_caller]
#[inline(always)]
pub fn copy_wait() {
    copy::copy_commit();
    copy_wait_prior::<0>();
}

/// Waits for all groups from [`copy_commit`](crate::copy_commit) except the latest `NEWEST`, and then for all threads
/// of the warp.
#[track_caller]
#[inline(always)]
pub fn copy_wait_prior<const NEWEST: usize>() {
    let _site = arch::enter();
    arch::wait_copies::<NEWEST>();
    arch::sync_warp();
}

/// The largest `value` in the thread's group of `lanes` adjacent lanes. `lanes` is a power of two.
#[inline]
pub(crate) fn max_in_group(mut value: u32, lanes: u32) -> u32 {
    if lanes == dx_core::WARP_SIZE as u32 && arch::has(Feature::WarpReductions) {
        return arch::warp_max(value);
    }
    for bit in 0..lanes.ilog2() {
        value = value.max(arch::shuffle(Shuffle::Xor, value, 1 << bit));
    }
    value
}
