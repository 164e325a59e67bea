//! Measures each line: its largest exponent, its norms, and how far its elements lie below that exponent.
//!
//! It reads only the upper 32 bits of each `f64`. They give all the bounds, with no arithmetic that could overflow.

use crate::kernels::{C32, C64};
use dx::prelude::*;

/// The lines that a block measures, and the threads for each line.
pub const LINES: usize = 16;
const LANES: usize = 16;
/// The loads that a thread has in flight.
const BATCH: usize = 8;

/// The exponent field of infinity and NaN.
pub const NOT_FINITE: u32 = 0x7ff;
/// The words in which a [`Survey`] is stored.
pub const WORDS: usize = 6;
const FRACTION_BITS: u32 = 20;

/// Statistics of a line, or of a part of one. `sum` and `squares` are upper bounds for the sums of the magnitudes and
/// of their squares. Their *unit* is the power of two above the largest magnitude.
#[derive(Clone, Copy, Default)]
pub struct Survey {
    /// The largest exponent field, and at least 1 unless all are zero.
    pub top: u32,
    pub sum: f32,
    pub squares: f32,
    /// The number of values that are neither zero nor subnormal, and then the sum of their upper words.
    pub normal: u32,
    upper_words: u64,
}

impl Survey {
    /// An upper bound for the magnitude that has this upper word, divided by the unit. It is never less than 2^-60.
    #[inline]
    fn relative(&self, upper: u32) -> f32 {
        let below = (((self.top + 1) << FRACTION_BITS) - upper).min(60 << FRACTION_BITS);
        f32::from_bits(1.0_f32.to_bits() - (below << (23 - FRACTION_BITS)))
    }

    #[inline]
    fn with_top(self, top: u32) -> Self {
        let raised = Self { top: self.top.max(top), ..self };
        let factor = raised.relative((self.top + 1) << FRACTION_BITS);
        Self { sum: self.sum * factor, squares: self.squares * factor * factor, ..raised }
    }

    #[inline]
    fn add(&mut self, values: [f64; BATCH]) {
        let uppers = values.map(|value| (value.abs().to_bits() >> 32) as u32);
        // A subnormal number counts as the least normal one.
        let bounds: [u32; BATCH] =
            core::array::from_fn(|index| uppers[index].max(u32::from(values[index] != 0.0) << FRACTION_BITS));
        *self = self.with_top(bounds.into_iter().fold(0, u32::max) >> FRACTION_BITS);
        for (upper, bound) in uppers.into_iter().zip(bounds) {
            let (value, is_normal) = (self.relative(bound), upper >> FRACTION_BITS > 0);
            (self.sum, self.squares) = (self.sum + value, math::fma(value, value, self.squares));
            self.normal += u32::from(is_normal);
            self.upper_words += u64::from(if is_normal { upper } else { 0 });
        }
    }

    #[inline]
    fn merged(self, other: Self) -> Self {
        let (own, other) = (self.with_top(other.top), other.with_top(self.top));
        Self {
            top: own.top,
            sum: own.sum + other.sum,
            squares: own.squares + other.squares,
            normal: own.normal + other.normal,
            upper_words: own.upper_words + other.upper_words,
        }
    }

    /// An upper bound for the sum of `log2(unit / magnitude)` over the normal numbers. It is one because the bits of a
    /// float, read as a fixed-point number, never exceed its biased logarithm.
    #[inline]
    pub fn halvings(&self) -> f32 {
        let of_unit = u64::from(self.normal) * u64::from((self.top + 1) << FRACTION_BITS);
        (of_unit - self.upper_words) as f32 / (1 << FRACTION_BITS) as f32
    }

    #[inline]
    fn to_words(self) -> [u32; WORDS] {
        let Self { top, sum, squares, normal, upper_words } = self;
        [top, sum.to_bits(), squares.to_bits(), normal, upper_words as u32, (upper_words >> 32) as u32]
    }

    #[inline]
    pub fn from_words(word: impl Fn(usize) -> u32) -> Self {
        let (sum, squares) = (f32::from_bits(word(1)), f32::from_bits(word(2)));
        Self { top: word(0), sum, squares, normal: word(3), upper_words: u64::from(word(4)) | u64::from(word(5)) << 32 }
    }
}

/// Measures each row of `a` and of `b`, and writes its `Survey` to a row of `surveys`. Those of `a` come first, padded
/// to a multiple of `LINES`. `by_rows` says for each matrix whether its rows are contiguous.
#[kernel(sm = 80, block = LINES * LANES, shared = 4 * WORDS * LINES * LANES, instances = [
    #[cfg(feature = "f32")] <f32>,
    #[cfg(feature = "f64")] <f64>,
    #[cfg(feature = "complex")] <C32>,
    #[cfg(feature = "complex")] <C64>,
])]
pub fn survey_lines<T: Element>(
    a: Global<T>,
    b: Global<T>,
    by_rows: [bool; 2],
    surveys: GlobalMut<u32, ColMajor>,
    shared: SharedMemory,
) {
    let (matrix, by_rows, block) = match block::idx_x().checked_sub(a.rows().div_ceil(LINES)) {
        None => (a, by_rows[0], block::idx_x()),
        Some(block) => (b, by_rows[1], block),
    };
    let (slow, fast) = (thread::rank() / LANES, thread::rank() % LANES);
    let (line, lane) = if by_rows { (slow, fast) } else { (fast, slow) };
    let (row, mut own) = (block * LINES + line, Survey::default());
    let rounds = if row < matrix.rows() { matrix.cols().div_ceil(BATCH * LANES) } else { 0 };
    for round in 0..rounds {
        let load = |index| matrix.try_get(row, (round * BATCH + index) * LANES + lane).unwrap_or(T::ZERO);
        let values = core::array::from_fn::<T, BATCH, _>(load).map(convert::<T, C64>);
        own.add(values.map(|value| value.re));
        if T::TYPE.complex {
            own.add(values.map(|value| value.im));
        }
    }

    let parts = shared.tile::<u32, ColMajorTile<{ LINES * LANES }, WORDS>>();
    own.to_words().into_iter().enumerate().for_each(|(index, word)| parts.set(lane * LINES + line, index, word));
    sync_threads();
    if thread::rank() < LINES {
        let part = |lane: usize| Survey::from_words(|index| parts.get(lane * LINES + thread::rank(), index));
        let words = (0..LANES).map(part).fold(Survey::default(), Survey::merged).to_words();
        words
            .into_iter()
            .enumerate()
            .for_each(|(index, word)| surveys.set(block::idx_x() * LINES + thread::rank(), index, word));
    }
}
