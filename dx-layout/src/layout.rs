//! The map from a matrix's coordinates to offsets.

use crate::{Axis, Refusal, Swizzle, max, min, power_dividing, refusal, require};

/// The bytes of the widest load or store of one thread.
pub const MAX_VECTOR_BYTES: usize = 16;

/// The largest alignment of a slice: shared memory itself starts on a multiple of this.
pub const MAX_ALIGNMENT: usize = 1024;

/// Whether a matrix is row-major or column-major.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Order {
    /// The elements of a row are adjacent.
    RowMajor,
    /// The elements of a column are adjacent.
    ColMajor,
}

impl Order {
    /// The contiguous axis: 0 if adjacent elements differ in their row, 1 if in their column.
    #[doc(hidden)]
    #[inline]
    pub const fn inner_axis(self) -> usize {
        matches!(self, Self::RowMajor) as usize
    }

    /// Returns the order of the transposed matrix.
    #[inline]
    pub const fn transposed(self) -> Self {
        match self {
            Self::RowMajor => Self::ColMajor,
            Self::ColMajor => Self::RowMajor,
        }
    }
}

/// The map from a matrix's row and column to an offset in memory, counted in elements.
///
/// The offset is `swizzle(rows(row) + cols(col))`, where `rows` and `cols` are each an [`Axis`]. Most layouts are
/// [`Self::row_major`] or [`Self::col_major`], perhaps with a leading dimension from [`Self::with_ld`].
/// [`Self::cosize`] is the number of elements of memory that a layout spans.
///
/// A layout is a plain value and its functions are `const fn`s, so in a constant their panics are compile errors. A
/// tile in shared memory names its layout with a [`TileLayout`](crate::TileLayout) type. Only such tiles may be
/// swizzled or have three nested levels.
///
/// # Example
///
/// ```
/// # use dx_layout as dx;
/// use dx::{Axis, Layout, Order};
///
/// let padded = Layout::row_major(3, 4).with_ld(6);
/// assert_eq!((padded.offset(2, 1), padded.cosize()), (13, 16));
/// assert!(Layout::strided(3, 4, Order::RowMajor, 3).is_err());
///
/// // A 4 x 4 matrix in 2 x 2 blocks.
/// let blocked = Layout::new(Axis::nested(&[(2, 2), (2, 8)]), Axis::nested(&[(2, 1), (2, 4)]));
/// assert_eq!(blocked.offset(1, 2), 6);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub(crate) axes: [Axis; 2],
    pub(crate) order: Order,
    pub(crate) swizzle: Swizzle,
    /// In bytes.
    alignment: usize,
    /// The offset of a sub-tile within the whole tile is a multiple of this power of two, in elements.
    pub(crate) origin_power: usize,
}

impl Layout {
    /// Makes a layout from the map of its rows and the map of its columns.
    #[inline]
    pub const fn new(rows: Axis, cols: Axis) -> Self {
        let by_rows = cols.extent > 1 && (rows.extent <= 1 || cols.strides[0] <= rows.strides[0]);
        Self::ordered(rows, cols, if by_rows { Order::RowMajor } else { Order::ColMajor })
    }

    #[inline]
    pub(crate) const fn ordered(rows: Axis, cols: Axis, order: Order) -> Self {
        Self { axes: [rows, cols], order, swizzle: Swizzle::NONE, alignment: 1, origin_power: MAX_ALIGNMENT }
    }

    /// Makes a layout in `order` with no gap between its rows or columns.
    #[inline]
    pub const fn packed(rows: usize, cols: usize, order: Order) -> Self {
        match order {
            Order::RowMajor => Self::ordered(Axis::new(rows, cols), Axis::new(cols, 1), order),
            Order::ColMajor => Self::ordered(Axis::new(rows, 1), Axis::new(cols, rows), order),
        }
    }

    /// Makes a row-major layout whose leading dimension is `cols`.
    #[inline]
    pub const fn row_major(rows: usize, cols: usize) -> Self {
        Self::packed(rows, cols, Order::RowMajor)
    }

    /// Makes a column-major layout whose leading dimension is `rows`.
    #[inline]
    pub const fn col_major(rows: usize, cols: usize) -> Self {
        Self::packed(rows, cols, Order::ColMajor)
    }

    /// Makes a layout in `order` with the leading dimension `ld`: its rows, or its columns, start `ld` elements apart.
    ///
    /// # Errors
    /// If `ld` is shorter than a row of a row-major layout, or a column of a column-major one.
    #[inline]
    pub const fn strided(rows: usize, cols: usize, order: Order, ld: usize) -> Result<Self, Refusal> {
        let mut layout = Self::packed(rows, cols, order);
        let inner = layout.extent(order.inner_axis());
        if ld < inner {
            let name = if matches!(order, Order::RowMajor) { "row" } else { "column" };
            return Err(refusal!(
                Invalid,
                "the leading dimension {} is shorter than a {} of a {} x {} {}-major matrix: use at least {}",
                ld,
                text(name),
                rows,
                cols,
                text(name),
                inner
            ));
        }
        layout.axes[1 - order.inner_axis()].strides[0] = ld;
        Ok(layout)
    }

    /// Returns this layout with the leading dimension `ld`. The shape, order, swizzle and alignment stay the same.
    ///
    /// # Panics
    /// If `ld` is too short, or the layout is nested.
    #[track_caller]
    pub const fn with_ld(self, ld: usize) -> Self {
        assert!(self.axes[0].depth == 1 && self.axes[1].depth == 1, "a nested layout has no leading dimension");
        Self { axes: require!(Self::strided(self.rows(), self.cols(), self.order, ld)).axes, ..self }
    }

    /// Returns this layout with `swizzle` applied to its offsets. It replaces any earlier swizzle.
    pub const fn swizzled(self, swizzle: Swizzle) -> Self {
        Self { swizzle, ..self }
    }

    /// Returns this layout with an alignment of at least `bytes` in shared memory. The widest vector loads need 16.
    ///
    /// # Panics
    /// Unless `bytes` is a power of two, at most 1024.
    #[track_caller]
    #[inline]
    pub const fn aligned(self, bytes: usize) -> Self {
        if !bytes.is_power_of_two() || bytes > MAX_ALIGNMENT {
            refusal!(Invalid, "the alignment {} is not valid: use a power of two up to {}", bytes, MAX_ALIGNMENT)
                .panic();
        }
        Self { alignment: max(self.alignment, bytes), ..self }
    }

    /// Returns the layout of the transpose: the same offsets, with rows and columns exchanged.
    #[inline]
    pub const fn transposed(self) -> Self {
        Self { axes: [self.axes[1], self.axes[0]], order: self.order.transposed(), ..self }
    }

    /// The number of rows.
    #[inline]
    pub const fn rows(&self) -> usize {
        self.axes[0].extent
    }

    /// The number of columns.
    #[inline]
    pub const fn cols(&self) -> usize {
        self.axes[1].extent
    }

    /// Whether the layout is row-major or column-major, which follows the axis with the shorter stride.
    #[inline]
    pub const fn order(&self) -> Order {
        self.order
    }

    /// Returns the strides between rows and between columns, in elements, or `None` for a nested or swizzled layout.
    #[inline]
    pub const fn strides(&self) -> Option<[usize; 2]> {
        let [rows, cols] = &self.axes;
        let plain = rows.depth == 1 && cols.depth == 1 && self.swizzle.bits == 0;
        if plain { Some([rows.strides[0], cols.strides[0]]) } else { None }
    }

    /// Returns the offset of the element at `row` and `col`, in elements.
    ///
    /// # Panics
    /// If that element is outside the matrix.
    #[track_caller]
    #[inline]
    pub const fn offset(&self, row: usize, col: usize) -> usize {
        if row >= self.rows() || col >= self.cols() {
            refusal!(Invalid, "({}, {}) is outside a {} x {} layout", row, col, self.rows(), self.cols()).panic();
        }
        self.swizzle.apply(self.axes[0].offset(row) + self.axes[1].offset(col))
    }

    /// Returns how many elements of storage the layout needs: one more than its largest offset, rounded up to the block
    /// that a swizzle permutes. On overflow it returns `usize::MAX`, and dx refuses such a layout.
    #[inline]
    pub const fn cosize(&self) -> usize {
        if self.rows() == 0 || self.cols() == 0 {
            return 0;
        }
        match (self.axes[0].last_offset(), self.axes[1].last_offset()) {
            (Some(down), Some(across)) => (down.saturating_add(across) | (self.swizzle.reach() - 1)).saturating_add(1),
            _ => usize::MAX,
        }
    }

    /// Returns the alignment in bytes that a tile with this layout needs: the element's size, what [`Self::aligned`]
    /// asked for, or the period of the swizzle up to 1024, whichever is largest.
    #[inline]
    pub const fn alignment(&self, element_size: usize) -> usize {
        let period = power_dividing(element_size, MAX_ALIGNMENT) * self.swizzle.period();
        max(self.alignment, min(period, MAX_ALIGNMENT))
    }
}

/// What the other dx crates ask of a layout.
#[doc(hidden)]
impl Layout {
    #[inline]
    pub const fn extent(&self, axis: usize) -> usize {
        self.axes[axis].extent
    }

    #[inline]
    pub const fn swizzle(&self) -> Swizzle {
        self.swizzle
    }

    /// How many indices along `axis` are evenly spaced, before the next level begins.
    pub const fn inner_size(&self, axis: usize) -> usize {
        self.axes[axis].inner_size()
    }

    /// The first `rows` x `cols` elements of a layout that was built with padding.
    pub const fn truncated(self, rows: usize, cols: usize) -> Self {
        Self { axes: [self.axes[0].truncated(rows), self.axes[1].truncated(cols)], ..self }
    }

    /// The layout of every `rows` x `cols` sub-tile. The sub-tiles differ only in their origins.
    #[track_caller]
    pub const fn sub_tile(self, rows: usize, cols: usize) -> Self {
        if !self.axes[0].splits_into(rows) || !self.axes[1].splits_into(cols) {
            refusal!(
                Invalid,
                "{} x {} sub-tiles do not fit a {} x {} layout: use sizes within it that divide, or are multiples \
                 of, its nested sizes ({} and {})",
                rows,
                cols,
                self.rows(),
                self.cols(),
                self.axes[0].sizes[0],
                self.axes[1].sizes[0]
            )
            .panic();
        }
        let mut tile = self.truncated(rows, cols);
        let mut axis = 0;
        while axis < 2 {
            let (whole, size) = (&self.axes[axis], tile.extent(axis));
            if 2 * size <= whole.extent {
                tile.origin_power = whole.stride_power(1, power_dividing(whole.offset(size), tile.origin_power));
            }
            axis += 1;
        }
        tile
    }

    /// How many elements along `axis` one vector load can take, from any index that is a multiple of that number.
    pub const fn vector_length(&self, axis: usize, element_size: usize) -> usize {
        let along = &self.axes[axis];
        if along.strides[0] != 1 {
            return 1;
        }
        let mut length = min(min(self.alignment(element_size), MAX_VECTOR_BYTES) / element_size, self.origin_power);
        length = self.axes[1 - axis].stride_power(0, along.stride_power(1, length));
        if along.depth > 1 {
            length = power_dividing(along.sizes[0], length);
        }
        if self.swizzle.bits > 0 { min(length, 1 << self.swizzle.base) } else { length }
    }

    /// The offset before the swizzle.
    #[inline(always)]
    pub const fn unswizzled(&self, [row, col]: [u32; 2]) -> u32 {
        self.axes[0].offset32(row) + self.axes[1].offset32(col)
    }

    /// The offset of the element `thread + fixed` of a sub-tile at `origin`, as two terms to add. The second depends
    /// only on `fixed`, so it becomes an immediate operand. The first has few values, so few registers hold it.
    #[inline(always)]
    pub const fn split_offset(&self, origin: u32, thread: [u32; 2], fixed: [u32; 2]) -> (u32, u32) {
        let near = [fixed[0] % self.axes[0].period() as u32, fixed[1] % self.axes[1].period() as u32];
        let far = self.unswizzled([fixed[0] - near[0], fixed[1] - near[1]]);
        let within_period = far % self.swizzle.period() as u32;
        let offset = origin + self.unswizzled([thread[0] + near[0], thread[1] + near[1]]) + within_period;
        (offset ^ (offset >> self.swizzle.shift & self.swizzle.mask()), far - within_period)
    }
}

/// For the code that matches a layout against what hardware can address.
#[doc(hidden)]
impl Layout {
    pub const fn axes(&self) -> &[Axis; 2] {
        &self.axes
    }

    pub const fn origin_power(&self) -> usize {
        self.origin_power
    }
}
