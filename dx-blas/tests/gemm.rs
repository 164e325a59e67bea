//! `gemm` against float64, on the device that `DX_DEVICE` names.

use anyhow::Result;
use dx::Order::{ColMajor, RowMajor};
use dx::prelude::*;
use dx::{Matrices, MatricesMut};
use dx_blas::{Accumulation, GemmOptions, Input, gemm, gemm_with};
use dx_support::{Number, check, narrow, poisoned, product, random, upload, widen};
use half::slice::HalfFloatSliceExt;

/// The leading dimensions are `gap` more than a multiple of 16.
fn compare<T: Input>(
    device: &Device,
    [m, n, k]: [usize; 3],
    orders: [Order; 3],
    gap: usize,
    tolerance: f64,
) -> Result<()> {
    let layout =
        |rows: usize, cols: usize, order| Layout::strided(rows, cols, order, rows.max(cols).next_multiple_of(16) + gap);
    let (a, b, old) = (random::<T>(m, k, 1), random::<T>(k, n, 2), random::<T::Output>(m, n, 3));
    let (on_a, on_b) =
        (upload::<T>(device, &a, layout(m, k, orders[0])?)?, upload::<T>(device, &b, layout(k, n, orders[1])?)?);
    let (name, of_c) = (format!("{} {m} x {n} x {k} {orders:?} {gap} on {device}", T::TYPE), layout(m, n, orders[2])?);
    if (m + gap).is_multiple_of(2) {
        let mut c = poisoned(device, of_c)?;
        gemm(convert(1), &on_a, &on_b, convert(0), &mut c)?;
        return check(&name, &c, &product(&a, &b), tolerance);
    }
    let ([alpha, beta], mut c) =
        ([Number::new(-2.0, 0.5), Number::new(3.0, -1.0)].map(narrow::<T::Sum>), upload(device, &old, of_c)?);
    gemm(alpha, &on_a, &on_b, beta, &mut c)?;
    check(&name, &c, &(product(&a, &b) * widen(alpha) + old * widen(beta)), tolerance)
}

fn every_form<T: Input>(tolerance: f64) -> Result<()> {
    let device = Device::best()?;
    let orders = |bits: usize| [1, 2, 4].map(|bit| if bits & bit == 0 { RowMajor } else { ColMajor });
    for bits in 0..4 {
        compare::<T>(&device, [33 + bits, 17, 21], orders(bits + 4 * (bits % 2)), bits / 2, tolerance)?;
    }
    for size in [[0, 5, 7], [5, 0, 7], [4, 7, 0], [5, 7, 0], [1, 1, 1]] {
        compare::<T>(&device, size, orders(2), 0, tolerance)?;
    }
    compare::<T>(&device, [130, 127, 129], orders(1), 1, tolerance)?;
    compare::<T>(&device.with_sm(86)?, [131, 60, 50], orders(6), 0, tolerance)
}

/// Starts each of `$kernels`, whatever the cost model would choose, on a product with edges in M, N and K.
macro_rules! every_kernel {
    ($T:ty, $kernels:expr, $tolerance:expr) => {{
        let device = Device::best()?;
        for (shape, start) in $kernels.iter().filter(|(shape, _)| shape.sm == 80 || device.sm() == 90) {
            let ([m, n, k], [of_a, of_b, of_c]) = (shape.model.tile(), shape.orders);
            let [m, n, k] =
                if device.is_gpu() { [9 * m + 16, 5 * n + 16, 9 * k + 16] } else { [m + 16, n / 16 * 8 + 8, k + 16] };
            let (a, b) = (random::<$T>(m, k, 1), random::<$T>(k, n, 2));
            let (on_a, on_b) = (
                upload::<$T>(&device, &a, Layout::packed(m, k, of_a))?,
                upload(&device, &b, Layout::packed(k, n, of_b))?,
            );
            let mut c = poisoned(&device, Layout::packed(m, n, of_c))?;
            start([convert(1), convert(0)], &on_a.as_batch(), &on_b.as_batch(), &mut c.as_batch_mut(), None)?;
            let name = format!("tile {:?} {:?} of sm_{}", shape.model.tile(), shape.orders, shape.sm);
            check(&name, &c, &product(&a, &b), if shape.is_fast { 1e-2 } else { $tolerance })?;
        }
        Ok(())
    }};
}

/// Sizes at which a GPU uses clusters and shares tiles.
fn large<T: Input>(tolerance: f64) -> Result<()> {
    let device = Device::gpu(0)?;
    for (index, size) in [[2001, 1999, 203], [1530, 1540, 420], [250, 8000, 330], [9001, 30, 260], [300, 200, 9001]]
        .into_iter()
        .enumerate()
    {
        for bits in if size_of::<T>() == 2 { 0..4 } else { index..index + 1 } {
            compare::<T>(
                &device,
                size,
                [1, 2, 4].map(|bit| if bits & bit == 0 { RowMajor } else { ColMajor }),
                index % 2,
                tolerance,
            )?;
        }
    }
    compare::<T>(&device.with_sm(80)?, [1111, 2222, 333], [RowMajor, ColMajor, RowMajor], 0, tolerance)
}

macro_rules! types {
    ($($name:ident $T:ty, $tolerance:literal;)*) => {$(
        mod $name {
            use super::*;

            #[test]
            fn any_size_order_and_stride() -> Result<()> {
                every_form::<$T>($tolerance)
            }

            #[test]
            fn every_kernel() -> Result<()> {
                every_kernel!($T, <$T>::KERNELS, $tolerance)
            }

            #[test]
            #[ignore = "needs a GPU"]
            fn large_and_ragged() -> Result<()> {
                large::<$T>($tolerance)
            }
        }
    )*};
}

types! {
    halves f16, 5e-4;
    brain_floats bf16, 4e-3;
    fp8 e4m3, 4e-3;
    bytes i8, 0.0;
    tensor_floats tf32, 2e-5;
    singles f32, 3e-6;
    doubles f64, 1e-14;
    complex_singles Complex<f32>, 3e-6;
    complex_doubles Complex<f64>, 1e-14;
}

#[test]
fn halves_have_kernels_for_a_c_of_f32() -> Result<()> {
    fn exact<T: dx_blas::Half>() -> Result<()> {
        let (device, [m, n, k]) = (Device::best()?, [37, 70, 45]);
        let (a, b, old) = (random::<T>(m, k, 1), random::<T>(k, n, 2), random::<f32>(m, n, 3));
        let (on_a, on_b) =
            (upload::<T>(&device, &a, Layout::col_major(m, k))?, upload(&device, &b, Layout::row_major(k, n))?);
        for order in [RowMajor, ColMajor] {
            let mut c = upload(&device, &old, Layout::packed(m, n, order))?;
            dx_blas::gemm_to_f32(2.0, &on_a, &on_b, -1.0, &mut c)?;
            check("2 A B - C", &c, &(product(&a, &b) * 2.0 - &old), 2e-6)?;
        }
        every_kernel!(T, T::KERNELS_TO_F32, 1e-5)
    }
    exact::<f16>().and(exact::<bf16>())
}

#[test]
fn a_matrix_behind_a_pointer_is_a_matrix() -> Result<()> {
    let (device, layout, a) = (Device::best()?, Layout::row_major(3, 3), random::<f64>(3, 3, 1));
    let (shared, mut boxed) =
        (std::sync::Arc::new(upload::<f64>(&device, &a, layout)?), Box::new(poisoned(&device, layout)?));
    gemm(1.0, &shared, &&*shared, 0.0, &mut boxed)?;
    check("A A", &*boxed, &product(&a, &a), 1e-14)
}

#[test]
fn fast_accumulation_is_asked_for_and_less_exact() -> Result<()> {
    let device = Device::best()?;
    // Only the largest tile has fast sums, so the product must suit that.
    let [m, n, k] = if device.is_gpu() { [2048, 2048, 512] } else { [512, 512, 1024] };
    let (a, b) = (random::<e4m3>(m, k, 1), random::<e4m3>(k, n, 2));
    let (on_a, on_b) =
        (upload::<e4m3>(&device, &a, Layout::row_major(m, k))?, upload(&device, &b, Layout::col_major(k, n))?);
    let [full, fast] = [Accumulation::Full, Accumulation::Fast].map(|accumulation| -> Result<_> {
        let mut c = poisoned(&device, Layout::row_major(m, n))?;
        gemm_with(GemmOptions::default().with_accumulation(accumulation), 1.0, &on_a, &on_b, 0.0, &mut c)?;
        Ok(dx_support::relative_error(&dx_support::download(&c)?, &product(&a, &b)))
    });
    let (full, fast) = (full?, fast?);
    assert!(full < fast && fast < 1e-2, "{full} {fast}");
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn a_thousand_launches_give_the_same_bits() -> Result<()> {
    let device = Device::gpu(0)?;
    // In both, blocks share the K of tiles; the second also has clusters.
    for [m, n, k] in [[200, 300, 16000], [2500, 2560, 2560]] {
        let a = upload::<bf16>(&device, &random::<bf16>(m, k, 1), Layout::row_major(m, k))?;
        let b = upload(&device, &random::<bf16>(k, n, 2), Layout::col_major(k, n))?;
        let (mut first, mut c) = (None, Matrix::new(device.zeros::<bf16>(m * n)?, Layout::row_major(m, n))?);
        let mut earlier = Matrix::new(device.zeros(m * n)?, c.layout())?;
        let mut values = vec![bf16::ZERO; m * n];
        for _ in 0..1000 {
            // Other partial sums lie in the scratch memory, and the two kernels overlap.
            gemm(
                1.0,
                &b.view().transposed(),
                &a.view().transposed(),
                0.0,
                &mut Matrix::new(earlier.memory_mut(), Layout::row_major(n, m))?,
            )?;
            gemm(1.0, &a, &b, 0.0, &mut c)?;
            // Slices of integers are compared by `memcmp`, which is fast in an unoptimised build too.
            c.memory().read(0, &mut values)?;
            assert!(first.get_or_insert_with(|| values.clone())[..].reinterpret_cast() == values.reinterpret_cast());
        }
    }
    Ok(())
}

#[test]
fn each_product_sees_the_result_of_the_one_before() -> Result<()> {
    let (device, layout) = (Device::best()?, Layout::row_major(72, 72));
    let shift = dx_support::Reference::from_shape_fn((72, 72), |(row, col)| f64::from((row + 1) % 72 == col).into());
    let (mut expected, on_shift) = (random::<f16>(72, 72, 1), upload::<f16>(&device, &shift, layout)?);
    let (mut x, mut y) = (upload::<f16>(&device, &expected, layout)?, poisoned(&device, layout)?);
    for _ in 0..if device.is_gpu() { 200 } else { 3 } {
        gemm(1.0, &x, &on_shift, 0.0, &mut y)?;
        (x, y, expected) = (y, x, product(&expected, &shift));
    }
    check("the last", &x, &expected, 0.0)
}

#[test]
fn wrong_input_is_refused_with_its_values() -> Result<()> {
    let device = Device::best()?;
    let matrix = |rows, cols| poisoned::<f32>(&device, Layout::row_major(rows, cols));
    let refusal = |result: Result<(), dx::Error>| result.unwrap_err().to_string();
    let said = refusal(gemm(1.0, &matrix(2, 3)?, &matrix(3, 4)?, 0.0, &mut matrix(2, 5)?));
    assert_eq!(said, "A is 2 x 3 and B is 3 x 4, which do not make a C of 2 x 5");
    let said = refusal(gemm(1.0, &matrix(2, 3)?, &matrix(4, 3)?, 0.0, &mut matrix(2, 3)?));
    assert_eq!(said, "A is 2 x 3 and B is 4 x 3, but B needs as many rows as A has columns");

    let mut scattered = Matrix::new(device.zeros(64)?, Layout::new(Axis::new(2, 16), Axis::new(4, 2)))?;
    assert!(
        refusal(gemm(1.0, &matrix(2, 3)?, &matrix(3, 4)?, 0.0, &mut scattered)).contains("its strides are [16, 2]")
    );

    let mut old = poisoned::<f32>(&device.with_sm(75)?, Layout::row_major(2, 4))?;
    assert!(refusal(gemm(1.0, &matrix(2, 3)?, &matrix(3, 4)?, 0.0, &mut old)).contains("sm_75"));

    let endless = Matrix::new(device.zeros::<f32>(1)?, Layout::new(Axis::new(1, 0), Axis::new(usize::MAX, 0)))?;
    assert!(refusal(gemm(1.0, &endless, &endless.view().transposed(), 0.0, &mut matrix(1, 1)?)).contains("steps of K"));

    let mut swapped = matrix(2, 4)?;
    *swapped.memory_mut() = device.zeros(3)?;
    assert!(
        refusal(gemm(1.0, &matrix(2, 3)?, &matrix(3, 4)?, 0.0, &mut swapped))
            .contains("it has 3 elements, but 8 are needed")
    );
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn a_graph_replays_a_product_that_repacks_its_operands() -> Result<()> {
    use cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};

    let stream = cudarc::driver::CudaContext::new(0)?.new_stream()?;
    let (device, (m, n, k)) = (Device::gpu(0)?.with_stream(stream.clone())?, (201, 199, 203));
    let (a, b) = (random::<f32>(m, k, 1), random::<f32>(k, n, 2));
    let expected = product(&a, &b) * 3.0;
    let (a, b) = (
        upload::<f32>(&device, &a, Layout::fractal(m, k, Fractals::zZ))?,
        upload(&device, &b, Layout::col_major(k, n))?,
    );
    let mut c = Matrix::new(device.zeros(m * n)?, Layout::row_major(m, n))?;
    stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
    dx_blas::gemm(1.0, &a, &b, 1.0, &mut c)?;
    let graph = stream.end_capture(CUgraphInstantiate_flags(0))?.expect("a graph");
    (0..3).try_for_each(|_| graph.launch())?;
    dx_support::check("3 A B", &c, &expected, 1e-6)
}

#[test]
fn with_no_product_to_add_c_is_only_scaled() -> Result<()> {
    fn scales<T: Input>(of_a: Layout, alpha: f32) -> Result<()> {
        let (device, old) = (Device::best()?, random::<T::Output>(33, 17, 1));
        let (a, b) = (poisoned::<T>(&device, of_a)?, poisoned::<T>(&device, Layout::row_major(of_a.cols(), 17))?);
        for (beta, order) in [(0, RowMajor), (1, RowMajor), (-2, ColMajor)] {
            let layout = Layout::packed(33, 17, order);
            let mut c = if beta == 0 { poisoned(&device, layout)? } else { upload(&device, &old, layout)? };
            gemm(convert(alpha), &a, &b, convert(beta), &mut c)?;
            check(&format!("{} with beta = {beta}", T::TYPE), &c, &(&old * f64::from(beta)), 0.0)?;
        }
        Ok(())
    }
    scales::<f16>(Layout::row_major(33, 40), 0.0)?;
    scales::<f32>(Layout::fractal(33, 40, Fractals::zZ), -0.0)?;
    scales::<Complex<f64>>(Layout::col_major(33, 40), 0.0)?;
    scales::<f32>(Layout::row_major(33, 0), f32::INFINITY)
}

#[test]
fn a_single_row_or_column_of_c_may_have_any_stride() -> Result<()> {
    let device = Device::best()?;
    for ([m, n], strides) in [([5, 1], [4, 1]), ([1, 5], [1, 4]), ([5, 1], [4, 7]), ([5, 1], [1, 1])] {
        let (a, b) = (random::<f32>(m, 3, 1), random::<f32>(3, n, 2));
        let mut c = poisoned(&device, Layout::new(dx::Axis::new(m, strides[0]), dx::Axis::new(n, strides[1])))?;
        let (on_a, on_b) =
            (upload(&device, &a, Layout::row_major(m, 3))?, upload(&device, &b, Layout::row_major(3, n))?);
        gemm::<f32>(1.0, &on_a, &on_b, 0.0, &mut c)?;
        check("c", &c, &product(&a, &b), 1e-6)?;
    }
    Ok(())
}
