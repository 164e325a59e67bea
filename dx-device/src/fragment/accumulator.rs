//! C in the registers of the threads that own it.

use super::padding;
use super::partition::{Partition, Tiled, Whole, require_threads};
use super::scatter::scatter;
use crate::arch::registers::{Registers, Vector};
use crate::arch::{self, Address};
use crate::numeric::convert::{convert, is_zero, pack, plus_product, scale_and_add};
use crate::view::access::{Access, Tile, TileMut};
use crate::view::atomic::AtomicSum;
use crate::view::extent::{Extent, Extents};
use core::marker::PhantomData;
use dx_core::{Descriptor, Element, Role, Tiling};
use dx_layout::{refusal, require};

/// An M x N matrix of `T`s in the registers of a product's threads. Each thread holds one fragment of it.
///
/// [`Gemm::accumulator`](crate::Gemm::accumulator) and [`Gemm::execute_new`](crate::Gemm::execute_new) make one, and a
/// pipeline passes one to its epilogue. Each element has exactly one owning thread, which depends only on the
/// description `G`. So two accumulators of one description can be combined element by element. Use
/// [`Self::map_indexed`] or [`Self::for_each`] to learn an element's row and column.
///
/// An accumulator can carry an *extent*: the number of its rows and columns that lie inside the matrix. The rest is
/// padding, which reductions, [`Self::for_each`] and a chained product leave out. The extent comes from a pipeline,
/// from the tiles that were loaded or multiplied, or from [`Self::with_extent_of`]. The methods' results keep it.
///
/// # Threads
/// All threads of the product make the same calls, and each works on its own fragment. Only reductions wait for other
/// threads. After a [`Self::store`] to shared memory, a barrier must come before other threads read the tile.
///
/// # Failures
/// It is a compile error if a fragment does not fit in a thread's registers, or if a shared tile is not M x N. Making
/// an accumulator panics if the block has fewer threads than `G::BLOCK_DIM`. The CPU executor reports padding that
/// reaches a result as a `Padding` fault.
///
/// # Example
/// ```
/// use dx::prelude::*;
///
/// type G = Blas<(Size<2, 2, 2>, Sm<75>)>;
///
/// #[kernel(block = G::BLOCK_DIM)]
/// fn doubled_lower_triangle(x: Global<f32>, y: GlobalMut<f64>) {
///     let mut sum = G::accumulator();
///     sum.load(x);
///     sum.map(|value| 2.0 * value).mask(0.0, |row, col| col <= row).store(y);
/// }
///
/// let device = Device::cpu();
/// let x = Matrix::new(device.upload(&[1.0, 2.0, 3.0, 4.0])?, Layout::row_major(2, 2))?;
/// let mut y = Matrix::new(device.zeros(4)?, Layout::row_major(2, 2))?;
/// doubled_lower_triangle::launch(&device, 1, (&x, &mut y))?;
/// assert_eq!(y.memory().to_vec()?, [2.0, 0.0, 6.0, 8.0]);
/// # Ok::<(), dx::Error>(())
/// ```
pub struct Accumulator<G, T = <G as Descriptor>::C> {
    pub(crate) registers: Registers,
    pub(crate) extents: Extents,
    marker: PhantomData<(G, *const T)>,
}

crate::copyable!([G, T] Accumulator<G, T>);

/// Implemented only for `Accumulator<G>`. A trait bound gives a better error message than a mismatch of types.
#[diagnostic::on_unimplemented(
    message = "the sum is a `{Self}`, but this product adds to an accumulator of `{G}` in its own precision: make it with that description's `accumulator()`"
)]
pub trait AccumulatorOf<G: Descriptor> {
    fn as_own(&mut self) -> &mut Accumulator<G>;
}

impl<G: Descriptor<C = T>, T> AccumulatorOf<G> for Accumulator<G, T> {
    #[inline]
    fn as_own(&mut self) -> &mut Accumulator<G> {
        self
    }
}

impl<G: Descriptor, T: Element> Default for Accumulator<G, T> {
    /// Returns an accumulator of zeros.
    #[track_caller]
    #[inline]
    fn default() -> Self {
        const {
            require!(G::PLAN.check_registers());
            let registers = (G::PLAN.tiling().values() * size_of::<T>()).div_ceil(4);
            if registers > 255 {
                let name = T::TYPE.name();
                refusal!(
                    Registers,
                    "as {}, the accumulator needs {} of 255 registers: use a narrower type",
                    text(name),
                    registers
                )
                .panic();
            }
        }
        require_threads::<G>();
        Self::unchecked()
    }
}

impl<G: Descriptor, T: Element> Accumulator<G, T> {
    const VALUES: u32 = G::PLAN.tiling().values() as u32;
    pub(crate) const SHAPE: [u32; 2] = [G::M as u32, G::N as u32];

    /// Returns zeros without checking registers or threads, for a result that reuses the registers of other values.
    #[inline]
    pub(crate) fn unchecked() -> Self {
        let extents = Extents::both(Extent::unknown(Self::SHAPE));
        Self { registers: const { Registers::ZERO }, extents, marker: PhantomData }
    }

    /// Returns zeros with the extents of the accumulator from which a result will be computed.
    #[track_caller]
    #[inline]
    #[allow(clippy::field_reassign_with_default)]
    fn zeros_with(extents: Extents) -> Self {
        let mut zeros = Self::default();
        zeros.extents = extents;
        zeros
    }

    /// Returns the accumulator whose elements are `closure(row, col)`. Each thread calls it for the elements it owns.
    #[track_caller]
    #[cfg_attr(target_os = "cuda", inline(always))]
    pub fn from_fn(mut closure: impl FnMut(usize, usize) -> T) -> Self {
        Self::default().map_indexed(|row, col, _| closure(row, col))
    }

    /// Returns the left and the right half as accumulators of `H`, each with its part of the extent. No value moves
    /// between threads, so the halves can be combined element by element, as in a gated activation.
    ///
    /// It is a compile error unless `H` is like `G` with half the columns, and each warp owns whole rows in both. The
    /// operator `WholeRows` makes sure of that.
    #[track_caller]
    #[inline]
    pub fn split_cols<H: Descriptor>(&self) -> (Accumulator<H, T>, Accumulator<H, T>) {
        const { check_halves::<G, H>() };
        let half = |side: u32| {
            let part = |extent: Extent| extent.of_part([0, side * H::N as u32], Accumulator::<H, T>::SHAPE);
            let mut half = Accumulator::<H, T>::unchecked();
            half.extents = Extents { carried: part(self.extents.carried), traced: part(self.extents.traced) };
            let Tiling([rows, cols]) = Whole::<H>::TILING;
            for row in 0..rows.count {
                for col in 0..cols.count {
                    let value: T = self.registers.get(Whole::<G>::TILING.slot(row, side * cols.count + col));
                    half.registers.set(Whole::<H>::TILING.slot(row, col), value);
                }
            }
            half
        };
        (half(0), half(1))
    }

    /// Returns the same values with an extent: only the first `rows` rows and `cols` columns belong to a matrix. All
    /// threads must pass the same numbers.
    #[inline]
    #[must_use]
    pub fn with_extent(mut self, rows: usize, cols: usize) -> Self {
        self.extents = Extents::both(Extent::within(Self::SHAPE, [rows, cols]));
        self
    }

    /// Returns the same values with the extent of `tile`, such as the `c.tile(row, col)` that they will be stored to.
    #[track_caller]
    #[inline]
    #[must_use]
    pub fn with_extent_of(self, tile: impl Tile) -> Self {
        let [rows, cols] = tile.access(Self::SHAPE).carried().len;
        self.with_extent(rows as usize, cols as usize)
    }

    /// Returns the same values with the padding treated as data. Nothing then skips it, tests for it or reports it.
    #[inline]
    #[must_use]
    pub fn with_padding(self) -> Self {
        self.with_extent(G::M, G::N)
    }

    /// Returns the number of rows and columns in the extent, or M and N if the accumulator carries no extent.
    #[inline]
    pub fn extent(&self) -> (usize, usize) {
        let [rows, cols] = self.extents.carried.len;
        (rows as usize, cols as usize)
    }

    /// Sets every element outside the first `len[0]` rows and `len[1]` columns to zero.
    #[inline]
    pub(crate) fn clear_beyond(&mut self, len: [u32; 2]) {
        let (kept, partition) = (Extent::known(len), Partition::<Whole<G>>::of_thread());
        if kept.fills(Self::SHAPE) {
            return;
        }
        partition.for_each_owned(|slot, row, col| {
            let is_kept = kept.contains(row as u32, col as u32);
            if size_of::<T>() >= 4 {
                return self.registers.set(slot, if is_kept { self.registers.get(slot) } else { T::ZERO });
            }
            // Mask whole words. Otherwise LLVM splits them into elements, even for a tile with no padding.
            let (bits, first_bit) = (8 * size_of::<T>() as u32, 8 * size_of::<T>() as u32 * slot);
            let cleared = if is_kept { 0 } else { u32::MAX >> (32 - bits) << (first_bit % 32) };
            self.registers.0[first_bit as usize / 32] &= !cleared;
        });
    }

    /// Sets every element to zero, and forgets the extent.
    #[inline]
    pub fn clear(&mut self) {
        *self = Self::default();
    }

    /// Calls `visit(row, col, value)` for each element that this thread owns, within the extent.
    #[track_caller]
    #[inline]
    pub fn for_each(&self, mut visit: impl FnMut(usize, usize, T)) {
        let (_site, partition, Extents { carried, traced }) =
            (arch::enter(), Partition::<Whole<G>>::of_thread(), self.extents);
        let is_whole = carried.fills(Self::SHAPE);
        partition.for_each_owned(|slot, row, col| {
            if !(is_whole | carried.contains(row as u32, col as u32)) {
                return;
            }
            if const { arch::IS_EMULATED } && !traced.contains(row as u32, col as u32) {
                return padding::check_visit(traced, &mut || visit(row, col, self.registers.get(slot)));
            }
            visit(row, col, self.registers.get(slot));
        });
    }

    /// Returns `closure(value)` for each element. The closure is also called for padding, whose results stay padding,
    /// so it should have no side effects.
    #[cfg_attr(target_os = "cuda", inline(always))]
    pub fn map<U: Element>(&self, mut closure: impl FnMut(T) -> U) -> Accumulator<G, U> {
        self.map_indexed(|_, _, value| closure(value))
    }

    /// Returns `closure(row, col, value)` for each element, padding included. The coordinates are relative to the M x N
    /// tile.
    #[inline]
    pub fn map_indexed<U: Element>(&self, mut closure: impl FnMut(usize, usize, T) -> U) -> Accumulator<G, U> {
        let mut result = Accumulator::zeros_with(self.extents);
        Partition::<Whole<G>>::of_thread()
            .for_each_owned(|slot, row, col| result.registers.set(slot, closure(row, col, self.registers.get(slot))));
        result
    }

    /// Returns `closure(x, y)` for each element `x` of `self` and the element `y` at the same place in `other`.
    ///
    /// If the warps cover more than M x N, the closure also gets values that belong to no element, so it should have no
    /// side effects.
    #[cfg_attr(target_os = "cuda", inline(always))]
    pub fn zip<U: Element, V: Element>(
        &self,
        other: &Accumulator<G, U>,
        closure: impl Fn(T, U) -> V,
    ) -> Accumulator<G, V> {
        self.zip3(other, other, |value, other, _| closure(value, other))
    }

    /// Combines three accumulators as [`Self::zip`] combines two, for example in a fused multiply-add.
    #[inline]
    pub fn zip3<U: Element, V: Element, W: Element>(
        &self,
        second: &Accumulator<G, U>,
        third: &Accumulator<G, V>,
        closure: impl Fn(T, U, V) -> W,
    ) -> Accumulator<G, W> {
        let mut result = Accumulator::zeros_with(self.extents.of_zip(second.extents).of_zip(third.extents));
        for slot in 0..Self::VALUES {
            let value = closure(self.registers.get(slot), second.registers.get(slot), third.registers.get(slot));
            result.registers.set(slot, value);
            // Otherwise LLVM delays the arithmetic until its use: past `execute_while` or the next product.
            let end = (slot as usize + 1) * size_of::<W>();
            if end.is_multiple_of(4) {
                let words = size_of::<W>().div_ceil(4);
                arch::pin(&mut result.registers.0[end / 4 - words..][..words], size_of::<W::Real>() == 8);
            }
        }
        result
    }

    /// Keeps each element for which `keep(row, col)` is true, and replaces the others with `fill`.
    #[cfg_attr(target_os = "cuda", inline(always))]
    #[must_use]
    pub fn mask(&self, fill: T, keep: impl Fn(usize, usize) -> bool) -> Self {
        self.map_indexed(|row, col, value| core::hint::select_unpredictable(keep(row, col), value, fill))
    }

    /// Converts each element to `U` with [`convert`].
    #[inline]
    pub fn convert<U: Element>(&self) -> Accumulator<G, U> {
        let mut result = Accumulator::zeros_with(self.extents);
        if const { T::TYPE.is(U::TYPE) } {
            return Accumulator { registers: self.registers, extents: self.extents, marker: PhantomData };
        }
        pack::<T, U, _>(&mut result.registers, Self::VALUES, |slot| self.registers.get(slot));
        result
    }

    /// Returns `alpha * self + beta * other`. If `beta` is zero, `other` is ignored, even if it holds NaN.
    #[inline]
    #[must_use]
    pub fn axpby(&self, alpha: T, beta: T, other: &Self) -> Self {
        let uses_other = !is_zero(beta);
        let mut result = Self::zeros_with(if uses_other { self.extents.of_sum(other.extents) } else { self.extents });
        for slot in 0..Self::VALUES {
            let other = uses_other.then(|| other.registers.get(slot));
            result.registers.set(slot, scale_and_add(alpha, self.registers.get(slot), beta, other));
        }
        result
    }

    /// Returns `alpha * self + beta * tile` without loading `tile` into a second accumulator. If `beta` is zero, `tile`
    /// is not read.
    #[track_caller]
    #[inline]
    #[must_use]
    pub fn axpby_from<From: Tile>(&self, alpha: T, beta: T, tile: From) -> Self {
        const { check_shape::<G, From::Access>() };
        let (_site, mut result) = (arch::enter(), self.axpby(alpha, T::ZERO, self));
        if !is_zero(beta) {
            result.merge(tile.access(Self::SHAPE), |scaled, old| plus_product(scaled, beta, old));
        }
        result
    }

    /// Loads every element from a shared or global tile, converts it to `T`, and takes the tile's extent.
    ///
    /// # Panics
    /// If `tile` is a whole global matrix that is larger than M x N.
    #[track_caller]
    #[inline]
    pub fn load<From: Tile>(&mut self, tile: From) {
        const { check_shape::<G, From::Access>() };
        let _site = arch::enter();
        self.clear();
        self.merge(tile.access(Self::SHAPE), |_, value| value);
    }

    /// Replaces each element `x` by `combine(x, y)`, where `y` is the tile's element at the same place.
    #[cfg_attr(target_os = "cuda", inline(always))]
    fn merge<W: Access>(&mut self, access: W, combine: impl Fn(T, T) -> T) {
        self.extents = self.extents.or(access.extents());
        Partition::<Whole<G>>::of_thread().for_each_run(&access, |run, first| {
            // SAFETY: `for_each_run` yields only runs that `access` allows.
            let values = unsafe { access.read(run) };
            for index in 0..run.length {
                let slot = slot_in_run(&Whole::<G>::TILING, first, run.axis, index);
                self.registers
                    .set(slot, combine(self.registers.get(slot), convert::<W::Element, T>(values.get(index))));
                // Otherwise LLVM delays the arithmetic until its use, and all loaded values stay in registers.
                let (first, size) = (slot as usize * size_of::<T>() / 4, size_of::<T>());
                arch::pin(&mut self.registers.0[first..][..size.div_ceil(4)], size_of::<T::Real>() == 8);
            }
        });
    }

    /// Converts every element to the type of a shared or global tile, and stores it there.
    ///
    /// Nothing is written beyond the edge of a global matrix. A shared tile also receives the padding, unchanged, but
    /// [`GatheredRows`](crate::GatheredRows) receive only what lies within the extent.
    ///
    /// # Panics
    /// If `tile` is a whole global matrix that is larger than M x N.
    #[track_caller]
    #[inline]
    pub fn store<To: TileMut>(&self, tile: To) {
        const { check_shape::<G, To::Access>() };
        let (_site, access, partition) = (arch::enter(), tile.access(Self::SHAPE), Partition::<Whole<G>>::of_thread());
        if const { To::Access::IS_GATHERED } {
            // SAFETY: `scatter` yields only aligned runs inside the tile, which is writable.
            let put = |address, length, values| unsafe { arch::store::<To::Element>(address, length, values) };
            return scatter::<G, T, _>(&self.registers, self.extents, &access, put);
        }
        let traced = self.extents.traced;
        let _filling = if const { arch::IS_EMULATED } && !traced.fills(Self::SHAPE) && arch::checks_padding() {
            if To::Access::LAYOUT.is_none() {
                padding::check_store(traced, access.extent());
            }
            access.untyped().map(|tile| tile.fill(traced.len, false, partition.is_first()))
        } else {
            None
        };
        self.write_cols_from(0, &access);
    }

    /// Converts every element within the extent to the type of a global tile, and adds it there atomically.
    ///
    /// Any number of blocks may add to one element, and so may repeated rows of [`GatheredRows`](crate::GatheredRows).
    /// The order is not fixed, and each addition rounds, so the last bits of a float can differ between runs. Additions
    /// in `f32` flush subnormal numbers to zero. From `Sm<90>` on, one instruction adds 16 bytes of `f16`, `bf16` or
    /// `f32`, if the rows are aligned to 16 bytes and the tile has all N columns.
    ///
    /// # Panics
    /// If `tile` is a whole global matrix that is larger than M x N.
    #[track_caller]
    #[inline]
    pub fn add_to<To: TileMut<Element: AtomicSum>>(&self, tile: To) {
        const { assert!(To::Access::LAYOUT.is_none(), "`add_to` takes a global tile: for a shared one, use `axpby_from`") };
        let (_site, access) = (arch::enter(), tile.access(Self::SHAPE));
        scatter::<G, T, _>(&self.registers, self.extents, &access, |address, length, values| {
            if let Address::Global(address) = address {
                // SAFETY: `scatter` yields only aligned runs inside the tile, which is writable.
                unsafe { arch::add_atomically::<To::Element>(address, length, values) };
            }
        });
    }

    /// Writes the thread's fragment, except for its first `first_col` columns. The tile must be a [`TileMut`].
    #[cfg_attr(target_os = "cuda", inline(always))]
    pub(crate) fn write_cols_from<W: Access>(&self, first_col: u32, access: &W) {
        Partition::<Whole<G>>::of_thread().for_each_run(access, |run, first| {
            if first[1] < first_col {
                return;
            }
            let mut values = Vector::ZERO;
            let value = |index| self.registers.get(slot_in_run(&Whole::<G>::TILING, first, run.axis, index));
            pack::<T, W::Element, _>(&mut values, run.length, value);
            // SAFETY: `for_each_run` yields only runs that `access` allows, and the tile is writable.
            unsafe { access.write(run, values) };
        });
    }

    /// Stores only the elements for which `keep(row, col)` is true, as [`Self::store`] does. With one call for each
    /// region, the parts of a tile can go to different matrices.
    #[track_caller]
    #[inline]
    pub fn store_if<To: TileMut>(&self, tile: To, keep: impl Fn(usize, usize) -> bool) {
        const { check_shape::<G, To::Access>() };
        let (_site, access) = (arch::enter(), tile.access(Self::SHAPE));
        Partition::<Whole<G>>::of_thread().for_each_element::<To::Access>(|run, slot| {
            let (address, value) = (access.address(run.at), convert::<T, To::Element>(self.registers.get(slot)));
            let (row, col) = (run.at.along(0), run.at.along(1));
            let is_padding = To::Access::IS_GATHERED && !self.extents.carried.contains(row, col);
            let is_kept = keep(row as usize, col as usize) && !is_padding;
            if const { arch::IS_EMULATED && To::Access::LAYOUT.is_none() } && is_kept && access.present(run) == 1 {
                padding::check_store(self.extents.traced, [row + 1, col + 1]);
            }
            // SAFETY: the element is written only if it lies inside the tile, which is writable.
            unsafe { arch::store_if(is_kept & (access.present(run) == 1), address, value) };
        });
    }
}

const fn check_halves<G: Descriptor, H: Descriptor>() {
    if H::M != G::M || 2 * H::N != G::N {
        refusal!(Invalid, "a half of {} x {} is not {} x {}: halve N, and keep M", G::M, G::N, H::M, H::N).panic();
    }
    if !Whole::<H>::TILING.is_half_of(&Whole::<G>::TILING) || G::WARP_SCOPE != H::WARP_SCOPE {
        refusal!(
            Invalid,
            "other threads own the halves of this {} x {} accumulator: give both descriptions `WholeRows` and the same \
             other operators, and make N a multiple of 16",
            G::M,
            G::N
        )
        .panic();
    }
}

const fn check_shape<G: Descriptor, W: Access>() {
    if let Some(layout) = W::LAYOUT {
        require!(G::DESCRIPTION.check_shape(Role::C, &layout));
    }
}

/// The slot of the `index`th value of a run that starts at the thread's `row`th row and `col`th column.
#[inline]
pub(crate) fn slot_in_run(tiling: &Tiling, [row, col]: [u32; 2], axis: usize, index: u32) -> u32 {
    if axis == 0 { tiling.slot(row + index, col) } else { tiling.slot(row, col + index) }
}
