//! What the host passes for a pipeline.

use super::mapped::Mapped;
use crate::view::form::Form;
use crate::view::global::Global;
use dx_core::{Deal, Packing, RowMajor, Sharing, TileOrder};

/// The operands, and what the host has planned for them.
#[repr(C)]
#[allow(missing_docs)]
pub struct RawPipeline<A, B, const PRODUCTS: usize, F: Form> {
    pub a: [Mapped<'static, A, F, false>; PRODUCTS],
    pub b: [Mapped<'static, B, F, false>; PRODUCTS],
    /// The number of steps along K of each product.
    pub steps: [u32; PRODUCTS],
    pub order: TileOrder,
    /// The assignment of all tiles to blocks. A kernel that chooses its own tiles makes a new one from `sharing`.
    pub deal: Deal,
    pub sharing: Sharing,
    pub scratch: u64,
    /// The offset at which the pipeline's shared memory starts.
    pub offset: u32,
    pub depth: u32,
    /// For A and for B: not zero if the operand is `Implicit`, a shape with no memory.
    pub is_implicit: [u32; 2],
    /// For a packed A, the rows of padding in its last row of words.
    pub padding_rows: u32,
    /// The address of a flag that ends the kernel at once if it is set, or zero.
    pub skip: u64,
    /// The address of the emulated product, as dense row-major matrices, or zero. If it is set, there are no steps.
    pub emulated: u64,
}

crate::copyable!([A, B, const PRODUCTS: usize, F: Form] RawPipeline<A, B, PRODUCTS, F>);

impl<A: dx_core::Element, B: dx_core::Element, const PRODUCTS: usize, F: Form> RawPipeline<A, B, PRODUCTS, F> {
    /// The offset at which the pipeline's shared memory starts.
    #[inline]
    pub fn shared_offset(&self) -> u32 {
        self.offset
    }

    #[inline]
    pub(super) fn matrices(&self) -> usize {
        self.a[0].len()
    }

    #[inline]
    pub(super) fn rows(&self) -> usize {
        let lines = self.a[0].first().rows();
        if const { A::PACKING.is_some() } { lines * Packing::ROWS - self.padding_rows as usize } else { lines }
    }

    /// The K of one product.
    #[inline]
    pub(super) fn depth_of(&self, product: usize) -> usize {
        if const { A::PACKING.is_some() } { self.b[product].first().rows() } else { self.a[product].first().cols() }
    }

    #[inline]
    pub(super) fn cols(&self) -> usize {
        self.b[0].first().cols()
    }

    /// One matrix of the emulated product.
    ///
    /// # Safety
    /// The product must have been emulated with elements of type `T`, and `matrix` must be an index into its batch.
    #[inline]
    pub(super) unsafe fn emulated<T: dx_core::Element>(&self, matrix: usize) -> Global<'static, T, RowMajor> {
        let (rows, cols) = (self.rows(), self.cols());
        let address = self.emulated + (matrix * rows * cols * size_of::<T>()) as u64;
        // SAFETY: the emulated product has a dense matrix of this shape at `address`.
        unsafe { Global::from_raw_parts(address, [rows, cols], [cols, 1]) }
    }

    /// Whether every operand has a tensor map.
    #[inline]
    pub(super) fn is_mapped(&self) -> bool {
        let mut is_mapped = true;
        for product in 0..PRODUCTS {
            is_mapped &= self.a[product].map().is_some() & self.b[product].map().is_some();
        }
        is_mapped
    }
}

/// Defines the methods that `TilePipeline` and `OpenPipeline` share.
macro_rules! shape_of_product {
    ($($raw:ident).+) => {
        /// The number of matrices in C, which is 1 unless C is a batch.
        #[inline]
        pub fn matrices(&self) -> usize {
            self.$($raw).+.matrices()
        }

        /// The number of rows of C.
        #[inline]
        pub fn rows(&self) -> usize {
            self.$($raw).+.rows()
        }

        /// The number of columns of C.
        #[inline]
        pub fn cols(&self) -> usize {
            self.$($raw).+.cols()
        }

        /// The K of the whole product, which is the number of columns of A. For a sum of products, it is their total.
        #[inline]
        pub fn k(&self) -> usize {
            (0..PRODUCTS).map(|product| self.$($raw).+.depth_of(product)).sum()
        }
    };
}
pub(super) use shape_of_product;
