//! A pipeline in f64 with its own epilogue, whose product is emulated on the tensor cores for bytes.

pub mod kernels;
