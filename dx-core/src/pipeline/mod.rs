//! How a pipeline splits a block into producer and consumers, and schedules tiles among blocks.

// Each module uses only those before it.
pub mod plan;

pub mod tile_order;

pub mod stream_k;

pub mod sharing;

pub mod problem;

pub mod cycles;

pub mod cost_model;
