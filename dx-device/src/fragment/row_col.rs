//! One value for each row or column of an accumulator: what reductions give, and what broadcasts take.

use super::accumulator::Accumulator;
use super::padding::{self, GIVE_EXTENT, Inside};
use super::partition::{Partition, Tiled, Whole};
use crate::arch::registers::{Registers, Vector};
use crate::arch::{self, Shuffle, fail};
use crate::view::extent::{Extent, Extents};
use crate::view::vector::SharedVector;
use core::marker::PhantomData;
use dx_core::{Descriptor, Element, Split, WARP_SIZE};
use dx_layout::{max, refusal};

/// One value for each row of an accumulator of `G`. [`PerLine`] has the methods and an example.
pub type PerRow<G, T = <G as Descriptor>::C> = PerLine<G, T, 0>;

/// One value for each column of an accumulator of `G`. [`PerLine`] has the methods and an example.
pub type PerCol<G, T = <G as Descriptor>::C> = PerLine<G, T, 1>;

/// One value for each row or each column of an [`Accumulator`], in registers. Kernels name it [`PerRow`] or [`PerCol`].
///
/// A *line* is a row or a column. Each thread holds the values of the lines in which it owns an element. Reductions
/// such as [`Accumulator::reduce_rows`] return this type, with the accumulator's extent along its own axis.
/// [`Self::broadcast`] turns it back into an accumulator. All threads of the product make the same calls, and no method
/// of this type waits for other threads.
///
/// # Example
/// ```
/// use dx::prelude::*;
///
/// type G = Blas<(Size<2, 2, 2>, WholeRows, Sm<75>)>;
///
/// /// Divides each row by its sum, and adds a bias to each column.
/// #[kernel(block = G::BLOCK_DIM)]
/// fn normalize(x: GlobalMut<f32>, bias: GlobalVector<f32>) {
///     let mut values = G::accumulator();
///     values.load(x);
///     let totals: PerRow<G> = values.reduce_rows(0.0, |a, b| a + b);
///     let bias = PerCol::<G>::from_fn(|col| bias.get(col));
///     values.zip3(&totals.broadcast(), &bias.broadcast(), |value, total, bias| value / total + bias).store(x);
/// }
///
/// let device = Device::cpu();
/// let mut x = Matrix::new(device.upload(&[1.0, 3.0, 4.0, 4.0])?, Layout::row_major(2, 2))?;
/// normalize::launch(&device, 1, (&mut x, &device.upload(&[10.0, 20.0])?))?;
/// assert_eq!(x.memory().to_vec()?, [10.25, 20.75, 10.5, 20.5]);
/// # Ok::<(), dx::Error>(())
/// ```
pub struct PerLine<G, T, const AXIS: usize> {
    registers: Registers,
    extents: Extents,
    marker: PhantomData<(G, *const T)>,
}

crate::copyable!([G, T, const AXIS: usize] PerLine<G, T, AXIS>);

impl<G: Descriptor, T: Element, const AXIS: usize> PerLine<G, T, AXIS> {
    const OWN: Split = Whole::<G>::TILING.0[AXIS];
    const OTHER: Split = Whole::<G>::TILING.0[1 - AXIS];
    const SHAPE: [u32; 2] = Accumulator::<G, T>::SHAPE;
    const NO_EXTENTS: Extents = Extents::both(Extent::unknown(Self::SHAPE));

    #[cfg_attr(target_os = "cuda", inline(always))]
    fn generate(extents: Extents, mut value: impl FnMut(u32) -> T) -> Self {
        let mut registers = const { Registers::ZERO };
        for index in 0..Self::OWN.count {
            registers.set(index, value(index));
        }
        Self { registers, extents, marker: PhantomData }
    }

    /// The position in the tile of the thread's `index`th line, or `None` if the thread has no such line.
    #[inline]
    fn line(index: u32) -> Option<usize> {
        let partition = Partition::<Whole<G>>::of_thread();
        let line = partition.thread_origin()[AXIS] + Self::OWN.value_offset(index);
        (partition.is_active() && (!Self::OWN.may_overhang(index) || line < Self::OWN.extent)).then_some(line as usize)
    }

    /// The accumulator's slot where two of the thread's lines cross.
    #[inline]
    fn slot(own: u32, other: u32) -> u32 {
        if AXIS == 0 { Whole::<G>::TILING.slot(own, other) } else { Whole::<G>::TILING.slot(other, own) }
    }

    /// Returns `value` for every row or column.
    #[inline]
    pub fn splat(value: T) -> Self {
        Self::generate(Self::NO_EXTENTS, |_| value)
    }

    /// Returns `closure(line)` for each row or column of the M x N tile. Every thread that owns an element of a line
    /// calls the closure for it, even if the line lies beyond the edge of the matrix.
    #[inline]
    pub fn from_fn(mut closure: impl FnMut(usize) -> T) -> Self {
        Self::generate(Self::NO_EXTENTS, |index| Self::line(index).map_or(T::ZERO, &mut closure))
    }

    /// Returns `closure(value)` for each line. As in [`Accumulator::zip`], the closure may also get values that belong
    /// to no line.
    #[inline]
    pub fn map<U: Element>(&self, closure: impl Fn(T) -> U) -> PerLine<G, U, AXIS> {
        PerLine::generate(self.extents, |index| closure(self.registers.get(index)))
    }

    /// Returns `closure(x, y)` for each line's value `x` in `self` and `y` in `other`.
    #[inline]
    pub fn zip<U: Element, V: Element>(
        &self,
        other: &PerLine<G, U, AXIS>,
        closure: impl Fn(T, U) -> V,
    ) -> PerLine<G, V, AXIS> {
        let extents = self.extents.of_zip(other.extents);
        PerLine::generate(extents, |index| closure(self.registers.get(index), other.registers.get(index)))
    }

    /// Calls `visit(line, value)` for each row or column within the extent. Exactly one thread visits each line.
    #[track_caller]
    #[inline]
    pub fn for_each(&self, mut visit: impl FnMut(usize, T)) {
        let is_first = Partition::<Whole<G>>::of_thread().thread_origin()[1 - AXIS] == 0;
        let (_site, Extents { carried, traced }) = (arch::enter(), self.extents);
        let is_inside = |line: usize| carried.len[AXIS] == Self::SHAPE[AXIS] || (line as u32) < carried.len[AXIS];
        for index in 0..Self::OWN.count {
            let Some(line) = Self::line(index).filter(|&line| is_first && is_inside(line)) else { continue };
            if const { arch::IS_EMULATED } && line as u32 >= traced.len[AXIS] {
                padding::check_visit(traced, &mut || visit(line, self.registers.get(index)));
            } else {
                visit(line, self.registers.get(index));
            }
        }
    }

    /// Returns an accumulator in which every element of a line has that line's value. It needs no extra registers.
    #[inline]
    pub fn broadcast(&self) -> Accumulator<G, T> {
        let mut result = Accumulator::unchecked();
        result.extents = self.extents;
        for own in 0..Self::OWN.count {
            for other in 0..Self::OTHER.count {
                result.registers.set::<T>(Self::slot(own, other), self.registers.get(own));
            }
        }
        result
    }

    /// `reduce(len)` combines the first `len` elements of each line of `sum`. If the CPU executor has traced padding
    /// that the kernel takes for data, it reduces again without that padding and compares the results.
    #[cfg_attr(target_os = "cuda", inline(always))]
    fn reduction(sum: &Accumulator<G, T>, reduce: impl Fn(u32) -> Self) -> Self {
        let Extents { carried, traced } = sum.extents;
        let result = reduce(carried.len[1 - AXIS]);
        if const { arch::IS_EMULATED } && traced.len[1 - AXIS] < carried.len[1 - AXIS] && arch::checks_padding() {
            let unpadded = reduce(traced.len[1 - AXIS]);
            for index in 0..Self::OWN.count {
                let (found, right): (T, T) = (result.registers.get(index), unpadded.registers.get(index));
                // Compare the bits so that NaN equals itself, and the values so that -0 equals +0.
                let is_same = found == right || Vector::of(found).0 == Vector::of(right).0;
                if let Some(line) = Self::line(index).filter(|&line| !is_same && (line as u32) < traced.len[AXIS]) {
                    arch::report_padding(format_args!(
                        "reduces {} {line} to {found:?}, which without the padding is {right:?}, as {}: {GIVE_EXTENT}",
                        ["row", "column"][AXIS],
                        Inside(traced)
                    ));
                }
            }
        }
        result
    }

    /// Reduces the warp's part of the first `len` elements of each line.
    #[inline]
    fn within_warp(sum: &Accumulator<G, T>, len: u32, identity: T, combine: &impl Fn(T, T) -> T) -> Self {
        // There is no branch for whole tiles, because all results of a preceding `map` would then be live at once.
        let first = Partition::<Whole<G>>::of_thread().thread_origin()[1 - AXIS];
        // An idle warp may lack the lanes that a shuffle reads.
        let is_active = Partition::<Whole<G>>::of_thread().is_active();
        let (is_whole, left) = (len == Self::OTHER.extent, len.saturating_sub(first));
        let exists =
            |other: u32| (is_whole & !Self::OTHER.may_overhang(other)) | (Self::OTHER.value_offset(other) < left);
        Self::generate(sum.extents.along(AXIS, Self::SHAPE), |own| {
            let value = |other: u32| sum.registers.get(Self::slot(own, other));
            let start = |other: u32| if other < Self::OTHER.count && exists(other) { value(other) } else { identity };
            // Two independent chains, so that each step need not wait for the one before it.
            let mut chains = [start(0), start(1)];
            for other in 2..Self::OTHER.count {
                if exists(other) {
                    chains[other as usize % 2] = combine(chains[other as usize % 2], value(other));
                }
            }
            let mut total = combine(chains[0], chains[1]);
            for bit in 0..5 {
                if Self::OTHER.lane_mask >> bit & 1 == 1 && is_active {
                    total = combine(total, arch::exchange(Shuffle::Xor, total, 1 << bit));
                }
            }
            total
        })
    }

    #[track_caller]
    #[inline]
    fn across_warps(
        sum: &Accumulator<G, T>,
        scratch: SharedVector<T>,
        identity: T,
        combine: impl Fn(T, T) -> T,
    ) -> Self {
        let _site = arch::enter();
        if scratch.len() < Accumulator::<G, T>::SCRATCH_LEN {
            fail!(
                "the reduction needs {} elements of scratch memory, but has {}",
                Accumulator::<G, T>::SCRATCH_LEN,
                scratch.len()
            );
        }
        Self::reduction(sum, |len| {
            Self::within_warp(sum, len, identity, &combine).with_other_warps(scratch, identity, &combine)
        })
    }

    #[inline]
    fn with_other_warps(self, scratch: SharedVector<T>, identity: T, combine: &impl Fn(T, T) -> T) -> Self {
        let (partition, lines) = (Partition::<Whole<G>>::of_thread(), Self::OWN.extent as usize);
        // Warps that own no elements join the barriers too, so that they also may reuse the scratch memory on return.
        let warps = const { (G::BLOCK_DIM.count() / WARP_SIZE) as u32 };
        if Self::OTHER.warps == 1 || partition.warp >= warps {
            return self;
        }
        let (part, threads) = (partition.warp_origin()[1 - AXIS] / Self::OTHER.warp_step, warps * WARP_SIZE as u32);
        for index in 0..Self::OWN.count {
            if let Some(line) = Self::line(index).filter(|_| partition.lane & Self::OTHER.lane_mask == 0) {
                scratch.set(part as usize * lines + line, self.registers.get(index));
            }
        }
        arch::sync_first(threads);
        let mut total = Self::generate(self.extents, |_| identity);
        for index in 0..Self::OWN.count {
            for part in 0..Self::OTHER.warps as usize {
                if let Some(line) = Self::line(index) {
                    total.registers.set(index, combine(total.registers.get(index), scratch.get(part * lines + line)));
                }
            }
        }
        arch::sync_first(threads);
        total
    }
}

impl<G: Descriptor, T: Element> PerRow<G, T> {
    /// Returns the same values for another description `H`, such as the next product in a chain.
    ///
    /// It is a compile error unless the threads of both descriptions hold the same rows. Give both `WholeRows`, the
    /// same M and the same `BlockDim`.
    #[inline]
    pub fn for_rows_of<H: Descriptor>(&self) -> PerRow<H, T> {
        const {
            let ([rows, cols], [others, across]) = (Whole::<G>::TILING.0, Whole::<H>::TILING.0);
            if !rows.is(&others) || cols.warps != across.warps {
                panic!(
                    "the threads of the two descriptions hold different rows: give both WholeRows, one M and one BlockDim"
                );
            }
        };
        PerLine {
            registers: self.registers,
            extents: self.extents.along(0, Accumulator::<H, T>::SHAPE),
            marker: PhantomData,
        }
    }
}

/// Reductions. All threads of the product make the same call.
///
/// `combine` must be associative and commutative, and `combine(identity, x)` must be `x`. Elements are combined in a
/// fixed order, so the result is the same each time. Elements beyond the accumulator's extent are left out.
impl<G: Descriptor, T: Element> Accumulator<G, T> {
    /// The elements of scratch memory that a reduction across warps needs.
    pub const SCRATCH_LEN: usize = {
        let [rows, cols] = Whole::<G>::TILING.0;
        max(
            (rows.warps > 1) as usize * rows.warps as usize * G::N,
            (cols.warps > 1) as usize * cols.warps as usize * G::M,
        )
    };

    /// Combines the elements of each row into one value, with warp shuffles and no barrier. [`PerLine`] has an example.
    ///
    /// All threads of the product make the same call. It is a compile error unless each row lies within one warp, which
    /// [`WholeRows`](dx_core::WholeRows) ensures. Otherwise use [`Self::reduce_rows_in`].
    #[track_caller]
    #[cfg_attr(target_os = "cuda", inline(always))]
    pub fn reduce_rows(&self, identity: T, combine: impl Fn(T, T) -> T) -> PerRow<G, T> {
        const {
            let warps = Whole::<G>::TILING.0[1].warps as usize;
            if warps > 1 {
                refusal!(
                    Invalid,
                    "each row lies on {} warps: add WholeRows to the description, or use `reduce_rows_in`",
                    warps
                )
                .panic();
            }
        };
        let _site = arch::enter();
        PerLine::reduction(self, |len| PerLine::within_warp(self, len, identity, &combine))
    }

    /// Combines the elements of each row into one value, for any description.
    ///
    /// If a row lies on several warps, they exchange partial results through `scratch`, with a barrier before and after
    /// they read it. So all threads of the product must make the same call, and `scratch` is free again on return.
    ///
    /// # Panics
    /// If `scratch` is shorter than [`Self::SCRATCH_LEN`].
    ///
    /// # Example
    /// ```
    /// use dx::prelude::*;
    ///
    /// type G = Blas<(Size<2, 2, 2>, Sm<75>)>;
    /// const SCRATCH: usize = Accumulator::<G>::SCRATCH_LEN;
    ///
    /// #[kernel(block = G::BLOCK_DIM, shared = 4 * SCRATCH)]
    /// fn row_maxima(x: Global<f32>, maxima: GlobalVectorMut<f32>, shared: SharedMemory) {
    ///     let mut values = G::accumulator();
    ///     values.load(x);
    ///     let largest = values.reduce_rows_in(shared.vector(SCRATCH), f32::NEG_INFINITY, f32::max);
    ///     largest.for_each(|row, value| maxima.set(row, value));
    /// }
    ///
    /// let device = Device::cpu();
    /// let x = Matrix::new(device.upload(&[1.0, 3.0, -2.0, -4.0])?, Layout::row_major(2, 2))?;
    /// let mut maxima = device.zeros(2)?;
    /// row_maxima::launch(&device, 1, (&x, &mut maxima))?;
    /// assert_eq!(maxima.to_vec()?, [3.0, -2.0]);
    /// # Ok::<(), dx::Error>(())
    /// ```
    #[track_caller]
    #[inline]
    pub fn reduce_rows_in(&self, scratch: SharedVector<T>, identity: T, combine: impl Fn(T, T) -> T) -> PerRow<G, T> {
        PerLine::across_warps(self, scratch, identity, combine)
    }

    /// Combines the elements of each column into one value. The barriers are those of [`Self::reduce_rows_in`].
    ///
    /// # Panics
    /// If `scratch` is shorter than [`Self::SCRATCH_LEN`].
    #[track_caller]
    #[inline]
    pub fn reduce_cols_in(&self, scratch: SharedVector<T>, identity: T, combine: impl Fn(T, T) -> T) -> PerCol<G, T> {
        PerLine::across_warps(self, scratch, identity, combine)
    }
}
