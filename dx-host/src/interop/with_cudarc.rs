//! cudarc orders the uses of its memory by events, which it records when the guard from `device_ptr` is dropped.

use super::{ForeignMemory, ForeignMemoryMut, ForeignRange, ForeignStream, Handles};
use cudarc::driver::{CudaSlice, CudaStream, CudaView, CudaViewMut, DevicePtr, DevicePtrMut, DeviceSlice};
use dx_core::Element;

impl ForeignStream for CudaStream {
    fn handles(&self) -> Handles {
        Handles { stream: self.cu_stream(), context: Some(self.context().cu_ctx()) }
    }
}

macro_rules! announce {
    ($memory:ident.$pointer:ident) => {{
        let (stream, len) = (DeviceSlice::stream($memory).clone(), $memory.len());
        let address = $memory.$pointer(&stream).0;
        ForeignRange { address, len, stream: Some(stream.handles()) }
    }};
}

macro_rules! memories {
    (read: $($Read:ty),*; write: $($Write:ty),*) => {
        $(impl<T: Element> ForeignMemory for $Read {
            type Element = T;

            fn announce_read(&self) -> ForeignRange {
                announce!(self.device_ptr)
            }
        })*
        $(impl<T: Element> ForeignMemoryMut for $Write {
            fn announce_write(&mut self) -> ForeignRange {
                announce!(self.device_ptr_mut)
            }
        })*
    };
}

memories!(read: CudaSlice<T>, CudaView<'_, T>, CudaViewMut<'_, T>; write: CudaSlice<T>, CudaViewMut<'_, T>);
