//! What a dx kernel calls: views, slicing, copies, products and accumulators.
//!
//! On the GPU each of these becomes PTX. On the CPU the same code runs, and each instruction is replaced by its *twin*:
//! a Rust function that emulates it.
//!
//! The GPU build inlines everything, and LLVM optimises a function's code again in each caller. So a function that
//! mostly forwards a call is `inline(always)` on the GPU, which merges it into its caller before that work.
//!
//! This crate is a part of `dx-gemm`. Only the items that `dx-gemm` re-exports are kept stable.
#![no_std]
#![cfg_attr(target_os = "cuda", feature(asm_experimental_arch, link_llvm_intrinsics), allow(internal_features))]
// The builder sets this for a rustc that has no `extern "llvm-intrinsic"`.
#![cfg_attr(dx_unadjusted_abi, feature(abi_unadjusted))]
// LLVM unrolls counted loops most reliably, and an array whose index is not a constant goes to local memory.
#![allow(clippy::needless_range_loop)]

#[cfg(not(target_os = "cuda"))]
extern crate std;

// Each module uses only those before it.
#[doc(hidden)]
pub mod arch;

mod numeric;

mod view;

mod memory;

pub mod thread;

mod fragment;

mod gemm;

mod solver;

mod pipeline;

#[doc(hidden)]
pub mod signature;

mod assertions;

pub use fragment::accumulator::Accumulator;
pub use fragment::row_col::{PerCol, PerLine, PerRow};
pub use gemm::{Codes, Decoded, Gemm, LeftOperand};
pub use memory::copy::{copy, copy_commit, copy_wait, copy_wait_prior, copy_with};
pub use memory::slicer::{SharedMemory, Slice, Slices};
pub use numeric::convert::convert;
pub use numeric::math;
pub use numeric::pair::{Pair, PairElement};
pub use pipeline::*;
pub use solver::{CholeskySolver, LuSolver, QrSolver, Solver, SolverTile, TriangularSolver};
pub use view::access::{Tile, TileMut};
#[doc(hidden)]
pub use view::addressing::{Addressing, FractalAddressing, MAX_EXTENT};
pub use view::atomic::{Atomic, AtomicElement, AtomicSum};
pub use view::batch::{GlobalBatch, GlobalBatchMut};
pub use view::form::{Aligned, Cropped, Fixed, Form, Fractal, Ordered, OwnShape, PlainForm, Strided};
pub use view::gather::{GatheredRows, GatheredTile, RowIndex};
pub use view::global::{Global, GlobalMut, GlobalTile};
pub use view::shape::{Shaped, assert_shapes};
pub use view::shared::Shared;
pub use view::transform::{Operand, OutputOperand, Transformed};
pub use view::vector::{GlobalVector, GlobalVectorMut, SharedVector};

mod sealed {
    pub trait Sealed {}

    impl<T: Sealed, const LEN: usize> Sealed for [T; LEN] {}
}

/// Implements `Clone` and `Copy`, without the bounds that a derive would put on marker types.
macro_rules! copyable {
    ([$($generics:tt)*] $type:ty) => {
        impl<$($generics)*> Clone for $type {
            #[inline(always)]
            fn clone(&self) -> Self {
                *self
            }
        }

        impl<$($generics)*> Copy for $type {}
    };
}
pub(crate) use copyable;
