//! What can go wrong on the host.

use dx_core::MAX_TENSOR_MAPS;
use dx_device::MAX_EXTENT;
use dx_emulator::Fault;
use std::fmt;
use std::ops::Range;

/// An error of a device, a buffer or a launch.
///
/// Each message names the cause and the values. `Debug` prints the same sentence as `Display`, so that it stays
/// readable when `main` returns it. [`Device`](crate::Device) has an example.
#[derive(thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Error {
    /// The CUDA driver's library is not installed.
    #[error(
        "there is no CUDA driver on this machine (libcuda was not found, or only a stub of it): install one, or set DX_DEVICE=cpu"
    )]
    NoDriver,
    /// The driver has no such GPU.
    #[error("there is no GPU {ordinal}: the CUDA driver found {count}")]
    #[non_exhaustive]
    NoGpu { ordinal: usize, count: usize },
    /// The GPU is older than any that dx builds for.
    #[error("{name} is sm_{sm}, but dx needs sm_75 or later: set DX_DEVICE=cpu to run on the CPU")]
    #[non_exhaustive]
    GpuTooOld { name: String, sm: u32 },
    /// The kernel was not built for any architecture that the device can run.
    #[error(
        "kernel `{kernel}` is built for sm = {built_for:?}, which a device of sm_{sm} does not run: add an older `sm` (90 runs on sm_90 alone)"
    )]
    #[non_exhaustive]
    NoInstance { kernel: &'static str, built_for: Vec<u32>, sm: u32 },
    /// The kernel has no PTX.
    #[error(
        "kernel `{kernel}` was not built for GPUs: put it in src/kernels.rs, call `dx_build::kernels()` in build.rs, and leave its package out of DX_SKIP_PTX"
    )]
    #[non_exhaustive]
    NotBuilt { kernel: &'static str },
    /// The launch needs more shared memory than a block can have.
    #[error(
        "kernel `{kernel}` needs {static_bytes} static and {dynamic_bytes} dynamic bytes of shared memory, but the device's limit is {limit}"
    )]
    #[non_exhaustive]
    SharedMemory { kernel: &'static str, static_bytes: usize, dynamic_bytes: usize, limit: usize },
    /// The GPU has too little memory for the stacks of the kernel's threads.
    #[error(
        "kernel `{kernel}` needs {bytes} bytes of stack, but the limit is {limit}, as the GPU's free memory must hold one for each of {threads} threads: keep large arrays in a buffer"
    )]
    #[non_exhaustive]
    Stack { kernel: &'static str, bytes: usize, limit: usize, threads: usize },
    /// The grid exceeds CUDA's limits.
    #[error("a grid of {x} x {y} x {z} blocks is too large: the limit is 2147483647 x 65535 x 65535")]
    #[non_exhaustive]
    Grid { x: usize, y: usize, z: usize },
    /// A buffer is too short for a matrix, a read or a write.
    #[error("the buffer is too short: it has {len} elements, but {needed} are needed")]
    #[non_exhaustive]
    BufferTooShort { len: usize, needed: u128 },
    /// A matrix in global memory has a layout that only shared memory can have.
    #[error("a {rows} x {cols} layout is swizzled or has three levels: global memory takes plain strides and fractals")]
    #[non_exhaustive]
    NotGlobal { rows: usize, cols: usize },
    /// A matrix has a fractal layout, and the kernel's parameter does not allow that.
    #[error(
        "`{parameter}` of kernel `{kernel}` lies in fractals: convert it, or give the parameter the form `Fractal`"
    )]
    #[non_exhaustive]
    NotStrided { kernel: &'static str, parameter: &'static str },
    /// A matrix is too large for a parameter with the form `Fractal`.
    #[error("`{parameter}` of kernel `{kernel}` is {} x {}, but the form `Fractal` ends at {MAX_EXTENT} for each", shape[0], shape[1])]
    #[non_exhaustive]
    TooLargeForFractal { kernel: &'static str, parameter: &'static str, shape: [usize; 2] },
    /// A submatrix is not inside its matrix, or cuts through fractals.
    #[error("rows {rows:?} and columns {cols:?} are no submatrix of a {} x {} matrix{}", shape[0], shape[1], in_fractals(fractal))]
    #[non_exhaustive]
    Submatrix { rows: Range<usize>, cols: Range<usize>, shape: [usize; 2], fractal: [usize; 2] },
    /// The two sides of a copy have different shapes.
    #[error("a {} x {} matrix cannot be copied to a {} x {} matrix", from[0], from[1], to[0], to[1])]
    #[non_exhaustive]
    CopyShapes { from: [usize; 2], to: [usize; 2] },
    /// A cooperative launch has more blocks than can be resident at once.
    #[error(
        "kernel `{kernel}` is launched with {blocks} blocks that must run at once, but the device has room for {limit}"
    )]
    #[non_exhaustive]
    TooManyBlocks { kernel: &'static str, blocks: usize, limit: usize },
    /// A matrix is not row-major or column-major as the kernel's parameter requires.
    #[error("`{parameter}` of kernel `{kernel}` must be {order}-major, but its strides are {strides:?}")]
    #[non_exhaustive]
    WrongOrder { kernel: &'static str, parameter: &'static str, order: &'static str, strides: [usize; 2] },
    /// A matrix's shape or strides differ from those that the kernel's parameter fixes.
    #[error("`{parameter}` of kernel `{kernel}` must have the shape and strides {expected:?}, but has {found:?}")]
    #[non_exhaustive]
    WrongLayout {
        kernel: &'static str,
        parameter: &'static str,
        expected: ([usize; 2], [usize; 2]),
        found: ([usize; 2], [usize; 2]),
    },
    /// A matrix is less aligned than the kernel's parameter requires.
    #[error(
        "`{parameter}` of kernel `{kernel}` must be aligned to {alignment} bytes, but its {what} is {excess} bytes past a multiple"
    )]
    #[non_exhaustive]
    Misaligned { kernel: &'static str, parameter: &'static str, alignment: usize, what: &'static str, excess: usize },
    /// An argument lies on another device.
    #[error("`{parameter}` of kernel `{kernel}` lies on {found}, but the launch is on {expected}")]
    #[non_exhaustive]
    WrongDevice { kernel: &'static str, parameter: &'static str, found: String, expected: String },
    /// Another library's stream or memory does not belong to the device.
    #[error(
        "{device} cannot use this {what}: it must belong to that GPU's primary context, and not be the per-thread default stream"
    )]
    #[non_exhaustive]
    Foreign { what: &'static str, device: String },
    /// Another library's memory is less aligned than its elements need.
    #[error("the memory starts at {address:#x}, which is no multiple of its elements' {element_size} bytes")]
    #[non_exhaustive]
    ForeignMisaligned { address: u64, element_size: usize },
    /// The shapes of a product do not match. Each shape is `[matrices, rows, columns]`.
    #[error("A is {} and B is {}, {}", shape(a), shape(b), mismatch(a, b, c))]
    #[non_exhaustive]
    ProductShapes { a: [usize; 3], b: [usize; 3], c: [usize; 3] },

    /// An `Output` does not have the shape of the pipeline's product. Each shape is `[matrices, rows, columns]`.
    #[error(
        "`{parameter}` of kernel `{kernel}` is {}, but the pipeline's product is {}: give it that shape, or give the parameter the form `OwnShape` if the epilogue means another",
        shape(output),
        shape(product)
    )]
    #[non_exhaustive]
    OutputShape { kernel: &'static str, parameter: &'static str, product: [usize; 3], output: [usize; 3] },

    /// Elements of a writable argument overlap in memory. `shape` and `strides` are `[matrices, rows, columns]`.
    #[error(
        "kernel `{kernel}` may write `{parameter}`, whose elements overlap: it is {}, with {}. Give each element a place of its own",
        self::shape(shape),
        spacing(shape, strides)
    )]
    #[non_exhaustive]
    Overlap { kernel: &'static str, parameter: &'static str, shape: [usize; 3], strides: [usize; 3] },

    /// A pipeline is planned for a kernel that has none.
    #[error(
        "kernel `{kernel}` has no pipeline among its parameters: add a `TilePipeline`, an `OpenPipeline` or a `GroupedPipeline`"
    )]
    #[non_exhaustive]
    NoPipeline { kernel: &'static str },

    /// A pipeline's stages do not fit in shared memory.
    #[error(
        "{depth} stages and the {own_bytes} bytes of kernel `{kernel}` need {bytes} bytes of shared memory, but the device's limit is {limit}"
    )]
    #[non_exhaustive]
    PipelineTooDeep { kernel: &'static str, depth: usize, own_bytes: usize, bytes: usize, limit: usize },

    /// A product has 2^31 or more tiles, or that many steps along K.
    #[error("the product has {tiles} tiles and {steps} steps of K: the limit for each is 2147483647")]
    #[non_exhaustive]
    TooManyTiles { tiles: usize, steps: usize },

    /// A pipeline is launched with another launcher or another grid than it was planned for.
    #[error(
        "kernel `{kernel}` must be launched by the launcher that its pipeline was made from, with the pipeline's grid of {blocks} blocks"
    )]
    #[non_exhaustive]
    WrongPipeline { kernel: &'static str, blocks: usize },

    /// A kernel has more sources, outputs and pipeline operands than a launch has tensor maps.
    #[error(
        "kernel `{kernel}` has {count} sources, outputs and operands of a pipeline: the limit is {MAX_TENSOR_MAPS}"
    )]
    #[non_exhaustive]
    TooManyTensorMaps { kernel: &'static str, count: usize },

    /// The device has no room for a buffer.
    #[error("{device} has no room for {len} elements of {element_size} bytes")]
    #[non_exhaustive]
    OutOfMemory { device: String, len: usize, element_size: usize },
    /// An argument, an option or an environment variable has a value that cannot be used.
    #[error("{name} is {value:?}: use {expected}")]
    #[non_exhaustive]
    Invalid { name: &'static str, value: String, expected: String },
    /// The kernel panicked, trapped or deadlocked, or the CPU executor found a mistake in it. After a fault on a GPU,
    /// this process can no longer use that GPU.
    #[error(transparent)]
    Fault(#[from] Fault),
    /// A call of the CUDA driver failed.
    #[error("{call} failed with {}{details}", crate::library::name_of_code(*code))]
    #[non_exhaustive]
    Driver { call: &'static str, code: u32, details: String },
}

/// Constructors for libraries built on dx. They cannot write these variants themselves, because fields may be added.
impl Error {
    /// [`Self::Invalid`]: `name` has `value`, and `expected` says what it may be.
    pub fn invalid(name: &'static str, value: impl ToString, expected: &str) -> Self {
        Self::Invalid { name, value: value.to_string(), expected: expected.into() }
    }

    /// [`Self::NoInstance`].
    pub fn no_instance(kernel: &'static str, built_for: Vec<u32>, sm: u32) -> Self {
        Self::NoInstance { kernel, built_for, sm }
    }

    /// [`Self::CopyShapes`], from the rows and columns of each side.
    pub fn copy_shapes(from: [usize; 2], to: [usize; 2]) -> Self {
        Self::CopyShapes { from, to }
    }

    /// [`Self::ProductShapes`], from the rows and columns of A, B and C.
    pub fn product_shapes(shapes: [[usize; 2]; 3]) -> Self {
        Self::batch_shapes(shapes.map(|[rows, cols]| [1, rows, cols]))
    }

    /// [`Self::ProductShapes`], from the matrices, rows and columns of A, B and C.
    pub fn batch_shapes([a, b, c]: [[usize; 3]; 3]) -> Self {
        Self::ProductShapes { a, b, c }
    }

    /// [`Self::Driver`]: a call of the CUDA driver has returned `code`.
    pub fn driver(call: &'static str, code: u32, details: &str) -> Self {
        Self::Driver { call, code, details: details.into() }
    }
}

fn shape(&[len, rows, cols]: &[usize; 3]) -> String {
    if len == 1 { format!("{rows} x {cols}") } else { format!("{len} times {rows} x {cols}") }
}

fn mismatch(a: &[usize; 3], b: &[usize; 3], c: &[usize; 3]) -> String {
    match a[2] == b[1] {
        true => format!("which do not make a C of {}", shape(c)),
        false => "but B needs as many rows as A has columns".into(),
    }
}

fn spacing(&[len, ..]: &[usize; 3], &[between, down, across]: &[usize; 3]) -> String {
    let matrices = if len == 1 { String::new() } else { format!("matrices {between}, ") };
    format!("{matrices}rows {down} and columns {across} elements apart")
}

fn in_fractals(&[rows, cols]: &[usize; 2]) -> String {
    if rows * cols == 1 { String::new() } else { format!(" in whole fractals of {rows} x {cols}") }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
