//! Turns a task into launches.

use super::number::{Number, squares};
use super::options::MathMode;
use super::task::{Operand, Operation, Task};
use crate::gemm::options::{Emulation, GemmOptions};
use crate::gemm::product::{gemm, gemm_with};
use crate::kernels::tiles::{Structure, multiply_halves, narrow};
use crate::solve::trsm::{Diagonal, Triangle, trsm};
use crate::view::{View as Source, ViewMut as Target};
use dx::{Buffer, Complex, Device, Element, Error, Layout, Matrix, Order, Pipeline, Scalar, f16, tf32};

type Result<T> = std::result::Result<T, Error>;

/// If M, N and K are at most this, one simple kernel is faster than the fast kernels with their temporary copies.
const TINY: usize = 32;
const SIDE_PER_SM: usize = 8;

/// An operand on a device.
type Factor<'a, T> = (Source<'a, T>, Structure);

/// `c = alpha a b + beta c`, where `c` is a full rectangle and overlaps neither `a` nor `b`.
type Product<T> = fn([T; 2], Factor<T>, Factor<T>, Target<T>) -> Result<()>;

/// Enqueues a task.
///
/// # Safety
/// `addresses` must be those of the task's input tiles, and then of its output. Until it is done, nothing else may
/// write any of them or read the output.
pub unsafe fn enqueue(device: &Device, task: &Task, addresses: &[u64], math_mode: MathMode) -> Result<()> {
    let element = task.output.view.storage.element;
    // SAFETY: the caller gives the task exclusive use of its output tile, and each arm names the task's element type.
    unsafe {
        match (element.scalar, element.complex, math_mode) {
            (Scalar::F32, false, MathMode::Tf32) => typed(device, task, addresses, tf32_product),
            (Scalar::F32, false, MathMode::F16) => typed(device, task, addresses, f16_product),
            (Scalar::F32, false, _) => typed::<f32>(device, task, addresses, in_own_type(math_mode)),
            (Scalar::F32, true, _) => typed::<Complex<f32>>(device, task, addresses, in_own_type(math_mode)),
            (_, false, _) => typed::<f64>(device, task, addresses, in_own_type(math_mode)),
            (_, true, _) => typed::<Complex<f64>>(device, task, addresses, in_own_type(math_mode)),
        }
    }
}

/// An operand in its tile, which lies at `address`.
///
/// # Safety
/// As for [`enqueue`].
unsafe fn placed<T: Element>(
    device: &Device,
    Operand { view, .. }: Operand,
    address: u64,
) -> Result<Matrix<Buffer<T>>> {
    let (tile, stored) = (view.tile(), view.as_stored());
    let [row, col] = [0, 1].map(|axis| stored.start[axis] - tile.start()[axis]);
    // SAFETY: the caller guarantees that `address` is that of this tile, which has `tile.bytes()` bytes.
    let buffer = unsafe { Buffer::from_raw_parts(device, address, tile.bytes() / size_of::<T>()) };
    let layout = Layout::col_major(stored.shape[0], stored.shape[1]).with_ld(tile.ld());
    let matrix = Matrix::starting_at(buffer, row + col * tile.ld(), layout)?;
    Ok(if view.is_transposed { matrix.transposed() } else { matrix })
}

/// # Safety
/// As for [`enqueue`], and the task must have this element type.
unsafe fn typed<T: Number>(device: &Device, task: &Task, addresses: &[u64], product: Product<T>) -> Result<()> {
    // SAFETY: the caller guarantees that `addresses` has the inputs' tiles and then the output's, all of `T`s.
    let place = |operand, index: usize| unsafe { placed::<T>(device, operand, addresses[index]) };
    let (mut output, of_c) = (place(task.output, addresses.len() - 1)?, task.output.structure);
    let c = output.view_mut();
    match task.operation {
        Operation::Scale { beta } => scale(T::narrowed(beta), c, of_c),
        Operation::Solve { alpha, a } => solve(T::narrowed(alpha), (place(a, 0)?.view(), a.structure), c),
        Operation::Product { alpha, a, b, beta } => {
            let (left, right, scales) = (place(a, 0)?, place(b, 1)?, [alpha, beta].map(T::narrowed));
            let copy =
                b.view.overlaps(task.output.view).then(|| made_full((right.view(), Structure::FULL))).transpose()?;
            let (a, b) = ((left.view(), a.structure), (copy.as_ref().unwrap_or(&right).view(), b.structure));
            match task.output.view.is_transposed {
                true => multiply(product, scales, transposed(b), transposed(a), c.transposed(), of_c.transposed()),
                false => multiply(product, scales, a, b, c, of_c),
            }
        }
    }
}

fn transposed<T: Element>((matrix, structure): Factor<T>) -> Factor<T> {
    (matrix.transposed(), structure.transposed())
}

fn scale<T: Number>(beta: T, mut c: Target<T>, of_c: Structure) -> Result<()> {
    let (whole, rows, cols) = (c, c.rows(), c.cols());
    let (a, b) = (whole.view().submatrix(0..rows, 0..0)?, whole.view().submatrix(0..0, 0..cols)?);
    T::plain_product([T::ZERO, beta], &a, &b, &mut c, [Structure::FULL, Structure::FULL, of_c])
}

fn multiply<T: Number>(
    product: Product<T>,
    [alpha, beta]: [T; 2],
    a: Factor<T>,
    b: Factor<T>,
    mut c: Target<T>,
    of_c: Structure,
) -> Result<()> {
    if c.rows().max(c.cols()).max(a.0.cols()) <= TINY {
        return T::plain_product([alpha, beta], &a.0, &b.0, &mut c, [a.1, b.1, of_c]);
    }
    if of_c == Structure::FULL {
        product([alpha, beta], a, b, c)?;
        // Multiplying by a triangle's zeros spreads an infinity or NaN over the result. Only TRMM has a triangular
        // operand, and its beta is zero, so those elements can be recomputed.
        if a.1.is_triangular() || b.1.is_triangular() {
            T::recompute_nans(alpha, &a.0, &b.0, &mut c, [a.1, b.1])?;
        }
        return Ok(());
    }
    // Split a triangular C into two triangles and a rectangle. That wastes less work than computing the whole square,
    // as long as the parts still fill the device.
    if c.rows() > TINY.max(SIDE_PER_SM * c.device().sm_count()) {
        let (half, deep) = (c.rows().div_ceil(2).next_multiple_of(16), 0..a.0.cols());
        let [first, second] = [0..half, half..c.rows()];
        let [rows, cols] = if of_c.has_lower { [&second, &first] } else { [&first, &second] };
        for (rows, cols, of_c) in [(&first, &first, of_c), (rows, cols, Structure::FULL), (&second, &second, of_c)] {
            let (left, right) =
                (a.0.submatrix(rows.clone(), deep.clone())?, b.0.submatrix(deep.clone(), cols.clone())?);
            multiply(
                product,
                [alpha, beta],
                (left, a.1),
                (right, b.1),
                c.submatrix(rows.clone(), cols.clone())?,
                of_c,
            )?;
        }
        return Ok(());
    }
    let mut square = temporary(c.device(), [c.rows(), c.cols()], Order::ColMajor)?;
    product([alpha, T::ZERO], a, b, square.view_mut())?;
    T::merge(&square.view(), beta, &mut c, [Structure::FULL, of_c])
}

fn solve<T: Number>(alpha: T, (a, of_a): Factor<T>, mut b: Target<T>) -> Result<()> {
    if a.rows() <= TINY {
        return T::plain_solve(alpha, &a, of_a, &mut b);
    }
    if alpha != T::ONE {
        scale(alpha, if b.layout().order() == Order::RowMajor { b.transposed() } else { b }, Structure::FULL)?;
    }
    let conjugate = of_a.is_conjugated.then(|| made_full((a, of_a))).transpose()?;
    let triangle = if of_a.has_lower { Triangle::Lower } else { Triangle::Upper };
    let diagonal = if of_a.is_unit { Diagonal::Unit } else { Diagonal::NonUnit };
    trsm(triangle, diagonal, &conjugate.as_ref().map_or(a, Matrix::view), &mut b)
}

/// Allocates a matrix whose leading dimension is a multiple of 16 bytes.
fn temporary<T: Element>(device: &Device, [rows, cols]: [usize; 2], order: Order) -> Result<Matrix<Buffer<T>>> {
    let line = if order == Order::ColMajor { rows } else { cols };
    let layout = Layout::packed(rows, cols, order).with_ld(line.next_multiple_of(16 / size_of::<T>()));
    device.temporary_matrix(layout)
}

/// A full copy of the operand, with its structure and conjugation applied, in the same storage order.
fn made_full<T: Number>(factor @ (matrix, structure): Factor<T>) -> Result<Matrix<Buffer<T>>> {
    if matrix.layout().order() == Order::RowMajor {
        return made_full(transposed(factor)).map(Matrix::transposed);
    }
    let mut copy = temporary(matrix.device(), [matrix.rows(), matrix.cols()], Order::ColMajor)?;
    T::merge(&matrix, T::ZERO, &mut copy.view_mut(), [structure, Structure::FULL]).map(|()| copy)
}

fn in_own_type<T: Number>(math_mode: MathMode) -> Product<T> {
    match math_mode {
        MathMode::Emulated => {
            |scales, a, b, c| full_product(GemmOptions::default().with_emulation(Emulation::default()), scales, a, b, c)
        }
        _ => |scales, a, b, c| full_product(GemmOptions::default(), scales, a, b, c),
    }
}

fn full_product<T: Number>(
    options: GemmOptions,
    [alpha, beta]: [T; 2],
    a: Factor<T>,
    b: Factor<T>,
    mut c: Target<T>,
) -> Result<()> {
    let copy = |factor: Factor<T>| (factor.1 != Structure::FULL).then(|| made_full(factor)).transpose();
    let (new_a, new_b) = (copy(a)?, copy(b)?);
    gemm_with(
        options,
        alpha,
        &new_a.as_ref().map_or(a.0, Matrix::view),
        &new_b.as_ref().map_or(b.0, Matrix::view),
        beta,
        &mut c,
    )
}

/// Rounds `$factor` to a column-major matrix of `$To`. Callers pass K as the rows, as tensor cores need K contiguous.
macro_rules! narrowed {
    ($To:ty, $factor:expr) => {{
        let (matrix, structure) = $factor;
        let shape = [matrix.rows(), matrix.cols()];
        let mut copy = temporary::<$To>(matrix.device(), shape, Order::ColMajor)?;
        narrow::<$To>::on(matrix.device())?.enqueue(squares(shape), (&matrix, structure, &mut copy))?;
        copy
    }};
}

fn tf32_product([alpha, beta]: [f32; 2], a: Factor<f32>, b: Factor<f32>, mut c: Target<f32>) -> Result<()> {
    gemm(alpha, &narrowed!(tf32, transposed(a)).transposed(), &narrowed!(tf32, b), beta, &mut c)
}

/// The kernel's result is row-major and `c` is column-major, so this computes the transposed product.
fn f16_product([alpha, beta]: [f32; 2], a: Factor<f32>, b: Factor<f32>, c: Target<f32>) -> Result<()> {
    let (left, right) = (narrowed!(f16, b).transposed(), narrowed!(f16, transposed(a)));
    let launcher = multiply_halves::on(c.device())?;
    let pipeline = Pipeline::new(&launcher, &left, &right)?;
    launcher.enqueue(pipeline.grid(), (&pipeline, alpha, beta, &mut c.transposed()))
}
