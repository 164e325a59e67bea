//! GEMM inside CUDA kernels that are written in Rust. The same kernels run on the CPU.
//!
//! A [`Blas`] describes a product, [`SharedMemory`] hands out its tiles, [`copy()`] fills them, [`Gemm`] multiplies
//! them, and [`macro@kernel`] gives the function a launcher.
//!
//! ```
//! use dx::prelude::*;
//!
//! type Product = Blas<(Size<16, 8, 4>, Sm<75>)>;
//!
//! #[kernel(block = Product::BLOCK_DIM, shared = Product::SUGGESTED_TILES_SIZE)]
//! fn relu_of_product(a: Global<f32>, b: Global<f32>, c: GlobalMut<f32>, shared: SharedMemory) {
//!     assert_shapes(a, b, c);
//!     let (tile_a, tile_b) = shared.suggested_tiles::<Product>();
//!     copy(a, tile_a);
//!     copy(b, tile_b);
//!     copy_wait();
//!     Product::execute_new(tile_a, tile_b).map(|x| x.max(0.0)).store(c);
//! }
//!
//! # fn main() -> Result<(), dx::Error> {
//! let device = Device::cpu();
//! let a = Matrix::new(device.upload(&[1.0, 2.0, -3.0, -4.0])?, Layout::row_major(2, 2))?;
//! let b = Matrix::new(device.upload(&[5.0, 6.0])?, Layout::col_major(2, 1))?;
//! let mut c = Matrix::new(device.zeros(2)?, Layout::col_major(2, 1))?;
//! relu_of_product::launch(&device, 1, (&a, &b, &mut c))?;
//! assert_eq!(c.memory().to_vec()?, [17.0, 0.0]);
//! # Ok(())
//! # }
//! ```
//!
//! Every thread of the block runs the function. The example runs on the CPU executor, which also reports races and
//! missing barriers. [`Device::best`] picks a GPU if there is one; [`macro@kernel`] says what the build then needs. The
//! package is called `dx-gemm`, and the dependency must be named `dx`. The [`prelude`] has the common names.
//!
//! # Kernels
//! - [`macro@kernel`] defines a kernel. Plain data is passed as a [`trait@Parameter`], which structs can
//!   [derive](derive@Parameter).
//! - [`thread`], [`block`] and [`grid`] have the indices and sizes, and [`warp`] has shuffles among [`WARP_SIZE`]
//!   lanes.
//! - [`sync_threads`] is the block's barrier. [`Atomic`] has the atomic operations on an [`AtomicElement`], and
//!   [`fence_block`] and [`fence_device`] are the memory fences.
//! - [`math`] has the functions that `core` lacks, and [`println!`] prints from a kernel. [`inline_ptx!`] adds an
//!   instruction of your own. A [`Divisor`] replaces division by a number that the host knows with a multiplication.
//!
//! # Elements
//! An [`Element`] is one of Rust's floats or integers, [`struct@f16`], [`bf16`], [`tf32`], [`e4m3`], [`e5m2`] or a
//! [`Complex`]. [`convert()`] converts between them. [`ElementType`] and [`Scalar`] name them as values. A [`Pair`]
//! packs two values of a [`PairElement`] type, and computes on both at once.
//!
//! # Describing a product
//! - [`Blas`] is a tuple of [`Operator`]s. It needs a [`Size`] (or a [`TypedSize`] of [`typenum`] numbers) and an
//!   [`Sm`].
//! - [`Precision`], [`Storage`] and [`FastAccumulation`] choose the types. [`Arrangement`] (each [`Major`] is
//!   [`RowMajor`] or [`ColMajor`]), [`LeadingDimension`], [`Alignment`] and [`MaxAlignment`] choose the plain layouts.
//!   [`BlockDim`], [`Warp`] and [`WholeRows`] choose the threads.
//! - [`Descriptor`] has the resulting constants, such as the block's [`Dim3`] and the [`Instruction`] with its
//!   [`Unit`].
//! - [`Description`] and [`Plan`] hold the same information as run-time values, where a [`Role`] names A, B or C. An
//!   [`Architecture`] lists the [`Feature`]s of a GPU. A [`Refusal`] and its [`RefusalKind`] say why a description or
//!   layout is invalid.
//!
//! # Global memory
//! - Matrices are [`Global`] and [`GlobalMut`], vectors are [`GlobalVector`] and [`GlobalVectorMut`], and batches are
//!   [`GlobalBatch`] and [`GlobalBatchMut`]. A [`GlobalTile`] is a part of a matrix.
//! - A [`Form`] says what a kernel may assume about a matrix: [`Strided`], an [`Ordered`] form, [`Aligned`], [`Fixed`],
//!   [`Fractal`] or [`OwnShape`].
//! - A matrix of a [`PlainForm`] has submatrices. [`GatheredRows`] selects its rows by a vector of [`RowIndex`] or by a
//!   closure, and a [`GatheredTile`] is a tile of the selected rows.
//! - [`assert_shapes`] checks that three [`Shaped`] matrices are M x K, K x N and M x N.
//!
//! # Shared memory and layouts
//! - [`SharedMemory`] hands out [`Shared`] tiles and [`SharedVector`]s, one at a time or several at once. A [`Slice`]
//!   describes one piece of it, and [`Slices`] several.
//! - [`copy()`] and [`copy_with`] copy a [`Tile`] to a [`TileMut`]. [`copy_wait`] waits for all copies, and
//!   [`copy_commit`] with [`copy_wait_prior`] leaves the latest in flight. [`Multistage`] is a ready-made loop that
//!   prefetches several stages in this way.
//! - A [`Layout`] maps rows and columns to offsets. It is made from an [`Order`], two [`Axis`] values or [`Fractals`],
//!   and may have a [`Swizzle`].
//! - A [`TileLayout`] is a layout as a type: [`RowMajorTile`], [`ColMajorTile`], [`Transposed`], [`SubTile`],
//!   [`RuntimeLd`], or one of a description's layouts in the table below.
//! - [`get_shared_storage_size`], [`get_shared_storage_size_with_ld`] and [`get_shared_storage_size_with_layouts`] give
//!   the bytes of A, B and C. [`get_shared_storage_size_ab`], [`get_shared_storage_size_ab_with_ld`] and
//!   [`get_shared_storage_size_ab_with_layouts`] give those of A and B. For anything else, [`make_shared_storage_calc`]
//!   starts a [`SharedStorageCalc`].
//!
//! | matrix | in global memory | plain, in shared memory | suggested, in shared memory |
//! | --- | --- | --- | --- |
//! | A | [`get_layout_gmem_a`] | [`get_layout_smem_a`], [`PlainA`] | [`suggest_layout_smem_a`], [`SuggestedA`] |
//! | B | [`get_layout_gmem_b`] | [`get_layout_smem_b`], [`PlainB`] | [`suggest_layout_smem_b`], [`SuggestedB`] |
//! | C | [`get_layout_gmem_c`] | [`get_layout_smem_c`], [`PlainC`] | [`suggest_layout_smem_c`], [`SuggestedC`] |
//!
//! # Products and accumulators
//! - [`Gemm`] has the products. Start with [`Gemm::execute`].
//! - Its arguments are an [`Operand`], a [`LeftOperand`] or an [`OutputOperand`]: mostly a shared tile, which may be
//!   [`Transformed`] by closures.
//! - An [`Accumulator`] holds the result in registers, for element-wise work and reductions. A reduction gives a
//!   [`PerRow`] or a [`PerCol`] ([`PerLine`]). [`Accumulator::add_to`] adds the result atomically to a matrix of any
//!   [`AtomicSum`] type.
//!
//! # Pipelines
//! A producer warpgroup fetches tiles into a ring of stages, while consumer warps multiply them.
//!
//! - [`TilePipeline`] computes a whole product and calls your epilogue with each [`PipelineTile`]. The epilogue stores
//!   to an [`Output`], and may return the [`PendingStore`] as its [`Leftover`].
//! - [`OpenPipeline`] also lets you replace the scheduler, the producer and the main loop. A [`TileScheduler`], such as
//!   a [`WorkList`], [`Bands`] or [`PairedRows`], lists the [`Work`]. A producer supplies a [`Fill`], such as the
//!   [`FillWith`] from [`fill_with`]. A main loop takes each [`Step`] of its [`Steps`], and returns [`Sums`] if K may
//!   be split.
//! - [`GroupedPipeline`] is a grouped GEMM: it computes a product for each of the host's [`Groups`]. Its producer gets
//!   a [`GroupWork`], and its epilogue a [`GroupTile`].
//! - A [`Submatrix`] is a part of a source or an output, and an output's tiles then have the form [`Cropped`].
//!   [`fill_with_tiles`] returns a [`FillWithTiles`], which fills one slot from several tiles, such as
//!   [`SubmatrixTile`]s. [`fill_transposed`] returns a [`FillTransposed`], which transposes a tile and so can gather
//!   columns.
//! - With [`Roles`], you write both the producer's loop and the consumers'. It has one or more [`Rings`], and each
//!   [`Ring`] has [`Stage`]s. A stage is made of [`Slot`]s, or is the [`StageOf`] a description ([`OperandsOf`]). The
//!   producer pushes [`SourceTile`]s of a [`Source`] to a [`Writer`]. The [`Consumers`] pop [`Filled`] stages from a
//!   [`Reader`], and store to an [`OutputTile`].
//! - On the host, a [`Pipeline`] plans the launch. Each [`PipelineOperand`] is in memory or [`Implicit`], and its
//!   [`Transport`] says whether TMA fetches it.
//! - With [`RequiredMantissaBits`], a pipeline of f32 or f64 lets a library [`Emulate`] its product on faster tensor
//!   cores.
//! - A [`CostModel`] gives an [`Estimate`] of a pipeline's time, for a [`Problem`] on some [`Hardware`]. [`Fetch`]
//!   gives the order and alignment of an operand in memory.
//!
//! # Quantised operands
//! - A [`Storage`] may have a [`Code`] of four bits for A: [`u4`], [`i4`] or [`e2m1`]. [`ScalesA`] gives each block of
//!   A a [`Scale`], such as [`e8m0`], and [`ZeroPointsA`] a zero point. For fp8, [`ScalesB`] gives B scales too.
//! - Codes are stored in [`PackedWord`]s, whose trait is [`Quantized`]. On the host, a matrix of them is a [`Packed`]
//!   ([`PackedA`]).
//! - A packed tile may be [`Decoded`] by a closure of your own, which gets two [`Codes`] at a time.
//!
//! # Solvers
//! - [`Trsm`] describes a triangular solve, which [`TriangularSolver`] runs. [`Lu`] describes an LU factorisation,
//!   which [`LuSolver`] runs. [`Cholesky`] and [`Qr`] describe those factorisations, which [`CholeskySolver`] and
//!   [`QrSolver`] run. [`Solver`] has their copies and barriers, and [`SolverTile`] their layouts.
//! - Their own [`SolverOperator`]s are [`Left`], [`Right`], [`Lower`], [`Upper`], [`UnitDiagonal`], [`Transpose`] and
//!   [`ConjugateTranspose`] for the triangle, and [`Thread`] and [`Systems`] for the threads. [`RightHandSides`] adds a
//!   tile for a factorisation's `solve`, and [`RuntimeSize`] takes the size from the tiles.
//!
//! # The host
//! - A [`Device`] is a GPU or the CPU executor. An [`Event`] orders its streams.
//! - A [`Buffer`] is device memory. It is used as [`Memory`] to read, as [`MemoryMut`] to write, or as a [`BufferCell`]
//!   to do both in one launch. A [`Matrix`] or a [`Batch`] ([`Matrices`], [`MatricesMut`]) gives it a layout. On the
//!   host, [`relayout()`] converts between layouts, and [`Pinned`] keeps memory page-locked.
//! - A [`Launcher`] starts a [`Kernel`] with its [`Arguments`], a tuple with one [`Argument`] for each parameter.
//! - Calls fail with an [`Error`]. A kernel's own failure is a [`Fault`] of some [`FaultKind`]. A [`Profile`] has the
//!   [`Counts`] of what each line would cost on a GPU.
//! - A [`Lender`] borrows the [`ForeignMemory`] or [`ForeignMemoryMut`] of cudarc or cust, and a [`ForeignStream`] is
//!   one of their streams. An [`Allocator`] takes all buffers from another library, and each then has an [`Owner`].
//!
//! # Reading compile errors
//! The compiler prints the type behind an alias.
//!
//! | it prints | you wrote |
//! | --- | --- |
//! | `Global<'_, f32, Strided, true>` | `GlobalMut<f32>` |
//! | `GlobalVector<'_, f32, true>` | `GlobalVectorMut<f32>` |
//! | `GlobalBatch<'_, f32, Strided, true>` | `GlobalBatchMut<f32>` |
//! | `PerLine<G, f32, 0>`, `PerLine<G, f32, 1>` | `PerRow<G>`, `PerCol<G>` |
#![no_std]

pub use dx_core::{
    Alignment, Architecture, Arrangement, Blas, BlockDim, ColMajor, Complex, Description, Descriptor, Dim3, Element,
    ElementType, FastAccumulation, Feature, Instruction, LeadingDimension, Major, MaxAlignment, Operator, Parameter,
    PlainA, PlainB, PlainC, Plan, Precision, RequiredMantissaBits, Role, RowMajor, Scalar, Size, Sm, Storage,
    SuggestedA, SuggestedB, SuggestedC, TypedSize, Unit, WARP_SIZE, Warp, WholeRows, bf16, e4m3, e5m2, f16,
    get_layout_gmem_a, get_layout_gmem_b, get_layout_gmem_c, get_layout_smem_a, get_layout_smem_b, get_layout_smem_c,
    get_shared_storage_size, get_shared_storage_size_ab, get_shared_storage_size_ab_with_layouts,
    get_shared_storage_size_ab_with_ld, get_shared_storage_size_with_layouts, get_shared_storage_size_with_ld,
    suggest_layout_smem_a, suggest_layout_smem_b, suggest_layout_smem_c, tf32, typenum,
};
pub use dx_core::{
    Cholesky, ConjugateTranspose, Left, Lower, Lu, Qr, Right, RightHandSides, RuntimeSize, SolverOperator, Systems,
    Thread, Transpose, Trsm, UnitDiagonal, Upper,
};
pub use dx_core::{Code, PackedWord, Quantized, Scale, ScalesA, ScalesB, ZeroPointsA, e2m1, e8m0, i4, u4};
pub use dx_core::{CostModel, Divisor, Estimate, Fetch, Hardware, Problem};
pub use dx_device::thread::index::{block, fence_block, fence_device, grid, sync_threads, thread};
pub use dx_device::thread::warp;
pub use dx_device::{
    Accumulator, Aligned, Atomic, AtomicElement, Consumers, Filled, Fixed, Form, Fractal, Gemm, Global, GlobalBatch,
    GlobalBatchMut, GlobalMut, GlobalTile, GlobalVector, GlobalVectorMut, LeftOperand, Leftover, Operand, OperandsOf,
    Ordered, Output, OutputOperand, OutputTile, OwnShape, Pair, PairElement, PendingStore, PerCol, PerLine, PerRow,
    PipelineTile, Reader, Ring, Rings, Roles, Shaped, Shared, SharedMemory, SharedVector, Slice, Slices, Slot, Source,
    SourceTile, Stage, StageOf, Strided, Tile, TileMut, TilePipeline, Transformed, Writer, assert_shapes, convert,
    copy, copy_commit, copy_wait, copy_wait_prior, copy_with, inline_ptx, math, println,
};
pub use dx_device::{
    AtomicSum, Cropped, FillWithTiles, GatheredRows, GatheredTile, GroupTile, GroupWork, GroupedPipeline, Multistage,
    PlainForm, RowIndex, Submatrix, SubmatrixTile, fill_with_tiles,
};
pub use dx_device::{
    Bands, Fill, FillWith, OpenPipeline, PairedRows, Step, Steps, Sums, TileScheduler, Work, WorkList, fill_with,
};
pub use dx_device::{CholeskySolver, LuSolver, QrSolver, Solver, SolverTile, TriangularSolver};
pub use dx_device::{Codes, Decoded, FillTransposed, fill_transposed};
#[cfg(not(target_os = "cuda"))]
pub use dx_host::{
    Allocator, Argument, Arguments, Batch, Buffer, BufferCell, Counts, Device, Emulate, Error, Event, Fault, FaultKind,
    ForeignMemory, ForeignMemoryMut, ForeignStream, Groups, Implicit, Kernel, Launcher, Lender, Matrices, MatricesMut,
    Matrix, Memory, MemoryMut, Owner, Packed, PackedA, Pinned, Pipeline, PipelineOperand, Profile, Transport, relayout,
};
pub use dx_layout::{
    Axis, ColMajorTile, Fractals, Layout, Order, Refusal, RefusalKind, RowMajorTile, RuntimeLd, SharedStorageCalc,
    SubTile, Swizzle, TileLayout, Transposed, make_shared_storage_calc,
};
pub use dx_macros::Parameter;

/// Makes a function a kernel, and defines a type of the same name that launches it.
///
/// `name::launch(&device, grid, arguments)` runs the kernel and waits for it, and `name::on(&device)` returns its
/// [`Launcher`]. To run on a GPU, the kernel must be in `src/kernels.rs`, and `build.rs` must call
/// `dx_build::kernels()`. The CPU executor needs neither. An invalid option or parameter is a compile error.
///
/// | option | meaning | default |
/// | --- | --- | --- |
/// | `block` | the threads of a block: a number, a tuple or a [`Dim3`] | needed, unless a pipeline gives it |
/// | `shared` | bytes of shared memory; [`Launcher::with_dynamic_shared`] adds more | 0 |
/// | `sm` | an architecture, or a list. A generic `const SM: u32` gets each in turn | 75 |
/// | `blocks_per_sm` | how many blocks should fit a multiprocessor, which limits their registers | 1 |
/// | `instances` | the other generic arguments to build: `[<f16, 64>, <f32, 32>]` | needed if there are any |
///
/// An instance may have a condition, as in `#[cfg(feature = "f32")] <f32, 32>`.
///
/// Options and parameters may use the function's generics, but the only parameters that may name `SM` are a pipeline
/// and a [`Source`]. A parameter is a global view, a [`Source`], an [`Output`] or a [`trait@Parameter`]. A kernel may
/// also have one [`SharedMemory`], and one [`TilePipeline`], [`OpenPipeline`] or [`GroupedPipeline`]. It may have 16
/// parameters besides the shared memory. [`Argument`] says what the host passes for each.
///
/// ```
/// use dx::prelude::*;
///
/// #[kernel(sm = [75, 90], block = THREADS, instances = [<f32, 32>, <f16, 64>])]
/// fn fill<T: Element, const THREADS: usize, const SM: u32>(out: GlobalVectorMut<T>) {
///     out.set(thread::rank(), convert(SM));
/// }
///
/// # fn main() -> Result<(), dx::Error> {
/// let device = Device::cpu().with_sm(86)?;
/// let mut out = device.zeros(32)?;
/// fill::<f32, 32>::launch(&device, 1, (&mut out,))?;
/// assert_eq!(out.to_vec()?, [75.0; 32]);
/// # Ok(())
/// # }
/// ```
pub use dx_macros::kernel;

/// The names that most kernels and their launches need: `use dx::prelude::*`.
pub mod prelude {
    pub use crate::{
        Accumulator, Aligned, Alignment, Arrangement, Axis, Blas, BlockDim, ColMajor, ColMajorTile, Complex,
        Descriptor, Element, FastAccumulation, Fixed, Fractal, Fractals, Gemm, Global, GlobalBatch, GlobalBatchMut,
        GlobalMut, GlobalVector, GlobalVectorMut, Layout, LeadingDimension, MaxAlignment, Order, Output, OwnShape,
        Pair, Parameter, PerCol, PerRow, PlainA, PlainB, PlainC, Precision, RequiredMantissaBits, Ring, Role, Roles,
        RowMajor, RowMajorTile, Shared, SharedMemory, SharedVector, Size, Slice, Slot, Sm, Source, StageOf, Storage,
        SuggestedA, SuggestedB, SuggestedC, Swizzle, TileLayout, TilePipeline, Warp, WholeRows, assert_shapes, bf16,
        block, convert, copy, copy_commit, copy_wait, copy_wait_prior, copy_with, e4m3, e5m2, f16, fence_block,
        fence_device, get_layout_gmem_a, get_layout_gmem_b, get_layout_gmem_c, get_layout_smem_a, get_layout_smem_b,
        get_layout_smem_c, get_shared_storage_size, get_shared_storage_size_ab,
        get_shared_storage_size_ab_with_layouts, get_shared_storage_size_ab_with_ld,
        get_shared_storage_size_with_layouts, get_shared_storage_size_with_ld, grid, kernel, make_shared_storage_calc,
        math, suggest_layout_smem_a, suggest_layout_smem_b, suggest_layout_smem_c, sync_threads, tf32, thread, warp,
    };
    // The parts of a pipeline.
    pub use crate::{Bands, OpenPipeline, PairedRows, TileScheduler, Work, WorkList, fill_with};
    // Irregular work.
    pub use crate::{GroupedPipeline, Multistage, fill_transposed, fill_with_tiles};
    // Quantised operands.
    pub use crate::{Code as _, Quantized as _, ScalesA, ScalesB, ZeroPointsA, e2m1, e8m0, i4, u4};
    // The solvers.
    pub use crate::{
        Cholesky, CholeskySolver, ConjugateTranspose, Left, Lower, Lu, LuSolver, Qr, QrSolver, Right, RightHandSides,
        RuntimeSize, Solver, Systems, Thread, Transpose, TriangularSolver, Trsm, UnitDiagonal, Upper, math::Field,
    };
    // This keeps the trait's methods in scope even if the user names a description `Gemm`.
    pub use crate::Gemm as _;
    #[cfg(not(target_os = "cuda"))]
    pub use crate::{Batch, Buffer, Device, Groups, Implicit, Matrix, PackedA, Pipeline};
}

/// What the macros, the builder and the conformance tests use. It is not part of the public interface.
#[doc(hidden)]
pub mod __private {
    pub use crate::__on_host as on_host;
    pub use dx_core::{
        BlockArgument, Bounds, Canonical, Checked, Fingerprint, Fork, Opcode, ParameterAt, RECORD_WORDS, Returns,
        check_description, plan_pipeline,
    };
    pub use dx_device::{SameForEverySm, arch, enter_kernel, kernel_crate, leave_kernel, signature};
    #[cfg(not(target_os = "cuda"))]
    pub use dx_host::Instance;
}

#[doc(hidden)]
#[macro_export]
macro_rules! __on_host {
    ($($item:item)*) => { $(#[cfg(not(target_os = "cuda"))] $item)* };
}
