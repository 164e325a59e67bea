//! Keeps a buffer's memory valid for streams other than its own.

use crate::Result;
use crate::device::allocator::Allocator;
use crate::device::cpu_stream::History;
use crate::driver::stream::{RawEvent, Stream};
use std::fmt;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};

#[derive(Clone)]
struct Borrower {
    stream: Weak<Stream>,
    ended: Arc<OnceLock<()>>,
    /// Kept because the allocator may be what keeps another library's stream alive.
    _allocator: Option<Arc<dyn Allocator>>,
}

#[derive(Default)]
pub struct Loans {
    /// Borrowers wait for this event. Before it, the memory may still be another buffer's, or not yet zeroed.
    allocated: Option<RawEvent>,
    /// Whether a new borrower waits instead for all work in the owner's stream, which saves an event per buffer.
    follows_owner: bool,
    borrowers: Mutex<Vec<Borrower>>,
    /// For races between the CPU executor's streams. It is `None` unless the buffer owns its memory.
    pub history: Option<Arc<History>>,
}

impl Loans {
    pub fn after_allocation(owner: Option<&Stream>) -> Result<Self> {
        let allocated = owner.map(|owner| owner.record(false)).transpose()?;
        Ok(Self { allocated, history: owner.is_none().then(Arc::default), ..Self::default() })
    }

    pub fn in_stream_order(is_on_gpu: bool) -> Self {
        Self { follows_owner: true, history: (!is_on_gpu).then(Arc::default), ..Self::default() }
    }

    pub fn lend(&self, owner: &Stream, stream: &Arc<Stream>, allocator: &Option<Arc<dyn Allocator>>) -> Result<()> {
        let mut borrowers = self.borrowers.lock().unwrap_or_else(PoisonError::into_inner);
        if borrowers.iter().all(|known| known.stream.as_ptr() != Arc::as_ptr(stream)) {
            self.allocated.iter().try_for_each(|event| stream.wait(event))?;
            if self.follows_owner {
                stream.wait(&owner.record(false)?)?;
            }
            borrowers.retain(|known| known.ended.get().is_none());
            let (ended, _allocator) = (stream.ended.clone(), allocator.clone());
            borrowers.push(Borrower { stream: Arc::downgrade(stream), ended, _allocator });
        }
        Ok(())
    }

    /// Makes `owner` wait for all work enqueued so far in the streams that have borrowed the buffer.
    pub fn recall(&self, owner: &Stream) -> Result<()> {
        let borrowers = self.borrowers.lock().unwrap_or_else(PoisonError::into_inner).clone();
        for Borrower { stream, ended, .. } in borrowers {
            match stream.upgrade() {
                Some(stream) => owner.wait(&stream.record(false)?)?,
                // Another thread may be dropping the stream right now, so wait until its work is done.
                None => *ended.wait(),
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Loans {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Loans").finish_non_exhaustive()
    }
}
