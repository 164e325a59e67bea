//! LAPACK's `getrf`, `getrs` and `gesv` on the first device, which holds the whole matrices.

use crate::arguments::{Flag, Transpose};
use crate::library::Library;
use crate::on_host::{OnHost, run_whole};
use crate::routing::{self, Call, Stage};
use anyhow::Result;
use dx::Device;
use dx_blas::tiled::Number;
use dx_blas::{LuMode, LuOptions, Op, Pivoting, getrf_with, getrs};
use std::ffi::c_int;
use std::ptr::null_mut;

#[derive(Clone, Copy, PartialEq)]
pub enum LuRoutine {
    Getrf,
    Getrs,
    Gesv,
}

/// The fields have the names of the parameters. Those that a routine lacks keep a valid default.
pub struct LuArguments<T> {
    routine: LuRoutine,
    pub trans: Flag,
    pub m: c_int,
    pub n: c_int,
    pub nrhs: c_int,
    pub a: *mut T,
    pub lda: c_int,
    pub ipiv: *mut c_int,
    pub b: *mut T,
    pub ldb: c_int,
    pub info: *mut c_int,
}

impl<T: Number> LuArguments<T> {
    pub fn new(routine: LuRoutine) -> Self {
        Self {
            routine,
            trans: Flag::Letter(b'N'),
            m: 0,
            n: 0,
            nrhs: 0,
            a: null_mut(),
            lda: 0,
            ipiv: null_mut(),
            b: null_mut(),
            ldb: 0,
            info: null_mut(),
        }
    }

    fn rows(&self) -> c_int {
        if self.routine == LuRoutine::Getrf { self.m } else { self.n }
    }

    fn is_empty(&self) -> bool {
        self.rows() == 0 || self.n == 0 || (self.routine == LuRoutine::Getrs && self.nrhs == 0)
    }

    fn op(&self) -> Op {
        match self.trans.transpose() {
            Some(Transpose::Plain) => Op::Transpose,
            Some(Transpose::Conjugate) => Op::ConjugateTranspose,
            _ => Op::Plain,
        }
    }

    /// A and B.
    fn matrices(&self) -> [OnHost<T>; 2] {
        [OnHost::new(self.a, self.rows(), self.n, self.lda), OnHost::new(self.b, self.rows(), self.nrhs, self.ldb)]
    }

    /// It overwrites none of the caller's arrays until every kernel has run, so a failed call can still be forwarded.
    ///
    /// # Safety
    /// As for [`Call::run`].
    unsafe fn run_on(&self, device: &Device, options: LuOptions, stage: &mut Stage) -> Result<(), dx::Error> {
        let [host_a, host_b] = self.matrices();
        let mut a = host_a.allocate(device)?;
        let mut b = host_b.allocate(device)?;
        // SAFETY: the caller guarantees that A and B are readable, and waits for the device before it returns.
        unsafe { host_a.upload(&mut a).and_then(|()| host_b.upload(&mut b)) }?;
        let factored = (self.routine != LuRoutine::Getrs).then(|| getrf_with(options, &mut a)).transpose()?;
        let solves = host_b.cols > 0 && factored.as_ref().is_none_or(|found| found.first_zero.is_none());
        if solves {
            // SAFETY: the caller guarantees that `ipiv` has an entry for each row.
            let given =
                || (0..host_a.rows).map(|row| (unsafe { *self.ipiv.add(row) } as usize).wrapping_sub(1)).collect();
            let pivots: Vec<usize> = factored.as_ref().map_or_else(given, |found| found.pivots.clone());
            getrs(self.op(), &a, &pivots, &mut b)?;
        }
        device.synchronize()?;

        *stage = Stage::Overwriting;
        // SAFETY: the caller guarantees that the routine's outputs are writable, and as large as the arguments say.
        unsafe {
            if let Some(Pivoting { pivots, first_zero, .. }) = factored {
                host_a.download(&a)?;
                pivots.iter().enumerate().for_each(|(row, &pivot)| *self.ipiv.add(row) = pivot as c_int + 1);
                self.set_info(first_zero.map_or(0, |step| step as c_int + 1));
            }
            if solves { host_b.download(&b) } else { Ok(()) }
        }
    }
}

impl<T: Number> Call for LuArguments<T> {
    fn intensity(&self) -> f64 {
        let [m, n, nrhs] = [self.rows(), self.n, self.nrhs].map(|size| f64::from(size.max(0)));
        let (short, long) = (m.min(n), m.max(n));
        let (factoring, trips_of_a) = match self.routine {
            LuRoutine::Getrs => (0.0, 1.0),
            _ => (short * short * (long / 2.0 - short / 6.0), 2.0),
        };
        routing::intensity(T::TYPE, factoring + n * n * nrhs, trips_of_a * m * n + 2.0 * n * nrhs)
    }

    fn first_invalid(&self, names: &[&str]) -> Option<usize> {
        let is_valid = |name: &str| match name {
            "trans" => self.trans.transpose().is_some(),
            "m" => self.m >= 0,
            "n" => self.n >= 0,
            "nrhs" => self.nrhs >= 0,
            "a" => !self.a.is_null() || self.is_empty(),
            "ipiv" => !self.ipiv.is_null() || self.is_empty(),
            "b" => !self.b.is_null() || self.is_empty() || self.nrhs == 0,
            "lda" => self.lda >= self.rows().max(1),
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
        run_whole(library, of_a.saturating_add(of_b), stage, |device, spare, stage| {
            let mode = if of_a <= spare { LuMode::Fractal } else { LuMode::InPlace };
            // SAFETY: the caller guarantees the arrays' sizes, and `run_whole` waits for the device.
            unsafe { self.run_on(device, LuOptions::default().with_mode(mode), stage) }
        })
    }
}
