//! cuBLAS's batched LU, QR and triangular solve, loaded at run time.

use super::cublas::{Handle, call, open};
use anyhow::{Context, Result, ensure};
use dx::{Buffer, Device};
use libloading::Library;
use std::ffi::c_int;
use std::ptr::null_mut;

pub struct CublasBatched {
    api: Library,
    /// cuBLASLt is loaded first and kept, as cuBLAS needs it and may not find it by itself.
    _lt: Library,
    handle: Handle,
}

/// A device array of pointers to packed matrices that have `order` rows.
pub struct Table {
    pub(super) addresses: Buffer<u64>,
    pub(super) order: c_int,
    pub(super) count: c_int,
}

impl Table {
    /// # Safety
    /// `matrices` must outlive all calls that get the table.
    pub unsafe fn of(device: &Device, matrices: &Buffer<f64>, [order, cols]: [usize; 2]) -> Result<Self> {
        let (count, bytes) = (matrices.len() / (order * cols), order * cols * size_of::<f64>());
        let addresses = Vec::from_iter((0..count).map(|index| matrices.raw_address() + (index * bytes) as u64));
        Ok(Self { addresses: device.upload(&addresses)?, order: order.try_into()?, count: count.try_into()? })
    }
}

impl CublasBatched {
    pub fn load(device: &Device) -> Result<Self> {
        let (lt, api) = (open("cublasLt")?, open("cublas")?);
        let (stream, mut handle) = (device.raw_stream().context("cuBLAS needs a GPU")?, null_mut());
        call!(api, cublasCreate_v2(&mut handle => &mut Handle));
        call!(api, cublasSetStream_v2(handle => Handle, stream => Handle));
        Ok(Self { api, _lt: lt, handle })
    }

    /// With partial pivoting. The pivots count from 1.
    pub fn getrf(&self, a: &Table, pivots: &mut Buffer<u32>, info: &mut Buffer<u32>) -> Result<()> {
        ensure!(info.len() == a.addresses.len() && pivots.len() == info.len() * a.order as usize, "the lengths differ");
        call!(self.api, cublasDgetrfBatched(
            self.handle => Handle, a.order => c_int, a.addresses.raw_address() => u64, a.order => c_int,
            pivots.raw_address() => u64, info.raw_address() => u64, a.count => c_int
        ));
        Ok(())
    }

    pub fn geqrf(&self, a: &Table, tau: &Table) -> Result<()> {
        ensure!((a.order, a.count) == (tau.order, tau.count), "the batches differ");
        let mut bad_argument = 0;
        call!(self.api, cublasDgeqrfBatched(
            self.handle => Handle, a.order => c_int, a.order => c_int, a.addresses.raw_address() => u64,
            a.order => c_int, tau.addresses.raw_address() => u64, &mut bad_argument => &mut c_int, a.count => c_int
        ));
        Ok(())
    }

    /// `L X = B`.
    pub fn solve(&self, a: &Table, b: &Table) -> Result<()> {
        const LEFT: c_int = 0;
        const LOWER: c_int = 0;
        const NOT_TRANSPOSED: c_int = 0;
        const NOT_UNIT: c_int = 0;
        ensure!((a.order, a.count) == (b.order, b.count), "the batches differ");
        call!(self.api, cublasDtrsmBatched(
            self.handle => Handle, LEFT => c_int, LOWER => c_int, NOT_TRANSPOSED => c_int, NOT_UNIT => c_int,
            b.order => c_int, b.order => c_int, &1.0 => &f64, a.addresses.raw_address() => u64, a.order => c_int,
            b.addresses.raw_address() => u64, b.order => c_int, b.count => c_int
        ));
        Ok(())
    }
}
