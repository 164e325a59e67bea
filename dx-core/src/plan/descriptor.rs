//! A description as a type, and the constants that can be read from it.

use super::gemm::Plan;
use crate::description::gemm::{Description, Role};
use crate::description::machinery::{StoredTypes, Types};
use crate::description::operators::Operator;
use crate::element::Element;
use crate::quantized::word::StorageOfA;
use crate::sealed::Sealed;
use crate::target::dim3::Dim3;
use crate::target::instruction::Instruction;
use core::marker::PhantomData;
use dx_layout::{MAX_VECTOR_BYTES, Order, require};

/// The description of a matrix product within one block: a tuple of operators in any order, each at most once.
///
/// [`Size`](crate::Size) and [`Sm`](crate::Sm) are required, and every other [`Operator`] has a default. From them dx
/// chooses the instruction, the number of threads and the layouts at compile time. [`Descriptor`] has those choices as
/// constants, and the trait `Gemm` has the products. An invalid description is a compile error that says why.
///
/// ```
/// # use dx_core as dx;
/// use dx::*;
///
/// type Product = Blas<(Size<128, 128, 64>, Precision<f16, f16, f32>, MaxAlignment, Sm<90>)>;
///
/// assert_eq!(Product::INSTRUCTION.to_string(), "wgmma.m64n128k16.f32.f16.f16");
/// assert_eq!(Product::BLOCK_DIM.count(), 256);
/// assert_eq!(get_shared_storage_size_ab::<Product>(), 32768);
/// ```
pub struct Blas<Operators>(PhantomData<Operators>);

macro_rules! for_each_role {
    ($value:expr, $method:ident) => {
        [require!($value.$method(Role::A)), require!($value.$method(Role::B)), require!($value.$method(Role::C))]
    };
}

/// The types and constants of a [`Blas`]. If the description lacks what a constant needs, or is invalid, reading that
/// constant is a compile error that says why. Arrays hold the values for A, B and C, in that order.
#[diagnostic::on_unimplemented(message = "`{Self}` is not a description: write `Blas<(Size<M, N, K>, Sm<..>, ..)>`")]
pub trait Descriptor: Described + Sealed + Sized + 'static {
    /// The type in which A is multiplied.
    type A: Element;
    /// The type in which B is multiplied.
    type B: Element;
    /// The type of the sum, and of alpha and beta.
    type C: Element;
    /// The type of A in shared memory. For 4-bit codes, it is a [`PackedWord`](crate::PackedWord).
    type StoredA: Element;
    /// The type of B in shared memory.
    type StoredB: Element;
    /// The type of C in shared memory.
    type StoredC: Element;

    /// The description as a value.
    const DESCRIPTION: Description = *require!(Self::UNCHECKED.each_once());
    /// The instruction, block, layouts and fragments that dx chooses for the description.
    const PLAN: Plan = require!(Self::DESCRIPTION.plan());
    /// Whether the description has a [`Size`](crate::Size) and an [`Sm`](crate::Sm).
    const IS_COMPLETE: bool = Self::DESCRIPTION.is_complete();
    /// Whether the description is valid, and fits its own architecture: see [`Description::fits`].
    const FITS: bool = Self::DESCRIPTION.plan().is_ok();

    /// The rows of A and C.
    const M: usize = require!(Self::DESCRIPTION.size())[0];
    /// The columns of B and C.
    const N: usize = require!(Self::DESCRIPTION.size())[1];
    /// The columns of A and rows of B.
    const K: usize = require!(Self::DESCRIPTION.size())[2];
    /// The orders of A, B and C.
    const ARRANGEMENT: [Order; 3] = Self::DESCRIPTION.arrangement();
    /// The alignments of A, B and C in shared memory, in bytes.
    const ALIGNMENT: [usize; 3] = for_each_role!(Self::DESCRIPTION, alignment);
    /// The leading dimensions of the plain layouts of A, B and C, in elements.
    const LEADING_DIMENSION: [usize; 3] = for_each_role!(Self::DESCRIPTION, leading_dimension);
    /// The architecture, as ten times its compute capability.
    const SM: u32 = require!(Self::DESCRIPTION.architecture()).sm;
    /// The block size to launch with.
    const BLOCK_DIM: Dim3 = Self::PLAN.block_dim();
    /// Whether each warp computes a product of its own.
    const WARP_SCOPE: bool = matches!(Self::DESCRIPTION.warp_scope, Some(true));
    /// Whether the description has [`FastAccumulation`](crate::FastAccumulation).
    const FAST_ACCUMULATION: bool = matches!(Self::DESCRIPTION.fast_accumulation, Some(true));

    /// The block size that the description gets without a [`BlockDim`](crate::BlockDim).
    const SUGGESTED_BLOCK_DIM: Dim3 = require!(Self::DESCRIPTION.suggested_block_dim());
    /// The padded leading dimensions with which plain layouts have no bank conflicts.
    const SUGGESTED_LEADING_DIMENSION: [usize; 3] = [
        Self::PLAN.suggested_leading_dimension(Role::A),
        Self::PLAN.suggested_leading_dimension(Role::B),
        Self::PLAN.suggested_leading_dimension(Role::C),
    ];
    /// The alignments that allow the widest loads.
    const SUGGESTED_ALIGNMENT: [usize; 3] = [MAX_VECTOR_BYTES; 3];
    /// The bytes of shared memory that A and B need with the suggested layouts.
    const SUGGESTED_TILES_SIZE: usize = require!(
        Self::DESCRIPTION.shared_size([Self::PLAN.suggested_layout(Role::A), Self::PLAN.suggested_layout(Role::B)])
    );
    /// The instruction that runs on the suggested layouts. For other layouts, see [`Plan::instruction_for`].
    const INSTRUCTION: Instruction = Self::PLAN.instruction();
}

/// A type with a description for `#[kernel]` to check.
#[doc(hidden)]
#[diagnostic::on_unimplemented(message = "`{Self}` is not a description: write `Blas<(Size<M, N, K>, Sm<..>, ..)>`")]
pub trait Described {
    const UNCHECKED: Description;
    /// Whether its block has a producer.
    const HAS_PRODUCER: bool = false;
}

impl<O: Operator> Described for Blas<O> {
    const UNCHECKED: Description = O::DESCRIPTION;
}

type Compute<O> = <O as Operator>::Compute<(f32, f32, f32)>;
type Stored<O> =
    <O as Operator>::Stored<(<Compute<O> as Types>::A, <Compute<O> as Types>::B, <Compute<O> as Types>::C, (), ())>;

impl<O: Operator> Sealed for Blas<O> {}

impl<O: Operator> Descriptor for Blas<O> {
    type A = <Compute<O> as Types>::A;
    type B = <Compute<O> as Types>::B;
    type C = <Compute<O> as Types>::C;
    type StoredA = <<Stored<O> as StoredTypes>::A as StorageOfA>::Stored<
        <Stored<O> as StoredTypes>::Scales,
        <Stored<O> as StoredTypes>::ZeroPoints,
    >;
    type StoredB = <Stored<O> as StoredTypes>::B;
    type StoredC = <Stored<O> as StoredTypes>::C;
}
