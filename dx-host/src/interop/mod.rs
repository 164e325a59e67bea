//! The streams and the memory of other libraries.

#[cfg(feature = "cudarc")]
mod with_cudarc;
#[cfg(feature = "cust")]
mod with_cust;

use crate::Result;
use crate::device::Device;
use crate::driver::stream::StreamOwner;
use crate::error::Error;
use crate::memory::buffer::{Buffer, BufferCell};
use crate::memory::loans::Loans;
use cudarc::driver::sys;
use dx_core::Element;
use std::cell::RefCell;
use std::ffi::c_void;
use std::marker::PhantomData;
use std::rc::Rc;
use std::sync::Arc;

/// Another library's stream: `CudaStream` with the feature `cudarc`, and `Stream` with `cust`.
pub trait ForeignStream: Send + Sync + 'static {
    /// Other crates cannot name the return type, which seals the trait.
    #[doc(hidden)]
    fn handles(&self) -> Handles;
}

pub struct Handles {
    stream: sys::CUstream,
    /// Given where the library knows it, as a default stream's handle does not identify its context.
    context: Option<sys::CUcontext>,
}

/// Another library's device memory: `CudaSlice` and its views with the feature `cudarc`, and `DeviceBuffer` with the
/// feature `cust`.
pub trait ForeignMemory {
    /// The type of the memory's elements.
    type Element: Element;

    /// Tells the owning library that the memory is read in the memory's own stream.
    #[doc(hidden)]
    fn announce_read(&self) -> ForeignRange;
}

/// [`ForeignMemory`] that may be written.
pub trait ForeignMemoryMut: ForeignMemory {
    #[doc(hidden)]
    fn announce_write(&mut self) -> ForeignRange;
}

pub struct ForeignRange {
    address: u64,
    len: usize,
    /// The stream in which the owning library orders the memory's uses and frees it.
    stream: Option<Handles>,
}

/// Lets a device use other libraries' memory, within [`Device::borrowing`].
pub struct Lender<'memory> {
    device: Device,
    returns: RefCell<Vec<HandBack<'memory>>>,
}

type HandBack<'memory> = Box<dyn FnOnce() -> Result<()> + 'memory>;

impl Device {
    /// Returns the same GPU, with its work in another library's stream. Dropping its last handle waits for that stream.
    ///
    /// # Errors
    /// If the stream does not belong to this GPU's primary context, or is the per-thread default stream.
    pub fn with_stream(&self, stream: Arc<impl ForeignStream>) -> Result<Self> {
        self.adopt(stream.handles(), StreamOwner::Other { _kept: Some(stream) })
    }

    /// Does what [`Self::with_stream`] does, for a raw `CUstream`.
    ///
    /// # Errors
    /// Those of [`Self::with_stream`].
    ///
    /// # Safety
    /// The stream must live until the result, its clones and its buffers are dropped.
    pub unsafe fn with_raw_stream(&self, stream: *mut c_void) -> Result<Self> {
        self.adopt(Handles { stream: stream.cast(), context: None }, StreamOwner::Other { _kept: None })
    }

    fn adopt(&self, handles: Handles, owner: StreamOwner) -> Result<Self> {
        let (handle, mut device) = (self.accept(handles, "stream")?, self.clone());
        device.allocator = None;
        device.gpu = self.gpu.as_ref().map(|gpu| Arc::new(gpu.adopt(handle, owner)));
        Ok(device)
    }

    fn accept(&self, Handles { stream, context }: Handles, what: &'static str) -> Result<sys::CUstream> {
        let is_usable = self.gpu.as_ref().map_or(Ok(false), |gpu| gpu.can_use(stream, context))?;
        is_usable.then_some(stream).ok_or_else(|| self.refuses(what))
    }

    fn refuses(&self, what: &'static str) -> Error {
        Error::Foreign { what, device: self.to_string() }
    }

    /// Runs `work` with a [`Lender`], which wraps other libraries' memory as buffers without copying it.
    ///
    /// The other library's later uses of that memory are ordered after what `work` enqueued. With cudarc, its streams
    /// wait for that work. cust orders nothing itself, so for its memory the host waits.
    ///
    /// # Errors
    /// Those of `work`, or if an earlier kernel faulted.
    pub fn borrowing<'memory, R, E: From<Error>>(
        &self,
        work: impl FnOnce(&Lender<'memory>) -> std::result::Result<R, E>,
    ) -> std::result::Result<R, E> {
        let lender = Lender { device: self.clone(), returns: RefCell::default() };
        let result = work(&lender)?;
        Ok(lender.return_all().map(|()| result)?)
    }
}

impl<'memory> Lender<'memory> {
    /// Wraps `memory` as a buffer that kernels may read.
    ///
    /// # Errors
    /// If the memory or its stream does not belong to this GPU's primary context, or the memory is not aligned to the
    /// size of its elements.
    pub fn view<M: ForeignMemory>(&self, memory: &'memory M) -> Result<&Buffer<M::Element>> {
        self.lend(move || memory.announce_read())
    }

    /// Wraps `memory` as a buffer that kernels may read and write.
    ///
    /// # Errors
    /// Those of [`Self::view`].
    pub fn view_mut<M: ForeignMemoryMut>(&self, memory: &'memory mut M) -> Result<BufferCell<'_, M::Element>> {
        self.lend(move || memory.announce_write()).map(|buffer| BufferCell(buffer, PhantomData))
    }

    fn lend<T: Element>(&self, mut announce: impl FnMut() -> ForeignRange + 'memory) -> Result<&Buffer<T>> {
        let (device, ForeignRange { address, len, stream }) = (&self.device, announce());
        let gpu = device.gpu.clone().filter(|gpu| len == 0 || gpu.holds(address));
        let gpu = gpu.ok_or_else(|| device.refuses("memory"))?;
        let stream = stream.map(|handles| device.accept(handles, "memory")).transpose()?;
        if !address.is_multiple_of(size_of::<T>() as u64) {
            return Err(Error::ForeignMisaligned { address, element_size: size_of::<T>() });
        }
        let home = stream.filter(|&home| len > 0 && home != gpu.handle);
        home.iter().try_for_each(|&home| gpu.order(home, gpu.handle))?;
        // SAFETY: `announce` borrows the memory until the buffer is gone. By then the memory's own stream has
        // waited for ours, or else the host has.
        let mut buffer = unsafe { Buffer::from_raw_parts(device, address, len) };
        buffer.loans = Loans::after_allocation(Some(&gpu))?;
        let buffer = Rc::new(buffer);
        let pointer = Rc::as_ptr(&buffer);
        self.returns.borrow_mut().push(Box::new(move || {
            drop(buffer);
            match stream {
                Some(_) => home.iter().try_for_each(|&home| gpu.order(gpu.handle, home)).map(|()| _ = announce()),
                None => gpu.synchronize(),
            }
        }));
        // SAFETY: the buffer stays where it is until `return_all`, which runs only after `work`.
        Ok(unsafe { &*pointer })
    }

    fn return_all(&self) -> Result<()> {
        self.returns.take().into_iter().map(|hand_back| hand_back()).fold(Ok(()), Result::and)
    }
}

impl std::fmt::Debug for Lender<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Lender").finish_non_exhaustive()
    }
}

impl Drop for Lender<'_> {
    fn drop(&mut self) {
        let _ = self.return_all();
    }
}
