//! What the kernels of a factorisation work on.

use crate::kernels::solve::exchange::MAIL_WORDS_PER_BLOCK;
use crate::view::{View, ViewMut};
use dx::{Buffer, Device, Error};

/// What the kernels of a factorisation keep on the device.
pub struct State {
    pub pivots: Buffer<u32>,
    /// For the exchanges of a few columns, and for those of a whole panel.
    pub inner_moves: Buffer<u32>,
    pub outer_moves: Buffer<u32>,
    pub first_zero: Buffer<u32>,
    pub mail: Buffer<u64>,
}

impl State {
    pub fn new(device: &Device, steps: usize) -> Result<Self, Error> {
        let (mut first_zero, mut mail) =
            (device.temporary(1)?, device.temporary(MAIL_WORDS_PER_BLOCK * device.sm_count())?);
        first_zero.write(0, &[u32::MAX])?;
        mail.write(0, &vec![0; mail.len()])?;
        let moves = || device.temporary(2 * steps);
        Ok(Self { pivots: device.temporary(steps)?, inner_moves: moves()?, outer_moves: moves()?, first_zero, mail })
    }
}

/// `from - a b`, with the rows before `border` stored in `upper` and the others in `lower`.
pub struct Update<'a, T> {
    pub a: View<'a, T>,
    pub b: View<'a, T>,
    pub from: ViewMut<'a, T>,
    pub border: usize,
    pub upper: ViewMut<'a, T>,
    pub lower: ViewMut<'a, T>,
    pub max_blocks: usize,
    /// A fork would have to allocate for partial sums, and the bits would depend on `max_blocks`.
    pub may_split_k: bool,
}

impl<'a, T> Update<'a, T> {
    pub fn in_place(a: View<'a, T>, b: View<'a, T>, c: ViewMut<'a, T>) -> Self {
        Self { a, b, from: c, border: usize::MAX, upper: c, lower: c, max_blocks: usize::MAX, may_split_k: false }
    }
}
