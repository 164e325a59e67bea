//! Runs a grid of GPU threads on the CPU: threads are coroutines, and every access is checked and can be counted.
//!
//! [`run`] starts a grid. The other functions are for the code that runs in it, and panic anywhere else.

mod asynchronous;
mod block;
mod clock;
mod counting;
mod fault;
mod global_check;
mod grid;
mod memory;
mod profile;
mod shared_check;
mod sync;
mod thread;

pub use asynchronous::{
    commit_copies, commit_products, copy_async, load_for_product, start_product, use_registers, wait_copies,
    wait_products,
};
pub use clock::{Scope, fence, fence_proxy};
pub use counting::count_instructions;
pub use fault::{Fault, FaultKind};
pub use grid::{Launch, MAX_RESIDENT_THREADS, Region, run};
pub use memory::{Address, SHARED_BASE, atomic, load, load_matrix_row, poll, store};
pub use profile::{Counts, Profile};
pub use shared_check::{name_slice, release_shared};
pub use sync::{Group, barrier, collective};
pub use thread::{Site, SiteGuard, block_index, enter, launch_shape, refuse, thread_index};
