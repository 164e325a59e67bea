//! Finds how well a kernel can fetch an operand, and copies one that it cannot fetch well.

use super::choice::{Choice, Operand, Request, Shape};
use super::copy::copy_batch;
use super::input::Input;
use crate::view::Views;
use dx::{Batch, Buffer, Device, Error, Layout, Matrices, MatricesMut, Order};

/// The number of distinct matrices, which is one if the batch repeats a matrix with a stride of zero.
fn distinct<T: Input>(batch: &Views<T>) -> usize {
    if batch.stride() == 0 { batch.len().min(1) } else { batch.len() }
}

pub fn describe<T: Input>(batch: Views<T>) -> Operand {
    let factors = [distinct(&batch), batch.layout().rows(), batch.layout().cols()];
    Operand {
        fetches: batch.layout().strides().map(|_| [Order::RowMajor, Order::ColMajor].map(|order| batch.fetch(order))),
        bytes: factors.into_iter().fold(size_of::<T>(), usize::saturating_mul),
    }
}

/// A temporary batch of row-major matrices that TMA can fetch.
pub fn temporary<T: Input>(device: &Device, [len, rows, cols]: [usize; 3]) -> Result<Batch<Buffer<T>>, Error> {
    // Rows that start on a cache line are fetched in fewer sectors, but that would pad short rows too much.
    let unit = if cols < 1024 { 32 } else { 128 } / size_of::<T>();
    let ld = cols.checked_next_multiple_of(unit).unwrap_or(usize::MAX);
    let stride = rows.saturating_mul(ld);
    let memory = device.temporary(stride.saturating_mul(len))?;
    Batch::strided(memory, Layout::row_major(rows, cols).with_ld(ld), len, stride)
}

fn repacked<T: Input>(device: &Device, batch: Views<T>, order: Order) -> Result<Batch<Buffer<T>>, Error> {
    if order == Order::ColMajor {
        return repacked(device, batch.transposed(), Order::RowMajor).map(Batch::transposed);
    }
    let mut copy = temporary(device, [distinct(&batch), batch.layout().rows(), batch.layout().cols()])?;
    copy_batch(batch, copy.as_batch_mut())?;
    let (layout, stride) = (copy.layout(), if batch.stride() == 0 { 0 } else { copy.stride() });
    Batch::strided(copy.into_memory(), layout, batch.len(), stride)
}

/// The copies of A and of B that a kernel gets in their place.
pub type Copies<T> = [Option<Batch<Buffer<T>>>; 2];

/// Returns the index of the fastest kernel, and repacks the operands that it needs repacked, except any that is `None`.
pub fn prepare<T: Input, K>(
    routine: &'static str,
    request: Request,
    kernels: &'static [(Shape, K)],
    (device, operands): (&Device, [Option<Views<T>>; 2]),
) -> Result<(usize, Copies<T>), Error> {
    let attempt = |request: Request| {
        let too_old = || Error::no_instance(routine, vec![80, 90], request.sm);
        let Choice { kernel, repacks, .. } = request.choose(kernels).ok_or_else(too_old)?;
        let copy = |role: usize| operands[role].zip(repacks[role]).map(|(batch, order)| repacked(device, batch, order));
        Ok((kernel, [copy(0).transpose()?, copy(1).transpose()?]))
    };
    match attempt(request) {
        // If a copy cannot be made, the kernel can still read the operands where they are, only more slowly.
        Err(Error::OutOfMemory { .. } | Error::TooLargeForFractal { .. }) => {
            attempt(Request { may_repack: false, ..request })
        }
        prepared => prepared,
    }
}
