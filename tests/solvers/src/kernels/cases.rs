//! The instances of `factorisations`: the size, the right-hand sides, the type and the other operators. The package
//! `dx-table` has more.

macro_rules! cholesky_cases {
    ($consumer:ident) => {
        $consumer! {
            block_f64: 21 x 21, 3, f64, (Lower, BlockDim<64>);
            warp_c32: 11 x 11, 2, C32, (Upper, Teams<2, 64>);
            thread_f32: 5 x 5, 1, f32, (Upper, Thread, BlockDim<32>);
            runtime_teams_c64: 13 x 13, 2, C64, (Lower, RuntimeSize, Teams<8, 32>);
        }
    };
}

macro_rules! lu_solve_cases {
    ($consumer:ident) => {
        $consumer! {
            block_f32: 19 x 19, 3, f32, BlockDim<64>;
            runtime_teams_f64: 11 x 11, 2, f64, (RuntimeSize, Teams<16, 32>);
        }
    };
}

macro_rules! qr_cases {
    ($consumer:ident) => {
        $consumer! {
            block_wide_c32: 5 x 9, 2, C32, BlockDim<64>;
            thread_f32: 4 x 3, 2, f32, (Thread, BlockDim<32>);
            square_f32: 3 x 3, 1, f32, Teams<8, 32>;
            runtime_teams_f64: 19 x 9, 3, f64, (RuntimeSize, Teams<8, 32>);
        }
    };
}

macro_rules! least_squares_cases {
    ($consumer:ident) => {
        $consumer! {
            warp_c64: 9 x 5, 2, C64, Teams<1, 32>;
            runtime_teams_f32: 11 x 6, 1, f32, (RuntimeSize, Teams<8, 32>);
        }
    };
}

pub(crate) use {cholesky_cases, least_squares_cases, lu_solve_cases, qr_cases};
