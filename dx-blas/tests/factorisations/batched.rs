use crate::{LIMIT, check_factor, check_solution, one_triangle, with_gaps};
use anyhow::{Result, ensure};
use dx::prelude::*;
use dx_blas::*;
use dx_support::factorisations::*;
use dx_support::small_systems::lu_residual;
use dx_support::{Reference, download_batch, poison, random, upload_batch, widen};

fn batch_of<T: Solvable>(device: &Device, matrices: &[Reference]) -> Result<Batch<Buffer<T>>> {
    Ok(upload_batch(device, matrices, with_gaps(matrices[0].nrows(), matrices[0].ncols()))?)
}

fn poisoned<T: Element>(device: &Device, len: usize) -> Result<Buffer<T>> {
    Ok(device.upload(&vec![poison(); len])?)
}

/// `count` random matrices, of which the second has a zero column, and their right-hand sides.
fn systems<T: Solvable>(count: u64, [m, n, sides]: [usize; 3]) -> [Vec<Reference>; 2] {
    let matrix = |seed| scaled(&random::<T>(m, n, seed), |_, col| f64::from(seed != 1 || col != 1));
    [(0..count).map(matrix).collect(), (0..count).map(|seed| random::<T>(m, sides, 9 + seed)).collect()]
}

fn batched_lu<T: Solvable>(count: u64, sizes @ [m, n, _]: [usize; 3]) -> Result<()> {
    let device = Device::best()?;
    let [a, b] = systems::<T>(count, sizes);
    let (mut factors, mut x) = (batch_of::<T>(&device, &a)?, batch_of::<T>(&device, &b)?);
    let (mut pivots, mut info) = (poisoned(&device, a.len() * m.min(n))?, poisoned(&device, a.len())?);
    getrf_batched(&mut factors, &mut pivots, &mut info)?;
    if m == n {
        getrs_batched(&factors, &pivots, &mut x)?;
    }
    let (factors, x) = (download_batch(&factors)?, download_batch(&x)?);
    for (index, pivots) in pivots.to_vec()?.chunks(m.min(n)).enumerate() {
        assert_eq!(info.to_vec()?[index], if index == 1 { 2 } else { 0 });
        ensure!(lu_residual::<T>(&a[index], &factors[index], pivots) < LIMIT, "matrix {index} of {sizes:?}");
        if m == n && index != 1 {
            check_solution::<T>(&a[index], &x[index], &b[index])?;
        }
    }
    Ok(())
}

fn batched_cholesky<T: Solvable>(triangle: Triangle, count: u64, n: usize, sides: usize) -> Result<()> {
    let device = Device::best()?;
    let [_, b] = systems::<T>(count, [n, n, sides]);
    let sign = |seed, row, col| if seed == 1 && (row, col) == (1, 1) { -1.0 } else { 1.0 };
    let a = (0..count).map(|seed| scaled(&positive_definite::<T>(n, 100.0, seed), |row, col| sign(seed, row, col)));
    let a = Vec::from_iter(a);
    let mut factors = batch_of::<T>(&device, &Vec::from_iter(a.iter().map(|a| one_triangle(triangle, a))))?;
    let mut x = batch_of::<T>(&device, &b)?;
    let mut info = poisoned(&device, a.len())?;
    potrf_batched(triangle, &mut factors, &mut info)?;
    potrs_batched(triangle, &factors, &mut x)?;
    let (factors, x) = (download_batch(&factors)?, download_batch(&x)?);
    for (index, info) in info.to_vec()?.into_iter().enumerate() {
        assert_eq!(info, if index == 1 { 2 } else { 0 });
        check_factor::<T>(triangle, &a[index], &factors[index], (index == 1).then_some(1))?;
        if index != 1 {
            check_solution::<T>(&a[index], &x[index], &b[index])?;
        }
    }
    Ok(())
}

fn batched_qr<T: Solvable>(count: u64, sizes @ [_, n, sides]: [usize; 3]) -> Result<()> {
    let device = Device::best()?;
    let [a, b] = systems::<T>(count, sizes);
    let (mut factors, mut x) = (batch_of::<T>(&device, &a)?, batch_of::<T>(&device, &b)?);
    let (mut tau, mut info) = (poisoned(&device, a.len() * n)?, poisoned(&device, a.len())?);
    geqrf_batched(&mut factors, &mut tau)?;
    geqrs_batched(&factors, &tau, &mut x, &mut info)?;
    let (factors, x) = (download_batch(&factors)?, download_batch(&x)?);
    for (index, tau) in Vec::from_iter(tau.to_vec()?.into_iter().map(widen)).chunks(n).enumerate() {
        let q = product_of_reflectors(&factors[index], tau);
        ensure!(qr_residual::<T>(&a[index], &factors[index], &q) < LIMIT, "matrix {index} of {sizes:?}");
        assert_eq!(info.to_vec()?[index], if index == 1 { 2 } else { 0 });
        let residual = least_squares_residual::<T>(&a[index], &leading(&x[index], n, sides), &b[index]);
        ensure!(if index == 1 { x[index] == b[index] } else { residual < LIMIT }, "matrix {index} of {sizes:?}");
    }
    Ok(())
}

#[test]
fn batches_of_lu_in_each_size_class() -> Result<()> {
    batched_lu::<f32>(3, [5, 5, 11])?;
    batched_lu::<f32>(2, [3, 33, 1])?;
    batched_lu::<f32>(1, [33, 33, 1])?;
    batched_lu::<f32>(1, [65, 65, 1])?;
    batched_lu::<f32>(1, [128, 4, 1])
}

#[test]
fn batches_of_cholesky_in_each_size_class() -> Result<()> {
    batched_cholesky::<Complex<f64>>(Triangle::Upper, 3, 7, 9)?;
    batched_cholesky::<Complex<f64>>(Triangle::Lower, 2, 33, 1)?;
    batched_cholesky::<Complex<f64>>(Triangle::Upper, 1, 65, 1)
}

#[test]
fn batches_of_qr_in_each_size_class() -> Result<()> {
    batched_qr::<f64>(3, [32, 5, 9])?;
    batched_qr::<f64>(2, [33, 7, 1])?;
    batched_qr::<f64>(1, [128, 9, 2])
}

#[test]
fn bad_shapes_are_refused_with_their_values() -> Result<()> {
    let device = Device::best()?;
    let batch = |count, rows, cols| batch_of::<f32>(&device, &vec![Reference::ones((rows, cols)); count]);
    let words = |len| poisoned::<u32>(&device, len);
    let wide_f64 = batch_of::<f64>(&device, &[Reference::ones((2, 3))])?;
    let mut b_f64 = batch_of::<f64>(&device, &[Reference::ones((2, 1))])?;
    for (outcome, expected) in [
        (getrf_batched(&mut batch(1, 129, 2)?, &mut words(2)?, &mut words(1)?), "129 x 2"),
        (
            getrf_batched(&mut batch(2, 3, 3)?, &mut words(5)?, &mut words(2)?),
            "use 6, which is 3 for each of 2 matrices",
        ),
        (getrs_batched(&batch(2, 3, 3)?, &words(6)?, &mut batch(1, 3, 1)?), "1 of 3 x 1, with 2 A of 3 x 3"),
        (getrs_batched(&batch(1, 3, 2)?, &words(2)?, &mut batch(1, 3, 1)?), "3 x 2"),
        (geqrs_batched(&wide_f64, &device.zeros(2)?, &mut b_f64, &mut words(1)?), "no more columns than rows"),
    ] {
        let said = outcome.expect_err(expected).to_string();
        assert!(said.contains(expected), "{expected:?} is not in: {said}");
    }
    Ok(())
}

#[test]
fn empty_batches_and_matrices_succeed() -> Result<()> {
    let device = Device::best()?;
    for (count, order, sides) in [(0, 3, 1), (2, 0, 1), (2, 1, 0)] {
        let ones =
            |cols| Batch::new(device.upload(&vec![1.0; count * order * cols])?, Layout::col_major(order, cols), count);
        let (mut a, mut b) = (ones(order)?, ones(sides)?);
        let (mut tau, mut info) = (poisoned(&device, count * order)?, poisoned(&device, count)?);
        geqrf_batched::<f64>(&mut a, &mut tau)?;
        geqrs_batched(&a, &tau, &mut b, &mut info)?;
        assert_eq!(info.to_vec()?, vec![0; count]);
    }
    Ok(())
}

#[test]
fn a_pivot_beyond_the_matrix_reaches_no_padding() -> Result<()> {
    let device = Device::best()?;
    let identity = Batch::new(device.upload(&[1.0, 0.0, 0.0, 1.0])?, Layout::col_major(2, 2), 1)?;
    let mut b = Batch::new(device.upload(&[3.0, 4.0])?, Layout::col_major(2, 1), 1)?;
    getrs_batched::<f64>(&identity, &device.upload(&[2, 9])?, &mut b)?;
    assert_eq!(b.memory().to_vec()?, [4.0, 3.0]);
    Ok(())
}
