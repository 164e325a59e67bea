//! Checks the shapes of the tensors that a quantised product takes.

use dx::prelude::*;
use dx::{Error, Matrices};
use std::fmt::Display;

/// The numbers of matrices, rows and columns.
pub fn shape_of(tensor: &impl Matrices) -> [usize; 3] {
    let batch = tensor.as_batch();
    [batch.len(), batch.layout().rows(), batch.layout().cols()]
}

/// `reason` explains the `expected` shape in the error message.
pub fn require_shape(
    name: &'static str,
    tensor: &impl Matrices,
    expected: [usize; 3],
    reason: impl Display,
) -> Result<(), Error> {
    let text = |[len, rows, cols]: [usize; 3]| match len {
        1 => format!("{rows} x {cols}"),
        _ => format!("{len} x {rows} x {cols}"),
    };
    match shape_of(tensor) {
        found if found == expected => Ok(()),
        found => Err(Error::invalid(name, text(found), &format!("{}, {reason}", text(expected)))),
    }
}

pub fn require_offsets(offsets: Option<&Buffer<u32>>, experts: usize) -> Result<(), Error> {
    match offsets.map(Buffer::len) {
        Some(len) if len != experts + 1 => {
            Err(Error::invalid("the number of offsets", len, &format!("{}, for {experts} experts", experts + 1)))
        }
        _ => Ok(()),
    }
}
