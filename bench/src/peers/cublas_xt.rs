//! cuBLASXt, loaded at run time.

use super::cublas::{Handle, call, open};
use anyhow::{Result, ensure};
use libloading::Library;
use std::ffi::c_int;

/// The left side, the lower triangle, no transpose and a stored diagonal all have this code.
const PLAIN: c_int = 0;

/// Each works on square matrices, with alpha and beta of 1, and writes C. A symmetric or triangular operand is the
/// lower triangle of A, and is on the left.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Routine {
    Gemm,
    Syrk,
    Symm,
    Trsm,
    Trmm,
}

pub struct CublasXt {
    api: Library,
    handle: Handle,
}

impl CublasXt {
    /// On GPU 0.
    pub fn load() -> Result<Self> {
        let (api, mut handle) = (open("cublas")?, std::ptr::null_mut());
        call!(api, cublasXtCreate(&mut handle => &mut Handle));
        call!(api, cublasXtDeviceSelect(handle => Handle, 1 => c_int, &0 => &c_int));
        Ok(Self { api, handle })
    }

    /// Blocks until the result is in `c`.
    pub fn run(&self, routine: Routine, block: usize, n: usize, [a, b]: [&[f64]; 2], c: &mut [f64]) -> Result<()> {
        ensure!(a.len().min(b.len()).min(c.len()) >= n * n, "a matrix is smaller than {n} x {n}");
        let (Self { api, handle }, a, b, c) = (self, a.as_ptr(), b.as_ptr(), c.as_mut_ptr());
        call!(api, cublasXtSetBlockDim(*handle => Handle, block as c_int => c_int));
        match routine {
            Routine::Gemm => call!(api, cublasXtDgemm(
                *handle => Handle, PLAIN => c_int, PLAIN => c_int, n => usize, n => usize, n => usize, &1.0 => &f64,
                a => *const f64, n => usize, b => *const f64, n => usize, &1.0 => &f64, c => *mut f64, n => usize
            )),
            Routine::Syrk => call!(api, cublasXtDsyrk(
                *handle => Handle, PLAIN => c_int, PLAIN => c_int, n => usize, n => usize, &1.0 => &f64,
                a => *const f64, n => usize, &1.0 => &f64, c => *mut f64, n => usize
            )),
            Routine::Symm => call!(api, cublasXtDsymm(
                *handle => Handle, PLAIN => c_int, PLAIN => c_int, n => usize, n => usize, &1.0 => &f64,
                a => *const f64, n => usize, b => *const f64, n => usize, &1.0 => &f64, c => *mut f64, n => usize
            )),
            Routine::Trsm => call!(api, cublasXtDtrsm(
                *handle => Handle, PLAIN => c_int, PLAIN => c_int, PLAIN => c_int, PLAIN => c_int, n => usize, n => usize,
                &1.0 => &f64, a => *const f64, n => usize, c => *mut f64, n => usize
            )),
            Routine::Trmm => call!(api, cublasXtDtrmm(
                *handle => Handle, PLAIN => c_int, PLAIN => c_int, PLAIN => c_int, PLAIN => c_int, n => usize, n => usize,
                &1.0 => &f64, a => *const f64, n => usize, c => *const f64, n => usize, c => *mut f64, n => usize
            )),
        }
        Ok(())
    }
}

impl Drop for CublasXt {
    fn drop(&mut self) {
        // SAFETY: the type is that of cublasXt.h, and the handle is live.
        let _ = unsafe {
            self.api.get::<unsafe extern "C" fn(Handle) -> c_int>("cublasXtDestroy").map(|destroy| destroy(self.handle))
        };
    }
}
