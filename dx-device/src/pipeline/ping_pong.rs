//! Ping-pong: one of two consumer warpgroups finishes each tile a few steps before the other.
//!
//! One warpgroup is enough to keep the tensor cores busy, so each multiplies while the other runs its epilogue. There
//! is no ping-pong if each step's partial sums are scaled or added to wider sums in registers, as fp8's are. A
//! warpgroup then leaves the tensor cores to the other in every step anyway.

use super::ring::RingLayout;
use crate::arch;
use dx_core::STAGE_BARRIER_BYTES;

/// The most steps by which one warpgroup leads. Each step of lead holds a stage that the producer could otherwise
/// refill. So a grouped pipeline, whose weights come from memory and not from L2, is faster with a short lead.
const MAX_LEAD: u32 = 3;
const GROUPED_LEAD: u32 = 1;

/// An mbarrier that follows the ring's. The leading warpgroup arrives on it once it has started its last step.
pub struct PingPong {
    place: RingLayout,
    phase: u32,
    leads: bool,
    lead: u32,
}

#[inline]
fn barrier(place: RingLayout) -> Option<u32> {
    (place.uses_wgmma && place.consumers == 256).then_some(place.barriers + place.depth * STAGE_BARRIER_BYTES as u32)
}

impl PingPong {
    /// Initialises the mbarrier. The whole block calls this, and then synchronises.
    #[inline]
    pub fn open(place: RingLayout) {
        if let Some(barrier) = barrier(place)
            && arch::thread_rank() == 32
        {
            // SAFETY: the plan reserves shared memory for this mbarrier.
            unsafe { arch::mbarrier_init(barrier, 4) };
            arch::fence_mbarrier_init();
        }
    }

    #[inline]
    pub fn new(place: RingLayout, is_grouped: bool) -> Self {
        Self {
            place,
            phase: 0,
            leads: arch::uniform_warp_index() < 4,
            lead: if is_grouped { GROUPED_LEAD } else { MAX_LEAD },
        }
    }

    /// Call this after each step, when `left` of the tile's `steps` are still to be started.
    #[inline]
    pub fn after_step(&mut self, steps: u32, left: u32) {
        // Unless a tile has more steps than the ring has stages, the leader could get a whole mbarrier phase ahead.
        let Some(barrier) = barrier(self.place).filter(|_| steps > self.place.depth) else { return };
        if self.leads && left == 0 {
            // SAFETY: `open` has initialised this mbarrier.
            unsafe { arch::mbarrier_arrive_if(barrier, arch::thread_rank().is_multiple_of(32)) };
        }
        // The lead is below the depth, as the follower still holds a stage and the leader needs all later ones.
        if !self.leads && left == self.lead.min(self.place.depth - 1) {
            // SAFETY: `open` has initialised this mbarrier.
            unsafe { arch::mbarrier_wait(barrier, self.phase) };
            self.phase ^= 1;
        }
    }
}
