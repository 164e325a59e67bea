//! What runs on the device, in the order of the modules that launch it.

pub mod gemm;

#[cfg_attr(not(any(feature = "f16", feature = "bf16")), allow(unused))]
pub mod grouped;

pub mod copy;

#[cfg(feature = "complex")]
pub mod parts;

pub mod emulated;

#[cfg(feature = "quantized")]
pub mod quantized;

#[cfg(any(feature = "f32", feature = "f64", feature = "complex"))]
pub mod solve;

#[cfg(feature = "tiled")]
pub mod tiles;

pub type C32 = dx::Complex<f32>;
pub type C64 = dx::Complex<f64>;
