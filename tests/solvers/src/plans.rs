use Algorithm::{Cholesky, Lu, Qr, Trsm};
use dx::SolverOperator;
use dx::prelude::*;

#[derive(Clone, Copy)]
enum Algorithm {
    Trsm,
    Lu,
    Cholesky,
    Qr,
}

/// What the compiler says of these operators.
fn refusal<O: SolverOperator>(solver: Algorithm) -> String {
    let plan = match solver {
        Trsm => O::DESCRIPTION.plan_trsm().map(|plan| plan.common),
        Lu => O::DESCRIPTION.plan_lu().map(|plan| plan.common),
        Cholesky => O::DESCRIPTION.plan_cholesky().map(|plan| plan.common),
        Qr => O::DESCRIPTION.plan_qr().map(|plan| plan.common),
    };
    plan.and_then(|plan| plan.shared_size()).unwrap_err().to_string()
}

#[test]
fn each_refusal_gives_the_cause_and_the_values() {
    for (said, expected) in [
        (refusal::<Upper>(Trsm), "the description has no size"),
        (refusal::<Size<0, 4>>(Trsm), "Size<0, 4> is not valid"),
        (refusal::<Size<4, 4, 4>>(Lu), "a solver has no K, but the size is Size<4, 4, 4>"),
        (refusal::<(Lower, (Size<4>, Upper))>(Trsm), "has Lower or Upper twice"),
        (refusal::<(Size<4>, Warp, Systems<2>)>(Lu), "has Warp, Thread or Systems twice"),
        (refusal::<(Size<4>, Precision<f16>)>(Trsm), "does not work in f16"),
        (refusal::<(Size<4>, BlockDim<48>)>(Trsm), "whole warps, not 48 threads"),
        (refusal::<(Size<4>, BlockDim<96>, Systems<2>)>(Trsm), "96 threads do not divide among Systems<2>"),
        (refusal::<(Size<4>, Systems<0>)>(Lu), "128 threads do not divide among Systems<0>"),
        (refusal::<(Size<4>, Sm<70>)>(Lu), "Sm<70> is not known"),
        (refusal::<(Size<4>, Upper)>(Lu), "an Lu has no side, triangle"),
        (refusal::<(Size<90, 2>, Thread)>(Lu), "a column of 90 f32 does not fit the registers"),
        (refusal::<(Size<64>, Warp, Sm<75>)>(Trsm), "4 x Size<64, 64> need 132096 bytes of shared memory, but Sm<75>"),
        (refusal::<Size<4, 5>>(Cholesky), "a Cholesky needs a square, not Size<4, 5>"),
        (refusal::<(Size<4>, UnitDiagonal)>(Cholesky), "a Cholesky has no side, diagonal"),
        (refusal::<(Size<4>, Lower)>(Qr), "a Qr has no side, triangle"),
        (refusal::<(Size<65, 2>, Precision<f64>, Thread)>(Qr), "a column of 65 f64 does not fit the registers"),
        (refusal::<(Size<4>, RightHandSides<0>)>(Qr), "RightHandSides<0> is not valid"),
        (refusal::<(Size<4>, RightHandSides<2>)>(Trsm), "remove RightHandSides"),
        (refusal::<(Size<4>, RuntimeSize, Systems<2>)>(Lu), "RuntimeSize does not work for 2 systems of 64 threads"),
    ] {
        assert!(said.contains(expected), "{expected:?} is not in: {said}");
    }
}

#[test]
fn the_defaults_are_one_square_f32_system_for_128_threads() {
    type Plain = dx::Lu<Size<8>>;
    assert_eq!((Plain::M, Plain::N, Plain::SYSTEMS, Plain::BLOCK_DIM.count()), (8, 8, 1, 128));
    assert_eq!(Plain::SHARED_SIZE, size_of::<[[f32; 8]; 8]>() + size_of::<[u32; 8]>());
}

#[test]
fn tiles_that_make_no_system_are_refused_with_their_shapes() {
    type Wide = dx::Qr<Size<3, 5>>;
    for (outcome, expected) in [
        (Wide::PLAN.check_sides(Layout::col_major(5, 2)), "the tile for B is 5 x 2, but A has 3 rows"),
        (Wide::PLAN.layout(2).map(drop), "add RightHandSides<K>"),
        (Wide::QR.check_q(Layout::col_major(3, 5)), "the tile for Q is 3 x 5, but Q is 3 x 3"),
        (Wide::QR.check_tall(), "a Qr of Size<3, 5> cannot solve"),
        (dx::Lu::<Size<5, 3>>::LU.check_square(), "an Lu of Size<5, 3> cannot solve"),
    ] {
        let said = outcome.unwrap_err().to_string();
        assert!(said.contains(expected), "{expected:?} is not in: {said}");
    }
}

#[test]
fn factorisations_take_tensor_cores_only_where_they_are_exact_and_described() {
    fn uses_them<O: SolverOperator>() -> [bool; 3] {
        let plans = [
            O::DESCRIPTION.plan_lu().unwrap().common,
            O::DESCRIPTION.plan_cholesky().unwrap().common,
            O::DESCRIPTION.plan_qr().unwrap().common,
        ];
        plans.map(|plan| plan.instruction.unit == dx::Unit::MmaSync)
    }
    assert_eq!(uses_them::<(Size<64>, Precision<f64>, Sm<80>)>(), [true; 3]);
    assert_eq!(uses_them::<(Size<96>, Precision<Complex<f64>>, Sm<90>)>(), [true; 3]);
    assert_eq!(uses_them::<(Size<63>, Precision<f64>, Sm<80>)>(), [false; 3]);
    assert_eq!(uses_them::<(Size<64>, Precision<f64>, Sm<75>)>(), [false; 3]);
    assert_eq!(uses_them::<(Size<64>, Precision<f64>)>(), [false; 3]);
    assert_eq!(uses_them::<(Size<64>, Precision<f32>, Sm<90>)>(), [false; 3]);
    assert_eq!(dx::Lu::<(Size<64>, Precision<f64>, Sm<90>)>::INSTRUCTION.to_string(), "mma.sync.m8n8k4.f64.f64.f64");
}
