//! Checks what the types of a kernel's parameters promise, and gathers what its launch needs.

use super::loaded::Loaded;
use crate::Result;
use crate::device::Device;
use crate::device::cpu_stream::{CpuStream, History};
use crate::error::Error;
use crate::memory::buffer::{Buffer, require_len};
use crate::memory::loans::Loans;
use crate::memory::matrices::Located;
use crate::memory::placement::{Placement, without_fractals};
use dx_core::{Dim3, Element, SCRATCH_FLAG_BYTES, TensorBox, TensorMap};
use dx_device::{Addressing, Form, Global, GlobalBatch, GlobalVector, MAX_EXTENT, Mapped};
use dx_emulator::{Marks, Region};
use dx_layout::Steps;
use std::any::Any;
use std::sync::Arc;

pub struct Binder<'a> {
    pub(crate) kernel: &'a Loaded,
    /// The names of the parameters that are still to be bound.
    pub(crate) names: &'static [&'static str],
    pub(crate) grid: Dim3,
    pub(crate) cluster: usize,
    pub(crate) shared_bytes: usize,
    pub(crate) regions: Vec<Region>,
    /// The regions that another of the CPU executor's streams might use too.
    pub(crate) watched: Vec<(Region, Arc<History>)>,
    pub(crate) tensor_maps: Vec<TensorMap>,
    /// The number of matrices that could need a tensor map, whether or not TMA can fetch them in this launch.
    pub(crate) mappable: usize,
    /// Buffers that only this launch uses.
    pub(crate) temporaries: Vec<Box<dyn Any>>,
    /// The matrices, rows and columns of the pipeline's product, if there is one.
    pub(crate) product: Option<[usize; 3]>,
    /// The name and the actual shape of each output that must have the product's shape.
    pub(crate) outputs: Vec<(&'static str, [usize; 3])>,
}

impl Binder<'_> {
    fn add_region(&mut self, device: &Device, loans: &Loans, mut region: Region) -> Result<()> {
        let Loaded { name: kernel, device: expected, .. } = self.kernel;
        if !device.shares_memory_with(expected) {
            return Err(Error::WrongDevice {
                kernel,
                parameter: region.name,
                found: device.to_string(),
                expected: expected.to_string(),
            });
        }
        if let Some((owner, stream)) = device.gpu.as_ref().zip(expected.gpu.as_ref())
            && owner.handle != stream.handle
        {
            loans.lend(owner, stream, &expected.allocator)?;
        }
        if let Some(history) = loans.history.as_ref().filter(|_| expected.checks && CpuStream::are_several()) {
            region.marks = Some(Arc::new(Marks::new(&region)));
            self.watched.push((region.clone(), history.clone()));
        }
        if !device.is_gpu() {
            // Only writable regions get race checks, so they go first: an access uses the first that holds it.
            let place = self.regions.partition_point(|other| other.writable >= region.writable);
            self.regions.insert(place, region);
        }
        Ok(())
    }

    /// Checks the matrices' bounds, overlap and device, and lets the kernel use them.
    fn admit(&mut self, Located { device, loans, placement, layout, room }: &Located, writable: bool) -> Result<()> {
        // Since the matrix was made, `memory_mut` may have replaced its buffer with a shorter one.
        require_len(*room, placement.reach() as u128)?;
        let Placement { address, element_bytes, shape, strides, len, between, .. } = *placement;
        if writable && layout.overlaps_in_batch(len, between) {
            let (kernel, parameter) = (self.kernel.name, self.names[0]);
            let (shape, strides) = ([len, shape[0], shape[1]], [between, strides[0], strides[1]]);
            return Err(Error::Overlap { kernel, parameter, shape, strides });
        }
        let [down, across] = [0, 1].map(|axis| if shape[axis] > 1 { strides[axis] } else { 0 });
        let strides = (!placement.is_fractal()).then_some([between, down, across]);
        let addresses = address..address + (placement.reach() * element_bytes) as u64;
        self.add_region(
            device,
            loans,
            Region { name: self.names[0], addresses, writable, element_bytes, strides, marks: None },
        )
    }

    /// Call this once all arguments are bound, as an output may come before the pipeline.
    pub(crate) fn require_output_shapes(&self) -> Result<()> {
        let Some(product) = self.product else { return Ok(()) };
        match self.outputs.iter().find(|(_, shape)| *shape != product) {
            Some(&(parameter, output)) => {
                Err(Error::OutputShape { kernel: self.kernel.name, parameter, product, output })
            }
            None => Ok(()),
        }
    }

    fn require_aligned(&self, alignment: usize, what: &'static str, bytes: usize) -> Result<()> {
        match bytes % alignment {
            0 => Ok(()),
            excess => {
                Err(Error::Misaligned { kernel: self.kernel.name, parameter: self.names[0], alignment, what, excess })
            }
        }
    }

    pub(crate) fn batch<T: Element, F: Form, const MUT: bool>(
        &mut self,
        located: &Located,
    ) -> Result<GlobalBatch<'static, T, F, MUT>> {
        self.admit(located, MUT)?;
        let (kernel, parameter, mut placement) = (self.kernel.name, self.names[0], located.placement);
        let Placement { shape, strides, .. } = placement;
        if placement.is_fractal() && !F::Addressing::IS_FRACTAL {
            return Err(Error::NotStrided { kernel, parameter });
        }
        if F::Addressing::IS_FRACTAL && shape[0].max(shape[1]) > MAX_EXTENT {
            return Err(Error::TooLargeForFractal { kernel, parameter, shape });
        }
        if let Some(layout) = F::LAYOUT {
            let expected = ([layout.rows(), layout.cols()], layout.strides().unwrap_or_default());
            if shape != expected.0 || (0..2).any(|axis| shape[axis] > 1 && strides[axis] != expected.1[axis]) {
                return Err(Error::WrongLayout { kernel, parameter, expected, found: (shape, strides) });
            }
        }
        if let Some(inner) = F::KNOWN_ORDER.filter(|_| placement.reach() > 0).map(|order| order.inner_axis()) {
            if shape[inner] > 1 && strides[inner] != 1 {
                return Err(Error::WrongOrder { kernel, parameter, order: ["column", "row"][inner], strides });
            }
            if shape[1 - inner] == 1 {
                placement.strides[1 - inner] = 0;
            }
            self.require_aligned(F::ALIGNMENT, "start", placement.address as usize)?;
            self.require_aligned(
                F::LINE_ALIGNMENT,
                "leading dimension",
                placement.strides[1 - inner] * size_of::<T>(),
            )?;
            self.require_aligned(F::ALIGNMENT, "stride between matrices", placement.between * size_of::<T>())?;
        }
        // SAFETY: the matrices lie in their memory, which the launch borrows, and the form was just checked.
        Ok(unsafe { view(&placement) })
    }

    /// Makes the view and, if TMA applies, the tensor map. The matrices must have passed [`Self::batch`] with `F`.
    pub(crate) fn mapped<T: Element, F: Form, const MUT: bool>(
        &mut self,
        placement: &Placement,
        boxes: Option<TensorBox>,
    ) -> Mapped<'static, T, F, MUT> {
        let (map, number) =
            (placement.tensor_map(&self.kernel.bounds.architecture(), boxes).ok(), self.tensor_maps.len());
        self.tensor_maps.extend(map.map(|map| if F::Addressing::IS_FRACTAL { map } else { without_fractals(map) }));
        self.mappable += 1;
        // A kernel may use the first matrix without asking whether there is one.
        let shape = if placement.len == 0 { [0, 0] } else { placement.shape };
        // SAFETY: `batch` has checked the bounds and the form, and the map was made from the same placement.
        unsafe { Mapped::new(view(&Placement { shape, ..*placement }), map.map(|_| number)) }
    }

    pub(crate) fn vector<T: Element, const MUT: bool>(
        &mut self,
        buffer: &Buffer<T>,
    ) -> Result<GlobalVector<'static, T, MUT>> {
        self.admit_buffer(buffer, MUT)?;
        // SAFETY: the launch borrows the buffer.
        Ok(unsafe { GlobalVector::from_raw_parts(buffer.raw_address(), buffer.len()) })
    }

    fn admit_buffer<T: Element>(&mut self, buffer: &Buffer<T>, writable: bool) -> Result<()> {
        let (address, element_bytes) = (buffer.raw_address(), size_of::<T>());
        let addresses = address..address + (buffer.len() * element_bytes) as u64;
        self.add_region(
            &buffer.device,
            &buffer.loans,
            Region { name: self.names[0], addresses, writable, element_bytes, strides: None, marks: None },
        )
    }

    /// Returns the address of split-K scratch: zeroed flags, and then one or two `sums` of `bytes` for each block.
    pub(crate) fn scratch(&mut self, sums: usize, bytes: usize) -> Result<u64> {
        let device = &self.kernel.device;
        if let Some(gpu) = device.gpu.as_ref().filter(|_| device.allocator.is_none()) {
            return gpu.scratch(sums);
        }
        // On the CPU, and with another library's allocator, each launch allocates its own scratch.
        let buffer = device.temporary((SCRATCH_FLAG_BYTES + sums * self.grid.x * bytes) / 4)?;
        self.keep::<u32>(buffer.with_zeros(SCRATCH_FLAG_BYTES / 4)?, true)
    }

    /// Lets the kernel use a buffer that lives as long as the launch, and returns its address.
    pub(crate) fn keep<T: Element>(&mut self, buffer: Buffer<T>, writable: bool) -> Result<u64> {
        let address = self.admit_buffer(&buffer, writable).map(|()| buffer.raw_address());
        self.temporaries.push(Box::new(buffer));
        address
    }
}

/// # Safety
/// The matrices must lie in memory that the launch borrows, and have the form `F`.
unsafe fn view<T: Element, F: Form, const MUT: bool>(placement: &Placement) -> GlobalBatch<'static, T, F, MUT> {
    let Placement { address, shape, strides, fractals, len, between, .. } = *placement;
    let addressing =
        Addressing::new([0, 1].map(|axis| Steps { stride: strides[axis], fractal: fractals[axis] }), size_of::<T>());
    // SAFETY: the caller guarantees that the matrices lie in borrowed memory and have the form `F`.
    unsafe {
        GlobalBatch::from_raw_parts(
            Global::from_raw_parts(address, shape, strides).with_addressing(addressing),
            len,
            between,
        )
    }
}
