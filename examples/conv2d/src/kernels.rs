use dx::Divisor;
use dx::prelude::*;

pub type Product<const M: usize, const N: usize, const THREADS: usize, const SM: u32> =
    Blas<(Size<M, N, 64>, Precision<f16, f16, f32>, BlockDim<THREADS>, Sm<SM>)>;

/// The sizes of a convolution with a square filter. The producer divides by several of them in every step.
#[derive(Clone, Copy, Parameter)]
#[repr(C)]
pub struct Convolution {
    input: [u32; 2],
    output: [Divisor; 2],
    filter: Divisor,
    steps_per_tap: Divisor,
    stride: u32,
    padding: u32,
}

impl Convolution {
    /// `input` is the height and the width of an image.
    pub fn new(input: [u32; 2], channels: u32, [filter, stride, padding]: [u32; 3]) -> Self {
        let output = input.map(|side| Divisor::new((side + 2 * padding - filter) / stride + 1));
        Self {
            input,
            output,
            filter: Divisor::new(filter),
            steps_per_tap: Divisor::new(channels / 64),
            stride,
            padding,
        }
    }

    /// The height and the width of the result.
    pub fn output(self) -> [u32; 2] {
        self.output.map(Divisor::get)
    }

    /// The pixel that a tap of the filter reads for a pixel of the result, unless that lies in the padding.
    fn source(self, pixel: u32, tap: u32) -> Option<usize> {
        let ((line, x), (down, across)) = (self.output[1].div_rem(pixel), self.filter.div_rem(tap));
        let ((image, y), [height, width]) = (self.output[0].div_rem(line), self.input);
        let [y, x] = [y * self.stride + down, x * self.stride + across].map(|place| place.wrapping_sub(self.padding));
        (y < height && x < width).then(|| ((image * height + y) * width + x) as usize)
    }
}

/// An implicit GEMM. `x` and `y` have a row for each pixel of each image (NHWC). The pipeline's A is the im2col matrix,
/// which is never stored, and its B has a row for each tap and channel.
#[kernel(
    sm = G::SM,
    blocks_per_sm = BLOCKS,
    instances = [
        <Product<128, 256, 256, 90>, 1>,
        <Product<64, 256, 128, 90>, 1>,
        <Product<128, 128, 256, 90>, 1>,
        <Product<128, 64, 128, 90>, 2>,
        <Product<128, 128, 256, 80>, 1>,
    ]
)]
pub fn convolve<G: Gemm<StoredA = f16, StoredB = f16>, const BLOCKS: usize>(
    pipeline: OpenPipeline<G>,
    sizes: Convolution,
    x: Global<f16, RowMajor>,
    y: Output<f16>,
) {
    let (pixels, steps_per_tap) = (pipeline.rows(), sizes.steps_per_tap.get() as usize);
    assert!(steps_per_tap > 0 && x.cols() == 64 * steps_per_tap, "the channels are not the given multiple of 64");
    assert!(pipeline.steps() == sizes.filter.get().pow(2) as usize * steps_per_tap, "B does not suit the filter");
    assert!(pixels.max(x.rows()) < 1 << 31, "the images have 2^31 pixels or more");
    pipeline
        .with_a(|tile, step| {
            let (tap, part) = sizes.steps_per_tap.div_rem(step as u32);
            x.rows_with(pixels, move |pixel| sizes.source(pixel as u32, tap)).tile(tile.row, part as usize)
        })
        .run(|tile, sum| tile.store(&sum, y));
}
