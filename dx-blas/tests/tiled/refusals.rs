//! Bad input gets an error with its cause.

use crate::on_cpu;
use dx::{Complex, Device};
use dx_blas::tiled::{Context, Error, Links, Options, Part};
use dx_blas::{Diagonal, Side, Triangle};

#[track_caller]
fn refuses<T>(outcome: Result<T, Error>, words: &str) {
    let message = outcome.err().expect("it was accepted").to_string();
    assert!(message.contains(words), "{message}");
}

#[test]
fn bad_options() {
    refuses(Context::new(on_cpu(0, 4)), "the number of devices is \"0\": use 1 to 64");
    refuses(Context::new(on_cpu(1, 0)), "the side of a tile is \"0\": use 1 to 32768");
    refuses(Context::new(Options::default().with_devices(Device::cpu().with_sm(75))), "sm_75)\": use sm_80 or later");
    refuses(Context::new(on_cpu(2, 4).with_links(Links::new(8, 15.0, |_, _| 48.0))), "the links join is \"8\": use 2");
    refuses(Context::new(on_cpu(2, 4).with_links(Links::new(2, 15.0, |_, _| f64::NAN))), "a link is \"NaN\"");
}

#[test]
fn the_default_tile_shrinks_with_the_cache() {
    let options = |limit| Options::default().with_devices([Device::cpu()]).with_cache_limit(limit);
    assert_eq!(
        [1536 << 20, 1535 << 20, 0].map(|limit| Context::new(options(limit)).unwrap().tile_size()),
        [4096, 2048, 1]
    );
}

#[test]
fn bad_matrices_and_calls() -> Result<(), Error> {
    let (one, lower) = (Complex::new(1.0, 0.0), Triangle::Lower);
    let (fixed, mut values, mut large) = ([one; 12], [one; 12], [one; 64]);
    Context::new(on_cpu(1, 8).with_cache_limit(1000))?.scope(|scope| {
        refuses(scope.register(&fixed, 4, 3, 3), "the leading dimension 3 is less than the 4 rows");
        refuses(scope.register(&fixed, 4, 3, 5), "needs 14 elements, but there are 12");
        refuses(scope.register(&fixed, 2, usize::MAX, usize::MAX), "but there are 12");
        let (a, c) = (scope.register(&fixed, 4, 3, 4)?, scope.register_mut(&mut values, 4, 3, 4)?);
        refuses(a.submatrix(2..5, 0..1), "rows 2..5 and columns 0..1 are no part of a 4 x 3 matrix");
        let (square, top) = (a.submatrix(0..3, 0..3)?, c.submatrix(0..3, 0..3)?);

        refuses(scope.gemm(one, a, a, one, c), "gemm needs B to be 3 x 3, but it is 4 x 3");
        refuses(scope.gemmt(lower, one, a, square, one, c), "gemmt needs C to be 4 x 4, but it is 4 x 3");
        refuses(scope.symm(Side::Left, lower, one, square, a, one, c), "symm needs A to be 4 x 4, but it is 3 x 3");
        refuses(scope.her2k(lower, one, square, a, 1.0, top), "her2k needs B to be 3 x 3, but it is 4 x 3");
        refuses(scope.trsm(Side::Right, lower, Diagonal::Unit, one, a, c), "trsm needs A to be 3 x 3, but it is 4 x 3");
        refuses(scope.gemm(one, a, top, one, c), "the result of gemm shares elements with its input B");
        refuses(scope.gemm(one, c, top, one, a), "gemm cannot write a matrix that was registered as read-only");
        refuses(scope.syrk(lower, one, square, one, top.adjoint()), "syrk cannot take this matrix conjugated");
        refuses(scope.columns(c.transposed(), Part::All), "columns cannot take this matrix transposed");
        refuses(scope.columns_mut(a, Part::All), "read-only");

        let large = scope.register_mut(&mut large, 8, 8, 8)?.submatrix(0..3, 0..3)?;
        refuses(
            scope.syrk(lower, one, square, one, large),
            "needs 1408 bytes for tiles of side 8, but the cache's limit is 1000",
        );
        scope.release(a)?;
        refuses(scope.syrk(lower, one, square, one, top), "syrk got a matrix that is not registered");
        Ok(())
    })?;
    assert_eq!(values, [one; 12]);
    Ok(())
}

#[test]
fn an_empty_matrix_may_have_any_other_sizes() -> Result<(), Error> {
    let mut context = Context::new(on_cpu(1, 8))?;
    context.scope(|scope| {
        let (wide, none) =
            (scope.register_mut::<f64>(&mut [], 0, usize::MAX, usize::MAX)?, scope.register(&[], 0, 0, 0)?);
        scope.pin(wide)?;
        scope.trmm(Side::Left, Triangle::Upper, Diagonal::Unit, 2.0, none, wide)
    })?;
    assert_eq!(context.counters()?.tasks, [0]);
    Ok(())
}
