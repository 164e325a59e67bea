//! The block GEMM. It has one algorithm each for FMA, `mma.sync` and wgmma, and chooses among them at compile time.

mod decode;
mod decoded;
mod fma;
mod mma;
mod operand;
mod operand_a;
mod packed;
mod padding;
mod scaled;
mod wgmma;

use crate::arch;
use crate::arch::registers::{Registers, Vector};
use crate::fragment::accumulator::{Accumulator, AccumulatorOf, slot_in_run};
use crate::fragment::partition::{InPasses, Partition, Tiled, Whole, require_threads};
use crate::numeric::convert::{convert, is_zero, scale_and_add, with_working_type};
use crate::view::access::Access;
use crate::view::extent::Extents;
use crate::view::shared::Shared;
use crate::view::transform::{Operand, Transform};
use core::marker::PhantomData;
use decode::Dequantize;
pub use decoded::{Codes, Decoded};
use dx_core::{Descriptor, Element, ElementType, Instruction, Role, SuggestedA, SuggestedB, Tiling, Unit};
use dx_layout::{Layout, TileLayout, Transposed, require};
use operand::{K, Lines, SharedOperand};
pub use operand_a::LeftOperand;
use padding::{Survey, Surveyed};
pub(crate) use scaled::scale_tile;
use wgmma::Wgmma;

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
    /// `a` and `b` are [`Shared`] tiles or [`Transformed`](crate::Transformed) views of them, and may be the same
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
        add_product(&a, &b, sum.as_own(), false, work)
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

type StoredA<G> = <G as Descriptor>::StoredA;
type StoredB<G> = <G as Descriptor>::StoredB;
type LinesOfA<'a, G, A> = SharedOperand<
    'a,
    StoredA<G>,
    <A as Operand<StoredA<G>>>::Layout,
    <A as Operand<StoredA<G>>>::Load,
    <G as Descriptor>::A,
>;
type LinesOfB<'a, G, B> = SharedOperand<
    'a,
    StoredB<G>,
    Transposed<<B as Operand<StoredB<G>>>::Layout>,
    <B as Operand<StoredB<G>>>::Load,
    <G as Descriptor>::B,
>;

#[inline]
fn lines_of_a<G: Descriptor, A: Operand<G::StoredA>>(a: &A) -> LinesOfA<'_, G, A> {
    let (tile, load, _) = a.parts();
    SharedOperand { tile, load, compute: PhantomData }
}

#[inline]
fn lines_of_b<G: Descriptor, B: Operand<G::StoredB>>(b: &B) -> LinesOfB<'_, G, B> {
    let (tile, load, _) = b.parts();
    SharedOperand { tile: tile.transposed(), load, compute: PhantomData }
}

#[track_caller]
#[inline]
fn own_partition<S: Tiled>() -> Partition<S> {
    require_threads::<S::G>();
    arch::require_sm(S::G::SM, const { arch::features_of(S::G::SM) });
    arch::require_registers::<Partition<S>>();
    Partition::of_thread()
}

/// If `is_new`, the product may assume that `sum` is zero.
#[track_caller]
#[cfg_attr(target_os = "cuda", inline(always))]
fn add_product<G: Descriptor, A: LeftOperand<G::StoredA>, B: Operand<G::StoredB>, R>(
    a: &A,
    b: &B,
    sum: &mut Accumulator<G>,
    is_new: bool,
    work: impl FnOnce() -> R,
) -> R {
    let (partition, b) = (own_partition::<Whole<G>>(), lines_of_b::<G, _>(b));
    let result = a.multiply(partition, &b, &mut sum.registers, is_new, work);
    // This comes after the product, so that a missing barrier is not reported as a fault of the padding.
    add_extents(partition, a, &b, sum);
    result
}

/// Updates the extent of `sum` after the product of `a` and `b` was added to it.
#[inline]
fn add_extents<G: Descriptor, A: LeftOperand<G::StoredA>, B: Lines>(
    partition: Partition<Whole<G>>,
    a: &A,
    b: &B,
    sum: &mut Accumulator<G>,
) {
    let of_a = a.extents_as_a();
    sum.extents = sum.extents.of_sum(Extents::of_product(of_a, b.tile().extents()));
    // One thread can check a whole shared tile. If A is an accumulator, only the first warp's rows are checked.
    if const { arch::IS_EMULATED } && (partition.is_first() || (partition.warp == 0 && A::TILING.is_some())) {
        check_padding(of_a, &|k| a.survey::<G>(of_a, k), b);
    }
}

fn check_padding<B: Lines>(of_a: Extents, survey_a: &dyn Fn(u32) -> Survey, b: &B) {
    if arch::checks_padding() {
        let of_b = b.tile().extents();
        let a = Surveyed { depth: of_a.traced.len[K], at: survey_a };
        let b = Surveyed { depth: of_b.traced.len[K], at: &|k| Survey::of_lines(b, of_b, k) };
        padding::check_depths(a, b, B::LAYOUT.cols() as u32);
    }
}

#[cfg_attr(target_os = "cuda", inline(always))]
fn multiply<S: Tiled, A: Lines, B: Lines>(partition: Partition<S>, a: &A, b: &B, sum: &mut Registers) {
    multiply_while(partition, a, b, sum, false, || {});
}

#[cfg_attr(target_os = "cuda", inline(always))]
fn multiply_while<S: Tiled, A: Lines, B: Lines, R>(
    partition: Partition<S>,
    a: &A,
    b: &B,
    sum: &mut Registers,
    is_new: bool,
    work: impl FnOnce() -> R,
) -> R {
    if const { A::Stored::PACKING.is_some() } {
        return packed::multiply_while(partition, (a, &Dequantize), b, sum, is_new, work);
    }
    if const { Wgmma::<S, A, B>::APPLIES } {
        return Wgmma::<S, A, B>::multiply_while(
            partition,
            (Wgmma::<S, A, B>::left(partition, a), false),
            b,
            sum,
            is_new,
            work,
        );
    }
    if partition.is_active() {
        if const { !A::Layout::RUNTIME_LD && !B::Layout::RUNTIME_LD } || (a.keeps_vectors() && b.keeps_vectors()) {
            // Two copies of the product, so that whole tiles run code with no tests for padding.
            if const { A::KEEPS_ZERO && B::KEEPS_ZERO } || a.needs_mask() || b.needs_mask() {
                multiply_from_registers::<S, A, B, true>(partition, a, b, sum);
            } else {
                multiply_from_registers::<S, A, B, true>(partition, &a.without_extent(), &b.without_extent(), sum);
            }
        } else {
            multiply_from_registers::<S, A, B, false>(partition, a, b, sum);
        }
        // Without this, LLVM delays the arithmetic until the sum is used, and keeps the operands live until then.
        pin_sum::<S>(sum);
    }
    work()
}

#[inline]
fn pin_sum<S: Tiled>(sum: &mut Registers) {
    let (words, as_pairs) = const {
        let sum = <S::G as Descriptor>::C::TYPE;
        ((S::TILING.values() * sum.size()).div_ceil(4), sum.scalar.size() == 8)
    };
    arch::pin(&mut sum.0[..words], as_pairs);
}

#[inline]
pub(crate) fn pin<G: Descriptor>(sum: &mut Accumulator<G>) {
    pin_sum::<Whole<G>>(&mut sum.registers);
}

/// A copy that LLVM cannot optimise away, so that it splits each accumulator into registers independently.
#[inline]
pub(crate) fn copy_words<G: Descriptor>(from: &Accumulator<G>, to: &mut Accumulator<G>) {
    for index in 0..const { (Whole::<G>::TILING.values() * size_of::<G::C>()).div_ceil(4) } {
        let mut word = [from.registers.0[index]];
        arch::pin(&mut word, false);
        to.registers.0[index] = word[0];
    }
    to.extents = from.extents;
}

pub(crate) type TileA<'k, G> = Shared<'k, StoredA<G>, SuggestedA<G>>;
pub(crate) type TileB<'k, G> = Shared<'k, StoredB<G>, SuggestedB<G>>;

type OnSuggested<'k, G> = Wgmma<Whole<G>, LinesOfA<'k, G, TileA<'k, G>>, LinesOfB<'k, G, TileB<'k, G>>>;

/// The product of tiles with the suggested layouts. Faults are reported at the line of the caller's `arch::enter`.
pub(crate) struct Suggested<G>(PhantomData<G>);

impl<G: Descriptor> Suggested<G> {
    pub const IS_ASYNC: bool = OnSuggested::<G>::IS_ASYNC;

    #[cfg_attr(target_os = "cuda", inline(always))]
    pub fn execute(a: TileA<G>, b: TileB<G>, sum: &mut Accumulator<G>) {
        multiply(own_partition::<Whole<G>>(), &lines_of_a::<G, _>(&a), &lines_of_b::<G, _>(&b), &mut sum.registers);
    }

    /// See [`scaled::multiply`].
    #[cfg_attr(target_os = "cuda", inline(always))]
    pub fn execute_scaled(
        a: TileA<G>,
        b: TileB<G>,
        scales: u32,
        sum: &mut Accumulator<G>,
        meanwhile: impl FnMut([bool; 2]),
    ) {
        let (a, b) = (lines_of_a::<G, _>(&a), lines_of_b::<G, _>(&b));
        scaled::multiply(own_partition::<Whole<G>>(), (&a, &b), scales, &mut sum.registers, meanwhile);
    }

    /// Updates the extent of `sum` for tiles of a ring, which carry their extents and have already arrived.
    #[inline]
    pub fn add_extents(a: TileA<G>, b: TileB<G>, sum: &mut Accumulator<G>) {
        add_extents(Partition::of_thread(), &a, &lines_of_b::<G, _>(&b), sum);
    }

    /// See [`Wgmma::start`].
    #[cfg_attr(target_os = "cuda", inline(always))]
    pub fn start(a: TileA<G>, b: TileB<G>, sum: &mut Accumulator<G>) {
        let partition = own_partition::<Whole<G>>();
        if partition.is_active() {
            let (a, b) = (lines_of_a::<G, _>(&a), lines_of_b::<G, _>(&b));
            if const { G::StoredA::PACKING.is_some() } {
                return packed::start(partition, (&a, &Dequantize, None), &b, &mut sum.registers, false);
            }
            OnSuggested::<G>::start(partition, OnSuggested::<G>::left(partition, &a), &b, &mut sum.registers, false);
        }
    }
}

#[cfg_attr(target_os = "cuda", inline(always))]
fn multiply_from_registers<S: Tiled, A: Lines, B: Lines, const VECTORS: bool>(
    partition: Partition<S>,
    a: &A,
    b: &B,
    sum: &mut Registers,
) {
    const fn working_type<G: Descriptor>() -> ElementType {
        ElementType::real(G::PLAN.general_instruction().types[2]).working_with(G::C::TYPE)
    }
    if const { matches!(S::G::PLAN.general_instruction().unit, Unit::MmaSync) } {
        mma::multiply::<S, A, B, VECTORS>(partition, a, b, sum);
    } else {
        with_working_type!(working_type::<S::G>(), W => fma::multiply::<S, W, A, B, VECTORS>(partition, a, b, sum));
    }
}

/// `C = alpha sum + beta C`, for one pass.
#[cfg_attr(target_os = "cuda", inline(always))]
fn update<G: Descriptor, C>(partition: Partition<InPasses<G>>, alpha: G::C, sum: &Registers, beta: G::C, c: &C)
where
    C: Operand<G::StoredC, Store: Transform<G::C>>,
{
    let ((tile, load, store), reads_c) = (c.parts(), !is_zero(beta));
    partition.for_each_run(&tile, |run, first| {
        // SAFETY: `for_each_run` yields only runs that the tile allows.
        let mut values = if reads_c { unsafe { tile.read(run) } } else { Vector::ZERO };
        for index in 0..run.length {
            let (at, extent) = (run.at.moved(run.axis, index), tile.carried());
            if const { !C::Load::KEEPS_ZERO || !<C::Store as Transform<G::C>>::KEEPS_ZERO }
                && extent.is_known(0)
                && !extent.contains(at.along(0), at.along(1))
            {
                values.set(index, G::StoredC::ZERO);
                continue;
            }
            let product = sum.get(slot_in_run(&InPasses::<G>::TILING, first, run.axis, index));
            let old = reads_c.then(|| convert(load.apply(values.get(index))));
            values.set::<G::StoredC>(index, convert(store.apply(scale_and_add(alpha, product, beta, old))));
        }
        // SAFETY: the tile allows this run, and shared tiles are writable.
        unsafe { tile.write(run, values) };
    });
}
