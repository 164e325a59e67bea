//! Convolutions with padding and stride, by a pipeline whose producer gathers the pixels.

use conv2d::kernels::Convolution;
use dx::prelude::*;
use dx_support::{Reference, check, poisoned, product, random, upload};

fn main() -> anyhow::Result<()> {
    let device = dx_support::device_from_sm80()?;
    for (channels, features, filter, stride, padding) in
        [(64, 40, 3, 1, 1), (128, 72, 2, 2, 0), (64, 136, 1, 2, 0), (64, 264, 1, 1, 0)]
    {
        let (sizes, images) = (Convolution::new([9, 8], channels as u32, [filter, stride, padding]), 2);
        let ([height, width], taps) = (sizes.output().map(|side| side as usize), (filter * filter) as usize);
        let (pixels, depth) = (images * height * width, taps * channels);
        let (x, weights) = (random::<f16>(images * 9 * 8, channels, 1), random::<f16>(depth, features, 2));

        let on_x = upload(&device, &x, Layout::row_major(x.nrows(), channels))?;
        let on_weights = upload(&device, &weights, Layout::col_major(depth, features))?;
        let mut y = poisoned(&device, Layout::row_major(pixels, features))?;
        conv2d::forward(sizes, &on_x, &on_weights, &mut y)?;

        let [filter, stride, padding] = [filter, stride, padding].map(|size| size as usize);
        let im2col = Reference::from_shape_fn((pixels, depth), |(pixel, col)| {
            let (image, tap) = (pixel / (height * width), col / channels);
            let down = (pixel / width % height * stride + tap / filter).checked_sub(padding).filter(|&y| y < 9);
            let across = (pixel % width * stride + tap % filter).checked_sub(padding).filter(|&x| x < 8);
            down.zip(across).map_or(0.0.into(), |(down, across)| x[((image * 9 + down) * 8 + across, col % channels)])
        });
        check(&format!("{filter} x {filter}, stride {stride}"), &y, &product(&im2col, &weights), 5e-4)?;
    }
    Ok(())
}
