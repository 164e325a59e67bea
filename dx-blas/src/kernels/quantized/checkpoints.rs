//! Packs the tensors of a checkpoint. Each thread makes one word.

use super::packed::{Int4Word, Mxfp4Word};
use dx::prelude::*;
use dx::{Quantized, Scale};

pub const THREADS: usize = 128;

/// How a checkpoint holds 4-bit integers. Each `i32` has eight, the first in its lowest bits.
#[derive(Clone, Copy, Parameter)]
#[repr(C)]
pub struct Int4Source {
    /// The number of inputs, K.
    pub depth: usize,
    /// The number of consecutive inputs that share a scale.
    pub group_size: usize,
    /// What the checkpoint has subtracted from each word of zero points.
    pub zero_point_offset: u32,
    /// AWQ has eight outputs in a word, the even ones first. GPTQ has eight inputs, in order.
    pub is_awq: bool,
}

/// Calls `word(matrix, place)` for the thread's own word of the batch, if it has one.
#[inline]
fn pack<Q: Quantized>(words: GlobalBatchMut<Q>, word: impl FnOnce(usize, (usize, usize)) -> Q) {
    let (lines, len) = (words.at(0).rows(), words.at(0).cols());
    let index = block::idx_x() * THREADS + thread::rank();
    let (matrix, line, col) = (index / len / lines, index / len % lines, index % len);
    if matrix < words.len() {
        words.at(matrix).set(line, col, word(matrix, (line, col)));
    }
}

#[kernel(sm = 80, block = THREADS, instances = [
    #[cfg(feature = "f16")] <f16, 32>,
    #[cfg(feature = "f16")] <f16, 64>,
    #[cfg(feature = "f16")] <f16, 128>,
    #[cfg(feature = "bf16")] <bf16, 32>,
    #[cfg(feature = "bf16")] <bf16, 64>,
    #[cfg(feature = "bf16")] <bf16, 128>,
])]
pub fn pack_int4<T: Element + Scale, const GROUP: usize>(
    source: Int4Source,
    qweight: GlobalBatch<i32>,
    qzeros: GlobalBatch<i32>,
    scales: GlobalBatch<T>,
    words: GlobalBatchMut<Int4Word<T, GROUP>>,
) {
    let nibble = |word: u32, index: usize| {
        let place = if source.is_awq { index % 8 / 2 + index % 2 * 4 } else { index % 8 };
        u4::from_bits((word >> (4 * place)) as u8)
    };
    pack(words, |matrix, place| {
        let (qweight, qzeros, scales) = (qweight.at(matrix), qzeros.at(matrix), scales.at(matrix));
        let code = |output: usize, input: usize| {
            let (row, col, index) =
                if source.is_awq { (input, output / 8, output) } else { (input / 8, output, input) };
            nibble(qweight.get(row, col) as u32, index)
        };
        let block = |output: usize, block: usize| {
            let group = block * GROUP / source.group_size;
            let zero_points = (qzeros.get(group, output / 8) as u32).wrapping_add(source.zero_point_offset);
            (scales.get(group, output), nibble(zero_points, output))
        };
        Int4Word::<T, GROUP>::pack((scales.cols(), source.depth), place, code, block)
    });
}

#[cfg(feature = "bf16")]
#[kernel(sm = 80, block = THREADS)]
pub fn pack_mxfp4(blocks: GlobalBatch<u8>, scales: GlobalBatch<u8>, words: GlobalBatchMut<Mxfp4Word>) {
    pack(words, |matrix, place| {
        let (blocks, scales) = (blocks.at(matrix), scales.at(matrix));
        let code = |row: usize, col: usize| e2m1::from_bits(blocks.get(row, col / 2) >> (col % 2 * 4));
        let scale = |row, block| e8m0::from_bits(scales.get(row, block));
        Mxfp4Word::pack((blocks.rows(), 2 * blocks.cols()), place, code, scale)
    });
}
