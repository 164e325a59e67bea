//! Launches the passes of one emulated product, and says what they cost.

use crate::kernels::emulated::decide::*;
use crate::kernels::emulated::moduli::{max_count, planes};
use crate::kernels::emulated::residues::*;
use crate::kernels::emulated::survey::{LINES, WORDS, survey_lines};
use crate::view::{View, ViewMut};
use dx::prelude::*;
use dx::{CostModel, Error, Hardware, Problem};

/// `native(scales, operands, c, flag)` enqueues a native product, which the device skips if the flag is not zero.
pub type Native<'a, T, Sum, Out> =
    &'a dyn Fn([Sum; 2], [View<T>; 2], ViewMut<Out>, Option<&Buffer<u32>>) -> Result<(), Error>;

/// The type of [`in_pieces`].
pub type InPieces<T, Sum, Out> =
    fn(([usize; 3], u32), [Sum; 2], [View<T>; 2], ViewMut<Out>, Native<T, Sum, Out>) -> Result<(), Error>;

/// An input type, with its sum and output types. `IN_PIECES` is `None` if it cannot be emulated.
pub trait Emulated<Sum, Out>: Sized {
    const IN_PIECES: Option<InPieces<Self, Sum, Out>> = None;
}

impl Emulated<f32, f16> for f16 {}
impl Emulated<f32, bf16> for bf16 {}
impl Emulated<f32, bf16> for e4m3 {}
impl Emulated<i32, i32> for i8 {}
impl Emulated<f32, f32> for tf32 {}

/// Enqueues the passes for one piece, and returns a device buffer with the number of moduli that they chose. If that
/// number is zero, or if the call fails, C is unchanged.
type Enqueue<T> = fn(u32, [T; 2], [View<T>; 2], ViewMut<T>) -> Result<Buffer<u32>, Error>;

/// Enqueues `c = alpha a b + beta c` for a row-major C, in pieces of `m` x `n` x `k`, accurate to `bits` mantissa bits.
fn in_pieces<T: Element>(
    (enqueue, native): (Enqueue<T>, Native<T, T, T>),
    ([m, n, k], bits): ([usize; 3], u32),
    [alpha, beta]: [T; 2],
    [a, b]: [View<T>; 2],
    c: ViewMut<T>,
) -> Result<(), Error> {
    let parts = |len: usize, step: usize| (0..len).step_by(step).map(move |start| start..len.min(start + step));
    // A failed allocation waits for the device, so after the first one all remaining pieces are native.
    let mut has_room = true;
    for (rows, cols) in parts(c.rows(), m).flat_map(|rows| parts(c.cols(), n).map(move |cols| (rows.clone(), cols))) {
        for depth in parts(a.cols(), k) {
            let scales = [alpha, if depth.start == 0 { beta } else { convert(1) }];
            let operands = [a.submatrix(rows.clone(), depth.clone())?, b.submatrix(depth, cols.clone())?];
            let c = c.submatrix(rows.clone(), cols.clone())?;
            let count = match has_room.then(|| enqueue(bits, scales, operands, c)) {
                Some(Err(Error::OutOfMemory { .. })) => None,
                count => count.transpose()?,
            };
            has_room = count.is_some();
            native(scales, operands, c, count.as_ref())?;
        }
    }
    Ok(())
}

/// M, N and K, rounded up to the padded size of the residue matrices.
fn padded([m, n, k]: [usize; 3]) -> [usize; 3] {
    [(m, LINES), (n, LINES), (k, SPAN)].map(|(side, unit)| side.checked_next_multiple_of(unit).unwrap_or(usize::MAX))
}

fn demand<T: Element>(k: usize, bits: u32) -> Demand {
    // For a short K, the tolerance shrinks so that it stays below the error bound of a native sum.
    let tolerance = (k as f32 / 4.0).min(8.0) * 2.0_f32.powi(1 - bits as i32);
    Demand {
        terms: (k * (1 + usize::from(T::TYPE.complex))) as u32,
        max_count: max_count::<T>() as u32,
        tolerance,
        units: 2.0_f32.powi(bits as i32),
    }
}

/// The bytes that a product of this size allocates.
pub fn workspace<T: Element>(size: [usize; 3]) -> usize {
    let [m, n, k] = padded(size).map(|side| side as f64);
    ((max_count::<T>() * planes::<T>()) as f64 * (m * k + n * k + m * n) + 4.0 * ((WORDS + 1) as f64 * (m + n) + 1.0))
        as usize
}

/// The number of moduli that normally distributed elements need, or zero if even the maximum is too few.
pub fn usual_count<T: Element>(k: usize, bits: u32) -> usize {
    let demand = demand::<T>(k, bits);
    let root = (demand.terms as f32).sqrt();
    demand.count([Spread { mean: 1.6, norm: 2.0 * root }; 2], root / 4.0, demand.terms) as usize
}

pub fn seconds<T: Element>(size @ [m, n, k]: [usize; 3], count: usize, hardware: &Hardware) -> f64 {
    let (matrices, [rows, cols, depth]) = (count * planes::<T>(), padded(size));
    let products =
        CostModel::of::<Bytes>().estimate(&Problem::new(rows, cols, depth).with_matrices(matrices), hardware);
    // The cost model's copy both reads and writes its bytes, so halve the traffic.
    let pass = |elements: usize, bytes: usize| CostModel::seconds_to_copy(elements.saturating_mul(bytes) / 2, hardware);
    let both_ways = size_of::<T>() + matrices;
    let passes =
        [((m + n) * k, size_of::<T>()), (m + n, 4 * WORDS), (m * k, both_ways), (n * k, both_ways), (m * n, both_ways)];
    products.seconds + passes.into_iter().map(|(elements, bytes)| pass(elements, bytes)).sum::<f64>()
}

/// Allocates `len` matrices of `rows` x `cols` bytes, as 32-bit words.
fn words(device: &Device, [len, rows, cols]: [usize; 3]) -> Result<Batch<Buffer<u32>>, Error> {
    Batch::new(device.temporary(len * rows * cols / RUN)?, Layout::row_major(rows, cols / RUN), len)
}

/// The same memory as bytes.
///
/// # Safety
/// `words` must outlive the result, and both must be used in one stream.
unsafe fn as_bytes<T: Element>(words: &Batch<Buffer<u32>>) -> Result<Batch<Buffer<T>>, Error> {
    let (memory, layout) = (words.memory(), words.layout());
    // SAFETY: the length is that of `words`, which the caller keeps alive and uses in the same stream.
    let bytes =
        unsafe { Buffer::from_raw_parts(memory.device(), memory.raw_address(), 4 * memory.len() / size_of::<T>()) };
    Batch::new(bytes, Layout::row_major(layout.rows(), RUN * layout.cols()), words.len())
}

macro_rules! emulated {
    ($($feature:literal $T:ty;)*) => {$(
        #[cfg(feature = $feature)]
        const _: () = {
            impl Emulated<$T, $T> for $T {
                const IN_PIECES: Option<InPieces<$T, $T, $T>> =
                    Some(|plan, scales, operands, c, native| in_pieces((enqueue, native), plan, scales, operands, c));
            }

            #[inline(never)]
            fn enqueue(bits: u32, scales: [$T; 2], [a, b]: [View<$T>; 2], mut c: ViewMut<$T>) -> Result<Buffer<u32>, Error> {
                let (device, b) = (&c.device().clone(), b.transposed());
                let ([m, n, k], len) = (padded([a.rows(), b.rows(), a.cols()]), max_count::<$T>() * planes::<$T>());
                let (mut of_a, mut of_b) = (words(device, [len, m, k])?, words(device, [len, n, k])?);
                let products = words(device, [len, m, n])?;
                let mut surveys = device.temporary_matrix(Layout::col_major(m + n, WORDS))?;
                let (mut count, mut shifts) = (device.temporary(1)?, device.temporary(m + n)?);

                let by_rows = [a, b].map(|lines| lines.layout().order() == Order::RowMajor);
                survey_lines::<$T>::on(device)?.enqueue((m + n) / LINES, (&a, &b, by_rows, &mut surveys))?;
                decide::on(device)?.enqueue(1, (demand::<$T>(a.cols(), bits), &surveys, m, &mut count, &mut shifts))?;
                for (lines, first_line, residues) in [(a, 0, &mut of_a), (b, m, &mut of_b)] {
                    let blocks = residues.layout().cosize() * RUN / (LINES * SPAN);
                    split::<$T>::on(device)?.enqueue(blocks, (&count, &lines, &shifts, first_line, residues))?;
                }
                // SAFETY: the words live to the end of this function, which uses one stream.
                let (left, right, mut bytes) = unsafe { (as_bytes(&of_a)?, as_bytes(&of_b)?.transposed(), as_bytes(&products)?) };
                let launcher = multiply_residues::on(device)?;
                let pipeline = Pipeline::<i8, i8>::new(&launcher, &left, &right)?;
                launcher.enqueue(pipeline.grid(), (&pipeline, &count, planes::<$T>() as u32, &mut bytes))?;
                let blocks = c.rows() * c.cols().div_ceil(THREADS * RUN);
                join::<$T>::on(device)?.enqueue(blocks, (&count, &products, &shifts, m, scales, &mut c))?;
                Ok(count)
            }
        };
    )*};
}

emulated! {
    "f32" f32;
    "f64" f64;
    "complex" Complex<f32>;
    "complex" Complex<f64>;
}
