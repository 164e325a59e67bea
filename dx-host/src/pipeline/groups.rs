//! How the groups of a grouped pipeline divide its operands.

use super::operand::Operand;
use crate::Result;
use crate::error::Error;
use crate::memory::buffer::Buffer;
use dx_core::{Grouping, MAX_COUNT};

/// The groups of [`Pipeline::grouped`](super::Pipeline::grouped), as a table in device memory.
///
/// The host never reads the table, so an earlier kernel can write it, and a CUDA graph can replay with new values. A
/// table of offsets has one more entry than there are groups: group `g` covers `offsets[g]..offsets[g + 1]`. Where a
/// variant calls an operand a batch, it may also be one matrix that all groups share.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Groups<'a> {
    /// The offsets divide the rows of one matrix A and one matrix C. B is a batch with a matrix for each group. Rows
    /// that belong to no group are not written.
    AlongM(&'a Buffer<u32>),
    /// The offsets divide the columns of one matrix B and one matrix C, and A is a batch. This is the transpose of
    /// `AlongM`, for groups of few tokens and for packed weights, which must be A.
    AlongN(&'a Buffer<u32>),
    /// The offsets divide the columns of one matrix A and the rows of one matrix B, as for the gradients of weights. C
    /// is a batch with a matrix for each group. The product of an empty group is zero.
    AlongK(&'a Buffer<u32>),
    /// The table has M, N and K for each group in turn. A, B and C are batches, and each group uses only the first rows
    /// and columns of its matrices.
    OwnSizes(&'a Buffer<u32>),
}

impl<'a> Groups<'a> {
    /// The number of groups.
    ///
    /// # Errors
    /// If a table of offsets is empty, or the length of a table of sizes is not a multiple of three.
    pub fn count(self) -> Result<usize> {
        match self.parts() {
            (Grouping::OwnSizes, sizes) if sizes.len().is_multiple_of(3) => Ok(sizes.len() / 3),
            (Grouping::OwnSizes, sizes) => {
                Err(Error::invalid("the length of a table of sizes", sizes.len(), "three numbers for each group"))
            }
            (_, offsets) => offsets.len().checked_sub(1).ok_or_else(|| {
                Error::invalid("the length of a table of offsets", "0", "one more than there are groups")
            }),
        }
    }

    pub(super) fn parts(self) -> (Grouping, &'a Buffer<u32>) {
        match self {
            Self::AlongM(table) => (Grouping::AlongM, table),
            Self::AlongN(table) => (Grouping::AlongN, table),
            Self::AlongK(table) => (Grouping::AlongK, table),
            Self::OwnSizes(table) => (Grouping::OwnSizes, table),
        }
    }

    /// Makes A and B batches with a matrix for each group. A single matrix is repeated with a stride of zero.
    pub(super) fn spread(self, operands: &mut [Operand; 2], is_packed: bool) -> Result<()> {
        if is_packed && !matches!(self, Self::AlongN(_)) {
            return Err(Error::invalid(
                "the grouping of a packed A",
                format!("{:?}", self.parts().0),
                "`Groups::AlongN`",
            ));
        }
        let count = self.count()?;
        let longest = operands.iter().flat_map(|operand| operand.shape).fold(count, usize::max);
        if longest >= MAX_COUNT {
            return Err(Error::invalid(
                "the longest side, or the number, of grouped matrices",
                longest,
                "less than 2^31",
            ));
        }
        let may_be_batch = match self {
            Self::AlongM(_) => [false, true],
            Self::AlongN(_) => [true, false],
            Self::AlongK(_) => [false, false],
            Self::OwnSizes(_) => [true, true],
        };
        for ((operand, may_be_batch), what) in operands.iter_mut().zip(may_be_batch).zip(["a grouped A", "a grouped B"])
        {
            let found = || format!("a batch of {} matrices for {count} groups", operand.placement.len);
            match operand.placement.len {
                1 => (operand.placement.len, operand.placement.between) = (count, 0),
                len if may_be_batch && len == count => {}
                _ if may_be_batch => {
                    return Err(Error::invalid(what, found(), "a matrix for each group, or one for all"));
                }
                _ => return Err(Error::invalid(what, found(), "one matrix, which the offsets divide")),
            }
        }
        Ok(())
    }
}
