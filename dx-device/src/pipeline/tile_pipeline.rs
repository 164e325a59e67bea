//! The pipeline with the library's scheduler, producer and main loop.

use super::consumers::PipelineTile;
use super::engine::{Engine, Running};
use super::epilogue::Leftover;
use super::parameter::{RawPipeline, shape_of_product};
use super::producer::Fetched;
use super::scales::NoScales;
use super::tour::AllTiles;
use crate::arch;
use crate::fragment::accumulator::Accumulator;
use crate::view::form::{Form, Strided};
use core::mem::ManuallyDrop;
use dx_core::{Descriptor, Fingerprint};

/// A kernel parameter that computes a whole product `A B` in tiles of the description `G`, and leaves the epilogue to
/// the kernel.
///
/// The host passes a `&Pipeline` and launches that pipeline's `grid()`. The kernel needs no `block` option. The grid is
/// persistent: each block computes one tile after another. With `PRODUCTS` of 2 or 3, the result is a sum of that many
/// products. With `F` as [`Fractal`](crate::Fractal), the operands may be stored in fractals. To replace more than the
/// epilogue, use an [`OpenPipeline`](super::OpenPipeline).
///
/// # Threads
/// A producer warpgroup fetches tiles of A and B into a ring of stages from the start of the kernel, and never runs the
/// kernel's code. That code runs on the threads of `G`, the consumers. Calls of
/// [`sync_threads`](crate::thread::index::sync_threads), [`copy`](crate::copy()) and other products involve only the
/// consumers, both before [`Self::run`] and in the epilogue. The pipeline's own stages need no barrier from the kernel.
///
/// # Failures
/// It is a compile error unless `G` has `Sm<80>` or later, the same `Sm` as the kernel, and 128, 256 or 384 threads,
/// and two stages fit in shared memory. The host's `Pipeline::new` and the launch check the shapes.
///
/// # Example
/// ```
/// use dx::prelude::*;
///
/// type G = Blas<(Size<32, 32, 8>, BlockDim<128>, Sm<80>)>;
///
/// #[kernel(sm = 80)]
/// fn relu_of_product(pipeline: TilePipeline<G>, c: Output<f32>) {
///     pipeline.run(|tile, sum| tile.store(&sum.map(|x| x.max(0.0)), c));
/// }
///
/// let device = Device::cpu();
/// let a = Matrix::new(device.upload(&[1.0, 2.0, -3.0, -4.0])?, Layout::row_major(2, 2))?;
/// let b = Matrix::new(device.upload(&[5.0, 6.0])?, Layout::col_major(2, 1))?;
/// let mut c = Matrix::new(device.zeros(2)?, Layout::row_major(2, 1))?;
/// let launcher = relu_of_product::on(&device)?;
/// let pipeline = Pipeline::new(&launcher, &a, &b)?;
/// launcher.launch(pipeline.grid(), (&pipeline, &mut c))?;
/// assert_eq!(c.memory().to_vec()?, [17.0, 0.0]);
/// # Ok::<(), dx::Error>(())
/// ```
pub struct TilePipeline<'k, G: Descriptor, const PRODUCTS: usize = 1, F: Form = Strided> {
    engine: Engine<G, PRODUCTS, F, AllTiles>,
    running: Running<'k, G>,
}

impl<G: Descriptor, const PRODUCTS: usize, F: Form> TilePipeline<'_, G, PRODUCTS, F> {
    /// Starts the producer. Only the consumer threads return from this call.
    ///
    /// # Safety
    /// Only the generated entry of a kernel whose roles split there may call this, once and before anything else.
    #[doc(hidden)]
    #[track_caller]
    #[inline(always)]
    pub unsafe fn enter(raw: RawPipeline<G::StoredA, G::StoredB, PRODUCTS, F>, planned: Fingerprint) -> Self {
        Engine::<G, PRODUCTS, F, AllTiles>::enter(raw.skip, planned);
        let (_site, mut engine) = (arch::enter(), Engine { raw, tiles: AllTiles });
        let running = engine.start((&Fetched, &Fetched, &NoScales), true, false);
        Self { engine, running }
    }

    shape_of_product!(engine.raw);

    /// Computes the product, and calls `epilogue(tile, sum)` for each tile of C in the block that finishes that tile.
    ///
    /// All threads of the grid must call this. `sum` carries its extent, which at the edges of C is smaller than the
    /// tile. The next tile's operands arrive while the epilogue runs. If the epilogue returns the result of
    /// [`PipelineTile::store`], the rest of that store overlaps with the next tile's main loop.
    #[track_caller]
    #[cfg_attr(target_os = "cuda", inline(always))]
    pub fn run<R: Leftover>(self, epilogue: impl FnMut(PipelineTile<'_, G>, Accumulator<G>) -> R) {
        let (_site, this) = (arch::enter(), ManuallyDrop::new(self));
        this.engine.multiply(this.running, |_| {}, epilogue);
    }

    /// Like [`Self::run`], for an epilogue that reads a matrix, such as the old C. The consumers call `prefetch(tile)` a
    /// few steps before a tile's product ends, and it should call [`PipelineTile::prefetch`] for that matrix.
    ///
    /// This is only a hint. `prefetch` runs once for each part of a K that is split, and never with wgmma, where it
    /// would slow the main loop.
    ///
    /// # Example
    /// ```
    /// use dx::prelude::*;
    ///
    /// type G = Blas<(Size<32, 32, 8>, Precision<f64>, BlockDim<128>, Sm<80>)>;
    ///
    /// #[kernel(sm = 80)]
    /// fn subtract_product(pipeline: TilePipeline<G>, c: Output<f64>) {
    ///     pipeline.run_with_prefetch(
    ///         |tile| tile.prefetch(c.view()),
    ///         |tile, sum| tile.store(&sum.axpby_from(-1.0, 1.0, c.view().tile(tile.row, tile.col)), c),
    ///     );
    /// }
    ///
    /// let device = Device::cpu();
    /// let a = Matrix::new(device.upload(&[1.0, 2.0])?, Layout::row_major(2, 1))?;
    /// let b = Matrix::new(device.upload(&[5.0])?, Layout::col_major(1, 1))?;
    /// let mut c = Matrix::new(device.upload(&[7.0, 7.0])?, Layout::row_major(2, 1))?;
    /// let launcher = subtract_product::on(&device)?;
    /// let pipeline = Pipeline::new(&launcher, &a, &b)?;
    /// launcher.launch(pipeline.grid(), (&pipeline, &mut c))?;
    /// assert_eq!(c.memory().to_vec()?, [2.0, -3.0]);
    /// # Ok::<(), dx::Error>(())
    /// ```
    #[track_caller]
    #[cfg_attr(target_os = "cuda", inline(always))]
    pub fn run_with_prefetch<R: Leftover>(
        self,
        prefetch: impl FnMut(PipelineTile<'_, G>),
        epilogue: impl FnMut(PipelineTile<'_, G>, Accumulator<G>) -> R,
    ) {
        let (_site, this) = (arch::enter(), ManuallyDrop::new(self));
        this.engine.multiply(this.running, prefetch, epilogue);
    }
}

/// The producer has already started, so a pipeline that is dropped without `run` still consumes all its stages.
impl<G: Descriptor, const PRODUCTS: usize, F: Form> Drop for TilePipeline<'_, G, PRODUCTS, F> {
    #[inline]
    fn drop(&mut self) {
        self.engine.multiply(self.running, |_| {}, |_, _| {});
    }
}
