//! Evenly spaced matrices in global memory.

use super::form::{Form, Strided};
use super::global::Global;
use crate::arch::fail;
use dx_core::Element;

/// A batch of matrices that the kernel reads and writes. The host passes a `&mut Batch`. See [`GlobalBatch`].
pub type GlobalBatchMut<'k, T, F = Strided> = GlobalBatch<'k, T, F, true>;

/// Evenly spaced matrices of one shape in global memory, which the kernel reads. The host passes a `&Batch`.
///
/// With `MUT`, the kernel may also write them, and names the batch [`GlobalBatchMut`].
/// [`Self::at`] returns one of them as a [`Global`]. The host's type `Batch` has an example.
#[repr(C)]
pub struct GlobalBatch<'k, T, F: Form = Strided, const MUT: bool = false> {
    pub(crate) first: Global<'k, T, F, MUT>,
    pub(crate) len: usize,
    pub(crate) stride: usize,
}

crate::copyable!(['k, T, F: Form, const MUT: bool] GlobalBatch<'k, T, F, MUT>);

impl<'k, T: Element, F: Form, const MUT: bool> GlobalBatch<'k, T, F, MUT> {
    /// Makes a batch of `len` matrices that starts with `first`. Each starts `stride` elements after the one before.
    ///
    /// # Safety
    /// Every matrix must meet the requirements of [`Global::from_raw_parts`].
    #[inline(always)]
    pub unsafe fn from_raw_parts(first: Global<'k, T, F, MUT>, len: usize, stride: usize) -> Self {
        Self { first, len, stride }
    }

    /// The number of matrices.
    #[inline(always)]
    pub fn len(self) -> usize {
        self.len
    }

    /// Whether the batch has no matrices.
    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    /// Returns the matrix at `index`.
    ///
    /// # Panics
    /// If `index` is not below [`Self::len`].
    #[track_caller]
    #[inline(always)]
    pub fn at(self, index: usize) -> Global<'k, T, F, MUT> {
        if index >= self.len {
            fail!("index {} is outside a batch of {} matrices", index, self.len);
        }
        let mut matrix = self.first;
        matrix.address += (index * self.stride * size_of::<T>()) as u64;
        matrix
    }
}

/// A batch of one.
impl<'k, T: Element, F: Form, const MUT: bool> From<Global<'k, T, F, MUT>> for GlobalBatch<'k, T, F, MUT> {
    #[inline(always)]
    fn from(first: Global<'k, T, F, MUT>) -> Self {
        Self { first, len: 1, stride: 0 }
    }
}
