//! Products, solves and LU of whole matrices on a device, by kernels that use dx as any user would.
//!
//! A call on device matrices runs on the stream of its output. [`tiled`] has
//! BLAS 3 for matrices in host memory.

mod choice;
mod copy;
mod gemm;
mod input;
mod kernels;
mod lu;
mod solvable;
pub mod tiled;
mod trsm;

pub use copy::copy;
pub use gemm::{Accumulation, GemmOptions, gemm, gemm_with};
pub use input::Input;
pub use lu::{LuMode, LuOptions, Op, Pivoting, getrf, getrf_with, getrs};
pub use solvable::Solvable;
pub use trsm::{Diagonal, Side, Triangle, trsm};
