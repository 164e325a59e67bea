//! Element types, descriptions, and the planner that turns a description into a plan.
//!
//! The planner consists of `const fn`s over plain structs. Types only carry constants to them.
//!
//! This crate is a part of `dx-gemm`. Only the items that `dx-gemm` re-exports are stable.
#![no_std]
#![deny(unsafe_code)]

// Each module uses only those before it.
mod packing;

mod element;

mod quantized;

mod divisor;

mod target;

mod description;

mod plan;

mod pipeline;

mod abi;

#[doc(hidden)]
pub use abi::bounds::{BlockArgument, Bounds, Fork, ParameterAt, RECORD_WORDS, Returns, plan_pipeline};
pub use abi::fingerprint::Fingerprint;
pub use abi::parameter::Parameter;
pub use abi::tensor_map::{Dimension, MAX_TENSOR_MAPS, TENSOR_MAP_BYTES, TensorMap};
pub use description::gemm::{Description, Role};
pub use description::operators::{
    Alignment, Arrangement, BlockDim, ColMajor, FastAccumulation, LeadingDimension, Major, MaxAlignment, Operator,
    Precision, RequiredMantissaBits, RowMajor, Size, Sm, Storage, TypedSize, Warp, WholeRows,
};
pub use description::solver::SolverDescription;
pub use description::solver_operators::{
    Cholesky, ConjugateTranspose, Left, Lower, Lu, Qr, Right, RightHandSides, RuntimeSize, SolverElement,
    SolverOperator, Systems, Thread, Transpose, Trsm, UnitDiagonal, Upper,
};
pub use divisor::Divisor;
pub use element::{Complex, Element, ElementType, Scalar, bf16, e4m3, e5m2, f16, tf32};
pub use packing::{CodeType, Packing};
pub use pipeline::cost_model::{CLUSTERS, Choice, CostModel, Estimate};
pub use pipeline::plan::{
    DEFAULT_MAX_DEPTH, MAX_SPLIT_SUMS, MAX_TRADING_BLOCKS, MIN_DEPTH, PRODUCER_THREADS, PipelinePlan, RolePlan,
    SCRATCH_FLAG_BYTES, STAGE_BARRIER_BYTES, STAGING_BYTES, WORK_BYTES, WORK_RING_DEPTH, sums_at_once,
};
pub use pipeline::problem::{Fetch, Problem};
pub use pipeline::sharing::Sharing;
pub use pipeline::stream_k::{Deal, Rounds, Share, chunk_steps};
pub use pipeline::tile_order::{Grouping, MAX_COUNT, TileIndex, TileOrder, Workload};
#[doc(hidden)]
pub use plan::checked::{Checked, check_description};
pub use plan::descriptor::{Blas, Described, Descriptor};
pub use plan::gemm::Plan;
pub use plan::quantized::ScaleTile;
pub use plan::solver::cholesky::CholeskyPlan;
pub use plan::solver::common::SolverPlan;
pub use plan::solver::lu::{LuPlan, Panel};
pub use plan::solver::qr::{Columns, QrPlan};
pub use plan::solver::substitution::{Strips, Substitution};
pub use plan::solver::trsm::TrsmPlan;
pub use plan::storage::*;
pub use plan::tiling::{Split, Tiling};
pub use quantized::codes::{Code, e2m1, i4, u4};
pub use quantized::scales::{BlockScales, Scale, ScalesA, ScalesB, ZeroPointsA, e8m0};
pub use quantized::word::{PackedWord, Quantized};
pub use target::architecture::{Architecture, Feature, Features, MAX_REGISTERS, WARP_SIZE};
pub use target::dim3::Dim3;
pub use target::hardware::Hardware;
pub use target::instruction::{Instruction, Opcode, Unit};
pub use target::tensor_box::TensorBox;
pub use target::wgmma::Canonical;
pub use typenum;

mod sealed {
    pub trait Sealed {}
}
