//! Block-scaled fp8 products.

use super::shapes::{require_offsets, require_shape, shape_of};
use crate::gemm::choice::{Request, Shape};
use crate::gemm::repack::{describe, prepare};
use crate::kernels::quantized::scaled::*;
use crate::view::{Views, ViewsMut, has_order};
use dx::prelude::*;
use dx::{Error, Matrices, MatricesMut, Memory, MemoryMut};

/// An fp8 operand and its scales.
type Scaled<'a> = (Views<'a, e4m3>, Views<'a, f32>);

/// Enqueues `c = a b` on the stream of `c`, where each block of A and of B is multiplied by its scale, and does not
/// wait for it.
///
/// Each operand comes with its scales. A is M x K, with a scale for each 1 x 128 elements, and B is K x N, with one for
/// each 128 x 128. Those are the activations and the transposed weights of DeepSeek's models, whose scales are called
/// `weight_scale_inv`. The last blocks may be smaller. Scales may have any strides, and C must be row-major.
///
/// ```
/// use dx::prelude::*;
///
/// let device = Device::best()?;
/// let a = Matrix::new(device.upload(&[e4m3::ONE; 130])?, Layout::row_major(1, 130))?;
/// let scales = Matrix::new(device.upload(&[0.5, 3.0])?, Layout::row_major(1, 2))?;
/// let (b, b_scales) = (a.view().transposed(), scales.view().transposed());
/// let mut c = Matrix::new(device.zeros(1)?, Layout::row_major(1, 1))?;
/// dx_blas::scaled_gemm((&a, &scales), (&b, &b_scales), &mut c)?;
/// assert_eq!(c.memory().to_vec()?, [bf16::from_f32(128.0 * 0.25 + 2.0 * 9.0)]);
/// # Ok::<(), dx::Error>(())
/// ```
///
/// # Errors
/// If the shapes do not match, C is not row-major, the matrices lie on different devices, or the GPU is older than
/// sm_80.
pub fn scaled_gemm(
    (a, a_scales): (&Matrix<impl Memory<Element = e4m3>>, &Matrix<impl Memory<Element = f32>>),
    (b, b_scales): (&Matrix<impl Memory<Element = e4m3>>, &Matrix<impl Memory<Element = f32>>),
    c: &mut Matrix<impl MemoryMut<Element = bf16>>,
) -> Result<(), Error> {
    multiply([(a.as_batch(), a_scales.as_batch()), (b.as_batch(), b_scales.as_batch())], None, c.as_batch_mut())
}

/// Enqueues the product of `scaled_gemm` for each expert: rows `offsets[e]..offsets[e + 1]` of A are multiplied by
/// matrix `e` of the batch B. Only the device reads the offsets, and rows of C that belong to no expert are not
/// written.
///
/// # Errors
/// Those of [`scaled_gemm`], or if the number of offsets is not the number of B's matrices plus one. If the offsets
/// decrease or exceed the number of rows, the next wait for the device returns a fault that gives their values.
pub fn grouped_scaled_gemm(
    (a, a_scales): (&Matrix<impl Memory<Element = e4m3>>, &Matrix<impl Memory<Element = f32>>),
    (b, b_scales): (&impl Matrices<Element = e4m3>, &impl Matrices<Element = f32>),
    offsets: &Buffer<u32>,
    c: &mut Matrix<impl MemoryMut<Element = bf16>>,
) -> Result<(), Error> {
    multiply(
        [(a.as_batch(), a_scales.as_batch()), (b.as_batch(), b_scales.as_batch())],
        Some(offsets),
        c.as_batch_mut(),
    )
}

fn multiply(
    [(a, a_scales), (b, b_scales)]: [Scaled; 2],
    offsets: Option<&Buffer<u32>>,
    mut c: ViewsMut<bf16>,
) -> Result<(), Error> {
    let shapes @ [[_, m, k], [matrices, depth, n], of_c] = [shape_of(&a), shape_of(&b), shape_of(&c)];
    if depth != k || of_c != [1, m, n] {
        return Err(Error::batch_shapes(shapes));
    }
    if !has_order(&c.layout(), Order::RowMajor) {
        return Err(Error::invalid("the order of C", "not row-major", "a row-major matrix"));
    }
    require_offsets(offsets, matrices)?;
    for (name, scales, expected, block) in [
        ("the shape of A's scales", a_scales, [1, m, k.div_ceil(BLOCK)], "1 x 128"),
        ("the shape of B's scales", b_scales, [matrices, k.div_ceil(BLOCK), n.div_ceil(BLOCK)], "128 x 128"),
    ] {
        require_shape(name, &scales, expected, format_args!("with one for each {block}"))?;
    }
    let (device, kernels) = (c.first().device(), SCALED_KERNELS[usize::from(offsets.is_some())]);
    let request = Request::new(device, [m.div_ceil(matrices.max(1)), n, k], matrices, [a, b].map(describe));
    let (kernel, copies) = prepare("scaled_gemm", request, kernels, (device, [Some(a), Some(b)]))?;
    let [a, b] = [(a, &copies[0]), (b, &copies[1])].map(|(own, copy)| copy.as_ref().map_or(own, Batch::as_batch));
    let (shape, start) = kernels[kernel];
    if shape.orders[2] == Order::RowMajor {
        return start([(a, a_scales), (b, b_scales)], offsets, &mut c);
    }
    let swapped = [(b, b_scales), (a, a_scales)].map(|(operand, scales)| (operand.transposed(), scales.transposed()));
    start(swapped, offsets, &mut c.transposed())
}

type Start = fn([Scaled; 2], Option<&Buffer<u32>>, &mut ViewsMut<bf16>) -> Result<(), Error>;

macro_rules! start {
    (($m:literal $n:literal $k:literal $threads:literal $sm:literal $C:ident $Scales:ident), $kernel:ident) => {{
        type G = ScaledTile<$m, $n, $k, $threads, $sm, $C, $Scales>;
        #[inline(never)]
        fn start(
            [(a, a_scales), (b, b_scales)]: [Scaled; 2],
            offsets: Option<&Buffer<u32>>,
            c: &mut ViewsMut<bf16>,
        ) -> Result<(), Error> {
            let launcher = $kernel::<G, $C>::on(c.first().device())?;
            let pipeline = match offsets {
                Some(offsets) => Pipeline::grouped(&launcher, &a, &b, Groups::AlongM(offsets))?,
                None => Pipeline::new(&launcher, &a, &b)?,
            };
            launcher.enqueue(pipeline.grid(), (&pipeline, &a_scales, &b_scales, c))
        }
        (Shape::of::<G>(1), start)
    }};
}

macro_rules! kernels {
    ([$($single:tt)*] [$($grouped:tt)*]) => {
        /// The kernels for a single product, and those for a grouped one.
        #[doc(hidden)]
        pub static SCALED_KERNELS: [&[(Shape, Start)]; 2] =
            [&[$(start!($single, multiply_scaled)),*], &[$(start!($grouped, multiply_scaled_groups)),*]];
    };
}
scaled_tiles!(kernels);
