//! The element types of the solvers, and the table of kernel launches for each.

#[cfg(feature = "batched")]
use super::size_classes::SizeClasses;
use super::state::{State, Update};
use crate::gemm::input::Input;
use crate::kernels::solve::{cholesky::*, conjugate::*, panel::*, rows::*, sides::*, update::*};
use crate::kernels::{C32, C64};
use crate::view::{View, ViewMut};
use dx::prelude::*;
use dx::{Error, Kernel, Launcher};

/// A stand-in, as a type needs no batched kernels without the feature `batched`.
#[cfg(not(feature = "batched"))]
pub trait SizeClasses {}

#[cfg(not(feature = "batched"))]
impl<T> SizeClasses for T {}

/// An element type that the factorisations and solves take: `f32`, `f64`, or a `Complex` of either.
#[diagnostic::on_unimplemented(
    message = "dx-blas cannot solve in `{Self}`: use f32, f64, Complex<f32> or Complex<f64>, with its feature on"
)]
pub trait Solvable: Input<Sum = Self, Output = Self> + Field + SizeClasses {
    /// No other crate can name `Launches`, which seals the trait.
    #[doc(hidden)]
    const LAUNCHES: &'static Launches<Self>;
}

/// The columns that one launch of Cholesky factors.
pub struct Band {
    /// The first of them.
    pub first: usize,
    pub blocks: usize,
    /// Whether each block must have a multiprocessor to itself.
    pub are_alone: bool,
}

/// Each function enqueues one kernel: on the `Device` that it is given, or else on the stream of its output.
#[allow(clippy::type_complexity)]
pub struct Launches<T> {
    /// The most columns that `factor_columns` takes.
    pub width: usize,
    /// The side of the tiles of `factor_band`.
    pub tile: usize,
    pub factor_columns: fn(&Device, usize, ViewMut<T>, usize, &mut State) -> Result<(), Error>,
    pub move_rows: fn(&Device, [ViewMut<T>; 2], &Buffer<u32>, Group) -> Result<(), Error>,
    pub solve_sides: fn(&Device, View<T>, [bool; 2], ViewMut<T>) -> Result<(), Error>,
    pub subtract_product: fn(&Device, Update<T>) -> Result<(), Error>,
    pub conjugate_all: fn(ViewMut<T>) -> Result<(), Error>,
    pub factor_band: fn(Band, View<T>, [ViewMut<T>; 2], [&mut Buffer<u32>; 2]) -> Result<(), Error>,
    pub copy_lower: fn(View<T>, ViewMut<T>) -> Result<(), Error>,
}

/// Whether `G`'s tiles are so large that at least half of the blocks that the update may use would be idle.
#[cfg(feature = "f64")]
fn is_too_large<G: Gemm, T: Element>(device: &Device, update: &Update<T>) -> bool {
    let tiles = update.a.rows().div_ceil(G::M) * update.b.cols().div_ceil(G::N);
    2 * tiles <= device.sm_count().min(update.max_blocks)
}

/// A cooperative launch takes longer, and a single block needs none.
fn together<K: Kernel>(launcher: Launcher<K>, blocks: usize) -> Launcher<K> {
    if blocks > 1 { launcher.cooperative() } else { launcher }
}

macro_rules! subtract {
    ($G:ty, $T:ty, $device:ident, $update:ident) => {{
        let Update { a, b, from, border, mut upper, mut lower, max_blocks } = $update;
        let launcher = subtract_product::<$G, $T>::on($device)?;
        let pipeline = Pipeline::new(&launcher, &a, &b)?.with_max_blocks(max_blocks)?;
        // With a split K, LU's second stream would have to allocate, and the rounding would depend on `max_blocks`.
        let pipeline = pipeline.with_k_parts(1)?;
        launcher.enqueue(pipeline.grid(), (&pipeline, &from, border, &mut upper, &mut lower))
    }};
}

macro_rules! solvable {
    ($($feature:literal $T:ty: $width:literal, $step:literal, $G90:ty $(| $Small:ty)?, $G80:ty $(, $Complex:ty)?;)*) => {$(
        #[cfg(feature = $feature)]
        impl Solvable for $T {
            const LAUNCHES: &'static Launches<Self> = {
                // A static, as every crate that uses a constant would compile its closures again.
                static LAUNCHES: Launches<$T> = Launches {
                    width: $width,
                    tile: $step,
                    factor_columns: |device, blocks, mut a, first, State { pivots, inner_moves, first_zero, mail, .. }| {
                        let spills = a.rows() > blocks * PANEL_THREADS;
                        let arguments = (&mut a, first, pivots, inner_moves, first_zero, mail);
                        match spills {
                            true => together(factor_columns::<$T, $width, true>::on(device)?, blocks).enqueue(blocks, arguments),
                            false => together(factor_columns::<$T, $width, false>::on(device)?, blocks).enqueue(blocks, arguments),
                        }
                    },
                    move_rows: |device, [mut upper, mut lower], moves, group| {
                        let blocks = upper.cols().div_ceil(MOVED_COLUMNS);
                        move_rows::<$T>::on(device)?.enqueue(blocks, (&mut upper, &mut lower, moves, group))
                    },
                    solve_sides: |device, a, [is_upper, is_unit], mut b| {
                        solve_sides::<$T, $step>::on(device)?.enqueue(b.cols().div_ceil(SIDES), (&a, is_upper, is_unit, &mut b))
                    },
                    subtract_product: |device, update| match device.sm() {
                        $(90 if is_too_large::<$G90, _>(device, &update) => subtract!($Small, $T, device, update),)?
                        90 => subtract!($G90, $T, device, update),
                        _ => subtract!($G80, $T, device, update),
                    },
                    conjugate_all: |#[allow(unused)] mut matrix| {
                        $(
                            let blocks = (matrix.rows() * matrix.cols()).div_ceil(CONJUGATING_THREADS);
                            conjugate_all::<$Complex>::on(matrix.device())?.enqueue(blocks, (&mut matrix,))?;
                        )?
                        Ok(())
                    },
                    factor_band: |Band { first, blocks, are_alone }, a, [mut factor, mut diagonals], [progress, failed_step]| {
                        let arguments = (&a, &mut factor, &mut diagonals, first, progress, failed_step);
                        // Two blocks cannot share a multiprocessor if each takes over half of its shared memory.
                        let unused = if are_alone { a.device().shared_limit() / 2 } else { 0 };
                        factor_band::<$T, $step>::on(a.device())?.with_dynamic_shared(unused).enqueue(blocks, arguments)
                    },
                    copy_lower: |from, mut to| {
                        let (blocks, by_rows) = (to.rows().div_ceil(SIDE).pow(2), to.layout().order() == Order::RowMajor);
                        copy_lower::<$T>::on(to.device())?.enqueue(blocks, (&from, &mut to, by_rows))
                    },
                };
                &LAUNCHES
            };
        }
    )*};
}

solvable! {
    "f32" f32: 32, 64, UpdateF32<90>, UpdateF32<80>;
    "f64" f64: 32, 64, UpdateF64 | SmallUpdateF64, UpdateF64Before90;
    "complex" C32: 32, 32, UpdateC32<90>, UpdateC32<80>, C32;
    "complex" C64: 16, 32, UpdateC64, UpdateC64Before90, C64;
}
