//! cuSOLVER's LU and Cholesky in f64, loaded at run time.

use super::cublas::{Handle, call, open};
use super::cublas_batched::Table;
use anyhow::{Context, Result, ensure};
use dx::{Buffer, Device};
use libloading::Library;
use std::ffi::c_int;
use std::ptr::null_mut;

const F64: c_int = 1;
const GETRF: c_int = 0;
const LOWER: c_int = 0;

pub struct Cusolver {
    api: Library,
    handle: Handle,
    params: Handle,
}

impl Cusolver {
    pub fn load(device: &Device) -> Result<Self> {
        let (api, stream) = (open("cusolver")?, device.raw_stream().context("cuSOLVER needs a GPU")?);
        let (mut handle, mut params) = (null_mut(), null_mut());
        call!(api, cusolverDnCreate(&mut handle => &mut Handle));
        call!(api, cusolverDnSetStream(handle => Handle, stream => Handle));
        call!(api, cusolverDnCreateParams(&mut params => &mut Handle));
        Ok(Self { api, handle, params })
    }

    /// Batched Cholesky, on the lower triangles.
    pub fn potrf_batched(&self, a: &Table, info: &mut Buffer<u32>) -> Result<()> {
        ensure!(info.len() == a.addresses.len(), "the lengths differ");
        call!(self.api, cusolverDnDpotrfBatched(
            self.handle => Handle, LOWER => c_int, a.order => c_int, a.addresses.raw_address() => u64, a.order => c_int,
            info.raw_address() => u64, a.count => c_int
        ));
        Ok(())
    }
}

/// `cusolverDnXpotrf` of the lower triangle, for one size.
pub struct Potrf {
    library: Cusolver,
    n: usize,
    on_device: Buffer<u8>,
    on_host: Vec<u8>,
    info: Buffer<i32>,
}

impl Potrf {
    pub fn new(device: &Device, n: usize) -> Result<Self> {
        let (library, mut on_device, mut on_host) = (Cusolver::load(device)?, 0, 0);
        call!(library.api, cusolverDnXpotrf_bufferSize(
            library.handle => Handle, library.params => Handle, LOWER => c_int, n => usize, F64 => c_int, 0 => u64,
            n => usize, F64 => c_int, &mut on_device => &mut usize, &mut on_host => &mut usize
        ));
        let (on_device, on_host) = (device.zeros(on_device)?, vec![0; on_host]);
        Ok(Self { library, n, on_device, on_host, info: device.zeros(1)? })
    }

    pub fn enqueue(&mut self, a: &mut Buffer<f64>) -> Result<()> {
        let Self { library: Cusolver { handle, params, .. }, n, .. } = *self;
        ensure!(a.len() == n * n, "the matrix has another size");
        call!(self.library.api, cusolverDnXpotrf(
            handle => Handle, params => Handle, LOWER => c_int, n => usize, F64 => c_int, a.raw_address() => u64,
            n => usize, F64 => c_int, self.on_device.raw_address() => u64, self.on_device.len() => usize,
            self.on_host.as_mut_ptr() => *mut u8, self.on_host.len() => usize, self.info.raw_address() => u64
        ));
        Ok(())
    }
}

/// `cusolverDnXgetrf` with one of its algorithms, for one size.
pub struct Getrf {
    library: Cusolver,
    n: usize,
    on_device: Buffer<u8>,
    on_host: Vec<u8>,
    pivots: Buffer<i64>,
    info: Buffer<i32>,
}

impl Getrf {
    /// Algorithm 1 is the one that `cusolverDnDgetrf` uses.
    pub const ALGORITHMS: [c_int; 2] = [0, 1];

    pub fn new(device: &Device, n: usize, algorithm: c_int) -> Result<Self> {
        let (library, mut on_device, mut on_host) = (Cusolver::load(device)?, 0, 0);
        let Cusolver { ref api, handle, params } = library;
        call!(api, cusolverDnSetAdvOptions(params => Handle, GETRF => c_int, algorithm => c_int));
        call!(api, cusolverDnXgetrf_bufferSize(
            handle => Handle, params => Handle, n => usize, n => usize, F64 => c_int, 0 => u64, n => usize, F64 => c_int,
            &mut on_device => &mut usize, &mut on_host => &mut usize
        ));
        let (on_device, on_host) = (device.zeros(on_device)?, vec![0; on_host]);
        Ok(Self { library, n, on_device, on_host, pivots: device.zeros(n)?, info: device.zeros(1)? })
    }

    pub fn enqueue(&mut self, a: &mut Buffer<f64>) -> Result<()> {
        let Self { library: Cusolver { handle, params, .. }, n, .. } = *self;
        ensure!(a.len() == n * n, "the matrix has another size");
        call!(self.library.api, cusolverDnXgetrf(
            handle => Handle, params => Handle, n => usize, n => usize, F64 => c_int, a.raw_address() => u64, n => usize,
            self.pivots.raw_address() => u64, F64 => c_int, self.on_device.raw_address() => u64, self.on_device.len() => usize,
            self.on_host.as_mut_ptr() => *mut u8, self.on_host.len() => usize, self.info.raw_address() => u64
        ));
        Ok(())
    }

    /// The pivots of the last run, converted to count from 0.
    pub fn pivots(&self) -> Result<Vec<usize>> {
        Ok(self.pivots.to_vec()?.into_iter().map(|row| row as usize - 1).collect())
    }
}
