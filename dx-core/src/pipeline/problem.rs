//! A product of whole matrices, as the cost model sees it.

use dx_layout::Order;

/// How an operand is laid out in global memory, which decides how fast a pipeline can fetch it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Fetch {
    /// The operand has the same order as the description's tile, and each row or column starts on a multiple of this
    /// many bytes. TMA needs 16, and is fastest with 128.
    Aligned(usize),
    /// The operand has the other order, or neither of its strides is 1.
    Scattered,
}

impl Fetch {
    /// The fastest case: the tile's order, aligned to 128 bytes.
    pub const BEST: Self = Self::Aligned(128);

    /// Returns the alignment, up to 128, of an operand that has its tile's order. `bytes` lists its address, its
    /// leading dimension and its batch stride, all in bytes.
    pub fn aligned_as(bytes: impl IntoIterator<Item = usize>) -> Self {
        Self::Aligned(1 << bytes.into_iter().fold(128, |all, one| all | one).trailing_zeros())
    }
}

/// The size of a product `A B`, or of a batch of them, for a [`CostModel`](crate::CostModel).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Problem {
    /// M, N and K.
    pub size: [usize; 3],
    /// The number of products in the batch.
    pub matrices: usize,
    /// How A and B are laid out in global memory.
    pub fetches: [Fetch; 2],
    /// The order in which the kernel stores C.
    pub output: Order,
}

impl Problem {
    /// Makes a single product of an `m` x `k` A and a `k` x `n` B. Both are aligned to 128 bytes, and C is row-major.
    pub const fn new(m: usize, n: usize, k: usize) -> Self {
        Self { size: [m, n, k], matrices: 1, fetches: [Fetch::BEST; 2], output: Order::RowMajor }
    }

    /// Returns this problem as a batch of `matrices` products.
    #[must_use]
    pub const fn with_matrices(self, matrices: usize) -> Self {
        Self { matrices, ..self }
    }

    /// Returns this problem with A and B laid out as `fetches` says.
    #[must_use]
    pub const fn with_fetches(self, fetches: [Fetch; 2]) -> Self {
        Self { fetches, ..self }
    }

    /// Returns this problem with C stored in the order `output`. The default is row-major.
    #[must_use]
    pub const fn with_output(self, output: Order) -> Self {
        Self { output, ..self }
    }
}
