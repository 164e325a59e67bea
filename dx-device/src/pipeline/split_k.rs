//! Split-K: passes a partial sum from one block to another, warp by warp, through global memory. With a long K, a block
//! also stores partial sums for itself, as rounded additions lose far less than one long sum on tensor cores.
//!
//! The scratch memory starts with a flag for each warp of each block, and every launch leaves those at zero.

use crate::arch::registers::Vector;
use crate::arch::{self, Address};
use crate::fragment::accumulator::Accumulator;
use crate::numeric::convert::add;
use crate::sealed::Sealed;
use crate::view::atomic::Atomic;
use crate::view::extent::Extents;
use core::marker::PhantomData;
use dx_core::{Descriptor, Element, MAX_SPLIT_SUMS, SCRATCH_FLAG_BYTES, Unit, sums_at_once};
use dx_layout::{refusal, require};

/// What a main loop returns if its K may be split: an [`Accumulator`], or an array of up to eight. Together they may
/// take no more registers than the accumulator of the pipeline's own description.
#[diagnostic::on_unimplemented(
    message = "a pipeline cannot add up parts of a `{Self}`: return an accumulator or an array of them, or use `run_with`"
)]
pub trait Sums: Sealed {
    /// The number of 16-byte vectors that a thread holds.
    #[doc(hidden)]
    const VECTORS: usize;
    #[doc(hidden)]
    const MAY_SPLIT: bool = true;
    /// The number of accumulators.
    #[doc(hidden)]
    const COUNT: usize = 1;
    /// # Safety
    /// `to` must have room for `VECTORS` vectors from each thread.
    #[doc(hidden)]
    unsafe fn write(&self, to: Place);
    /// Reads the sums at `from`, and adds them to `self` if `count` is true.
    ///
    /// # Safety
    /// The thread of the same rank must have written sums of this type at `from`.
    #[doc(hidden)]
    unsafe fn add(&mut self, from: Place, count: bool);
    /// Calls `visit(extents, shape)` for each accumulator, in order.
    #[doc(hidden)]
    fn for_each_extents(&mut self, visit: &mut impl FnMut(&mut Extents, [u32; 2]));
}

/// Where a block's partial sum starts. The values of its `threads` threads are interleaved, so accesses coalesce.
#[derive(Clone, Copy)]
pub struct Place {
    scratch: u64,
    offset: u32,
    threads: u32,
}

impl Place {
    #[inline]
    fn after(self, vectors: usize) -> Self {
        Self { offset: self.offset + 16 * vectors as u32 * self.threads, ..self }
    }

    /// Calls `visit(address, extents, shape)` for each accumulator. The thread's copies of the extents follow the sums.
    #[inline]
    fn for_each_extents<S: Sums>(self, sum: &mut S, mut visit: impl FnMut(Address, &mut Extents, [u32; 2])) {
        let mut offset = self.after(S::VECTORS).offset + 8 * arch::here(arch::thread_rank());
        sum.for_each_extents(&mut |extents, shape| {
            visit(Address::Global(self.scratch + u64::from(offset)), extents, shape);
            offset += 8 * self.threads;
        });
    }

    /// Visits the thread's values in runs, each with its address, its first slot and its length.
    #[inline]
    fn for_each_run<G: Descriptor, T: Element>(self, mut visit: impl FnMut(Address, u32, u32)) {
        // With FMA, vector accesses would force the sums into the same register banks as their operands.
        let bytes = if const { matches!(G::INSTRUCTION.unit, Unit::Fma) } { size_of::<T::Real>().max(4) } else { 16 };
        let (length, own) = (bytes / size_of::<T::Real>(), bytes as u32 * arch::here(arch::thread_rank()));
        let first = arch::opaque_address(self.scratch + u64::from(self.offset + own));
        for run in 0..16 * Accumulator::<G, T>::VECTORS / bytes {
            let address = Address::Global(first + (run * bytes) as u64 * u64::from(self.threads));
            visit(address, (run * length) as u32, length as u32);
        }
    }
}

impl<G, T> Sealed for Accumulator<G, T> {}

impl<G: Descriptor, T: Element> Sums for Accumulator<G, T> {
    const VECTORS: usize = (G::PLAN.tiling().values() * size_of::<T>()).div_ceil(16);

    #[inline]
    unsafe fn write(&self, to: Place) {
        to.for_each_run::<G, T>(|address, slot, length| {
            let mut values = Vector::ZERO;
            for index in 0..length {
                values.set::<T::Real>(index, self.registers.get(slot + index));
            }
            // SAFETY: `to` has room for the sums, and no other thread writes this run.
            unsafe { arch::store::<T::Real>(address, length, values) };
        });
    }

    #[inline]
    unsafe fn add(&mut self, from: Place, count: bool) {
        from.for_each_run::<G, T>(|address, slot, length| {
            // SAFETY: the thread of the same rank has written this run.
            let values = unsafe { arch::load::<T::Real>(address, length) };
            for index in 0..length {
                let old = self.registers.get::<T::Real>(slot + index);
                self.registers.set(slot + index, if count { add(old, values.get(index)) } else { old });
            }
        });
    }

    #[inline]
    fn for_each_extents(&mut self, visit: &mut impl FnMut(&mut Extents, [u32; 2])) {
        visit(&mut self.extents, Self::SHAPE);
    }
}

impl<S: Sums, const LEN: usize> Sums for [S; LEN] {
    const VECTORS: usize = LEN * S::VECTORS;
    const COUNT: usize = LEN * S::COUNT;

    #[inline]
    unsafe fn write(&self, to: Place) {
        for index in 0..LEN {
            // SAFETY: `to` has room for the whole array.
            unsafe { self[index].write(to.after(index * S::VECTORS)) };
        }
    }

    #[inline]
    unsafe fn add(&mut self, from: Place, count: bool) {
        for index in 0..LEN {
            // SAFETY: the whole array was written at `from`.
            unsafe { self[index].add(from.after(index * S::VECTORS), count) };
        }
    }

    #[inline]
    fn for_each_extents(&mut self, visit: &mut impl FnMut(&mut Extents, [u32; 2])) {
        for index in 0..LEN {
            self[index].for_each_extents(visit);
        }
    }
}

/// The result of a main loop that gets all steps of each tile, so that nothing is ever added to it.
pub(super) struct Unsplit<S>(pub S);

impl<S> Sealed for Unsplit<S> {}

impl<S> Sums for Unsplit<S> {
    const VECTORS: usize = 0;
    const MAY_SPLIT: bool = false;

    unsafe fn write(&self, _: Place) {}
    unsafe fn add(&mut self, _: Place, _: bool) {}
    fn for_each_extents(&mut self, _: &mut impl FnMut(&mut Extents, [u32; 2])) {}
}

/// A block's place in the scratch memory of a pipeline with the description `G`.
pub(super) struct PartialSums<G> {
    scratch: u64,
    block: u32,
    description: PhantomData<G>,
}

crate::copyable!([G] PartialSums<G>);

impl<G: Descriptor> PartialSums<G> {
    const THREADS: u32 = require!(G::PLAN.roles()).consumers as u32;
    const BYTES: u32 = require!(G::PLAN.pipeline()).partial_bytes() as u32;
    const SPACING: u32 = require!(G::PLAN.pipeline()).scratch_bytes() as u32;

    #[inline]
    pub fn new(scratch: u64) -> Self {
        Self { scratch, block: arch::block_index()[0], description: PhantomData }
    }

    pub const fn check<S: Sums>() {
        let (bytes, limit) = (16 * S::VECTORS, (Self::BYTES / Self::THREADS) as usize);
        if bytes > limit {
            refusal!(
                Registers,
                "the main loop's sums have {} bytes for each thread, but the pipeline can split K for {}: return no more \
                 than its description's accumulator holds, or use `run_with`",
                bytes,
                limit
            )
            .panic();
        }
        if S::COUNT > MAX_SPLIT_SUMS {
            refusal!(
                Invalid,
                "the main loop returns {} accumulators, but the pipeline can split K for {}: use `run_with`",
                S::COUNT,
                MAX_SPLIT_SUMS
            )
            .panic();
        }
    }

    #[inline]
    fn flag(self) -> u64 {
        let warp = arch::here(arch::thread_rank()) / 32;
        self.scratch + u64::from(4 * (self.block * (Self::THREADS / 32) + warp))
    }

    #[inline]
    fn place(self) -> Place {
        let offset = SCRATCH_FLAG_BYTES as u32 + self.block * Self::SPACING;
        Place { scratch: self.scratch, offset, threads: Self::THREADS }
    }

    /// Where a block keeps its own partial sums: a second place, as a sum sent to another block may still be unread.
    #[inline]
    fn own(self) -> Self {
        Self { block: self.block + arch::here(arch::grid_dim()[0]), ..self }
    }

    /// Prefetches the block's own partial sum, which has been evicted from L2 by the end of the next chunk.
    #[inline]
    pub fn prefetch_own(self) {
        let first = self.scratch + u64::from(self.own().place().offset);
        for round in 0..Self::BYTES.div_ceil(128 * Self::THREADS) {
            let offset = 128 * (round * Self::THREADS + arch::here(arch::thread_rank()));
            arch::prefetch(first + u64::from(offset.min(Self::BYTES - 1)));
        }
    }

    /// With `EXTENTS`, the sums' extents go with them. A kernel's own loop may multiply nothing in a tile's last part,
    /// which then knows no extent.
    #[inline]
    pub fn send<const EXTENTS: bool>(self, sum: &mut impl Sums, to_itself: bool) {
        let to = if to_itself { self.own() } else { self }.place();
        // SAFETY: the host sized the scratch memory for the grid, and `check` has made sure that the sums fit.
        unsafe {
            sum.write(to);
            if EXTENTS {
                to.for_each_extents(sum, |address, extents, _| arch::set(address, extents.to_bits()));
            }
        }
        if to_itself {
            return;
        }
        arch::sync_warp();
        if arch::thread_rank().is_multiple_of(32) {
            arch::fence_device();
            // SAFETY: the scratch memory has a flag for each warp of the grid.
            unsafe { Atomic::at(Address::Global(self.flag())) }.store(1_u32);
        }
        arch::sync_warp();
    }

    /// Adds the partial sums of `count` earlier blocks, `spacing` blocks apart and the nearest first. If `has_own`, it
    /// then adds the sum that this block stored for itself.
    #[inline]
    pub fn collect<S: Sums, const EXTENTS: bool>(self, count: u32, spacing: u32, has_own: bool, sum: &mut S) {
        let (total, at_once) = (count + u32::from(has_own), const { sums_at_once(S::VECTORS) as u32 });
        let sender = |index: u32| Self { block: self.block - (index + 1) * spacing, ..self };
        let mut first = 0;
        while first < total {
            arch::keep_rolled();
            if first < count && first.is_multiple_of(32) {
                // Each lane polls a different sender. The vote keeps the lanes together, so outer loops stay uniform.
                let watched = first + arch::thread_rank() % 32;
                let flag = sender(watched.min(count - 1)).flag();
                // SAFETY: the host sized the scratch memory for the grid.
                unsafe {
                    while arch::ballot(arch::acquire_flag(flag) == 0) != 0 {}
                    Atomic::at(Address::Global(flag)).store(0_u32);
                }
                arch::sync_warp();
            }
            for further in 0..at_once {
                let index = if further == 0 { first } else { (first + further).min(total - 1) };
                let from = if index == count { self.own() } else { sender(index) };
                // SAFETY: the sender has set its flag after writing these sums, or this thread wrote them itself.
                unsafe {
                    sum.add(from.place(), further == 0 || first + further < total);
                    if EXTENTS {
                        from.place().for_each_extents(sum, |address, extents, shape| {
                            *extents = extents.of_sum(Extents::from_bits(arch::load::<u64>(address, 1).get(0), shape));
                        });
                    }
                }
            }
            first += at_once;
        }
    }
}
