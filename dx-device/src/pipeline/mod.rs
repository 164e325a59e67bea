//! Blocks in which one warpgroup fetches tiles while the others multiply them.
//!
//! One engine runs four parts: a tile scheduler, a producer, a main loop and an epilogue. `OpenPipeline` lets a kernel
//! replace each. `TilePipeline` leaves only the epilogue to the kernel, `GroupedPipeline` has a scheduler for grouped
//! GEMM, and with `Roles` the kernel writes both the producer's loop and the consumers'.

// Each module uses only those before it.
pub(crate) mod mapped;

mod stage;

mod fill;

mod submatrix;

mod pieces;

mod multistage;

mod ring;

mod ping_pong;

mod epilogue;

mod consumers;

mod split_k;

pub(crate) mod parameter;

mod scheduler;

mod scales;

mod tile_queue;
mod tour;

mod groups;

mod work_ring;

mod producer;

mod unaligned;

mod main_loop;

mod engine;

mod open;

pub(crate) mod grouped;

mod tile_pipeline;

mod roles;

mod entry;

pub use consumers::{Consumers, PipelineTile};
pub use entry::{SameForEverySm, enter_kernel, leave_kernel};
pub use epilogue::{Leftover, PendingStore, Staging};
pub use fill::{Fill, FillTransposed, FillWith, fill_transposed, fill_with};
pub use grouped::{GroupTile, GroupWork, GroupedPipeline, RawGroupedPipeline};
pub use groups::GroupTable;
pub use main_loop::{OperandsOf, Step, Steps};
pub use mapped::{Mapped, Output, OutputTile, RawSource, Source, SourceTile};
pub use multistage::Multistage;
pub use open::OpenPipeline;
pub use parameter::RawPipeline;
pub use pieces::{FillWithTiles, fill_with_tiles};
pub use ring::{Filled, Reader, Writer};
pub use roles::{Ring, Rings, Roles};
pub use scheduler::{Bands, PairedRows, TileScheduler, Work, WorkList};
pub use split_k::Sums;
pub use stage::{Slot, Stage, StageOf};
pub use submatrix::{Submatrix, SubmatrixTile};
pub use tile_pipeline::TilePipeline;
