//! mbarriers: barriers in shared memory that count arrivals and bytes. They need sm_80. Counting bytes, and arriving in
//! another block of the cluster, need sm_90.

#[cfg(not(target_os = "cuda"))]
use super::emulator;
#[cfg(target_os = "cuda")]
use super::{Feature, asm, has};

/// Each phase will end after `arrivals` arrivals. Other threads may use the mbarrier after [`fence_mbarrier_init`] and
/// a barrier of the block or cluster.
#[inline(always)]
pub unsafe fn mbarrier_init(barrier: u32, arrivals: u32) {
    #[cfg(target_os = "cuda")]
    unsafe {
        asm!("mbarrier.init.shared.b64 [{}], {};", in(reg32) barrier, in(reg32) arrivals, options(nostack));
    }
    #[cfg(not(target_os = "cuda"))]
    emulator::init_mbarrier(barrier, arrivals);
}

#[inline(always)]
pub fn fence_mbarrier_init() {
    #[cfg(target_os = "cuda")]
    if has(Feature::Clusters) {
        unsafe { asm!("fence.mbarrier_init.release.cluster;", options(nostack)) };
    }
}

#[inline(always)]
pub unsafe fn mbarrier_arrive(barrier: u32) {
    #[cfg(target_os = "cuda")]
    unsafe {
        asm!("mbarrier.arrive.shared.b64 _, [{}];", in(reg32) barrier, options(nostack));
    }
    #[cfg(not(target_os = "cuda"))]
    emulator::arrive_at_mbarrier(barrier, None, 0);
}

/// [`mbarrier_arrive`] under a predicate.
#[inline(always)]
pub unsafe fn mbarrier_arrive_if(barrier: u32, arrives: bool) {
    #[cfg(target_os = "cuda")]
    unsafe {
        asm!("{{ .reg .pred p; setp.ne.u32 p, {1}, 0; @p mbarrier.arrive.shared.b64 _, [{0}]; }}", in(reg32) barrier, in(reg32) u32::from(arrives), options(nostack));
    }
    #[cfg(not(target_os = "cuda"))]
    if arrives {
        emulator::arrive_at_mbarrier(barrier, None, 0);
    }
}

/// Arrives, and makes the phase wait for `bytes` from TMA too.
#[inline(always)]
pub unsafe fn mbarrier_arrive_expecting(barrier: u32, bytes: u32) {
    #[cfg(target_os = "cuda")]
    unsafe {
        asm!("mbarrier.arrive.expect_tx.shared::cta.b64 _, [{}], {};", in(reg32) barrier, in(reg32) bytes, options(nostack));
    }
    #[cfg(not(target_os = "cuda"))]
    emulator::arrive_at_mbarrier(barrier, None, bytes);
}

/// If `arrives`, arrives at the mbarrier with this address in the cluster's block `member`. The condition is a
/// predicate and not a branch, which keeps the warp's loops uniform.
#[inline(always)]
pub unsafe fn mbarrier_arrive_in(barrier: u32, member: u32, arrives: bool) {
    #[cfg(target_os = "cuda")]
    unsafe {
        if has(Feature::Clusters) {
            asm!(
                "{{ .reg .pred p; .reg .b32 there; setp.ne.u32 p, {2}, 0; mapa.shared::cluster.u32 there, {0}, {1};",
                "@p mbarrier.arrive.shared::cluster.b64 _, [there]; }}",
                in(reg32) barrier, in(reg32) member, in(reg32) u32::from(arrives), options(nostack)
            );
        } else if arrives {
            mbarrier_arrive(barrier);
        }
    }
    #[cfg(not(target_os = "cuda"))]
    if arrives {
        emulator::arrive_at_mbarrier(barrier, Some(member as usize), 0);
    }
}

/// Makes the phase also wait for the thread's earlier `cp.async` copies. This does not count as an arrival.
#[inline(always)]
pub unsafe fn mbarrier_await_copies(barrier: u32) {
    #[cfg(target_os = "cuda")]
    unsafe {
        asm!("cp.async.mbarrier.arrive.shared.b64 [{}];", in(reg32) barrier, options(nostack));
    }
    #[cfg(not(target_os = "cuda"))]
    emulator::tie_copies_to_mbarrier(barrier);
}

/// Waits while the barrier is in a phase of this parity.
#[inline(always)]
#[allow(named_asm_labels)] // In PTX, braces make a label local.
pub unsafe fn mbarrier_wait(barrier: u32, parity: u32) {
    #[cfg(target_os = "cuda")]
    unsafe {
        if has(Feature::Tma) {
            asm!(
                "{{ .reg .pred over; again: mbarrier.try_wait.parity.shared::cta.b64 over, [{}], {}; @!over bra again; }}",
                in(reg32) barrier, in(reg32) parity, options(nostack)
            );
        } else {
            asm!(
                "{{ .reg .pred over; again: mbarrier.test_wait.parity.shared.b64 over, [{}], {}; @!over nanosleep.u32 20; @!over bra again; }}",
                in(reg32) barrier, in(reg32) parity, options(nostack)
            );
        }
    }
    #[cfg(not(target_os = "cuda"))]
    emulator::wait_for_mbarrier(barrier, parity);
}
