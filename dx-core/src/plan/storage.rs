//! The layouts and shared-memory sizes of a description, under cuBLASDx's names.

use super::descriptor::Descriptor;
use crate::description::gemm::Role;
use core::marker::PhantomData;
use dx_layout::{Layout, Refusal, TileLayout, attempt, require};

macro_rules! layouts {
    ($($role:ident: $gmem:ident $smem:ident $suggest:ident $Plain:ident $Suggested:ident;)*) => {$(
        #[doc = concat!("The packed layout of ", stringify!($role), " in global memory, in its arrangement.")]
        ///
        /// [`Layout::with_ld`] and [`Layout::strided`] give it a leading dimension.
        pub const fn $gmem<G: Descriptor>() -> Layout {
            const {
                let [rows, cols] = require!(G::DESCRIPTION.shape(Role::$role));
                Layout::packed(rows, cols, G::ARRANGEMENT[Role::$role as usize])
            }
        }

        #[doc = concat!("The plain layout of ", stringify!($role), " in shared memory.")]
        pub const fn $smem<G: Descriptor>() -> Layout {
            $Plain::<G>::LAYOUT
        }

        #[doc = concat!("The layout of ", stringify!($role), " that suits the instruction and has no bank conflicts.")]
        pub const fn $suggest<G: Descriptor>() -> Layout {
            $Suggested::<G>::LAYOUT
        }

        #[doc = concat!("[`", stringify!($smem), "`] as a type.")]
        pub struct $Plain<G>(PhantomData<G>);

        impl<G: Descriptor> TileLayout for $Plain<G> {
            const LAYOUT: Layout = require!(G::DESCRIPTION.layout(Role::$role));
        }

        #[doc = concat!("[`", stringify!($suggest), "`] as a type.")]
        pub struct $Suggested<G>(PhantomData<G>);

        impl<G: Descriptor> TileLayout for $Suggested<G> {
            const LAYOUT: Layout = G::PLAN.suggested_layout(Role::$role);
        }
    )*};
}

layouts! {
    A: get_layout_gmem_a get_layout_smem_a suggest_layout_smem_a PlainA SuggestedA;
    B: get_layout_gmem_b get_layout_smem_b suggest_layout_smem_b PlainB SuggestedB;
    C: get_layout_gmem_c get_layout_smem_c suggest_layout_smem_c PlainC SuggestedC;
}

/// Returns the bytes of shared memory for A, B and C with plain layouts, as `Gemm::execute_shared` needs them.
pub const fn get_shared_storage_size<G: Descriptor>() -> usize {
    const { require!(G::DESCRIPTION.shared_size::<3>(require!(G::DESCRIPTION.layouts()))) }
}

/// Returns the bytes of shared memory for A and B with plain layouts, for a product whose C is an accumulator.
pub const fn get_shared_storage_size_ab<G: Descriptor>() -> usize {
    const { require!(G::DESCRIPTION.shared_size::<2>(require!(G::DESCRIPTION.layouts()))) }
}

/// Returns [`get_shared_storage_size`] for leading dimensions that are given at run time, in elements.
///
/// # Errors
/// If a leading dimension is too short, or the size overflows.
#[inline]
pub const fn get_shared_storage_size_with_ld<G: Descriptor>(
    lda: usize,
    ldb: usize,
    ldc: usize,
) -> Result<usize, Refusal> {
    let description = G::DESCRIPTION.with_leading_dimension([lda, ldb, ldc]);
    description.shared_size::<3>(attempt!(description.layouts()))
}

/// Returns [`get_shared_storage_size_ab`] for leading dimensions that are given at run time, in elements.
///
/// # Errors
/// If a leading dimension is too short, or the size overflows.
#[inline]
pub const fn get_shared_storage_size_ab_with_ld<G: Descriptor>(lda: usize, ldb: usize) -> Result<usize, Refusal> {
    let description = G::DESCRIPTION.with_leading_dimension([lda, ldb, 0]);
    description.shared_size::<2>(attempt!(description.layouts()))
}

/// Returns [`get_shared_storage_size`] for layouts of your choice. A wrong shape is a compile error.
pub const fn get_shared_storage_size_with_layouts<G: Descriptor, A: TileLayout, B: TileLayout, C: TileLayout>() -> usize
{
    const { require!(G::DESCRIPTION.shared_size([A::LAYOUT, B::LAYOUT, C::LAYOUT])) }
}

/// Returns [`get_shared_storage_size_ab`] for layouts of your choice. A wrong shape is a compile error.
pub const fn get_shared_storage_size_ab_with_layouts<G: Descriptor, A: TileLayout, B: TileLayout>() -> usize {
    const { require!(G::DESCRIPTION.shared_size([A::LAYOUT, B::LAYOUT])) }
}
