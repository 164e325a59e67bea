//! `#[derive(Parameter)]`.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::{Data, DeriveInput, Error, Result, parse_quote};

pub fn derive(mut input: DeriveInput) -> Result<TokenStream> {
    let name = &input.ident;
    let Data::Struct(data) = &input.data else {
        return Err(Error::new(name.span(), format!("`{name}` is not a struct: only structs can be parameters")));
    };
    let lists = input.attrs.iter().filter(|attribute| attribute.path().is_ident("repr"));
    let mut words =
        lists.filter_map(|attribute| attribute.meta.require_list().ok()).flat_map(|list| list.tokens.clone());
    if !words.any(|word| matches!(word.to_string().as_str(), "C" | "transparent")) {
        let message = format!("`{name}` may be laid out differently on the host and the GPU: add `#[repr(C)]`");
        return Err(Error::new(name.span(), message));
    }
    let bounds = &mut input.generics.make_where_clause().predicates;
    for syn::Field { ty, .. } in &data.fields {
        bounds.push(parse_quote!(#ty: ::dx::Parameter));
    }
    let parts = data.fields.members().zip(&data.fields).map(|(member, syn::Field { ty, .. })| {
        quote!(.text(::core::stringify!(#member)).numbers(&[::core::mem::offset_of!(Self, #member), <#ty as ::dx::Parameter>::PARTS]))
    });
    let (generics, arguments, bounds) = input.generics.split_for_impl();
    // rustc crashes on a kernel parameter that is aligned to more than 16 bytes.
    let message = format!(
        "`{name}` is aligned to more than 16 bytes, which is the limit for a kernel's parameter: lower its `align`"
    );
    let aligned = quote_spanned!(name.span()=> ::core::assert!(::core::mem::align_of::<Self>() <= 16, #message););
    Ok(quote! {
        // SAFETY: every field is a `Parameter`, and the `repr` gives the host and the GPU the same layout.
        unsafe impl #generics ::dx::Parameter for #name #arguments #bounds {
            const PARTS: usize = {
                #aligned
                ::dx::__private::Fingerprint::NEW #(#parts)*.0 as usize
            };
        }
    })
}
