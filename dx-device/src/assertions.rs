//! Properties of the public types that the rest of dx relies on. Both the host's build and the GPU's check them.

use crate::fragment::accumulator::Accumulator;
use crate::memory::slicer::SharedMemory;
use crate::pipeline::{
    Consumers, Filled, GroupedPipeline, OpenPipeline, Output, PendingStore, RawGroupedPipeline, RawPipeline, RawSource,
    Reader, Slot, Source, Step, TilePipeline, Writer,
};
use crate::view::atomic::Atomic;
use crate::view::batch::{GlobalBatch, GlobalBatchMut};
use crate::view::form::{Fractal, Strided};
use crate::view::global::{Global, GlobalMut};
use crate::view::shared::Shared;
use crate::view::vector::{GlobalVector, GlobalVectorMut, SharedVector};
use dx_core::{Blas, Precision, RowMajor, Size, Sm, f16};
use dx_layout::RowMajorTile;
use static_assertions::{assert_eq_align, assert_eq_size, assert_impl_all, assert_not_impl_any};

type G = Blas<(Size<64, 64, 64>, Precision<f16, f16, f32>, Sm<90>)>;
type L = RowMajorTile<8, 8>;

/// Asserts the sizes of a kernel's arguments, in words of eight bytes. Hosts in other languages rely on the first
/// three, which docs/interop.md gives.
macro_rules! assert_words {
    ($($words:literal: $($type:ty),+;)*) => {$($(
        assert_eq_size!($type, [u64; $words]);
        assert_eq_align!($type, u64);
    )+)*};
}

assert_words! {
    2: GlobalVector<'static, f32>, GlobalVectorMut<'static, f16>;
    5: Global<'static, f32>, GlobalMut<'static, f16, RowMajor>;
    7: GlobalBatch<'static, f32>, GlobalBatchMut<'static, f16>;
    8: Source<'static, f16, L>, RawSource<f16, Strided>, Output<'static, f32>;
    43: RawPipeline<f16, f16, 1, Strided>;
    47: RawGroupedPipeline<f16, f16>;
    1: usize, isize;
}
assert_eq_align!(Global<'static, f32, Fractal>, u64);

/// A view or a fragment can be copied, but is valid only on its own thread, so it must not be `Send` or `Sync`.
macro_rules! assert_views {
    ($($type:ty),*) => {$(
        assert_impl_all!($type: Copy);
        assert_not_impl_any!($type: Send, Sync);
    )*};
}

assert_views!(
    Global<'static, f32>,
    GlobalMut<'static, f32>,
    GlobalBatchMut<'static, f32>,
    GlobalVectorMut<'static, f32>,
    Shared<'static, f32, L>,
    SharedVector<'static, f32>,
    Atomic<'static, u32>,
    Source<'static, f32, L>,
    Output<'static, f32>,
    Accumulator<G>,
    Consumers<'static, G>
);

// Cloning one of these would let a kernel allocate the same memory, take or release a stage, or store a tile twice.
assert_not_impl_any!(SharedMemory<'static>: Clone, Send);
assert_not_impl_any!(TilePipeline<'static, G>: Clone, Send);
assert_not_impl_any!(OpenPipeline<'static, G>: Clone, Send);
assert_not_impl_any!(GroupedPipeline<'static, G>: Clone, Send);
assert_not_impl_any!(Writer<'static, Slot<f32, L>>: Clone, Send);
assert_not_impl_any!(Reader<'static, Slot<f32, L>>: Clone, Send);
assert_not_impl_any!(Filled<'static, Slot<f32, L>>: Clone, Send);
assert_not_impl_any!(Step<'static, G>: Clone, Send);
assert_not_impl_any!(PendingStore<'static, G, f32, RowMajor>: Clone, Send);
