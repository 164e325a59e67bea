//! A kernel's `TilePipeline`, which gives its block, and is the one parameter that may name `SM`.

use proc_macro2::{Group, Literal, TokenStream, TokenTree};
use syn::{GenericArgument, PathArguments, Type};

/// The `G` of `TilePipeline<G>`.
pub fn description(ty: &Type) -> Option<&Type> {
    let Type::Path(path) = ty else { return None };
    let last = path.path.segments.last().filter(|last| last.ident == "TilePipeline")?;
    let PathArguments::AngleBracketed(list) = &last.arguments else { return None };
    list.args.iter().find_map(|argument| if let GenericArgument::Type(ty) = argument { Some(ty) } else { None })
}

/// Each token, and whether it is the generic `SM`. `G::SM` is a description's constant.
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

/// What the host passes is the same for every `SM`, so any value names its type.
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
