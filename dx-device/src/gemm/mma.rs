//! The product by `mma.sync`, in steps of two chunks of K (see [`dx_core::Instruction`] for the geometry).

use super::operand::{K, LINE, Lines, Patch, clamped, for_each_step};
use crate::arch::registers::{RegisterArray, Registers, Vector};
use crate::arch::{self, Chosen};
use crate::fragment::partition::{Partition, Tiled};
use crate::numeric::convert::cast;
use crate::view::access::{Access, At};
use core::marker::PhantomData;
use dx_core::{Descriptor, Element, Instruction, Scalar, Split, Tiling, f16};
use dx_layout::TileLayout;

/// About how many instructions are unrolled before K becomes a loop.
const UNROLLED: usize = 256;

struct Mma<S>(PhantomData<S>);

impl<S: Tiled> Chosen for Mma<S> {
    const INSTRUCTION: Instruction = S::G::PLAN.general_instruction();
}

/// A lane's registers for 8 lines and one step: the real and the imaginary part of each chunk.
pub type Fragment = [[u64; 2]; 2];

/// One or two blocks of 8 lines, to be loaded for one step.
#[derive(Clone, Copy)]
struct Blocks {
    /// The first line and the first K, for the whole warp.
    at: At,
    count: u32,
    /// How much of the step lies within K.
    length: u32,
    may_overhang: bool,
}

type Part<G> = <<G as Descriptor>::C as Element>::Real;

impl Blocks {
    /// `index` and `last` are the first and the last of the thread's rows or columns that lie in the blocks.
    #[inline]
    fn new(split: &Split, first: u32, [index, last]: [u32; 2], count: u32, [moving, fixed, length]: [u32; 3]) -> Self {
        let at = At { thread: [first, moving], fixed: [split.value_offset(index), fixed] };
        Self { at, count, length, may_overhang: split.may_overhang(last) }
    }
}

#[cfg_attr(target_os = "cuda", inline(always))]
pub fn multiply<S: Tiled, A: Lines, B: Lines, const VECTORS: bool>(
    partition: Partition<S>,
    a: &A,
    b: &B,
    sum: &mut Registers,
) {
    let unrolled = const {
        let per_step = S::TILING.values().div_ceil(4) * <S::G as Descriptor>::C::TYPE.parts().pow(2);
        1 << dx_layout::max(1, UNROLLED / per_step).ilog2()
    };
    let load = |band: u32, step| {
        let blocks = Blocks::new(&S::TILING.0[0], partition.warp_origin()[0], [2 * band, 2 * band + 1], 2, step);
        Mma::<S>::load::<A, 0, VECTORS>(a, partition.lane, blocks)
    };
    multiply_loaded::<S, B, VECTORS>(partition, load, b, sum, unrolled);
}

/// Multiplies an A that is in registers. `held(band, chunk)` gives the fragments of that chunk of K and the next.
#[cfg_attr(target_os = "cuda", inline(always))]
pub fn multiply_held<S: Tiled, B: Lines>(
    partition: Partition<S>,
    held: impl Fn(u32, u32) -> [Fragment; 2],
    b: &B,
    sum: &mut Registers,
) {
    let load = |band, [_, k, _]: [u32; 3]| held(band, k / Mma::<S>::CHUNK);
    if const { !B::Layout::RUNTIME_LD } || b.keeps_vectors() {
        // Two copies of the product, so that a whole tile runs code with no tests for padding.
        if const { B::KEEPS_ZERO } || b.needs_mask() {
            multiply_loaded::<S, B, true>(partition, load, b, sum, S::G::K as u32);
        } else {
            multiply_loaded::<S, B, true>(partition, load, &b.without_extent(), sum, S::G::K as u32);
        }
    } else {
        multiply_loaded::<S, B, false>(partition, load, b, sum, S::G::K as u32);
    }
}

#[cfg_attr(target_os = "cuda", inline(always))]
fn multiply_loaded<S: Tiled, B: Lines, const VECTORS: bool>(
    partition: Partition<S>,
    load: impl Fn(u32, [u32; 3]) -> [Fragment; 2],
    b: &B,
    sum: &mut Registers,
    unrolled: u32,
) {
    let (Tiling([rows, cols]), first_col) = (S::TILING, partition.warp_origin()[1]);
    for_each_step(S::G::K as u32, 2 * Mma::<S>::CHUNK, unrolled, |moving, fixed, length| {
        let mut of_a = const { Registers::ZERO };
        for band in 0..rows.count / 2 {
            Mma::<S>::keep(&mut of_a, band, load(band, [moving, fixed, length]));
        }
        for pair in 0..cols.count.div_ceil(4) {
            let count = (cols.count / 2 - 2 * pair).min(2);
            let of_b = Mma::<S>::load::<B, 1, VECTORS>(
                b,
                partition.lane,
                Blocks::new(&cols, first_col, [4 * pair, 4 * pair + 2 * count - 1], count, [moving, fixed, length]),
            );
            for block in 0..count {
                for turn in 0..rows.count / 2 {
                    // Serpentine order, so that each instruction shares an operand with the one before it.
                    let band = if block == 0 { turn } else { rows.count / 2 - 1 - turn };
                    let slot = S::TILING.slot(2 * band, 4 * pair + 2 * block);
                    Mma::<S>::accumulate::<B>(sum, slot, Mma::<S>::kept(&of_a, band), of_b[block as usize], length);
                }
            }
        }
    });
}

impl<S: Tiled> Mma<S> {
    const PER_LANE: u32 = Self::INSTRUCTION.per_lane() as u32;
    const CHUNK: u32 = 4 * Self::PER_LANE;
    const IS_DOUBLE: bool = Self::INSTRUCTION.types[0].is(Scalar::F64);

    #[inline]
    fn register<const WORDS: usize>(registers: &RegisterArray<WORDS>, index: u32) -> u64 {
        if Self::IS_DOUBLE { registers.get(index) } else { registers.get::<u32>(index).into() }
    }

    #[inline]
    fn set_register<const WORDS: usize>(registers: &mut RegisterArray<WORDS>, index: u32, bits: u64) {
        if Self::IS_DOUBLE { registers.set(index, bits) } else { registers.set(index, bits as u32) }
    }

    #[inline]
    fn keep(registers: &mut Registers, band: u32, fragments: [Fragment; 2]) {
        let parts = const { <S::G as Descriptor>::A::TYPE.parts() };
        for index in 0..4 * parts {
            Self::set_register(
                registers,
                band * 4 * parts as u32 + index as u32,
                fragments[index % 2][index / 2 % 2][index / 4],
            );
        }
    }

    #[inline]
    fn kept(registers: &Registers, band: u32) -> [Fragment; 2] {
        let (parts, mut fragments) = (const { <S::G as Descriptor>::A::TYPE.parts() }, [[[0; 2]; 2]; 2]);
        for index in 0..4 * parts {
            fragments[index % 2][index / 2 % 2][index / 4] =
                Self::register(registers, band * 4 * parts as u32 + index as u32);
        }
        fragments
    }

    /// `ROLE` is 0 for A and 1 for B.
    #[inline]
    fn load<F: Lines, const ROLE: usize, const VECTORS: bool>(factor: &F, lane: u32, blocks: Blocks) -> [Fragment; 2] {
        let (axis, takes_stored) = const {
            let (axis, size) = (F::LAYOUT.order().inner_axis(), size_of::<F::Stored>());
            let is_operand =
                F::IS_AS_STORED && !F::Stored::TYPE.complex && F::Stored::TYPE.scalar.is(Self::INSTRUCTION.types[ROLE]);
            (axis, is_operand && F::VECTOR[axis] as usize * size == 16 && (size == 2 || (axis == K && size <= 4)))
        };
        let whole_rows = axis == K || !blocks.may_overhang || const { F::LAYOUT.rows().is_multiple_of(8) };
        if VECTORS && takes_stored && whole_rows && blocks.length.is_multiple_of(Self::CHUNK) {
            Self::load_matrices::<F, ROLE>(factor, lane, blocks)
        } else {
            Self::load_elements::<F, ROLE, VECTORS>(factor, lane, blocks)
        }
    }

    #[inline]
    fn load_matrices<F: Lines, const ROLE: usize>(factor: &F, lane: u32, blocks: Blocks) -> [Fragment; 2] {
        // ldmatrix loads its four matrices in the order in which `mma.sync` takes its registers.
        let place = |matrix: u32| if ROLE == 0 { [matrix % 2, matrix / 2] } else { [matrix / 2, matrix % 2] };
        let (tile, along_k, chunks) =
            (factor.tile(), const { F::LAYOUT.order().inner_axis() == K }, blocks.length / Self::CHUNK);
        let ([block, chunk], mut at) = (place(lane / 8 % (2 * blocks.count)), blocks.at);
        at.thread[LINE] += 8 * block + if along_k { lane % 8 } else { 0 };
        at.thread[K] += chunk % chunks * Self::CHUNK + if along_k { 0 } else { lane % 8 };
        let at = clamped(at, [blocks.may_overhang, false], Access::extent(&tile), [if along_k { 1 } else { 8 }, 1]);
        // SAFETY: each lane names 16 aligned bytes inside the tile.
        let registers = unsafe { arch::ldmatrix(tile.shared_address(at), 2 * blocks.count, !along_k) };
        let mut fragments = [[[0; 2]; 2]; 2];
        for matrix in 0..2 * blocks.count {
            let [block, chunk] = place(matrix);
            if chunk < chunks {
                fragments[block as usize][chunk as usize][0] = registers[matrix as usize].into();
            }
        }
        fragments
    }

    #[inline]
    fn load_elements<F: Lines, const ROLE: usize, const VECTORS: bool>(
        factor: &F,
        lane: u32,
        blocks: Blocks,
    ) -> [Fragment; 2] {
        let mut fragments = [[[0; 2]; 2]; 2];
        let thread = [blocks.at.thread[LINE] + lane / 4, blocks.at.thread[K] + lane % 4 * Self::PER_LANE];
        for block in 0..blocks.count {
            for chunk in 0..blocks.length.div_ceil(Self::CHUNK) {
                let patch = Patch {
                    at: At { thread, ..blocks.at }.moved(LINE, 8 * block).moved(K, chunk * Self::CHUNK),
                    size: [1, Self::PER_LANE],
                    may_overhang: [blocks.may_overhang, (chunk + 1) * Self::CHUNK > blocks.length],
                };
                let mut packed = [Vector::ZERO; 2];
                factor.read::<VECTORS>(patch, |_, k, value| {
                    for part in 0..const { F::Compute::TYPE.parts() } {
                        let value: <F::Compute as Element>::Real = Vector::of(value).get(part as u32);
                        if const { F::Compute::TYPE.scalar.is(Self::INSTRUCTION.types[ROLE]) } {
                            packed[part].set(k, value);
                        } else {
                            packed[part].set::<f16>(k, cast(value));
                        }
                    }
                });
                fragments[block as usize][chunk as usize] =
                    [Self::register(&packed[0], 0), Self::register(&packed[1], 0)];
            }
        }
        fragments
    }

    /// Adds one step to the 16 x 8 block of C whose four values start at `slot`. Complex numbers take four products.
    #[inline]
    fn accumulate<B: Lines>(sum: &mut Registers, slot: u32, a: [Fragment; 2], b: Fragment, length: u32) {
        if const { Self::IS_DOUBLE && <S::G as Descriptor>::A::TYPE.complex && B::Compute::TYPE.complex } {
            return Self::accumulate_complex_doubles(sum, slot, a, b, length);
        }
        let parts = const { <S::G as Descriptor>::C::TYPE.parts() as u32 };
        for a_part in 0..const { <S::G as Descriptor>::A::TYPE.parts() } {
            for b_part in 0..const { B::Compute::TYPE.parts() } {
                let (part, negated) = ((a_part ^ b_part) as u32, a_part & b_part == 1);
                let of_a = |block: usize, chunk: usize| Self::negated_if(negated, a[block][chunk][a_part]);
                let (of_a, of_b) = ([of_a(0, 0), of_a(1, 0), of_a(0, 1), of_a(1, 1)], [b[0][b_part], b[1][b_part]]);
                let mut block = RegisterArray::<8>::ZERO;
                for value in 0..4 {
                    block.set::<Part<S::G>>(value, sum.get((slot + value) * parts + part));
                }
                if const { S::G::PLAN.promotes(&Self::INSTRUCTION) } {
                    let mut narrow = RegisterArray::<8>::ZERO;
                    Self::issue(&mut narrow, of_a, of_b, length);
                    for value in 0..4 {
                        block.set(value, block.get::<f32>(value) + narrow.get::<f32>(value));
                    }
                } else {
                    Self::issue(&mut block, of_a, of_b, length);
                }
                for value in 0..4 {
                    sum.set::<Part<S::G>>((slot + value) * parts + part, block.get(value));
                }
            }
        }
    }

    /// Passes the real and imaginary parts of one row of A as two rows of the instruction. They are loaded into
    /// adjacent registers, as the instruction needs, which saves most moves between registers.
    #[inline]
    fn accumulate_complex_doubles(sum: &mut Registers, slot: u32, a: [Fragment; 2], b: Fragment, length: u32) {
        for row in 0..2 {
            let ([[re0, im0], [re1, im1]], mut block) = (a[row as usize], RegisterArray::<8>::ZERO);
            let place = |value: u32| (slot + 2 * row + value % 2) * 2 + value / 2;
            for value in 0..4 {
                block.set::<u64>(value, sum.get(place(value)));
            }
            // XOR with a hidden zero. If ptxas saw a plain copy, it would repeat the copy for every instruction.
            let flipped = |bits: u64, sign: u32| {
                bits ^ (u64::from(arch::hidden_zero() | sign << 31) << 32 | u64::from(arch::hidden_zero()))
            };
            let times_i = [flipped(im0, 1), flipped(re0, 0), flipped(im1, 1), flipped(re1, 0)];
            if const { Self::INSTRUCTION.shape[2] == 8 } {
                Self::issue(&mut block, [re0, im0, times_i[0], times_i[1]], b[0], 8);
                if length > 4 {
                    Self::issue(&mut block, [re1, im1, times_i[2], times_i[3]], b[1], 8);
                }
            } else {
                Self::issue(&mut block, [re0, im0, re1, im1], [b[0][0], b[1][0]], length);
                Self::issue(&mut block, times_i, [b[0][1], b[1][1]], length);
            }
            for value in 0..4 {
                sum.set::<u64>(place(value), block.get(value));
            }
        }
    }

    /// Flips both signs of a pair of f16. Complex types other than f64 reach the tensor cores in such pairs.
    #[inline]
    fn negated_if(negated: bool, bits: u64) -> u64 {
        if negated { bits ^ 0x8000_8000 } else { bits }
    }

    /// Multiplies 16 rows by two chunks of K. One instruction may cover only 8 rows or one chunk, and is then repeated.
    #[inline]
    fn issue(block: &mut RegisterArray<8>, a: [u64; 4], b: [u64; 2], length: u32) {
        let [m, _, k] = Self::INSTRUCTION.shape;
        let registers = (m / 4 * size_of::<Part<S::G>>() / if Self::IS_DOUBLE { 8 } else { 4 }) as u32;
        for chunk in 0..(length as usize).div_ceil(k) {
            for half in 0..16 / m {
                let (first, mut sum) = (half as u32 * registers, [0; 4]);
                for index in 0..registers {
                    sum[index as usize] = Self::register(block, first + index);
                }
                arch::mma::<Self>(&mut sum, [a[2 * chunk + half], a[2 * chunk + 1], a[2], a[3]], [b[chunk], b[1]]);
                for index in 0..registers {
                    Self::set_register(block, first + index, sum[index as usize]);
                }
            }
        }
    }
}
