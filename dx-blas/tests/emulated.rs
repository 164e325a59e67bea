//! Emulated products, element by element against exact arithmetic.

use anyhow::Result;
use dx::Order::{ColMajor, RowMajor};
use dx::prelude::*;
use dx_blas::{Emulation, EmulationPlan, GemmOptions, Input, gemm_with};
use dx_support::{Number, Reference, download, download_batch, poisoned, random, rounded, upload, upload_batch};
use fastrand::Rng;
use num_bigint::BigInt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

trait Float: Input<Sum = Self, Output = Self> {
    const BITS: u32 = if size_of::<Self::Real>() == 4 { 24 } else { 53 };
    /// How far rows and columns are scaled, as an exponent.
    const REACH: i32 = if size_of::<Self::Real>() == 4 { 40 } else { 300 };
    const LEAST: f64 = if size_of::<Self::Real>() == 4 { f32::from_bits(1) as f64 } else { f64::from_bits(1) };
}

impl<T: Input<Sum = T, Output = T>> Float for T {}

/// Emulation needs wgmma.
fn device() -> Result<Device> {
    Ok(Some(Device::best()?).filter(|device| device.sm() == 90).unwrap_or_else(Device::cpu))
}

fn eager() -> Emulation {
    Emulation::default().eager()
}

/// With A and B in the orders that the size selects, and a poisoned C.
fn multiply<T: Float>(emulation: Option<Emulation>, a: &Reference, b: &Reference) -> Result<Reference> {
    let (device, [m, n, k]) = (device()?, [a.nrows(), b.ncols(), a.ncols()]);
    let order = |side: usize| if side.is_multiple_of(2) { RowMajor } else { ColMajor };
    let (a, b) =
        (upload::<T>(&device, a, Layout::packed(m, k, order(m)))?, upload(&device, b, Layout::packed(k, n, order(n)))?);
    let (options, mut c) = (GemmOptions::default(), poisoned(&device, Layout::packed(m, n, order(k)))?);
    gemm_with(
        emulation.map_or(options, |emulation| options.with_emulation(emulation)),
        convert(1),
        &a,
        &b,
        convert(0),
        &mut c,
    )?;
    Ok(download(&c)?)
}

/// As an integer and an exponent.
fn exact(value: f64) -> (BigInt, usize) {
    let (field, fraction) = ((value.to_bits() >> 52 & 0x7ff) as usize, (value.to_bits() << 12 >> 12) as i64);
    (BigInt::from(value.signum() as i64 * (fraction | i64::from(field > 0) << 52)), field.max(1))
}

fn exact_product(x: f64, y: f64) -> BigInt {
    let ((x, of_x), (y, of_y)) = (exact(x), exact(y));
    (x * y) << (of_x + of_y)
}

/// The largest error of any part of any element, in units of `2^(1 - bits) |A| |B|`. Underflow does not count.
fn worst_error<T: Float>(found: &Reference, a: &Reference, b: &Reference, bits: u32) -> f64 {
    let error = |(row, col), part: usize| {
        let (found, mut sum, mut magnitudes): (Number, _, _) = (found[(row, col)], BigInt::ZERO, BigInt::ZERO);
        for (x, y) in a.row(row).iter().zip(b.column(col)) {
            for (x, y) in [[(x.re, y.re), (-x.im, y.im)], [(x.re, y.im), (x.im, y.re)]][part] {
                sum += exact_product(x, y);
                magnitudes += exact_product(x.abs(), y.abs());
            }
        }
        assert!(found.is_finite(), "({row}, {col}) is {found}");
        let error = BigInt::from((sum - exact_product([found.re, found.im][part], 1.0)).into_parts().1);
        let beyond_underflow = (error - exact_product(T::LEAST, a.ncols() as f64)).max(BigInt::ZERO);
        u64::try_from((beyond_underflow << (bits + 19)) / magnitudes.max(1.into()))
            .map_or(f64::INFINITY, |error| error as f64 / f64::from(1 << 20))
    };
    found.indexed_iter().flat_map(|(at, _)| [error(at, 0), error(at, 1)]).fold(0.0, f64::max)
}

/// Whether it was emulated, which shows in its bits. Then it must keep its bound, and otherwise be the native product.
fn is_emulated<T: Float>(emulation: Emulation, a: &Reference, b: &Reference) -> Result<bool> {
    let (a, b) = (rounded::<T>(a), rounded::<T>(b));
    let (found, native) = (multiply::<T>(Some(emulation), &a, &b)?, multiply::<T>(None, &a, &b)?);
    let [error, of_native] = [&found, &native].map(|c| worst_error::<T>(c, &a, &b, T::BITS));
    println!("{} {:?} x {:?}: off by {error:.2} eps, and natively by {of_native:.2}", T::TYPE, a.dim(), b.dim());
    assert!(error <= of_native.max(0.5), "it is less accurate than the native product");
    assert!(found == native || error <= 8.5);
    Ok(found != native)
}

/// Entries of the form `(uniform - 0.5) exp(phi normal)`.
fn spread(rows: usize, cols: usize, phi: f64, seed: u64) -> Reference {
    let rng = &mut Rng::with_seed(seed).fork();
    let mut draw = || {
        let normal = (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (std::f64::consts::TAU * rng.f64()).cos();
        (rng.f64() - 0.5) * (phi * normal).exp()
    };
    Reference::from_shape_simple_fn((rows, cols), || Number::new(draw(), draw()))
}

fn spread_exponents<T: Float>() -> Result<()> {
    for (phi, [m, n, k]) in [(0, [18, 5, 131]), (1, [7, 20, 100]), (2, [4, 4, 101]), (3, [3, 5, 60]), (4, [6, 6, 90])] {
        let emulated = is_emulated::<T>(eager(), &spread(m, k, phi.into(), 1), &spread(k, n, phi.into(), 2))?;
        assert!(if phi <= 1 { emulated } else { phi < 4 || !emulated }, "for phi = {phi}");
    }
    Ok(())
}

fn scaled_lines<T: Float>() -> Result<()> {
    let power = |line: usize| 2.0_f64.powi(T::REACH * (line as i32 % 3 - 1));
    let (mut a, mut b) = (spread(7, 90, 0.5, 1), spread(90, 6, 0.5, 2));
    a.indexed_iter_mut().for_each(|((row, _), value)| *value *= if row == 6 { 0.0 } else { power(row) });
    b.indexed_iter_mut().for_each(|((_, col), value)| *value *= power(col));
    assert!(is_emulated::<T>(eager(), &a, &b)?);

    // Along K the powers cancel, so the smallest elements of each line matter as much as the largest.
    a.indexed_iter_mut().for_each(|((row, k), value)| *value *= power(k) / power(row));
    b.indexed_iter_mut().for_each(|((k, col), value)| *value /= power(k) * power(col));
    assert!(!is_emulated::<T>(eager(), &a, &b)?);
    Ok(())
}

fn small_entries<T: Float>() -> Result<()> {
    // The large entries of one triangle meet only zeros, and the small ones decide.
    let (mut a, mut b) = (spread(12, 12, 0.0, 1), spread(12, 12, 0.0, 2));
    a.indexed_iter_mut()
        .for_each(|((row, k), value)| *value *= if k < row { 0.0 } else { 2.0_f64.powi(7 * (k as i32 - 11)) });
    b.indexed_iter_mut().for_each(|((k, col), value)| *value *= f64::from(k <= col));
    assert!(!is_emulated::<T>(eager(), &a, &b)?);

    let (mut a, b) = (spread(5, 80, 0.0, 3), spread(80, 4, 0.0, 4));
    a.iter_mut().step_by(3).for_each(|value| *value = Number::ZERO);
    assert!(is_emulated::<T>(eager(), &a, &b)?, "some zeros do no harm");
    // In f32, subnormal numbers count as a wide spread of exponents, and in f64 as zeros.
    a.iter_mut().step_by(3).for_each(|value| *value = Number::new(3.0, 5.0) * T::LEAST);
    assert_eq!(is_emulated::<T>(eager(), &a, &b)?, T::BITS == 53);
    let (tiny, huge) = (T::LEAST * 2.0_f64.powi(T::BITS as i32 + 12), 2.0_f64.powi(3 * T::REACH));
    assert!(is_emulated::<T>(eager(), &(spread(4, 80, 0.0, 5) * tiny), &(&b * huge))?);
    is_emulated::<T>(eager(), &(spread(4, 80, 0.0, 5) * (T::LEAST * 1e4)), &(&b * huge))?;
    is_emulated::<T>(eager(), &(spread(4, 80, 0.0, 5) * tiny), &(&b * 1e-6)).map(drop)
}

fn not_finite<T: Float>() -> Result<()> {
    for (odd, is_in_a) in [(f64::INFINITY, true), (f64::NAN, false)] {
        let (mut a, mut b) = (spread(4, 40, 0.0, 1), spread(40, 6, 0.0, 2));
        (if is_in_a { &mut a[(2, 39)] } else { &mut b[(0, 5)] }).re = odd;
        let [found, native] = [multiply::<T>(Some(eager()), &a, &b)?, multiply::<T>(None, &a, &b)?];
        assert_eq!(format!("{found:?}"), format!("{native:?}"));
        assert!(!found[(2, 5)].is_finite() && found[(0, 0)].is_finite());
    }
    Ok(())
}

fn short_sums_and_equal_signs<T: Float>() -> Result<()> {
    for k in [1, 2, 9] {
        is_emulated::<T>(eager(), &spread(6, k, 0.5, 1), &spread(k, 5, 0.5, 2))?;
    }
    // Equal lines reach the bound of Cauchy and Schwarz.
    let a = Reference::from_shape_fn((16, 100), |(row, _)| Number::new(1.0 + row as f64 / 15.3, 0.7));
    assert!(is_emulated::<T>(eager(), &a, &a.t().mapv(|value| -value.conj()))?);
    Ok(())
}

/// All terms cancel except for the last bits of the positive ones. Runs of them have one sign, so a native sum grows
/// and loses those bits.
fn last_bits_survive<T: Float>(k: usize) -> Result<()> {
    let last_bit = 2.0_f64.powi(1 - T::BITS as i32);
    let a = Reference::from_shape_fn((2, k), |(_, col)| if col % 128 < 64 { 1.0 } else { -1.0 }.into());
    let b = Reference::from_shape_fn((k, 2), |(row, _)| if row % 128 < 64 { 1.0 + last_bit } else { 1.0 }.into());
    assert_eq!(multiply::<T>(Some(eager()), &a, &b)?, Reference::from_elem((2, 2), (last_bit * (k / 2) as f64).into()));
    Ok(())
}

#[test]
fn the_largest_elements_keep_all_their_bits() -> Result<()> {
    last_bits_survive::<f32>(512).and(last_bits_survive::<f64>(256))
}

#[test]
fn alpha_and_beta_may_be_complex() -> Result<()> {
    type T = Complex<f32>;
    let (device, [alpha, beta]) = (device()?, [Number::new(-2.0, 0.5), Number::new(3.0, -1.0)]);
    let (a, b, old) = (random::<T>(5, 70, 1), random::<T>(70, 6, 2), random::<T>(5, 6, 3));
    let by_rows = |values: &Reference| upload::<T>(&device, values, Layout::row_major(values.nrows(), values.ncols()));
    let (options, mut c) = (GemmOptions::default().with_emulation(eager()), by_rows(&old)?);
    gemm_with::<T>(options, convert(alpha), &by_rows(&a)?, &by_rows(&b)?, convert(beta), &mut c)?;
    dx_support::check("c", &c, &(a.dot(&b) * alpha + old * beta), 1e-7)
}

#[test]
fn with_no_room_it_is_native_and_an_overlapping_c_is_refused() -> Result<()> {
    /// It has no room for the words of residues, and counts those refusals.
    struct Tight(AtomicUsize);

    // SAFETY: each allocation is a buffer of its own on the CPU executor.
    unsafe impl dx::Allocator for Tight {
        fn allocate(&self, element: dx::ElementType, shape: &[usize]) -> Result<Option<(u64, dx::Owner)>, dx::Error> {
            let len: usize = shape.iter().product();
            if element == u32::TYPE && len == 10 * 128 * 128 / 4 {
                self.0.fetch_add(1, Ordering::Relaxed);
                return Ok(None);
            }
            let buffer = Device::cpu().zeros::<u8>(len * element.size())?;
            Ok(Some((buffer.raw_address(), Box::new(buffer))))
        }
    }
    let tight = Arc::new(Tight(AtomicUsize::new(0)));
    let (device, a, b) =
        (Device::cpu().with_allocator(tight.clone()), random::<f32>(256, 100, 1), random::<f32>(100, 3, 2));
    let (on_a, on_b) =
        (upload::<f32>(&device, &a, Layout::row_major(256, 100))?, upload(&device, &b, Layout::col_major(100, 3))?);
    let options = GemmOptions::default().with_emulation(eager().with_workspace_limit(260_000));
    let mut c = poisoned(&device, Layout::row_major(256, 3))?;
    gemm_with(options, 1.0, &on_a, &on_b, 0.0, &mut c)?;
    dx_support::check("c", &c, &a.dot(&b), 1e-6)?;
    assert_eq!(tight.0.load(Ordering::Relaxed), 1);

    let mut twice = Batch::strided(c.into_memory(), Layout::row_major(256, 3), 2, 0)?;
    assert!(matches!(gemm_with(options, 1.0, &on_a, &on_b, 1.0, &mut twice), Err(dx::Error::Overlap { .. })));
    Ok(())
}

macro_rules! types {
    ($($name:ident $T:ty: $($test:ident)*;)*) => {$(
        mod $name {$(
            #[test]
            fn $test() -> anyhow::Result<()> {
                super::$test::<$T>()
            }
        )*}
    )*};
}

types! {
    single f32: spread_exponents scaled_lines small_entries not_finite short_sums_and_equal_signs;
    double f64: spread_exponents scaled_lines small_entries not_finite short_sums_and_equal_signs;
    complex_single dx::Complex<f32>: spread_exponents scaled_lines small_entries not_finite short_sums_and_equal_signs;
    complex_double dx::Complex<f64>: spread_exponents scaled_lines small_entries not_finite;
}

#[test]
fn fewer_bits_give_a_larger_error_within_their_own_bound() -> Result<()> {
    let (a, b) = (rounded::<f64>(&spread(8, 100, 0.5, 1)), rounded::<f64>(&spread(100, 8, 0.5, 2)));
    let found = multiply::<f64>(Some(eager().with_mantissa_bits(30)), &a, &b)?;
    assert!((1e-4..8.0).contains(&worst_error::<f64>(&found, &a, &b, 30)));
    let error = multiply::<f32>(Some(eager().with_mantissa_bits(30)), &a, &b).unwrap_err();
    assert!(error.to_string().contains("1 to 24 for f32"), "{error}");
    Ok(())
}

#[test]
fn pieces_and_batches_add_up_with_alpha_and_beta() -> Result<()> {
    let (device, emulation, size @ [m, n, k]) = (device()?, eager().with_workspace_limit(260_000), [131, 17, 200]);
    let EmulationPlan::Residues { piece, workspace, .. } = emulation.plan::<f32>(&device, size)? else {
        panic!("native")
    };
    assert!(piece == [128, 17, 128] && workspace <= 260_000, "{piece:?} in {workspace} bytes");

    // Whole numbers come out exactly, though not in a sum of f32: the two halves of a piece cancel. One piece has a NaN.
    let rng = &mut Rng::with_seed(1);
    let mut whole =
        |rows, cols| Reference::from_shape_simple_fn((rows, cols), || f64::from(rng.i16(4000..8000)).into());
    let (mut a, mut b, old) = ([whole(m, k), whole(m, k)], whole(k, n), whole(m, n));
    for col in (0..k).step_by(2) {
        a.iter_mut().for_each(|a| (0..m).for_each(|row| a[(row, col + 1)] = (row % 3) as f64 - a[(row, col)]));
        (0..n).for_each(|line| b[(col + 1, line)] = b[(col, line)]);
    }
    a[1][(130, 0)] = f64::NAN.into();
    let (on_a, on_b) =
        (upload_batch::<f32>(&device, &a, Layout::row_major(m, k))?, upload(&device, &b, Layout::row_major(k, n))?);
    let mut c = upload_batch(&device, &[old.clone(), old.clone()], Layout::row_major(m, n))?;
    gemm_with(GemmOptions::default().with_emulation(emulation), 2.0, &on_a, &on_b, -3.0, &mut c)?;
    for (matrix, found) in download_batch(&c)?.iter().enumerate() {
        let expected = a[matrix].dot(&b) * 2.0 - &old * 3.0;
        for (at, found) in found.indexed_iter().filter(|((row, _), _)| matrix == 0 || *row < 130) {
            // Leaving out beta C, or a piece, would change the sum by 12,000 or more.
            let tolerance = if matrix == 1 && at.0 >= 128 { 2000.0 } else { 0.0 };
            assert!((found.re - expected[at].re).abs() <= tolerance, "{found} at {at:?} of matrix {matrix}");
        }
        assert_eq!(found[(130, 3)].re.is_nan(), matrix == 1);
    }
    Ok(())
}

#[test]
fn the_plan_emulates_only_large_products_and_cuts_them_to_fit() -> Result<()> {
    let (device, default) = (Device::cpu(), Emulation::default());
    let plan = |emulation: Emulation, size| emulation.plan::<f64>(&device, size).map(|plan| plan.to_string());
    assert!(plan(default, [8192; 3])?.contains("in pieces of 8192 x 8192 x 8192"));
    assert!(plan(default, [16384; 3])?.contains("about 16 moduli, in pieces of 8192 x 8192 x 16384"));
    assert!(plan(eager(), [64, 64, (1 << 17) + 2])?.contains("64 x 64 x 65664"));
    for size in [[256; 3], [8192, 8192, 64], [8, 8192, 8192]] {
        assert_eq!(plan(default, size)?, "natively, as that is faster");
    }
    assert_eq!(
        plan(default.with_workspace_limit(1000), [8192; 3])?,
        "natively, as the limit of the workspace is too low"
    );
    assert_eq!(default.plan::<f32>(&device.with_sm(80)?, [8192; 3])?.to_string(), "natively, as emulation needs sm_90");
    assert!(matches!(default.plan::<bf16>(&device, [8192; 3])?, EmulationPlan::Native(_)));
    assert!(plan(eager(), [usize::MAX; 3])?.contains("pieces"));
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn long_and_large_products_keep_their_bound_and_their_bits() -> Result<()> {
    for k in [1 << 17, (1 << 17) + 256] {
        last_bits_survive::<f32>(k)?;
        last_bits_survive::<f64>(k)?;
        let (a, b) = (spread(3, k + 1, 0.5, 1), spread(k + 1, 2, 0.5, 2));
        assert!(is_emulated::<f32>(eager(), &a, &b)? && is_emulated::<f64>(eager(), &a, &b)?, "for K = {}", k + 1);
    }
    let (a, b) = (random::<f64>(2100, 700, 1), random::<f64>(700, 1900, 2));
    let found = multiply::<f64>(Some(eager()), &a, &b)?;
    assert_eq!(found, multiply::<f64>(Some(eager()), &a, &b)?);
    dx_support::check_values("c", &found, &multiply::<f64>(None, &a, &b)?, 1e-14)
}

/// A pipeline of the user's own. Its kernels are not built for a GPU, which the example `emulated` covers.
mod operator {
    use super::*;

    type Own<More> = Blas<(Size<64, 32, 16>, Precision<f64, f64, f64>, BlockDim<128>, Sm<90>, More)>;
    type Wide = Own<RequiredMantissaBits<53>>;
    type Narrow = Own<RequiredMantissaBits<30>>;

    #[kernel(sm = 90, instances = [<Wide>, <Narrow>, <Own<()>>])]
    fn doubled<G: Gemm<C = f64>>(pipeline: TilePipeline<G>, c: Output<f64>) {
        pipeline.run(|tile, sum| tile.store(&sum.map(|sum| 2.0 * sum), c));
    }

    /// The products of each of `a` with `b`, and the last line of the plan.
    fn products<G: Gemm<C = f64, StoredA = f64, StoredB = f64>>(
        (device, emulation): (&Device, Emulation),
        a: &[Reference],
        b: &Reference,
    ) -> Result<(Vec<Reference>, String)>
    where
        doubled<G>: dx::Kernel<Parameters = <doubled<Wide> as dx::Kernel>::Parameters>,
    {
        let ((m, k), n) = (a[0].dim(), b.ncols());
        let (a, b) =
            (upload_batch::<f64>(device, a, Layout::row_major(m, k))?, upload(device, b, Layout::col_major(k, n))?);
        let mut c = upload_batch::<f64>(
            device,
            &vec![Reference::from_elem((m, n), f64::NAN.into()); a.len()],
            Layout::row_major(m, n).with_ld(n + 1),
        )?;
        let launcher = dx::Launcher::<doubled<G>>::new(device)?;
        // The native product would split K.
        let pipeline = Pipeline::emulated(&launcher, &a, &b, &emulation)?.with_max_blocks(3)?.with_k_parts(2)?;
        launcher.launch(pipeline.grid(), (&pipeline, &mut c))?;
        let halved = download_batch(&c)?.into_iter().map(|c| c / 2.0).collect();
        Ok((halved, pipeline.to_string().lines().last().unwrap_or_default().into()))
    }

    #[test]
    fn the_epilogue_gets_sums_within_the_bound_of_the_description() -> Result<()> {
        let (a, b) =
            ([1, 2].map(|seed| rounded::<f64>(&spread(5, 90, 0.5, seed))), rounded::<f64>(&spread(90, 35, 0.5, 3)));
        let on = (&Device::cpu(), eager());
        for (bits, (found, plan)) in [(53, products::<Wide>(on, &a, &b)?), (30, products::<Narrow>(on, &a, &b)?)] {
            assert!(plan.starts_with(&format!("for {bits} mantissa bits, it multiplies by about")), "{plan}");
            for (found, a) in found.iter().zip(&a) {
                assert!((1e-4..0.5).contains(&worst_error::<f64>(found, a, &b, bits)));
            }
        }
        Ok(())
    }

    #[test]
    fn it_is_native_if_that_is_faster_or_if_there_is_no_room() -> Result<()> {
        /// It has no room for the product.
        struct Tight;

        // SAFETY: each allocation is a buffer of its own on the CPU executor.
        unsafe impl dx::Allocator for Tight {
            fn allocate(
                &self,
                element: dx::ElementType,
                shape: &[usize],
            ) -> Result<Option<(u64, dx::Owner)>, dx::Error> {
                let len: usize = shape.iter().product();
                let buffer = Device::cpu().zeros::<u8>(len * element.size())?;
                Ok((element != f64::TYPE || len != 5 * 35).then(|| (buffer.raw_address(), Box::new(buffer) as _)))
            }
        }
        let (a, b) = ([random::<f64>(5, 90, 1)], random::<f64>(90, 35, 2));
        let (native, plan) = products::<Narrow>((&Device::cpu(), Emulation::default()), &a, &b)?;
        assert_eq!(plan, "for 30 mantissa bits, it multiplies natively, as that is faster");
        assert!(worst_error::<f64>(&native[0], &a[0], &b, 53) < 8.0);
        assert_eq!(products::<Narrow>((&Device::cpu().with_allocator(Arc::new(Tight)), eager()), &a, &b)?.0, native);
        Ok(())
    }

    #[test]
    fn a_product_that_is_too_small_is_refused() -> Result<()> {
        struct Shrinking;

        impl dx::Emulate<f64> for Shrinking {
            fn decide(&self, _: u32, _: [Batch<&Buffer<f64>>; 2]) -> Result<(bool, String), dx::Error> {
                Ok((true, String::new()))
            }

            fn multiply(
                &self,
                _: u32,
                _: [Batch<&Buffer<f64>>; 2],
                c: &mut Batch<Buffer<f64>>,
            ) -> Result<(), dx::Error> {
                *c = Batch::new(c.first().device().zeros(1)?, Layout::row_major(1, 1), 1)?;
                Ok(())
            }
        }
        let (device, layout) = (Device::cpu(), Layout::row_major(4, 4));
        let (launcher, a) = (doubled::<Wide>::on(&device)?, poisoned::<f64>(&device, layout)?);
        let pipeline = Pipeline::emulated(&launcher, &a, &a, &Shrinking)?;
        let error = launcher.launch(pipeline.grid(), (&pipeline, &mut poisoned(&device, layout)?)).unwrap_err();
        assert!(matches!(error, dx::Error::BufferTooShort { .. }), "{error}");
        Ok(())
    }

    #[test]
    fn the_operator_and_the_emulation_need_each_other() -> Result<()> {
        let device = Device::cpu();
        let a = upload::<f64>(&device, &random::<f64>(4, 4, 1), Layout::row_major(4, 4))?;
        let error = Pipeline::new(&doubled::<Wide>::on(&device)?, &a, &a).unwrap_err();
        assert!(error.to_string().contains("use `Pipeline::emulated`"), "{error}");
        let error = Pipeline::emulated(&doubled::<Own<()>>::on(&device)?, &a, &a, &eager()).unwrap_err();
        assert!(error.to_string().contains("description has `RequiredMantissaBits`"), "{error}");
        Ok(())
    }
}
