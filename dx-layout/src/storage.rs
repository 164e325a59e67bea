//! The shared-memory calculator. Kernels slice their shared memory with the same `place`, so the two always agree.

use crate::{Layout, MAX_ALIGNMENT, Refusal, max, refusal, require};

/// The start and end offsets of a slice of `bytes`, if the previous slice ends at `end`.
/// `None` if the alignment is not a power of two up to 1024, or the end overflows.
#[inline]
pub const fn place(end: usize, alignment: usize, bytes: usize) -> Option<(usize, usize)> {
    if !alignment.is_power_of_two() || alignment > MAX_ALIGNMENT || end > usize::MAX - alignment {
        return None;
    }
    let offset = (end + alignment - 1) & !(alignment - 1);
    // An end of `usize::MAX` is refused too, as sizes that overflow saturate to it.
    if bytes < usize::MAX - offset { Some((offset, offset + bytes)) } else { None }
}

/// Computes the bytes of shared memory that a sequence of slices needs. Each slice starts at the next multiple of its
/// alignment, and nothing is added after the last.
///
/// ```
/// # use dx_layout as dx;
/// use dx::{Layout, make_shared_storage_calc};
///
/// const SIZE: usize = make_shared_storage_calc()
///     .add_layout(16, 2, Layout::row_major(5, 3)) // 0..30
///     .add_array(16, 4, 10) // 32..72
///     .add_bytes(64, 1) // 128..129
///     .get();
/// assert_eq!(SIZE, 129);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct SharedStorageCalc(Result<(usize, usize), Refusal>);

/// Returns a calculator with no slices yet.
#[inline]
pub const fn make_shared_storage_calc() -> SharedStorageCalc {
    SharedStorageCalc(Ok((0, 0)))
}

impl SharedStorageCalc {
    /// Adds a slice of `bytes` bytes. `alignment` must be a power of two up to 1024, or `get` panics.
    #[inline]
    pub const fn add_bytes(self, alignment: usize, bytes: usize) -> Self {
        let Ok((_, end)) = self.0 else { return self };
        Self(match place(end, alignment, bytes) {
            Some(span) => Ok(span),
            None if place(0, alignment, 0).is_none() => Err(refusal!(
                Invalid,
                "the alignment {} is not valid: use a power of two up to {}",
                alignment,
                MAX_ALIGNMENT
            )),
            None => Err(refusal!(Overflow, "the size overflows: {} or more bytes come after {}", bytes, end)),
        })
    }

    /// Adds an array of `count` elements. If `element_size` is 1, 2, 4, 8 or 16, the alignment is at least that size.
    #[inline]
    pub const fn add_array(self, alignment: usize, element_size: usize, count: usize) -> Self {
        let own = if element_size.is_power_of_two() && element_size <= 16 { element_size } else { 1 };
        self.add_aligned(alignment, own, element_size.saturating_mul(count))
    }

    /// Adds a matrix, aligned to `alignment` or to what the layout needs, whichever is larger.
    #[inline]
    pub const fn add_layout(self, alignment: usize, element_size: usize, layout: Layout) -> Self {
        self.add_aligned(alignment, layout.alignment(element_size), element_size.saturating_mul(layout.cosize()))
    }

    /// Adds `count` matrices, as that many calls of [`Self::add_layout`] would.
    #[inline]
    pub const fn add_layouts(mut self, alignment: usize, element_size: usize, layout: Layout, count: usize) -> Self {
        let mut added = 0;
        while added < count && self.0.is_ok() {
            self = self.add_layout(alignment, element_size, layout);
            added += 1;
        }
        self
    }

    #[inline]
    const fn add_aligned(self, asked: usize, needed: usize, bytes: usize) -> Self {
        // An invalid alignment is passed on unchanged, so that `add_bytes` refuses it.
        self.add_bytes(if asked.is_power_of_two() { max(asked, needed) } else { asked }, bytes)
    }

    /// Returns the bytes that all slices need.
    ///
    /// # Panics
    /// If [`Self::try_get`] would return an error.
    #[track_caller]
    #[inline]
    pub const fn get(self) -> usize {
        require!(self.try_get())
    }

    /// Returns the bytes that all slices need.
    ///
    /// # Errors
    /// If an alignment was not valid, or the size overflows.
    #[inline]
    pub const fn try_get(self) -> Result<usize, Refusal> {
        Ok(crate::attempt!(self.0).1)
    }

    /// Returns the byte offset at which the last slice starts.
    ///
    /// # Panics
    /// If [`Self::try_get`] would return an error.
    #[track_caller]
    #[inline]
    pub const fn last_offset(self) -> usize {
        require!(self.0).0
    }
}
