//! The standard, blocking BLAS routines, which return once the result is in the caller's memory.

use crate::arguments::{Arguments, Routine, Stored};
use crate::library::Library;
use crate::routing::{self, Call, Stage};
use anyhow::Result;
use dx::Element;
use dx_blas::Side;
use dx_blas::tiled::{Number, Part};

impl<T: Number> Arguments<T> {
    /// Whether the result depends on what its matrix held.
    fn reads_output(&self) -> bool {
        matches!(self.routine, Routine::Trmm | Routine::Trsm) || self.beta != T::ZERO || self.real_beta != T::Real::ZERO
    }
}

impl<T: Number> Call for Arguments<T> {
    fn intensity(&self) -> f64 {
        use Routine::*;
        let [m, n, k] = [self.m, self.n, self.k].map(|size| f64::from(size.max(0)));
        let order = if self.side.side() == Some(Side::Left) { m } else { n };
        // The result counts twice, as it is both uploaded and downloaded.
        let (multiply_adds, elements) = match self.routine {
            Gemm => (m * n * k, (m + n) * k + 2.0 * m * n),
            Gemmt => (n * n * k / 2.0, 2.0 * n * k + n * n),
            Syrk | Herk => (n * n * k / 2.0, n * k + n * n),
            Syr2k | Her2k => (n * n * k, 2.0 * n * k + n * n),
            Symm | Hemm => (m * n * order, order * order + 3.0 * m * n),
            Trmm | Trsm => (m * n * order / 2.0, order * order + 2.0 * m * n),
        };
        if self.reads_inputs() { routing::intensity(T::TYPE, multiply_adds, elements) } else { 0.0 }
    }

    fn first_invalid(&self, names: &[&str]) -> Option<usize> {
        Arguments::first_invalid(self, names)
    }

    unsafe fn run(&self, Library { scope, .. }: &mut Library, stage: &mut Stage) -> Result<()> {
        if self.reads_output() {
            *stage = Stage::Overwriting;
        }
        let mut handles = Vec::new();
        let mut outcome = self.submit(scope, |scope, Stored { first, shape: [rows, cols], ld, .. }| {
            // SAFETY: the caller guarantees that the matrix is valid throughout this call, and it is released below.
            let handle = unsafe { scope.register_raw(first, rows, cols, ld) }?;
            handles.push(handle);
            Ok(handle)
        });
        // The host keeps the output's old values until every kernel has run, so that a failed call can still be
        // forwarded. Only a cache that is too small for the result writes it back sooner.
        if let Some(&output) = handles.first().filter(|_| self.reads_output())
            && !scope.has_written_back(output)
        {
            outcome = outcome.and_then(|()| Ok(scope.make_coherent(output, Part::All)?));
            if !scope.has_written_back(output) {
                *stage = Stage::Whole;
            }
        }
        // The result is released first, so its tiles are written back while others are still being computed.
        let released = Vec::from_iter(handles.into_iter().map(|handle| scope.release(handle)));
        outcome.and_then(|()| Ok(released.into_iter().collect::<Result<(), _>>()?))
    }
}
