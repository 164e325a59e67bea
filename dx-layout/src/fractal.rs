//! Fractal (blocked) layouts: matrices that are stored in small blocks, which suits matrix units.

use crate::{Axis, Layout, Order, refusal};

const MAX_SIDE: usize = 1 << 20;

/// How a matrix is cut into fractals, which are small contiguous blocks. It is the argument of [`Layout::fractal`].
///
/// In a name such as `zN`, the small letter is the order inside a fractal, and the capital is the order of the
/// fractals: z is row-major, and n is column-major. A fractal is 16 x 16, unless [`Self::of_shape`] changes that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fractals {
    shape: [usize; 2],
    inside: Order,
    among: Order,
}

#[allow(non_upper_case_globals)]
impl Fractals {
    /// Row-major fractals, row after row.
    pub const zZ: Self = Self::new(Order::RowMajor, Order::RowMajor);
    /// Column-major fractals, row after row.
    pub const nZ: Self = Self::new(Order::ColMajor, Order::RowMajor);
    /// Row-major fractals, column after column.
    pub const zN: Self = Self::new(Order::RowMajor, Order::ColMajor);
    /// Column-major fractals, column after column.
    pub const nN: Self = Self::new(Order::ColMajor, Order::ColMajor);

    /// Makes 16 x 16 fractals from the order inside each one and the order among them.
    pub const fn new(inside: Order, among: Order) -> Self {
        Self { shape: [16, 16], inside, among }
    }

    /// Returns the same orders, with fractals of `rows` x `cols` elements.
    ///
    /// # Panics
    /// Unless `rows` and `cols` are each from 1 to 2^20.
    #[track_caller]
    #[must_use]
    pub const fn of_shape(self, rows: usize, cols: usize) -> Self {
        if rows == 0 || cols == 0 || rows > MAX_SIDE || cols > MAX_SIDE {
            refusal!(Invalid, "a fractal cannot be {} x {}: use sides from 1 to {}", rows, cols, MAX_SIDE).panic();
        }
        Self { shape: [rows, cols], ..self }
    }

    /// Returns the rows and columns of one fractal.
    pub const fn shape(self) -> [usize; 2] {
        self.shape
    }

    /// The name of the two orders, such as `zN`.
    #[doc(hidden)]
    pub const fn name(self) -> &'static str {
        [["nN", "nZ"], ["zN", "zZ"]][self.inside.inner_axis()][self.among.inner_axis()]
    }
}

impl Layout {
    /// Makes the layout of a matrix that is stored in fractals. The fractals at its edges are padded to full size, and
    /// `cosize` includes that padding.
    ///
    /// ```
    /// # use dx_layout as dx;
    /// use dx::{Fractals, Layout};
    ///
    /// let layout = Layout::fractal(3, 4, Fractals::zN.of_shape(2, 2));
    /// assert_eq!([0, 1, 2, 3].map(|col| layout.offset(1, col)), [2, 3, 10, 11]);
    /// assert_eq!(layout.cosize(), 16);
    /// ```
    pub const fn fractal(rows: usize, cols: usize, Fractals { shape, inside, among }: Fractals) -> Self {
        let (area, counts) = (shape[0] * shape[1], [rows.div_ceil(shape[0]), cols.div_ceil(shape[1])]);
        let near = match inside {
            Order::RowMajor => [shape[1], 1],
            Order::ColMajor => [1, shape[0]],
        };
        let far = match among {
            Order::RowMajor => [area.saturating_mul(counts[1]), area],
            Order::ColMajor => [area, area.saturating_mul(counts[0])],
        };
        let (down, across) =
            (Axis::in_blocks(rows, shape[0], near[0], far[0]), Axis::in_blocks(cols, shape[1], near[1], far[1]));
        let order = match shape {
            [1, 1] => among,
            [1, _] => Order::RowMajor,
            [_, 1] => Order::ColMajor,
            _ => inside,
        };
        Self::ordered(down, across, order)
    }
}

/// The strides of one axis of a layout in global memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Steps {
    /// The stride between neighbouring indices, in elements.
    pub stride: usize,
    /// If the axis is cut into fractals: the number of indices in a fractal, and the stride between fractals.
    pub fractal: Option<[usize; 2]>,
}

#[doc(hidden)]
impl Layout {
    /// The strides of both axes, or `None` if the layout is swizzled or has three levels.
    pub const fn steps(&self) -> Option<[Steps; 2]> {
        const fn of(axis: &Axis) -> Steps {
            let fractal = if axis.depth == 2 { Some([axis.sizes[0], axis.strides[1]]) } else { None };
            Steps { stride: axis.strides[0], fractal }
        }
        let [rows, cols] = &self.axes;
        if rows.depth > 2 || cols.depth > 2 || self.swizzle.bits > 0 { None } else { Some([of(rows), of(cols)]) }
    }

    /// The same strides, with another number of rows and columns.
    pub const fn resized(mut self, rows: usize, cols: usize) -> Self {
        (self.axes[0].extent, self.axes[1].extent) = (rows, cols);
        self
    }

    /// The same strides, with the rows and columns rounded up to whole fractals.
    pub const fn padded(self) -> Self {
        let [rows, cols] = self.axes;
        self.resized(rows.extent.next_multiple_of(rows.period()), cols.extent.next_multiple_of(cols.period()))
    }

    /// How many indices along `axis` are evenly spaced from `index` on, ignoring the edge of the matrix.
    pub const fn even_span(&self, axis: usize, index: usize) -> usize {
        let Axis { depth, sizes: [size, _], .. } = self.axes[axis];
        match depth {
            _ if self.swizzle.bits > 0 => 1,
            1 => usize::MAX,
            _ => size - index % size,
        }
    }
}
