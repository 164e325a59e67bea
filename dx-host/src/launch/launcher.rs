//! Picks a kernel's instance for a device, and starts it.

use super::arguments::Arguments;
use super::binder::Binder;
use super::loaded::Loaded;
use crate::Result;
use crate::device::Device;
use crate::driver::launch::Shape;
use crate::error::Error;
use dx_core::{Bounds, Dim3, Feature, Fork, MAX_TENSOR_MAPS, MIN_DEPTH};
use dx_device::signature::Built;
use dx_emulator::Profile;
use std::ffi::c_void;
use std::fmt;

/// One build of a kernel.
#[doc(hidden)]
pub struct Instance<P> {
    pub bounds: Bounds,
    pub built: Option<Built>,
    /// The kernel's CPU build. Only the threads of a launch with these `bounds` may call it.
    pub run: unsafe fn(P),
}

/// A type that `#[kernel]` generates. A generic kernel implements this only for the arguments in its `instances`.
///
/// # Safety
/// Only `#[kernel]` implements this.
#[diagnostic::on_unimplemented(message = "`{Self}` was not built: add its arguments to the kernel's `instances`")]
pub unsafe trait Kernel: 'static {
    /// The kernel's parameters, for use in bounds on [`Arguments`]. The types within it may change between releases.
    type Parameters: Copy + 'static;
    /// The function's name.
    const NAME: &'static str;
    #[doc(hidden)]
    const PARAMETER_NAMES: &'static [&'static str];
    #[doc(hidden)]
    const INSTANCES: &'static [Instance<Self::Parameters>];
}

/// A kernel that is loaded on a device and ready to launch. `my_kernel::on(&device)` returns one.
///
/// It holds the newest of the kernel's instances that the device can run. Use it in place of `my_kernel::launch` to
/// launch without waiting ([`Self::enqueue`]), to add shared memory, to launch cooperatively, to profile, or to plan a
/// [`Pipeline`](crate::Pipeline).
///
/// # Example
/// ```
/// use dx::prelude::*;
///
/// #[kernel(sm = [75, 80], block = 2)]
/// fn add(amount: u32, values: GlobalVectorMut<u32>) {
///     values.set(thread::rank(), values.get(thread::rank()) + amount);
/// }
///
/// let device = Device::cpu().with_sm(86)?;
/// let launcher = add::on(&device)?;
/// assert_eq!((launcher.sm(), launcher.block_dim().count()), (80, 2));
///
/// let mut values = device.upload(&[1, 2])?;
/// launcher.enqueue(1, (10, &mut values))?;
/// launcher.enqueue(1, (100, &mut values))?;
/// assert_eq!(values.to_vec()?, [111, 112]);
/// # Ok::<(), dx::Error>(())
/// ```
pub struct Launcher<K: Kernel> {
    pub(crate) loaded: Loaded,
    run: unsafe fn(K::Parameters),
}

impl<K: Kernel> fmt::Debug for Launcher<K> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "kernel `{}` for sm_{} on {}", K::NAME, self.sm(), self.loaded.device)
    }
}

/// Lets the CPU executor's workers share the parameters.
struct ForAllThreads<P>(P);

// SAFETY: parameters are plain data and views, whose every access the CPU executor checks against its launch.
unsafe impl<P> Sync for ForAllThreads<P> {}

impl<K: Kernel> Launcher<K> {
    /// Loads the newest instance that the device can run and has enough shared memory for.
    ///
    /// # Errors
    /// If there is no such instance, the kernel was not built for GPUs and the device is one, or the driver does not
    /// load it.
    pub fn new(device: &Device) -> Result<Self> {
        let candidates = K::INSTANCES.iter().filter(|instance| instance.bounds.architecture().runs_on(device.sm()));
        let least_shared = |bounds: &Bounds| {
            bounds
                .pipeline
                .map_or(bounds.shared, |plan| plan.storage(bounds.shared, MIN_DEPTH, bounds.fork == Fork::AtRun).get())
        };
        let best = candidates
            .max_by_key(|instance| (least_shared(&instance.bounds) <= device.shared_limit(), instance.bounds.sm));
        let instance = best.ok_or_else(|| Error::NoInstance {
            kernel: K::NAME,
            built_for: K::INSTANCES.iter().map(|instance| instance.bounds.sm).collect(),
            sm: device.sm(),
        })?;
        let mut loaded = Loaded {
            device: device.clone(),
            name: K::NAME,
            bounds: &instance.bounds,
            function: None,
            dynamic_shared: 0,
            is_cooperative: false,
        };
        loaded.shared_bytes()?;
        if let Some(gpu) = &device.gpu {
            let Built { symbol, ptx, .. } = instance.built.ok_or(Error::NotBuilt { kernel: K::NAME })?;
            loaded.function = Some(gpu.function(K::NAME, symbol, ptx)?);
        }
        Ok(Self { loaded, run: instance.run })
    }

    /// Gives each block `bytes` of shared memory on top of the kernel's own `shared`.
    #[must_use]
    pub fn with_dynamic_shared(self, bytes: usize) -> Self {
        Self { loaded: Loaded { dynamic_shared: bytes, ..self.loaded }, ..self }
    }

    /// Makes launches cooperative: a grid starts only when all its blocks can run at once, so any block may wait for
    /// any other. A launch with more than [`Self::blocks_per_sm`] blocks for each multiprocessor returns an error.
    #[must_use]
    pub fn cooperative(self) -> Self {
        Self { loaded: Loaded { is_cooperative: true, ..self.loaded }, ..self }
    }

    /// The architecture that the instance is built for.
    pub fn sm(&self) -> u32 {
        self.loaded.bounds.sm
    }

    /// The threads of a block.
    pub fn block_dim(&self) -> Dim3 {
        self.loaded.bounds.block
    }

    /// Returns how many blocks can be resident on one multiprocessor. On the CPU executor, that is 1.
    ///
    /// # Errors
    /// If the kernel needs more shared memory than a block can have.
    pub fn blocks_per_sm(&self) -> Result<usize> {
        let shared = self.loaded.shared_bytes()?;
        let on_gpu = self.loaded.device.gpu.as_ref().zip(self.loaded.function);
        on_gpu.map_or(Ok(1), |(gpu, function)| gpu.blocks_per_sm(function, self.block_dim().count(), shared))
    }

    /// Runs a grid of blocks and waits for it. An empty grid does nothing.
    ///
    /// `grid` is a number, a tuple or a [`Dim3`]. `arguments` is a tuple with one [`Argument`](crate::Argument) for
    /// each of the kernel's parameters except its `SharedMemory`.
    ///
    /// # Errors
    /// Before the kernel starts, if the grid or the shared memory is too large, or if an argument lies on another
    /// device, does not have its parameter's form, or is writable and has overlapping elements. Afterwards,
    /// [`Error::Fault`] if the kernel panicked or trapped, or the CPU executor found a mistake in it.
    pub fn launch(&self, grid: impl Into<Dim3>, arguments: impl Arguments<K::Parameters>) -> Result<()> {
        self.enqueue(grid, arguments)?;
        self.loaded.device.synchronize()
    }

    /// Starts a grid as [`Self::launch`] does, but does not wait for it. On a GPU, a later call on the device returns
    /// any fault.
    ///
    /// # Errors
    /// Those of [`Self::launch`].
    pub fn enqueue(&self, grid: impl Into<Dim3>, arguments: impl Arguments<K::Parameters>) -> Result<()> {
        self.start(grid.into(), arguments, false).map(drop)
    }

    /// Runs a grid on the CPU executor, and counts what each line of the kernel would cost on a GPU: instructions, bank
    /// conflicts and sectors of global memory. The result prints as a table.
    ///
    /// # Errors
    /// Those of [`Self::launch`], or if the device is a GPU.
    pub fn profile(&self, grid: impl Into<Dim3>, arguments: impl Arguments<K::Parameters>) -> Result<Profile> {
        if self.loaded.device.is_gpu() {
            return Err(Error::invalid("the device of a profile", &self.loaded.device, "Device::cpu()"));
        }
        let profile = self.start(grid.into(), arguments, true)?;
        self.loaded.device.synchronize().map(|()| profile)
    }

    fn start<A: Arguments<K::Parameters>>(&self, grid: Dim3, arguments: A, counts: bool) -> Result<Profile> {
        if self.loaded.is_cooperative {
            let (blocks, limit) = (grid.count(), self.blocks_per_sm()? * self.loaded.device.sm_count());
            if blocks > limit {
                return Err(Error::TooManyBlocks { kernel: K::NAME, blocks, limit });
            }
        }
        let mut binder = Binder {
            kernel: &self.loaded,
            names: K::PARAMETER_NAMES,
            grid,
            cluster: 1,
            shared_bytes: self.loaded.shared_bytes()?,
            regions: Vec::new(),
            watched: Vec::new(),
            tensor_maps: Vec::new(),
            mappable: 0,
            temporaries: Vec::new(),
            product: None,
            outputs: Vec::new(),
        };
        let mut parameters = arguments.bind(&mut binder)?;
        binder.require_output_shapes()?;
        let (run, for_all) = (self.run, &ForAllThreads(parameters));
        // SAFETY: the pointers and the closure both hold the bound parameters, whose arguments stay borrowed meanwhile.
        unsafe { start(binder, A::pointers(&mut parameters), &move || run({ for_all }.0), counts) }
    }
}

/// # Safety
/// `pointers` (for a GPU) and `body` (for the CPU) must hold the parameters that `binder` produced.
unsafe fn start(binder: Binder, pointers: Vec<*mut c_void>, body: &(dyn Fn() + Sync), counts: bool) -> Result<Profile> {
    let Binder { kernel, grid: grid @ Dim3 { x, y, z }, cluster, shared_bytes, mappable, .. } = binder;
    let Bounds { sm, block, fork, blocks_per_sm, .. } = *kernel.bounds;
    let features = kernel.bounds.architecture().features;
    if mappable > MAX_TENSOR_MAPS {
        return Err(Error::TooManyTensorMaps { kernel: kernel.name, count: mappable });
    }
    if grid.count() == 0 {
        return Ok(Profile::default());
    }
    if x > i32::MAX as usize || y.max(z) > u16::MAX.into() {
        return Err(Error::Grid { x, y, z });
    }
    if let Some((gpu, function)) = kernel.device.gpu.as_ref().zip(kernel.function) {
        let (starts_early, is_cooperative) =
            (features.has(Feature::DependentLaunch) && fork != Fork::Never, kernel.is_cooperative);
        let shape = Shape { grid, block, cluster, shared_bytes, starts_early, is_cooperative };
        // SAFETY: the caller guarantees `pointers`, and any later use of a buffer is ordered after this launch.
        gpu.with_room_for_lines(function, || unsafe { gpu.launch(function, &shape, pointers, &binder.tensor_maps) })?;
        return Ok(Profile::default());
    }
    let launch = dx_emulator::Launch {
        kernel: kernel.name,
        grid: [x, y, z],
        block: [block.x, block.y, block.z],
        fork,
        blocks_per_sm,
        cluster,
        tensor_maps: binder.tensor_maps,
        shared_bytes,
        sm,
        features,
        regions: binder.regions,
        checks: kernel.device.checks,
        counts,
    };
    // SAFETY: the regions lie in the borrowed arguments, or in temporaries that live as long as the binder.
    let profile = unsafe { dx_emulator::run(launch, body) }?;
    kernel.device.cpu.iter().try_for_each(|stream| stream.launched(kernel.name, &binder.watched))?;
    Ok(profile)
}
