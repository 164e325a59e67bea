//! Hundreds of compiled descriptions against a float64 reference. `tests/tests/table.rs` draws them, so that every
//! pair of features occurs.
#![cfg(test)]

mod check;
mod kernels;
