//! Packed 4-bit weights, and the products with them.

use super::shapes::{require_offsets, shape_of};
use crate::gemm::choice::{Operand, Request, Shape};
use crate::gemm::input::Input;
use crate::gemm::repack::{describe, prepare};
use crate::kernels::quantized::packed::*;
use crate::view::{Views, ViewsMut, has_order};
use dx::prelude::*;
use dx::{Error, Matrices, MatricesMut, Memory, MemoryMut, Packed, Quantized};
use std::fmt::Debug;

/// A linear layer's weights in four bits, on a device: N outputs by K inputs, for activations of type `T`. It may also
/// hold one such matrix for each expert of a layer.
///
/// [`Self::from_gptq`], [`Self::from_awq`] and [`Self::from_mxfp4`] pack a checkpoint's tensors, which can then be
/// freed. [`quantized_gemm`] has an example.
#[derive(Debug)]
pub struct QuantizedWeights<T> {
    pub(super) packed: Box<dyn Multiply<T>>,
    /// The number of matrices, N and K.
    pub(super) shape: [usize; 3],
}

impl<T> QuantizedWeights<T> {
    /// The number of matrices.
    pub fn matrices(&self) -> usize {
        self.shape[0]
    }

    /// The number of outputs, N.
    pub fn outputs(&self) -> usize {
        self.shape[1]
    }

    /// The number of inputs, K.
    pub fn inputs(&self) -> usize {
        self.shape[2]
    }
}

/// Enqueues `y = x wᵀ` on the stream of `y`, and does not wait for it.
///
/// `x` has a row of K activations for each token, in any strides, and `y` is row-major with N columns. Each weight is
/// decoded to `T` with one rounding, and the sums are in `f32`.
///
/// ```
/// use dx::prelude::*;
/// use dx_blas::{QuantizedWeights, quantized_gemm};
///
/// let device = Device::best()?;
/// // One output with 32 inputs, whose weights alternate between 1.5 and 6, times a scale of 2.
/// let blocks = Matrix::new(device.upload(&[0x73; 16])?, Layout::row_major(1, 16))?;
/// let scales = Matrix::new(device.upload(&[128])?, Layout::row_major(1, 1))?;
/// let weights = QuantizedWeights::from_mxfp4(&blocks, &scales)?;
///
/// let x = Matrix::new(device.upload(&[bf16::ONE; 32])?, Layout::row_major(1, 32))?;
/// let mut y = Matrix::new(device.zeros(1)?, Layout::row_major(1, 1))?;
/// quantized_gemm(&x, &weights, &mut y)?;
/// assert_eq!(y.memory().to_vec()?, [bf16::from_f32(240.0)]);
/// # Ok::<(), dx::Error>(())
/// ```
///
/// # Errors
/// If the shapes do not match, the weights are those of several experts, `y` is not row-major, the matrices lie on
/// different devices, or the GPU is older than sm_80.
pub fn quantized_gemm<T: Input>(
    x: &Matrix<impl Memory<Element = T>>,
    weights: &QuantizedWeights<T>,
    y: &mut Matrix<impl MemoryMut<Element = T>>,
) -> Result<(), Error> {
    multiply(x.as_batch(), weights, None, y.as_batch_mut())
}

/// Enqueues the product of `quantized_gemm` for each expert: rows `offsets[e]..offsets[e + 1]` of `x` are multiplied by
/// matrix `e` of the weights. Only the device reads the offsets, and rows of `y` that belong to no expert are not
/// written.
///
/// # Errors
/// Those of [`quantized_gemm`], except that there may be several experts. It also fails if the number of offsets is not
/// the number of matrices plus one. If the offsets decrease or exceed the number of rows, the next wait for the device
/// returns a fault that gives their values.
pub fn grouped_quantized_gemm<T: Input>(
    x: &Matrix<impl Memory<Element = T>>,
    weights: &QuantizedWeights<T>,
    offsets: &Buffer<u32>,
    y: &mut Matrix<impl MemoryMut<Element = T>>,
) -> Result<(), Error> {
    multiply(x.as_batch(), weights, Some(offsets), y.as_batch_mut())
}

fn multiply<T: Input>(
    x: Views<T>,
    weights: &QuantizedWeights<T>,
    offsets: Option<&Buffer<u32>>,
    y: ViewsMut<T>,
) -> Result<(), Error> {
    let ([matrices, n, k], of_x @ [_, tokens, depth], of_y) = (weights.shape, shape_of(&x), shape_of(&y));
    let groups = offsets.map_or(Ok(1), |offsets| Groups::AlongN(offsets).count())?;
    require_offsets(offsets, matrices)?;
    if depth != k || of_y != [1, tokens, n] || groups != matrices {
        return Err(Error::batch_shapes([of_x, [matrices, k, n], of_y]));
    }
    if !has_order(&y.layout(), Order::RowMajor) {
        return Err(Error::invalid("the order of `y`", "not row-major", "a row-major matrix"));
    }
    let size = [tokens.div_ceil(groups.max(1)), n, k];
    let request = Request::new(y.first().device(), size, groups, [describe(x), Operand::ALIGNED]);
    weights.packed.multiply(request, x, offsets, y)
}

/// Packed weights of any format.
pub trait Multiply<T>: Debug + Send + Sync {
    fn multiply(
        &self,
        request: Request,
        x: Views<T>,
        offsets: Option<&Buffer<u32>>,
        y: ViewsMut<T>,
    ) -> Result<(), Error>;
}

type Start<Q, T> = fn(&Packed<Buffer<Q>>, &Views<T>, Option<&Buffer<u32>>, &mut ViewsMut<T>) -> Result<(), Error>;

type Kernels<Q, T> = &'static [(Shape, Start<Q, T>)];

/// The packed word of a weight format for which kernels are built.
#[doc(hidden)]
pub trait Format: Quantized {
    type Input: Input;
    /// The kernels for a single product, and those for a grouped one.
    const KERNELS: [Kernels<Self, Self::Input>; 2];
}

impl<Q: Format> Multiply<Q::Input> for Packed<Buffer<Q>> {
    fn multiply(
        &self,
        request: Request,
        x: Views<Q::Input>,
        offsets: Option<&Buffer<u32>>,
        y: ViewsMut<Q::Input>,
    ) -> Result<(), Error> {
        let kernels = Q::KERNELS[usize::from(offsets.is_some())];
        let (kernel, [copy, _]) = prepare("quantized_gemm", request, kernels, (y.first().device(), [Some(x), None]))?;
        let x = copy.as_ref().map_or(x, Batch::as_batch);
        kernels[kernel].1(self, &x.transposed(), offsets, &mut y.transposed())
    }
}

macro_rules! starts {
    ($kernel:ident, $T:ty, $Format:ty, $Word:ty, $(($m:literal $n:literal $k:literal $threads:literal $blocks:literal $sm:literal))*) => {
        &[$({
            type G = PackedTile<$T, $Format, $m, $n, $k, $threads, $sm>;
            #[inline(never)]
            fn start(a: &Packed<Buffer<$Word>>, b: &Views<$T>, offsets: Option<&Buffer<u32>>, c: &mut ViewsMut<$T>) -> Result<(), Error> {
                let launcher = $kernel::<G, $blocks>::on(c.first().device())?;
                let pipeline = match offsets {
                    Some(offsets) => Pipeline::grouped(&launcher, a, b, Groups::AlongN(offsets))?,
                    None => Pipeline::new(&launcher, a, b)?,
                };
                launcher.enqueue(pipeline.grid(), (&pipeline, c))
            }
            (Shape::of::<G>($blocks), start)
        }),*]
    };
}

macro_rules! formats {
    ($($feature:literal $T:ty, $Format:ty, $Word:ty: [$($single:tt)*] [$($grouped:tt)*];)*) => {$(
        #[cfg(feature = $feature)]
        impl Format for $Word {
            type Input = $T;
            const KERNELS: [Kernels<Self, $T>; 2] = [
                starts!(multiply_packed, $T, $Format, $Word, $($single)*),
                starts!(multiply_packed_groups, $T, $Format, $Word, $($grouped)*),
            ];
        }
    )*};
}
packed_tiles!(formats);
