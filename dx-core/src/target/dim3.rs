//! The sizes of blocks and grids.

use dx_layout::{Refusal, refusal};

/// The size of a block in threads, or of a grid in blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dim3 {
    /// The dimension whose index varies fastest.
    pub x: usize,
    /// The second dimension.
    pub y: usize,
    /// The dimension whose index varies slowest.
    pub z: usize,
}

impl Dim3 {
    /// Makes a size from its three dimensions.
    pub const fn new(x: usize, y: usize, z: usize) -> Self {
        Self { x, y, z }
    }

    /// Returns `x * y * z`, or `usize::MAX` if that overflows.
    pub const fn count(self) -> usize {
        self.x.saturating_mul(self.y).saturating_mul(self.z)
    }

    /// Refuses a block size that no GPU can launch, or that has fewer than `min_threads` threads.
    #[doc(hidden)]
    pub const fn as_block(self, min_threads: usize) -> Result<Self, Refusal> {
        if self.count() < min_threads || self.count() > 1024 || self.z > 64 {
            return Err(refusal!(
                Invalid,
                "a block of {} x {} x {} threads is not valid: use {} to 1024 threads, at most 64 along z",
                self.x,
                self.y,
                self.z,
                min_threads
            ));
        }
        Ok(self)
    }
}

impl From<usize> for Dim3 {
    fn from(x: usize) -> Self {
        Self::new(x, 1, 1)
    }
}

impl From<(usize, usize)> for Dim3 {
    fn from((x, y): (usize, usize)) -> Self {
        Self::new(x, y, 1)
    }
}

impl From<(usize, usize, usize)> for Dim3 {
    fn from((x, y, z): (usize, usize, usize)) -> Self {
        Self::new(x, y, z)
    }
}
