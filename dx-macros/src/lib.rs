//! The macros of dx. They emit only paths that start with `::dx`, `::dx_python` or `::pyo3`.
//! The crates `dx` and `dx_python` have their documentation.
//!
//! This crate is a part of `dx-gemm`. Only the items that `dx-gemm` re-exports are stable.

mod built;
mod diagnostics;
mod entries;
mod kernel;
mod operators;
mod options;
mod parameter;
mod pipeline;

use proc_macro::TokenStream;
use syn::parse_macro_input;

/// Makes a function a kernel.
#[proc_macro_attribute]
pub fn kernel(options: TokenStream, function: TokenStream) -> TokenStream {
    let fallback = proc_macro2::TokenStream::from(function.clone());
    match kernel::Kernel::parse(options.into(), function.into()) {
        Ok(kernel) => kernel.expand().into(),
        // The function is still emitted, so that an editor can resolve it.
        Err(error) => {
            error.into_compile_error().into_iter().chain(fallback).collect::<proc_macro2::TokenStream>().into()
        }
    }
}

/// Lets a struct be passed to a kernel by value. It must be `#[repr(C)]` or `#[repr(transparent)]` and aligned to at
/// most 16 bytes, and every field must be a `Parameter`. Anything else is a compile error.
#[proc_macro_derive(Parameter)]
pub fn derive_parameter(input: TokenStream) -> TokenStream {
    parameter::derive(parse_macro_input!(input)).unwrap_or_else(syn::Error::into_compile_error).into()
}

/// Exports a Python module's operators.
#[proc_macro_attribute]
pub fn operators(options: TokenStream, module: TokenStream) -> TokenStream {
    parse_macro_input!(options as syn::parse::Nothing);
    operators::expand(parse_macro_input!(module)).unwrap_or_else(syn::Error::into_compile_error).into()
}
