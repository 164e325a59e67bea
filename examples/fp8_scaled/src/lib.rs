//! An fp8 product with a scale for each piece of A and of B.

pub mod kernels;
