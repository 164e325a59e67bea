//! The solvers within a block and their arithmetic, on the device that `DX_DEVICE` names.
#![cfg(test)]

mod arithmetic;
mod extents;
mod factorisations;
mod kernels;
mod lu;
mod panels;
mod plans;
mod trsm;
