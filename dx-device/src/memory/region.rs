//! Copies of only a triangle or only the extent of a tile. The other elements are neither read nor written.

use super::copy::{Team, guide, one_element};
use crate::arch;
use crate::view::access::{Access, At, Tile, TileMut, oriented};
use crate::view::transform::Same;
use dx_core::WARP_SIZE;

/// A copy of a triangle of fixed size is unrolled if it takes each thread at most this many steps.
const MAX_UNROLLED_STEPS: u32 = 128;

/// The triangles include the diagonal, and need a square tile.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Region {
    Lower,
    Upper,
    All,
}

/// With `keeps_to_extent`, it copies only the extent of the shared side, or of `from` if both sides are shared.
#[track_caller]
#[cfg_attr(target_os = "cuda", inline(always))]
pub(crate) fn copy_region<From: Tile, To: TileMut<Element: Same<From::Element>>>(
    team: Team,
    from: From,
    to: To,
    region: Region,
    keeps_to_extent: bool,
) {
    let _site = arch::enter();
    let shape = const {
        let layout = guide::<From::Access, To::Access>();
        [layout.rows() as u32, layout.cols() as u32]
    };
    let (from, to) = (from.access(shape), to.access(shape));
    let is_from_global = const { <From::Access>::LAYOUT.is_none() };
    let [rows, cols] = match () {
        () if !keeps_to_extent => shape,
        () if is_from_global => to.carried().len,
        () => from.carried().len,
    };

    // Adjacent lanes take adjacent elements of global memory, so that accesses coalesce.
    let axis = if is_from_global { from.order() } else { to.order() }.inner_axis();
    let [length, lines] = oriented(axis, rows, cols);
    let ends_on_diagonal = (region == Region::Upper) != (axis == 1);
    let has_fixed_order = const { <From::Access>::HAS_FIXED_ORDER && <To::Access>::HAS_FIXED_ORDER };
    let is_even = team.size.is_multiple_of(shape[0]) || shape[0].is_multiple_of(team.size);
    if !keeps_to_extent && has_fixed_order && is_even && shape[0] * shape[0] <= MAX_UNROLLED_STEPS * team.size {
        let thread = oriented(axis, team.rank % length, team.rank / length);
        for step in 0..(length * length).div_ceil(team.size) {
            let at = At { thread, fixed: oriented(axis, step * team.size % length, step * team.size / length) };
            let (along, line) = (at.along(axis), at.along(1 - axis));
            if line < length && if ends_on_diagonal { along <= line } else { along >= line } {
                one_element(team, from, to, at);
            }
        }
        return;
    }
    let usual_length = if region == Region::All { shape[0] } else { shape[0].div_ceil(2) };
    let lanes = team.size.min(WARP_SIZE as u32).min(usual_length.next_power_of_two());
    // On long lines, each lane has several elements in flight.
    let at_once = shape[0].div_ceil(lanes).min(4);
    let mut line = team.rank / lanes;
    while line < arch::opaque(lines) {
        arch::keep_rolled();
        let (first, end) = match region {
            Region::All => (0, length),
            _ if ends_on_diagonal => (0, length.min(line + 1)),
            _ => (line, length),
        };
        let mut along = first + team.rank % lanes;
        while along < end {
            arch::keep_rolled();
            for further in (0..at_once).map(|turn| turn * lanes) {
                if further == 0 || along + further < end {
                    one_element(team, from, to, At { thread: oriented(axis, along + further, line), fixed: [0; 2] });
                }
            }
            along += at_once * lanes;
        }
        line += team.size / lanes;
    }
}
