//! Picks a kernel's instance for a device, and starts it.

use crate::arguments::Binder;
use crate::gpu::Function;
use crate::{Arguments, Device, Error, Profile, Result};
use dx_core::{Bounds, Dim3};

/// One build of a kernel.
#[doc(hidden)]
pub struct Instance<P> {
    pub bounds: Bounds,
    pub symbol: &'static str,
    pub ptx: Option<&'static str>,
    pub run: fn(P),
}

/// The type that `#[kernel]` makes, with generic arguments that its `instances` name.
///
/// # Safety
/// Only `#[kernel]` implements this.
#[diagnostic::on_unimplemented(message = "`{Self}` was not built: add its arguments to the kernel's `instances`")]
pub unsafe trait Kernel: 'static {
    /// The kernel's parameters as a tuple, without its shared memory.
    type Parameters: Copy + 'static;
    /// The function's name.
    const NAME: &'static str;
    #[doc(hidden)]
    const PARAMETER_NAMES: &'static [&'static str];
    #[doc(hidden)]
    const INSTANCES: &'static [Instance<Self::Parameters>];
}

/// A kernel's instance on a device, from the kernel's `on`.
pub struct Launcher<K: Kernel> {
    device: Device,
    instance: &'static Instance<K::Parameters>,
    function: Option<Function>,
    dynamic_shared: usize,
}

/// Lets the CPU executor's workers share the parameters.
struct ForAllThreads<P>(P);

// SAFETY: parameters are plain data and views, which are tied to a thread only so that they stay in their kernel.
unsafe impl<P> Sync for ForAllThreads<P> {}

impl<K: Kernel> Launcher<K> {
    /// The newest instance that the device runs and has the shared memory for.
    ///
    /// # Errors
    /// If there is none, or the driver does not load it.
    pub fn new(device: &Device) -> Result<Self> {
        // wgmma exists on sm_90 alone. All older PTX runs on every newer GPU.
        let runs = |sm: u32| sm == device.sm() || sm < device.sm().min(90);
        let candidates = K::INSTANCES.iter().filter(|instance| runs(instance.bounds.sm));
        let best =
            candidates.max_by_key(|instance| (instance.bounds.shared <= device.shared_limit(), instance.bounds.sm));
        let instance = best.ok_or_else(|| Error::NoInstance {
            kernel: K::NAME,
            built_for: K::INSTANCES.iter().map(|instance| instance.bounds.sm).collect(),
            sm: device.sm(),
        })?;
        let mut launcher = Self { device: device.clone(), instance, function: None, dynamic_shared: 0 };
        launcher.shared_bytes()?;
        if let Some(gpu) = device.gpu {
            let ptx = instance.ptx.ok_or(Error::NotBuilt { kernel: K::NAME })?;
            launcher.function = Some(gpu.function(K::NAME, instance.symbol, ptx)?);
        }
        Ok(launcher)
    }

    /// Gives each block `bytes` of shared memory on top of the kernel's own `shared`.
    #[must_use]
    pub fn dynamic_shared(self, bytes: usize) -> Self {
        Self { dynamic_shared: bytes, ..self }
    }

    /// The architecture that the instance is built for.
    pub fn sm(&self) -> u32 {
        self.instance.bounds.sm
    }

    /// The threads of a block.
    pub fn block(&self) -> Dim3 {
        self.instance.bounds.block
    }

    /// How many blocks one multiprocessor runs at once. The CPU executor says 1.
    ///
    /// # Errors
    /// If the shared memory is too much.
    pub fn blocks_per_sm(&self) -> Result<usize> {
        let shared = self.shared_bytes()?;
        let on_gpu = self.device.gpu.zip(self.function);
        on_gpu.map_or(Ok(1), |(gpu, function)| gpu.blocks_per_sm(function, self.block().count(), shared))
    }

    fn shared_bytes(&self) -> Result<usize> {
        let (static_bytes, dynamic_bytes, limit) =
            (self.instance.bounds.shared, self.dynamic_shared, self.device.shared_limit());
        let bytes = static_bytes.checked_add(dynamic_bytes).filter(|&bytes| bytes <= limit);
        bytes.ok_or(Error::SharedMemory { kernel: K::NAME, static_bytes, dynamic_bytes, limit })
    }

    /// Runs a grid of blocks, and waits for it. An empty grid does nothing.
    ///
    /// # Errors
    /// If the grid, the shared memory or an argument does not suit the kernel, or the kernel faults.
    pub fn launch(&self, grid: impl Into<Dim3>, arguments: impl Arguments<K::Parameters>) -> Result<()> {
        self.enqueue(grid, arguments)?;
        self.device.synchronize()
    }

    /// [`Self::launch`] without the wait. On a GPU, a fault comes back from a later call on the device.
    ///
    /// # Errors
    /// Those of [`Self::launch`].
    pub fn enqueue(&self, grid: impl Into<Dim3>, arguments: impl Arguments<K::Parameters>) -> Result<()> {
        self.start(grid.into(), arguments, false).map(drop)
    }

    /// [`Self::launch`] on the CPU executor, which counts what each line would cost a GPU.
    ///
    /// # Errors
    /// Those of [`Self::launch`], or if the device is a GPU.
    pub fn profile(&self, grid: impl Into<Dim3>, arguments: impl Arguments<K::Parameters>) -> Result<Profile> {
        if self.device.is_gpu() {
            return Err(Error::Setting {
                name: "the device of a profile",
                value: self.device.to_string(),
                expected: "Device::cpu()",
            });
        }
        self.start(grid.into(), arguments, true)
    }

    fn start<A: Arguments<K::Parameters>>(&self, grid: Dim3, arguments: A, counts: bool) -> Result<Profile> {
        let (Dim3 { x, y, z }, block, shared_bytes) = (grid, self.block(), self.shared_bytes()?);
        let mut binder =
            Binder { device: &self.device, kernel: K::NAME, names: K::PARAMETER_NAMES, regions: Vec::new() };
        let mut parameters = arguments.bind(&mut binder)?;
        if grid.count() == 0 {
            return Ok(Profile::default());
        }
        if x > i32::MAX as usize || y.max(z) > u16::MAX.into() {
            return Err(Error::Grid { x, y, z });
        }
        if let Some((gpu, function)) = self.device.gpu.zip(self.function) {
            // SAFETY: the parameters have the kernel's types. Whatever next uses a buffer comes later in the stream.
            unsafe { gpu.launch(function, [grid, block], shared_bytes, A::pointers(&mut parameters).as_mut()) }?;
            return Ok(Profile::default());
        }
        let launch = dx_emulator::Launch {
            kernel: K::NAME,
            grid: [x, y, z],
            block: [block.x, block.y, block.z],
            shared_bytes,
            sm: self.sm(),
            regions: binder.regions,
            checks: self.device.checks,
            counts,
        };
        let (run, parameters) = (self.instance.run, &ForAllThreads(parameters));
        // SAFETY: the regions are those of the arguments, which stay borrowed until this returns.
        Ok(unsafe { dx_emulator::run(launch, &move || run({ parameters }.0)) }?)
    }
}
