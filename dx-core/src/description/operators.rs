//! The operators of a product.

use super::gemm::Description;
use super::machinery::{StoredTypes, Types, operators, seal};
use crate::element::Element;
use crate::quantized::scales::{BlockScales, Scale, ScalesA, ScalesB, ZeroPointsA};
use crate::quantized::word::{StorageOfA, unpacked};
use crate::sealed::Sealed;
use crate::target::dim3::Dim3;
use core::marker::PhantomData;
use dx_layout::Order;
use typenum::{U0, Unsigned};

/// The size of a product: A is `M` x `K`, B is `K` x `N`, and C is `M` x `N`. A solver takes `Size<M, N>`, or `Size<M>`
/// for a square.
pub struct Size<const M: usize, const N: usize = M, const K: usize = 0>;

/// A [`Size`] of type-level numbers, with which generic code can compute on stable Rust. They come from the `typenum`
/// crate, which dx exports.
///
/// ```
/// # use dx_core as dx;
/// use dx::typenum::{Quot, Square, U, U2};
/// use dx::{Blas, Descriptor, Sm, TypedSize};
///
/// type Folded<N> = Blas<(TypedSize<Square<N>, Quot<N, U2>, N>, Sm<80>)>;
///
/// assert_eq!([Folded::<U<8>>::M, Folded::<U<8>>::N, Folded::<U<8>>::K], [64, 4, 8]);
/// ```
pub struct TypedSize<M, N = M, K = U0>(PhantomData<(M, N, K)>);

/// The types in which A and B are multiplied and C is summed. The default is `f32`.
pub struct Precision<A, B = A, C = A>(PhantomData<(A, B, C)>);

/// The types in which A, B and C are stored in shared memory. The default is the [`Precision`], and other types are
/// converted as they are loaded and stored. A may also be a [`Code`](crate::Code) of four bits, and is then packed.
pub struct Storage<A, B = A, C = A>(PhantomData<(A, B, C)>);

/// The orders of A, B and C: each [`RowMajor`] or [`ColMajor`]. By default A is row-major, and B and C column-major.
pub struct Arrangement<A, B, C = ColMajor>(PhantomData<(A, B, C)>);

/// The alignments of A, B and C in shared memory, in bytes: powers of two from the stored element's size to 1024. The
/// default is the size of the stored type or of the precision, whichever is larger.
pub struct Alignment<const A: usize, const B: usize, const C: usize>;

/// The alignment that allows the widest loads.
pub type MaxAlignment = Alignment<16, 16, 16>;

/// The leading dimensions of the plain layouts of A, B and C in shared memory, in elements. The default is the length
/// of a row or a column, with no padding.
pub struct LeadingDimension<const A: usize, const B: usize, const C: usize>;

/// The threads that compute the product: 32 to 1024. The default is the description's `SUGGESTED_BLOCK_DIM`.
pub struct BlockDim<const X: usize, const Y: usize = 1, const Z: usize = 1>;

/// The architecture: ten times the compute capability of a row in [`Architecture::ALL`](crate::Architecture::ALL).
pub struct Sm<const SM: u32>;

/// Each warp computes a product of its own, and [`BlockDim`] only says how many warps a block has.
/// The shared-memory sizes then cover all warps, and `SharedMemory` gives each warp its own tiles.
pub struct Warp;

/// Keeps each row of C within one warp. Rows can then be reduced with no shared memory, and the accumulator can be the
/// A of another product. If there are fewer than 16 rows for each warp, some warps stay idle.
pub struct WholeRows;

/// Lets tensor cores keep the sum of fp8 products in their own precision of about 14 bits. Without it, partial sums are
/// added to a full `f32` sum at intervals.
pub struct FastAccumulation;

/// Lets a pipeline of f32, f64 or their complex types emulate its product on faster tensor cores, accurate to `BITS`
/// bits of mantissa. `BITS` is from 1 to 24 for f32, and to 53 for f64. The host plans such a pipeline with
/// `Pipeline::emulated`. A block GEMM with this description is never emulated, so it has the type's full precision.
pub struct RequiredMantissaBits<const BITS: u32>;

/// The elements of a row are adjacent.
pub struct RowMajor;

/// The elements of a column are adjacent.
pub struct ColMajor;

/// [`RowMajor`] or [`ColMajor`].
#[diagnostic::on_unimplemented(message = "`{Self}` is not an order: use `RowMajor` or `ColMajor`")]
pub trait Major: Sealed + 'static {
    /// The order as a value.
    const ORDER: Order;
    /// The opposite order.
    type Transposed: Major;
}

impl Sealed for RowMajor {}

impl Major for RowMajor {
    const ORDER: Order = Order::RowMajor;
    type Transposed = ColMajor;
}

impl Sealed for ColMajor {}

impl Major for ColMajor {
    const ORDER: Order = Order::ColMajor;
    type Transposed = RowMajor;
}

seal! {
    [const M: usize, const N: usize, const K: usize] Size<M, N, K>;
    [M, N, K] TypedSize<M, N, K>;
    [A, B, C] Precision<A, B, C>;
    [A, B, C] Storage<A, B, C>;
    [A, B, C] Arrangement<A, B, C>;
    [const A: usize, const B: usize, const C: usize] Alignment<A, B, C>;
    [const A: usize, const B: usize, const C: usize] LeadingDimension<A, B, C>;
    [const X: usize, const Y: usize, const Z: usize] BlockDim<X, Y, Z>;
    [const SM: u32] Sm<SM>;
    [] WholeRows;
    [] Warp;
    [] FastAccumulation;
    [const BITS: u32] RequiredMantissaBits<BITS>;
    [S, const ROWS: usize, const COLS: usize] ScalesA<S, ROWS, COLS>;
    [S, const ROWS: usize, const COLS: usize] ScalesB<S, ROWS, COLS>;
    [] ZeroPointsA;
}

operators! {
    /// An operator, or a tuple of them. Tuples nest, so a description can extend another's operators.
    #[diagnostic::on_unimplemented(
        message = "`{Self}` is not an operator: use Size, Precision, Storage, Arrangement, Alignment, LeadingDimension, BlockDim, Sm, Warp, WholeRows, FastAccumulation, RequiredMantissaBits, ScalesA, ScalesB or ZeroPointsA"
    )]
    Operator of Description;
    [const M: usize, const N: usize, const K: usize] Size<M, N, K>: size = [M, N, K];
    [M: Unsigned, N: Unsigned, K: Unsigned] TypedSize<M, N, K>: size = [M::USIZE, N::USIZE, K::USIZE];
    [A: Element, B: Element, C: Element] Precision<A, B, C>: precision = [unpacked::<A>(), unpacked::<B>(), unpacked::<C>()] => (A, B, C), Default;
    [A: StorageOfA, B: Element, C: Element] Storage<A, B, C>: storage = [A::STORED, unpacked::<B>(), unpacked::<C>()], code = A::CODE
        => Default, (A, B, C, Default::Scales, Default::ZeroPoints);
    [A: Major, B: Major, C: Major] Arrangement<A, B, C>: arrangement = [A::ORDER, B::ORDER, C::ORDER];
    [const A: usize, const B: usize, const C: usize] Alignment<A, B, C>: alignment = [A, B, C];
    [const A: usize, const B: usize, const C: usize] LeadingDimension<A, B, C>: leading_dimension = [A, B, C];
    [const X: usize, const Y: usize, const Z: usize] BlockDim<X, Y, Z>: block_dim = Dim3::new(X, Y, Z);
    [const SM: u32] Sm<SM>: sm = SM;
    [] WholeRows: whole_rows = true;
    [] Warp: warp_scope = true;
    [] FastAccumulation: fast_accumulation = true;
    [const BITS: u32] RequiredMantissaBits<BITS>: mantissa_bits = BITS;
    [S: Scale, const ROWS: usize, const COLS: usize] ScalesA<S, ROWS, COLS>:
        scales_a = BlockScales { scalar: S::SCALAR, lines: ROWS, depth: COLS }
        => Default, (Default::A, Default::B, Default::C, Self, Default::ZeroPoints);
    [S: Scale, const ROWS: usize, const COLS: usize] ScalesB<S, ROWS, COLS>:
        scales_b = BlockScales { scalar: S::SCALAR, lines: COLS, depth: ROWS };
    [] ZeroPointsA: zero_points_a = true => Default, (Default::A, Default::B, Default::C, Default::Scales, Self);
}
