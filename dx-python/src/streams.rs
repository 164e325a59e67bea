//! The devices for the callers' streams. They are never dropped, because dropping one waits for its stream.

use dx::Device;
use std::collections::btree_map::{BTreeMap, Entry};
use std::sync::{Mutex, PoisonError};

/// The device that enqueues in the stream `handle`.
///
/// # Safety
/// The device must be used only with an allocator that keeps the stream alive.
pub unsafe fn device_in(gpu: usize, handle: usize) -> Result<Device, dx::Error> {
    // With an allocator, a device keeps no state of its stream, so a later stream with the same handle can reuse it.
    static KNOWN: Mutex<BTreeMap<[usize; 2], Device>> = Mutex::new(BTreeMap::new());
    match KNOWN.lock().unwrap_or_else(PoisonError::into_inner).entry([gpu, handle]) {
        Entry::Occupied(known) => known.get().clone(),
        Entry::Vacant(place) => {
            let stream = std::ptr::with_exposed_provenance_mut(handle);
            // SAFETY: the caller's allocator keeps the stream alive whenever the device is used.
            place.insert(unsafe { Device::gpu(gpu)?.with_raw_stream(stream) }?).clone()
        }
    }
    .with_sm_from_env()
}
