//! The parameters that the macro recognises by their type's name: the pipelines, `Source` and `Output`.

use proc_macro2::{Group, Ident, Literal, Span, TokenStream, TokenTree};
use quote::ToTokens;
use syn::{GenericArgument, PathArguments, PathSegment, Type};

const PIPELINES: [&str; 3] = ["TilePipeline", "OpenPipeline", "GroupedPipeline"];

/// The last segment of the type's path, if that is one of `names`.
pub fn named<'t>(ty: &'t Type, names: &[&str]) -> Option<&'t PathSegment> {
    match ty {
        Type::Path(path) => path.path.segments.last().filter(|last| names.iter().any(|name| last.ident == name)),
        // `macro_rules!` wraps each type that it passes on in an invisible group.
        Type::Group(group) => named(&group.elem, names),
        _ => None,
    }
}

/// The name of the pipeline's type, if `ty` is a pipeline.
pub fn kind(ty: &Type) -> Option<Ident> {
    named(ty, &PIPELINES).map(|last| Ident::new(&last.ident.to_string(), Span::call_site()))
}

/// The `G` of a pipeline.
pub fn description(ty: &Type) -> Option<&Type> {
    let PathArguments::AngleBracketed(list) = &named(ty, &PIPELINES)?.arguments else {
        return None;
    };
    list.args.iter().find_map(|argument| if let GenericArgument::Type(ty) = argument { Some(ty) } else { None })
}

/// Whether the pipeline's producer runs the kernel's code too.
pub fn is_open(ty: &Type) -> bool {
    kind(ty).is_some_and(|kind| kind != "TilePipeline")
}

pub fn is_source_or_output(ty: &Type) -> bool {
    named(ty, &["Source", "Output"]).is_some()
}

pub fn is_source_for_each_sm(ty: &Type) -> bool {
    named(ty, &["Source"]).is_some() && find_sm(ty.to_token_stream()).is_some()
}

/// Each token, and whether it is the generic parameter `SM`. `G::SM` is a description's constant, and does not count.
fn marked(tokens: TokenStream) -> impl Iterator<Item = (TokenTree, bool)> {
    let mut is_in_path = false;
    tokens.into_iter().map(move |token| {
        let follows_colon = std::mem::replace(&mut is_in_path, token.to_string() == ":");
        let is_sm = !follows_colon && matches!(&token, TokenTree::Ident(name) if name == "SM");
        (token, is_sm)
    })
}

/// The first use of the generic `SM`.
pub fn find_sm(tokens: TokenStream) -> Option<TokenTree> {
    marked(tokens).find_map(|(token, is_sm)| match &token {
        TokenTree::Group(group) => find_sm(group.stream()),
        _ => is_sm.then_some(token),
    })
}

/// Replaces `SM` with an arbitrary architecture. The type that the host passes is the same for all of them.
pub fn with_any_sm(tokens: TokenStream) -> TokenStream {
    let replace = |(token, is_sm)| match token {
        _ if is_sm => Literal::u32_unsuffixed(90).into(),
        TokenTree::Group(group) => Group::new(group.delimiter(), with_any_sm(group.stream())).into(),
        other => other,
    };
    marked(tokens).map(replace).collect()
}

#[test]
fn a_descriptions_constant_is_not_the_generic() {
    let replaced = with_any_sm(quote::quote!(Product<SM, { G::SM + SM }>));
    assert_eq!(replaced.to_string(), quote::quote!(Product<90, { G::SM + 90 }>).to_string());
    assert!(find_sm(replaced).is_none());
}
