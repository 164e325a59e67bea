use dx::prelude::*;

#[kernel(block = 32, instances = [<u8>, <u16>, <u32>, <u64>, <i8>, <i16>, <i32>, <i64>, <e4m3>, <e5m2>, <f16>, <bf16>, <f32>, <f64>, <Complex<f32>>, <Complex<f64>>])]
pub fn assign<T: Element>(from: GlobalBatch<T>, to: GlobalBatchMut<T>) {
    let (from, to) = (from.at(block::idx_x()), to.at(block::idx_x()));
    for row in (thread::rank()..to.rows()).step_by(32) {
        (0..to.cols()).for_each(|col| to.set(row, col, from.get(row, col)));
    }
}

#[kernel(block = 1)]
pub fn add(scale: f32, x: GlobalVector<f32>, y: GlobalVectorMut<f32>) {
    (0..x.len()).for_each(|index| y.set(index, y.get(index) + scale * x.get(index)));
}

#[kernel(block = 64)]
pub fn race(out: GlobalVectorMut<f32>) {
    out.set(0, thread::rank() as f32);
}

#[kernel(sm = 80)]
pub fn product(pipeline: TilePipeline<Blas<(Size<32, 32, 8>, BlockDim<128>, Sm<80>)>>, c: Output<f32>) {
    pipeline.run(|tile, sum| tile.store(&sum, c));
}

fn descend(depth: u32, out: GlobalVectorMut<f32>) {
    if depth > 0 {
        descend(depth - 1, out);
        out.set(0, depth as f32);
    }
}

#[kernel(block = 1)]
pub fn recurse(depth: u32, out: GlobalVectorMut<f32>) {
    descend(depth, out);
}

/// Each block writes one of the vectors.
#[kernel(block = 1)]
pub fn clear(narrow: GlobalVectorMut<f16>, wide: GlobalVectorMut<f32>) {
    match block::idx_x() {
        0 => (0..narrow.len()).for_each(|index| narrow.set(index, f16::ZERO)),
        _ => (0..wide.len()).for_each(|index| wide.set(index, 0.0)),
    }
}
