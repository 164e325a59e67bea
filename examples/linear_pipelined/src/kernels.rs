use dx::prelude::*;

pub type Product<const N: usize, const SM: u32> = Blas<(Size<128, N, 64>, Precision<f16, f16, f32>, Sm<SM>)>;

/// The tanh form.
fn gelu(x: f32) -> f32 {
    const ROOT: f32 = 0.797_884_6; // of 2 / pi
    let half = 0.5 * x;
    math::fma(half, math::rough_tanh(x * math::fma(x * x, 0.044715 * ROOT, ROOT)), half)
}

/// `y = gelu(x w + bias)`. Only on sm_90 do the consumers have the registers for the wider tile.
#[kernel(sm = G::SM, instances = [<Product<256, 90>>, <Product<128, 80>>])]
pub fn linear_gelu<G: Gemm<C = f32>>(pipeline: TilePipeline<G>, bias: GlobalVector<f16>, y: Output<f16>) {
    pipeline.run(|tile, sum| {
        let of_cols = PerCol::<G, f16>::from_fn(|col| bias.try_get(tile.col * G::N + col).unwrap_or_default());
        tile.store(&sum.zip(&of_cols.broadcast(), |x, b| gelu(x + convert::<f16, f32>(b))), y)
    });
}
