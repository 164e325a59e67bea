//! Work on several streams of one device, and the order between them.

use super::Device;
use super::cpu_stream::{Clock, CpuStream};
use crate::Result;
use crate::driver::stream::RawEvent;
use std::sync::Arc;
use std::time::Duration;

/// A point in a device's work, from [`Device::record`].
#[derive(Clone)]
pub struct Event {
    gpu: Option<Arc<RawEvent>>,
    /// Empty for a GPU.
    cpu: Clock,
}

impl Device {
    /// Returns the same device and memory with a new stream.
    ///
    /// The new stream's work starts after everything enqueued in this stream so far, and then the two run concurrently.
    /// If both have blocks waiting to run, the new stream has priority. Dropping its last handle waits for its work.
    ///
    /// If a kernel in one stream writes what a kernel in the other uses, order the two with [`Self::record`] and
    /// [`Self::wait`]. Otherwise a GPU gives wrong numbers, and the CPU executor reports a race. A buffer's `read`,
    /// `to_vec` and `write` wait for the kernels of all streams that use it.
    ///
    /// # Errors
    /// If the driver cannot create a stream.
    pub fn fork(&self) -> Result<Self> {
        let mut fork = Self { allocator: None, ..self.clone() };
        fork.gpu = self.gpu.as_ref().map(|stream| stream.fork().map(Arc::new)).transpose()?;
        fork.cpu = self.cpu.as_ref().map(|_| CpuStream::new());
        fork.wait(&self.record()?).map(|()| fork)
    }

    /// Records an event after all work that has been enqueued in this stream so far.
    ///
    /// # Errors
    /// If an earlier kernel faulted.
    pub fn record(&self) -> Result<Event> {
        self.event(false)
    }

    /// Records an event as [`Self::record`] does. The event also keeps the time at which a GPU reaches it, for
    /// [`Event::since`].
    ///
    /// # Errors
    /// If an earlier kernel faulted.
    pub fn record_timed(&self) -> Result<Event> {
        self.event(true)
    }

    fn event(&self, is_timed: bool) -> Result<Event> {
        let gpu = self.gpu.as_ref().map(|stream| stream.record(is_timed).map(Arc::new)).transpose()?;
        Ok(Event { gpu, cpu: self.cpu.as_ref().map(|stream| stream.record()).unwrap_or_default() })
    }

    /// Makes all later work of this stream wait for `event`, which may be another GPU's. The host does not wait.
    ///
    /// # Errors
    /// If an earlier kernel faulted.
    pub fn wait(&self, event: &Event) -> Result<()> {
        match (&self.gpu, &self.cpu, &event.gpu) {
            (Some(stream), _, Some(event)) => stream.wait(event),
            (_, Some(stream), None) => {
                stream.wait(&event.cpu);
                Ok(())
            }
            _ => event.synchronize(),
        }
    }
}

impl std::fmt::Debug for Event {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Event").finish_non_exhaustive()
    }
}

impl Event {
    /// Returns whether the work before the event has finished.
    ///
    /// # Errors
    /// If a kernel faulted.
    pub fn is_done(&self) -> Result<bool> {
        self.cpu.synchronize();
        self.gpu.as_ref().map_or(Ok(true), |event| event.is_done())
    }

    /// Waits for this event, and returns the time since an earlier one of the same GPU, or zero on the CPU executor.
    ///
    /// # Errors
    /// If a kernel faulted, or either event is not from [`Device::record_timed`].
    pub fn since(&self, earlier: &Self) -> Result<Duration> {
        self.cpu.synchronize();
        self.gpu.as_ref().zip(earlier.gpu.as_ref()).map_or(Ok(Duration::ZERO), |(event, earlier)| event.since(earlier))
    }

    /// Waits for the work before the event.
    ///
    /// # Errors
    /// If a kernel faulted.
    pub fn synchronize(&self) -> Result<()> {
        self.cpu.synchronize();
        self.gpu.as_ref().map_or(Ok(()), |event| event.synchronize())
    }
}
