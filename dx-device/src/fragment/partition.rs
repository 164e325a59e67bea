//! A thread's share of C.

use crate::arch::{self, fail};
use crate::view::access::{Access, At, Run, longest_run};
use core::marker::PhantomData;
use dx_core::{Descriptor, Tiling, WARP_SIZE};

/// A description, and how its C is partitioned among the threads.
pub trait Tiled: 'static {
    type G: Descriptor;
    const TILING: Tiling;
}

/// Partitions all of C at once, for products into an accumulator.
pub struct Whole<G>(PhantomData<G>);

/// Partitions C into as many passes as the registers require, for `execute_shared`.
pub struct InPasses<G>(PhantomData<G>);

impl<G: Descriptor> Tiled for Whole<G> {
    type G = G;
    const TILING: Tiling = G::PLAN.tiling();
}

impl<G: Descriptor> Tiled for InPasses<G> {
    type G = G;
    const TILING: Tiling = G::PLAN.tiling_in_passes();
}

pub struct Partition<S> {
    /// The warp's index among the warps of the product.
    pub warp: u32,
    pub lane: u32,
    /// The row and the column at which the pass starts.
    pub pass_origin: [u32; 2],
    schedule: PhantomData<S>,
}

crate::copyable!([S] Partition<S>);

impl<S: Tiled> arch::Count for Partition<S> {
    const COUNT: usize = S::G::PLAN.registers_with(&S::TILING);
}

impl<S: Tiled> Partition<S> {
    #[inline]
    pub fn of_thread() -> Self {
        let (rank, lanes) = (arch::thread_rank(), WARP_SIZE as u32);
        let warp = if S::G::WARP_SCOPE { 0 } else { rank / lanes };
        Self { warp, lane: rank % lanes, pass_origin: [0; 2], schedule: PhantomData }
    }

    /// Whether the warp owns any part of C.
    #[inline]
    pub fn is_active(self) -> bool {
        self.warp < const { S::TILING.warps() }
    }

    /// Whether it is the product's first thread.
    #[inline]
    pub fn is_first(self) -> bool {
        self.warp == 0 && self.lane == 0
    }

    #[inline]
    pub fn warp_origin(self) -> [u32; 2] {
        let [row, col] = S::TILING.warp_origin(self.warp);
        [self.pass_origin[0] + row, self.pass_origin[1] + col]
    }

    #[inline]
    pub fn thread_origin(self) -> [u32; 2] {
        let ([row, col], Tiling([rows, cols])) = (self.warp_origin(), S::TILING);
        [row + rows.lane_offset(self.lane), col + cols.lane_offset(self.lane)]
    }

    /// Visits the thread's rows and columns with the strides `steps`, and skips those beyond M or N.
    #[cfg_attr(target_os = "cuda", inline(always))]
    fn walk(self, steps: [u32; 2], by_cols: bool, mut visit: impl FnMut([u32; 2], At)) {
        if !self.is_active() {
            return;
        }
        let (thread, Tiling([rows, cols])) = (self.thread_origin(), S::TILING);
        let [down, across] = [rows.count / steps[0], cols.count / steps[1]];
        for outer in 0..if by_cols { across } else { down } {
            for inner in 0..if by_cols { down } else { across } {
                let (row, col) = if by_cols { (inner, outer) } else { (outer, inner) };
                let (row, col) = (row * steps[0], col * steps[1]);
                let at = At { thread, fixed: [rows.value_offset(row), cols.value_offset(col)] };
                let row_exists = !rows.may_overhang(row) || at.along(0) < rows.extent;
                if row_exists && (!cols.may_overhang(col) || at.along(1) < cols.extent) {
                    visit([row, col], at);
                }
            }
        }
    }

    /// The inner loop's address terms all stay in registers, so the inner loop should be the shorter one.
    const fn goes_by_cols<W: Access>() -> bool {
        W::HAS_COSTLY_ADDRESSES && S::TILING.0[1].count > S::TILING.0[0].count
    }

    /// Calls `visit(slot, row, col)` for each element that the thread owns.
    #[cfg_attr(target_os = "cuda", inline(always))]
    pub fn for_each_owned(mut self, mut visit: impl FnMut(u32, usize, usize)) {
        self.lane = arch::here(self.lane) % WARP_SIZE as u32;
        self.walk([1, 1], false, |[row, col], at| {
            visit(S::TILING.slot(row, col), at.along(0) as usize, at.along(1) as usize)
        });
    }

    /// Visits each element that the thread owns as a run in `W`, with its slot.
    #[cfg_attr(target_os = "cuda", inline(always))]
    pub fn for_each_element<W: Access>(mut self, mut visit: impl FnMut(Run, u32)) {
        self.lane = arch::here(self.lane) % WARP_SIZE as u32;
        self.walk([1, 1], const { Self::goes_by_cols::<W>() }, |[row, col], at| {
            let run = Run { at, axis: 1, length: 1, as_vector: true, inside: const { W::LAYOUT.is_some() } };
            visit(run, S::TILING.slot(row, col));
        });
    }

    /// Visits the thread's elements in the longest runs that `access` allows. Each run comes with its first row and
    /// column, counted within the thread's fragment.
    #[cfg_attr(target_os = "cuda", inline(always))]
    pub fn for_each_run<W: Access>(self, access: &W, mut visit: impl FnMut(Run, [u32; 2])) {
        let [rows, cols] = access.extent();
        let whole = rows as usize == S::G::M && cols as usize == S::G::N;
        let mut sweep = |axis, length, inside| {
            let steps = crate::view::access::oriented(axis, length, 1);
            self.walk(steps, const { Self::goes_by_cols::<W>() }, |first, at| {
                visit(Run { at, axis, length, as_vector: true, inside }, first)
            });
        };
        let [down, across] = const { [Self::run_length::<W>(0), Self::run_length::<W>(1)] };
        if across > 1 && whole && access.allows(1, across) {
            sweep(1, across, true);
        } else if down > 1 && whole && access.allows(0, down) {
            sweep(0, down, true);
        } else {
            sweep(1, 1, const { W::LAYOUT.is_some() });
        }
    }

    const fn run_length<W: Access>(axis: usize) -> u32 {
        let split = &S::TILING.0[axis];
        dx_layout::min(split.run() as usize, longest_run::<W>(axis, split.extent as usize) as usize) as u32
    }
}

#[track_caller]
#[inline]
pub(crate) fn require_threads<G: Descriptor>() {
    let (threads, needed) = (arch::least_threads(), const { G::BLOCK_DIM.count() as u32 });
    if G::WARP_SCOPE && !threads.is_multiple_of(WARP_SIZE as u32) {
        fail!("the block has {} threads, but a Warp description needs a multiple of 32", threads);
    }
    if !G::WARP_SCOPE && !arch::has_threads(needed) {
        fail!("the block has {} threads, but the description needs {}", arch::thread_count(), needed);
    }
}
