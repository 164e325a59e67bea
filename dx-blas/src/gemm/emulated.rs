//! Plans the emulation of f32 and f64 products on int8 tensor cores: whether it pays, and the size of the pieces.

use super::choice::{Operand, Request};
use super::input::Input;
use super::options::Emulation;
use super::passes;
use crate::kernels::emulated::moduli::MAX_DEPTH;
use crate::view::Views;
use dx::Error;
use dx::prelude::*;
use std::fmt;

/// No side is cut shorter than this. Pieces also start on multiples of it, and so stay aligned.
const LEAST_SIDE: usize = 128;

/// What the host chooses for a product with [`Emulation`]. It prints as a phrase that gives the reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EmulationPlan {
    /// The product is emulated with int8 products. The device still computes a piece natively if the error bound cannot
    /// be met for its values.
    #[non_exhaustive]
    Residues {
        /// The largest M, N and K of a piece.
        piece: [usize; 3],
        /// The bytes of device memory that a piece takes while it runs.
        workspace: usize,
        /// The number of moduli that normally distributed values need. The device chooses the actual number.
        moduli: usize,
    },
    /// The product is computed natively, for this reason.
    Native(&'static str),
}

impl fmt::Display for EmulationPlan {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Residues { piece: [m, n, k], workspace, moduli } => {
                write!(f, "by about {moduli} moduli, in pieces of {m} x {n} x {k} that take {workspace} bytes")
            }
            Self::Native(reason) => write!(f, "natively, as {reason}"),
        }
    }
}

impl Emulation {
    /// The mantissa bits that were asked for, or by default all that `T` has.
    pub(super) fn bits<T: Element>(self) -> Result<u32, Error> {
        let digits = if size_of::<T::Real>() == 4 { f32::MANTISSA_DIGITS } else { f64::MANTISSA_DIGITS };
        match self.mantissa_bits.unwrap_or(digits) {
            bits if (1..=digits).contains(&bits) => Ok(bits),
            bits => Err(Error::invalid("the number of mantissa bits", bits, &format!("1 to {digits} for {}", T::TYPE))),
        }
    }

    /// Returns what [`gemm_with`](crate::gemm_with) does on `device` for a product of `T`s with this M, N and K.
    ///
    /// # Errors
    /// If the mantissa bits are zero, or more than `T` has.
    pub fn plan<T: Input>(self, device: &Device, size: [usize; 3]) -> Result<EmulationPlan, Error> {
        self.plan_batch::<T>(device, size, 1)
    }

    /// The plan for A and B. One of them may be a single matrix for all products.
    pub(super) fn plan_operands<T: Input>(self, [a, b]: [Views<T>; 2]) -> Result<EmulationPlan, Error> {
        let (size, len) =
            ([a.layout().rows(), b.layout().cols(), a.layout().cols()], if a.len() == 1 { b.len() } else { a.len() });
        let plan = self.plan_batch::<T>(a.first().device(), size, len)?;
        let is_strided = a.layout().strides().and(b.layout().strides()).is_some();
        Ok(if is_strided { plan } else { EmulationPlan::Native("an operand is stored in fractals") })
    }

    /// The native kernels take a batch in one launch, but each of its matrices is emulated by itself.
    fn plan_batch<T: Input>(self, device: &Device, size: [usize; 3], len: usize) -> Result<EmulationPlan, Error> {
        if T::EMULATED.is_none() {
            return Ok(EmulationPlan::Native("only f32, f64 and their complex types are emulated"));
        }
        let bits = self.bits::<T>()?;
        if device.sm() != 90 || size.contains(&0) {
            return Ok(EmulationPlan::Native(if size.contains(&0) { "it is empty" } else { "emulation needs sm_90" }));
        }
        let Some(piece) = self.piece::<T>(size) else {
            return Ok(EmulationPlan::Native("the limit of the workspace is too low"));
        };
        let moduli = passes::usual_count::<T>(piece[2], bits);
        let pieces = (0..3).fold(len as f64, |pieces, axis| pieces * size[axis].div_ceil(piece[axis]) as f64);
        let native = Request::new(device, size, len, [Operand::ALIGNED; 2])
            .choose(T::KERNELS)
            .map_or(0.0, |choice| choice.seconds);
        if !self.is_eager && (moduli == 0 || pieces * passes::seconds::<T>(piece, moduli, &device.hardware()) >= native)
        {
            return Ok(EmulationPlan::Native("that is faster"));
        }
        Ok(EmulationPlan::Residues { piece, workspace: passes::workspace::<T>(piece), moduli })
    }

    /// Halves the longest side until the workspace fits. Among equal sides K is cut last, as that adds a rounding.
    fn piece<T: Element>(self, [m, n, k]: [usize; 3]) -> Option<[usize; 3]> {
        let mut piece = [m, n, k.div_ceil(k.div_ceil(MAX_DEPTH)).next_multiple_of(LEAST_SIDE).min(k)];
        while passes::workspace::<T>(piece) > self.workspace_limit {
            let longest = piece.iter_mut().rev().max().filter(|side| **side > LEAST_SIDE)?;
            *longest = longest.div_ceil(2).next_multiple_of(LEAST_SIDE);
        }
        Some(piece)
    }
}
