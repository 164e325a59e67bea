//! Tensor maps, which describe matrices in global memory to TMA.

/// The most tensor maps that one launch has.
pub const MAX_TENSOR_MAPS: usize = 8;

/// The size of an encoded map among a kernel's parameters.
pub const TENSOR_MAP_BYTES: usize = 128;

/// The contents of a tensor map for a batch of matrices, before it is encoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TensorMap {
    /// The device address of the first element.
    pub address: u64,
    /// The size of an element: 1, 2, 4 or 8.
    pub element_bytes: usize,
    /// How many of `dimensions` are used.
    pub rank: usize,
    /// The dimensions, the contiguous one first.
    pub dimensions: [Dimension; 5],
    /// The swizzle mode in bytes: 32, 64 or 128, or 16 for none.
    pub swizzle: usize,
}

/// One dimension of a [`TensorMap`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Dimension {
    /// The length of the tensor along this dimension.
    pub extent: usize,
    /// The stride in bytes.
    pub stride: usize,
    /// The length along this dimension of the box that one instruction moves.
    pub side: usize,
}
