//! A pipeline whose product another library may compute before the launch, so that the kernel only runs its epilogue.

use crate::Result;
use crate::device::Device;
use crate::error::Error;
use crate::memory::batch::Batch;
use crate::memory::buffer::Buffer;
use dx_core::Element;
use dx_layout::Layout;
use std::fmt;

/// Computes products of `T`s to a given number of mantissa bits, for [`Pipeline::emulated`](super::Pipeline::emulated).
/// `dx_blas::Emulation` implements it, and has an example.
///
/// The `operands` are A and B. Each is a batch as long as the result, or one matrix that all products share.
pub trait Emulate<T>: Sync {
    /// Returns whether to emulate this product, and a phrase that says how it is emulated or why it is not.
    ///
    /// # Errors
    /// If the implementation's settings do not suit `T`.
    fn decide(&self, bits: u32, operands: [Batch<&Buffer<T>>; 2]) -> Result<(bool, String)>;

    /// Enqueues `c = a b` on the stream of `c`.
    ///
    /// # Errors
    /// If the device fails. After [`Error::OutOfMemory`], the pipeline computes the product natively.
    fn multiply(&self, bits: u32, operands: [Batch<&Buffer<T>>; 2], c: &mut Batch<Buffer<T>>) -> Result<()>;
}

#[derive(Clone)]
pub(super) struct Emulated<'a, T> {
    by: &'a dyn Emulate<T>,
    bits: u32,
    operands: [Batch<&'a Buffer<T>>; 2],
    decision: (bool, String),
}

impl<'a, T: Element> Emulated<'a, T> {
    pub fn new(by: &'a dyn Emulate<T>, bits: u32, operands: [Batch<&'a Buffer<T>>; 2]) -> Result<Self> {
        Ok(Self { by, bits, operands, decision: by.decide(bits, operands)? })
    }

    /// Enqueues the emulated product on `device`. Returns `None` if it is to be native, or if memory runs out.
    pub fn enqueue(&self, device: &Device, [len, rows, cols]: [usize; 3]) -> Result<Option<Buffer<T>>> {
        let attempt = || {
            let as_product = |memory| Batch::new(memory, Layout::row_major(rows, cols), len);
            let mut c = as_product(device.temporary(len.saturating_mul(rows).saturating_mul(cols))?)?;
            self.by.multiply(self.bits, self.operands, &mut c)?;
            // `multiply` could have replaced the batch with a smaller one, and the kernel reads the whole product.
            as_product(c.into_memory()).map(Batch::into_memory)
        };
        match self.decision.0.then(attempt) {
            Some(Err(Error::OutOfMemory { .. })) => Ok(None),
            product => product.transpose(),
        }
    }
}

impl<T> fmt::Display for Emulated<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "for {} mantissa bits, it multiplies {}", self.bits, self.decision.1)
    }
}
