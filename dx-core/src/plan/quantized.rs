//! The planner's checks of quantised operands, and the registers and shared memory that they need.

use super::tiling::Tiling;
use crate::description::gemm::Description;
use crate::element::{ElementType, Scalar};
use crate::packing::{CodeType, Packing};
use crate::quantized::scales::BlockScales;
use crate::target::instruction::{Opcode, Unit};
use dx_layout::{Order, Refusal, attempt, max, refusal};

/// Two buffers of decoded values, so that tensor cores read one while the next is decoded.
const DECODED_REGISTERS: usize = 32;

/// The scales of fp8 operands that one step along K needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ScaleTile {
    /// The rows of A, and the columns of B, that share a scale.
    pub lines: [usize; 2],
    /// The length along K that shares a scale.
    pub depth: usize,
    /// The number of scales of A and of B. Those of B are stored after those of A.
    pub counts: [usize; 2],
}

impl ScaleTile {
    /// The bytes of shared memory that these scales take for each stage.
    pub const fn bytes(&self) -> usize {
        (4 * (self.counts[0] + self.counts[1])).next_multiple_of(16)
    }
}

const fn is_one_of(element: ElementType, first: Scalar, second: Scalar) -> bool {
    element.is(ElementType::real(first)) || element.is(ElementType::real(second))
}

impl Description {
    /// The scales of one step, for fp8 operands, whose scales are applied to partial sums.
    #[doc(hidden)]
    pub const fn scale_tile(&self) -> Option<ScaleTile> {
        let (Some(a), Some(b), Some([m, n, _])) = (self.scales_a, self.scales_b, self.size) else { return None };
        let counts = [m.div_ceil(max(a.lines, 1)), n.div_ceil(max(b.lines, 1))];
        Some(ScaleTile { lines: [a.lines, b.lines], depth: a.depth, counts })
    }

    /// If so, each warp gets whole rows of C, so that it decodes or scales only its own rows of A.
    pub(super) const fn is_quantized(&self) -> bool {
        self.packing().is_some() || self.scale_tile().is_some()
    }

    /// The registers that a thread needs beside its accumulator: for codes and scales, or for scales and a partial sum.
    pub(super) const fn quantized_registers(&self, tiling: &Tiling, uses_wgmma: bool) -> usize {
        let [rows, cols] = [tiling.0[0].count as usize, tiling.0[1].count as usize];
        match (self.packing(), self.scale_tile(), self.size) {
            (Some(packing), _, Some([.., k])) => {
                rows / 2 * (k / Packing::COLS) * packing.registers() + DECODED_REGISTERS
            }
            (_, Some(tile), _) => {
                let partial_sum = if uses_wgmma { 0 } else { tiling.values() };
                rows + partial_sum + if tile.lines[1] == 1 { cols } else { tile.counts[1] }
            }
            _ => 0,
        }
    }

    pub(super) const fn check_quantized(&self) -> Result<(), Refusal> {
        match (self.code, self.scales_a, self.scales_b) {
            (Some(Some(_)), _, Some(_)) => Err(refusal!(Invalid, "only fp8 has scales for B: remove ScalesB")),
            (Some(Some(code)), _, None) => self.check_codes(code),
            _ if self.zero_points_a.is_some() => Err(refusal!(
                Invalid,
                "only 4-bit integers have zero points: store A as u4 or i4, or remove ZeroPointsA"
            )),
            (_, Some(a), Some(b)) => self.check_scaled_sums([a, b]),
            (_, None, None) => Ok(()),
            _ => {
                Err(refusal!(Invalid, "one operand has scales: add ScalesA and ScalesB for fp8, or store A in 4 bits"))
            }
        }
    }

    const fn check_codes(&self, code: CodeType) -> Result<(), Refusal> {
        let ([m, _, k], [a, b, c], architecture) =
            (attempt!(self.size()), self.precision(), attempt!(self.architecture()));
        if !is_one_of(a, Scalar::F16, Scalar::BF16)
            || Opcode::find(Unit::MmaSync, Some(&architecture), [a, b, c]).is_none()
        {
            return Err(refusal!(
                Invalid,
                "4-bit codes cannot be multiplied in Precision<{}, {}, {}> on Sm<{}>: use <f16, f16, f32>, or from Sm<80> on <bf16, bf16, f32>",
                text(a.name()),
                text(b.name()),
                text(c.name()),
                architecture.sm as usize
            ));
        }
        if m % Packing::ROWS != 0 || k % Packing::COLS != 0 {
            return Err(refusal!(Invalid, "a packed A cannot be {} x {}: use a multiple of 16 x 128", m, k));
        }
        if matches!(self.arrangement()[0], Order::ColMajor) || self.leading_dimension.is_some() {
            return Err(refusal!(
                Invalid,
                "a packed A has its own layout: leave it RowMajor, with no LeadingDimension"
            ));
        }
        if self.zero_points_a.is_some() && (self.scales_a.is_none() || matches!(code, CodeType::E2M1)) {
            return Err(refusal!(Invalid, "ZeroPointsA needs ScalesA, and codes of u4 or i4"));
        }
        let Some(scales) = self.scales_a else { return Ok(()) };
        let is_exact = match scales.scalar {
            Some(scalar) => scalar.is(a.scalar) || scalar.is(Scalar::E4M3),
            None => a.scalar.is(Scalar::BF16),
        };
        if !is_exact {
            return Err(refusal!(
                Invalid,
                "codes are decoded to {}, which cannot hold every scale of {}: use scales of that type or of e4m3, or \
                 e8m0 with bf16",
                text(a.name()),
                text(scales.name())
            ));
        }
        if self.packing().is_none() {
            return Err(refusal!(
                Invalid,
                "codes cannot have scales for {} x {} blocks: give a block 16, 32, 64 or a multiple of 128 columns",
                scales.lines,
                scales.depth
            ));
        }
        Ok(())
    }

    const fn check_scaled_sums(&self, scales: [BlockScales; 2]) -> Result<(), Refusal> {
        let (size, [a, b, c], storage) = (attempt!(self.size()), self.precision(), self.storage());
        let is_fp8 = is_one_of(a, Scalar::E4M3, Scalar::E5M2) && is_one_of(b, Scalar::E4M3, Scalar::E5M2);
        let has_f32_scales = matches!([scales[0].scalar, scales[1].scalar], [Some(Scalar::F32), Some(Scalar::F32)]);
        let is_as_stored = a.is(storage[0]) && b.is(storage[1]);
        if !is_fp8 || !is_as_stored || !has_f32_scales || !c.is(ElementType::real(Scalar::F32)) {
            return Err(refusal!(
                Invalid,
                "ScalesA and ScalesB need operands of e4m3 or e5m2, with f32 scales and sums"
            ));
        }
        if matches!(self.fast_accumulation, Some(true)) {
            return Err(refusal!(Invalid, "scales are applied to partial sums, in f32: remove FastAccumulation"));
        }
        if scales[0].depth != scales[1].depth || scales[0].depth == 0 || !scales[0].depth.is_multiple_of(size[2]) {
            return Err(refusal!(
                Invalid,
                "the scale blocks of A and B are {} and {} long along K: give both the same multiple of the tile's K of {}",
                scales[0].depth,
                scales[1].depth,
                size[2]
            ));
        }
        let mut role = 0;
        while role < 2 {
            let (block, tile) = (scales[role].lines, size[role]);
            if block != 1 && (block == 0 || block % 8 != 0 || (block % tile != 0 && tile % block != 0)) {
                return Err(refusal!(
                    Invalid,
                    "blocks of {} {} do not suit tiles of {}: use 1, or a multiple of 8 that divides the tile or that \
                     the tile divides",
                    block,
                    text(["rows", "columns"][role]),
                    tile
                ));
            }
            role += 1;
        }
        Ok(())
    }
}
