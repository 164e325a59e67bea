//! Copies a matrix on a device from one layout to another.

use super::input::Input;
use crate::view::{Views, ViewsMut};
use dx::{Error, Matrices, MatricesMut, Matrix, Memory, MemoryMut, Order};

/// Enqueues `to = from`. Each matrix may have any strides, or be stored in fractals. If `to` is stored in fractals, its
/// padding is set to zero.
///
/// ```
/// use dx::prelude::*;
///
/// let device = Device::best()?;
/// let plain = Matrix::new(device.upload(&[1.0, 2.0, 3.0, 4.0, 5.0, 6.0])?, Layout::row_major(2, 3))?;
/// let mut fractal = Matrix::new(device.upload(&[9.0; 8])?, Layout::fractal(2, 3, Fractals::nZ.of_shape(2, 2)))?;
/// dx_blas::copy::<f32>(&plain, &mut fractal)?;
/// assert_eq!(fractal.memory().to_vec()?, [1.0, 4.0, 2.0, 5.0, 3.0, 6.0, 0.0, 0.0]);
/// # Ok::<(), dx::Error>(())
/// ```
///
/// # Errors
/// If the shapes differ or a side is longer than 2^30, the matrices lie on different devices, or the GPU is older than
/// sm_80.
pub fn copy<T: Input>(
    from: &Matrix<impl Memory<Element = T>>,
    to: &mut Matrix<impl MemoryMut<Element = T>>,
) -> Result<(), Error> {
    let (from, to) = (from.view(), to.view_mut());
    if (from.rows(), from.cols()) != (to.rows(), to.cols()) {
        return Err(Error::copy_shapes([from.rows(), from.cols()], [to.rows(), to.cols()]));
    }
    copy_batch(from.as_batch(), to.with_padding().as_batch_mut())
}

pub(super) fn copy_batch<T: Input>(from: Views<T>, to: ViewsMut<T>) -> Result<(), Error> {
    // Go along the contiguous axis of `to`, so that blocks that run together write whole cache lines.
    match to.layout().order() {
        Order::RowMajor => T::copy_squares(from, to),
        Order::ColMajor => T::copy_squares(from.transposed(), to.transposed()),
    }
}
