//! Barriers, fences and exchanges within a warp.

#[cfg(not(target_os = "cuda"))]
use super::emulator::{self, Group};
use super::registers::Vector;
#[cfg(target_os = "cuda")]
use super::{Feature, asm};
use dx_core::{Element, Fork};

intrinsics! {
    #[link_name = "llvm.nvvm.barrier.cta.sync.aligned.all"]
    fn barrier(id: u32);
    #[link_name = "llvm.nvvm.barrier.cta.sync.aligned.count"]
    fn barrier_of_some(id: u32, threads: u32);
    #[link_name = "llvm.nvvm.barrier.cluster.arrive.relaxed"]
    fn cluster_arrive();
    #[link_name = "llvm.nvvm.barrier.cluster.wait"]
    fn cluster_wait();
    #[link_name = "llvm.nvvm.bar.warp.sync"]
    fn warp_barrier(mask: u32);
    #[link_name = "llvm.nvvm.shfl.sync.idx.i32"]
    fn shuffle_index(mask: u32, value: u32, lane: u32, clamp: u32) -> u32;
    #[link_name = "llvm.nvvm.shfl.sync.bfly.i32"]
    fn shuffle_butterfly(mask: u32, value: u32, lanes: u32, clamp: u32) -> u32;
    #[link_name = "llvm.nvvm.shfl.sync.up.i32"]
    fn shuffle_up(mask: u32, value: u32, delta: u32, clamp: u32) -> u32;
    #[link_name = "llvm.nvvm.shfl.sync.down.i32"]
    fn shuffle_down(mask: u32, value: u32, delta: u32, clamp: u32) -> u32;
    #[link_name = "llvm.nvvm.vote.ballot.sync"]
    fn vote_ballot(mask: u32, vote: bool) -> u32;
    #[link_name = "llvm.nvvm.redux.sync.umax"]
    fn reduce_max(value: u32, mask: u32) -> u32;
}

/// A barrier of the block. After a fork, only the consumers take part.
#[inline(always)]
pub fn sync_block() {
    #[cfg(target_os = "cuda")]
    unsafe {
        if super::forks(Fork::Never) { barrier(0) } else { barrier_of_some(0, super::thread_count()) }
    }
    #[cfg(not(target_os = "cuda"))]
    emulator::barrier(Group::Block);
}

/// A barrier of the block's first `threads` threads, which are whole warps.
#[inline(always)]
pub fn sync_first(threads: u32) {
    if threads == super::least_threads() && !super::forks(Fork::AtRun) {
        return sync_block();
    }
    #[cfg(target_os = "cuda")]
    unsafe {
        barrier_of_some(barrier_id(threads), threads);
    }
    #[cfg(not(target_os = "cuda"))]
    emulator::barrier(Group::First { count: threads as usize, id: barrier_id(threads) as usize });
}

/// Named barriers with different thread counts may be in use at once, so each count needs its own id from 1 to 15 (0 is
/// the whole block's). From 64 threads on, only counts above 256 that are not whole warpgroups have to share an id. The
/// CPU executor reports a block that uses two counts with the same id.
#[inline(always)]
fn barrier_id(threads: u32) -> u32 {
    match threads / 32 {
        warps @ ..=8 => warps.max(2) - 1,
        warps if warps.is_multiple_of(4) => 5 + warps / 4,
        warps => 13 + warps % 3,
    }
}

/// A barrier of all threads in a cluster of `blocks`, before they fork. Between blocks it is relaxed, as a full release
/// costs a microsecond: it orders only what [`fence_mbarrier_init`](super::fence_mbarrier_init) released.
#[inline(always)]
pub fn sync_cluster(blocks: u32) {
    #[cfg(target_os = "cuda")]
    unsafe {
        if blocks > 1 {
            cluster_arrive();
            cluster_wait();
        } else {
            barrier(0);
        }
    }
    #[cfg(not(target_os = "cuda"))]
    emulator::barrier(if blocks > 1 { Group::Cluster } else { Group::Block });
}

#[inline(always)]
pub fn sync_warp() {
    #[cfg(target_os = "cuda")]
    unsafe {
        warp_barrier(u32::MAX);
    }
    #[cfg(not(target_os = "cuda"))]
    emulator::barrier(Group::Warp);
}

#[inline(always)]
pub fn fence_block() {
    #[cfg(target_os = "cuda")]
    unsafe {
        asm!("fence.acq_rel.cta;", options(nostack));
    }
    #[cfg(not(target_os = "cuda"))]
    emulator::fence(emulator::Scope::Block);
}

#[inline(always)]
pub fn fence_device() {
    #[cfg(target_os = "cuda")]
    unsafe {
        asm!("fence.acq_rel.gpu;", options(nostack));
    }
    #[cfg(not(target_os = "cuda"))]
    emulator::fence(emulator::Scope::Device);
}

/// Makes the thread's earlier writes to shared memory visible to the async proxy, through which wgmma and TMA read.
#[inline(always)]
pub fn fence_proxy_async() {
    #[cfg(target_os = "cuda")]
    if super::has(Feature::Tma) {
        unsafe { asm!("fence.proxy.async.shared::cta;", options(nostack)) };
    }
    #[cfg(not(target_os = "cuda"))]
    emulator::fence_proxy();
}

/// [`fence_proxy_async`] under a predicate. With a branch, ptxas would move arithmetic across it and keep the operands
/// live until then.
#[inline(always)]
pub fn fence_proxy_async_if(condition: bool) {
    #[cfg(target_os = "cuda")]
    if super::has(Feature::Tma) {
        unsafe {
            asm!("{{ .reg .pred p; setp.ne.u32 p, {}, 0; @p fence.proxy.async.shared::cta; }}", in(reg32) u32::from(condition), options(nostack))
        };
    }
    #[cfg(not(target_os = "cuda"))]
    if condition {
        emulator::fence_proxy();
    }
}

/// How a shuffle finds the lane to read.
#[derive(Clone, Copy, Debug)]
pub enum Shuffle {
    Index,
    Xor,
    Up,
    Down,
}

/// Only the low five bits of `operand` count. A lane whose source lies outside 0 to 31 keeps its value. A lane whose
/// source is a thread that the block lacks gets an undefined value on a GPU.
#[inline(always)]
pub fn shuffle(mode: Shuffle, value: u32, operand: u32) -> u32 {
    #[cfg(target_os = "cuda")]
    unsafe {
        match mode {
            Shuffle::Index => shuffle_index(u32::MAX, value, operand, 31),
            Shuffle::Xor => shuffle_butterfly(u32::MAX, value, operand, 31),
            Shuffle::Up => shuffle_up(u32::MAX, value, operand, 0),
            Shuffle::Down => shuffle_down(u32::MAX, value, operand, 31),
        }
    }
    #[cfg(not(target_os = "cuda"))]
    {
        let (lane, operand) = (super::thread_rank() % 32, operand % 32);
        let source = match mode {
            Shuffle::Index => operand,
            Shuffle::Xor => lane ^ operand,
            Shuffle::Up => lane.wrapping_sub(operand),
            Shuffle::Down => lane + operand,
        };
        let mut mine = (value, source as usize);
        emulator::collective(Group::Warp, "shuffle", &mut mine, |lanes| {
            let offered: std::vec::Vec<u32> = lanes.iter().map(|lane| lane.0).collect();
            for (lane, (value, source)) in lanes.iter_mut().map(|lane| &mut **lane).enumerate() {
                if (offered.len()..32).contains(source) {
                    emulator::refuse(&std::format!(
                        "is in a shuffle in which lane {lane} reads lane {source}, but the block ends after lane {} of \
                         this warp: give the block a multiple of 32 threads, or read only lanes that exist",
                        offered.len() - 1
                    ));
                }
                *value = *offered.get(*source).unwrap_or(value);
            }
        });
        mine.0
    }
}

/// [`shuffle`] of a value of any size.
#[inline(always)]
pub(crate) fn exchange<T: Element>(mode: Shuffle, value: T, operand: u32) -> T {
    let mut words = Vector::of(value);
    for word in 0..size_of::<T>().div_ceil(4) {
        words.0[word] = shuffle(mode, words.0[word], operand);
    }
    words.get(0)
}

#[inline(always)]
pub fn ballot(vote: bool) -> u32 {
    #[cfg(target_os = "cuda")]
    unsafe {
        vote_ballot(u32::MAX, vote)
    }
    #[cfg(not(target_os = "cuda"))]
    {
        let mut mine = u32::from(vote);
        emulator::collective(Group::Warp, "vote", &mut mine, |lanes| {
            let votes = lanes.iter().enumerate().map(|(lane, vote)| **vote << lane).sum();
            lanes.iter_mut().for_each(|lane| **lane = votes);
        });
        mine
    }
}

/// The largest `value` in the warp. Needs sm_80.
#[inline(always)]
pub fn warp_max(value: u32) -> u32 {
    #[cfg(target_os = "cuda")]
    unsafe {
        reduce_max(value, u32::MAX)
    }
    #[cfg(not(target_os = "cuda"))]
    {
        let mut mine = value;
        emulator::collective(Group::Warp, "redux", &mut mine, |lanes| {
            let largest = lanes.iter().fold(0, |largest, value| largest.max(**value));
            lanes.iter_mut().for_each(|lane| **lane = largest);
        });
        mine
    }
}
