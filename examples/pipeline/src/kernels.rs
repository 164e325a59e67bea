use dx::prelude::*;

pub type Product<const SM: u32> = Blas<(Size<128, 128, 64>, Precision<bf16, bf16, f32>, Sm<SM>)>;

/// `c = max(scale a b, 0)`, for matrices or batches of any size and strides.
#[kernel(sm = [80, 90])]
pub fn scaled_relu<const SM: u32>(pipeline: TilePipeline<Product<SM>>, scale: f32, c: Output<bf16>) {
    pipeline.run(|tile, sum| tile.store(&sum.map(|x| (scale * x).max(0.0)), c));
}
