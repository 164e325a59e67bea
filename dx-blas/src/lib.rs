//! Products, solves and factorisations of whole matrices on a device, by kernels that use dx as any user would.
//!
//! A call on device matrices runs on the stream of its output. [`tiled`] has BLAS 3 for matrices in host memory.
//!
//! Each family of types has a cargo feature, and these are all on by default: `f16`, `bf16`, `fp8`, `i8`, `tf32`,
//! `f32`, `f64` and `complex`. The last three also build the solvers, and `complex` turns on `f32` and `f64`. The
//! feature `tiled` builds the module of that name and the types that it needs, and `quantized` builds
//! [`quantized_gemm`] and [`scaled_gemm`]. The feature `batched` is off by default, and builds the batched
//! factorisations, such as `getrf_batched`.
// A build with only some of the types leaves part of the shared code unused.
#![cfg_attr(not(feature = "tiled"), allow(dead_code, unused_imports, unused_macros))]

// Each module uses only those before it.
mod kernels;

mod view;

mod gemm;

#[cfg(feature = "quantized")]
mod quantized;

#[cfg(any(feature = "f32", feature = "f64", feature = "complex"))]
mod solve;

#[cfg(feature = "tiled")]
pub mod tiled;

pub use gemm::copy::copy;
pub use gemm::emulated::EmulationPlan;
pub use gemm::grouped::{GroupedInput, grouped_gemm};
pub use gemm::input::{Half, Input};
pub use gemm::options::{Accumulation, Emulation, GemmOptions};
pub use gemm::product::{gemm, gemm_to_f32, gemm_with};
#[cfg(feature = "complex")]
pub use gemm::three_products::{ComplexInput, gemm_3m};
#[cfg(all(feature = "quantized", feature = "fp8"))]
pub use quantized::scaled::{SCALED_KERNELS, grouped_scaled_gemm, scaled_gemm};
#[cfg(all(feature = "quantized", any(feature = "f16", feature = "bf16")))]
pub use quantized::{
    checkpoints::{GptqFormat, QuantizedInput},
    weights::{Format, QuantizedWeights, grouped_quantized_gemm, quantized_gemm},
};
#[cfg(all(feature = "batched", any(feature = "f32", feature = "f64")))]
pub use solve::batched::{geqrf_batched, geqrs_batched, getrf_batched, getrs_batched, potrf_batched, potrs_batched};
#[cfg(any(feature = "f32", feature = "f64", feature = "complex"))]
pub use solve::{
    getrf::{LuMode, LuOptions, Pivoting, getrf, getrf_with},
    getrs::{Op, getrs},
    potrf::{potrf, potrs},
    solvable::Solvable,
    trsm::{Diagonal, Side, Triangle, trsm},
};
