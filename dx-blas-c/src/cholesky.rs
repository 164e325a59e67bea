//! LAPACK's `potrf`, `potrs` and `posv` on the first device, which holds the whole matrices.

use crate::arguments::Flag;
use crate::library::Library;
use crate::on_host::{OnHost, run_whole};
use crate::routing::{self, Call, Stage};
use anyhow::Result;
use dx::Device;
use dx_blas::tiled::Number;
use dx_blas::{Triangle, potrf, potrs};
use std::ffi::c_int;
use std::ptr::null_mut;

#[derive(Clone, Copy, PartialEq)]
pub enum CholeskyRoutine {
    Potrf,
    Potrs,
    Posv,
}

/// The fields have the names of the parameters. Those that a routine lacks keep a valid default.
pub struct CholeskyArguments<T> {
    routine: CholeskyRoutine,
    pub uplo: Flag,
    pub n: c_int,
    pub nrhs: c_int,
    pub a: *mut T,
    pub lda: c_int,
    pub b: *mut T,
    pub ldb: c_int,
    pub info: *mut c_int,
}

impl<T: Number> CholeskyArguments<T> {
    pub fn new(routine: CholeskyRoutine) -> Self {
        let uplo = Flag::Letter(b'L');
        Self { routine, uplo, n: 0, nrhs: 0, a: null_mut(), lda: 0, b: null_mut(), ldb: 0, info: null_mut() }
    }

    fn factors(&self) -> bool {
        self.routine != CholeskyRoutine::Potrs
    }

    fn is_empty(&self) -> bool {
        self.n == 0 || (!self.factors() && self.nrhs == 0)
    }

    /// A and B.
    fn matrices(&self) -> [OnHost<T>; 2] {
        [OnHost::new(self.a, self.n, self.n, self.lda), OnHost::new(self.b, self.n, self.nrhs, self.ldb)]
    }

    /// It overwrites none of the caller's arrays until every kernel has run, so a failed call can still be forwarded.
    ///
    /// # Safety
    /// As for [`Call::run`].
    unsafe fn run_on(&self, device: &Device, stage: &mut Stage) -> Result<(), dx::Error> {
        let triangle = self.uplo.triangle().unwrap_or(Triangle::Lower);
        let [host_a, host_b] = self.matrices();
        let mut a = host_a.allocate(device)?;
        let mut b = host_b.allocate(device)?;
        // SAFETY: the caller guarantees that A and B are readable, and waits for the device before it returns.
        unsafe { host_a.upload(&mut a).and_then(|()| host_b.upload(&mut b)) }?;
        let failed_step = if self.factors() { potrf(triangle, &mut a)? } else { None };
        let solves = host_b.cols > 0 && failed_step.is_none();
        if solves {
            potrs(triangle, &a, &mut b)?;
        }
        device.synchronize()?;

        *stage = Stage::Overwriting;
        // SAFETY: the caller guarantees that the routine's outputs are writable, and a failed step is less than `n`.
        unsafe {
            if self.factors() {
                // After a failure, callers such as SciPy read the factor up to and including the failing pivot's row or
                // column. That pivot and all later elements may be NaN on the device, so the caller's values are kept.
                let pivot = failed_step.map(|step| self.a.add(step * (self.lda as usize + 1)));
                let kept = pivot.map(|place| (place, place.read_unaligned()));
                host_a.download_triangle(&a, triangle, failed_step.map_or(host_a.rows, |step| step + 1))?;
                kept.into_iter().for_each(|(place, value)| place.write_unaligned(value));
                self.set_info(failed_step.map_or(0, |step| step as c_int + 1));
            }
            if solves { host_b.download(&b) } else { Ok(()) }
        }
    }
}

impl<T: Number> Call for CholeskyArguments<T> {
    /// Each transfer counts all of A, as for LU. Cholesky does half the work, so dx takes it only from twice the order.
    fn intensity(&self) -> f64 {
        let [n, nrhs] = [self.n, self.nrhs].map(|size| f64::from(size.max(0)));
        let (factoring, trips_of_a) = if self.factors() { (n * n * n / 6.0, 2.0) } else { (0.0, 1.0) };
        routing::intensity(T::TYPE, factoring + n * n * nrhs, trips_of_a * n * n + 2.0 * n * nrhs)
    }

    fn first_invalid(&self, names: &[&str]) -> Option<usize> {
        let is_valid = |name: &str| match name {
            "uplo" => self.uplo.triangle().is_some(),
            "n" => self.n >= 0,
            "nrhs" => self.nrhs >= 0,
            "a" => !self.a.is_null() || self.is_empty(),
            "b" => !self.b.is_null() || self.is_empty() || self.nrhs == 0,
            "lda" => self.lda >= self.n.max(1),
            "ldb" => self.ldb >= self.n.max(1),
            _ => true,
        };
        names.iter().position(|name| !is_valid(name))
    }

    unsafe fn set_info(&self, info: c_int) {
        // SAFETY: the caller guarantees that `info` is writable.
        unsafe { self.info.write(info) }
    }

    unsafe fn run(&self, library: &mut Library, stage: &mut Stage) -> Result<()> {
        // SAFETY: the caller guarantees that `info` is writable.
        unsafe { self.set_info(0) };
        if self.is_empty() {
            return Ok(());
        }
        let [of_a, of_b] = self.matrices().map(|matrix| matrix.device_bytes());
        // `potrf` works on a copy.
        let needed = of_a.saturating_mul(if self.factors() { 2 } else { 1 }).saturating_add(of_b);
        // SAFETY: the caller guarantees the arrays' sizes, and `run_whole` waits for the device.
        run_whole(library, needed, stage, |device, _, stage| unsafe { self.run_on(device, stage) })
    }
}
