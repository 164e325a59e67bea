//! The host's side of dx: devices, buffers, matrices, launches and their errors.
//!
//! This crate is a part of `dx-gemm`. Only the items that `dx-gemm` re-exports are stable.

// Each module uses only those before it.
#[macro_use]
mod library;

mod error;

mod driver;

mod device;

mod memory;

mod launch;

mod pipeline;

mod interop;

pub use device::Device;
pub use device::allocator::{Allocator, Owner};
pub use device::event::Event;
pub use dx_emulator::{Counts, Fault, FaultKind, Profile};
pub use error::Error;
pub use interop::{ForeignMemory, ForeignMemoryMut, ForeignStream, Lender};
pub use launch::arguments::{Argument, Arguments};
pub use launch::launcher::{Instance, Kernel, Launcher};
pub use memory::batch::Batch;
pub use memory::buffer::{Buffer, BufferCell, Memory, MemoryMut};
pub use memory::matrices::{Matrices, MatricesMut};
pub use memory::matrix::Matrix;
pub use memory::packed::{Packed, PackedA};
pub use memory::placement::Transport;
pub use memory::relayout::relayout;
pub use memory::transfer::Pinned;
pub use pipeline::Pipeline;
pub use pipeline::emulation::Emulate;
pub use pipeline::groups::Groups;
pub use pipeline::operand::{Implicit, PipelineOperand};

type Result<T> = std::result::Result<T, Error>;
