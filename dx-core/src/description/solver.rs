//! A solver's description as a value: which operators were given, and whether they are valid.

use super::machinery::description;
use crate::element::{ElementType, Scalar};
use crate::target::architecture::{Architecture, WARP_SIZE};
use crate::target::dim3::Dim3;
use dx_layout::{Refusal, attempt, max, refusal};

/// The largest M or N. Nothing longer fits in shared memory, and the limit keeps arithmetic on sizes far from overflow.
const MAX_EXTENT: usize = 1 << 16;

/// The threads in a block for a description with no `BlockDim`.
const DEFAULT_THREADS: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    Systems(usize),
    Warp,
    Thread,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Transposition {
    Plain,
    Conjugate,
}

description! {
    /// The operators of a solver.
    SolverDescription {
        size: [usize; 3] as "Size";
        element: ElementType as "Precision";
        block_dim: Dim3 as "BlockDim";
        sm: u32 as "Sm";
        scope: Scope as "Warp, Thread or Systems";
        sides: usize as "RightHandSides";
        has_runtime_size: bool as "RuntimeSize";
        is_right: bool as "Left or Right";
        is_upper: bool as "Lower or Upper";
        is_unit: bool as "UnitDiagonal";
        transposition: Transposition as "Transpose or ConjugateTranspose";
    }
}

impl SolverDescription {
    /// M and N.
    pub(crate) const fn shape(&self) -> Result<[usize; 2], Refusal> {
        match attempt!(self.each_once()).size {
            None => Err(refusal!(Incomplete, "the description has no size: add Size<M, N>")),
            Some([m, n, k]) if k != 0 => {
                Err(refusal!(Invalid, "a solver has no K, but the size is Size<{}, {}, {}>: use Size<M, N>", m, n, k))
            }
            Some([m, n, _]) if m == 0 || n == 0 || max(m, n) > MAX_EXTENT => {
                Err(refusal!(Invalid, "Size<{}, {}> is not valid: use sizes from 1 to {}", m, n, MAX_EXTENT))
            }
            Some([m, n, _]) => Ok([m, n]),
        }
    }

    pub(crate) const fn sides(&self) -> Result<Option<usize>, Refusal> {
        match self.sides {
            Some(count) if count == 0 || count > MAX_EXTENT => {
                Err(refusal!(Invalid, "RightHandSides<{}> is not valid: use from 1 to {}", count, MAX_EXTENT))
            }
            sides => Ok(sides),
        }
    }

    pub(crate) const fn element(&self) -> Result<ElementType, Refusal> {
        match self.element {
            None => Ok(ElementType::real(Scalar::F32)),
            Some(element) if matches!(element.scalar, Scalar::F32 | Scalar::F64) => Ok(element),
            Some(element) => Err(refusal!(
                Invalid,
                "a solver does not work in {}: use f32, f64, Complex<f32> or Complex<f64>",
                text(element.name())
            )),
        }
    }

    /// The block, and the size of a team: the threads that work on one system.
    pub(crate) const fn teams(&self) -> Result<(Dim3, usize), Refusal> {
        let block = if let Some(block) = self.block_dim { block } else { Dim3::new(DEFAULT_THREADS, 1, 1) };
        let threads = attempt!(block.as_block(WARP_SIZE)).count();
        if !threads.is_multiple_of(WARP_SIZE) {
            return Err(refusal!(Invalid, "a solver needs whole warps, not {} threads: use a multiple of 32", threads));
        }
        let systems = match self.scope {
            None => 1,
            Some(Scope::Systems(count)) => count,
            Some(Scope::Warp) => threads / WARP_SIZE,
            Some(Scope::Thread) => threads,
        };
        match threads.checked_div(systems) {
            Some(team) if team * systems == threads && (team.is_power_of_two() || team.is_multiple_of(WARP_SIZE)) => {
                Ok((block, team))
            }
            _ => Err(refusal!(
                Invalid,
                "{} threads do not divide among Systems<{}>: give each system a power of two up to 32, or whole warps",
                threads,
                systems
            )),
        }
    }

    pub(crate) const fn architecture(&self) -> Result<Option<Architecture>, Refusal> {
        Ok(if let Some(sm) = self.sm { Some(attempt!(Architecture::of(sm))) } else { None })
    }

    pub(crate) const fn has_triangle(&self) -> bool {
        self.is_right.is_some() || self.is_upper.is_some() || self.is_unit.is_some() || self.transposition.is_some()
    }
}
