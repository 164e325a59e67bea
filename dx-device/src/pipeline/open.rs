//! The pipeline whose scheduler, producer and main loop a kernel can each replace.

use super::consumers::PipelineTile;
use super::engine::{Engine, Running};
use super::epilogue::Leftover;
use super::fill::Fill;
use super::main_loop::Steps;
use super::parameter::{RawPipeline, shape_of_product};
use super::producer::{Fetched, Supplied, Supply};
use super::scales::{NoScales, ScaleSupply, Scales};
use super::scheduler::{TileScheduler, Work};
use super::split_k::{PartialSums, Sums, Unsplit};
use super::stage::Slot;
use super::tour::{AllTiles, Listed, Only, Tiles};
use crate::arch;
use crate::fragment::accumulator::Accumulator;
use crate::memory::copy::copy_wait;
use crate::view::access::InKernel;
use crate::view::batch::GlobalBatch;
use crate::view::form::{Form, Strided};
use core::marker::PhantomData;
use dx_core::{Descriptor, Fingerprint, SuggestedA, SuggestedB};

/// A [`TilePipeline`](super::TilePipeline) in which the kernel can replace every part. The host passes a `&Pipeline`.
///
/// | part | to replace it |
/// | --- | --- |
/// | the tile scheduler | [`Self::only`], or [`Self::with_scheduler`] |
/// | the producer | [`Self::with_a`] and [`Self::with_b`] |
/// | the main loop | [`Self::run_with`], or [`Self::run_with_split_k`] |
/// | the epilogue | any of the `run` methods |
///
/// [`Self::with_scheduler`], [`Self::with_a`] and [`Self::run_with`] each have an example. The description has the same
/// requirements as for a `TilePipeline`. The last four type parameters are inferred.
///
/// # Threads
/// The producer calls the kernel's closures, so its 128 threads also run the kernel's code up to `run`. Each `run`
/// method starts with a [`copy_wait`](crate::copy_wait). From then on, barriers and copies involve only the consumers.
/// All threads of the grid must reach the same `run`, and each closure must return the same tiles in all of them.
#[must_use = "a pipeline does nothing until it is run"]
pub struct OpenPipeline<
    'k,
    G: Descriptor,
    const PRODUCTS: usize = 1,
    F: Form = Strided,
    S = AllTiles,
    A = Fetched,
    B = Fetched,
    Z = NoScales,
> {
    engine: Engine<G, PRODUCTS, F, S>,
    a: A,
    b: B,
    scales: Z,
    marker: InKernel<'k, G>,
}

impl<G: Descriptor, const PRODUCTS: usize, F: Form> OpenPipeline<'_, G, PRODUCTS, F> {
    /// # Safety
    /// Only the generated entry of a kernel whose roles split at `run` may call this, and only once.
    #[doc(hidden)]
    #[track_caller]
    #[inline(always)]
    pub unsafe fn enter(raw: RawPipeline<G::StoredA, G::StoredB, PRODUCTS, F>, planned: Fingerprint) -> Self {
        Engine::<G, PRODUCTS, F, AllTiles>::enter(raw.skip, planned);
        Self { engine: Engine { raw, tiles: AllTiles }, a: Fetched, b: Fetched, scales: NoScales, marker: PhantomData }
    }
}

impl<'k, G: Descriptor, const PRODUCTS: usize, F: Form, A, B, Z> OpenPipeline<'k, G, PRODUCTS, F, AllTiles, A, B, Z> {
    /// Computes only the tiles for which `keep(tile)` is true. They keep their order, and clusters still multicast.
    ///
    /// Each block's producer calls `keep` for every tile, 32 tiles at a time, so it should be cheap. It must give the
    /// same answer each time for the same tile.
    #[inline(always)]
    pub fn only<C: Fn(Work) -> bool>(self, keep: C) -> OpenPipeline<'k, G, PRODUCTS, F, Only<C>, A, B, Z> {
        self.with_tiles(Only::new(keep))
    }

    /// Computes the tiles that `scheduler` lists, in its order and with its steps of K. Each block then fetches its own
    /// operands, with no multicast.
    ///
    /// # Panics
    /// The kernel panics when it runs if an item names a matrix, a tile or a step that the product does not have.
    ///
    /// # Example
    /// ```
    /// use dx::prelude::*;
    ///
    /// type G = Blas<(Size<32, 32, 8>, BlockDim<128>, Sm<80>)>;
    ///
    /// #[kernel(sm = 80)]
    /// fn diagonal_tiles(pipeline: OpenPipeline<G>, c: Output<f32>) {
    ///     let diagonal = WorkList::new(pipeline.rows().div_ceil(G::M), |index| Some(Work::new(0, index, index)));
    ///     pipeline.with_scheduler(diagonal).run(|tile, sum| tile.store(&sum, c));
    /// }
    ///
    /// let device = Device::cpu();
    /// let a = Matrix::new(device.upload(&[1.0; 64 * 2])?, Layout::row_major(64, 2))?;
    /// let b = a.view().transposed();
    /// let mut c = Matrix::new(device.zeros(64 * 64)?, Layout::row_major(64, 64))?;
    /// let launcher = diagonal_tiles::on(&device)?;
    /// let pipeline = Pipeline::new(&launcher, &a, &b)?;
    /// launcher.launch(pipeline.grid(), (&pipeline, &mut c))?;
    /// let c = c.memory().to_vec()?;
    /// assert_eq!([c[0], c[63], c[63 * 64 + 63]], [2.0, 0.0, 2.0]);
    /// # Ok::<(), dx::Error>(())
    /// ```
    #[inline(always)]
    pub fn with_scheduler<S: TileScheduler>(
        self,
        scheduler: S,
    ) -> OpenPipeline<'k, G, PRODUCTS, F, Listed<S>, A, B, Z> {
        self.with_tiles(Listed(scheduler))
    }

    #[inline(always)]
    fn with_tiles<S>(self, tiles: S) -> OpenPipeline<'k, G, PRODUCTS, F, S, A, B, Z> {
        OpenPipeline {
            engine: Engine { raw: self.engine.raw, tiles },
            a: self.a,
            b: self.b,
            scales: self.scales,
            marker: PhantomData,
        }
    }
}

impl<'k, G: Descriptor, const PRODUCTS: usize, F: Form, S: Tiles, A, B, Z>
    OpenPipeline<'k, G, PRODUCTS, F, S, A, B, Z>
{
    shape_of_product!(engine.raw);

    /// Returns the number of steps along K for each tile. In a sum of products, it counts the steps of all of them.
    #[inline]
    pub fn steps(&self) -> usize {
        self.engine.raw.deal.steps() as usize
    }

    /// Replaces the producer's fetch of A: the M x K tile for each step comes from `closure(tile, step)`.
    ///
    /// The closure returns a [`Fill`], such as a tile of another matrix or [`fill_with`](super::fill_with). It runs on
    /// the producer's threads, so it cannot use barriers, `copy` or products. The host's A then gives only the shape,
    /// so it may be an `Implicit` matrix, which has no memory. Tiles of global matrices, sources and submatrices are
    /// clipped to that shape.
    ///
    /// # Example
    /// ```
    /// use dx::prelude::*;
    ///
    /// type G = Blas<(Size<32, 32, 8>, BlockDim<128>, Sm<80>)>;
    ///
    /// /// Multiplies by a lower triangle of ones that is never stored.
    /// #[kernel(sm = 80)]
    /// fn prefix_sums(pipeline: OpenPipeline<G>, c: Output<f32>) {
    ///     let ones = |tile: Work, step: usize| {
    ///         fill_with(move |row, col| if step * G::K + col <= tile.row * G::M + row { 1.0 } else { 0.0 })
    ///     };
    ///     pipeline.with_a(ones).run(|tile, sum| tile.store(&sum, c));
    /// }
    ///
    /// let device = Device::cpu();
    /// let a = Implicit::<f32>::new(3, 3);
    /// let b = Matrix::new(device.upload(&[1.0, 2.0, 3.0])?, Layout::col_major(3, 1))?;
    /// let mut c = Matrix::new(device.zeros(3)?, Layout::row_major(3, 1))?;
    /// let launcher = prefix_sums::on(&device)?;
    /// let pipeline = Pipeline::new(&launcher, &a, &b)?;
    /// launcher.launch(pipeline.grid(), (&pipeline, &mut c))?;
    /// assert_eq!(c.memory().to_vec()?, [1.0, 3.0, 6.0]);
    /// # Ok::<(), dx::Error>(())
    /// ```
    #[inline(always)]
    pub fn with_a<C, R>(self, closure: C) -> OpenPipeline<'k, G, PRODUCTS, F, S, Supplied<C>, B, Z>
    where
        C: Fn(Work, usize) -> R,
        R: Fill<Slot<G::StoredA, SuggestedA<G>, F>>,
    {
        OpenPipeline { engine: self.engine, a: Supplied(closure), b: self.b, scales: self.scales, marker: PhantomData }
    }

    /// Replaces the producer's fetch of the K x N tiles of B, as [`Self::with_a`] does for A.
    #[inline(always)]
    pub fn with_b<C, R>(self, closure: C) -> OpenPipeline<'k, G, PRODUCTS, F, S, A, Supplied<C>, Z>
    where
        C: Fn(Work, usize) -> R,
        R: Fill<Slot<G::StoredB, SuggestedB<G>, F>>,
    {
        OpenPipeline { engine: self.engine, a: self.a, b: Supplied(closure), scales: self.scales, marker: PhantomData }
    }
}

impl<'k, G: Descriptor, F: Form, S, A, B> OpenPipeline<'k, G, 1, F, S, A, B> {
    /// Supplies the scales of fp8 operands, for a description with `ScalesA` and `ScalesB`. The producer fetches them
    /// with each stage, and the library's main loop applies them.
    ///
    /// Each argument is a matrix with one element for each block of its operand, and may have any strides. For a batch
    /// of products, it is either one matrix for all of them, or a batch with one matrix for each.
    ///
    /// # Panics
    /// If the scales do not have one element for each block of their operand, or a batch has the wrong length.
    ///
    /// # Example
    /// ```
    /// use dx::prelude::*;
    ///
    /// type Blocks = (ScalesA<f32, 1, 32>, ScalesB<f32, 32, 8>);
    /// type G = Blas<(Size<64, 8, 32>, Precision<e4m3, e4m3, f32>, Blocks, Sm<90>)>;
    ///
    /// #[kernel(sm = 90)]
    /// fn scaled(pipeline: OpenPipeline<G>, a_scales: Global<f32>, b_scales: Global<f32>, c: Output<f32>) {
    ///     pipeline.with_scales(a_scales, b_scales).run(|tile, sum| tile.store(&sum, c));
    /// }
    ///
    /// let device = Device::cpu();
    /// let a = Matrix::new(device.upload(&[e4m3::ONE; 33])?, Layout::row_major(1, 33))?;
    /// let scales = Matrix::new(device.upload(&[2.0, 10.0])?, Layout::row_major(1, 2))?;
    /// let (b, mut c) = (a.view().transposed(), Matrix::new(device.zeros(1)?, Layout::row_major(1, 1))?);
    /// let launcher = scaled::on(&device)?;
    /// let pipeline = Pipeline::new(&launcher, &a, &b)?;
    /// launcher.launch(pipeline.grid(), (&pipeline, &scales, &scales.view().transposed(), &mut c))?;
    /// assert_eq!(c.memory().to_vec()?, [32.0 * 4.0 + 100.0]);
    /// # Ok::<(), dx::Error>(())
    /// ```
    #[track_caller]
    #[inline(always)]
    pub fn with_scales<'s>(
        self,
        of_a: impl Into<GlobalBatch<'s, f32>>,
        of_b: impl Into<GlobalBatch<'s, f32>>,
    ) -> OpenPipeline<'k, G, 1, F, S, A, B, Scales<'s>> {
        let raw = &self.engine.raw;
        let scales =
            Scales::new::<G>([of_a.into(), of_b.into()], raw.matrices(), [raw.rows(), raw.cols(), raw.depth_of(0)]);
        OpenPipeline { engine: self.engine, a: self.a, b: self.b, scales, marker: PhantomData }
    }
}

impl<'k, G: Descriptor, const PRODUCTS: usize, F: Form, S: Tiles, A, B, Z> OpenPipeline<'k, G, PRODUCTS, F, S, A, B, Z>
where
    A: Supply<G::StoredA, SuggestedA<G>, F>,
    B: Supply<G::StoredB, SuggestedB<G>, F>,
    Z: ScaleSupply<G>,
{
    /// Calls `epilogue(tile, sum)` for each tile, as [`TilePipeline::run`](super::TilePipeline::run) does.
    ///
    /// # Panics
    /// If the host's A or B is `Implicit`, and no closure supplies it. The other `run` methods panic then too.
    #[track_caller]
    #[cfg_attr(target_os = "cuda", inline(always))]
    pub fn run<R: Leftover>(mut self, epilogue: impl FnMut(PipelineTile<'_, G>, Accumulator<G>) -> R) {
        let (_site, running) = (arch::enter(), self.start(true, false));
        self.engine.multiply(running, |_| {}, epilogue);
    }

    /// Replaces the main loop. For each tile, it calls `main_loop(tile, steps)` with all [`Steps`] along K, and then
    /// `epilogue(tile, result)` with the main loop's result.
    ///
    /// All consumers run both closures. A step's tiles are ready when the iterator yields it, and dropping the step
    /// releases its stage, so the loop needs no barrier.
    ///
    /// # Panics
    /// If the host's A or B is `Implicit`, and no closure supplies it.
    ///
    /// # Example
    /// ```
    /// use dx::prelude::*;
    ///
    /// type G = Blas<(Size<32, 32, 8>, BlockDim<128>, Sm<80>)>;
    ///
    /// #[kernel(sm = 80)]
    /// fn product_of_magnitudes(pipeline: OpenPipeline<G>, c: Output<f32>) {
    ///     pipeline.run_with(
    ///         |_tile, steps| {
    ///             let mut sum = G::accumulator();
    ///             for step in steps {
    ///                 let (a, b) = step.tiles();
    ///                 G::execute(a.on_load(f32::abs), b, &mut sum);
    ///             }
    ///             sum
    ///         },
    ///         |tile, sum| tile.store(&sum, c),
    ///     );
    /// }
    ///
    /// let device = Device::cpu();
    /// let a = Matrix::new(device.upload(&[-1.0; 20])?, Layout::row_major(1, 20))?;
    /// let b = Matrix::new(device.upload(&[2.0; 20])?, Layout::col_major(20, 1))?;
    /// let mut c = Matrix::new(device.zeros(1)?, Layout::row_major(1, 1))?;
    /// let launcher = product_of_magnitudes::on(&device)?;
    /// let pipeline = Pipeline::new(&launcher, &a, &b)?;
    /// launcher.launch(pipeline.grid(), (&pipeline, &mut c))?;
    /// assert_eq!(c.memory().to_vec()?, [40.0]);
    /// # Ok::<(), dx::Error>(())
    /// ```
    #[track_caller]
    #[cfg_attr(target_os = "cuda", inline(always))]
    pub fn run_with<T, R: Leftover>(
        mut self,
        mut main_loop: impl FnMut(PipelineTile<'_, G>, &mut Steps<'_, G, R>) -> T,
        mut epilogue: impl FnMut(PipelineTile<'_, G>, T) -> R,
    ) {
        let (_site, running) = (arch::enter(), self.start(false, true));
        self.engine.consume::<_, _, true>(
            running,
            |tile, steps| Unsplit(main_loop(tile, steps)),
            |tile, Unsplit(result)| epilogue(tile, result),
        );
    }

    /// Replaces the main loop as [`Self::run_with`] does, but lets the pipeline split K. The main loop's result must be
    /// a sum over its steps.
    ///
    /// The main loop may be given only some of a tile's steps, or none. The pipeline adds up the partial sums before it
    /// calls the epilogue. That keeps all blocks busy until the end (stream-K), and keeps long sums accurate. It is a
    /// compile error if the [`Sums`] take more registers than the accumulator of `G`.
    #[track_caller]
    #[cfg_attr(target_os = "cuda", inline(always))]
    pub fn run_with_split_k<T: Sums, R: Leftover>(
        mut self,
        main_loop: impl FnMut(PipelineTile<'_, G>, &mut Steps<'_, G, R>) -> T,
        epilogue: impl FnMut(PipelineTile<'_, G>, T) -> R,
    ) {
        const { PartialSums::<G>::check::<T>() };
        let (_site, running) = (arch::enter(), self.start(true, true));
        self.engine.consume::<_, _, true>(running, main_loop, epilogue);
    }

    #[track_caller]
    #[cfg_attr(target_os = "cuda", inline(always))]
    fn start(&mut self, may_split: bool, has_own_loop: bool) -> Running<'k, G> {
        self.engine.require_operands([A::IS_OWN, B::IS_OWN]);
        copy_wait();
        self.engine.start((&self.a, &self.b, &self.scales), may_split, has_own_loop)
    }
}
