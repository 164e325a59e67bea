//! The launch bounds that `#[kernel]` gives a kernel, in the form that the host and the GPU build share.
#![allow(missing_docs)]

use super::fingerprint::Fingerprint;
use super::tensor_map::{MAX_TENSOR_MAPS, TENSOR_MAP_BYTES};
use crate::pipeline::plan::PipelinePlan;
use crate::plan::descriptor::Descriptor;
use crate::target::architecture::{Architecture, WARP_SIZE};
use crate::target::dim3::Dim3;
use crate::target::tensor_box::TensorBox;
use dx_layout::{min, refusal, require};

/// When a block splits into consumer warps and a producer warpgroup. From then on, the block's barriers and thread
/// count cover only the consumers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Fork {
    Never,
    /// Before any of the kernel's own code.
    AtEntry,
    /// Where the kernel calls `run`.
    AtRun,
}

impl Fork {
    /// The fork of a kernel with no pipeline parameter. `Roles` needs 128, 256 or 384 consumers and the producer.
    pub const fn of_roles(may_have_roles: bool, block: Dim3) -> Self {
        if may_have_roles && matches!(block, Dim3 { x: 256 | 384 | 512, y: 1, z: 1 }) {
            Self::AtRun
        } else {
            Self::Never
        }
    }
}

/// How many words [`Bounds::words`] has.
pub const RECORD_WORDS: usize = 14;

#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    pub sm: u32,
    pub block: Dim3,
    pub shared: usize,
    pub blocks_per_sm: usize,
    pub pipeline: Option<&'static PipelinePlan>,
    pub fork: Fork,
    /// For each parameter, its TMA boxes if it is a `Source` whose layout depends on the architecture.
    pub boxes: &'static [Option<TensorBox>],
}

/// Each option has its own check, so that a compile error points at that option.
impl Bounds {
    #[track_caller]
    pub const fn checked_sm(sm: u32) -> u32 {
        require!(Architecture::of(sm)).sm
    }

    #[track_caller]
    pub const fn checked_block(block: Dim3) -> Dim3 {
        require!(block.as_block(1))
    }

    #[track_caller]
    pub const fn checked_shared(shared: usize, sm: u32) -> usize {
        let limit = require!(Architecture::of(sm)).shared_bytes;
        if shared > limit {
            refusal!(
                SharedMemory,
                "the kernel asks for {} bytes of shared memory, but sm = {} has {}: use smaller or fewer tiles",
                shared,
                sm as usize,
                limit
            )
            .panic();
        }
        shared
    }

    #[track_caller]
    pub const fn checked_blocks_per_sm(blocks_per_sm: usize, block: Dim3, sm: u32) -> usize {
        let architecture = require!(Architecture::of(sm));
        let limit = min(architecture.blocks_per_sm, architecture.warps_per_sm / block.count().div_ceil(WARP_SIZE));
        if blocks_per_sm == 0 || blocks_per_sm > limit {
            refusal!(
                Invalid,
                "blocks_per_sm = {} is not valid for {} threads on sm = {}: use 1 to {}",
                blocks_per_sm,
                block.count(),
                sm as usize,
                limit
            )
            .panic();
        }
        blocks_per_sm
    }

    pub const fn architecture(&self) -> Architecture {
        require!(Architecture::of(self.sm))
    }

    /// A hash of everything that a launch relies on, including the fingerprints of the `parameters`.
    pub const fn fingerprint(&self, parameters: &[usize]) -> u32 {
        let Dim3 { x, y, z } = self.block;
        let mut all =
            Fingerprint::NEW.numbers(&[self.sm as usize, x, y, z, self.shared, self.fork as usize]).numbers(parameters);
        let mut boxes = self.boxes;
        while let [first, rest @ ..] = boxes {
            (all, boxes) = (all.boxes(*first), rest);
        }
        all = all.pipeline(self.pipeline);
        (all.0 ^ all.0 >> 32) as u32
    }

    /// The record that the builder reads back from the PTX. It includes the architecture's limits, as the builder has
    /// no table of them.
    pub const fn words(&self, parameters: &[usize]) -> [u32; RECORD_WORDS] {
        let (Dim3 { x, y, z }, architecture) = (self.block, self.architecture());
        let resident_threads = self.blocks_per_sm * self.block.count().next_multiple_of(WARP_SIZE);
        [
            self.sm,
            architecture.is_specific() as u32,
            architecture.ptx_version[0],
            architecture.ptx_version[1],
            x as u32,
            y as u32,
            z as u32,
            self.shared as u32,
            self.blocks_per_sm as u32,
            self.fork as u32,
            architecture.registers_per_thread(resident_threads) as u32,
            architecture.parameter_bytes() as u32,
            (MAX_TENSOR_MAPS * TENSOR_MAP_BYTES) as u32,
            self.fingerprint(parameters),
        ]
    }
}

/// The plan of a pipeline in a kernel for `sm`, or a refusal at the user's line.
#[track_caller]
pub const fn plan_pipeline<G: Descriptor>(sm: u32) -> PipelinePlan {
    let plan = require!(G::UNCHECKED.plan());
    if plan.architecture.sm != sm {
        refusal!(
            Invalid,
            "the pipeline has Sm<{}>, but the kernel has sm = {}: give both one value",
            plan.architecture.sm as usize,
            sm as usize
        )
        .panic();
    }
    require!(plan.pipeline())
}

/// Stands in for `Into<Dim3>`, which a constant cannot call.
pub struct BlockArgument<T>(pub T);

impl BlockArgument<Dim3> {
    pub const fn dim(self) -> Dim3 {
        self.0
    }
}

impl BlockArgument<usize> {
    pub const fn dim(self) -> Dim3 {
        Dim3::new(self.0, 1, 1)
    }
}

impl BlockArgument<(usize, usize)> {
    pub const fn dim(self) -> Dim3 {
        Dim3::new(self.0.0, self.0.1, 1)
    }
}

impl BlockArgument<(usize, usize, usize)> {
    pub const fn dim(self) -> Dim3 {
        Dim3::new(self.0.0, self.0.1, self.0.2)
    }
}

/// The type of a kernel's `INDEX`th parameter.
pub trait ParameterAt<const INDEX: usize> {
    type Type;
}

/// Names a type whose lifetimes are elided, by way of a function that returns it.
pub trait Returns {
    type Output;
}

impl<F: FnOnce(&'static ()) -> R, R> Returns for F {
    type Output = R;
}
