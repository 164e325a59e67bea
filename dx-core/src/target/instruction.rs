//! The table of matrix instructions.
//!
//! All instructions share one fragment layout. An operand is cut into blocks of 8 lines (rows of A, columns of B), and
//! K into chunks that give each of 4 lanes one register. Lane `l` holds line `l / 4` and piece `l % 4` of each chunk.
//! Of each 8 x 8 block of C, it holds row `l / 4` and columns `2 (l % 4)` and `2 (l % 4) + 1`.

use super::architecture::{Architecture, Feature};
use crate::element::{ElementType, Scalar};
use Scalar::{BF16, E4M3, E5M2, F16, F32, F64, I8, I32, TF32, U8};
use core::fmt;
use dx_layout::max;

/// The kind of hardware that computes a product.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unit {
    /// Each thread's own multiply-add, with no tensor cores.
    Fma,
    /// `mma.sync`: a warp uses tensor cores on operands in registers.
    MmaSync,
    /// `wgmma`: a warpgroup of four warps uses Hopper's tensor cores on operands in shared memory.
    Wgmma,
}

/// The instruction that computes a product. It prints much as PTX spells it: `wgmma.m64n128k16.f32.f16.f16`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Instruction {
    /// The kind of hardware that executes it.
    pub unit: Unit,
    /// M, N and K of one instruction.
    pub shape: [usize; 3],
    /// The types of its A, B and C.
    pub types: [Scalar; 3],
}

impl Instruction {
    pub(crate) const fn fma(working: Scalar) -> Self {
        Self { unit: Unit::Fma, shape: [1; 3], types: [working; 3] }
    }

    /// How many elements along K one lane holds of each chunk.
    #[doc(hidden)]
    pub const fn per_lane(&self) -> usize {
        max(1, 4 / self.types[0].size())
    }

    /// The largest N up to `most` that dx issues for this wgmma. The hardware takes any multiple of 8, but each variant
    /// lengthens the first build, so only the commonest types have widths other than powers of two.
    #[doc(hidden)]
    pub const fn widest(&self, most: usize) -> usize {
        match self.types {
            _ if most >= 256 => 256,
            [F16 | BF16, _, F32] if most >= 16 => most / 16 * 16,
            _ => 1 << most.ilog2(),
        }
    }

    /// Whether the hardware keeps fewer bits of the sum than an `f32` has.
    #[doc(hidden)]
    pub const fn has_narrow_sum(&self) -> bool {
        matches!(self.types, [E4M3 | E5M2, _, F32])
    }
}

impl fmt::Display for Instruction {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let ([m, n, k], [a, b, c]) = (self.shape, self.types.map(Scalar::name));
        match self.unit {
            Unit::Fma => write!(f, "fma.{c}"),
            Unit::MmaSync => write!(f, "mma.sync.m{m}n{n}k{k}.{c}.{a}.{b}"),
            Unit::Wgmma => write!(f, "wgmma.m{m}n{n}k{k}.{c}.{a}.{b}"),
        }
    }
}

/// A row of the table.
#[derive(Clone, Copy, Debug)]
pub struct Opcode {
    unit: Unit,
    /// The oldest architecture that has it.
    pub since: u32,
    m: usize,
    k: usize,
    /// A and B may each be any of these.
    inputs: &'static [Scalar],
    sum: Scalar,
    /// Whether it is used only if A and B are both complex. The real and imaginary parts then take one chunk of K each.
    for_complex: bool,
}

const fn mma(since: u32, m: usize, k: usize, inputs: &'static [Scalar], sum: Scalar) -> Opcode {
    Opcode { unit: Unit::MmaSync, since, m, k, inputs, sum, for_complex: false }
}

const fn wgmma(k: usize, inputs: &'static [Scalar], sum: Scalar) -> Opcode {
    Opcode { unit: Unit::Wgmma, since: 90, m: 64, k, inputs, sum, for_complex: false }
}

impl Opcode {
    /// Every matrix instruction that dx uses, in order of preference.
    pub const TABLE: &[Self] = &[
        wgmma(16, &[F16], F32),
        wgmma(16, &[F16], F16),
        wgmma(16, &[BF16], F32),
        wgmma(8, &[TF32], F32),
        wgmma(32, &[E4M3, E5M2], F32),
        wgmma(32, &[E4M3, E5M2], F16),
        wgmma(32, &[I8, U8], I32),
        mma(89, 16, 32, &[E4M3, E5M2], F32),
        mma(80, 16, 16, &[F16], F32),
        mma(80, 16, 16, &[F16], F16),
        mma(80, 16, 16, &[BF16], F32),
        mma(80, 16, 8, &[TF32], F32),
        mma(80, 16, 32, &[I8, U8], I32),
        Opcode { for_complex: true, ..mma(90, 16, 8, &[F64], F64) },
        mma(90, 16, 4, &[F64], F64),
        mma(80, 8, 4, &[F64], F64),
        mma(75, 16, 8, &[F16], F32),
        mma(75, 16, 8, &[F16], F16),
        mma(75, 8, 16, &[I8, U8], I32),
    ];

    /// The row's instruction at the narrowest N, or `None` if it does not take A and B of these types.
    pub const fn with_inputs(&self, a: Scalar, b: Scalar) -> Option<Instruction> {
        if !self.takes(a) || !self.takes(b) {
            return None;
        }
        Some(Instruction { unit: self.unit, shape: [self.m, 8, self.k], types: [a, b, self.sum] })
    }

    const fn takes(&self, scalar: Scalar) -> bool {
        scalar.is(self.inputs[0]) || scalar.is(self.inputs[self.inputs.len() - 1])
    }

    /// Whether `architecture` has it.
    pub const fn is_in(&self, architecture: &Architecture) -> bool {
        self.since <= architecture.sm && (!matches!(self.unit, Unit::Wgmma) || architecture.has(Feature::Wgmma))
    }

    /// The best instruction of `unit` that multiplies `a` by `b` exactly and sums in `c`. If `architecture` is `None`,
    /// the instructions of all architectures count.
    pub(crate) const fn find(
        unit: Unit,
        architecture: Option<&Architecture>,
        [a, b, c]: [ElementType; 3],
    ) -> Option<Instruction> {
        // Operands that pass through registers can be widened there, and every fp8 value is an f16 value.
        const fn widened(scalar: Scalar, unit: Unit) -> Scalar {
            if matches!((scalar, unit), (E4M3 | E5M2, Unit::MmaSync)) { F16 } else { scalar }
        }
        let mut index = 0;
        while index < Self::TABLE.len() {
            let row = &Self::TABLE[index];
            if row.unit as u8 == unit as u8
                && (if let Some(architecture) = architecture { row.is_in(architecture) } else { true })
                && row.sum.is(c.scalar)
                && (!row.for_complex || (a.complex && b.complex))
            {
                if let Some(instruction) = row.with_inputs(a.scalar, b.scalar) {
                    return Some(instruction);
                }
                if let Some(instruction) = row.with_inputs(widened(a.scalar, unit), widened(b.scalar, unit)) {
                    return Some(instruction);
                }
            }
            index += 1;
        }
        None
    }
}
