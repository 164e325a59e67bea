//! Reads the files that the builder has written for the host build.

use proc_macro2::TokenStream;
use quote::quote;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

/// The path of a file in the PTX folder, or `None` if the builder has not run for this crate.
pub fn file(name: &str) -> Option<PathBuf> {
    Some(Path::new(&std::env::var_os("DX_PTX_DIR")?).join(name))
}

/// A `Built` expression for the instance `symbol`, if it has PTX.
pub fn ptx(symbol: &str) -> Option<TokenStream> {
    let lines = BufReader::new(File::open(file(&format!("{symbol}.ptx"))?).ok()?).lines();
    let header = Vec::from_iter(lines.map_while(Result::ok).take_while(|line| line.starts_with("//")));
    let after = |start| header.iter().find_map(|line| line.strip_prefix(start));
    let fingerprint: u32 = after("// fingerprint ")?.parse().ok()?;
    // The module path is already escaped for a string literal.
    let module: TokenStream = format!("\"::{}\"", after("// module ")?).parse().ok()?;
    let name = format!("/{symbol}.ptx");
    Some(quote! {
        ::dx::__private::signature::Built {
            module: #module,
            symbol: #symbol,
            fingerprint: #fingerprint,
            ptx: ::core::include_str!(::core::concat!(::core::env!("DX_PTX_DIR"), #name)),
        }
    })
}

/// The builder's checks that `cfg` and `env!` have the same values in the host build as in the GPU build.
pub fn agreement() -> Option<TokenStream> {
    let checks: TokenStream = std::fs::read_to_string(file("../dx_agreement.rs")?).ok()?.parse().ok()?;
    Some(quote! {
        #[allow(unexpected_cfgs, clippy::all)]
        const _: () = { #checks };
    })
}
