//! The solvers as types, and their operators.

use super::machinery::{StoredTypes, Types, operators, seal};
use super::operators::{BlockDim, Precision, Size, Sm, TypedSize, Warp};
use super::solver::{Scope, SolverDescription, Transposition};
use crate::element::Element;
use crate::sealed::Sealed;
use crate::target::dim3::Dim3;
use core::marker::PhantomData;
use typenum::Unsigned;

/// A triangular solve on tiles in shared memory, described by a tuple of operators in any order, each at most once.
///
/// It overwrites the M x N matrix B with the X that solves `op(A) X = B`, or with [`Right`] `X op(A) = B`. It needs a
/// [`Size`]. By default the elements are `f32`, A is [`Lower`] and on the [`Left`], and 128 threads solve one system.
/// [`Warp`], [`Thread`] and [`Systems`] put several systems in a block. An invalid description is a compile error.
///
/// The traits `TriangularSolver` and `Solver` have its functions, and say which threads call them.
///
/// # Example
/// ```
/// use dx::prelude::*;
///
/// type S = Trsm<(Size<2, 1>, Precision<f64>, Lower, BlockDim<32>)>;
///
/// #[kernel(block = S::BLOCK_DIM, shared = S::SHARED_SIZE)]
/// fn solve(a: Global<f64>, b: GlobalMut<f64>, shared: SharedMemory) {
///     let (tile_a, tile_b) = S::tiles(&shared);
///     S::copy(a, tile_a);
///     S::copy(b, tile_b);
///     S::copy_wait();
///     S::execute(tile_a, tile_b);
///     S::sync();
///     S::copy(tile_b, b);
/// }
///
/// let device = Device::cpu();
/// let a = Matrix::new(device.upload(&[2.0, 0.0, 1.0, 4.0])?, Layout::row_major(2, 2))?;
/// let mut b = Matrix::new(device.upload(&[6.0, 23.0])?, Layout::col_major(2, 1))?;
/// solve::launch(&device, 1, (&a, &mut b))?;
/// assert_eq!(b.memory().to_vec()?, [3.0, 5.0]);
/// # Ok::<(), dx::Error>(())
/// ```
pub struct Trsm<Operators>(PhantomData<Operators>);

/// The factorisation `P A = L U` with partial pivoting of an M x N tile in shared memory, described by a tuple of
/// operators in any order, each at most once.
///
/// It needs a [`Size`]. By default the elements are `f32`, and 128 threads factor one matrix. [`Warp`], [`Thread`] and
/// [`Systems`] put several matrices in a block. An invalid description is a compile error, and so is a column that is
/// too long for the registers of one warp.
///
/// The traits `LuSolver` and `Solver` have its functions, and say which threads call them.
///
/// # Example
/// ```
/// use dx::prelude::*;
///
/// type S = Lu<(Size<2>, BlockDim<32>)>;
///
/// #[kernel(block = S::BLOCK_DIM, shared = S::SHARED_SIZE)]
/// fn factor(a: GlobalMut<f32>, pivots: GlobalMut<u32>, shared: SharedMemory) {
///     let (tile_a, tile_pivots) = S::tiles(&shared);
///     S::copy(a, tile_a);
///     S::copy_wait();
///     let first_zero = S::execute(tile_a, tile_pivots);
///     assert!(first_zero.is_none());
///     S::copy(tile_a, a);
///     S::copy(tile_pivots, pivots);
/// }
///
/// let device = Device::cpu();
/// let mut a = Matrix::new(device.upload(&[1.0, 3.0, 4.0, 4.0])?, Layout::row_major(2, 2))?;
/// let mut pivots = Matrix::new(device.zeros(2)?, Layout::col_major(2, 1))?;
/// factor::launch(&device, 1, (&mut a, &mut pivots))?;
/// assert_eq!(a.memory().to_vec()?, [4.0, 4.0, 0.25, 2.0]);
/// assert_eq!(pivots.memory().to_vec()?, [1, 1]);
/// # Ok::<(), dx::Error>(())
/// ```
pub struct Lu<Operators>(PhantomData<Operators>);

/// The factorisation `A = L L^H`, or with [`Upper`] `A = U^H U`, of a Hermitian positive definite N x N tile in shared
/// memory, described by a tuple of operators in any order, each at most once.
///
/// It needs a square [`Size`]. By default the elements are `f32`, the triangle is [`Lower`], and 128 threads factor one
/// matrix. [`Warp`], [`Thread`] and [`Systems`] put several matrices in a block. An invalid description is a compile
/// error.
///
/// The traits `CholeskySolver` and `Solver` have its functions, and say which threads call them.
///
/// # Example
/// ```
/// use dx::prelude::*;
///
/// type S = Cholesky<(Size<2>, Precision<f64>, RightHandSides<1>, BlockDim<32>)>;
///
/// #[kernel(block = S::BLOCK_DIM, shared = S::SHARED_SIZE)]
/// fn solve(a: GlobalMut<f64>, b: GlobalMut<f64>, shared: SharedMemory) {
///     let tile_a = S::tile(&shared);
///     let tile_b = S::right_hand_sides(&shared);
///     S::copy_triangle(a, tile_a);
///     S::copy(b, tile_b);
///     S::copy_wait();
///     let failed_step = S::solve(tile_a, tile_b);
///     assert!(failed_step.is_none());
///     S::copy_triangle(tile_a, a);
///     S::copy(tile_b, b);
/// }
///
/// let device = Device::cpu();
/// let mut a = Matrix::new(device.upload(&[4.0, -7.0, 2.0, 17.0])?, Layout::row_major(2, 2))?;
/// let mut b = Matrix::new(device.upload(&[8.0, 36.0])?, Layout::col_major(2, 1))?;
/// solve::launch(&device, 1, (&mut a, &mut b))?;
/// assert_eq!(a.memory().to_vec()?, [2.0, -7.0, 1.0, 4.0]); // The -7 is no part of the lower triangle.
/// assert_eq!(b.memory().to_vec()?, [1.0, 2.0]);
/// # Ok::<(), dx::Error>(())
/// ```
pub struct Cholesky<Operators>(PhantomData<Operators>);

/// The factorisation `A = Q R` by Householder reflections of an M x N tile in shared memory, described by a tuple of
/// operators in any order, each at most once.
///
/// It needs a [`Size`]. By default the elements are `f32`, and 128 threads factor one matrix. [`Warp`], [`Thread`] and
/// [`Systems`] put several matrices in a block. An invalid description is a compile error, and so is a column that is
/// too long for the registers of one warp.
///
/// The traits `QrSolver` and `Solver` have its functions, and say which threads call them.
///
/// # Example
/// ```
/// use dx::prelude::*;
///
/// type S = Qr<(Size<3, 2>, Precision<f64>, RightHandSides<1>, BlockDim<32>)>;
///
/// #[kernel(block = S::BLOCK_DIM, shared = S::SHARED_SIZE)]
/// fn fit(a: Global<f64>, b: GlobalMut<f64>, shared: SharedMemory) {
///     let (tile_a, tau) = S::tiles(&shared);
///     let tile_b = S::right_hand_sides(&shared);
///     S::copy(a, tile_a);
///     S::copy(b, tile_b);
///     S::copy_wait();
///     let first_zero = S::solve(tile_a, tau, tile_b);
///     assert!(first_zero.is_none());
///     S::copy(tile_b, b);
/// }
///
/// // The line that is closest to the points (0, 1), (1, 2) and (2, 6).
/// let device = Device::cpu();
/// let a = Matrix::new(device.upload(&[1.0, 0.0, 1.0, 1.0, 1.0, 2.0])?, Layout::row_major(3, 2))?;
/// let mut b = Matrix::new(device.upload(&[1.0, 2.0, 6.0])?, Layout::col_major(3, 1))?;
/// fit::launch(&device, 1, (&a, &mut b))?;
/// let x = b.memory().to_vec()?;
/// assert!((x[0] - 0.5).abs() < 1e-14 && (x[1] - 2.5).abs() < 1e-14);
/// # Ok::<(), dx::Error>(())
/// ```
pub struct Qr<Operators>(PhantomData<Operators>);

/// Gives each system of an [`Lu`], a [`Cholesky`] or a [`Qr`] an M x `COUNT` tile for the right-hand sides of a solve.
/// `SHARED_SIZE` then includes that tile, and `right_hand_sides` returns it.
pub struct RightHandSides<const COUNT: usize>;

/// Makes the solver's [`Size`] an upper limit. Each call takes the actual size from the extents of its tiles, and
/// leaves their padding alone. The systems of one block may differ in size.
///
/// # Example
/// ```
/// use dx::prelude::*;
///
/// type S = Cholesky<(Size<16>, RuntimeSize, BlockDim<32>)>;
///
/// #[kernel(block = S::BLOCK_DIM, shared = S::SHARED_SIZE)]
/// fn factor(a: GlobalMut<f32>, shared: SharedMemory) {
///     let tile = S::tile(&shared).with_extent_of(a);
///     S::copy_triangle(a, tile);
///     S::copy_wait();
///     assert!(S::execute(tile).is_none());
///     S::copy_triangle(tile, a);
/// }
///
/// let device = Device::cpu();
/// let mut a = Matrix::new(device.upload(&[4.0, 0.0, 2.0, 17.0])?, Layout::row_major(2, 2))?;
/// factor::launch(&device, 1, (&mut a,))?;
/// assert_eq!(a.memory().to_vec()?, [2.0, 0.0, 1.0, 4.0]);
/// # Ok::<(), dx::Error>(())
/// ```
pub struct RuntimeSize;

/// Solves `op(A) X = B`, where A is M x M. This is the default.
pub struct Left;

/// Solves `X op(A) = B`, where A is N x N.
pub struct Right;

/// Uses the lower triangle of A, with the diagonal. This is the default.
pub struct Lower;

/// Uses the upper triangle of A, with the diagonal.
pub struct Upper;

/// Takes the diagonal of A to be all ones, and does not read it.
pub struct UnitDiagonal;

/// `op(A)` is the transpose of A.
pub struct Transpose;

/// `op(A)` is the conjugate transpose of A.
pub struct ConjugateTranspose;

/// Each thread solves a system of its own.
pub struct Thread;

/// The block solves `COUNT` systems, each with an equal share of its threads: a power of two up to 32, or whole warps.
pub struct Systems<const COUNT: usize>;

seal! {
    [const COUNT: usize] Systems<COUNT>;
    [const COUNT: usize] RightHandSides<COUNT>;
    [] RuntimeSize;
    [] Thread;
    [] Left;
    [] Right;
    [] Lower;
    [] Upper;
    [] UnitDiagonal;
    [] Transpose;
    [] ConjugateTranspose;
}

operators! {
    /// An operator of a [`Trsm`], an [`Lu`], a [`Cholesky`] or a [`Qr`], or a tuple of them. Tuples nest, and `()` adds
    /// nothing.
    #[diagnostic::on_unimplemented(
        message = "`{Self}` is not an operator of a solver: use Size, Precision<T>, BlockDim, Sm, Warp, Thread, Systems, RightHandSides, RuntimeSize, Left, Right, Lower, Upper, UnitDiagonal, Transpose or ConjugateTranspose"
    )]
    SolverOperator of SolverDescription;
    [const M: usize, const N: usize, const K: usize] Size<M, N, K>: size = [M, N, K];
    [M: Unsigned, N: Unsigned, K: Unsigned] TypedSize<M, N, K>: size = [M::USIZE, N::USIZE, K::USIZE];
    [T: Element] Precision<T>: element = T::TYPE => (T, T, T), Default;
    [const X: usize, const Y: usize, const Z: usize] BlockDim<X, Y, Z>: block_dim = Dim3::new(X, Y, Z);
    [const SM: u32] Sm<SM>: sm = SM;
    [const COUNT: usize] Systems<COUNT>: scope = Scope::Systems(COUNT);
    [const COUNT: usize] RightHandSides<COUNT>: sides = COUNT;
    [] RuntimeSize: has_runtime_size = true;
    [] Warp: scope = Scope::Warp;
    [] Thread: scope = Scope::Thread;
    [] Left: is_right = false;
    [] Right: is_right = true;
    [] Lower: is_upper = false;
    [] Upper: is_upper = true;
    [] UnitDiagonal: is_unit = true;
    [] Transpose: transposition = Transposition::Plain;
    [] ConjugateTranspose: transposition = Transposition::Conjugate;
}

/// The element type of a solver with the operators `O`.
pub type SolverElement<O> = <<O as SolverOperator>::Compute<(f32, f32, f32)> as Types>::A;
