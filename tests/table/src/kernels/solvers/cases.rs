//! More instances of the kernels of `tests/solvers`. With those, each factorisation has every type and every scope.

macro_rules! cholesky_cases {
    ($consumer:ident) => {
        $consumer! {
            one_element: 1 x 1, 1, f32, BlockDim<32>;
            more_rows_than_threads: 43 x 43, 35, f32, (Lower, BlockDim<32>);
            whole_panels: 16 x 16, 4, f64, (Upper, Teams<4, 32>);
            teams_of_64: 17 x 17, 1, C64, (Upper, Teams<2, 128>);
            crowded: 10 x 10, 2, C32, (Lower, BlockDim<288>);
            thread_two_panels: 9 x 9, 2, f64, (Lower, Thread, BlockDim<32>);
            tensor_cores: 67 x 67, 1, f64, (Lower, Sm<80>, BlockDim<96>);
            runtime_tensor_cores: 64 x 64, 1, f64, (Upper, RuntimeSize, Sm<90>, Teams<2, 64>);
            complex_tensor_cores: 65 x 65, 1, C64, (Upper, Sm<80>, BlockDim<64>);
            runtime_block: 37 x 37, 3, C32, (Upper, RuntimeSize, BlockDim<96>);
            runtime_thread: 4 x 4, 2, f32, (Lower, RuntimeSize, Thread, BlockDim<32>);
        }
    };
}

macro_rules! lu_solve_cases {
    ($consumer:ident) => {
        $consumer! {
            thread_c32: 3 x 3, 2, C32, (Thread, BlockDim<32>);
            warp_c64: 9 x 9, 35, C64, Teams<2, 64>;
            tensor_cores: 67 x 67, 1, f64, (Sm<80>, BlockDim<96>);
            runtime_tensor_cores: 64 x 64, 1, C64, (RuntimeSize, Sm<80>, BlockDim<32>);
            runtime_block: 35 x 35, 2, f32, (RuntimeSize, BlockDim<64>);
            runtime_thread: 4 x 4, 1, C64, (RuntimeSize, Thread, BlockDim<32>);
        }
    };
}

macro_rules! qr_cases {
    ($consumer:ident) => {
        $consumer! {
            one_element: 1 x 1, 1, C32, BlockDim<32>;
            several_rounds: 35 x 35, 5, f64, BlockDim<32>;
            more_columns_than_threads: 3 x 70, 3, f32, BlockDim<64>;
            long_columns: 19 x 2, 1, C64, Teams<16, 32>;
            teams_of_64: 13 x 7, 13, f32, Teams<2, 128>;
            tensor_cores: 67 x 65, 9, f64, (Sm<80>, BlockDim<96>);
            runtime_tensor_cores: 64 x 70, 8, C64, (RuntimeSize, Sm<80>, BlockDim<64>);
            runtime_block: 17 x 21, 4, C64, (RuntimeSize, BlockDim<96>);
        }
    };
}

macro_rules! least_squares_cases {
    ($consumer:ident) => {
        $consumer! {
            one_column: 70 x 1, 1, f32, BlockDim<64>;
            square: 19 x 19, 3, f64, Teams<8, 32>;
            thread_c32: 4 x 2, 2, C32, (Thread, BlockDim<32>);
            runtime_block: 40 x 18, 2, f64, (RuntimeSize, BlockDim<64>);
        }
    };
}

pub(crate) use {cholesky_cases, least_squares_cases, lu_solve_cases, qr_cases};
