//! A whole GEMM on the register API, which loads one pair of tiles while it multiplies another.

pub mod kernels;
