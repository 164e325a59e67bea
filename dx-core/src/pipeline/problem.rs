//! A product of whole matrices, as the cost model sees it.

use dx_layout::Order;

/// How an operand lies in global memory, which decides how fast a pipeline can fetch it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Fetch {
    /// It has the order of the description's tile, and each row or column starts on a multiple of so many bytes. TMA
    /// needs 16, and is fastest with 128.
    Aligned(usize),
    /// It has another order, or no stride of 1.
    Scattered,
}

impl Fetch {
    /// The best that an operand can be.
    pub const BEST: Self = Self::Aligned(128);

    /// An operand in its tile's order, whose address and strides between rows or columns and between matrices are these
    /// numbers of bytes.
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
    /// How A and B lie.
    pub fetches: [Fetch; 2],
    /// The order in which the kernel stores C.
    pub output: Order,
}

impl Problem {
    /// One product of matrices that are aligned to 128 bytes: A is `m` x `k`, and B is `k` x `n`.
    pub const fn new(m: usize, n: usize, k: usize) -> Self {
        Self { size: [m, n, k], matrices: 1, fetches: [Fetch::BEST; 2], output: Order::RowMajor }
    }

    /// A batch of so many products.
    #[must_use]
    pub const fn with_matrices(self, matrices: usize) -> Self {
        Self { matrices, ..self }
    }

    /// The same, with A and B lying in these ways.
    #[must_use]
    pub const fn with_fetches(self, fetches: [Fetch; 2]) -> Self {
        Self { fetches, ..self }
    }

    /// For a C that is stored in this order, and not by rows.
    #[must_use]
    pub const fn with_output(self, output: Order) -> Self {
        Self { output, ..self }
    }
}
