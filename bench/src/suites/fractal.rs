//! `C -= A B` on row-major matrices that are converted on the fly, against the same in fractals.

use crate::harness::data::{DeviceCopy, random_buffer};
use crate::harness::report::{Report, Score};
use crate::harness::timing::time_in_turns;
use crate::kernels::{InFractalsF16, InFractalsF64, subtract_in_fractals};
use anyhow::Result;
use dx::prelude::*;
use dx_blas::{Input, copy as convert_on_gpu};
use dx_support::{Reference, download, product, relative_error};
use std::time::Instant;

/// The side of the squares of C that are checked.
const CHECKED: usize = 48;

type Abc<T> = [Matrix<Buffer<T>>; 3];
type Kernel<T> = fn(&mut Abc<T>) -> Result<()>;

macro_rules! kernel_for {
    ($G:ty, $T:ty) => {
        |[a, b, c]: &mut Abc<$T>| {
            let launcher = subtract_in_fractals::<$G, $T>::on(c.device())?;
            let pipeline = Pipeline::new(&launcher, &*a, &*b)?;
            Ok(launcher.enqueue(pipeline.grid(), (&pipeline, c))?)
        }
    };
}

pub fn products(device: &Device, report: &mut Report) -> Result<()> {
    for size in [4096, 8192, 16384].into_iter().flat_map(|n| [[n, n, 512], [n, n, 1024]]) {
        // The default fractals, and larger ones. TMA serves those that are as wide as a step of K.
        case::<f16>(device, report, size, [16, 64], [kernel_for!(InFractalsF16, f16); 2], 1e-3)?;
        let kernels = [kernel_for!(InFractalsF64<16>, f64), kernel_for!(InFractalsF64<32>, f64)];
        case::<f64>(device, report, size, [16, 32], kernels, 1e-14)?;
    }
    Ok(())
}

/// K is the contiguous direction of both A and B, which suits the tensor cores best.
fn fractal_layouts([m, n, k]: [usize; 3], side: usize) -> [Layout; 3] {
    [(m, k, Fractals::zZ), (k, n, Fractals::nZ), (m, n, Fractals::zZ)]
        .map(|(rows, cols, fractals)| Layout::fractal(rows, cols, fractals.of_shape(side, side)))
}

/// What one contender runs.
#[derive(Clone, Copy)]
enum Work {
    OnTheFly,
    /// No fractals, but B is made column-major beforehand, so that K is contiguous.
    Turned,
    /// This variant and the next two hold an index into the two sizes of fractals.
    Kernel(usize),
    Conversions(usize),
    Both(usize),
}

struct Contest<T> {
    plain: Abc<T>,
    turned_b: Matrix<Buffer<T>>,
    converted: [Abc<T>; 2],
    kernels: [Kernel<T>; 2],
}

impl<T: Input<Output = T>> Contest<T> {
    fn enqueue(&mut self, work: Work) -> Result<()> {
        match work {
            Work::OnTheFly | Work::Turned => {
                let [a, b, c] = &mut self.plain;
                dx_blas::gemm(convert(-1), a, if let Work::Turned = work { &self.turned_b } else { b }, convert(1), c)?;
            }
            Work::Kernel(index) => self.kernels[index](&mut self.converted[index])?,
            Work::Conversions(index) | Work::Both(index) => {
                let converted = &mut self.converted[index];
                self.plain.iter().zip(converted.iter_mut()).try_for_each(|(from, to)| convert_on_gpu(from, to))?;
                if let Work::Both(_) = work {
                    self.kernels[index](converted)?;
                }
                convert_on_gpu(&converted[2], &mut self.plain[2])?;
            }
        }
        Ok(())
    }

    fn part(&self, role: usize, [row, col]: [usize; 2], [rows, cols]: [usize; 2]) -> Result<Reference> {
        let whole = self.plain[role].view();
        let mut part = Matrix::new(whole.device().zeros(rows * cols)?, Layout::row_major(rows, cols))?;
        convert_on_gpu(&whole.submatrix(row..row + rows, col..col + cols)?, &mut part)?;
        Ok(download(&part)?)
    }

    /// The largest error of one run, in squares at two corners of C and one between them.
    fn error(&mut self, work: Work) -> Result<f64> {
        let (n, k, square) = (self.plain[2].cols(), self.plain[0].cols(), [CHECKED; 2]);
        let corners = [[0, n - CHECKED], [n / 3, n / 2 - 7], [n - CHECKED, 0]];
        let mut expected = Vec::new();
        for [row, col] in corners {
            let (a, b) = (self.part(0, [row, 0], [CHECKED, k])?, self.part(1, [0, col], [k, CHECKED])?);
            expected.push(self.part(2, [row, col], square)? - product(&a, &b));
        }
        self.enqueue(work)?;
        let mut errors = corners.into_iter().zip(&expected);
        errors.try_fold(0.0, |worst: f64, (at, expected)| {
            Ok(worst.max(relative_error(&self.part(2, at, square)?, expected)))
        })
    }
}

/// The seconds in which all cores convert A, B and C, and C back, each in bands of whole fractals.
fn on_cpu<T: Element>([m, n, k]: [usize; 3], side: usize) -> Result<f64> {
    let cores = std::thread::available_parallelism()?.get();
    let (mut plain, mut converted) = (vec![convert::<i32, T>(1); m * n], vec![convert::<i32, T>(2); m * n]);
    let start = Instant::now();
    for (rows, cols, fractals, is_back) in [
        (m, k, Fractals::zZ, false),
        (k, n, Fractals::nZ, false),
        (m, n, Fractals::zZ, false),
        (m, n, Fractals::zZ, true),
    ] {
        let (band, len) = (rows.div_ceil(cores).next_multiple_of(side) * cols, rows * cols);
        let convert_band = |plain: &mut [T], converted: &mut [T]| {
            let rows = plain.len() / cols;
            let (by_rows, in_fractals) =
                (Layout::row_major(rows, cols), Layout::fractal(rows, cols, fractals.of_shape(side, side)));
            match is_back {
                true => dx::relayout(converted, in_fractals, plain, by_rows),
                false => dx::relayout(plain, by_rows, converted, in_fractals),
            }
        };
        std::thread::scope(|scope| {
            let bands = plain[..len].chunks_mut(band).zip(converted[..len].chunks_mut(band));
            let threads =
                Vec::from_iter(bands.map(|(plain, converted)| scope.spawn(|| convert_band(plain, converted))));
            threads.into_iter().try_for_each(|thread| thread.join().expect("a conversion does not panic"))
        })?;
    }
    Ok(start.elapsed().as_secs_f64())
}

fn case<T: Input<Output = T>>(
    device: &Device,
    report: &mut Report,
    size @ [m, n, k]: [usize; 3],
    sides: [usize; 2],
    kernels: [Kernel<T>; 2],
    tolerance: f64,
) -> Result<()> {
    let [of_kernel, of_whole, of_converter] =
        ["kernel", "end-to-end", "converter"].map(|part| format!("{} {part} {m}x{n}x{k}", T::TYPE));
    if ![&of_kernel, &of_whole, &of_converter].iter().any(|case| report.wants(case)) {
        return Ok(());
    }
    let plain = |rows, cols, seed| {
        anyhow::Ok(Matrix::new(random_buffer(device, rows * cols, seed)?, Layout::row_major(rows, cols))?)
    };
    let in_fractals = |side| {
        let [a, b, c] = fractal_layouts(size, side).map(|layout| Matrix::new(device.zeros(layout.cosize())?, layout));
        anyhow::Ok([a?, b?, c?])
    };
    let (plain, converted) =
        ([plain(m, k, 1)?, plain(k, n, 2)?, plain(m, n, 3)?], [in_fractals(sides[0])?, in_fractals(sides[1])?]);
    let mut turned_b = Matrix::new(device.zeros(k * n)?, Layout::col_major(k, n))?;
    convert_on_gpu(&plain[1], &mut turned_b)?;
    let mut contest = Contest { plain, turned_b, converted, kernels };
    let error = contest.error(Work::OnTheFly)?;
    let errors = [contest.error(Work::Both(0))?, contest.error(Work::Both(1))?, contest.error(Work::Turned)?];

    let mut works = vec![Work::OnTheFly];
    works.extend(
        [0, 1].into_iter().flat_map(|index| [Work::Kernel(index), Work::Conversions(index), Work::Both(index)]),
    );
    works.push(Work::Turned);
    let converted_bytes = 2 * (m * k + k * n + 2 * m * n) * size_of::<T>();
    let copy = DeviceCopy::new(device)?;
    let seconds = time_in_turns(device, works.len() + 1, |index| {
        works.get(index).map_or_else(|| copy.enqueue(), |&work| contest.enqueue(work))
    })?;
    let [kernels, conversions, wholes] = [1, 2, 3].map(|first| [seconds[first], seconds[first + 3]]);
    let best = usize::from(wholes[1] < wholes[0]);

    let rate = |seconds: f64| 2.0 * (m * n * k) as f64 / seconds / 1e12;
    let ours = Score { variant: "on the fly".into(), rate: rate(seconds[0]), error };
    report.check(&of_kernel, &ours, tolerance)?;
    let [small, large] = sides.map(|side| format!("{side} x {side} fractals"));
    let variants = [(small, kernels[0]), (large, kernels[1]), ("B turned".into(), seconds[7])];
    let fastest = variants.iter().fold(f64::MAX, |least, (_, seconds)| least.min(*seconds));
    for ((variant, seconds), error) in variants.into_iter().zip(errors) {
        report.check(&of_kernel, &Score { variant, rate: rate(seconds), error }, tolerance)?;
    }
    report.add(&of_kernel, "TFLOP/s", &ours, "converted data", rate(fastest))?;
    let cpu = on_cpu::<T>(size, sides[best])?;
    for (place, converting, whole) in [("GPU", conversions[best], wholes[best]), ("CPU", cpu, cpu + kernels[best])] {
        let peer = format!("converting on the {place} ({:.1}% of its time)", 100.0 * converting / whole);
        report.add(&of_whole, "TFLOP/s", &ours, &peer, rate(whole))?;
    }
    let converter =
        Score { variant: String::new(), rate: converted_bytes as f64 / conversions[best] / 1e9, error: errors[best] };
    report.add(&of_converter, "GB/s", &converter, "device copy", copy.bytes() as f64 / seconds[works.len()] / 1e9)
}
