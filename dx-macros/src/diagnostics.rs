//! Puts errors on the user's own lines, where `cargo check` and editors show them.

use crate::built;
use crate::kernel::Kernel;
use proc_macro2::{Span, TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use std::path::Path;
use syn::visit::Visit;

/// Collects each description `G` whose `G::BLOCK_DIM` or `G::SUGGESTED_TILES_SIZE` an expression reads.
struct Descriptions(Vec<(TokenStream, Span)>);

impl Visit<'_> for Descriptions {
    fn visit_expr_path(&mut self, expression: &syn::ExprPath) {
        let segments: Vec<_> = expression.path.segments.iter().collect();
        if let [first, .., last] = segments[..]
            && expression.qself.is_none()
            && (last.ident == "BLOCK_DIM" || last.ident == "SUGGESTED_TILES_SIZE")
            && segments[segments.len() - 2].ident.to_string().starts_with(char::is_uppercase)
        {
            let (root, path) = (expression.path.leading_colon, &segments[..segments.len() - 1]);
            self.0.push((quote!(#root #(#path)::*), first.ident.span()));
        }
    }
}

fn find_token(tokens: TokenStream, line: usize, column: usize) -> Option<Span> {
    tokens.into_iter().find_map(|token| match token {
        TokenTree::Group(group) => find_token(group.stream(), line, column),
        _ => Some(token.span()).filter(|span| (span.unwrap().line(), span.unwrap().column()) == (line, column)),
    })
}

impl Kernel {
    /// The types whose `BLOCK_DIM` the kernel's `block` names.
    pub fn descriptions_of_block(&self) -> Vec<TokenStream> {
        let mut descriptions = Descriptions(Vec::new());
        self.options.block.iter().for_each(|block| descriptions.visit_expr(block));
        descriptions.0.into_iter().map(|(path, _)| path).collect()
    }

    pub fn description_checks(&self) -> TokenStream {
        let mut descriptions = Descriptions(Vec::new());
        self.options.block.iter().for_each(|block| descriptions.visit_expr(block));
        descriptions.visit_expr(&self.options.shared);
        descriptions.0.dedup_by_key(|(path, _)| path.to_string());
        let check = |(path, span)| quote_spanned!(Span::call_site().located_at(span)=> const { ::dx::__private::check_description::<#path>() };);
        descriptions.0.into_iter().map(check).collect()
    }

    /// Repeats the GPU build's errors, since `cargo check` does not evaluate the constants in generic functions.
    pub fn errors_of_gpu_build(&self) -> TokenStream {
        let read = |name| std::fs::read_to_string(built::file(name)?).ok();
        let Some(all) = read("errors.txt") else { return TokenStream::new() };
        let own_file = self.name().span().unwrap().local_file().and_then(|file| file.canonicalize().ok());
        let place = |record: &str| {
            let [line, column, message, file] = record.splitn(4, '\t').collect::<Vec<_>>()[..] else { return None };
            let span = find_token(self.function.block.to_token_stream(), line.parse().ok()?, column.parse().ok()?)?;
            (Path::new(file).canonicalize().ok() == own_file)
                .then(|| quote_spanned!(span=> ::core::compile_error!(#message);))
        };
        let placed: TokenStream = read("placed.tsv").unwrap_or_default().lines().filter_map(place).collect();
        quote! {
            #placed

            // Evaluated only if the host's own checks find nothing, so that a failed GPU build never passes.
            fn __dx_failed<const NOW: bool>() {
                const { ::core::assert!(!NOW, "{}", #all) }
            }
            #[used]
            static __DX_FAILED: fn() = __dx_failed::<true>;
        }
    }
}
