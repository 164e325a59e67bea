//! The first columns of a Cholesky factor, from a tile that is not square.

use crate::kernels::{OnePanel, PanelOnTensorCores, UpperPanel, factor_panel};
use anyhow::Result;
use dx::prelude::*;
use dx::{Kernel, Launcher};
use dx_support::factorisations::{leading, positive_definite};
use dx_support::{Reference, check_values, download, product, upload};

fn adjoint(matrix: &Reference) -> Reference {
    matrix.t().map(|value| value.conj())
}

fn check<S: CholeskySolver, const ROWS: usize, const COLS: usize>(tolerance: f64) -> Result<()>
where
    factor_panel<S, ROWS, COLS>: Kernel<Parameters = (GlobalMut<'static, S::Element>, GlobalVectorMut<'static, u32>)>,
{
    let (device, order) = (dx_support::device_from_sm80()?, ROWS.max(COLS));
    let oriented = |matrix: Reference| if ROWS < COLS { adjoint(&matrix) } else { matrix };
    for failing in [None, Some(S::N - 3)] {
        let mut a = leading(&positive_definite::<S::Element>(order, 10.0, 1), order, S::N);
        failing.iter().for_each(|&step| a[(step, step)] = (-1.0).into());
        let given = Reference::from_shape_fn(a.dim(), |at| if at.0 < at.1 { 7.0.into() } else { a[at] });
        let mut panel = upload::<S::Element>(&device, &oriented(given), Layout::col_major(ROWS, COLS))?;
        let mut step = device.zeros(1)?;
        Launcher::<factor_panel<S, ROWS, COLS>>::new(&device)?.launch(1, (&mut panel, &mut step))?;
        assert_eq!(step.to_vec()?, [failing.map_or(u32::MAX, |step| step as u32)]);

        let (mut factor, done) = (oriented(download(&panel)?), failing.unwrap_or(S::N));
        for (_, value) in factor.indexed_iter_mut().filter(|((row, col), _)| row < col) {
            assert_eq!(std::mem::take(value), 7.0.into(), "the other triangle has changed");
        }
        let found = product(&leading(&factor, order, done), &adjoint(&leading(&factor, done, done)));
        check_values("L Lᴴ", &found, &leading(&a, order, done), tolerance)?;
    }
    Ok(())
}

#[test]
fn the_rows_below_the_square_are_solved_too() -> Result<()> {
    check::<OnePanel, 77, 8>(5e-7)?;
    check::<UpperPanel, 24, 93>(2e-15)?;
    check::<PanelOnTensorCores, 83, 64>(2e-15)
}

#[test]
fn a_tile_of_another_shape_is_refused() {
    let refusal = UpperPanel::CHOLESKY.rows_of_panel(Layout::col_major(93, 24)).unwrap_err().to_string();
    assert_eq!(refusal, "the tile for the panel is 93 x 24: give it 24 rows, and at least as many columns");
    assert!(Cholesky::<Size<12>>::CHOLESKY.rows_of_panel(Layout::col_major(24, 12)).is_err());
}
