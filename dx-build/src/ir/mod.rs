//! Checks and repairs the kernels' LLVM IR, which has information that their PTX lacks.

mod backend;
// `emit` links only inside rustc's process, so `backend` compiles it separately. It is declared here for clippy.
#[cfg(clippy)]
#[allow(dead_code)]
mod emit;
mod repair;
mod statics;

pub use backend::to_ptx;
pub use repair::repaired;
pub use statics::refuse_mutable_statics;
