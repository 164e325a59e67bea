//! The memory layout of 4-bit codes and their scales.
//!
//! A packed matrix is made of *units* of 16 rows and 128 columns, which is what one warp decodes in a step. Each row of
//! units is one row of a matrix of 8-byte words, so any tile is a plain rectangle of words. A unit has three parts:
//!
//! 1. The codes, as two 16-byte vectors for each lane. Every four bytes are the lane's A fragment for one instruction.
//!    The two codes for one register are 16 bits apart, so a shift and a mask put them in its two halves.
//! 2. The scales. The same lanes hold the rows `r` and `r + 8`, so all scales of those two rows are adjacent.
//! 3. The zero points, a byte each, in the order of the scales.

/// The number format of a 4-bit code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum CodeType {
    U4,
    I4,
    E2M1,
}

/// The properties of a packed matrix that decide its memory layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Packing {
    /// The type of the codes.
    pub code: CodeType,
    /// The number of columns that share a stored scale. The scale of a block of over 128 is repeated in each unit.
    pub group: usize,
    /// The size of one scale, or zero if there are no scales.
    pub scale_bytes: usize,
    /// Whether each scale has a zero point.
    pub has_zero_points: bool,
}

impl Packing {
    /// The rows of a unit.
    pub const ROWS: usize = 16;
    /// The columns of a unit.
    pub const COLS: usize = 128;
    /// The bytes of a unit's codes, after which its scales start.
    pub const CODE_BYTES: usize = Self::ROWS * Self::COLS / 2;

    /// How many scales a lane needs of a unit: one for each group of columns in each of its two rows.
    #[inline]
    pub const fn scales_per_lane(&self) -> usize {
        2 * Self::COLS / self.group
    }

    /// The byte offset of the zero points in a unit.
    #[inline]
    pub const fn zero_points_offset(&self) -> usize {
        Self::CODE_BYTES + 8 * self.scales_per_lane() * self.scale_bytes
    }

    /// The 8-byte words of a unit, which is padded to whole 32-byte sectors.
    #[inline]
    pub const fn words(&self) -> usize {
        let zero_points = if self.has_zero_points { 8 * self.scales_per_lane() } else { 0 };
        (self.zero_points_offset() + zero_points).next_multiple_of(32) / 8
    }

    /// The registers in which a lane holds its part of a unit.
    pub const fn registers(&self) -> usize {
        let zero_points = if self.has_zero_points { self.scales_per_lane().div_ceil(4) } else { 0 };
        8 + (self.scales_per_lane() * self.scale_bytes).div_ceil(4) + zero_points
    }

    /// The rows and columns of the matrix of words that holds a matrix of codes of this shape.
    #[inline]
    pub const fn shape_of_words(&self, [rows, cols]: [usize; 2]) -> [usize; 2] {
        [rows.div_ceil(Self::ROWS), cols.div_ceil(Self::COLS) * self.words()]
    }

    /// The rows and columns of codes that a matrix of words of this shape holds, padding included.
    #[inline]
    pub const fn shape_of_codes(&self, [lines, words]: [usize; 2]) -> [usize; 2] {
        [lines.saturating_mul(Self::ROWS), words / self.words() * Self::COLS]
    }

    /// The row and the column of the `index`th code in a unit's memory.
    #[inline]
    pub const fn place_of_code(index: usize) -> [usize; 2] {
        let (register, half, lane) = (index % 4, index / 4 % 2, index / 32 % 32);
        let instruction = index / 1024 * 4 + index / 8 % 4;
        [lane / 4 + register % 2 * 8, instruction * 16 + register / 2 * 8 + lane % 4 * 2 + half]
    }

    /// The inverse of [`Self::place_of_code`].
    pub const fn index_of_code([row, col]: [usize; 2]) -> usize {
        let (lane, instruction) = (row % 8 * 4 + col % 8 / 2, col / 16);
        instruction / 4 * 1024 + lane * 32 + instruction % 4 * 8 + col % 2 * 4 + col % 16 / 8 * 2 + row / 8
    }

    /// The index within a unit of the scale, or the zero point, for the code at this row and column.
    pub const fn index_of_scale(&self, [row, col]: [usize; 2]) -> usize {
        row % 8 * self.scales_per_lane() + col / self.group * 2 + row / 8
    }

    /// The row and the first column that the unit's `index`th scale, or zero point, belongs to.
    #[inline]
    pub const fn place_of_scale(&self, index: usize) -> [usize; 2] {
        let (row, own) = (index / self.scales_per_lane(), index % self.scales_per_lane());
        [row + own % 2 * 8, own / 2 * self.group]
    }
}
