//! Two chained products, whose intermediate never leaves the registers.

pub mod kernels;
