//! What any kernel needs, products apart.

use dx::math::Float;
use dx::prelude::*;

#[kernel(block = (4, 3, 2))]
pub fn indices(out: GlobalMut<u32>) {
    let block = block::idx_x() + grid::dim_x() * (block::idx_y() + grid::dim_y() * block::idx_z());
    let row = block * thread::count() + thread::rank();
    let values = [
        thread::idx_x(),
        thread::idx_y(),
        thread::idx_z(),
        block::dim_x(),
        block::dim_y(),
        block::dim_z(),
        grid::dim_z(),
    ];
    for (col, value) in values.into_iter().enumerate() {
        out.set(row, col, value as u32);
    }
}

#[kernel(block = 64, instances = [<u8>, <f16>, <f32>, <Complex<f64>>])]
pub fn shuffles<T: Element>(values: GlobalVector<T>, by: usize, out: GlobalMut<T>, votes: GlobalVectorMut<u32>) {
    let (rank, value) = (thread::rank(), values.get(thread::rank()));
    out.set(rank, 0, warp::shuffle(value, warp::lane() * 3 + by));
    out.set(rank, 1, warp::shuffle_xor(value, by));
    out.set(rank, 2, warp::shuffle_up(value, by));
    out.set(rank, 3, warp::shuffle_down(value, by));
    votes.set(rank, warp::ballot(rank.is_multiple_of(by)));
}

/// `totals` gets the sum through shared memory, and the sum through compare-and-swap.
#[kernel(block = 64, shared = 8, instances = [<u32>, <i32>, <u64>, <i64>, <f32>, <f64>])]
pub fn atomic_sums<T: dx::AtomicElement + core::ops::Add<Output = T>>(
    values: GlobalVector<T>,
    totals: GlobalVectorMut<T>,
    shared: SharedMemory,
) {
    let (value, of_block) = (values.get(block::idx_x() * 64 + thread::rank()), shared.vector::<T>(1).atomic(0));
    if thread::rank() == 0 {
        of_block.store(T::ZERO);
    }
    sync_threads();
    of_block.fetch_add(value);
    let mut seen = totals.atomic(1).load();
    while let Err(now) = totals.atomic(1).compare_exchange(seen, seen + value) {
        seen = now;
    }
    sync_threads();
    if thread::rank() == 0 {
        totals.atomic(0).fetch_add(of_block.swap(T::ZERO));
    }
}

#[kernel(block = 64, instances = [<u32>, <i32>, <u64>, <i64>])]
pub fn atomic_extremes<T: dx::AtomicElement + Ord>(values: GlobalVector<T>, extremes: GlobalMut<T>) {
    let value = values.get(block::idx_x() * 64 + thread::rank());
    extremes.atomic(0, 0).fetch_min(value);
    extremes.atomic(0, 1).fetch_max(value);
}

/// Each block waits for the next, which starts later, and adds to its value.
#[kernel(block = 32)]
pub fn relay(values: GlobalVectorMut<u32>, flags: GlobalVectorMut<u32>) {
    let (block, mut value) = (block::idx_x(), 0);
    if block + 1 < grid::dim_x() {
        while flags.atomic(block + 1).load() == 0 {}
        fence_device();
        value = values.get(32 * (block + 1) + thread::rank());
    }
    values.set(32 * block + thread::rank(), value + thread::rank() as u32);
    fence_device();
    sync_threads();
    if thread::rank() == 0 {
        fence_device();
        flags.atomic(block).store(1);
    }
}

#[kernel(block = 128, instances = [<f32>, <f64>])]
pub fn functions<T: Float>(values: GlobalVector<T>, out: GlobalMut<T>) {
    let row = block::idx_x() * 128 + thread::rank();
    if let Some(x) = values.try_get(row) {
        let results = [
            math::exp(x),
            math::exp2(x),
            math::ln(x),
            math::sqrt(x),
            math::erf(x),
            math::tanh(x),
            math::fma(x, x, x),
            math::rsqrt(x),
        ];
        for (col, result) in results.into_iter().enumerate() {
            out.set(row, col, result);
        }
    }
}

#[kernel(
    sm = [75, 90],
    block = 256,
    instances = [
        <f32, f16>, <f32, bf16>, <f32, tf32>, <f32, e4m3>, <f32, e5m2>, <f64, f16>, <f32, i8>, <f64, u64>,
        <f16, f32>, <bf16, f32>, <e4m3, f32>, <e5m2, f32>, <i64, f32>, <i32, u8>, <i8, u64>,
        <u64, f32>, <u64, bf16>, <i64, bf16>,
    ],
)]
pub fn conversions<From: Element, To: Element>(values: GlobalVector<From>, out: GlobalVectorMut<To>) {
    let index = block::idx_x() * 256 + thread::rank();
    if let Some(value) = values.try_get(index) {
        out.set(index, convert(value));
    }
}

#[derive(Clone, Copy, Parameter)]
#[repr(C)]
pub struct Inner {
    pub flag: bool,
    pub weights: [f64; 2],
}

#[derive(Clone, Copy, Parameter)]
#[repr(C)]
pub struct Outer {
    pub small: i8,
    pub inner: Inner,
    pub half: f16,
}

#[kernel(block = 1)]
pub fn parameters(
    byte: i8,
    outer: Outer,
    pair: Complex<f32>,
    flag: bool,
    half: bf16,
    bytes: [u8; 3],
    count: usize,
    out: GlobalVectorMut<f64>,
) {
    let Outer { small, inner, half: other_half } = outer;
    let values = [small.into(), u8::from(inner.flag).into(), inner.weights[1], convert(other_half), byte.into()];
    let more = [pair.im.into(), u8::from(flag).into(), convert(half), bytes[2].into(), count as f64];
    for index in 0..5 {
        out.set(index, values[index]);
        out.set(5 + index, more[index]);
    }
}

#[kernel(block = 2)]
pub fn prints(value: f32) {
    dx::println!("thread {} has {value:.2} and 100%s", thread::rank());
}

#[kernel(block = 256)]
pub fn prints_many(launch: usize, width: usize) {
    dx::println!("line {launch} {:<width$}|", block::idx_x() * 256 + thread::rank());
}

/// The second warp has 20 lanes.
#[kernel(sm = [75, 80], block = 52)]
pub fn short_warp(values: GlobalVector<u32>, lane: usize, out: GlobalMut<u32>) {
    let value = values.get(thread::rank());
    out.set(thread::rank(), 0, warp::shuffle(value, lane));
    out.set(thread::rank(), 1, warp::max(value));
}

#[kernel(sm = [75, 80, 90], block = 1)]
pub fn which_sm<const SM: u32>(out: GlobalVectorMut<u32>) {
    out.set(0, SM);
}

/// Writes its block's count, plus one, some time after it has read it.
#[kernel(block = 1)]
pub fn slow_increment(delay: usize, counts: GlobalVectorMut<u32>) {
    let count = counts.get(block::idx_x());
    (0..delay).for_each(|_| fence_block());
    counts.set(block::idx_x(), count + 1);
}

#[kernel(sm = 90, block = 1)]
pub fn hopper_only() {}

#[kernel(block = 32)]
pub fn picky(_aligned: Global<f16, Aligned<RowMajor, 32>>, _fixed: GlobalBatch<f16, Fixed<ColMajorTile<3, 5>>>) {}

/// Copies the tile at `start` in, then out again.
#[kernel(sm = [75, 80], block = 48, shared = L::LAYOUT.cosize() * size_of::<T>(), instances = [
    <u8, RowMajorTile<5, 48>>, <f16, ColMajorTile<24, 7>>, <f32, RowMajorTile<9, 12>>, <f64, ColMajorTile<6, 3>>,
])]
pub fn copies<T: Element, L: TileLayout>(
    from: Global<T>,
    [row, col]: [usize; 2],
    seen: GlobalMut<T>,
    to: GlobalMut<T>,
    shared: SharedMemory,
) {
    let tile = shared.tile::<T, L>();
    copy(from.tile_at(row, col), tile);
    copy_wait();
    copy(tile, to.tile_at(row, col));
    if thread::rank() < tile.rows() {
        (0..tile.cols()).for_each(|col| seen.set(thread::rank(), col, tile.get(thread::rank(), col)));
    }
}

/// Two groups of copies, the first used while the second is in flight, through a second tile that converts.
#[kernel(sm = [75, 80], block = 32, shared = 1024)]
pub fn copy_groups(from: Global<f16>, to: GlobalMut<f32>, shared: SharedMemory) {
    let stages = [shared.tile::<f16, RowMajorTile<8, 16>>(), shared.tile()];
    let wide = shared.tile::<f32, ColMajorTile<8, 16>>();
    copy(from.tile(0, 0), stages[0]);
    copy_commit();
    copy(from.tile(1, 0), stages[1]);
    copy_commit();
    copy_wait_prior::<1>();
    copy_with(stages[0], wide, convert);
    copy_wait();
    copy(wide.transposed(), to.transposed().tile(0, 0));
    copy_with(stages[1], to.tile(1, 0), |value| -convert::<f16, f32>(value));
}

/// The copy in the scope must not land in the tile that takes its place.
#[kernel(sm = 80, block = 32, shared = 256)]
pub fn far_tile(from: Global<f16>, index: usize, to: GlobalMut<f16>, shared: SharedMemory) {
    shared.scope(|lent| copy(from, lent.tile::<f16, RowMajorTile<8, 16>>()));
    let tile = shared.tile::<f16, RowMajorTile<8, 16>>();
    copy_with(from.tile(index, 0), tile, |value| value);
    copy_wait();
    copy(tile, to);
}
