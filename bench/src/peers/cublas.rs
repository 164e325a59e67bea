//! cuBLASLt, loaded at run time.

use anyhow::{Context, Result, bail, ensure};
use dx::{Buffer, Complex, Device, ElementType, Order, Scalar};
use libloading::Library;
use std::ffi::{c_int, c_void};
use std::path::PathBuf;
use std::ptr::null_mut;

const WORKSPACE_BYTES: usize = 64 << 20;
const CANDIDATES: usize = 16;

pub type Handle = *mut c_void;

/// `cublasLtMatmulHeuristicResult_t`, which starts with the algorithm.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Algorithm([u64; 12]);

/// Calls a function that returns a status. Each argument's type is that of the C parameter.
macro_rules! call {
    ($library:expr, $name:ident($($argument:expr => $type:ty),*)) => {{
        // SAFETY: the types are those of the library's header, and the handles are live.
        let status = unsafe { $library.get::<unsafe extern "C" fn($($type),*) -> c_int>(stringify!($name))?($($argument),*) };
        anyhow::ensure!(status == 0, "{} failed with status {status}", stringify!($name));
    }};
}
pub(crate) use call;

/// Loads a library of CUDA 13 or 12 from `DX_CUBLAS_DIR`, or from the system if that is not set.
pub fn open(name: &str) -> Result<Library> {
    let folder = PathBuf::from(std::env::var_os("DX_CUBLAS_DIR").unwrap_or_default());
    let mut failures = String::new();
    for version in [13, 12, 11] {
        // SAFETY: NVIDIA's libraries are trusted to initialise themselves soundly.
        match unsafe { Library::new(folder.join(format!("lib{name}.so.{version}"))) } {
            Ok(library) => return Ok(library),
            Err(error) => failures += &format!("\n  {:#}", anyhow::Error::from(error)),
        }
    }
    anyhow::bail!("cannot load lib{name}: set DX_CUBLAS_DIR to its folder{failures}")
}

pub struct Cublas {
    api: Library,
    handle: Handle,
    workspace: Buffer<u8>,
    stream: Handle,
}

/// `c = a b` on packed matrices, of which C is row-major.
#[derive(Clone, Copy)]
pub struct Problem {
    pub size: [usize; 3],
    /// The orders of A and B.
    pub orders: [Order; 2],
    pub input: ElementType,
    pub output: ElementType,
    pub fast_accumulation: bool,
    pub epilogue: Epilogue,
}

#[derive(Clone, Copy)]
pub enum Epilogue {
    None,
    Relu,
    /// Adds a bias for each column, from this address, and then applies the tanh approximation of GELU.
    BiasGelu(u64),
}

type Run = unsafe extern "C" fn(
    Handle,
    Handle,
    &Scale,
    u64,
    Handle,
    u64,
    Handle,
    &Scale,
    u64,
    Handle,
    u64,
    Handle,
    &Algorithm,
    u64,
    usize,
    Handle,
) -> c_int;

/// Alpha or beta, of any type.
#[repr(C, align(16))]
union Scale {
    single: Complex<f32>,
    double: Complex<f64>,
    integer: i32,
}

pub struct Matmul<'a> {
    cublas: &'a Cublas,
    operation: Handle,
    layouts: [Handle; 3],
    one: Scale,
    /// `cublasLtMatmul`. It is looked up once, as a lookup in each call would slow small products.
    run: Run,
}

fn data_type(element: ElementType) -> Result<c_int> {
    Ok(match (element.scalar, element.complex) {
        (Scalar::F32 | Scalar::TF32, false) => 0,
        (Scalar::F64, false) => 1,
        (Scalar::F16, false) => 2,
        (Scalar::I8, _) => 3,
        (Scalar::F32, true) => 4,
        (Scalar::F64, true) => 5,
        (Scalar::I32, _) => 10,
        (Scalar::BF16, _) => 14,
        (Scalar::E4M3, _) => 28,
        _ => bail!("the benchmark has no cuBLAS type for {element}"),
    })
}

impl Cublas {
    pub fn load(device: &Device) -> Result<Self> {
        let library = open("cublasLt")?;
        let (workspace, mut handle) = (device.zeros(WORKSPACE_BYTES)?, null_mut());
        call!(library, cublasLtCreate(&mut handle => &mut Handle));
        Ok(Self { api: library, handle, workspace, stream: device.raw_stream().context("cuBLAS needs a GPU")? })
    }

    pub fn version(&self) -> Result<usize> {
        // SAFETY: the type is that of cublasLt.h.
        Ok(unsafe { self.api.get::<unsafe extern "C" fn() -> usize>("cublasLtGetVersion")?() })
    }

    fn set<T>(&self, operation: Handle, attribute: c_int, value: T) -> Result<()> {
        call!(self.api, cublasLtMatmulDescSetAttribute(operation => Handle, attribute => c_int, &value => &T, size_of::<T>() => usize));
        Ok(())
    }

    /// cuBLAS is column-major, so it is asked for the transposed product, `c' = b' a'`.
    pub fn matmul(&self, problem: &Problem) -> Result<Matmul<'_>> {
        const TRANSPOSE: [c_int; 2] = [3, 4];
        const EPILOGUE: c_int = 7;
        const BIAS: c_int = 8;
        const FAST_ACCUMULATION: c_int = 25;
        let Problem { size: [m, n, k], orders: [of_a, of_b], input, output, .. } = *problem;
        let (compute, scale, one) = match input.scalar {
            Scalar::F64 => (70, input, Scale { double: 1.0.into() }),
            Scalar::I8 => (72, output, Scale { integer: 1 }),
            Scalar::TF32 => (77, output, Scale { single: 1.0.into() }),
            Scalar::F32 => (68, input, Scale { single: 1.0.into() }),
            _ => (68, ElementType::real(Scalar::F32), Scale { single: 1.0.into() }),
        };
        let (mut operation, mut layouts) = (null_mut(), [null_mut(); 3]);
        call!(self.api, cublasLtMatmulDescCreate(&mut operation => &mut Handle, compute => c_int, data_type(scale)? => c_int));
        let stored = [(input, n, k, of_b), (input, k, m, of_a), (output, n, m, Order::RowMajor)];
        for (index, (element, rows, cols, order)) in stored.into_iter().enumerate() {
            let (rows, cols) = if order == Order::RowMajor { (rows, cols) } else { (cols, rows) };
            call!(self.api, cublasLtMatrixLayoutCreate(&mut layouts[index] => &mut Handle, data_type(element)? => c_int, rows => usize, cols => usize, rows => usize));
            if order == Order::ColMajor {
                self.set(operation, TRANSPOSE[index], 1_i32)?;
            }
        }
        if problem.fast_accumulation {
            self.set(operation, FAST_ACCUMULATION, 1_i8)?;
        }
        match problem.epilogue {
            Epilogue::None => {}
            Epilogue::Relu => self.set(operation, EPILOGUE, 2_u32)?,
            Epilogue::BiasGelu(bias) => self.set(operation, EPILOGUE, 36_u32).and(self.set(operation, BIAS, bias))?,
        }
        // SAFETY: the type is that of cublasLt.h, and the library outlives the pointer.
        let run = unsafe { *self.api.get::<Run>("cublasLtMatmul")? };
        Ok(Matmul { cublas: self, operation, layouts, one, run })
    }
}

impl Matmul<'_> {
    /// Gives fp8 operands their scales: one for each 1 x 128 of A and each 128 x 128 of B, both column-major.
    pub fn scale_blocks(&self, of_a: u64, of_b: u64) -> Result<()> {
        const POINTER: [c_int; 2] = [17, 18];
        const MODE: [c_int; 2] = [31, 32];
        const SQUARES: i32 = 5;
        const VECTORS: i32 = 4;
        for (index, (address, mode)) in [(of_b, SQUARES), (of_a, VECTORS)].into_iter().enumerate() {
            self.cublas.set(self.operation, POINTER[index], address)?;
            self.cublas.set(self.operation, MODE[index], mode)?;
        }
        Ok(())
    }

    /// The algorithms that cuBLASLt's heuristic offers, with its first choice first.
    pub fn algorithms(&self) -> Result<Vec<Algorithm>> {
        const MAX_WORKSPACE: c_int = 1;
        let (Cublas { api: library, handle, .. }, [b, a, c]) = (self.cublas, self.layouts);
        let (mut preference, mut found, mut count) = (null_mut(), [Algorithm::default(); CANDIDATES], 0);
        call!(library, cublasLtMatmulPreferenceCreate(&mut preference => &mut Handle));
        call!(library, cublasLtMatmulPreferenceSetAttribute(preference => Handle, MAX_WORKSPACE => c_int, &WORKSPACE_BYTES => &usize, 8 => usize));
        call!(library, cublasLtMatmulAlgoGetHeuristic(
            *handle => Handle, self.operation => Handle, b => Handle, a => Handle, c => Handle, c => Handle,
            preference => Handle, CANDIDATES as c_int => c_int, found.as_mut_ptr() => *mut Algorithm, &mut count => &mut c_int
        ));
        Ok(found[..count as usize].to_vec())
    }

    /// # Safety
    /// The addresses must hold the three matrices.
    pub unsafe fn enqueue(&self, algorithm: &Algorithm, [a, b, c]: [u64; 3]) -> Result<()> {
        let (Cublas { handle, workspace, stream, .. }, [of_b, of_a, of_c]) = (self.cublas, self.layouts);
        let (zero, space) = (Scale { double: 0.0.into() }, workspace.raw_address());
        // SAFETY: the caller guarantees that the addresses hold the matrices, and the handles are live.
        let status = unsafe {
            (self.run)(
                *handle,
                self.operation,
                &self.one,
                b,
                of_b,
                a,
                of_a,
                &zero,
                c,
                of_c,
                c,
                of_c,
                algorithm,
                space,
                WORKSPACE_BYTES,
                *stream,
            )
        };
        ensure!(status == 0, "cublasLtMatmul failed with status {status}");
        Ok(())
    }
}
