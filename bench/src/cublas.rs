//! cuBLASLt, loaded at run time.

use anyhow::{Context, Result, bail, ensure};
use dx::{Buffer, Device, Scalar};
use libloading::Library;
use std::ffi::{c_int, c_void};
use std::path::PathBuf;
use std::ptr::null_mut;

const WORKSPACE_BYTES: usize = 64 << 20;
const CANDIDATES: usize = 16;

type Handle = *mut c_void;

/// `cublasLtMatmulHeuristicResult_t`, which starts with the algorithm.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Algorithm([u64; 12]);

/// Calls a function that returns a status. Each argument's type is that of the C parameter.
macro_rules! call {
    ($library:expr, $name:ident($($argument:expr => $type:ty),*)) => {{
        // SAFETY: the types are those of cublasLt.h, and the handles are live.
        let status = unsafe { $library.get::<unsafe extern "C" fn($($type),*) -> c_int>(stringify!($name))?($($argument),*) };
        ensure!(status == 0, "{} failed with status {status}", stringify!($name));
    }};
}

pub struct Cublas {
    api: Library,
    handle: Handle,
    workspace: Buffer<u8>,
    stream: Handle,
}

/// `c = a b`, with A and C row-major and B column-major, all packed.
pub struct Matmul<'a> {
    cublas: &'a Cublas,
    operation: Handle,
    layouts: [Handle; 3],
}

fn data_type(scalar: Scalar) -> Result<c_int> {
    Ok(match scalar {
        Scalar::F32 => 0,
        Scalar::F16 => 2,
        Scalar::BF16 => 14,
        other => bail!("the benchmark has no cuBLAS type for {}", other.name()),
    })
}

impl Cublas {
    pub fn load(device: &Device) -> Result<Self> {
        let folder = PathBuf::from(std::env::var_os("DX_CUBLAS_DIR").unwrap_or_default());
        // SAFETY: NVIDIA's library.
        let open = |version| unsafe { Library::new(folder.join(format!("libcublasLt.so.{version}"))) };
        let library =
            open(13).or_else(|_| open(12)).context("there is no cuBLASLt: set DX_CUBLAS_DIR to its folder")?;
        let (workspace, mut handle) = (device.zeros(WORKSPACE_BYTES)?, null_mut());
        call!(library, cublasLtCreate(&mut handle => &mut Handle));
        Ok(Self { api: library, handle, workspace, stream: device.raw_stream().context("cuBLAS needs a GPU")? })
    }

    pub fn version(&self) -> Result<usize> {
        // SAFETY: the type is that of cublasLt.h.
        Ok(unsafe { self.api.get::<unsafe extern "C" fn() -> usize>("cublasLtGetVersion")?() })
    }

    /// With an f32 sum. To cuBLAS, which is column-major, this is `c' = b' a'`.
    pub fn matmul(&self, [m, n, k]: [usize; 3], input: Scalar, output: Scalar) -> Result<Matmul<'_>> {
        const COMPUTE_32F: c_int = 68;
        const TRANSPOSE_FIRST: c_int = 3;
        let (mut operation, mut layouts) = (null_mut(), [null_mut(); 3]);
        call!(self.api, cublasLtMatmulDescCreate(&mut operation => &mut Handle, COMPUTE_32F => c_int, data_type(Scalar::F32)? => c_int));
        call!(self.api, cublasLtMatmulDescSetAttribute(operation => Handle, TRANSPOSE_FIRST => c_int, &1 => &c_int, 4 => usize));
        for (layout, (scalar, rows, cols)) in layouts.iter_mut().zip([(input, k, n), (input, k, m), (output, n, m)]) {
            call!(self.api, cublasLtMatrixLayoutCreate(layout => &mut Handle, data_type(scalar)? => c_int, rows => usize, cols => usize, rows => usize));
        }
        Ok(Matmul { cublas: self, operation, layouts })
    }
}

impl Matmul<'_> {
    /// What cuBLASLt's heuristic offers, its favourite first.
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
        let (Cublas { api: library, handle, workspace, stream }, [of_b, of_a, of_c]) = (self.cublas, self.layouts);
        call!(library, cublasLtMatmul(
            *handle => Handle, self.operation => Handle, &1.0 => &f32, b => u64, of_b => Handle, a => u64, of_a => Handle,
            &0.0 => &f32, c => u64, of_c => Handle, c => u64, of_c => Handle, algorithm => &Algorithm,
            workspace.raw_address() => u64, WORKSPACE_BYTES => usize, *stream => Handle
        ));
        Ok(())
    }
}
