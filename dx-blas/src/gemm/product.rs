//! Brings a product into the form that the kernels take.

use super::choice::Request;
use super::emulated::EmulationPlan;
use super::input::{Half, Input, Kernels, Skip};
use super::options::{Accumulation, GemmOptions};
use super::repack::{describe, prepare};
use crate::view::{View, ViewMut, Views, ViewsMut, has_order};
use dx::{Batch, Element, Error, Matrices, MatricesMut, Matrix, Order};

/// Enqueues `c = alpha a b + beta c` on the stream of `c`, and does not wait for it. As in the BLAS, `a` and `b` are
/// not read if `alpha` is zero, and `c` is not read if `beta` is zero.
///
/// A is M x K, B is K x N and C is M x N. A and B may have any strides. If one is stored in fractals, it is converted
/// first. C must be row-major or column-major. The same call gives bitwise identical results on the same GPU, as long
/// as there is room for its temporary copies.
///
/// Each of the three is a [`Matrix`](dx::Matrix) or a [`Batch`]. For a batch of products, A and B each have as many
/// matrices as C, or else one matrix that all products share.
///
/// The kernel is the one that dx's [`CostModel`](dx::CostModel) finds fastest. If an operand is not aligned to 16
/// bytes, or its order (row-major or column-major) differs from that of the kernel's tiles, the model also decides
/// whether to copy it to a temporary matrix first. No such copy is made if there is no room for it.
///
/// ```
/// use dx::prelude::*;
///
/// let device = Device::best()?;
/// let a = Matrix::new(device.upload(&[1.0, 2.0, 3.0, 4.0])?, Layout::row_major(2, 2))?;
/// let mut c = Matrix::new(device.upload(&[100.0; 4])?, Layout::row_major(2, 2))?;
/// dx_blas::gemm::<f64>(1.0, &a, &a.view().transposed(), 2.0, &mut c)?;
/// assert_eq!(c.memory().to_vec()?, [205.0, 211.0, 211.0, 225.0]);
/// # Ok::<(), dx::Error>(())
/// ```
///
/// # Errors
/// If the shapes do not match, C is neither row-major nor column-major, the matrices are on different devices, or the
/// GPU is older than sm_80.
pub fn gemm<T: Input>(
    alpha: T::Sum,
    a: &impl Matrices<Element = T>,
    b: &impl Matrices<Element = T>,
    beta: T::Sum,
    c: &mut impl MatricesMut<Element = T::Output>,
) -> Result<(), Error> {
    gemm_with(GemmOptions::default(), alpha, a, b, beta, c)
}

/// Enqueues `c = alpha a b + beta c` as [`gemm`] does, with the given options.
///
/// # Errors
/// Those of [`gemm`] and of [`Emulation::plan`](crate::Emulation::plan). An emulated product takes several launches,
/// so if the device fails or runs out of memory in a later one, C is partly updated.
pub fn gemm_with<T: Input>(
    options: GemmOptions,
    alpha: T::Sum,
    a: &impl Matrices<Element = T>,
    b: &impl Matrices<Element = T>,
    beta: T::Sum,
    c: &mut impl MatricesMut<Element = T::Output>,
) -> Result<(), Error> {
    multiply([alpha, beta], [a.as_batch(), b.as_batch()], c.as_batch_mut(), |scales, operands, c| {
        let kernels = (T::KERNELS, options.accumulation);
        let (Some(emulation), Some(in_pieces)) = (options.emulation, T::EMULATED) else {
            return by_rows(kernels, scales, operands, c, None);
        };
        // Send a C whose elements overlap to the native path, which rejects it. A launch on one piece might not notice.
        let suits = c.layout().strides().is_some() && !c.layout().overlaps_in_batch(c.len(), c.stride());
        let (EmulationPlan::Residues { piece, .. }, true) = (emulation.plan_operands(operands)?, suits) else {
            return by_rows(kernels, scales, operands, c, None);
        };
        let native = |scales, operands: [View<T>; 2], mut c: ViewMut<T::Output>, skip: Skip| {
            by_rows(kernels, scales, operands.each_ref().map(Matrix::as_batch), c.as_batch_mut(), skip)
        };
        let mut matrices = operands[0].matrices().zip(operands[1].matrices()).zip(c.matrices());
        let plan = (piece, emulation.bits::<T>()?);
        matrices.try_for_each(|((a, b), c)| in_pieces(plan, scales, [a, b], c, &native))
    })
}

/// Enqueues `c = alpha a b + beta c` as [`gemm`] does, for A and B of `f16` or `bf16` and a C of `f32`.
///
/// ```
/// use dx::prelude::*;
///
/// let device = Device::best()?;
/// let a = Matrix::new(device.upload(&[16.0, 1.0].map(bf16::from_f32))?, Layout::row_major(1, 2))?;
/// let mut c = Matrix::new(device.zeros(1)?, Layout::row_major(1, 1))?;
/// dx_blas::gemm_to_f32(1.0, &a, &a.view().transposed(), 0.0, &mut c)?;
/// assert_eq!(c.memory().to_vec()?, [257.0]); // bf16 has no such number.
/// # Ok::<(), dx::Error>(())
/// ```
///
/// # Errors
/// Those of [`gemm`].
pub fn gemm_to_f32<T: Half>(
    alpha: f32,
    a: &impl Matrices<Element = T>,
    b: &impl Matrices<Element = T>,
    beta: f32,
    c: &mut impl MatricesMut<Element = f32>,
) -> Result<(), Error> {
    multiply([alpha, beta], [a.as_batch(), b.as_batch()], c.as_batch_mut(), |scales, operands, c| {
        by_rows((T::KERNELS_TO_F32, Accumulation::Full), scales, operands, c, None)
    })
}

/// Checks the shapes, and calls `by_rows` with a row-major C, and with A and B broadcast to C's number of matrices.
fn multiply<T: Input, Out: Element>(
    [alpha, beta]: [T::Sum; 2],
    [a, b]: [Views<T>; 2],
    c: ViewsMut<Out>,
    by_rows: impl FnOnce([T::Sum; 2], [Views<T>; 2], ViewsMut<Out>) -> Result<(), Error>,
) -> Result<(), Error> {
    let shapes = [(a.len(), a.layout()), (b.len(), b.layout()), (c.len(), c.layout())];
    let shapes @ [of_a, of_b, [len, m, n]] = shapes.map(|(len, layout)| [len, layout.rows(), layout.cols()]);
    if [of_a[1], of_a[2], of_b[2]] != [m, of_b[1], n] || [a.len(), b.len()].iter().any(|&own| own != 1 && own != len) {
        return Err(Error::batch_shapes(shapes));
    }
    let has_product = alpha != T::Sum::ZERO && of_a[2] > 0;
    if len == 0 || (!has_product && beta == dx::convert(1)) {
        return Ok(());
    }
    // Set both K and alpha to zero, so that neither A, B nor an infinite alpha can turn C into NaN.
    let (alpha, k) = if has_product { (alpha, of_a[2]) } else { (T::Sum::ZERO, 0) };
    let [a, b] = [(a, m, k), (b, k, n)].map(|(batch, rows, cols)| {
        let stride = if batch.len() == 1 || k == 0 { 0 } else { batch.stride() };
        Batch::starting_with(batch.first().submatrix(0..rows, 0..cols)?, len, stride)
    });
    let (layout, named) = (c.layout(), c.layout().order());
    match [named, named.transposed()].into_iter().find(|&order| has_order(&layout, order)).unwrap_or(named) {
        Order::RowMajor => by_rows([alpha, beta], [a?, b?], c),
        Order::ColMajor => by_rows([alpha, beta], [b?.transposed(), a?.transposed()], c.transposed()),
    }
}

fn by_rows<T: Input, Out: Element>(
    (kernels, accumulation): (Kernels<T, Out>, Accumulation),
    scales: [T::Sum; 2],
    operands: [Views<T>; 2],
    mut c: ViewsMut<Out>,
    skip: Skip,
) -> Result<(), Error> {
    let device = c.first().device();
    let size = [c.layout().rows(), c.layout().cols(), operands[0].layout().cols()];
    // Do not repack for a product that the device may skip, as the copies would run either way.
    let request = Request {
        accumulation,
        may_repack: skip.is_none(),
        ..Request::new(device, size, c.len(), operands.map(describe))
    };
    let (kernel, copies) = prepare("gemm", request, kernels, (device, operands.map(Some)))?;
    let (shape, start) = kernels[kernel];
    let [a, b] = [0, 1].map(|role| copies[role].as_ref().map_or(operands[role], Batch::as_batch));
    match shape.orders[2] {
        Order::RowMajor => start(scales, &a, &b, &mut c, skip),
        Order::ColMajor => start(scales, &b.transposed(), &a.transposed(), &mut c.transposed(), skip),
    }
}
