//! A loop over several stages of `cp.async`, for a block that has no producer.

use super::stage::Stage;
use crate::arch;
use crate::memory::copy::{copy_commit, copy_wait, copy_wait_prior};
use crate::memory::slicer::SharedMemory;
use crate::view::access::InKernel;
use core::marker::PhantomData;
use dx_layout::{MAX_ALIGNMENT, refusal};

/// `DEPTH` stages in shared memory, each a [`Stage`] of type `S`, which the block fills ahead of the step that it works
/// on. `DEPTH` is 2 to 8.
///
/// The same threads copy and compute. For a producer with threads of its own, use a pipeline or
/// [`Roles`](super::Roles).
///
/// # Example
/// ```
/// use dx::prelude::*;
///
/// type G = Blas<(Size<16, 16, 4>, Sm<80>)>;
/// type Stages<'k> = Multistage<'k, StageOf<G>, 3>;
///
/// #[kernel(sm = 80, block = G::BLOCK_DIM, shared = Stages::SHARED_SIZE)]
/// fn one_tile(a: Global<f32>, b: Global<f32>, c: GlobalMut<f32>, shared: SharedMemory) {
///     let mut sum = G::accumulator();
///     Stages::new(&shared).run(
///         a.cols().div_ceil(G::K),
///         |step, (tile_a, tile_b)| {
///             copy(a.tile(0, step), tile_a);
///             copy(b.tile(step, 0), tile_b);
///         },
///         |_, (tile_a, tile_b)| G::execute(tile_a, tile_b, &mut sum),
///     );
///     sum.store(c);
/// }
///
/// let device = Device::cpu();
/// let a = Matrix::new(device.upload(&[3.0; 20])?, Layout::row_major(1, 20))?;
/// let mut c = Matrix::new(device.zeros(1)?, Layout::row_major(1, 1))?;
/// one_tile::launch(&device, 1, (&a, &a.view().transposed(), &mut c))?;
/// assert_eq!(c.memory().to_vec()?, [180.0]);
/// # Ok::<(), dx::Error>(())
/// ```
pub struct Multistage<'k, S, const DEPTH: usize> {
    address: u32,
    marker: InKernel<'k, S>,
}

impl<'k, S: Stage, const DEPTH: usize> Multistage<'k, S, DEPTH> {
    /// The bytes of shared memory that [`Self::new`] takes. The stages start at the next multiple of 1024 bytes.
    pub const SHARED_SIZE: usize = match DEPTH {
        2..=8 => DEPTH * S::BYTES,
        _ => refusal!(Invalid, "a `Multistage` cannot have {} stages: use 2 to 8", DEPTH).panic(),
    };

    /// Takes the stages from `shared`. All threads of the block make this call.
    ///
    /// # Panics
    /// If fewer than [`Self::SHARED_SIZE`] bytes are free.
    #[track_caller]
    #[inline]
    pub fn new(shared: &SharedMemory<'k>) -> Self {
        let offset = shared.take(MAX_ALIGNMENT, Self::SHARED_SIZE);
        for stage in 0..DEPTH {
            S::name(offset + (stage * S::BYTES) as u32);
        }
        Self { address: arch::shared_base() + offset, marker: PhantomData }
    }

    /// Calls `load(step, tiles)` and later `compute(step, tiles)` for each step below `steps`, in order. The loads run
    /// up to `DEPTH - 1` steps ahead.
    ///
    /// `load` starts the copies into the tiles, and `compute` finds them complete, so neither needs a barrier. All
    /// threads of the block make the same call. It ends with a [`copy_wait`], so the stages can be used again.
    #[track_caller]
    #[cfg_attr(target_os = "cuda", inline(always))]
    pub fn run(
        &mut self,
        steps: usize,
        mut load: impl FnMut(usize, S::Tiles<'k>),
        mut compute: impl FnMut(usize, S::Tiles<'k>),
    ) {
        // SAFETY: `new` has reserved shared memory for `DEPTH` stages.
        let tiles = |stage: u32| unsafe { S::tiles(self.address + stage * S::BYTES as u32, None) };
        // A single loop, so that `load` is inlined only once. The first `DEPTH - 1` iterations only load.
        let mut stage = 0;
        for step in 0..steps.saturating_add(DEPTH - 1) {
            arch::keep_rolled();
            let computed = step.checked_sub(DEPTH - 1);
            if computed.is_some() {
                Self::wait_for_oldest();
            }
            if step < steps {
                load(step, tiles(stage));
            }
            copy_commit();
            stage = if stage + 1 == DEPTH as u32 { 0 } else { stage + 1 };
            if let Some(step) = computed {
                compute(step, tiles(stage));
            }
        }
        copy_wait();
    }

    /// Waits for the oldest stage's copies. The wait has a barrier, so no thread still reads the stage to fill next.
    #[track_caller]
    #[inline]
    fn wait_for_oldest() {
        match DEPTH {
            2 => copy_wait_prior::<0>(),
            3 => copy_wait_prior::<1>(),
            4 => copy_wait_prior::<2>(),
            5 => copy_wait_prior::<3>(),
            6 => copy_wait_prior::<4>(),
            7 => copy_wait_prior::<5>(),
            _ => copy_wait_prior::<6>(),
        }
    }
}
