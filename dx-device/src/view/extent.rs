//! How much of a tile lies inside its matrix. The rest is padding.

/// The numbers of rows and columns of a tile that lie inside its matrix.
///
/// The compiler removes it if the kernel never reads it. For a whole tile it is a constant.
#[derive(Clone, Copy, Debug)]
pub struct Extent {
    pub len: [u32; 2],
    /// For each axis, how many tiles this extent was derived from. Zero means unknown, and `len` is then the whole
    /// tile's. A `bool` would change in the first iteration of every loop of products, and LLVM would peel that off.
    sources: [u32; 2],
}

impl Extent {
    #[inline]
    pub const fn unknown(shape: [u32; 2]) -> Self {
        Self { len: shape, sources: [0; 2] }
    }

    #[inline]
    pub const fn known(len: [u32; 2]) -> Self {
        Self { len, sources: [1; 2] }
    }

    /// `rows` x `cols`, or as much of that as a tile of `shape` holds.
    #[inline]
    pub fn within(shape: [u32; 2], [rows, cols]: [usize; 2]) -> Self {
        Self::known([rows.min(shape[0] as usize) as u32, cols.min(shape[1] as usize) as u32])
    }

    #[inline]
    pub fn is_known(self, axis: usize) -> bool {
        self.sources[axis] > 0
    }

    #[inline]
    pub fn fills(self, shape: [u32; 2]) -> bool {
        self.len[0] == shape[0] && self.len[1] == shape[1]
    }

    #[inline]
    pub fn contains(self, row: u32, col: u32) -> bool {
        (row < self.len[0]) & (col < self.len[1])
    }

    #[inline]
    pub fn transposed(self) -> Self {
        Self { len: [self.len[1], self.len[0]], sources: [self.sources[1], self.sources[0]] }
    }

    /// The extent of the sub-tile with this `start` and `shape`.
    #[inline]
    pub fn of_part(self, start: [u32; 2], shape: [u32; 2]) -> Self {
        let len = |axis: usize| match self.is_known(axis) {
            true => self.len[axis].saturating_sub(start[axis]).min(shape[axis]),
            false => shape[axis],
        };
        Self { len: [len(0), len(1)], ..self }
    }

    /// Keeps the extent along `axis`, and makes it unknown along the other axis.
    #[inline]
    fn along(self, axis: usize, shape: [u32; 2]) -> Self {
        let mut result = Self::unknown(shape);
        (result.len[axis], result.sources[axis]) = (self.len[axis], self.sources[axis]);
        result
    }

    /// Along each axis, takes the length that is known. If both are known, `choose` combines them.
    #[inline]
    fn merge(self, other: Self, choose: impl Fn(u32, u32) -> u32) -> Self {
        let len = |axis: usize| match (self.is_known(axis), other.is_known(axis)) {
            (true, true) => choose(self.len[axis], other.len[axis]),
            (true, false) => self.len[axis],
            (false, _) => other.len[axis],
        };
        let sources = |axis: usize| self.sources[axis].saturating_add(other.sources[axis]);
        Self { len: [len(0), len(1)], sources: [sources(0), sources(1)] }
    }
}

/// What the kernel knows of a tile's extent, and what the CPU executor knows.
#[derive(Clone, Copy, Debug)]
pub struct Extents {
    /// The same on the GPU and the CPU, and the only one that results depend on.
    pub carried: Extent,
    /// At most `carried`. The CPU executor tracks it through shared memory, and reports padding that changes a result.
    pub traced: Extent,
}

impl Extents {
    #[inline]
    pub const fn both(extent: Extent) -> Self {
        Self { carried: extent, traced: extent }
    }

    /// Packs each length into 16 bits, with zero for one that is unknown. A GPU has no use for `traced`.
    #[inline]
    pub fn to_bits(self) -> u64 {
        let of_axis = |extent: Extent, axis: usize| if extent.is_known(axis) { extent.len[axis] + 1 } else { 0 };
        let word = |extent: Extent| u64::from(of_axis(extent, 0) | of_axis(extent, 1) << 16);
        word(self.carried) | if crate::arch::IS_EMULATED { word(self.traced) << 32 } else { 0 }
    }

    /// The inverse of [`Self::to_bits`], for a tile of `shape`.
    #[inline]
    pub fn from_bits(bits: u64, shape: [u32; 2]) -> Self {
        let extent = |word: u32| {
            let halves = [word & 0xffff, word >> 16];
            let len = |axis: usize| halves[axis].checked_sub(1).unwrap_or(shape[axis]);
            Extent { len: [len(0), len(1)], sources: [halves[0].min(1), halves[1].min(1)] }
        };
        Self { carried: extent(bits as u32), traced: extent((bits >> 32) as u32) }
    }

    /// The extent of a sum, which has an element wherever either term has one.
    #[inline]
    pub fn of_sum(self, other: Self) -> Self {
        Self { carried: self.carried.merge(other.carried, u32::max), traced: self.traced.merge(other.traced, u32::max) }
    }

    /// The extent of a `zip`. Where only one input has padding, only the closure knows whether its result is data. So
    /// the result is kept, and the CPU executor reports it if it affects the output.
    #[inline]
    pub fn of_zip(self, other: Self) -> Self {
        Self { traced: self.traced.merge(other.traced, u32::min), ..self.of_sum(other) }
    }

    /// These extents, with those of `other` along any axis where they are unknown.
    #[inline]
    pub fn or(self, other: Self) -> Self {
        let first = |own, _| own;
        Self { carried: self.carried.merge(other.carried, first), traced: self.traced.merge(other.traced, first) }
    }

    /// The extent of a product, given the extents of A as M x K and of B as N x K.
    #[inline]
    pub fn of_product(a: Self, b: Self) -> Self {
        let lines = |a: Extent, b: Extent| Extent::known([a.len[0], b.len[0]]);
        Self { carried: lines(a.carried, b.carried), traced: lines(a.traced, b.traced) }
    }

    /// The extent of a vector with one value for each index along `axis`, such as the result of a reduction.
    #[inline]
    pub fn along(self, axis: usize, shape: [u32; 2]) -> Self {
        Self { carried: self.carried.along(axis, shape), traced: self.traced.along(axis, shape) }
    }
}
