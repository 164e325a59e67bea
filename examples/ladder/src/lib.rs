//! From one thread for each element to a pipeline, with what each step costs.

pub mod kernels;
pub mod rungs;
