//! Parts of global matrices and vectors, with bounds that are known only at run time.

use super::access::{Access, At, Run, Tile, oriented};
use super::form::{Form, PlainForm};
use super::global::{Global, GlobalMut};
use super::vector::{GlobalVector, GlobalVectorMut};
use crate::arch::registers::Vector;
use crate::arch::{self, Address, fail};
use core::ops::{Bound, RangeBounds};
use dx_core::{ColMajor, Element, RowMajor};
use dx_layout::{MAX_VECTOR_BYTES, Order, refusal};

/// The start and the length of the intersection of `range` and `0..len`.
#[inline]
pub(crate) fn clip(range: impl RangeBounds<usize>, len: usize) -> (usize, usize) {
    let start = match range.start_bound() {
        Bound::Included(&first) => first.min(len),
        Bound::Excluded(&before) => before.saturating_add(1).min(len),
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(&last) => last.saturating_add(1).min(len),
        Bound::Excluded(&end) => end.min(len),
        Bound::Unbounded => len,
    };
    (start, end.saturating_sub(start))
}

impl<'k, T: Element, F: PlainForm, const MUT: bool> Global<'k, T, F, MUT> {
    /// Returns these rows and columns as a matrix of their own. The ranges are clipped to this matrix.
    ///
    /// Tiles of the submatrix read zeros beyond its edges and write nothing there, even where this matrix continues.
    ///
    /// # Example
    /// ```
    /// use dx::prelude::*;
    ///
    /// #[kernel(block = 32, shared = 16)]
    /// fn first_rows(x: Global<f32>, count: usize, y: GlobalMut<f32>, shared: SharedMemory) {
    ///     let tile = shared.tile::<f32, RowMajorTile<2, 2>>();
    ///     copy(x.submatrix(..count, ..).tile(0, 0), tile);
    ///     copy_wait();
    ///     copy(tile, y);
    /// }
    ///
    /// let device = Device::cpu();
    /// let x = Matrix::new(device.upload(&[1.0, 2.0, f32::NAN, f32::NAN])?, Layout::row_major(2, 2))?;
    /// let mut y = Matrix::new(device.upload(&[9.0; 4])?, Layout::row_major(2, 2))?;
    /// first_rows::launch(&device, 1, (&x, 1usize, &mut y))?;
    /// assert_eq!(y.memory().to_vec()?, [1.0, 2.0, 0.0, 0.0]);
    /// # Ok::<(), dx::Error>(())
    /// ```
    #[inline]
    pub fn submatrix(
        self,
        rows: impl RangeBounds<usize>,
        cols: impl RangeBounds<usize>,
    ) -> Global<'k, T, F::Part, MUT> {
        let (rows, cols) = (clip(rows, self.rows()), clip(cols, self.cols()));
        // SAFETY: the ranges are clipped to the matrix, and `F::Part` promises only the order, which is unchanged.
        unsafe { self.part([rows.0, cols.0], [rows.1, cols.1]) }
    }
}

impl<T: Element, F: Form, const MUT: bool> Global<'_, T, F, MUT> {
    /// Reads `LEN` adjacent elements, with one vector load if they are aligned for it. They start at `index * LEN` in
    /// row `line`, or in column `line` if the form is column-major. Elements outside the matrix read as zero.
    ///
    /// It is a compile error unless `LEN` is a power of two and the elements take at most 16 bytes.
    #[track_caller]
    #[inline]
    pub fn get_run<const LEN: usize>(self, line: usize, index: usize) -> [T; LEN] {
        let (_site, (access, run)) = (arch::enter(), self.run::<LEN>(line, index));
        // SAFETY: `run` took `as_vector` from the tile, and left `inside` unset.
        let values = unsafe { access.read(run) };
        core::array::from_fn(|index| values.get(index as u32))
    }

    #[inline]
    fn run<const LEN: usize>(self, line: usize, index: usize) -> (impl Access<Element = T>, Run) {
        let axis = const {
            let longest = MAX_VECTOR_BYTES / size_of::<T>();
            if !LEN.is_power_of_two() || LEN > longest {
                refusal!(Invalid, "one access cannot take {} elements: use a power of two up to {}", LEN, longest)
                    .panic();
            }
            if matches!(F::KNOWN_ORDER, Some(Order::ColMajor)) { 0 } else { 1 }
        };
        let tile = if axis == 0 { self.tile(index, line) } else { self.tile(line, index) };
        let (access, at) = (tile.access(oriented(axis, LEN as u32, 1)), At { thread: [0; 2], fixed: [0; 2] });
        (access, Run { at, axis, length: LEN as u32, as_vector: access.allows(axis, LEN as u32), inside: false })
    }
}

impl<T: Element, F: Form> GlobalMut<'_, T, F> {
    /// Writes the elements that [`Self::get_run`] reads. Those outside the matrix are not written.
    #[track_caller]
    #[inline]
    pub fn set_run<const LEN: usize>(self, line: usize, index: usize, values: [T; LEN]) {
        let (_site, (access, run), mut vector) = (arch::enter(), self.run::<LEN>(line, index), Vector::ZERO);
        for index in 0..LEN {
            vector.set(index as u32, values[index]);
        }
        // SAFETY: `run` took `as_vector` from the tile, and left `inside` unset. A `GlobalMut` is writable.
        unsafe { access.write(run, vector) };
    }
}

impl<'k, T: Element, const MUT: bool> GlobalVector<'k, T, MUT> {
    /// Returns these elements as a vector of their own. The range is clipped to this vector.
    #[inline]
    pub fn subvector(self, range: impl RangeBounds<usize>) -> Self {
        let (start, len) = clip(range, self.len());
        // SAFETY: the range is clipped to this vector.
        unsafe { Self::from_raw_parts(self.address + (start * size_of::<T>()) as u64, len) }
    }

    /// Returns the first `rows * cols` elements as a row-major matrix. For a matrix that starts further on, call
    /// [`Self::subvector`] first.
    ///
    /// # Panics
    /// If the vector has fewer elements.
    #[track_caller]
    #[inline]
    pub fn as_row_major(self, rows: usize, cols: usize) -> Global<'k, T, RowMajor, MUT> {
        self.require_room(rows, cols);
        // SAFETY: `require_room` has checked that the vector has `rows * cols` elements.
        unsafe { Global::from_raw_parts(self.address, [rows, cols], [cols, 1]) }
    }

    /// Returns the first `rows * cols` elements as a column-major matrix.
    ///
    /// # Panics
    /// If the vector has fewer elements.
    #[track_caller]
    #[inline]
    pub fn as_col_major(self, rows: usize, cols: usize) -> Global<'k, T, ColMajor, MUT> {
        self.require_room(rows, cols);
        self.as_row_major(cols, rows).transposed()
    }

    #[track_caller]
    #[inline]
    fn require_room(self, rows: usize, cols: usize) {
        if rows.checked_mul(cols).is_none_or(|count| count > self.len()) {
            fail!("a {} x {} matrix does not fit a vector of {} elements", rows, cols, self.len());
        }
    }

    /// Has no branch, so that several such loads can be in flight at once.
    #[inline]
    pub(crate) fn get_or_zero(self, index: usize) -> T {
        let address = self.address.wrapping_add((index as u64).wrapping_mul(size_of::<T>() as u64));
        // SAFETY: the load is predicated on `index` being in bounds.
        unsafe { arch::load_if(index < self.len(), Address::Global(address)) }
    }

    /// Reads the `LEN` elements from `index * LEN` on, as [`Global::get_run`] does.
    #[track_caller]
    #[inline]
    pub fn get_run<const LEN: usize>(self, index: usize) -> [T; LEN] {
        self.as_row().get_run(0, index)
    }

    #[inline]
    fn as_row(self) -> Global<'k, T, RowMajor, MUT> {
        // SAFETY: the one row is exactly this vector. A row stride of 0 is aligned, whatever the length is.
        unsafe { Global::from_raw_parts(self.address, [1, self.len()], [0, 1]) }
    }
}

impl<T: Element> GlobalVectorMut<'_, T> {
    /// Writes the elements that [`Self::get_run`] reads. Those beyond the end are not written.
    #[track_caller]
    #[inline]
    pub fn set_run<const LEN: usize>(self, index: usize, values: [T; LEN]) {
        self.as_row().set_run(0, index, values);
    }
}
