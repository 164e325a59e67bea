//! A convolution as an implicit GEMM.

pub mod kernels;

use dx::Error;
use dx::prelude::*;
use kernels::{Convolution, Product, convolve};

type Dense = Matrix<Buffer<f16>>;

/// Enqueues the convolution of `x` with `weights`, which have a column for each channel of `y`.
///
/// To gather a tile of A takes as long for any width of the tile, so the tile is as wide as the channels allow. Narrow
/// tiles have two blocks on a multiprocessor, and so two producers.
pub fn forward(sizes: Convolution, x: &Dense, weights: &Dense, y: &mut Dense) -> Result<(), Error> {
    let im2col = Implicit::new(y.rows(), weights.rows());
    macro_rules! enqueue {
        ($G:ty, $blocks:literal) => {{
            let launcher = convolve::<$G, $blocks>::on(x.device())?;
            let pipeline = Pipeline::new(&launcher, &im2col, weights)?;
            launcher.enqueue(pipeline.grid(), (&pipeline, sizes, x, y))
        }};
    }
    match (x.device().sm(), weights.cols()) {
        (90, ..=64) => enqueue!(Product<64, 128, 90>, 2),
        (90, 65..=128) => enqueue!(Product<128, 256, 90>, 1),
        (90, _) => enqueue!(Product<256, 256, 90>, 1),
        _ => enqueue!(Product<128, 256, 80>, 1),
    }
}
