use anyhow::Result;
use dx::prelude::*;
use dx_support::{check, check_values, download_batch, poisoned, product, random, upload, upload_batch};
use dx_tests::device;
use dx_tests::kernels::docs::{one_tile, solve, three_stages};

#[test]
fn the_ring_and_the_stages_of_the_docs_multiply() -> Result<()> {
    let device = Some(device()).filter(|device| device.sm() == 90).unwrap_or_else(Device::cpu);
    let (m, n, k) = (61, 52, 200);
    let (a, b) = (random::<f16>(m, k, 1), random::<f16>(k, n, 2));
    let expected = product(&a, &b);
    let (a, b) = (upload(&device, &a, Layout::row_major(m, k))?, upload(&device, &b, Layout::col_major(k, n))?);
    let mut c = poisoned(&device, Layout::row_major(m, n))?;
    one_tile::launch(&device, 1, (&a, &b, &mut c))?;
    check("C", &c, &expected, 1e-5)?;
    let mut c = poisoned(&device, Layout::row_major(m, n))?;
    three_stages::launch(&device, 1, (&a, &b, &mut c))?;
    check("C", &c, &expected, 1e-5)
}

#[test]
fn the_solver_of_the_docs_solves() -> Result<()> {
    let upper = |seed| {
        let mut a = random::<f64>(32, 32, seed);
        a.indexed_iter_mut().for_each(|((row, col), value)| *value *= f64::from(row < col) / 32.0);
        a.diag_mut().fill(2.0.into());
        a
    };
    let (a, b): (Vec<_>, Vec<_>) = (0..5).map(|seed| (upper(seed), random::<f64>(32, 8, 9 + seed))).unzip();
    let triangles = upload_batch::<f64>(&device(), &a, Layout::col_major(32, 32))?;
    let mut x = upload_batch::<f64>(&device(), &b, Layout::row_major(32, 8))?;
    solve::launch(&device(), 2, (&triangles, &mut x))?;
    let solutions = download_batch(&x)?;
    (0..5).try_for_each(|index| check_values("A X", &product(&a[index], &solutions[index]), &b[index], 1e-14))
}
