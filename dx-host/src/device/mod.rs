//! Where kernels run: a GPU, or the CPU executor.

pub mod allocator;
pub mod cpu_stream;
pub mod event;

use crate::Result;
use crate::driver::Gpu;
use crate::driver::stream::Stream;
use crate::error::Error;
use allocator::Allocator;
use cpu_stream::CpuStream;
use dx_core::{Architecture, Hardware};
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The CPU executor's number of multiprocessors: enough for persistent kernels to divide their work among blocks.
const CPU_SM_COUNT: usize = 4;

/// The CPU executor's default architecture, which has every instruction that dx uses.
const CPU_SM: u32 = 90;

/// A place where kernels run: a GPU, or the CPU executor.
///
/// A device is a cheap handle to one stream. Its work runs in the order in which it was enqueued, and clones share that
/// stream. [`Self::fork`] makes another stream. [`Self::zeros`] and [`Self::upload`] allocate memory.
///
/// The CPU executor runs the same kernels with no GPU, and checks them. It returns a race, a missing barrier, a read of
/// uninitialised shared memory, a deadlock or a panic as [`Error::Fault`], with the lines of the kernel that caused it.
///
/// # Example
/// ```
/// use dx::prelude::*;
///
/// #[kernel(block = 2, shared = 4)]
/// fn forgets_a_barrier(out: GlobalVectorMut<u32>, shared: SharedMemory) {
///     let cell = shared.vector::<u32>(1);
///     if thread::rank() == 0 {
///         cell.set(0, 7);
///     }
///     out.set(thread::rank(), cell.get(0));
/// }
///
/// let device = Device::cpu().with_sm(80)?;
/// assert_eq!(device.to_string(), "the CPU executor (as sm_80)");
///
/// let mut out = device.zeros(2)?;
/// let error = forgets_a_barrier::launch(&device, 1, (&mut out,)).unwrap_err();
/// assert!(error.to_string().contains("add `sync_threads()`"));
/// # Ok::<(), dx::Error>(())
/// ```
#[derive(Clone)]
pub struct Device {
    pub(crate) gpu: Option<Arc<Stream>>,
    /// Exactly one of `gpu` and `cpu` is set.
    pub(crate) cpu: Option<Arc<CpuStream>>,
    sm: u32,
    /// The lowest `sm` that was passed to [`Self::with_sm`].
    newest: u32,
    pub(crate) checks: bool,
    pub(crate) allocator: Option<Arc<dyn Allocator>>,
}

fn setting(name: &str) -> Option<String> {
    std::env::var_os(name).map(|value| value.to_string_lossy().into_owned()).filter(|value| !value.is_empty())
}

impl Device {
    /// Returns the first GPU if there is one, and otherwise the CPU executor.
    ///
    /// `DX_DEVICE=cpu` or `gpu` forces the choice, and `DX_SM` applies [`Self::with_sm`].
    ///
    /// # Errors
    /// If a forced GPU is missing, a GPU that is there cannot be opened, or a variable has an unknown value.
    pub fn best() -> Result<Self> {
        let device = match setting("DX_DEVICE").as_deref() {
            Some("cpu") => Self::cpu(),
            Some("gpu") => Self::gpu(0)?,
            Some(other) => {
                return Err(Error::invalid("DX_DEVICE", other, "cpu or gpu"));
            }
            None => match Self::gpu(0) {
                Err(Error::NoDriver | Error::NoGpu { .. }) => Self::cpu(),
                other => other?,
            },
        };
        device.with_sm_from_env()
    }

    /// Applies [`Self::with_sm`] if the variable `DX_SM` is set, as [`Self::best`] does.
    ///
    /// # Errors
    /// If its value names no architecture that dx builds for.
    pub fn with_sm_from_env(self) -> Result<Self> {
        let Some(value) = setting("DX_SM") else { return Ok(self) };
        let limited = Architecture::number_in(&value).and_then(|sm| self.with_sm(sm).ok());
        limited.ok_or(Error::invalid("DX_SM", value, Architecture::NUMBERS))
    }

    /// Returns the CPU executor. It acts as an sm_90 unless [`Self::with_sm`] says otherwise.
    pub fn cpu() -> Self {
        Self { gpu: None, cpu: Some(CpuStream::first()), sm: CPU_SM, newest: u32::MAX, checks: true, allocator: None }
    }

    /// Opens the GPU with the CUDA driver's number `ordinal`.
    ///
    /// # Errors
    /// If there is no driver or no such GPU, or the GPU is too old.
    pub fn gpu(ordinal: usize) -> Result<Self> {
        let gpu = Gpu::open(ordinal)?;
        Ok(Self { sm: gpu.sm, newest: u32::MAX, gpu: Some(gpu), cpu: None, checks: true, allocator: None })
    }

    /// Returns the same device, acting as if it were no newer than `sm`. Launches then pick instances for that
    /// architecture, and have its limit on shared memory. The CPU executor can also act as an architecture after sm_90.
    ///
    /// # Errors
    /// If dx does not build for `sm`.
    pub fn with_sm(&self, sm: u32) -> Result<Self> {
        Architecture::of(sm).map_err(|_| Error::invalid("sm", sm, Architecture::NUMBERS))?;
        let newest = self.newest.min(sm);
        let sm = match &self.gpu {
            None => newest,
            Some(gpu) if gpu.sm <= newest => gpu.sm,
            // A newer GPU cannot act as an sm_90, whose instances use instructions that only sm_90 has.
            Some(gpu) => {
                let runnable = Architecture::ALL.iter().rfind(|other| other.sm <= newest && other.runs_on(gpu.sm));
                runnable.map_or(newest, |architecture| architecture.sm)
            }
        };
        Ok(Self { sm, newest, ..self.clone() })
    }

    /// Returns the same device, with the CPU executor's checks for races, missing waits and reads of unwritten memory
    /// turned off. That saves time and memory. Bounds are still checked.
    #[must_use]
    pub fn without_checks(&self) -> Self {
        Self { checks: false, ..self.clone() }
    }

    /// Whether it is a GPU.
    pub fn is_gpu(&self) -> bool {
        self.gpu.is_some()
    }

    /// Returns its compute capability times ten, such as 90.
    pub fn sm(&self) -> u32 {
        self.sm
    }

    /// Returns the number of its multiprocessors.
    pub fn sm_count(&self) -> usize {
        self.hardware().sm_count
    }

    /// Returns the properties that a [`CostModel`](dx_core::CostModel) needs. The CPU executor reports those of a small
    /// H100.
    pub fn hardware(&self) -> Hardware {
        self.gpu.as_ref().map_or(Hardware::H100.scaled_to(CPU_SM_COUNT), |gpu| gpu.hardware)
    }

    /// The most shared memory that a block can have, in bytes.
    pub fn shared_limit(&self) -> usize {
        let of_architecture = Architecture::of(self.sm).map_or(usize::MAX, |architecture| architecture.shared_bytes);
        self.gpu.as_ref().map_or(of_architecture, |gpu| gpu.shared_limit.min(of_architecture))
    }

    /// Waits for all work that was enqueued.
    ///
    /// # Errors
    /// If a kernel faulted.
    pub fn synchronize(&self) -> Result<()> {
        self.cpu.iter().for_each(|stream| stream.record().synchronize());
        self.gpu.as_ref().map_or(Ok(()), |stream| stream.synchronize())
    }

    /// Runs `work`, and returns how long the device takes to finish what `work` enqueues.
    ///
    /// # Errors
    /// Those of `work`, and of its kernels.
    pub fn time(&self, work: impl FnOnce() -> Result<()>) -> Result<Duration> {
        let start = Instant::now();
        match &self.gpu {
            Some(stream) => {
                let start = stream.record(true)?;
                work()?;
                stream.record(true)?.since(&start)
            }
            None => work().and_then(|()| self.synchronize()).map(|()| start.elapsed()),
        }
    }

    /// Returns the `CUstream`, so that other libraries can enqueue work on it, or `None` for the CPU executor. The
    /// stream belongs to the GPU's primary context.
    pub fn raw_stream(&self) -> Option<*mut std::ffi::c_void> {
        self.gpu.as_ref().map(|gpu| gpu.handle.cast())
    }

    pub(crate) fn shares_memory_with(&self, other: &Self) -> bool {
        self.gpu.as_ref().map(|gpu| gpu.ordinal) == other.gpu.as_ref().map(|gpu| gpu.ordinal)
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.gpu {
            Some(gpu) if gpu.sm == self.sm => write!(f, "{} (GPU {}, sm_{})", gpu.name, gpu.ordinal, self.sm),
            Some(gpu) => write!(f, "{} (GPU {}, as sm_{})", gpu.name, gpu.ordinal, self.sm),
            None => write!(f, "the CPU executor (as sm_{})", self.sm),
        }
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
