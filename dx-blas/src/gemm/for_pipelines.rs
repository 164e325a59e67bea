//! Emulates the product of a user's own pipeline.

use super::emulated::EmulationPlan;
use super::input::Input;
use super::options::{Emulation, GemmOptions};
use super::product::gemm_with;
use crate::view::Views;
use dx::{Batch, Buffer, Emulate, Error, convert};

impl Emulation {
    /// Raises an explicit number of mantissa bits to at least `bits`. If none was set, it uses `bits`.
    fn with_at_least(self, bits: u32) -> Self {
        self.with_mantissa_bits(self.mantissa_bits.map_or(bits, |own| own.max(bits)))
    }
}

impl<T: Input<Sum = T, Output = T>> Emulate<T> for Emulation {
    fn decide(&self, bits: u32, operands: [Views<T>; 2]) -> Result<(bool, String), Error> {
        let plan = self.with_at_least(bits).plan_operands(operands)?;
        Ok((matches!(plan, EmulationPlan::Residues { .. }), plan.to_string()))
    }

    fn multiply(&self, bits: u32, [a, b]: [Views<T>; 2], c: &mut Batch<Buffer<T>>) -> Result<(), Error> {
        gemm_with(GemmOptions::default().with_emulation(self.with_at_least(bits)), convert(1), &a, &b, T::ZERO, c)
    }
}
