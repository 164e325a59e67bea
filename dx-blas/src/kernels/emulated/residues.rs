//! Splits the operands into residues, multiplies those, and joins the products. Each kernel does nothing for a `count`
//! of zero. A batch of residues has the planes of the first modulus, then those of the second, and so on.

use super::moduli::{BASES, Joined, MODULI, max_count, planes};
use super::survey::LINES;
use crate::kernels::copy::ForTransposing;
use crate::kernels::gemm::{RowCol, Tile};
use crate::kernels::{C32, C64};
use core::array::from_fn;
use dx::prelude::*;

pub const THREADS: usize = 256;
/// The number of adjacent residues that one thread handles, which fill a 32-bit word.
pub const RUN: usize = 4;
/// The number of elements that a block splits in each of its lines.
pub const SPAN: usize = 32 * RUN;

/// The number of moduli that `join` loads in one iteration.
const AT_ONCE: usize = 4;

type Staged<T> = ForTransposing<T, LINES, SPAN>;

/// Multiplies in two steps, as one `f64` cannot hold every such power.
#[inline]
fn times_power_of_two(value: f64, exponent: i32) -> f64 {
    let (exponent, power) =
        (exponent.clamp(-2040, 2040), |exponent: i32| f64::from_bits(((1023 + exponent) as u64) << 52));
    value * power(exponent / 2) * power(exponent - exponent / 2)
}

#[inline]
fn nearest_integer(value: f64) -> i64 {
    // Every `f64` of at least this magnitude is an integer, so adding and subtracting it rounds.
    let whole = ((1_u64 << 52) as f64).copysign(value);
    (if value.abs() < whole.abs() { value + whole - whole } else { value }) as i64
}

/// An integer of up to 63 bits in three parts of 21, of which the last has the sign.
#[derive(Clone, Copy)]
struct Digits([i32; 3]);

impl Digits {
    #[inline]
    fn of(value: i64) -> Self {
        Self([value as i32 & 0x1f_ffff, (value >> 21) as i32 & 0x1f_ffff, (value >> 42) as i32])
    }

    /// The residue nearest to zero, as the bits of an `i8`. With a constant `modulus`, it takes no division.
    #[inline]
    fn residue(self, modulus: u32) -> u8 {
        let [low, middle, high] = self.0;
        let [second, third] = [21, 42].map(|bits| ((1_u64 << bits) % u64::from(modulus)) as i32);
        let lifted =
            low + middle * second + high * third + ((1_u32 << 29).next_multiple_of(modulus) + modulus / 2) as i32;
        (lifted as u32 % modulus).wrapping_sub(modulus / 2) as u8
    }
}

/// Scales and rounds each row of `from`, and writes its residues to `to`. The rows' exponents start at
/// `shifts[first_line]`.
#[kernel(sm = 80, block = THREADS, shared = Staged::<T>::LAYOUT.cosize() * size_of::<T>(), instances = [
    #[cfg(feature = "f32")] <f32>,
    #[cfg(feature = "f64")] <f64>,
    #[cfg(feature = "complex")] <C32>,
    #[cfg(feature = "complex")] <C64>,
])]
pub fn split<T: Element>(
    count: GlobalVector<u32>,
    from: Global<T>,
    shifts: GlobalVector<i32>,
    first_line: usize,
    to: GlobalBatchMut<u32, RowMajor>,
    shared: SharedMemory,
) {
    let (count, tile) = (count.get(0) as usize, shared.tile::<T, Staged<T>>());
    if count == 0 {
        return;
    }
    let across = from.cols().div_ceil(SPAN) as u32;
    let [down, along] = [block::idx_x() as u32 / across, block::idx_x() as u32 % across].map(|index| index as usize);
    copy(from.tile(down, along), tile);
    copy_wait();
    for own in (warp::idx()..LINES).step_by(THREADS / 32) {
        let (line, run) = (down * LINES + own, along * (SPAN / RUN) + warp::lane());
        let shift = shifts.get(first_line + line);
        let integer = |value: f64| nearest_integer(times_power_of_two(value, shift));
        let values: [C64; RUN] = from_fn(|index| convert(tile.get(own, warp::lane() * RUN + index)));
        let parts = values.map(|value| [integer(value.re), integer(value.im)]);
        for plane in 0..planes::<T>() {
            let digits = parts.map(|[re, im]| Digits::of([re, im, re + im][plane]));
            for (index, &modulus) in MODULI[..max_count::<T>()].iter().enumerate() {
                if index < count {
                    let word = u32::from_le_bytes(digits.map(|digits| digits.residue(modulus)));
                    to.at(index * planes::<T>() + plane).set(line, run, word);
                }
            }
        }
    }
}

pub type Bytes = Tile<i8, i32, 128, 256, 128, 256, 90, RowCol, RowMajor, ()>;

/// Multiplies the residues, and reduces each sum to the range `0..modulus`.
#[cfg(any(feature = "f32", feature = "f64"))]
#[kernel(sm = 90)]
pub fn multiply_residues(pipeline: OpenPipeline<Bytes>, count: GlobalVector<u32>, planes: u32, c: Output<u8>) {
    let matrices = (count.get(0) * planes) as usize;
    pipeline.only(|tile| tile.matrix < matrices).run(|tile, sum| {
        let modulus = MODULI[(tile.matrix as u32 / planes) as usize];
        let reciprocal = (u32::MAX / modulus + 1) as i32;
        let residues = sum.map(|sum| {
            // The estimated quotient is off by at most one, so the residue is the least of these three as a `u32`.
            let rest = sum
                .wrapping_sub((((i64::from(sum) * i64::from(reciprocal)) >> 32) as i32).wrapping_mul(modulus as i32))
                as u32;
            rest.min(rest.wrapping_add(modulus)).min(rest.wrapping_sub(modulus)) as u8
        });
        // Store at once, as bytes that were kept for a later store would each take a register.
        tile.store(&residues, c);
    })
}

/// `c = alpha a b + beta c`, from the `products` of the residues. The exponents of B's lines start at
/// `shifts[lines_of_a]`.
#[kernel(sm = 80, block = THREADS, blocks_per_sm = if T::TYPE.complex { 2 } else { 3 }, instances = [
    #[cfg(feature = "f32")] <f32>,
    #[cfg(feature = "f64")] <f64>,
    #[cfg(feature = "complex")] <C32>,
    #[cfg(feature = "complex")] <C64>,
])]
pub fn join<T: Narrowed>(
    count: GlobalVector<u32>,
    products: GlobalBatch<u32, RowMajor>,
    shifts: GlobalVector<i32>,
    lines_of_a: usize,
    scales: [T; 2],
    c: GlobalMut<T, RowMajor>,
) {
    let (count, across) = (count.get(0) as usize, c.cols().div_ceil(THREADS * RUN) as u32);
    let row = (block::idx_x() as u32 / across) as usize;
    let run = (block::idx_x() as u32 % across) as usize * THREADS + thread::rank();
    if count == 0 || run * RUN >= c.cols() {
        return;
    }
    let (basis, mut sums) = (&BASES[count], [[Joined::default(); 2]; RUN]);
    // Load a few moduli at once, so that their latencies overlap. The weights beyond `count` are zero.
    for first in (0..count).step_by(AT_ONCE) {
        let load = |index: usize, plane: usize| products.at(index.min(count - 1) * planes::<T>() + plane).get(row, run);
        let words: [[u32; 3]; AT_ONCE] =
            from_fn(|index| from_fn(|plane| if plane < planes::<T>() { load(first + index, plane) } else { 0 }));
        for (further, words) in words.iter().enumerate() {
            let weight = basis.weights[first + further];
            for (own, [re, im]) in sums.iter_mut().enumerate() {
                let [reals, imaginaries, both] = words.map(|word| word >> (8 * own) & 0xff);
                if T::TYPE.complex {
                    re.add((reals + weight.modulus).wrapping_sub(imaginaries), weight);
                    im.add((both + 2 * weight.modulus).wrapping_sub(reals + imaginaries), weight);
                } else {
                    re.add(reals, weight);
                }
            }
        }
    }
    let results = sums.map(|parts| parts.map(|part| nearest_float(part.value(basis.range))));
    for (own, parts) in results.iter().enumerate() {
        let col = run * RUN + own;
        if col < c.cols() {
            let shift = shifts.get(row) + shifts.get(lines_of_a + col);
            let [re, im] = parts.map(|part| times_power_of_two(part, -shift));
            c.set(row, col, scaled(scales, Complex::new(re, im), || c.get(row, col)));
        }
    }
}

/// `value as f64`, using the GPU's 64-bit conversion. A sticky bit stands for the lower bits, so it rounds correctly.
#[inline]
fn nearest_float(value: i128) -> f64 {
    let zeros = (value.unsigned_abs() | 1).leading_zeros();
    let shifted = value.unsigned_abs() << zeros;
    let upper = (shifted >> 64) as u64 | u64::from(shifted as u64 != 0);
    let magnitude = upper as f64 * f64::from_bits(u64::from(1023 + 64 - zeros) << 52);
    if value < 0 { -magnitude } else { magnitude }
}

/// `alpha sum + beta old`, in `f64`. It skips a zero beta or imaginary part of a scale, as 0 times infinity is NaN.
#[inline]
fn scaled<T: Narrowed>(scales: [T; 2], sum: C64, old: impl Fn() -> T) -> T {
    let [alpha, beta] = scales.map(convert::<T, C64>);
    let times =
        |scale: C64, value: C64| if T::TYPE.complex && scale.im != 0.0 { scale * value } else { value * scale.re };
    let result = if beta == C64::ZERO { times(alpha, sum) } else { times(alpha, sum) + times(beta, convert(old())) };
    T::narrowed(result)
}

/// An element type of C, to which a result is rounded from complex f64.
pub trait Narrowed: Element {
    fn narrowed(value: C64) -> Self;
}

macro_rules! narrowed {
    ($($T:ty: $($part:ident)?;)*) => {$(
        impl Narrowed for $T {
            #[inline]
            fn narrowed(value: C64) -> Self {
                convert(value$(.$part)?)
            }
        }
    )*};
}
narrowed!(f32: re; f64: re; C32:; C64:;);
