//! The host's side, which Python calls.

mod kernels;

#[dx_python::operators]
#[pyo3::pymodule]
mod _native {
    use crate::kernels::scaled_relu;
    use dx::prelude::*;

    /// Returns `max(scale * x @ weight.T, 0)`.
    #[operator]
    #[pyo3(signature = (x, weight, scale = 1.0))]
    fn linear_relu(
        x: &Matrix<Buffer<f16>>,
        weight: &Matrix<Buffer<f16>>,
        scale: f32,
    ) -> Result<Matrix<Buffer<f16>>, dx::Error> {
        // This device has the caller's current stream and the caller's allocator.
        let device = x.device();
        let mut y = device.temporary_matrix(Layout::row_major(x.rows(), weight.rows()))?;

        let launcher = scaled_relu::on(device)?;
        let transposed = weight.view().transposed();
        let pipeline = Pipeline::new(&launcher, x, &transposed)?;
        launcher.enqueue(pipeline.grid(), (&pipeline, scale, &mut y))?;
        Ok(y)
    }
}
