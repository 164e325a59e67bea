//! One coordinate of a layout.

use crate::{max, power_dividing, refusal};

const MAX_DEPTH: usize = 3;

/// How a row or a column index becomes an offset: up to three nested levels, each with a size and a stride.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Axis {
    pub(crate) extent: usize,
    pub(crate) depth: usize,
    /// The size of the outermost level is not stored, as that level takes whatever is left of an index.
    pub(crate) sizes: [usize; MAX_DEPTH - 1],
    pub(crate) strides: [usize; MAX_DEPTH],
}

impl Axis {
    /// Makes an axis of `extent` indices that are `stride` elements apart.
    #[inline]
    pub const fn new(extent: usize, stride: usize) -> Self {
        Self { extent, depth: 1, sizes: [1; MAX_DEPTH - 1], strides: [stride, 0, 0] }
    }

    /// Makes an axis from levels of `(size, stride)`, the innermost first. The extent is the product of the sizes.
    ///
    /// # Panics
    /// If there is no level or more than three, if a size is zero, if the extent overflows, or if the sizes of the
    /// inner levels multiply to 2^32 or more.
    #[track_caller]
    pub const fn nested(levels: &[(usize, usize)]) -> Self {
        if levels.is_empty() || levels.len() > MAX_DEPTH {
            refusal!(Invalid, "an axis has {} levels: give it 1 to {}", levels.len(), MAX_DEPTH).panic();
        }
        let mut axis = Self::new(1, levels[0].1);
        let mut level = 0;
        while level < levels.len() {
            let (size, stride) = levels[level];
            if size == 0 || axis.extent.checked_mul(size).is_none() {
                refusal!(Invalid, "level {} of an axis has size {}, which is zero or overflows", level, size).panic();
            }
            axis = axis.repeated(size, stride);
            level += 1;
        }
        // Offsets in shared memory are computed in 32 bits, and divide by the inner sizes.
        if axis.period() > u32::MAX as usize {
            refusal!(Invalid, "the inner levels of an axis cover {} indices: keep them below 2^32", axis.period())
                .panic();
        }
        axis
    }

    /// `extent` indices in blocks of `size`. Nothing is merged, so the last block keeps its padding.
    pub(crate) const fn in_blocks(extent: usize, size: usize, inside: usize, between: usize) -> Self {
        if size == 1 {
            return Self::new(extent, between);
        }
        Self { extent, depth: 2, sizes: [size, 1], strides: [inside, between, 0] }
    }

    /// Adds an outer level. It is merged with the last level if it continues its stride, so equal maps compare equal.
    const fn repeated(mut self, size: usize, stride: usize) -> Self {
        if size == 1 {
            return self;
        }
        if self.extent == 1 {
            return Self::new(size, stride);
        }
        let last = self.depth - 1;
        let last_size = self.extent / self.period();
        if last_size.saturating_mul(self.strides[last]) != stride {
            self.sizes[last] = last_size;
            self.strides[last + 1] = stride;
            self.depth += 1;
        }
        self.extent *= size;
        self
    }

    /// The first `extent` indices, without the levels that they do not reach.
    pub(crate) const fn truncated(mut self, extent: usize) -> Self {
        self.extent = extent;
        while self.depth > 1 && extent <= self.period() {
            self.depth -= 1;
            self.strides[self.depth] = 0;
            self.sizes[self.depth - 1] = 1;
        }
        self
    }

    /// The number of indices that one step of the outermost level covers.
    #[inline]
    pub(crate) const fn period(&self) -> usize {
        self.sizes[0] * self.sizes[1]
    }

    #[inline]
    pub(crate) const fn offset(&self, index: usize) -> usize {
        let ([first, second], [near, middle, far]) = (self.sizes, self.strides);
        match self.depth {
            1 => index * near,
            2 => index % first * near + index / first * middle,
            _ => index % first * near + index / first % second * middle + index / first / second * far,
        }
    }

    /// [`Self::offset`] in the 32 bits that shared memory needs; 64-bit arithmetic costs a GPU twice as much.
    #[inline(always)]
    pub(crate) const fn offset32(&self, index: u32) -> u32 {
        let (first, second) = (self.sizes[0] as u32, self.sizes[1] as u32);
        let (near, middle, far) = (self.strides[0] as u32, self.strides[1] as u32, self.strides[2] as u32);
        match self.depth {
            1 => index * near,
            2 => index % first * near + index / first * middle,
            _ => index % first * near + index / first % second * middle + index / first / second * far,
        }
    }

    /// The largest offset of a non-empty axis, or `None` if it overflows.
    #[inline]
    pub(crate) const fn last_offset(&self) -> Option<usize> {
        let last = (self.extent - 1) as u128;
        let (first, second) = (self.sizes[0] as u128, self.sizes[1] as u128);
        let (near, middle, far) = (self.strides[0] as u128, self.strides[1] as u128, self.strides[2] as u128);
        let offset = match self.depth {
            1 => last * near,
            2 => (first - 1) * near + last / first * middle,
            _ => (first - 1) * near + (second - 1) * middle + last / first / second * far,
        };
        if offset <= usize::MAX as u128 { Some(offset as usize) } else { None }
    }

    /// The largest power of two, up to `cap`, that divides the strides from level `from` on.
    #[doc(hidden)]
    pub const fn stride_power(&self, from: usize, mut cap: usize) -> usize {
        let mut level = from;
        while level < self.depth && self.extent > 1 {
            cap = power_dividing(self.strides[level], cap);
            level += 1;
        }
        cap
    }

    /// How many indices the innermost level covers.
    #[doc(hidden)]
    pub const fn inner_size(&self) -> usize {
        if self.depth == 1 { max(self.extent, 1) } else { self.sizes[0] }
    }

    /// Whether the axis can be cut into pieces of `size` indices that all have the same strides.
    pub(crate) const fn splits_into(&self, size: usize) -> bool {
        const fn nests(size: usize, level: usize) -> bool {
            size.is_multiple_of(level) || level.is_multiple_of(size)
        }
        size != 0 && size <= self.extent && nests(size, self.sizes[0]) && nests(size, self.period())
    }

    /// The stride between blocks, if the axis consists of blocks of `block` indices with the stride `step` inside each.
    #[doc(hidden)]
    pub const fn block_stride(&self, block: usize, step: usize) -> Option<usize> {
        match self.depth {
            _ if self.strides[0] != step => None,
            1 => Some(block * step),
            2 if self.sizes[0] == block => Some(self.strides[1]),
            _ => None,
        }
    }
}

/// For the code that matches a layout against what hardware can address.
#[doc(hidden)]
impl Axis {
    pub const fn extent(&self) -> usize {
        self.extent
    }

    pub const fn depth(&self) -> usize {
        self.depth
    }

    pub const fn sizes(&self) -> &[usize] {
        &self.sizes
    }

    pub const fn strides(&self) -> &[usize] {
        &self.strides
    }
}
