//! The host's side of dx: devices, buffers, matrices, launches and their errors.

mod arguments;
mod balance;
mod binder;
mod buffer;
mod device;
mod error;
mod gpu;
mod launch;
mod matrix;
mod pipeline;
mod tensor_map;

pub use arguments::{Argument, Arguments};
pub use buffer::{Buffer, Memory, MemoryMut};
pub use device::Device;
pub use dx_emulator::{Counts, Fault, FaultKind, Profile};
pub use error::Error;
pub use launch::{Instance, Kernel, Launcher};
pub use matrix::{Batch, Matrices, MatricesMut, Matrix};
pub use pipeline::Pipeline;
pub use tensor_map::Transport;

type Result<T> = std::result::Result<T, Error>;
