//! Products and copies of matrices on a device.

// Each module uses only those before it.
pub mod options;

pub mod choice;

mod passes;

pub mod input;

pub mod emulated;

pub mod copy;

pub mod repack;

pub mod product;

mod for_pipelines;

#[cfg_attr(not(any(feature = "f16", feature = "bf16")), allow(unused))]
pub mod grouped;

#[cfg(feature = "complex")]
pub mod three_products;
