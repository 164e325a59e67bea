//! Products of whole matrices on a device, by kernels that use dx as any user would.

mod choice;
mod gemm;
mod input;
mod kernels;

pub use gemm::{Accumulation, gemm, gemm_with};
pub use input::Input;
