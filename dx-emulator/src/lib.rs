//! Runs a grid of GPU threads on the CPU: threads are coroutines, and memory is checked.
//!
//! [`run`] starts a grid. The other functions are for the code that runs in it, and panic anywhere else.

mod block;
mod fault;
mod grid;
mod memory;
mod sync;
mod thread;

pub use fault::{Fault, FaultKind};
pub use grid::{Launch, MAX_RESIDENT_THREADS, Region, run};
pub use memory::*;
pub use sync::{Group, barrier, collective};
pub use thread::{Site, SiteGuard, block_index, enter, launch_shape, refuse, thread_index};
