//! A packed A: a lane loads its codes and scales, and decodes them in registers. [`Packing`] has their order.

use crate::arch::registers::Registers;
use crate::arch::{self, Address};
use crate::fragment::partition::{Partition, Tiled};
use crate::view::access::At;
use crate::view::shared::Shared;
use core::marker::PhantomData;
use dx_core::{CodeType, Descriptor, Element, Packing, Scalar, e4m3};
use dx_layout::TileLayout;

/// The low four bits of each half of a word.
pub const NIBBLES: u32 = 0x000f_000f;

/// Two codes that are adjacent along K, with their scale and zero point.
#[derive(Clone, Copy)]
pub struct RawCodes {
    /// The codes are in the bits of [`NIBBLES`]. The other bits may hold anything.
    pub word: u32,
    pub scale: u32,
    pub zero_point: u32,
    /// The row in the tile, and the column of the first code.
    pub place: [u32; 2],
}

/// Turns two codes into two elements of A.
pub trait Decoder {
    /// Whether padding decodes to zero.
    const KEEPS_ZERO: bool;
    fn decode<G: Descriptor>(&self, codes: RawCodes) -> u32;
}

/// Returns a placeholder if A is not packed, because this code is compiled for such descriptions too, but never run.
const fn packing_of<G: Descriptor>() -> Packing {
    match G::StoredA::PACKING {
        Some(packing) => packing,
        None => Packing { code: CodeType::U4, group: Packing::COLS, scale_bytes: 0, has_zero_points: false },
    }
}

/// `(code - zero_point) * scale`, rounded once.
pub struct Dequantize;

impl Decoder for Dequantize {
    const KEEPS_ZERO: bool = true;

    #[inline]
    fn decode<G: Descriptor>(&self, RawCodes { word, scale, zero_point, .. }: RawCodes) -> u32 {
        const SIGNS: u32 = 0x8000_8000;
        let (packing, is_f16) = const { (packing_of::<G>(), G::A::TYPE.scalar.is(Scalar::F16)) };
        let (fraction_bits, bias) = if is_f16 { (10, 15) } else { (7, 127) };
        let twice = |half: u32| half * 0x1_0001;
        let power_of_two = |exponent: u32| twice((bias + exponent) << fraction_bits);
        let fma = |a, b, c| if is_f16 { arch::fma_f16x2(a, b, c) } else { arch::fma_bf16x2(a, b, c) };
        let value = if const { matches!(packing_of::<G>().code, CodeType::E2M1) } {
            // Put the code's bits into the low exponents of the wider float, and multiply to correct the bias.
            let magnitudes = word << (fraction_bits - 1) & twice(7 << (fraction_bits - 1));
            fma(magnitudes | word << 12 & SIGNS, power_of_two(bias - 1), SIGNS)
        } else {
            // The last mantissa bit of `base` is worth 1, so XOR adds the code. A signed code gets an offset of 8.
            let base = power_of_two(fraction_bits) | if matches!(packing.code, CodeType::I4) { twice(8) } else { 0 };
            fma(arch::and_xor(word, NIBBLES, base), power_of_two(0), twice(zero_point) ^ base ^ SIGNS)
        };
        let widened = |scale: f32| if is_f16 { arch::pack_f16(scale, scale) } else { arch::pack_bf16(scale, scale) };
        let scale = match const { G::DESCRIPTION.scales_of_a() } {
            None => return value,
            Some(scales) => match scales.scalar {
                // e8m0 is a bf16 exponent, except that 0 must become a subnormal number and 255 must become NaN.
                None => {
                    let power = twice(scale << 7).max(twice(0x40));
                    fma(power, 0, power)
                }
                Some(Scalar::E4M3) => widened(arch::e4m3_to_f32(e4m3::from_bits(scale as u8))),
                Some(_) => twice(scale),
            },
        };
        fma(value, scale, SIGNS)
    }
}

/// A lane's part of a packed tile, in registers: for each of its bands of 16 rows, all packing units along K.
pub struct Held<S> {
    registers: Registers,
    origin: [u32; 2],
    tiling: PhantomData<S>,
}

impl<S: Tiled> Held<S> {
    const PACKING: Packing = packing_of::<S::G>();
    const UNITS: u32 = (S::G::K / Packing::COLS) as u32;
    const SCALE_BYTES: u32 = (Self::PACKING.scales_per_lane() * Self::PACKING.scale_bytes) as u32;
    const ZERO_POINT_BYTES: u32 =
        if Self::PACKING.has_zero_points { Self::PACKING.scales_per_lane() as u32 } else { 0 };

    /// The first registers of the codes, the scales and the zero points of one unit.
    #[inline]
    fn first_registers(band: u32, unit: u32) -> [u32; 3] {
        let first = (band * Self::UNITS + unit) * const { Self::PACKING.registers() as u32 };
        [first, first + 8, first + 8 + Self::SCALE_BYTES.div_ceil(4)]
    }

    /// Issues all loads of a step before any decoding, so that their latencies overlap.
    #[cfg_attr(target_os = "cuda", inline(always))]
    pub fn load<T: Element, L: TileLayout>(partition: Partition<S>, tile: Shared<T, L>) -> Self {
        let (rows, lane, mut registers) = (S::TILING.0[0], partition.lane, const { Registers::ZERO });
        let own_line = partition.warp_origin()[0] / Packing::ROWS as u32;
        for band in 0..rows.count / 2 {
            let mut line = [own_line, rows.value_offset(2 * band) / Packing::ROWS as u32];
            if rows.may_overhang(2 * band + 1) {
                line = [(line[0] + line[1]).min(Shared::<T, L>::SHAPE[0] - 1), 0];
            }
            for unit in 0..Self::UNITS {
                let first_word = unit * const { Self::PACKING.words() as u32 };
                let start = tile.shared_address(At { thread: [line[0], 0], fixed: [line[1], first_word] });
                let mut load = |register: u32, offset: u32, bytes: u32| {
                    for done in 0..bytes.div_ceil(16) {
                        let (address, bytes) = (Address::Shared(start + offset + 16 * done), bytes.min(16));
                        // SAFETY: the whole unit lies inside the tile, and each of its parts is aligned to its size.
                        let vector = unsafe { arch::load::<u8>(address, bytes) };
                        for word in 0..bytes.div_ceil(4) {
                            registers.set(register + 4 * done + word, vector.0[word as usize]);
                        }
                    }
                };
                let [codes, scales, zero_points] = Self::first_registers(band, unit);
                let of_zero_points = const { Self::PACKING.zero_points_offset() as u32 };
                load(codes, 16 * lane, 16);
                load(scales, Packing::CODE_BYTES as u32 + lane / 4 * Self::SCALE_BYTES, Self::SCALE_BYTES);
                load(zero_points, of_zero_points + lane / 4 * Self::ZERO_POINT_BYTES, Self::ZERO_POINT_BYTES);
                load(codes + 4, Packing::CODE_BYTES as u32 / 2 + 16 * lane, 16);
            }
        }
        Self { registers, origin: partition.thread_origin(), tiling: PhantomData }
    }

    /// Decodes the lane's fragment of A for the 16 columns that start at `k`. Columns from `depth` on are zero.
    #[inline]
    pub fn fragment(&self, decoder: &impl Decoder, band: u32, k: u32, depth: Option<u32>) -> [u32; 4] {
        let (unit, within) = (k / Packing::COLS as u32, k % Packing::COLS as u32);
        let ([codes, scales, zero_points], mut fragment) = (Self::first_registers(band, unit), [0; 4]);
        let first_col = |register: u32| k + register / 2 * 8 + self.origin[1];
        for register in 0..4 {
            let index = within / const { Self::PACKING.group as u32 } * 2 + register % 2;
            let byte = |first: u32| u32::from(self.registers.get::<u8>(4 * first + index));
            fragment[register as usize] = decoder.decode::<S::G>(RawCodes {
                word: self.registers.get::<u32>(codes + within / 16) >> (4 * register),
                scale: match const { Self::PACKING.scale_bytes } {
                    0 => 0,
                    1 => byte(scales),
                    _ => self.registers.get::<u16>(2 * scales + index).into(),
                },
                zero_point: if Self::ZERO_POINT_BYTES > 0 { byte(zero_points) } else { 0 },
                place: [self.origin[0] + S::TILING.0[0].value_offset(2 * band + register % 2), first_col(register)],
            });
        }
        if let Some(depth) = depth {
            for register in 0..4 {
                let left = depth.saturating_sub(first_col(register));
                fragment[register as usize] &= mask_of(left);
            }
        }
        fragment
    }
}

/// A mask for the first `count` 16-bit halves of a word.
#[inline]
fn mask_of(count: u32) -> u32 {
    match count {
        0 => 0,
        1 => 0xffff,
        _ => u32::MAX,
    }
}
