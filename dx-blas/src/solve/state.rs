//! The device buffers of an LU, and the arguments of a trailing-matrix update.

use crate::kernels::solve::exchange::{FEW_BLOCKS, MAILBOX_WORDS};
use crate::view::{View, ViewMut};
use dx::{Batch, Buffer, Device, Error, Layout};

/// What the kernels of an LU keep on the device.
pub struct State {
    pub pivots: Buffer<u32>,
    /// The row moves (see `kernels::solve::rows`) of one `factor_columns` launch, and then those of a whole panel.
    pub inner_moves: Buffer<u32>,
    pub outer_moves: Buffer<u32>,
    pub first_zero: Buffer<u32>,
    pub mail: Batch<Buffer<u64>>,
}

impl State {
    pub fn new(device: &Device, steps: usize) -> Result<Self, Error> {
        let mailboxes = 2 * device.sm_count().max(FEW_BLOCKS);
        let (mut first_zero, mut mail) = (device.temporary(1)?, device.temporary(mailboxes * MAILBOX_WORDS)?);
        first_zero.write(0, &[u32::MAX])?;
        mail.write(0, &vec![0; mail.len()])?;
        let mail = Batch::new(mail, Layout::row_major(1, MAILBOX_WORDS), mailboxes)?;
        let moves = || device.temporary(2 * steps);
        Ok(Self { pivots: device.temporary(steps)?, inner_moves: moves()?, outer_moves: moves()?, first_zero, mail })
    }
}

/// Describes `from - a b`, whose rows before `border` are stored to `upper`, and whose other rows to `lower`.
pub struct Update<'a, T> {
    pub a: View<'a, T>,
    pub b: View<'a, T>,
    pub from: ViewMut<'a, T>,
    pub border: usize,
    pub upper: ViewMut<'a, T>,
    pub lower: ViewMut<'a, T>,
    pub max_blocks: usize,
}

impl<'a, T> Update<'a, T> {
    pub fn in_place(a: View<'a, T>, b: View<'a, T>, c: ViewMut<'a, T>) -> Self {
        Self { a, b, from: c, border: usize::MAX, upper: c, lower: c, max_blocks: usize::MAX }
    }
}
