//! `mma.sync`: a warp multiplies matrices that lie in its registers.

use dx_core::Instruction;

/// Carries an instruction to [`mma`] or `wgmma` at compile time.
pub trait Chosen {
    const INSTRUCTION: Instruction;
    /// Whether wgmma's A is contiguous along M, and whether its B is contiguous along N, rather than along K.
    const TRANSPOSED: [bool; 2] = [false; 2];
    /// Bit `i` is set if wgmma may get an N of `8 (i + 1)`. No code is generated for other widths.
    const WIDTHS: u32 = u32::MAX;
}

#[cfg(target_os = "cuda")]
pub(super) const fn has_types(instruction: Instruction, [a, b, c]: [dx_core::Scalar; 3]) -> bool {
    instruction.types[0].is(a) && instruction.types[1].is(b) && instruction.types[2].is(c)
}

#[cfg(target_os = "cuda")]
macro_rules! forms {
    ($I:ident, $sum:ident, $a:ident, $b:ident; $(
        $m:literal x $k:literal, $class:ident $word:ident, a[$($ai:literal)*] b[$($bi:literal)*] c[$($ci:literal)*]
        $registers:literal: $types:tt
    )*) => {$(
        if const { $I::INSTRUCTION.shape[0] == $m && $I::INSTRUCTION.shape[2] == $k } {
            let mut c = [$($sum[$ci] as $word),*];
            forms!(@types $I, $m, $k, $registers, $types,
                ($(inout($class) c[$ci],)* $(in($class) $a[$ai] as $word,)* $(in($class) $b[$bi] as $word,)*), {
                $($sum[$ci] = c[$ci] as u64;)*
            });
        }
    )*};
    (@types $I:ident, $m:literal, $k:literal, $registers:literal, {$($A:ident $B:ident $C:ident $name:literal)*},
        $operands:tt, $finish:block) => {$(
        if const { has_types($I::INSTRUCTION, [dx_core::Scalar::$A, dx_core::Scalar::$B, dx_core::Scalar::$C]) } {
            forms!(@issue concat!("mma.sync.aligned.m", $m, "n8k", $k, ".row.col.", $name, " ", $registers, ";"), $operands);
            $finish
        }
    )*};
    (@issue $template:expr, ($($operands:tt)*)) => {
        unsafe { super::asm!($template, $($operands)* options(nomem, nostack)) }
    };
}

/// `sum += a b`. The arrays hold the PTX manual's registers, each widened to 64 bits. Smaller shapes use the first few.
#[inline(always)]
pub fn mma<I: Chosen>(sum: &mut [u64; 4], a: [u64; 4], b: [u64; 2]) {
    #[cfg(target_os = "cuda")]
    {
        forms! { I, sum, a, b;
            16 x 32, reg32 u32, a[0 1 2 3] b[0 1] c[0 1 2 3] "{{{0},{1},{2},{3}}}, {{{4},{5},{6},{7}}}, {{{8},{9}}}, {{{0},{1},{2},{3}}}": {
                E4M3 E4M3 F32 "f32.e4m3.e4m3.f32" E4M3 E5M2 F32 "f32.e4m3.e5m2.f32"
                E5M2 E4M3 F32 "f32.e5m2.e4m3.f32" E5M2 E5M2 F32 "f32.e5m2.e5m2.f32"
                I8 I8 I32 "s32.s8.s8.s32" I8 U8 I32 "s32.s8.u8.s32" U8 I8 I32 "s32.u8.s8.s32" U8 U8 I32 "s32.u8.u8.s32"
            }
            16 x 16, reg32 u32, a[0 1 2 3] b[0 1] c[0 1 2 3] "{{{0},{1},{2},{3}}}, {{{4},{5},{6},{7}}}, {{{8},{9}}}, {{{0},{1},{2},{3}}}": {
                F16 F16 F32 "f32.f16.f16.f32" BF16 BF16 F32 "f32.bf16.bf16.f32"
            }
            16 x 16, reg32 u32, a[0 1 2 3] b[0 1] c[0 1] "{{{0},{1}}}, {{{2},{3},{4},{5}}}, {{{6},{7}}}, {{{0},{1}}}": {
                F16 F16 F16 "f16.f16.f16.f16"
            }
            16 x 8, reg32 u32, a[0 1 2 3] b[0 1] c[0 1 2 3] "{{{0},{1},{2},{3}}}, {{{4},{5},{6},{7}}}, {{{8},{9}}}, {{{0},{1},{2},{3}}}": {
                TF32 TF32 F32 "f32.tf32.tf32.f32"
            }
            16 x 8, reg64 u64, a[0 1 2 3] b[0 1] c[0 1 2 3] "{{{0},{1},{2},{3}}}, {{{4},{5},{6},{7}}}, {{{8},{9}}}, {{{0},{1},{2},{3}}}": {
                F64 F64 F64 "f64.f64.f64.f64"
            }
            16 x 4, reg64 u64, a[0 1] b[0] c[0 1 2 3] "{{{0},{1},{2},{3}}}, {{{4},{5}}}, {{{6}}}, {{{0},{1},{2},{3}}}": {
                F64 F64 F64 "f64.f64.f64.f64"
            }
            16 x 8, reg32 u32, a[0 1] b[0] c[0 1 2 3] "{{{0},{1},{2},{3}}}, {{{4},{5}}}, {{{6}}}, {{{0},{1},{2},{3}}}": {
                F16 F16 F32 "f32.f16.f16.f32"
            }
            16 x 8, reg32 u32, a[0 1] b[0] c[0 1] "{{{0},{1}}}, {{{2},{3}}}, {{{4}}}, {{{0},{1}}}": {
                F16 F16 F16 "f16.f16.f16.f16"
            }
            8 x 16, reg32 u32, a[0] b[0] c[0 1] "{{{0},{1}}}, {{{2}}}, {{{3}}}, {{{0},{1}}}": {
                I8 I8 I32 "s32.s8.s8.s32" I8 U8 I32 "s32.s8.u8.s32" U8 I8 I32 "s32.u8.s8.s32" U8 U8 I32 "s32.u8.u8.s32"
            }
            8 x 4, reg64 u64, a[0] b[0] c[0 1] "{{{0},{1}}}, {{{2}}}, {{{3}}}, {{{0},{1}}}": {
                F64 F64 F64 "f64.f64.f64.f64"
            }
        }
    }
    #[cfg(not(target_os = "cuda"))]
    twin(I::INSTRUCTION, sum, a, b);
}

#[cfg(not(target_os = "cuda"))]
fn twin(instruction: Instruction, sum: &mut [u64; 4], a: [u64; 4], b: [u64; 2]) {
    use super::emulator::{self, Group};
    use super::tensor_model::{Line, decode, multiply_add, require_full};

    let ([m, _, k], [a_type, b_type, sum_type]) = (instruction.shape, instruction.types);
    let (per_lane, per_register) = (instruction.per_lane(), (4 / sum_type.size()).max(1));
    let mut mine = (*sum, a, b);
    emulator::collective(Group::Warp, "mma.sync", &mut mine, |lanes| {
        require_full(lanes.len(), 32, "mma.sync");
        let (mut rows, mut cols) = ([Line::ZERO; 16], [Line::ZERO; 8]);
        for at in 0..k {
            let (chunk, in_group, piece) = (at / (4 * per_lane), at / per_lane % 4, at % per_lane);
            for (row, values) in rows[..m].iter_mut().enumerate() {
                values.set(at, a_type, lanes[row % 8 * 4 + in_group].1[chunk * m / 8 + row / 8].into(), piece);
            }
            for (col, values) in cols.iter_mut().enumerate() {
                values.set(at, b_type, lanes[col * 4 + in_group].2[chunk].into(), piece);
            }
        }
        for (lane, (sum, ..)) in lanes.iter_mut().map(|lane| &mut **lane).enumerate() {
            let old = core::mem::take(sum);
            for value in 0..m / 4 {
                let (register, piece) = (value / per_register, value % per_register);
                let (row, col) = (&rows[lane / 4 + value / 2 * 8], &cols[lane % 4 * 2 + value % 2]);
                let bits = multiply_add(&instruction, decode(sum_type, old[register].into(), piece), row, col);
                sum[register] |= bits << (16 * piece);
            }
        }
    });
    *sum = mine.0;
}
