//! A or B as lines (rows of A, columns of B) that run along K.

use crate::numeric::convert::convert;
use crate::view::access::{Access, At, Run, longest_run, oriented};
use crate::view::extent::Extent;
use crate::view::shared::Shared;
use crate::view::transform::Transform;
use core::marker::PhantomData;
use dx_core::Element;
use dx_layout::{Layout, TileLayout};

/// The axis of the lines, and that of K.
pub const LINE: usize = 0;
pub const K: usize = 1;

/// An operand with one line in each row of its tile. Its elements pass through `load` and are converted to `Compute`.
pub struct SharedOperand<'a, Stored, L, Load, Compute> {
    pub tile: Shared<'a, Stored, L>,
    pub load: &'a Load,
    pub compute: PhantomData<Compute>,
}

/// A rectangle of an operand: a range of lines and a range of K.
#[derive(Clone, Copy)]
pub struct Patch {
    pub at: At,
    /// On each axis, `at` is a multiple of the largest power of two that divides this size.
    pub size: [u32; 2],
    /// Whether it may reach beyond the last line, and beyond K.
    pub may_overhang: [bool; 2],
}

/// What the algorithms see of a [`SharedOperand`].
pub trait Lines: Sized {
    type Stored: Element;
    type Compute: Element;
    type Layout: TileLayout;
    /// Whether the stored bits can be multiplied as they are, with no closure or conversion.
    const IS_AS_STORED: bool;
    /// Whether a stored zero stays zero when it is loaded, so that padding needs no mask.
    const KEEPS_ZERO: bool;
    const LAYOUT: Layout = Self::Layout::LAYOUT;
    /// The longest vectors along the lines' axis and along K.
    const VECTOR: [u32; 2] = [
        longest_run::<Shared<Self::Stored, Self::Layout>>(LINE, 0),
        longest_run::<Shared<Self::Stored, Self::Layout>>(K, 0),
    ];

    fn tile(&self) -> Shared<'_, Self::Stored, Self::Layout>;
    fn finish(&self, stored: Self::Stored) -> Self::Compute;
    /// Returns the same operand with no extent, so that reads do not test for padding.
    fn without_extent(&self) -> Self;

    /// Whether the tile has padding that its closure could turn into something other than zero.
    #[inline]
    fn needs_mask(&self) -> bool {
        !Self::KEEPS_ZERO && !self.tile().carried().fills(Shared::<Self::Stored, Self::Layout>::SHAPE)
    }

    /// Whether the run-time leading dimension allows the vector loads that the layout would allow.
    #[inline]
    fn keeps_vectors(&self) -> bool {
        self.tile().allows(LINE, Self::VECTOR[LINE]) && self.tile().allows(K, Self::VECTOR[K])
    }

    /// Calls `take(line, k, value)` for each element of the patch. Values beyond K are zero, and lines beyond the last
    /// repeat an earlier line. `VECTORS` says that [`Self::keeps_vectors`] holds.
    #[inline]
    fn read<const VECTORS: bool>(&self, patch: Patch, mut take: impl FnMut(u32, u32, Self::Compute)) {
        let (tile, axis) = (self.tile(), const { Self::LAYOUT.order().inner_axis() });
        let (extent, carried) = (Access::extent(&tile), tile.carried());
        let must_divide = patch.size[axis] | if patch.may_overhang[axis] { extent[axis] } else { 0 };
        let length = if VECTORS { 1 << (must_divide | Self::VECTOR[axis]).trailing_zeros() } else { 1 };
        for across in 0..patch.size[1 - axis] {
            for along in 0..patch.size[axis] / length {
                let [line, k] = oriented(axis, along * length, across);
                let at = patch.at.moved(LINE, line).moved(K, k);
                let exists = !patch.may_overhang[K] || at.along(K) < extent[K];
                let at = clamped(at, patch.may_overhang, extent, oriented(axis, length, 1));
                // SAFETY: the run is inside the tile, and its length divides its start and a vector.
                let stored = unsafe { tile.read(Run { at, axis, length, as_vector: true, inside: true }) };
                for index in 0..length {
                    let [down, on] = oriented(axis, index, 0);
                    let is_padding = const { !Self::KEEPS_ZERO }
                        && carried.is_known(K)
                        && !carried.contains(at.along(LINE) + down, at.along(K) + on);
                    let value = if is_padding { Self::Compute::ZERO } else { self.finish(stored.get(index)) };
                    take(line + down, k + on, if exists { value } else { Self::Compute::ZERO });
                }
            }
        }
    }
}

/// Clamps the start of a piece of `size` so that it lies inside the tile, on each axis where it may overhang.
#[inline]
pub fn clamped(mut at: At, may_overhang: [bool; 2], extent: [u32; 2], size: [u32; 2]) -> At {
    for axis in 0..2 {
        if may_overhang[axis] {
            (at.thread[axis], at.fixed[axis]) = (at.along(axis).min(extent[axis] - size[axis]), 0);
        }
    }
    at
}

impl<Stored: Element, L: TileLayout, Load: Transform<Stored>, Compute: Element> Lines
    for SharedOperand<'_, Stored, L, Load, Compute>
{
    type Stored = Stored;
    type Compute = Compute;
    type Layout = L;
    const IS_AS_STORED: bool = Load::IS_IDENTITY && Stored::TYPE.is(Compute::TYPE);
    const KEEPS_ZERO: bool = Load::KEEPS_ZERO;

    #[inline]
    fn without_extent(&self) -> Self {
        Self { tile: self.tile.carrying(Extent::unknown(Shared::<Stored, L>::SHAPE)), ..*self }
    }

    #[inline]
    fn tile(&self) -> Shared<'_, Stored, L> {
        self.tile
    }

    #[inline]
    fn finish(&self, stored: Stored) -> Compute {
        convert(self.load.apply(stored))
    }
}

/// Calls `step(moving, fixed, length)` for pieces of K that start at `moving + fixed`, where `fixed` is a constant.
/// Each piece has `size` elements, except that the last may be shorter. The loop is unrolled `unrolled` times.
#[cfg_attr(target_os = "cuda", inline(always))]
pub fn for_each_step(k: u32, size: u32, unrolled: u32, mut step: impl FnMut(u32, u32, u32)) {
    let steps = k / size;
    let in_loop = if steps >= 2 * unrolled { steps / unrolled * unrolled } else { 0 };
    if in_loop > 0 {
        let (mut round, rounds) = (0, crate::arch::opaque(in_loop / unrolled));
        loop {
            crate::arch::keep_rolled();
            for index in 0..unrolled {
                step(round * (unrolled * size), index * size, size);
            }
            round += 1;
            if round == rounds {
                break;
            }
        }
    }
    for index in in_loop..steps {
        step(0, index * size, size);
    }
    if !k.is_multiple_of(size) {
        step(0, steps * size, k % size);
    }
}
