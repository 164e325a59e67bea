//! Kernels that go wrong. Tests find their lines by the comments.

use dx::prelude::*;

pub const FILE: &str = "tests/src/kernels/faults.rs";
pub const SOURCE: &str = include_str!("faults.rs");

#[kernel(block = 64)]
pub fn outside_matrix(matrix: Global<f32>, out: GlobalVectorMut<f32>) {
    if block::idx_x() == 2 && thread::rank() == 37 {
        out.set(0, matrix.get(thread::rank(), 1)); // matrix
    }
}

#[kernel(block = 64, shared = 1024)]
pub fn outside_other(
    which: u32,
    index: usize,
    batch: GlobalBatch<f32>,
    out: GlobalVectorMut<f32>,
    shared: SharedMemory,
) {
    let tile = shared.tile::<f32, RowMajorTile<4, 6>>();
    match which {
        0 => out.set(index, 1.0),                               // vector
        1 => tile.set(1, index, 1.0),                           // tile
        2 => out.set(0, batch.at(index).get(0, 0)),             // batch
        3 => out.set(0, tile.tile::<2, 3>(index, 0).get(0, 0)), // piece
        4 => out.set(0, [1.0, 2.0, 3.0][index]),                // array
        5 => copy(batch.at(0), tile),                           // whole
        _ => assert!(index < 3, "too large"),                   // assertion
    }
}

#[kernel(block = 32, shared = 64)]
pub fn slices_too_much(count: usize, alignment: usize, shared: SharedMemory) {
    let slices = (Slice::<u8>::new(3, 1), [Slice::<f32>::new(count, alignment); 2]);
    shared.slice_shared_memory_generic(slices).0.set(0, 1); // slices
}

#[kernel(block = 32, shared = 4096)]
pub fn short_leading_dimension(ld: usize, shared: SharedMemory) {
    shared.slice_shared_memory_ab_with_ld::<Blas<(Size<8, 8, 12>, Sm<75>)>>(ld, 12); // stride
}

type Wide = Blas<(Size<16, 16, 4>, BlockDim<64>, Sm<75>)>;

#[kernel(block = 32, shared = Wide::SUGGESTED_TILES_SIZE)]
pub fn too_few_threads(out: GlobalMut<f32>, shared: SharedMemory) {
    let (a, b) = shared.suggested_tiles::<Wide>();
    Wide::execute_new(a, b).store(out); // threads
}

#[kernel(block = 32)]
pub fn wild_address(out: GlobalVectorMut<f32>) {
    // SAFETY: none, as the test is about what the device says to that.
    let nowhere = unsafe { GlobalVector::<f32>::from_raw_parts(0x1000, 1) };
    out.set(0, nowhere.get(0));
}

#[kernel(block = 64)]
pub fn lonely_barrier() {
    if thread::rank() < 40 {
        sync_threads(); // lonely
    }
}

#[kernel(block = 32)]
pub fn waits_for_ever(flags: GlobalVectorMut<u32>) {
    if thread::rank() == 0 {
        while flags.atomic(1 - block::idx_x()).load() == 0 {} // spin
        flags.atomic(block::idx_x()).store(1);
    }
    sync_threads(); // after the wait
}
