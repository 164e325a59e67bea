//! What the tile tasks of BLAS 3 need besides the fast GEMM and TRSM.

use super::{C32, C64};
use core::ops::{Add, Mul};
use dx::prelude::*;

/// The block size of the kernels with a one-dimensional grid.
pub const LINE: usize = 32;
/// The side of a two-dimensional block. It is square so that transposed reads fill whole sectors too.
pub const SQUARE: usize = 16;

/// The arithmetic that real and complex numbers share.
pub trait Arithmetic: Field + Add<Output = Self> + Mul<Output = Self> {
    fn real_part(self) -> Self;

    fn is_nan(self) -> bool;
}

macro_rules! arithmetic {
    ($($real:ident)*) => {$(
        impl Arithmetic for $real {
            #[inline]
            fn real_part(self) -> Self {
                self
            }

            #[inline]
            fn is_nan(self) -> bool {
                $real::is_nan(self)
            }
        }

        impl Arithmetic for Complex<$real> {
            #[inline]
            fn real_part(self) -> Self {
                Self::new(self.re, 0.0)
            }

            #[inline]
            fn is_nan(self) -> bool {
                self.re.is_nan() || self.im.is_nan()
            }
        }
    )*};
}
arithmetic!(f32 f64);

/// Which elements of a matrix are stored, and what the others are.
#[derive(Clone, Copy, Debug, PartialEq, Parameter)]
#[repr(C)]
pub struct Structure {
    pub has_lower: bool,
    pub has_upper: bool,
    /// The missing triangle is the transpose of the stored one. Otherwise it is zero.
    pub is_mirrored: bool,
    /// The mirrored triangle is also conjugated, and the diagonal is real.
    pub is_hermitian: bool,
    /// The diagonal is ones, and not stored.
    pub is_unit: bool,
    pub is_conjugated: bool,
}

impl Structure {
    #[inline]
    fn has(self, row: usize, col: usize) -> bool {
        (row <= col || self.has_lower) && (row >= col || self.has_upper)
    }

    #[inline]
    fn read<T: Arithmetic>(self, matrix: Global<T>, row: usize, col: usize) -> T {
        let is_image = !self.has(row, col);
        if self.is_unit && row == col {
            return T::ONE;
        }
        if is_image && !self.is_mirrored {
            return T::ZERO;
        }
        match if is_image { matrix.get(col, row) } else { matrix.get(row, col) } {
            value if self.is_hermitian && row == col => value.real_part(),
            value if self.is_conjugated != (self.is_hermitian && is_image) => math::conjugate(value),
            value => value,
        }
    }

    /// Whether an element is one of the implicit zeros of a triangular matrix.
    #[inline]
    fn lacks(self, row: usize, col: usize) -> bool {
        !self.has(row, col) && !self.is_mirrored
    }

    /// `c = addend + beta c` at one element. If `beta` is zero, `c` is not read.
    #[inline]
    fn update<T: Arithmetic>(self, c: GlobalMut<T>, [row, col]: [usize; 2], addend: T, beta: T) {
        let fit = |value: T| if self.is_hermitian && row == col { value.real_part() } else { value };
        let sum = match beta {
            _ if beta == T::ZERO => addend,
            _ if beta == T::ONE => addend + c.get(row, col),
            _ => addend + beta * fit(c.get(row, col)),
        };
        c.set(row, col, fit(sum));
    }
}

#[inline]
fn place_in_squares() -> [usize; 2] {
    [block::idx_x() * SQUARE + thread::idx_x(), block::idx_y() * SQUARE + thread::idx_y()]
}

/// One element of `a b`. It skips the implicit zeros of a triangular matrix, as zero times infinity is NaN.
#[inline]
fn dot<T: Arithmetic>(a: Global<T>, of_a: Structure, b: Global<T>, of_b: Structure, [row, col]: [usize; 2]) -> T {
    let mut sum = T::ZERO;
    for k in 0..a.cols() {
        if !of_a.lacks(row, k) && !of_b.lacks(k, col) {
            sum = math::multiply_add(of_a.read(a, row, k), of_b.read(b, k, col), sum);
        }
    }
    sum
}

/// `c = alpha a b + beta c` with a thread for each element. It serves tiny tiles, and with K = 0 it scales a tile of
/// any size.
#[kernel(sm = 80, block = LINE, instances = [<f32>, <f64>, <C32>, <C64>])]
pub fn plain_product<T: Arithmetic>(
    alpha: T,
    a: Global<T>,
    b: Global<T>,
    beta: T,
    c: GlobalMut<T>,
    structures: [Structure; 3],
) {
    let ([of_a, of_b, of_c], index) = (structures, block::idx_x() * LINE + thread::idx_x());
    let (row, col) = (index % c.rows(), index / c.rows());
    if col < c.cols() && of_c.has(row, col) {
        of_c.update(c, [row, col], alpha * dot(a, of_a, b, of_b, [row, col]), beta);
    }
}

/// Recomputes each NaN of `c = alpha a b`, as it may come only from a fast kernel multiplying by a triangle's zeros.
#[kernel(sm = 80, block = (SQUARE, SQUARE), instances = [<f32>, <f64>, <C32>, <C64>])]
pub fn recompute_nans<T: Arithmetic>(
    alpha: T,
    a: Global<T>,
    b: Global<T>,
    c: GlobalMut<T>,
    structures: [Structure; 2],
) {
    let [row, col] = place_in_squares();
    let [of_a, of_b] = structures;
    if row < c.rows() && col < c.cols() && c.get(row, col).is_nan() {
        c.set(row, col, alpha * dot(a, of_a, b, of_b, [row, col]));
    }
}

/// `b = alpha inverse(a) b` for a tiny triangular `a`, with a thread for each column.
#[kernel(sm = 80, block = LINE, instances = [<f32>, <f64>, <C32>, <C64>])]
pub fn plain_solve<T: Arithmetic>(alpha: T, a: Global<T>, of_a: Structure, b: GlobalMut<T>) {
    let col = block::idx_x() * LINE + thread::idx_x();
    let in_order = |step: usize| if of_a.has_lower { step } else { b.rows() - 1 - step };
    for step in 0..if col < b.cols() { b.rows() } else { 0 } {
        let row = in_order(step);
        let mut rest = alpha * b.get(row, col);
        for solved in (0..step).map(in_order) {
            rest = math::multiply_subtract(of_a.read(a, row, solved), b.get(solved, col), rest);
        }
        b.set(row, col, if of_a.is_unit { rest } else { math::divide(rest, of_a.read(a, row, row)) });
    }
}

/// `to = from + beta to`, on the elements that `to` stores. It is used to expand a triangle into a full tile, to
/// conjugate a tile, and to add a full tile to a triangle.
#[kernel(sm = 80, block = (SQUARE, SQUARE), instances = [<f32>, <f64>, <C32>, <C64>])]
pub fn merge<T: Arithmetic>(from: Global<T>, of_from: Structure, beta: T, to: GlobalMut<T>, of_to: Structure) {
    let [row, col] = place_in_squares();
    if row < to.rows() && col < to.cols() && of_to.has(row, col) {
        of_to.update(to, [row, col], of_from.read(from, row, col), beta);
    }
}

/// Rounds an operand for the tensor cores.
#[kernel(sm = 80, block = (SQUARE, SQUARE), instances = [<tf32>, <f16>])]
pub fn narrow<To: Element>(from: Global<f32>, of_from: Structure, to: GlobalMut<To>) {
    let [row, col] = place_in_squares();
    if row < to.rows() && col < to.cols() {
        to.set(row, col, convert(of_from.read(from, row, col)));
    }
}

type Halves<const SM: u32> = Blas<(Size<128, 128, 64>, Precision<f16, f16, f32>, BlockDim<256>, Sm<SM>)>;

/// `c = alpha a b + beta c` with f32 results. `gemm_to_f32` would need the feature `f16`, with its many kernels.
#[kernel(sm = [80, 90])]
pub fn multiply_halves<const SM: u32>(pipeline: TilePipeline<Halves<SM>>, alpha: f32, beta: f32, c: Output<f32>) {
    pipeline.run(|tile, sum| tile.store(&sum.axpby_from(alpha, beta, c.view().tile(tile.row, tile.col)), c))
}
