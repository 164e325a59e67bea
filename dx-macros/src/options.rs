//! Parses the options in `#[kernel(..)]`.

use syn::parse::{Parse, ParseStream};
use syn::punctuated::Punctuated;
use syn::{
    AngleBracketedGenericArguments, Attribute, Error, Expr, GenericArgument, Ident, Result, Token, bracketed,
    parse_quote,
};

pub struct Options {
    pub sm: Vec<Expr>,
    pub block: Option<Expr>,
    pub shared: Expr,
    pub blocks_per_sm: Expr,
    pub instances: Option<Vec<Arguments>>,
}

/// One entry of `instances`.
#[derive(Clone, Default)]
pub struct Arguments {
    /// Its `#[cfg(..)]`s.
    pub conditions: Vec<Attribute>,
    /// The kernel's generic arguments, except `SM`.
    pub list: Vec<GenericArgument>,
}

impl Parse for Arguments {
    fn parse(input: ParseStream) -> Result<Self> {
        let conditions = Attribute::parse_outer(input)?;
        if let Some(other) = conditions.iter().find(|attribute| !attribute.path().is_ident("cfg")) {
            return Err(Error::new_spanned(other, "an instance takes no attribute but `#[cfg(..)]`: remove this"));
        }
        Ok(Self { conditions, list: input.parse::<AngleBracketedGenericArguments>()?.args.into_iter().collect() })
    }
}

pub fn list<T: Parse>(input: ParseStream) -> Result<Vec<T>> {
    let items;
    let brackets = bracketed!(items in input);
    let items = Punctuated::<T, Token![,]>::parse_terminated(&items)?;
    if items.is_empty() {
        return Err(Error::new(brackets.span.join(), "the list is empty: name at least one"));
    }
    Ok(items.into_iter().collect())
}

impl Parse for Options {
    fn parse(input: ParseStream) -> Result<Self> {
        let (mut sm, mut block, mut shared, mut blocks_per_sm, mut instances) = (None, None, None, None, None);
        while !input.is_empty() {
            let name: Ident = input.parse()?;
            input.parse::<Token![=]>()?;
            let is_repeated = match name.to_string().as_str() {
                "sm" if input.peek(syn::token::Bracket) => sm.replace(list(input)?).is_some(),
                "sm" => sm.replace(vec![input.parse()?]).is_some(),
                "block" => block.replace(input.parse()?).is_some(),
                "shared" => shared.replace(input.parse()?).is_some(),
                "blocks_per_sm" => blocks_per_sm.replace(input.parse()?).is_some(),
                "instances" => instances.replace(list(input)?).is_some(),
                _ => {
                    let message =
                        format!("`{name}` is not an option: use sm, block, shared, blocks_per_sm or instances");
                    return Err(Error::new(name.span(), message));
                }
            };
            if is_repeated {
                return Err(Error::new(name.span(), format!("the kernel has `{name}` twice: remove one")));
            }
            if !input.is_empty() {
                input.parse::<Token![,]>()?;
            }
        }
        Ok(Self {
            sm: sm.unwrap_or_else(|| vec![parse_quote!(75)]),
            block,
            shared: shared.unwrap_or_else(|| parse_quote!(0)),
            blocks_per_sm: blocks_per_sm.unwrap_or_else(|| parse_quote!(1)),
            instances,
        })
    }
}
