//! Hopper's copy engine (TMA), which moves a box of a matrix as a tensor map describes it.
//!
//! A map is known by its number among the launch's. On the GPU these are one more parameter, which the builder adds.

#[cfg(target_os = "cuda")]
use super::asm;
#[cfg(not(target_os = "cuda"))]
use super::emulator;

#[cfg(target_os = "cuda")]
#[inline(always)]
fn map_address(map: u32) -> u64 {
    let first: u64;
    unsafe {
        asm!("mov.u64 {0}, dx_tensor_maps; cvta.param.u64 {0}, {0};", out(reg64) first, options(pure, nomem, nostack))
    };
    first + u64::from(map * 128)
}

/// A hint. The map may be one that the launch left empty.
#[inline(always)]
#[cfg_attr(not(target_os = "cuda"), allow(unused_variables))]
pub fn prefetch_tensor_map(map: u32) {
    #[cfg(target_os = "cuda")]
    unsafe {
        asm!("prefetch.tensormap [{}];", in(reg64) map_address(map), options(nostack));
    }
}

/// Starts to load the box at `at`, and counts its bytes off `barrier`. With `members`, a bit for each block of the
/// cluster, it does both in each of those.
#[inline(always)]
pub unsafe fn tma_load(to: u32, map: u32, at: [u32; 3], barrier: u32, members: Option<u16>) {
    #[cfg(target_os = "cuda")]
    unsafe {
        macro_rules! issue {
            ($form:literal, $last:literal $(, $members:expr)?) => {
                asm!(
                    concat!("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes", $form, " [{}], [{}, {{{}, {}, {}}}], [{}]", $last),
                    in(reg32) to, in(reg64) map_address(map), in(reg32) at[0], in(reg32) at[1], in(reg32) at[2],
                    in(reg32) barrier, $(in(reg16) $members,)? options(nostack)
                )
            };
        }
        match members {
            None => issue!("", ";"),
            Some(members) => issue!(".multicast::cluster", ", {};", members),
        }
    }
    #[cfg(not(target_os = "cuda"))]
    emulator::load_bulk(&twin::pieces(&twin::map(map), to, at), barrier, members);
}

/// Starts to store what lies within the matrix of the box at `at`. No line may end within 16 bytes of it, as the
/// hardware would write all those.
#[inline(always)]
pub unsafe fn tma_store(from: u32, map: u32, at: [u32; 3]) {
    #[cfg(target_os = "cuda")]
    unsafe {
        asm!(
            "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [{}, {{{}, {}, {}}}], [{}];",
            in(reg64) map_address(map), in(reg32) at[0], in(reg32) at[1], in(reg32) at[2], in(reg32) from, options(nostack)
        );
    }
    #[cfg(not(target_os = "cuda"))]
    emulator::store_bulk(&twin::pieces(&twin::map(map), from, at));
}

#[inline(always)]
pub fn commit_stores() {
    #[cfg(target_os = "cuda")]
    unsafe {
        asm!("cp.async.bulk.commit_group;", options(nostack));
    }
    #[cfg(not(target_os = "cuda"))]
    emulator::commit_stores();
}

/// Waits until the thread's committed groups of stores, but for the last `NEWEST`, have read shared memory.
#[inline(always)]
pub fn wait_stores<const NEWEST: usize>() {
    #[cfg(target_os = "cuda")]
    unsafe {
        asm!("cp.async.bulk.wait_group.read {};", const NEWEST, options(nostack));
    }
    #[cfg(not(target_os = "cuda"))]
    emulator::wait_stores(NEWEST);
}

#[cfg(not(target_os = "cuda"))]
mod twin {
    use crate::arch::emulator::{self, Piece, TensorMap};
    use std::{format, vec::Vec};

    pub fn map(map: u32) -> TensorMap {
        let found =
            emulator::launch_shape(|launch| launch.tensor_maps.get(map as usize).copied().filter(|_| launch.sm >= 90));
        found.unwrap_or_else(|| emulator::refuse(&format!("uses the tensor map {map}, which the launch does not have")))
    }

    pub fn pieces(map: &TensorMap, shared: u32, at: [u32; 3]) -> Vec<Piece> {
        let ([x, y, z], size) = (at.map(|coordinate| coordinate as usize), map.element_bytes);
        if !shared.is_multiple_of(128) || !(x * size).is_multiple_of(16) {
            emulator::refuse(&format!(
                "moves a box from byte {} of its lines to {shared:#x}: use multiples of 16 and 128",
                x * size
            ));
        }
        let per_line = map.box_extents[0] * size / 16;
        let piece = |index: usize| {
            let (along, line, plain) =
                (x * size + index % per_line * 16, y + index / per_line, shared as usize + 16 * index);
            let exists = line < map.extents[1] && z < map.extents[2];
            Piece {
                shared: (plain ^ (plain >> 7 << 4 & (map.swizzle - 1))) as u32,
                global: if exists {
                    map.address + (along + line * map.strides[0] + z * map.strides[1]) as u64
                } else {
                    0
                },
                present: if exists { (map.extents[0] * size).saturating_sub(along).min(16) } else { 0 },
            }
        };
        (0..per_line * map.box_extents[1]).map(piece).collect()
    }
}
