//! Whether two elements of a layout, or of a batch of matrices, have the same offset.

use crate::{Axis, Layout, min};

/// Three for each axis, and the batch.
const MAX_LEVELS: usize = 7;

/// One level of an axis, or the batch: it adds `index * stride` to an offset.
#[derive(Clone, Copy)]
struct Level {
    last_index: i128,
    stride: i128,
}

/// The levels with more than one index, the longest stride first.
struct Levels {
    sorted: [Level; MAX_LEVELS],
    len: usize,
}

impl Layout {
    /// Whether two elements have the same offset, as with a stride of zero. Kernels may only read such a matrix. An
    /// axis that spans several fractals is rounded up to whole fractals, so their padding counts too.
    ///
    /// ```
    /// # use dx_layout as dx;
    /// use dx::{Axis, Layout};
    ///
    /// assert!(Layout::new(Axis::new(200, 48), Axis::new(100, 1)).overlaps());
    /// assert!(!Layout::new(Axis::new(3, 2), Axis::new(2, 3)).overlaps());
    /// ```
    pub const fn overlaps(&self) -> bool {
        self.overlaps_in_batch(1, 0)
    }

    /// Whether two elements have the same offset in a batch of `len` matrices that start `stride` elements apart. If
    /// `len` is above 1, the layout must have no swizzle.
    pub const fn overlaps_in_batch(&self, len: usize, stride: usize) -> bool {
        if len == 0 || self.rows() == 0 || self.cols() == 0 {
            return false;
        }
        let mut levels = Levels { sorted: [Level { last_index: 0, stride: 0 }; MAX_LEVELS], len: 0 };
        levels.add_axis(&self.axes[0]);
        levels.add_axis(&self.axes[1]);
        levels.add(len, stride);
        // More elements than offsets must overlap. That is tested first, as the search could take very long there.
        let elements = (self.rows() as i128).saturating_mul(self.cols() as i128).saturating_mul(len as i128);
        elements - 1 > levels.reach(0) || levels.can_move(0, 0, false)
    }
}

impl Levels {
    const fn add(&mut self, size: usize, stride: usize) {
        if size <= 1 {
            return;
        }
        let mut place = self.len;
        while place > 0 && self.sorted[place - 1].stride < stride as i128 {
            self.sorted[place] = self.sorted[place - 1];
            place -= 1;
        }
        self.sorted[place] = Level { last_index: size as i128 - 1, stride: stride as i128 };
        self.len += 1;
    }

    const fn add_axis(&mut self, axis: &Axis) {
        let (mut left, mut level) = (axis.extent, 0);
        while level + 1 < axis.depth {
            self.add(min(left, axis.sizes[level]), axis.strides[level]);
            left = left.div_ceil(axis.sizes[level]);
            level += 1;
        }
        self.add(left, axis.strides[level]);
    }

    /// The largest offset that the levels from `first` on add.
    const fn reach(&self, first: usize) -> i128 {
        if first == self.len {
            return 0;
        }
        let Level { last_index, stride } = self.sorted[first];
        last_index.saturating_mul(stride).saturating_add(self.reach(first + 1))
    }

    /// Whether some change of the indices from level `first` on moves an offset by `distance`. At least one index must
    /// change, unless an earlier one `has_changed`. If each stride exceeds the reach of the shorter ones, no level has
    /// more than one change to try.
    const fn can_move(&self, first: usize, distance: i128, has_changed: bool) -> bool {
        if first == self.len {
            return has_changed && distance == 0;
        }
        let (Level { last_index, stride }, slack) = (self.sorted[first], self.reach(first + 1));
        if self.sorted[self.len - 1].stride == 0 {
            return true;
        }
        // A change and its negation give the same pair of elements, so the first change can be taken as positive.
        let (lowest, needed) = (if has_changed { -last_index } else { 0 }, -(slack.saturating_sub(distance) / stride));
        let mut change = if needed > lowest { needed } else { lowest };
        while change <= last_index && change * stride <= distance.saturating_add(slack) {
            if self.can_move(first + 1, distance - change * stride, has_changed || change != 0) {
                return true;
            }
            change += 1;
        }
        false
    }
}
