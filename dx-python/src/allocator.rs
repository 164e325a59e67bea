//! Allocates one call's buffers from the caller's library, such as PyTorch.

use crate::dtype::dtype_of;
use crate::library::Library;
use dx::{Element, ElementType, Owner};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};

/// The `Owner` of a buffer: the library's tensor that holds its memory.
pub struct Allocation {
    pub tensor: Py<PyAny>,
    /// Its rows and columns, if it is a row-major matrix. Otherwise it is a vector.
    pub shape: Option<[usize; 2]>,
    /// False if the library lacks the buffer's dtype, in which case the tensor holds bytes.
    pub has_dtype: bool,
    pub is_in_call: Arc<AtomicBool>,
}

pub struct CallersAllocator {
    library: Py<PyAny>,
    /// One of the call's tensors, which tells the library the device to allocate on. It is cleared when the call ends.
    like: Mutex<Option<Py<PyAny>>>,
    gpu: Option<usize>,
    /// Keeps the caller's stream alive for as long as any device enqueues in it.
    _stream: Option<Py<PyAny>>,
    /// The library allocates for its current stream, which matches the device's only in this thread, during the call.
    thread: ThreadId,
    is_in_call: Arc<AtomicBool>,
    /// All of the call's allocations, if the library would otherwise reuse dropped memory while a kernel still runs.
    kept: Option<Mutex<Vec<Py<PyAny>>>>,
    failure: Mutex<Option<PyErr>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl CallersAllocator {
    pub fn new(
        library: &Library,
        like: &Bound<PyAny>,
        gpu: Option<usize>,
        stream: Option<Py<PyAny>>,
    ) -> PyResult<Self> {
        Ok(Self {
            library: library.0.clone().unbind(),
            like: Some(like.clone().unbind()).into(),
            gpu,
            _stream: stream,
            thread: thread::current().id(),
            is_in_call: Arc::new(true.into()),
            kept: (!library.orders_work()?).then(Mutex::default),
            failure: Mutex::default(),
        })
    }

    /// Whether the host must wait for the call's work before [`Self::end`].
    pub fn must_wait(&self) -> bool {
        self.kept.is_some()
    }

    pub fn has_made(&self, allocation: &Allocation) -> bool {
        Arc::ptr_eq(&self.is_in_call, &allocation.is_in_call)
    }

    /// Ends the call, and returns the exception of the last allocation that failed.
    pub fn end(&self) -> Option<PyErr> {
        self.is_in_call.store(false, Relaxed);
        lock(&self.like).take();
        self.kept.iter().for_each(|kept| lock(kept).clear());
        lock(&self.failure).take()
    }

    fn try_allocate(&self, py: Python, element: ElementType, shape: &[usize]) -> PyResult<(u64, Owner)> {
        let (library, len) = (Library(self.library.bind(py).clone()), shape.iter().product::<usize>());
        let like = lock(&self.like).as_ref().map(|like| like.clone_ref(py)).expect("the call has not ended");
        let typed = library.empty(&like, self.gpu, shape, dtype_of(element))?;
        let has_dtype = typed.is_some();
        let tensor = if has_dtype {
            typed
        } else {
            library.empty(&like, self.gpu, &[len * element.size()], dtype_of(u8::TYPE))?
        };
        let usable = tensor.filter(|(_, address)| len == 0 || (*address != 0 && address.is_multiple_of(16)));
        let (tensor, address) = usable.ok_or_else(|| {
            PyRuntimeError::new_err("the caller's allocator gave no memory that is aligned to 16 bytes")
        })?;
        self.kept.iter().for_each(|kept| lock(kept).push(tensor.clone_ref(py)));
        let allocation =
            Allocation { tensor, shape: shape.try_into().ok(), has_dtype, is_in_call: self.is_in_call.clone() };
        Ok((if len == 0 { 0 } else { address }, Box::new(allocation)))
    }
}

// SAFETY: the alignment is checked. A library with `orders_work` reuses memory only in the order of its current stream,
// which is the device's. For any other library, the memory is kept until the host has waited.
unsafe impl dx::Allocator for CallersAllocator {
    fn allocate(&self, element: ElementType, shape: &[usize]) -> Result<Option<(u64, Owner)>, dx::Error> {
        if !self.is_in_call.load(Relaxed) || thread::current().id() != self.thread {
            let expected = "the device of one of this call's tensors, or in another thread a fork of it";
            return Err(dx::Error::invalid("the device of a new buffer", "that of another call or thread", expected));
        }
        let allocated = Python::attach(|py| self.try_allocate(py, element, shape));
        Ok(allocated.map_err(|failure| *lock(&self.failure) = Some(failure)).ok())
    }
}
