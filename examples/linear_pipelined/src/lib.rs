//! A linear layer with its bias and activation, as the epilogue of a pipeline.

pub mod kernels;
