//! Remembers which elements of shared memory lie beyond the edge of the matrix that they were copied from.
//!
//! A GPU has no such record, so it is used only for reports and never affects a result.

use crate::fault::FaultKind;
use crate::hardware::memory::SHARED_BASE;
use crate::run::block::Block;
use crate::run::thread::{checked, with_block};
use std::ops::Range;

/// Where an element of shared memory came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// The kernel computed it.
    Computed,
    /// It was copied from inside a matrix.
    Copied,
    /// From beyond the end of its line (a row or a column, by the tile's order). So it also holds for the transpose.
    BeyondEnd,
    /// From beyond the last line.
    BeyondLines,
    /// From beyond both the end of its line and the last line.
    BeyondBoth,
}

impl Origin {
    fn is_beyond(self, is_inner_axis: bool) -> bool {
        self == Self::BeyondBoth || self == if is_inner_axis { Self::BeyondEnd } else { Self::BeyondLines }
    }
}

/// A tile in the running block's shared memory.
pub struct SharedTile<'a> {
    /// Its rows and columns.
    pub shape: [u32; 2],
    /// The axis along which its elements are adjacent.
    pub inner_axis: usize,
    /// Gives the address of the element at `[row, col]`.
    pub address: &'a dyn Fn([u32; 2]) -> u32,
}

/// A tile's shape, and where three of its corners lie.
type TileKey = ([u32; 2], [usize; 3]);

#[derive(Default)]
pub(crate) struct Origins {
    /// An element's origin is stored at its first byte. The vector is empty until a tile is filled.
    of_bytes: Vec<Origin>,
    /// Caches the results of [`extent_of`] until an origin changes, as every thread asks for the same tiles.
    extents: Vec<(TileKey, [u32; 2])>,
}

impl Block {
    fn offset_of(&self, address: u32) -> usize {
        self.member() * self.shared_stride + (address - SHARED_BASE) as usize
    }

    fn origin_at(&self, offset: usize) -> Origin {
        self.origins.of_bytes.get(offset).copied().unwrap_or(Origin::Computed)
    }

    /// Marks bytes that the running thread writes as computed, unless it is filling a tile.
    pub fn forget_origin(&mut self, range: &Range<usize>) {
        if !self.threads[self.current].is_filling
            && let Some(origins) = self.origins.of_bytes.get_mut(range.clone())
            && origins.iter().any(|&origin| origin != Origin::Computed)
        {
            origins.fill(Origin::Computed);
            self.origins.extents.clear();
        }
    }
}

/// Whether padding is checked. It is not while profiling, as the checks repeat some of the kernel's work.
pub fn checks_padding() -> bool {
    with_block(|block| block.common.launch.checks && !block.common.launch.counts)
}

/// While this guard lives, the thread's writes do not change the origins that [`set_origins`] recorded.
#[must_use]
pub struct Filling(());

/// Marks the thread as writing its share of a whole tile, until the guard is dropped.
pub fn start_filling() -> Filling {
    with_block(|block| block.thread().is_filling = true);
    Filling(())
}

impl Drop for Filling {
    fn drop(&mut self) {
        with_block(|block| block.thread().is_filling = false);
    }
}

/// Gives the tile's first `extent` rows and columns the origin `inside`, and marks the rest as padding.
pub fn set_origins(tile: &SharedTile, extent: [u32; 2], inside: Origin) {
    with_block(|block| {
        let (start, origins) = (block.offset_of(SHARED_BASE), &mut block.origins);
        origins.of_bytes.resize(block.shared.len(), Origin::Computed);
        origins.extents.clear();
        for row in 0..tile.shape[0] {
            for col in 0..tile.shape[1] {
                let offset = start + ((tile.address)([row, col]) - SHARED_BASE) as usize;
                let is_beyond = [row >= extent[0], col >= extent[1]];
                origins.of_bytes[offset] = match (is_beyond[tile.inner_axis], is_beyond[1 - tile.inner_axis]) {
                    (false, false) => inside,
                    (true, false) => Origin::BeyondEnd,
                    (false, true) => Origin::BeyondLines,
                    (true, true) => Origin::BeyondBoth,
                };
            }
        }
    });
}

/// The smallest extent that covers everything in a tile except padding. `None` if the kernel computed its last element.
pub fn extent_of(tile: &SharedTile) -> Option<[u32; 2]> {
    let [last_row, last_col] = [tile.shape[0].checked_sub(1)?, tile.shape[1].checked_sub(1)?];
    with_block(|block| {
        let offset = |at| block.offset_of((tile.address)(at));
        match block.origin_at(offset([last_row, last_col])) {
            Origin::Computed => return None,
            Origin::Copied => return Some(tile.shape),
            _ => {}
        }
        let key = (tile.shape, [[0, 0], [last_row, 0], [0, last_col]].map(offset));
        if let Some((_, extent)) = block.origins.extents.iter().find(|(known, _)| *known == key) {
            return Some(*extent);
        }
        let all = (0..=last_row).flat_map(|row| (0..=last_col).map(move |col| [row, col]));
        let mut extent = [0, 0];
        for at in all {
            let origin = block.origin_at(offset(at));
            for axis in (0..2).filter(|&axis| !origin.is_beyond(axis == tile.inner_axis)) {
                extent[axis] = extent[axis].max(at[axis] + 1);
            }
        }
        block.origins.extents.push((key, extent));
        Some(extent)
    })
}

/// Returns an element of shared memory and its origin, without checking or counting the access.
pub fn peek(address: u32, bytes: usize) -> (u128, Origin) {
    with_block(|block| {
        let offset = block.offset_of(address);
        (block.shared_value(offset..offset + bytes), block.origin_at(offset))
    })
}

/// How often the running thread has written global memory, or changed anything by an atomic.
pub fn results_written() -> u64 {
    with_block(|block| block.thread().results_written)
}

/// Stops the grid, as padding reaches a result. The message is "thread 3 at file:line" followed by `what`.
pub fn report_padding(what: &str) {
    checked(|block| Err(block.thread_fault(FaultKind::Padding, what)))
}
