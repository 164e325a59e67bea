//! What `#[kernel]` says of a kernel, in the form that the host and the GPU build share.
#![allow(missing_docs)]

use crate::{Architecture, Descriptor, Dim3};
use dx_layout::{refusal, require};

#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    pub sm: u32,
    pub block: Dim3,
    pub shared: usize,
    pub blocks_per_sm: usize,
}

impl Bounds {
    #[track_caller]
    pub const fn new(sm: u32, block: Dim3, shared: usize, blocks_per_sm: usize) -> Self {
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
        if blocks_per_sm == 0 || blocks_per_sm > 32 {
            refusal!(Invalid, "blocks_per_sm = {} is not valid: use 1 to 32", blocks_per_sm).panic();
        }
        Self { sm, block: require!(block.as_block(1)), shared, blocks_per_sm }
    }

    /// What the builder reads back from the PTX.
    pub const fn words(&self) -> [u32; 6] {
        let Dim3 { x, y, z } = self.block;
        [self.sm, x as u32, y as u32, z as u32, self.shared as u32, self.blocks_per_sm as u32]
    }
}

/// Refuses a description at the user's line, before one of its constants does so at a line of dx.
#[track_caller]
pub const fn check_description<G: Descriptor>() {
    require!(G::UNCHECKED.plan());
}

/// `Into<Dim3>` for constants.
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
