//! One value for each row or column of an accumulator: what reductions give, and what broadcasts take.

use crate::arch::{self, Shuffle, fail};
use crate::bag::Registers;
use crate::gemm::seat::{Schedule, Seat, Whole};
use crate::{Accumulator, SharedVector, warp};
use core::marker::PhantomData;
use dx_core::{Descriptor, Element, Split, WARP_SIZE};
use dx_layout::{max, refusal};

/// A value for each row of an accumulator of `G`.
pub type PerRow<G, T = <G as Descriptor>::C> = Margin<G, T, 0>;

/// A value for each column of an accumulator of `G`.
pub type PerCol<G, T = <G as Descriptor>::C> = Margin<G, T, 1>;

/// Kernels name it [`PerRow`] or [`PerCol`]. Each thread holds the values of the lines in which it owns something.
pub struct Margin<G, T, const AXIS: usize> {
    registers: Registers,
    marker: PhantomData<(G, *const T)>,
}

crate::copyable!([G, T, const AXIS: usize] Margin<G, T, AXIS>);

impl<G: Descriptor, T: Element, const AXIS: usize> Margin<G, T, AXIS> {
    const OWN: Split = Whole::<G>::TILING.0[AXIS];
    const OTHER: Split = Whole::<G>::TILING.0[1 - AXIS];

    #[inline]
    fn generate(mut value: impl FnMut(u32) -> T) -> Self {
        let mut registers = const { Registers::ZERO };
        for index in 0..Self::OWN.count {
            registers.set(index, value(index));
        }
        Self { registers, marker: PhantomData }
    }

    /// The thread's `index`th line, if that exists.
    #[inline]
    fn line(index: u32) -> Option<usize> {
        let seat = Seat::<Whole<G>>::of_thread();
        let line = seat.thread_origin()[AXIS] + Self::OWN.value_offset(index);
        (seat.is_active() && (!Self::OWN.may_overhang(index) || line < Self::OWN.extent)).then_some(line as usize)
    }

    /// The accumulator's slot where two of the thread's lines cross.
    #[inline]
    fn slot(own: u32, other: u32) -> u32 {
        if AXIS == 0 { Whole::<G>::TILING.slot(own, other) } else { Whole::<G>::TILING.slot(other, own) }
    }

    /// `value` for all.
    #[inline]
    pub fn splat(value: T) -> Self {
        Self::generate(|_| value)
    }

    /// `closure(line)` for each row or column. Every thread that needs one calls it.
    #[inline]
    pub fn from_fn(mut closure: impl FnMut(usize) -> T) -> Self {
        Self::generate(|index| Self::line(index).map_or(T::ZERO, &mut closure))
    }

    /// `closure(value)` for each. Like [`Accumulator::zip`], it may also be called on values that belong to no line.
    #[inline]
    pub fn map<U: Element>(&self, closure: impl Fn(T) -> U) -> Margin<G, U, AXIS> {
        Margin::generate(|index| closure(self.registers.get(index)))
    }

    /// `closure(value, the other's)` for each.
    #[inline]
    pub fn zip<U: Element, V: Element>(
        &self,
        other: &Margin<G, U, AXIS>,
        closure: impl Fn(T, U) -> V,
    ) -> Margin<G, V, AXIS> {
        Margin::generate(|index| closure(self.registers.get(index), other.registers.get(index)))
    }

    /// Calls `visit(line, value)` for each row or column, in one thread.
    #[inline]
    pub fn for_each(&self, mut visit: impl FnMut(usize, T)) {
        let is_first = Seat::<Whole<G>>::of_thread().thread_origin()[1 - AXIS] == 0;
        for index in 0..Self::OWN.count {
            if let Some(line) = Self::line(index).filter(|_| is_first) {
                visit(line, self.registers.get(index));
            }
        }
    }

    /// The accumulator in which each line is filled with its value. It takes no more registers.
    #[inline]
    pub fn broadcast(&self) -> Accumulator<G, T> {
        let mut result = Accumulator::unchecked();
        for own in 0..Self::OWN.count {
            for other in 0..Self::OTHER.count {
                result.registers.set::<T>(Self::slot(own, other), self.registers.get(own));
            }
        }
        result
    }

    /// Over what the warp holds.
    #[inline]
    fn within_warp(sum: &Accumulator<G, T>, identity: T, combine: &impl Fn(T, T) -> T) -> Self {
        let first = Seat::<Whole<G>>::of_thread().thread_origin()[1 - AXIS];
        Self::generate(|own| {
            let value = |other: u32| {
                let exists =
                    !Self::OTHER.may_overhang(other) || first + Self::OTHER.value_offset(other) < Self::OTHER.extent;
                if exists { sum.registers.get(Self::slot(own, other)) } else { identity }
            };
            // Two chains, as each step would otherwise wait for the last.
            let mut chains = [value(0), if Self::OTHER.count > 1 { value(1) } else { identity }];
            for other in 2..Self::OTHER.count {
                chains[other as usize % 2] = combine(chains[other as usize % 2], value(other));
            }
            let mut total = combine(chains[0], chains[1]);
            for bit in 0..5 {
                if Self::OTHER.lane_mask >> bit & 1 == 1 {
                    total = combine(total, warp::exchange(Shuffle::Xor, total, 1 << bit));
                }
            }
            total
        })
    }

    #[track_caller]
    #[inline]
    fn across_warps(
        sum: &Accumulator<G, T>,
        scratch: SharedVector<T>,
        identity: T,
        combine: impl Fn(T, T) -> T,
    ) -> Self {
        let (_site, seat, lines) = (arch::enter(), Seat::<Whole<G>>::of_thread(), Self::OWN.extent as usize);
        if scratch.len() < Accumulator::<G, T>::SCRATCH_LEN {
            fail!(
                "the reduction needs {} elements of scratch memory, but has {}",
                Accumulator::<G, T>::SCRATCH_LEN,
                scratch.len()
            );
        }
        let partial = Self::within_warp(sum, identity, &combine);
        // Warps that own nothing wait too, so that the scratch memory is free for them as well on return.
        let warps = const { (G::BLOCK_DIM.count() / WARP_SIZE) as u32 };
        if Self::OTHER.warps == 1 || seat.warp >= warps {
            return partial;
        }
        let (part, threads) = (seat.warp_origin()[1 - AXIS] / Self::OTHER.warp_step, warps * WARP_SIZE as u32);
        for index in 0..Self::OWN.count {
            if let Some(line) = Self::line(index).filter(|_| seat.lane & Self::OTHER.lane_mask == 0) {
                scratch.set(part as usize * lines + line, partial.registers.get(index));
            }
        }
        arch::sync_first(threads);
        let mut total = Self::splat(identity);
        for index in 0..Self::OWN.count {
            for part in 0..Self::OTHER.warps as usize {
                if let Some(line) = Self::line(index) {
                    total.registers.set(index, combine(total.registers.get(index), scratch.get(part * lines + line)));
                }
            }
        }
        arch::sync_first(threads);
        total
    }
}

impl<G: Descriptor, T: Element> PerRow<G, T> {
    /// The same values, for a description whose threads hold the same rows, such as the next product in a chain.
    #[inline]
    pub fn for_rows_of<H: Descriptor>(&self) -> PerRow<H, T> {
        const {
            let ([rows, cols], [others, across]) = (Whole::<G>::TILING.0, Whole::<H>::TILING.0);
            if !rows.is(&others) || cols.warps != across.warps {
                panic!(
                    "the threads of the two descriptions hold different rows: give both WholeRows, one M and one BlockDim"
                );
            }
        };
        Margin { registers: self.registers, marker: PhantomData }
    }
}

/// All threads of the product make the same call. `combine` is associative and commutative, and leaves a value as it
/// is beside `identity`. The order of its calls is fixed, so the result is the same each time.
impl<G: Descriptor, T: Element> Accumulator<G, T> {
    /// The elements of scratch memory that a reduction across warps needs.
    pub const SCRATCH_LEN: usize = {
        let [rows, cols] = Whole::<G>::TILING.0;
        max(
            (rows.warps > 1) as usize * rows.warps as usize * G::N,
            (cols.warps > 1) as usize * cols.warps as usize * G::M,
        )
    };

    /// Combines the elements of each row, by shuffles alone. A warp must own whole rows, as with
    /// [`WholeRows`](dx_core::WholeRows).
    #[track_caller]
    #[inline]
    pub fn reduce_rows(&self, identity: T, combine: impl Fn(T, T) -> T) -> PerRow<G, T> {
        const {
            let warps = Whole::<G>::TILING.0[1].warps as usize;
            if warps > 1 {
                refusal!(
                    Invalid,
                    "each row lies on {} warps: add WholeRows to the description, or use `reduce_rows_in`",
                    warps
                )
                .panic();
            }
        };
        let _site = arch::enter();
        Margin::within_warp(self, identity, &combine)
    }

    /// Combines the elements of each row, whoever owns them. It waits for the other threads.
    ///
    /// # Panics
    /// If `scratch` is shorter than [`Self::SCRATCH_LEN`].
    #[track_caller]
    #[inline]
    pub fn reduce_rows_in(&self, scratch: SharedVector<T>, identity: T, combine: impl Fn(T, T) -> T) -> PerRow<G, T> {
        Margin::across_warps(self, scratch, identity, combine)
    }

    /// [`Self::reduce_rows_in`] for each column.
    #[track_caller]
    #[inline]
    pub fn reduce_cols_in(&self, scratch: SharedVector<T>, identity: T, combine: impl Fn(T, T) -> T) -> PerCol<G, T> {
        Margin::across_warps(self, scratch, identity, combine)
    }
}
