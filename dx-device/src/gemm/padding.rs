//! The CPU executor's reports of padding along K that changes a product's sums.

use super::operand::{K, LINE, Lines};
use crate::arch;
use crate::numeric::convert::cast;
use crate::view::access::Access;
use crate::view::extent::Extents;
use dx_core::{Complex, Element, Packing};

/// A summary of an operand's values at one index along K, over the lines inside its matrix.
#[derive(Clone, Copy, Default)]
pub struct Survey {
    has_nonzero: bool,
    /// Whether a nonzero value is an element of a matrix, and not a factor that the kernel made itself.
    has_data: bool,
    /// Whether there is an infinity or a NaN, which even a zero in the other operand does not cancel.
    has_nonfinite: bool,
}

impl Survey {
    pub fn add<T: Element>(&mut self, value: T, is_from_matrix: bool) {
        let Complex::<f64> { re, im } = cast(value);
        let is_nonzero = re != 0.0 || im != 0.0;
        self.has_nonzero |= is_nonzero;
        self.has_data |= is_nonzero && is_from_matrix;
        self.has_nonfinite |= !(re.is_finite() && im.is_finite());
    }

    pub fn of_lines<F: Lines>(factor: &F, extents: Extents, k: u32) -> Self {
        if let Some(packing) = F::Stored::PACKING {
            return Self::of_codes(factor, packing, extents.traced.len[LINE], k);
        }
        let mut survey = Self::default();
        if let Some(tile) = factor.tile().untyped().filter(|_| F::KEEPS_ZERO || k < extents.carried.len[K]) {
            for line in 0..extents.traced.len[LINE] {
                let (stored, is_copied) = tile.peek([line, k]);
                survey.add(factor.finish(stored.get(0)), is_copied || extents.carried.is_known(K));
            }
        }
        survey
    }

    /// Packed words do not record where K ends, but each code beyond the end equals its zero point.
    fn of_codes<F: Lines>(factor: &F, packing: Packing, rows: u32, k: u32) -> Self {
        let (mut survey, unit, col) = (Self::default(), k as usize / Packing::COLS, k as usize % Packing::COLS);
        let Some(tile) = factor.tile().untyped() else { return survey };
        for row in 0..rows as usize {
            let nibble = |index: usize| {
                let place = [row / Packing::ROWS, unit * packing.words() + index / 16].map(|at| at as u32);
                tile.peek(place).0.get::<u64>(0) >> (index % 16 * 4) & 15
            };
            let place = [row % Packing::ROWS, col];
            let of_zero_point = 2 * (packing.zero_points_offset() + packing.index_of_scale(place));
            let zero_point = if packing.has_zero_points { nibble(of_zero_point) } else { 0 };
            survey.add(u8::from(nibble(Packing::index_of_code(place)) != zero_point), true);
        }
        survey
    }
}

/// An operand of a product that has run.
pub struct Surveyed<'a> {
    /// How much of K lies inside its matrix.
    pub depth: u32,
    pub at: &'a dyn Fn(u32) -> Survey,
}

/// Reports the first K at which padding adds to the sums, or cancels elements of the other matrix.
pub fn check_depths(a: Surveyed, b: Surveyed, tile_depth: u32) {
    for k in a.depth.min(b.depth)..tile_depth {
        let (of_a, of_b) = ((a.at)(k), (b.at)(k));
        if (k < a.depth && of_a.has_data) || (k < b.depth && of_b.has_data) {
            arch::report_padding(format_args!(
                "multiplies tiles in which A has {} columns and B has {} rows: check that the indices of both \
                 tiles select the same part of K, and give both matrices one K, which `assert_shapes(a, b, c)` checks \
                 on a GPU too. If the zeros of the shorter tile are meant to count, call its `with_padding()`",
                a.depth, b.depth
            ));
        }
        for (name, depth, own, other) in [("A", a.depth, of_a, of_b), ("B", b.depth, of_b, of_a)] {
            if k >= depth && (own.has_nonfinite || (own.has_nonzero && other.has_nonzero)) {
                arch::report_padding(format_args!(
                    "adds padding to its sums, as {name} ends after {depth} of the tile's K of {tile_depth}, and the \
                     product sees no zeros beyond that: give the tile its extent before `on_load`, as in \
                     `tile.with_extent_of(matrix.tile(row, col))`, or `mask` the accumulator that was stored to it. \
                     If you write its elements yourself, keep zeros beyond its `extent()`"
                ));
            }
        }
    }
}
