//! The product of a packed A, which is decoded on its way into wgmma or `mma.sync`.

use super::decode::{Decoder, Held};
use super::dispatch::pin_sum;
use super::mma::{self, Fragment};
use super::operand::{K, Lines};
use super::wgmma::Wgmma;
use crate::arch::{self, registers::Registers};
use crate::fragment::partition::{Partition, Tiled};
use crate::view::access::Access;
use dx_core::{Descriptor, Packing};
use dx_layout::Layout;

/// Refuses a tile in which the words of a unit are not adjacent, or not aligned for vector loads.
pub const fn check_layout(packing: Option<Packing>, layout: &Layout, has_runtime_ld: bool) {
    let Some(packing) = packing else { return };
    let has_whole_units = layout.inner_size(1).is_multiple_of(packing.words()) && layout.swizzle().bits() == 0;
    if has_runtime_ld || !has_whole_units || layout.vector_length(1, 8) < 2 {
        panic!("the layout of this tile breaks up the words of a packed A: use `SuggestedA` of the description");
    }
}

/// If `is_new`, the product may assume that `sum` is zero.
#[cfg_attr(target_os = "cuda", inline(always))]
pub fn multiply_while<S: Tiled, A: Lines, B: Lines, D: Decoder, R>(
    partition: Partition<S>,
    (a, decoder): (&A, &D),
    b: &B,
    sum: &mut Registers,
    is_new: bool,
    work: impl FnOnce() -> R,
) -> R {
    // B is zero beyond its extent, but that does not cancel a decoder's infinity or NaN. So mask A on edge tiles.
    let depth = b.tile().extent().1;
    if const { arch::IS_EMULATED && !D::KEEPS_ZERO } && partition.is_first() && arch::checks_padding() {
        let traced = b.tile().extents().traced.len[K] as usize;
        if traced < depth {
            arch::report_padding(format_args!(
                "has a closure decode padding, as B ends after {traced} of the tile's K of {depth}: give B's tile its \
                 extent, as in `tile.with_extent_of(matrix.tile(row, col))`"
            ));
        }
    }
    if const { !D::KEEPS_ZERO } && depth < S::G::K {
        up_to(partition, (a, decoder, Some(depth as u32)), b, sum, is_new, || {});
        return work();
    }
    up_to(partition, (a, decoder, None), b, sum, is_new, work)
}

/// Multiplies as `multiply_while` does, but treats the columns of A from `depth` on as zero.
#[cfg_attr(target_os = "cuda", inline(always))]
fn up_to<S: Tiled, A: Lines, B: Lines, R>(
    partition: Partition<S>,
    (a, decoder, depth): (&A, &impl Decoder, Option<u32>),
    b: &B,
    sum: &mut Registers,
    is_new: bool,
    work: impl FnOnce() -> R,
) -> R {
    if const { Wgmma::<S, A, B>::APPLIES } {
        let start = |sum: &mut Registers| start(partition, (a, decoder, depth), b, sum, is_new);
        return Wgmma::<S, A, B>::around(partition, sum, start, work);
    }
    if partition.is_active() {
        let held = Held::load(partition, a.tile());
        let fragments = |band, chunk: u32| -> [Fragment; 2] {
            let [first, second, third, fourth] = held.fragment(decoder, band, 8 * chunk, depth).map(u64::from);
            [[[first, 0], [third, 0]], [[second, 0], [fourth, 0]]]
        };
        mma::multiply_held::<S, B>(partition, fragments, b, sum);
        pin_sum::<S>(sum);
    }
    work()
}

/// See [`Wgmma::start_decoding`].
#[cfg_attr(target_os = "cuda", inline(always))]
pub fn start<S: Tiled, A: Lines, B: Lines>(
    partition: Partition<S>,
    (a, decoder, depth): (&A, &impl Decoder, Option<u32>),
    b: &B,
    sum: &mut Registers,
    is_new: bool,
) {
    let held = Held::load(partition, a.tile());
    Wgmma::<S, A, B>::start_decoding(partition, |band, k| held.fragment(decoder, band, k, depth), b, sum, is_new);
}
