//! Hands a partial sum from one block to another, warp by warp, through global memory.
//!
//! The scratch memory starts with a flag for each warp of each block, and every launch leaves those at zero.

use crate::arch::{self, Address};
use crate::number::add;
use crate::{Accumulator, Atomic};
use dx_core::{Descriptor, PipelinePlan, SCRATCH_FLAG_BYTES};

#[derive(Clone, Copy)]
pub struct Mailbox<'p> {
    pub scratch: u64,
    /// The sender.
    pub block: u32,
    pub plan: &'p PipelinePlan,
}

impl Mailbox<'_> {
    #[inline]
    fn flag(self) -> Atomic<'static, u32> {
        let index = self.block * (self.plan.roles.consumers as u32 / 32) + arch::thread_rank() / 32;
        // SAFETY: the host sized the scratch memory for the grid, as below.
        unsafe { Atomic::at(Address::Global(self.scratch + u64::from(4 * index))) }
    }

    #[inline]
    fn vector(self, index: usize) -> Address {
        let offset =
            SCRATCH_FLAG_BYTES as u32 + self.block * self.plan.partial_bytes() as u32 + 16 * arch::thread_rank();
        Address::Global(
            arch::opaque_address(self.scratch + u64::from(offset)) + (16 * index * self.plan.roles.consumers) as u64,
        )
    }

    #[track_caller]
    #[inline]
    pub fn send<G: Descriptor>(self, sum: &Accumulator<G>) {
        for index in 0..self.plan.sum_vectors {
            let words = &sum.registers.0[4 * index..];
            // SAFETY: the vector is this thread's own.
            unsafe {
                arch::store::<u32>(self.vector(index), 4, crate::bag::Bag([words[0], words[1], words[2], words[3]]))
            };
        }
        arch::sync_warp();
        if arch::thread_rank().is_multiple_of(32) {
            arch::fence_device();
            self.flag().store(1);
        }
        arch::sync_warp();
    }

    #[track_caller]
    #[inline]
    pub fn add_to<G: Descriptor>(self, sum: &mut Accumulator<G>) {
        // All lanes loop as one, so that ptxas still takes the loops around this one for uniform.
        while arch::ballot(self.flag().load() == 0) != 0 {}
        if arch::thread_rank().is_multiple_of(32) {
            arch::fence_device();
            self.flag().store(0);
        }
        arch::sync_warp();
        let per_vector = (16 / size_of::<G::C>()) as u32;
        for index in 0..self.plan.sum_vectors {
            // SAFETY: the sender's thread of the same rank wrote it.
            let values = unsafe { arch::load::<G::C>(self.vector(index), per_vector) };
            for value in 0..per_vector {
                let slot = index as u32 * per_vector + value;
                sum.registers.set::<G::C>(slot, add(sum.registers.get(slot), values.get(value)));
            }
        }
    }
}
