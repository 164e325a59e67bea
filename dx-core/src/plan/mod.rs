//! The planner, which makes every choice that follows from a description, and the traits that expose them as constants.

pub mod checked;
pub mod descriptor;
pub mod gemm;
pub mod layouts;
pub mod quantized;
pub mod solver;
pub mod storage;
pub mod tiling;
