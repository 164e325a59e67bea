use dx::prelude::*;

pub type Product<const SM: u32> =
    Blas<(Size<128, 64, 16>, Precision<f64, f64, f64>, RequiredMantissaBits<53>, BlockDim<256>, Sm<SM>)>;

/// `c = |a b|`, element by element.
#[kernel(sm = [80, 90])]
pub fn magnitudes<const SM: u32>(pipeline: TilePipeline<Product<SM>>, c: Output<f64, RowMajor>) {
    pipeline.run(|tile, sum| tile.store(&sum.map(f64::abs), c));
}
