//! wgmma: a warpgroup (four warps) multiplies matrices that lie in shared memory.

use super::Chosen;
#[cfg(target_os = "cuda")]
use super::asm;
use dx_core::Canonical;

/// Tells wgmma where an operand lies, and in which layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MatrixDescriptor {
    low: u32,
    high: u32,
}

impl MatrixDescriptor {
    #[inline(always)]
    pub fn new(address: u32, layout: Canonical) -> Self {
        let mode = match layout.width {
            128 => 1,
            64 => 2,
            32 => 3,
            _ => 0,
        };
        let field = |bytes: u32| (bytes & 0x3ffff) >> 4;
        Self {
            low: field(address) | field(layout.leading as u32) << 16,
            high: field(layout.stride as u32) | mode << 30,
        }
    }

    #[inline(always)]
    pub fn advanced(self, bytes: u32) -> Self {
        Self { low: self.low + (bytes >> 4), ..self }
    }
}

/// The A of a wgmma. In registers, each warp holds its 16 rows as for `mma.sync`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Left {
    Shared(MatrixDescriptor),
    Registers([u32; 4]),
}

#[cfg(target_os = "cuda")]
macro_rules! forms {
    ($I:ident, $args:tt; $($A:ident $B:ident $C:ident $name:literal $tails:tt $widths:tt;)*) => {$(
        if const { super::mma::has_types($I::INSTRUCTION, [dx_core::Scalar::$A, dx_core::Scalar::$B, dx_core::Scalar::$C]) } {
            forms!(@widths $I, $args, $name, $tails, $widths);
        }
    )*};
    (@widths $I:ident, $args:tt, $name:literal, $tails:tt, whole) => {
        forms!(@left $I, $args, $name, $tails, [8 4, 16 8, 32 16, 64 32, 128 64, 256 128])
    };
    (@widths $I:ident, $args:tt, $name:literal, $tails:tt, sixteenths) => {
        forms!(@left $I, $args, $name, $tails, [
            8 4, 16 8, 32 16, 48 24, 64 32, 80 40, 96 48, 112 56, 128 64, 144 72, 160 80, 176 88, 192 96, 208 104,
            224 112, 240 120, 256 128
        ])
    };
    (@widths $I:ident, $args:tt, $name:literal, $tails:tt, halves) => {
        forms!(@left $I, $args, $name, $tails, [8 2, 16 4, 32 8, 64 16, 128 32, 256 64])
    };
    (@left $I:ident, ($n:ident, $sum:ident, $a:ident, $b:ident, $keep:ident), $name:literal, ($scales:literal $of_a:literal $of_b:literal), $widths:tt) => {
        match $a {
            Left::Shared(a) => forms!(
                @issue $I, ($n, $sum, $b, $keep, [a.low, a.high, 0u32, 0u32]), $name, "a", concat!($scales, $of_a, $of_b), $widths
            ),
            Left::Registers(a) => forms!(
                @issue $I, ($n, $sum, $b, $keep, a), $name, "{{{a0}, {a1}, {a2}, {a3}}}", concat!($scales, $of_b), $widths
            ),
        }
    };
    (@issue $I:ident, ($n:ident, $sum:ident, $b:ident, $keep:ident, $a:expr), $name:literal, $left:literal, $tail:expr, [$($width:literal $registers:literal),*]) => {
        {
            $(if const { $I::WIDTHS >> ($width / 8 - 1) & 1 == 1 } && $n == $width { seq_macro::seq!(R in 1..$registers {{
                let (d, a) = ($sum.first_chunk_mut::<$registers>().unwrap(), $a);
                asm!(
                    concat!(
                        "{{ .reg .pred keep; .reg .b64 a, b; setp.ne.b32 keep, {keep}, 0; ",
                        "mov.b64 a, {{{a0}, {a1}}}; mov.b64 b, {{{b_low}, {b_high}}}; ",
                        "wgmma.mma_async.sync.aligned.m64n", $width, $name, " {{{0}", #(", {", R, "}",)* "}}, ", $left, ", b, keep",
                        $tail, "; }} // {a2} {a3} {a_transposed} {b_transposed}"
                    ),
                    inout(reg32) d[0], #(inout(reg32) d[R],)*
                    a0 = in(reg32) a[0], a1 = in(reg32) a[1], a2 = in(reg32) a[2], a3 = in(reg32) a[3],
                    b_low = in(reg32) $b.low, b_high = in(reg32) $b.high,
                    keep = in(reg32) u32::from($keep),
                    a_transposed = const $I::TRANSPOSED[0] as u32, b_transposed = const $I::TRANSPOSED[1] as u32,
                    options(nostack)
                )
            }}) })*
        }
    };
}

/// Starts `sum = a b`, or `sum += a b` if `keep`, on 64 x `n` elements. `n` must be one of `I::WIDTHS`, and a width
/// that [`Instruction::widest`](dx_core::Instruction::widest) returns.
#[inline(always)]
pub unsafe fn wgmma<I: Chosen>(n: u32, sum: &mut [u32], a: Left, b: MatrixDescriptor, keep: bool) {
    #[cfg(target_os = "cuda")]
    unsafe {
        forms! {
            I, (n, sum, a, b, keep);
            F16 F16 F32 "k16.f32.f16.f16" (", 1, 1" ", {a_transposed}" ", {b_transposed}") sixteenths;
            F16 F16 F16 "k16.f16.f16.f16" (", 1, 1" ", {a_transposed}" ", {b_transposed}") halves;
            BF16 BF16 F32 "k16.f32.bf16.bf16" (", 1, 1" ", {a_transposed}" ", {b_transposed}") sixteenths;
            TF32 TF32 F32 "k8.f32.tf32.tf32" (", 1, 1" "" "") whole;
            E4M3 E4M3 F32 "k32.f32.e4m3.e4m3" (", 1, 1" "" "") whole;
            E4M3 E5M2 F32 "k32.f32.e4m3.e5m2" (", 1, 1" "" "") whole;
            E5M2 E4M3 F32 "k32.f32.e5m2.e4m3" (", 1, 1" "" "") whole;
            E5M2 E5M2 F32 "k32.f32.e5m2.e5m2" (", 1, 1" "" "") whole;
            E4M3 E4M3 F16 "k32.f16.e4m3.e4m3" (", 1, 1" "" "") halves;
            E4M3 E5M2 F16 "k32.f16.e4m3.e5m2" (", 1, 1" "" "") halves;
            E5M2 E4M3 F16 "k32.f16.e5m2.e4m3" (", 1, 1" "" "") halves;
            E5M2 E5M2 F16 "k32.f16.e5m2.e5m2" (", 1, 1" "" "") halves;
            I8 I8 I32 "k32.s32.s8.s8" ("" "" "") whole;
            I8 U8 I32 "k32.s32.s8.u8" ("" "" "") whole;
            U8 I8 I32 "k32.s32.u8.s8" ("" "" "") whole;
            U8 U8 I32 "k32.s32.u8.u8" ("" "" "") whole;
        }
    }
    #[cfg(not(target_os = "cuda"))]
    {
        assert!(I::WIDTHS >> (n / 8 - 1) & 1 == 1 && I::INSTRUCTION.widest(n as usize) == n as usize);
        twin::wgmma(I::INSTRUCTION, I::TRANSPOSED, n as usize, sum, (a, b), keep);
    }
}

/// Must come before the first wgmma, and before any wgmma whose registers other instructions have touched since.
#[inline(always)]
pub fn wgmma_fence() {
    #[cfg(target_os = "cuda")]
    unsafe {
        asm!("wgmma.fence.sync.aligned;", options(nostack));
    }
}

/// Closes the current group of wgmmas.
#[inline(always)]
pub fn wgmma_commit() {
    #[cfg(target_os = "cuda")]
    unsafe {
        asm!("wgmma.commit_group.sync.aligned;", options(nostack));
    }
    #[cfg(not(target_os = "cuda"))]
    super::emulator::commit_products();
}

/// Waits for all committed groups except the latest `NEWEST`.
#[inline(always)]
pub fn wgmma_wait<const NEWEST: usize>() {
    #[cfg(target_os = "cuda")]
    unsafe {
        asm!("wgmma.wait_group.sync.aligned {};", const NEWEST, options(nostack));
    }
    #[cfg(not(target_os = "cuda"))]
    super::emulator::wait_products(NEWEST);
}

#[cfg(not(target_os = "cuda"))]
mod twin {
    use super::{Left, MatrixDescriptor};
    use crate::arch::emulator::{self, Group};
    use crate::arch::tensor_model::{Line, decode, multiply_add, require_full};
    use dx_core::{Instruction, Scalar};
    use std::vec::Vec;

    /// Reads `lines` rows of A, or columns of B, from shared memory. Each is 32 bytes long along K.
    fn read(descriptor: MatrixDescriptor, transposed: bool, scalar: Scalar, lines: usize) -> Vec<Line> {
        let field = |bits: u32| (bits as usize & 0x3fff) << 4;
        let (start, leading, stride) = (field(descriptor.low), field(descriptor.low >> 16), field(descriptor.high));
        let (width, size) = ([16, 128, 64, 32][descriptor.high as usize >> 30], scalar.size());
        let mut matrix = std::vec![Line::ZERO; lines];
        let per_chunk = 16 / size;
        let [line_step, k_step] = if transposed { [per_chunk, 1] } else { [1, per_chunk] };
        for line in (0..lines).step_by(line_step) {
            for k in (0..32 / size).step_by(k_step) {
                let offset = match (transposed, width) {
                    (false, 16) => line % 8 * 16 + line / 8 * stride + k / per_chunk * leading,
                    (false, _) => line % 8 * width + line / 8 * stride + k * size,
                    (true, 16) => k % 8 * 16 + k / 8 * leading + line / per_chunk * stride,
                    (true, _) => k % 8 * width + k / 8 * stride + line * size % width + line * size / width * leading,
                };
                let address = (start + offset) ^ ((start + offset) >> 7 << 4 & (width - 1));
                let chunk = emulator::load_for_product(address as u32);
                for piece in 0..per_chunk {
                    let (line, k) = if transposed { (line + piece, k) } else { (line, k + piece) };
                    matrix[line].set(k, scalar, chunk, piece);
                }
            }
        }
        matrix
    }

    pub fn wgmma(
        instruction: Instruction,
        transposed: [bool; 2],
        n: usize,
        sum: &mut [u32],
        (a, b): (Left, MatrixDescriptor),
        keep: bool,
    ) {
        let ([.., k], [a_type, b_type, sum_type]) = (instruction.shape, instruction.types);
        let per_register = 4 / sum_type.size();
        let sum = &mut sum[..n / 2 / per_register];
        emulator::start_product(sum);
        let (tile, registers) = match a {
            Left::Shared(tile) => (Some(tile), [0; 4]),
            Left::Registers(registers) => (None, registers),
        };
        let mut mine = (core::ptr::from_mut(sum), (n, tile, b, keep), registers);
        emulator::collective(Group::Warpgroup, "wgmma", &mut mine, |threads| {
            require_full(threads.len(), 128, "wgmma");
            if threads.iter().any(|thread| thread.1 != (n, tile, b, keep)) {
                emulator::refuse("is in wgmma with other tiles than the rest of its warpgroup");
            }
            let from_registers = |row: usize| {
                let per_lane = instruction.per_lane();
                let mut line = Line::ZERO;
                for at in 0..k {
                    let holder = &threads[row / 16 * 32 + row % 8 * 4 + at / per_lane % 4];
                    line.set(at, a_type, holder.2[at / (4 * per_lane) % 2 * 2 + row / 8 % 2].into(), at % per_lane);
                }
                line
            };
            let rows = tile
                .map_or_else(|| (0..64).map(from_registers).collect(), |tile| read(tile, transposed[0], a_type, 64));
            let cols = read(b, transposed[1], b_type, n);
            for (rank, thread) in threads.iter().enumerate() {
                // SAFETY: each thread is suspended in this collective, so nothing else uses the registers that it lent.
                for (index, register) in unsafe { &mut *thread.0 }.iter_mut().enumerate() {
                    let old = core::mem::take(register);
                    for piece in 0..per_register {
                        let value = index * per_register + piece;
                        let row = &rows[rank / 32 * 16 + rank % 32 / 4 + value / 2 % 2 * 8];
                        let col = &cols[value / 4 * 8 + rank % 4 * 2 + value % 2];
                        let start = if keep { decode(sum_type, old.into(), piece) } else { 0.0 };
                        *register |= (multiply_add(&instruction, start, row, col) as u32) << (16 * piece);
                    }
                }
            }
        });
    }
}
