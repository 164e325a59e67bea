//! Grouped GEMM: several products whose sizes are in device memory.

use super::choice::{Request, Shape};
use super::input::Half;
use super::repack::describe;
use crate::kernels::gemm::*;
use crate::kernels::grouped::{grouped_tiles, multiply_groups};
use crate::view::{Views, ViewsMut};
use dx::prelude::*;
use dx::{Error, Matrices, MatricesMut};

type Start<T> = fn(&Views<T>, &Views<T>, Groups, &mut ViewsMut<T>) -> Result<(), Error>;

/// `f16` or `bf16`, which [`grouped_gemm`] multiplies.
#[diagnostic::on_unimplemented(
    message = "`grouped_gemm` takes f16 or bf16, with its feature on, and not `{Self}`: write a `GroupedPipeline`"
)]
pub trait GroupedInput: Half {
    #[doc(hidden)]
    const GROUPED_KERNELS: &'static [(Shape, Start<Self>)];
}

macro_rules! inputs {
    ($($feature:literal $T:ty: $(($m:literal $n:literal $k:literal $threads:literal $sm:literal $AB:ident))*;)*) => {$(
        #[cfg(feature = $feature)]
        impl GroupedInput for $T {
            const GROUPED_KERNELS: &'static [(Shape, Start<Self>)] = &[$({
                type G = Tile<$T, f32, $m, $n, $k, $threads, $sm, $AB, RowMajor, ()>;
                #[inline(never)]
                fn start(a: &Views<$T>, b: &Views<$T>, groups: Groups, c: &mut ViewsMut<$T>) -> Result<(), Error> {
                    let launcher = multiply_groups::<G, $T>::on(c.first().device())?;
                    let pipeline = Pipeline::grouped(&launcher, a, b, groups)?;
                    launcher.enqueue(pipeline.grid(), (&pipeline, c))
                }
                (Shape::of::<G>(1), start)
            }),*];
        }
    )*};
}
grouped_tiles!(inputs);

/// Enqueues `c = a b` for each of the `groups` on the stream of `c`, and does not wait for it. The sums are in `f32`.
///
/// [`Groups`] says how a table in device memory divides the matrices. A and B may have any strides, and are never
/// copied. C must be row-major. If the table does not fit the matrices, the next wait for the device returns a fault
/// that gives the offending values.
///
/// ```
/// use dx::prelude::*;
///
/// let (device, halves) = (Device::best()?, |values: [f32; 3]| values.map(bf16::from_f32));
/// let tokens = Matrix::new(device.upload(&halves([1.0, 2.0, 3.0]))?, Layout::row_major(3, 1))?;
/// let experts = Batch::new(device.upload(&halves([10.0, 20.0, 30.0]))?, Layout::col_major(1, 1), 3)?;
/// let offsets = device.upload(&[0, 2, 2, 3])?;
/// let mut c = Matrix::new(device.zeros(3)?, Layout::row_major(3, 1))?;
/// dx_blas::grouped_gemm(&tokens, &experts, Groups::AlongM(&offsets), &mut c)?;
/// assert_eq!(c.memory().to_vec()?, halves([10.0, 20.0, 90.0]));
/// # Ok::<(), dx::Error>(())
/// ```
///
/// # Errors
/// If the shapes do not match, a matrix is stored in fractals, C is not row-major, the matrices lie on different
/// devices, or the GPU is older than sm_80.
pub fn grouped_gemm<T: GroupedInput>(
    a: &impl Matrices<Element = T>,
    b: &impl Matrices<Element = T>,
    groups: Groups,
    c: &mut impl MatricesMut<Element = T>,
) -> Result<(), Error> {
    let (a, b, mut c, count) = (a.as_batch(), b.as_batch(), c.as_batch_mut(), groups.count()?.max(1));
    let (m, n, k) = (a.layout().rows(), b.layout().cols(), a.layout().cols());
    // The table is not read here, so the tile is chosen for groups of the mean size.
    let size = match groups {
        Groups::AlongM(_) => [m.div_ceil(count), n, k],
        Groups::AlongN(_) => [m, n.div_ceil(count), k],
        Groups::AlongK(_) => [m, n, k.div_ceil(count)],
        _ => [m, n, k],
    };
    let request = Request { may_repack: false, ..Request::new(c.first().device(), size, count, [a, b].map(describe)) };
    let too_old = || Error::no_instance("grouped_gemm", vec![80, 90], request.sm);
    let (_, start) = T::GROUPED_KERNELS[request.choose(T::GROUPED_KERNELS).ok_or_else(too_old)?.kernel];
    start(&a, &b, groups, &mut c)
}
