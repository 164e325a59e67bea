//! The comparison that `try` compiles into its program.

#[path = "../../trial/reference.rs"]
mod reference;

use dx::prelude::*;
use reference::{Inputs, Number, compare, exit_code};

type Small<In, Sum> = Blas<(Size<1, 2, 2>, Precision<In, In, Sum>, Sm<80>)>;

/// For `2 a b + 3 c`, which is `[34, 52]` times `scale`.
fn verdict<G: Descriptor>(scale: f64, found: [f64; 2]) -> Result<f64, String> {
    let numbers = |values: &[f64], scale: f64| values.iter().map(|value| Number::from(value * scale)).collect();
    let (a, b, c) = (numbers(&[1.0, 2.0], scale), numbers(&[3.0, 4.0, 4.0, 8.0], 1.0), numbers(&[4.0, 4.0], scale));
    compare::<G>(G::INSTRUCTION, &Inputs { a, b, c }, [2.0, 3.0].map(Number::from), &found.map(Number::from))
}

#[test]
fn the_bound_follows_the_precision() {
    let off = [34.0, 52.01];
    assert_eq!(verdict::<Small<f32, f32>>(1.0, [34.0, 52.0]), Ok(0.0));
    assert!(verdict::<Small<f16, f16>>(1.0, off).is_ok_and(|part| 0.0 < part && part < 1.0));
    assert!(verdict::<Small<f16, f32>>(1.0, off).unwrap_err().starts_with("(0, 1) is 52.01, not 52"));
    assert!(verdict::<Small<f32, f32>>(1.0, [34.0, 52.000001]).is_ok());
    assert!(verdict::<Small<f64, f64>>(1.0, [34.0, 52.000001]).is_err());
}

#[test]
fn coarse_sums_of_small_whole_numbers_are_held_tightly() {
    assert_eq!(verdict::<Small<bf16, bf16>>(1.0, [34.0, 52.0]), Ok(0.0));
    assert!(verdict::<Small<bf16, bf16>>(1.0, [34.0, 53.0]).is_err());
}

#[test]
fn integers_are_exact_and_wrap() {
    assert_eq!(verdict::<Small<i8, i32>>(4.0, [136.0, 208.0]), Ok(0.0));
    assert!(verdict::<Small<i8, i32>>(4.0, [137.0, 208.0]).is_err());
    assert_eq!(verdict::<Small<i8, i8>>(4.0, [-120.0, -48.0]), Ok(0.0));
}

#[test]
fn a_wrong_or_unwritten_result_exits_with_1() {
    let code = |found| exit_code(&Ok(verdict::<Small<f32, f32>>(1.0, found).is_ok()));
    assert_eq!([[34.0, 52.0], [34.0, 53.0], [f64::NAN, 52.0], [34.0, f64::INFINITY]].map(code), [0, 1, 1, 1]);
    assert_eq!(exit_code(&Err(dx::Error::NoDriver)), 2);
}
