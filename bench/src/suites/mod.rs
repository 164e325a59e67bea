//! What is measured.

pub mod attention;
pub mod batched_solve;
pub mod blas3;
pub mod block;
pub mod cholesky;
pub mod drop_in;
pub mod emulated;
pub mod experts;
pub mod fractal;
pub mod fused;
pub mod gathers;
pub mod long_sums;
pub mod lu;
pub mod pipeline;
pub mod python;
pub mod quantized;
pub mod sweep;
pub mod whole;
