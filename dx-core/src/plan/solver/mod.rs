//! How the threads of a system share its work, and the layouts of its tiles. Each algorithm has its own plan.

// Each module uses only those before it.
pub mod common;

pub mod substitution;

pub mod trsm;

pub mod lu;

pub mod cholesky;

pub mod qr;
