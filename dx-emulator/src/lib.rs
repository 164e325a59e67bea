//! Runs a grid of GPU threads on the CPU: threads are coroutines, and every access is checked and can be counted.
//!
//! [`run`] starts a grid. The other functions are for the code that runs in it, and panic anywhere else.
//!
//! This crate is a part of `dx-gemm`. Only the items that `dx-gemm` re-exports are stable.

mod check;
mod fault;
mod hardware;
mod profile;
mod run;

pub use check::clock::{Scope, fence, fence_proxy};
pub use check::footprint::{Conflict, Footprint, Marks};
pub use check::padding::{
    Filling, Origin, SharedTile, checks_padding, extent_of, peek, report_padding, results_written, set_origins,
    start_filling,
};
pub use check::shared::{name_slice, release_shared};
pub use fault::{Fault, FaultKind};
pub use hardware::asynchronous::{
    commit_copies, commit_products, copy_async, load_for_product, start_product, tie_copies_to_mbarrier, use_registers,
    wait_copies, wait_products,
};
pub use hardware::barrier::{Group, barrier, collective};
pub use hardware::bulk::{Piece, commit_stores, load_bulk, store_bulk, wait_stores};
pub use hardware::mbarrier::{arrive_at_mbarrier, init_mbarrier, wait_for_mbarrier};
pub use hardware::memory::{Address, SHARED_BASE, atomic, load, load_matrix_row, poll, store, store_matrix_row};
pub use profile::counting::count_instructions;
pub use profile::report::{Counts, Profile};
pub use run::grid::{Launch, MAX_RESIDENT_THREADS, Region, between_grids, run};
pub use run::thread::{
    Site, SiteGuard, block_index, consumers, enter, exit, fork, launch_shape, panic_at, refuse, refuse_producer,
    thread_index,
};
