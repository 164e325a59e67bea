//! A convolution as an implicit GEMM.

pub mod kernels;

use dx::Error;
use dx::prelude::*;
use kernels::{Convolution, Product, convolve};

type Dense = Matrix<Buffer<f16>>;

/// Enqueues the convolution of `x` with `weights`, which have a column for each channel of `y`.
///
/// To gather a tile of A takes as long for any width of the tile, so the tile is as wide as the channels allow. Narrow
/// tiles have two blocks on a multiprocessor, and so two producers. A result that is too small to fill the device
/// gets tiles of half the height.
pub fn forward(sizes: Convolution, x: &Dense, weights: &Dense, y: &mut Dense) -> Result<(), Error> {
    let im2col = Implicit::new(y.rows(), weights.rows());
    macro_rules! enqueue {
        ($G:ty, $blocks:literal) => {{
            let launcher = convolve::<$G, $blocks>::on(x.device())?;
            let pipeline = Pipeline::new(&launcher, &im2col, weights)?;
            launcher.enqueue(pipeline.grid(), (&pipeline, sizes, x, y))
        }};
    }
    let is_small = y.rows().div_ceil(64) * y.cols().div_ceil(256) <= x.device().sm_count();
    match (x.device().sm(), weights.cols()) {
        (90, ..=64) => enqueue!(Product<128, 64, 128, 90>, 2),
        (90, 65..=128) => enqueue!(Product<128, 128, 256, 90>, 1),
        (90, _) if is_small => enqueue!(Product<64, 256, 128, 90>, 1),
        (90, _) => enqueue!(Product<128, 256, 256, 90>, 1),
        _ => enqueue!(Product<128, 128, 256, 80>, 1),
    }
}
