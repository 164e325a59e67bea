//! Fetches the scales of fp8 operands for each stage.
//!
//! A stage has at most a few hundred bytes of scales, so the producer copies them one by one, which allows any strides.

use super::scheduler::Work;
use crate::arch::{self, fail};
use crate::gemm::scale_tile;
use crate::memory::copy::Team;
use crate::view::batch::GlobalBatch;
use dx_core::Descriptor;

/// Where the scales of a pipeline with the description `G` come from.
pub trait ScaleSupply<G> {
    const EXIST: bool;

    /// Starts this producer thread's copies for a step.
    ///
    /// # Safety
    /// `address` must point to the scales of an empty stage.
    unsafe fn copy(&self, work: Work, step: usize, address: u32, team: Team);
}

/// For a description with no scales, or with scales that are packed together with its codes.
pub struct NoScales;

impl<G> ScaleSupply<G> for NoScales {
    const EXIST: bool = false;

    #[inline]
    unsafe fn copy(&self, _: Work, _: usize, _: u32, _: Team) {}
}

/// The scales of A and B. Each has a row for each block of A's rows or B's columns, and a column for each along K.
pub struct Scales<'k>([GlobalBatch<'k, f32>; 2]);

/// Refuses scales if the description takes none, and refuses their absence if it needs them.
pub(super) const fn check_scales<G: Descriptor>(exist: bool) {
    if !exist {
        crate::gemm::check_unscaled::<G>();
    } else if G::DESCRIPTION.scale_tile().is_none() {
        panic!("`with_scales` needs a description of fp8 with ScalesA and ScalesB");
    }
}

impl<'k> Scales<'k> {
    /// Panics unless the scales have the shapes that `matrices` products of `m` x `n` x `k` need.
    #[track_caller]
    #[inline]
    pub(super) fn new<G: Descriptor>(
        [a, b]: [GlobalBatch<'k, f32>; 2],
        matrices: usize,
        [m, n, k]: [usize; 3],
    ) -> Self {
        let tile = const { scale_tile::<G>() };
        let [rows, cols, depth] = [m.div_ceil(tile.lines[0]), n.div_ceil(tile.lines[1]), k.div_ceil(tile.depth)];
        let ([a_rows, a_cols], [b_rows, b_cols]) = ([a.first.rows(), a.first.cols()], [b.first.rows(), b.first.cols()]);
        if [a_rows, a_cols] != [rows, depth] {
            fail!("the scales of A are {} x {}, but A has {} x {} blocks", a_rows, a_cols, rows, depth);
        }
        if [b_rows, b_cols] != [depth, cols] {
            fail!("the scales of B are {} x {}, but B has {} x {} blocks", b_rows, b_cols, depth, cols);
        }
        if (a.len != 1 && a.len != matrices) || (b.len != 1 && b.len != matrices) {
            fail!(
                "A has {} matrices of scales and B has {}, for {} products: give one for all, or one for each",
                a.len,
                b.len,
                matrices
            );
        }
        let spread = |batch: GlobalBatch<'k, f32>| GlobalBatch {
            stride: if batch.len == 1 { 0 } else { batch.stride },
            ..batch
        };
        Self([spread(a), GlobalBatch { first: b.first.transposed(), ..spread(b) }])
    }

    /// Starts the copies for the step that begins at this row of A, column of B and index along K.
    ///
    /// # Safety
    /// The condition of [`ScaleSupply::copy`] applies, and `matrix` must be an index into the product's batch.
    #[cfg_attr(target_os = "cuda", inline(always))]
    pub(super) unsafe fn copy_at<G: Descriptor>(
        &self,
        matrix: usize,
        [row, col, k]: [usize; 3],
        mut address: u32,
        team: Team,
    ) {
        let (tile, rank) = (const { scale_tile::<G>() }, team.here().rank as usize);
        for role in 0..2 {
            let (GlobalBatch { first, stride, .. }, block) = (self.0[role], k / tile.depth);
            let [down, along] = first.byte_strides();
            let start = first.address + (4 * matrix * stride) as u64 + block as u64 * along;
            for round in 0..tile.counts[role].div_ceil(team.size as usize) {
                let index = round * team.size as usize + rank;
                let line = [row, col][role] / tile.lines[role] + index;
                let exists = (line < first.rows()) & (block < first.cols());
                if index < tile.counts[role] {
                    let from = start.wrapping_add(down.wrapping_mul(line as u64));
                    // SAFETY: the stage has room for this scale, and `from` is read only if the scale exists.
                    unsafe { arch::copy_async_if(exists, address + 4 * index as u32, from, 4) };
                }
            }
            address += 4 * tile.counts[role] as u32;
        }
    }
}

impl<G: Descriptor> ScaleSupply<G> for Scales<'_> {
    const EXIST: bool = true;

    #[inline]
    unsafe fn copy(&self, work: Work, step: usize, address: u32, team: Team) {
        // SAFETY: `address` points to an empty stage's scales, and a tour names only matrices of the product.
        unsafe { self.copy_at::<G>(work.matrix, [work.row * G::M, work.col * G::N, step * G::K], address, team) }
    }
}
