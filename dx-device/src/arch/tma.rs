//! Hopper's copy engine (TMA), which moves a box of a matrix as a tensor map describes it.
//!
//! A tensor map is identified by its index. On the GPU, a launch's maps are an extra parameter that the builder adds.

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
    first + u64::from(map * dx_core::TENSOR_MAP_BYTES as u32)
}

/// This is only a hint, so the map may even be one that the launch left empty.
#[inline(always)]
#[cfg_attr(not(target_os = "cuda"), allow(unused_variables))]
pub fn prefetch_tensor_map(map: u32) {
    #[cfg(target_os = "cuda")]
    unsafe {
        asm!("prefetch.tensormap [{}];", in(reg64) map_address(map), options(nostack));
    }
}

/// Where a box starts, with the contiguous dimension first.
#[derive(Clone, Copy)]
pub enum Coordinates {
    /// The index within a line (a row if row-major, or else a column), the line, and the matrix of the batch.
    Plain([u32; 3]),
    /// Like `Plain`, but each of the first two is split into the index within a fractal and the index of the fractal.
    Fractal([u32; 5]),
}

/// Starts to load the box at `at`, whose bytes count towards the mbarrier `barrier`. `members` is a multicast mask,
/// with a bit for each block of the cluster: each of those blocks gets the data, and the count on its own mbarrier.
#[inline(always)]
pub unsafe fn tma_load(to: u32, map: u32, at: Coordinates, barrier: u32, members: Option<u16>) {
    #[cfg(target_os = "cuda")]
    unsafe {
        macro_rules! issue {
            ($rank:literal, $list:literal, [$($at:expr),*], $space:literal, $form:literal, $last:literal $(, $members:expr)?) => {
                asm!(
                    concat!("cp.async.bulk.tensor.", $rank, "d.shared::", $space, ".global.mbarrier::complete_tx::bytes", $form, " [{}], [{}, {{", $list, "}}], [{}]", $last),
                    in(reg32) to, in(reg64) map_address(map), $(in(reg32) $at,)*
                    in(reg32) barrier, $(in(reg16) $members,)? options(nostack)
                )
            };
            ($rank:literal, $list:literal, $at:tt) => {
                match members {
                    // On sm_120, a `shared::cluster` destination compiles to a slow call, so use `shared::cta`.
                    None if super::has(super::Feature::LocalTma) => issue!($rank, $list, $at, "cta", "", ";"),
                    None => issue!($rank, $list, $at, "cluster", "", ";"),
                    Some(members) => issue!($rank, $list, $at, "cluster", ".multicast::cluster", ", {};", members),
                }
            };
        }
        match at {
            Coordinates::Plain([x, y, z]) => issue!(3, "{}, {}, {}", [x, y, z]),
            Coordinates::Fractal([v, w, x, y, z]) => issue!(5, "{}, {}, {}, {}, {}", [v, w, x, y, z]),
        }
    }
    #[cfg(not(target_os = "cuda"))]
    emulator::load_bulk(&twin::pieces(&twin::map(map), to, at), barrier, members);
}

/// Prefetches the box at `at` into L2. This is only a hint, with no effect on results.
#[inline(always)]
#[cfg_attr(not(target_os = "cuda"), allow(unused_variables))]
pub unsafe fn tma_prefetch(map: u32, at: Coordinates) {
    #[cfg(target_os = "cuda")]
    unsafe {
        macro_rules! issue {
            ($rank:literal, $list:literal, $($at:expr),*) => {
                asm!(
                    concat!("cp.async.bulk.prefetch.tensor.", $rank, "d.L2.global [{}, {{", $list, "}}];"),
                    in(reg64) map_address(map), $(in(reg32) $at,)* options(nostack)
                )
            };
        }
        match at {
            Coordinates::Plain([x, y, z]) => issue!(3, "{}, {}, {}", x, y, z),
            Coordinates::Fractal([v, w, x, y, z]) => issue!(5, "{}, {}, {}, {}, {}", v, w, x, y, z),
        }
    }
}

/// Starts to store the box at `at`, clipped to the matrix. If the box covers the end of a line, that end must be on a
/// multiple of 16 bytes, as the hardware writes whole pieces of 16 bytes.
#[inline(always)]
pub unsafe fn tma_store(from: u32, map: u32, at: Coordinates) {
    #[cfg(target_os = "cuda")]
    unsafe {
        macro_rules! issue {
            ($rank:literal, $list:literal, $($at:expr),*) => {
                asm!(
                    concat!("cp.async.bulk.tensor.", $rank, "d.global.shared::cta.bulk_group [{}, {{", $list, "}}], [{}];"),
                    in(reg64) map_address(map), $(in(reg32) $at,)* in(reg32) from, options(nostack)
                )
            };
        }
        match at {
            Coordinates::Plain([x, y, z]) => issue!(3, "{}, {}, {}", x, y, z),
            Coordinates::Fractal([v, w, x, y, z]) => issue!(5, "{}, {}, {}, {}, {}", v, w, x, y, z),
        }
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

/// Waits until all the thread's committed groups of stores, except the latest `NEWEST`, have read shared memory.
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
    use super::Coordinates;
    use crate::arch::emulator::{self, Piece};
    use dx_core::{Feature, TensorMap};
    use std::{format, vec::Vec};

    pub fn map(map: u32) -> TensorMap {
        let found = emulator::launch_shape(|launch| {
            launch.tensor_maps.get(map as usize).copied().filter(|_| launch.features.has(Feature::Tma))
        });
        found.unwrap_or_else(|| emulator::refuse(&format!("uses the tensor map {map}, which the launch does not have")))
    }

    pub fn pieces(map: &TensorMap, shared: u32, at: Coordinates) -> Vec<Piece> {
        let at: &[u32] = match &at {
            Coordinates::Plain(at) => at,
            Coordinates::Fractal(at) => at,
        };
        let ([line, outer @ ..], size) = (&map.dimensions, map.element_bytes);
        let first = at[0] as usize * size;
        if !shared.is_multiple_of(128) || !first.is_multiple_of(16) || at.len() != map.rank {
            emulator::refuse(&format!(
                "moves a box of {} dimensions from byte {first} of its lines to {shared:#x}: use {} dimensions, a \
                 byte that is a multiple of 16, and an address that is a multiple of 128",
                at.len(),
                map.rank
            ));
        }
        let (per_line, outer) = (line.side * size / 16, &outer[..map.rank - 1]);
        let pitch = (16 * per_line).max(map.swizzle);
        let piece = |index: usize| {
            let within = index % per_line * 16;
            let (along, plain) = (first + within, shared as usize + index / per_line * pitch + within);
            let (mut offset, mut rest) = (Some(along), index / per_line);
            for (dimension, &start) in outer.iter().zip(&at[1..]) {
                let place = start as usize + rest % dimension.side;
                offset = offset.filter(|_| place < dimension.extent).map(|offset| offset + place * dimension.stride);
                rest /= dimension.side;
            }
            Piece {
                shared: (plain ^ (plain >> 7 << 4 & (map.swizzle - 1))) as u32,
                global: offset.map_or(0, |offset| map.address + offset as u64),
                present: offset.map_or(0, |_| (line.extent * size).saturating_sub(along).min(16)),
            }
        };
        (0..per_line * outer.iter().map(|dimension| dimension.side).product::<usize>()).map(piece).collect()
    }
}
