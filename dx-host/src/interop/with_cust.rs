//! cust leaves it to the user to order the uses of its memory. Its slices have no lifetime, so dx takes only buffers.

use super::{ForeignMemory, ForeignMemoryMut, ForeignRange, ForeignStream, Handles};
use cust::memory::{DeviceBuffer, DeviceCopy};
use dx_core::Element;

impl ForeignStream for cust::stream::Stream {
    fn handles(&self) -> Handles {
        Handles { stream: self.as_inner().cast(), context: None }
    }
}

impl<T: Element + DeviceCopy> ForeignMemory for DeviceBuffer<T> {
    type Element = T;

    fn announce_read(&self) -> ForeignRange {
        ForeignRange { address: self.as_device_ptr().as_raw(), len: self.len(), stream: None }
    }
}

impl<T: Element + DeviceCopy> ForeignMemoryMut for DeviceBuffer<T> {
    fn announce_write(&mut self) -> ForeignRange {
        self.announce_read()
    }
}
