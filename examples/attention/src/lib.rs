//! Attention's forward pass, with an online softmax.

pub mod kernels;
