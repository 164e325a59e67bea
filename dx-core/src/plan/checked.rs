//! Lets `#[kernel]` report an invalid description at the user's own line.
#![allow(missing_docs)]

use super::descriptor::Described;
use crate::description::solver_operators::{Cholesky, Lu, Qr, SolverOperator, Trsm};
use dx_layout::Refusal;

/// A product or a solver, for `#[kernel]` to check.
#[diagnostic::on_unimplemented(message = "`{Self}` is not a description: write `Blas<(Size<M, N, K>, Sm<..>, ..)>`")]
pub trait Checked {
    const REFUSAL: Option<Refusal>;
    const HAS_PRODUCER: bool = false;
}

impl<G: Described> Checked for G {
    const REFUSAL: Option<Refusal> = if let Err(refusal) = G::UNCHECKED.plan() { Some(refusal) } else { None };
    const HAS_PRODUCER: bool = <G as Described>::HAS_PRODUCER;
}

/// Reports an invalid description at the user's line, before one of its constants fails at a line inside dx.
#[track_caller]
pub const fn check_description<G: Checked>() {
    if let Some(refusal) = G::REFUSAL {
        refusal.panic();
    }
}

macro_rules! solvers {
    ($($Solver:ident $plan:ident;)*) => {$(
        impl<O: SolverOperator> Checked for $Solver<O> {
            const REFUSAL: Option<Refusal> =
                if let Err(refusal) = O::DESCRIPTION.$plan() { Some(refusal) } else { None };
        }
    )*};
}

solvers! {
    Trsm plan_trsm;
    Lu plan_lu;
    Cholesky plan_cholesky;
    Qr plan_qr;
}
