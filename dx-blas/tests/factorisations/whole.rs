use crate::{check_factor, check_solution, one_triangle, with_gaps};
use anyhow::Result;
use dx::prelude::*;
use dx_blas::{Solvable, Triangle, potrf, potrs};
use dx_support::factorisations::*;
use dx_support::{Number, Reference, download, random, upload};

fn whole<T: Solvable>(triangle: Triangle, a: &Reference, layout: Layout, step: Option<usize>) -> Result<()> {
    let (device, order) = (Device::best()?, a.nrows());
    let mut factor = upload::<T>(&device, &one_triangle(triangle, a), layout)?;
    assert_eq!(potrf(triangle, &mut factor)?, step);
    let found = download(&factor)?;
    check_factor::<T>(triangle, a, &found, step)?;
    if let Some(step) = step {
        // The failing step's row of L is final before its diagonal.
        let l = if triangle == Triangle::Lower { found } else { found.t().map(|value| value.conj()) };
        for col in 0..step {
            let sum: Number = (0..=col).map(|inner| l[(step, inner)] * l[(col, inner)].conj()).sum();
            let error: f64 = (sum - a[(step, col)]).l1_norm();
            assert!(error.total_cmp(&1e-5).is_lt(), "({step}, {col}) of L Lᴴ is off by {error}");
        }
        return Ok(());
    }
    let b = random::<T>(order, 3, 7);
    let mut x = upload::<T>(&device, &b, with_gaps(order, 3))?;
    potrs(triangle, &factor, &mut x)?;
    check_solution::<T>(a, &download(&x)?, &b)
}

#[test]
fn whole_matrices_in_each_type_and_triangle() -> Result<()> {
    let ill = positive_definite::<f64>(131, ill_condition::<f64>(), 1);
    whole::<f64>(Triangle::Lower, &ill, with_gaps(131, 131), None)?;
    let large = positive_definite::<Complex<f32>>(67, 10.0, 2) * huge::<f32>();
    whole::<Complex<f32>>(Triangle::Upper, &large, with_gaps(67, 67), None)?;
    let four_tiles = positive_definite::<Complex<f64>>(99, 10.0, 3);
    whole::<Complex<f64>>(Triangle::Lower, &four_tiles, Layout::row_major(99, 99), None)?;
    whole::<f32>(Triangle::Upper, &positive_definite::<f32>(1, 1.0, 4), with_gaps(1, 1), None)?;
    whole::<f32>(Triangle::Upper, &Reference::zeros((0, 0)), with_gaps(0, 0), None)
}

/// The CPU executor has so few multiprocessors that it cuts these into bands: one band has under 50 columns for each.
#[test]
fn several_bands() -> Result<()> {
    let order = 50 * Device::cpu().sm_count() + 1;
    whole::<f64>(Triangle::Upper, &positive_definite::<f64>(order, 10.0, 1), with_gaps(order, order), None)?;
    let mut a = positive_definite::<Complex<f32>>(order, 10.0, 2);
    a[(order - 2, order - 2)] = (-1.0).into();
    whole::<Complex<f32>>(Triangle::Lower, &a, with_gaps(order, order), Some(order - 2))
}

#[test]
fn an_indefinite_matrix_gives_its_first_bad_step() -> Result<()> {
    let mut a = positive_definite::<f32>(70, 10.0, 1);
    for (step, triangle) in [(66, Triangle::Lower), (40, Triangle::Upper), (13, Triangle::Lower)] {
        a[(step, step)] = (-1.0).into();
        whole::<f32>(triangle, &a, with_gaps(70, 70), Some(step))?;
    }
    Ok(())
}

/// An H100 cuts the second into bands.
#[test]
#[ignore = "needs a GPU"]
fn large_matrices() -> Result<()> {
    for order in [2201, 6201] {
        let element = |(row, col): (usize, usize)| {
            let value = fastrand::Rng::with_seed((row.min(col) * order + row.max(col)) as u64).fork().f64() - 0.5;
            (value + if row == col { (order as f64).sqrt() } else { 0.0 }).into()
        };
        let (device, a) = (Device::gpu(0)?, Reference::from_shape_fn((order, order), element));
        let mut factor = upload::<f64>(&device, &one_triangle(Triangle::Upper, &a), with_gaps(order, order))?;
        assert_eq!(potrf(Triangle::Upper, &mut factor)?, None);
        let b = random::<f64>(order, 1, 7);
        let mut x = upload::<f64>(&device, &b, with_gaps(order, 1))?;
        potrs(Triangle::Upper, &factor, &mut x)?;
        check_solution::<f64>(&a, &download(&x)?, &b)?;
    }
    Ok(())
}

#[test]
fn a_matrix_that_is_not_square_is_refused() -> Result<()> {
    let mut wide = upload::<f32>(&Device::best()?, &Reference::ones((2, 3)), with_gaps(2, 3))?;
    assert!(potrf(Triangle::Lower, &mut wide).is_err_and(|error| error.to_string().contains("2 x 3")));
    Ok(())
}
