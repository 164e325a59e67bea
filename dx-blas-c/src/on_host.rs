//! What the LAPACK routines share: copies of whole matrices between the caller's memory and the first device.

use crate::library::Library;
use crate::routing::Stage;
use anyhow::{Result, ensure};
use dx::{Buffer, Device, Layout, Matrix};
use dx_blas::Triangle;
use dx_blas::tiled::Number;
use std::ffi::c_int;

/// On the device, each column starts on a cache line.
const LINE_BYTES: usize = 128;

/// A column-major matrix in the caller's memory.
pub struct OnHost<T> {
    first: *mut T,
    pub rows: usize,
    pub cols: usize,
    ld: usize,
}

impl<T: Number> OnHost<T> {
    /// The sizes must have been checked.
    pub fn new(first: *mut T, rows: c_int, cols: c_int, ld: c_int) -> Self {
        Self { first, rows: rows as usize, cols: cols as usize, ld: ld as usize }
    }

    fn device_ld(&self) -> usize {
        self.rows.next_multiple_of(LINE_BYTES / size_of::<T>())
    }

    pub fn device_bytes(&self) -> usize {
        (self.device_ld() * self.cols).saturating_mul(size_of::<T>())
    }

    /// The addresses and pitches of this matrix and of its copy.
    fn ends(&self, copy: &Matrix<Buffer<T>>) -> [(u64, usize); 2] {
        let host = (self.first.expose_provenance() as u64, self.ld * size_of::<T>());
        [host, (copy.raw_address(), self.device_ld() * size_of::<T>())]
    }

    pub fn allocate(&self, device: &Device) -> Result<Matrix<Buffer<T>>, dx::Error> {
        let layout = Layout::col_major(self.rows, self.cols).with_ld(self.device_ld());
        device.temporary_matrix(layout)
    }

    /// # Safety
    /// The matrix must be readable until the device has been waited for.
    pub unsafe fn upload(&self, copy: &mut Matrix<Buffer<T>>) -> Result<(), dx::Error> {
        let [host, device] = self.ends(copy);
        // SAFETY: the caller keeps the host's matrix readable until it has waited, and the copy has the same shape.
        unsafe { copy.device().enqueue_copy(device, host, self.rows * size_of::<T>(), self.cols) }
    }

    /// # Safety
    /// The matrix must be writable.
    pub unsafe fn download(&self, copy: &Matrix<Buffer<T>>) -> Result<(), dx::Error> {
        let [host, device] = self.ends(copy);
        // SAFETY: the caller guarantees that the host's matrix is writable, and the copy has the same shape.
        unsafe { copy.device().enqueue_copy(host, device, self.rows * size_of::<T>(), self.cols) }?;
        copy.device().synchronize()
    }

    /// Writes one triangle of the first `order` rows and columns, and no other element.
    ///
    /// # Safety
    /// The matrix must be writable, and have that many rows and columns.
    pub unsafe fn download_triangle(
        &self,
        copy: &Matrix<Buffer<T>>,
        triangle: Triangle,
        order: usize,
    ) -> Result<(), dx::Error> {
        let [host, device] = self.ends(copy);
        let size = size_of::<T>();
        let wanted =
            |col: usize| if triangle == Triangle::Upper { 0..(col + 1) * size } else { col * size..order * size };
        // SAFETY: the caller guarantees that this part of the matrix is writable, and the copy has the same shape.
        unsafe { copy.device().download_parts(host, device, order * size, order, &wanted) }
    }
}

/// Runs `work` on the first device if `needed` bytes are within the cache's limit, and passes it the bytes left over.
pub fn run_whole(
    library: &mut Library,
    needed: usize,
    stage: &mut Stage,
    work: impl Fn(&Device, usize, &mut Stage) -> Result<(), dx::Error>,
) -> Result<()> {
    let context = library.scope.context();
    let device = &context.devices()[0];
    let limit = context.cache_limit();
    ensure!(needed <= limit, "the matrices need {needed} bytes on {device}, but the limit is {limit}");
    // Wait even after a failure, as copies may still be reading the caller's arrays.
    let attempt = |stage: &mut Stage| work(device, limit - needed, stage).and(device.synchronize());
    match attempt(stage) {
        Err(dx::Error::OutOfMemory { .. }) if *stage == Stage::Whole => {
            context.free_spare_memory()?;
            Ok(attempt(stage)?)
        }
        outcome => Ok(outcome?),
    }
}
