//! The block GEMM. It has one algorithm each for FMA, `mma.sync` and wgmma, and chooses among them at compile time.

mod decode;
mod decoded;
mod dispatch;
mod fma;
mod mma;
mod operand;
mod operand_a;
mod packed;
mod padding;
mod scaled;
mod suggested;
mod wgmma;

use crate::arch;
use crate::arch::registers::Registers;
use crate::fragment::accumulator::{Accumulator, AccumulatorOf};
use crate::fragment::partition::{InPasses, Tiled};
use crate::numeric::convert::is_zero;
use crate::view::access::Access;
use crate::view::extent::Extents;
use crate::view::transform::Operand;
pub use decoded::{Codes, Decoded};
use dispatch::{LinesOfB, add_product, check_padding, lines_of_a, lines_of_b, multiply, own_partition, update};
use dx_core::{Descriptor, Element, Instruction, Role, Tiling, Unit};
use dx_layout::{Layout, TileLayout, require};
pub use operand_a::LeftOperand;
use padding::Survey;
pub(crate) use scaled::scale_tile;
pub(crate) use suggested::{Suggested, TileA, TileB, copy_words, pin};

/// The matrix products of a description. Every complete [`Blas`](dx_core::Blas) has these functions.
///
/// A is M x K, B is K x N, and the result is M x N. The result goes to an [`Accumulator`] in registers
/// ([`Self::execute`], [`Self::execute_new`], [`Self::execute_while`]) or to shared memory ([`Self::execute_shared`]).
///
/// # Threads
/// Every thread of the block makes the same call. With [`Warp`](dx_core::Warp), every thread of the warp does, and the
/// barriers below are those of the module [`warp`](crate::thread::warp).
///
/// - Before a product, call [`copy_wait`](crate::copy_wait), however the tiles were filled.
/// - No product ends in a barrier. Call [`sync_threads`](crate::thread::index::sync_threads) before A or B is
///   overwritten, and before a thread reads elements of C that another thread wrote.
///
/// # Failures
/// It is a compile error if a tile has another shape or element type than the description, or if the accumulator does
/// not fit in registers. A product panics if the block has fewer threads than `BLOCK_DIM`, or with `Warp` if it has a
/// partial warp. The CPU executor reports a missing barrier as a `Race`, a `MissingWait` or a `MissingFence`.
pub trait Gemm: Descriptor {
    /// Returns an M x N accumulator of zeros. It is a compile error if that does not fit in the block's registers.
    #[track_caller]
    #[inline]
    fn accumulator() -> Accumulator<Self> {
        const { require!(Self::PLAN.check_registers()) };
        Accumulator::default()
    }

    /// Adds the product of the M x K tile `a` and the K x N tile `b` to `sum`: `sum += A B`.
    ///
    /// `a` and `b` are [`Shared`](crate::Shared) tiles or [`Transformed`](crate::Transformed) views of them, and may be the same
    /// memory. `a` may also be the accumulator of an earlier product: see [`LeftOperand`].
    ///
    /// # Threads
    /// Every thread of the block makes the same call. Call [`copy_wait`](crate::copy_wait) before it, and
    /// [`sync_threads`](crate::thread::index::sync_threads) after it if the tiles will be overwritten.
    ///
    /// # Panics
    /// Panics if the block has fewer threads than `BLOCK_DIM`. A tile of the wrong shape or type is a compile error,
    /// and the CPU executor reports a missing barrier.
    ///
    /// # Example
    /// ```
    /// use dx::prelude::*;
    ///
    /// type G = Blas<(Size<2, 2, 2>, Sm<75>)>;
    ///
    /// #[kernel(block = G::BLOCK_DIM, shared = G::SUGGESTED_TILES_SIZE)]
    /// fn product(a: Global<f32>, b: Global<f32>, c: GlobalMut<f32>, shared: SharedMemory) {
    ///     assert_shapes(a, b, c);
    ///     let (tile_a, tile_b) = shared.suggested_tiles::<G>();
    ///     let mut sum = G::accumulator();
    ///     for step in 0..a.cols().div_ceil(G::K) {
    ///         copy(a.tile(0, step), tile_a);
    ///         copy(b.tile(step, 0), tile_b);
    ///         copy_wait(); // The tiles have arrived.
    ///         G::execute(tile_a, tile_b, &mut sum);
    ///         sync_threads(); // All threads have read them, so the next step may overwrite them.
    ///     }
    ///     sum.store(c);
    /// }
    ///
    /// let device = Device::cpu();
    /// let a = Matrix::new(device.upload(&[1.0, 2.0, 3.0, 4.0, 5.0, 6.0])?, Layout::row_major(2, 3))?;
    /// let mut c = Matrix::new(device.zeros(4)?, Layout::row_major(2, 2))?;
    /// product::launch(&device, 1, (&a, &a.view().transposed(), &mut c))?;
    /// assert_eq!(c.memory().to_vec()?, [14.0, 32.0, 32.0, 77.0]);
    /// # Ok::<(), dx::Error>(())
    /// ```
    #[track_caller]
    #[cfg_attr(target_os = "cuda", inline(always))]
    fn execute<A: LeftOperand<Self::StoredA>, B: Operand<Self::StoredB>>(
        a: A,
        b: B,
        sum: &mut impl AccumulatorOf<Self>,
    ) {
        const { check_operands::<Self>([A::LAYOUT, B::Layout::LAYOUT], A::TILING) };
        let _site = arch::enter();
        add_product(&a, &b, sum.as_own(), false, || {});
    }

    /// Returns `A B` in a new accumulator. The operands, barriers and failures are those of [`Self::execute`].
    ///
    /// # Example
    /// ```
    /// use dx::prelude::*;
    ///
    /// type G = Blas<(Size<2, 2, 2>, Sm<75>)>;
    ///
    /// #[kernel(block = G::BLOCK_DIM, shared = 16)]
    /// fn square(x: GlobalMut<f32>, shared: SharedMemory) {
    ///     let tile = shared.tile::<f32, RowMajorTile<2, 2>>();
    ///     copy(x, tile);
    ///     copy_wait();
    ///     G::execute_new(tile, tile).store(x);
    /// }
    ///
    /// let device = Device::cpu();
    /// let mut x = Matrix::new(device.upload(&[1.0, 2.0, 3.0, 4.0])?, Layout::row_major(2, 2))?;
    /// square::launch(&device, 1, (&mut x,))?;
    /// assert_eq!(x.memory().to_vec()?, [7.0, 10.0, 15.0, 22.0]);
    /// # Ok::<(), dx::Error>(())
    /// ```
    #[track_caller]
    #[cfg_attr(target_os = "cuda", inline(always))]
    fn execute_new<A: LeftOperand<Self::StoredA>, B: Operand<Self::StoredB>>(a: A, b: B) -> Accumulator<Self> {
        const { check_operands::<Self>([A::LAYOUT, B::Layout::LAYOUT], A::TILING) };
        const { require!(Self::PLAN.check_registers()) };
        let (_site, mut sum) = (arch::enter(), Self::accumulator());
        add_product(&a, &b, &mut sum, true, || {});
        sum
    }

    /// Computes `sum += A B` while the thread runs `work`, and returns the result of `work` when both are done.
    ///
    /// Only wgmma overlaps with `work`, and not when it promotes partial fp8 sums to `f32`. In all other cases the
    /// product runs first. `sum` stays borrowed, so `work` cannot read it too early. `work` must not write to the
    /// tiles. The operands, barriers and failures are those of [`Self::execute`].
    ///
    /// # Example
    /// ```
    /// use dx::prelude::*;
    ///
    /// type G = Blas<(Size<2, 2, 2>, Sm<75>)>;
    ///
    /// #[kernel(block = G::BLOCK_DIM, shared = 16)]
    /// fn scaled_square(x: GlobalMut<f32>, shared: SharedMemory) {
    ///     let tile = shared.tile::<f32, RowMajorTile<2, 2>>();
    ///     copy(x, tile);
    ///     copy_wait();
    ///     let mut sum = G::accumulator();
    ///     let scale = G::execute_while(tile, tile, &mut sum, || math::sqrt(tile.get(1, 1)));
    ///     sum.map(|value| scale * value).store(x);
    /// }
    ///
    /// let device = Device::cpu();
    /// let mut x = Matrix::new(device.upload(&[1.0, 2.0, 3.0, 4.0])?, Layout::row_major(2, 2))?;
    /// scaled_square::launch(&device, 1, (&mut x,))?;
    /// assert_eq!(x.memory().to_vec()?, [14.0, 20.0, 30.0, 44.0]);
    /// # Ok::<(), dx::Error>(())
    /// ```
    #[track_caller]
    #[cfg_attr(target_os = "cuda", inline(always))]
    fn execute_while<A: LeftOperand<Self::StoredA>, B: Operand<Self::StoredB>, R>(
        a: A,
        b: B,
        sum: &mut impl AccumulatorOf<Self>,
        work: impl FnOnce() -> R,
    ) -> R {
        const { check_operands::<Self>([A::LAYOUT, B::Layout::LAYOUT], A::TILING) };
        let _site = arch::enter();
        add_product(&a, &b, sum.as_own(), false, || {
            let result = work();
            // Otherwise ptxas may move the wait for the product above `work`, to free the registers of A.
            if const { matches!(Self::PLAN.instruction().unit, Unit::Wgmma) } {
                arch::end_basic_block();
            }
            result
        })
    }

    /// Computes `C = alpha A B + beta C` with all three tiles in shared memory. If `beta` is zero, C is not read.
    ///
    /// C must not overlap A or B. It may be larger than an accumulator, because it is computed in several passes if the
    /// registers cannot hold it.
    ///
    /// # Threads
    /// Every thread of the block makes the same call. Call [`copy_wait`](crate::copy_wait) before it, and
    /// [`sync_threads`](crate::thread::index::sync_threads) before C is read or copied, or A or B is overwritten.
    ///
    /// # Panics
    /// Panics if the block has fewer threads than `BLOCK_DIM`. A tile of the wrong shape or type is a compile error.
    ///
    /// # Example
    /// ```
    /// use dx::prelude::*;
    ///
    /// type G = Blas<(Size<2, 2, 2>, Sm<75>)>;
    ///
    /// #[kernel(block = G::BLOCK_DIM, shared = get_shared_storage_size::<G>())]
    /// fn update(a: Global<f32>, b: Global<f32>, c: GlobalMut<f32>, shared: SharedMemory) {
    ///     let (tile_a, tile_b, tile_c) = shared.slice_shared_memory::<G>();
    ///     copy(a, tile_a);
    ///     copy(b, tile_b);
    ///     copy(c, tile_c);
    ///     copy_wait();
    ///     G::execute_shared(2.0, tile_a, tile_b, 1.0, tile_c);
    ///     sync_threads();
    ///     copy(tile_c, c);
    /// }
    ///
    /// let device = Device::cpu();
    /// let a = Matrix::new(device.upload(&[1.0, 2.0, 3.0, 4.0])?, Layout::row_major(2, 2))?;
    /// let mut c = Matrix::new(device.upload(&[100.0; 4])?, Layout::row_major(2, 2))?;
    /// update::launch(&device, 1, (&a, &a, &mut c))?;
    /// assert_eq!(c.memory().to_vec()?, [114.0, 120.0, 130.0, 144.0]);
    /// # Ok::<(), dx::Error>(())
    /// ```
    #[track_caller]
    #[inline]
    fn execute_shared<A, B, C>(alpha: Self::C, a: A, b: B, beta: Self::C, c: C)
    where
        A: Operand<Self::StoredA>,
        B: Operand<Self::StoredB>,
        C: crate::view::transform::OutputOperand<Self::StoredC, Self::C>,
    {
        const { check_shapes::<Self>(&[A::Layout::LAYOUT, B::Layout::LAYOUT, C::Layout::LAYOUT]) };
        const { assert!(Self::StoredA::PACKING.is_none(), "a packed A needs an accumulator: use `execute`") };
        let (_site, mut partition) = (arch::enter(), own_partition::<InPasses<Self>>());
        let Tiling([rows, cols]) = InPasses::<Self>::TILING;
        let passes = rows.passes * cols.passes;
        let (of_a, of_b, tile_c) = (lines_of_a::<Self, _>(&a), lines_of_b::<Self, _>(&b), c.parts().0);
        let _filling = if const { arch::IS_EMULATED } && arch::checks_padding() {
            let product = Extents::of_product(of_a.tile.extents(), of_b.tile.extents());
            let Extents { traced, .. } = if is_zero(beta) { product } else { product.of_sum(tile_c.extents()) };
            tile_c
                .untyped()
                .filter(|_| !traced.fills(Access::extent(&tile_c)))
                .map(|tile| tile.fill(traced.len, false, partition.is_first()))
        } else {
            None
        };
        for pass in 0..if passes == 1 { 1 } else { arch::opaque(passes) } {
            partition.pass_origin =
                [pass % rows.passes * rows.pass_step(), pass / rows.passes % cols.passes * cols.pass_step()];
            let mut sum = const { Registers::ZERO };
            multiply(partition, &of_a, &of_b, &mut sum);
            update(partition, alpha, &sum, beta, &c);
        }
        if const { arch::IS_EMULATED } && partition.is_first() {
            let extents = of_a.tile.extents();
            check_padding(extents, &|k| Survey::of_lines(&of_a, extents, k), &of_b);
        }
    }

    /// Returns the instruction that a product of these operands uses. The description's `INSTRUCTION` is the best case,
    /// and the operands' layouts or closures can force a slower one.
    #[inline]
    fn instruction_for<A: LeftOperand<Self::StoredA>, B: Operand<Self::StoredB>>(_: &A, _: &B) -> Instruction {
        A::instruction::<Self, LinesOfB<Self, B>>()
    }
}

impl<G: Descriptor> Gemm for G {}

/// Call these checks directly from the function that a kernel calls: rustc reports only the line of that call.
const fn check_shapes<G: Descriptor>(layouts: &[Layout]) {
    check_unscaled::<G>();
    let mut index = 0;
    while index < layouts.len() {
        require!(G::DESCRIPTION.check_shape(Role::ALL[index], &layouts[index]));
        index += 1;
    }
}

/// Refuses a product that would leave out the scales of fp8 operands.
pub(crate) const fn check_unscaled<G: Descriptor>() {
    if G::DESCRIPTION.scale_tile().is_some() {
        panic!(
            "only a pipeline's own loop applies ScalesA and ScalesB to fp8: use `with_scales` of an `OpenPipeline` or a \
             `GroupedPipeline`, and then `run` or `steps.accumulate`"
        );
    }
}

const fn check_operands<G: Descriptor>(layouts: [Layout; 2], tiling_of_a: Option<Tiling>) {
    assert!(
        tiling_of_a.is_none() || G::StoredA::PACKING.is_none(),
        "an accumulator cannot be a packed A: remove `Storage`"
    );
    check_shapes::<G>(&layouts);
    operand_a::check_rows::<G>(tiling_of_a);
}
