//! Cuts rustc's PTX into one module for each kernel, so that the driver compiles only what is launched. It also adds
//! what rustc cannot express, such as launch bounds. Each rewrite fails on unexpected PTX, as a missed rewrite could
//! hang a GPU.

mod instruction;
mod kernel;
mod module;
mod panic_tail;
mod record;
mod rewrite;
mod signs;
mod stack;

pub use module::Module;
pub use record::Record;
pub use stack::uses_local_memory;
