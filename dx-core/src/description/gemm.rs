//! A description as a value: which operators were given, and what the others default to.

use super::machinery::description;
use crate::element::{ElementType, Scalar};
use crate::packing::{CodeType, Packing};
use crate::quantized::scales::BlockScales;
use crate::quantized::word::{can_pack, packing};
use crate::target::architecture::{Architecture, WARP_SIZE};
use crate::target::dim3::Dim3;
use dx_layout::{
    Axis, Layout, MAX_ALIGNMENT, MAX_VECTOR_BYTES, Order, Refusal, attempt, make_shared_storage_calc, max, min, refusal,
};

/// The largest M, N or K, which keeps all arithmetic on sizes far from overflow.
const MAX_EXTENT: usize = 1 << 20;

/// The warps in a block for a `Warp` description with no `BlockDim`.
pub(crate) const SUGGESTED_WARPS: usize = 4;

/// One of the three matrices of `C = A B`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The left operand, which is M x K.
    A,
    /// The right operand, which is K x N.
    B,
    /// The result, which is M x N.
    C,
}

impl Role {
    /// A, B and C.
    pub const ALL: [Self; 3] = [Self::A, Self::B, Self::C];

    /// The letter of the matrix.
    #[doc(hidden)]
    pub const fn name(self) -> &'static str {
        ["A", "B", "C"][self as usize]
    }
}

description! {
    /// The description of a product as a value, for programs that choose one at run time. Kernels use the type
    /// [`Blas`](crate::Blas), which computes all its constants from a `Description`.
    ///
    /// ```
    /// # use dx_core as dx;
    /// use dx::{Description, Element, Unit, f16};
    ///
    /// let description = Description::NEW.with_size([128, 128, 64]).with_precision([f16::TYPE, f16::TYPE, f32::TYPE]);
    /// assert_eq!(description.with_sm(90).plan()?.instruction().unit, Unit::Wgmma);
    /// assert!(description.plan().is_err());
    /// # Ok::<(), dx_layout::Refusal>(())
    /// ```
    Description {
        size: [usize; 3] as "Size";
        precision: [ElementType; 3] as "Precision";
        storage: [ElementType; 3] as "Storage";
        code: Option<CodeType> as "Storage";
        arrangement: [Order; 3] as "Arrangement";
        alignment: [usize; 3] as "Alignment (or MaxAlignment)";
        leading_dimension: [usize; 3] as "LeadingDimension";
        block_dim: Dim3 as "BlockDim";
        sm: u32 as "Sm";
        warp_scope: bool as "Warp";
        whole_rows: bool as "WholeRows";
        fast_accumulation: bool as "FastAccumulation";
        mantissa_bits: u32 as "RequiredMantissaBits";
        scales_a: BlockScales as "ScalesA";
        scales_b: BlockScales as "ScalesB";
        zero_points_a: bool as "ZeroPointsA";
    }
}

macro_rules! setters {
    ($($(#[$doc:meta])* $setter:ident sets $field:ident: $type:ty;)*) => {
        impl Description {
            $(
                $(#[$doc])*
                pub const fn $setter(self, $field: $type) -> Self {
                    Self { $field: Some($field), ..self }
                }
            )*
        }
    };
}

setters! {
    /// Sets M, N and K.
    with_size sets size: [usize; 3];
    /// Sets the types in which A and B are multiplied and C is summed.
    with_precision sets precision: [ElementType; 3];
    /// Sets the orders of A, B and C.
    with_arrangement sets arrangement: [Order; 3];
    /// Sets the alignments of A, B and C in bytes.
    with_alignment sets alignment: [usize; 3];
    /// Sets the leading dimensions of A, B and C in elements.
    with_leading_dimension sets leading_dimension: [usize; 3];
    /// Sets the block of threads that computes the product.
    with_block_dim sets block_dim: Dim3;
    /// Sets the architecture, as ten times its compute capability.
    with_sm sets sm: u32;
    /// Sets whether each warp computes a product of its own.
    with_warp_scope sets warp_scope: bool;
    /// Sets whether each row of C stays within one warp.
    with_whole_rows sets whole_rows: bool;
    /// Sets whether fp8 sums may stay in the tensor cores' reduced precision.
    with_fast_accumulation sets fast_accumulation: bool;
    /// Sets the bits of mantissa that a pipeline must keep if it emulates the product.
    with_mantissa_bits sets mantissa_bits: u32;
}

impl Description {
    /// Sets the types in which A, B and C are stored in shared memory. An A in four bits gets the new type too.
    pub const fn with_storage(self, storage: [ElementType; 3]) -> Self {
        Self { storage: Some(storage), code: None, ..self }
    }

    /// Whether it has a size and an architecture. Every other operator has a default.
    pub(crate) const fn is_complete(&self) -> bool {
        self.size.is_some() && self.sm.is_some()
    }

    /// Returns M, N and K.
    ///
    /// # Errors
    /// If there is no size, if M, N or K is 0 or above 2^20, or if an operator was given twice.
    pub const fn size(&self) -> Result<[usize; 3], Refusal> {
        attempt!(self.each_once());
        let Some([m, n, k]) = self.size else {
            return Err(refusal!(Incomplete, "the description has no size: add Size<M, N, K>"));
        };
        if m == 0 || n == 0 || k == 0 || max(max(m, n), k) > MAX_EXTENT {
            return Err(refusal!(
                Invalid,
                "Size<{}, {}, {}> is not valid: use sizes from 1 to {}",
                m,
                n,
                k,
                MAX_EXTENT
            ));
        }
        Ok([m, n, k])
    }

    /// Returns the architecture.
    ///
    /// # Errors
    /// If the architecture is missing or unknown, or if an operator was given twice.
    pub const fn architecture(&self) -> Result<Architecture, Refusal> {
        match attempt!(self.each_once()).sm {
            Some(sm) => Architecture::of(sm),
            None => Err(refusal!(
                Incomplete,
                "the description has no architecture: add Sm<{}>",
                text(Architecture::NUMBERS)
            )),
        }
    }

    /// Returns the types in which A and B are multiplied and C is summed. The default is `f32`.
    pub const fn precision(&self) -> [ElementType; 3] {
        if let Some(types) = self.precision { types } else { [ElementType::real(Scalar::F32); 3] }
    }

    /// Returns the types of A, B and C in shared memory. The default is the precision.
    pub const fn storage(&self) -> [ElementType; 3] {
        if let Some(types) = self.storage { types } else { self.precision() }
    }

    /// The format of A, if it is stored as 4-bit codes and its scales, if any, can be packed with them.
    #[doc(hidden)]
    pub const fn packing(&self) -> Option<Packing> {
        match (self.code, &self.scales_a) {
            (_, Some(scales)) if !can_pack(scales) => None,
            (Some(Some(code)), _) => Some(packing(code, self.scales_a, self.zero_points_a.is_some())),
            _ => None,
        }
    }

    #[doc(hidden)]
    pub const fn scales_of_a(&self) -> Option<BlockScales> {
        self.scales_a
    }

    /// The packing, if `role` is A.
    pub(crate) const fn packing_of(&self, role: Role) -> Option<Packing> {
        if matches!(role, Role::A) { self.packing() } else { None }
    }

    /// Returns the orders of A, B and C. By default A is row-major, and B and C are column-major.
    pub const fn arrangement(&self) -> [Order; 3] {
        if let Some(orders) = self.arrangement { orders } else { [Order::RowMajor, Order::ColMajor, Order::ColMajor] }
    }

    /// Returns the alignment of a matrix in shared memory, in bytes. The default is the size of the stored type or of
    /// the precision, whichever is larger. An A of 4-bit codes always has 16.
    ///
    /// # Errors
    /// Unless the alignment is a power of two from the stored type's size to 1024.
    pub const fn alignment(&self, role: Role) -> Result<usize, Refusal> {
        let stored = self.storage()[role as usize];
        if self.packing_of(role).is_some() {
            return Ok(MAX_VECTOR_BYTES);
        }
        let Some(given) = self.alignment else { return Ok(max(stored.size(), self.precision()[role as usize].size())) };
        let bytes = given[role as usize];
        if !bytes.is_power_of_two() || bytes < stored.size() || bytes > MAX_ALIGNMENT {
            return Err(refusal!(
                Invalid,
                "the alignment {} of {} is not valid for {}: use a power of two from {} to {}",
                bytes,
                text(role.name()),
                text(stored.name()),
                stored.size(),
                MAX_ALIGNMENT
            ));
        }
        Ok(bytes)
    }

    /// Returns the rows and columns of a matrix. For an A of 4-bit codes, they count packed words.
    ///
    /// # Errors
    /// If [`Self::size`] fails.
    pub const fn shape(&self, role: Role) -> Result<[usize; 2], Refusal> {
        let [m, n, k] = attempt!(self.size());
        Ok(match self.packing_of(role) {
            Some(packing) => packing.shape_of_words([m, k]),
            None => [[m, k], [k, n], [m, n]][role as usize],
        })
    }

    /// Returns the leading dimension of a matrix, in elements. By default there is no padding.
    ///
    /// # Errors
    /// If [`Self::size`] fails.
    pub const fn leading_dimension(&self, role: Role) -> Result<usize, Refusal> {
        let packed = attempt!(self.shape(role))[self.arrangement()[role as usize].inner_axis()];
        Ok(if let Some(given) = self.leading_dimension { given[role as usize] } else { packed })
    }

    /// Returns the plain layout of a matrix, which follows from its arrangement, leading dimension and alignment.
    ///
    /// # Errors
    /// If the size or the alignment is not valid, or the leading dimension is too short.
    pub const fn layout(&self, role: Role) -> Result<Layout, Refusal> {
        let [rows, cols] = attempt!(self.shape(role));
        if let Some(packing) = self.packing_of(role) {
            // Each column of units is one TMA box, and a box must start on a multiple of 128 bytes.
            let (width, panel) = (packing.words(), (rows * packing.words()).next_multiple_of(16));
            let along = Axis::nested(&[(width, 1), (cols / width, panel)]);
            return Ok(Layout::new(Axis::new(rows, width), along).aligned(MAX_VECTOR_BYTES));
        }
        let ld = attempt!(self.leading_dimension(role));
        let layout = attempt!(Layout::strided(rows, cols, self.arrangement()[role as usize], ld));
        Ok(layout.aligned(attempt!(self.alignment(role))))
    }

    /// Returns the start and end offsets in bytes of A and B, or of A, B and C, in shared memory with these layouts.
    ///
    /// # Errors
    /// If a layout has the wrong shape, or the size overflows.
    pub const fn shared_map<const COUNT: usize>(
        &self,
        layouts: [Layout; COUNT],
    ) -> Result<[(usize, usize); COUNT], Refusal> {
        const { assert!(COUNT == 2 || COUNT == 3, "give the layouts of A and B, or of A, B and C") };
        let (mut calc, mut spans, mut index) = (make_shared_storage_calc(), [(0, 0); COUNT], 0);
        while index < COUNT {
            let (role, layout) = (Role::ALL[index], layouts[index]);
            attempt!(self.check_shape(role, &layout));
            calc = calc.add_layout(attempt!(self.alignment(role)), self.storage()[index].size(), layout);
            let end = attempt!(calc.try_get());
            spans[index] = (calc.last_offset(), end);
            index += 1;
        }
        Ok(spans)
    }

    /// The bytes that A and B, or A, B and C, need with these layouts. With [`Warp`](crate::Warp), each warp of the
    /// block has its own tiles, which start on a multiple of the largest alignment.
    ///
    /// # Errors
    /// If [`Self::shared_map`] fails.
    #[doc(hidden)]
    pub const fn shared_size<const COUNT: usize>(&self, layouts: [Layout; COUNT]) -> Result<usize, Refusal> {
        let bytes = attempt!(self.shared_map(layouts))[COUNT - 1].1;
        let (alignment, mut calc, mut placed) =
            (attempt!(self.widest_alignment(&layouts)), make_shared_storage_calc(), 0);
        while placed < self.products_per_block() {
            (calc, placed) = (calc.add_bytes(alignment, bytes), placed + 1);
        }
        calc.try_get()
    }

    /// Returns how many products a block computes: one, or with [`Warp`](crate::Warp) one for each warp.
    pub const fn products_per_block(&self) -> usize {
        match (self.warp_scope, self.block_dim) {
            (Some(true), Some(block)) => min(block.count(), 1024).div_ceil(WARP_SIZE),
            (Some(true), None) => SUGGESTED_WARPS,
            _ => 1,
        }
    }

    /// The alignment of the slice for a matrix with this layout.
    #[doc(hidden)]
    pub const fn slice_alignment(&self, role: Role, layout: &Layout) -> Result<usize, Refusal> {
        Ok(max(attempt!(self.alignment(role)), layout.alignment(self.storage()[role as usize].size())))
    }

    #[doc(hidden)]
    const fn widest_alignment(&self, layouts: &[Layout]) -> Result<usize, Refusal> {
        let (mut widest, mut index) = (1, 0);
        while index < layouts.len() {
            widest = max(widest, attempt!(self.slice_alignment(Role::ALL[index], &layouts[index])));
            index += 1;
        }
        Ok(widest)
    }

    /// The plain layouts of A and B, or of A, B and C.
    ///
    /// # Errors
    /// If [`Self::layout`] fails for one of them.
    #[doc(hidden)]
    pub const fn layouts<const COUNT: usize>(&self) -> Result<[Layout; COUNT], Refusal> {
        let (mut layouts, mut index) = ([Layout::row_major(0, 0); COUNT], 0);
        while index < COUNT {
            layouts[index] = attempt!(self.layout(Role::ALL[index]));
            index += 1;
        }
        Ok(layouts)
    }

    #[doc(hidden)]
    pub const fn check_shape(&self, role: Role, layout: &Layout) -> Result<(), Refusal> {
        let [rows, cols] = attempt!(self.shape(role));
        if layout.rows() != rows || layout.cols() != cols {
            return Err(refusal!(
                Invalid,
                "the tile for {} is {} x {}, but the description needs {} x {}: pass a tile of that shape",
                text(role.name()),
                layout.rows(),
                layout.cols(),
                rows,
                cols
            ));
        }
        Ok(())
    }
}
