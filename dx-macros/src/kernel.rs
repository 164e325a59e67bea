//! `#[kernel]`: the function, a type of the same name, and what the host and the GPU build have in common.

use crate::options::{Arguments, Options};
use crate::pipeline;
use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use std::hash::{DefaultHasher, Hash, Hasher};
use syn::spanned::Spanned;
use syn::{Attribute, Error, FnArg, GenericParam, Generics, ItemFn, Pat, Result, ReturnType, Type};

const MAX_PARAMETERS: usize = 16;

pub struct Kernel {
    pub options: Options,
    pub function: ItemFn,
    /// The function's generics, except `SM`.
    pub generics: Generics,
    /// The names and types of what the host passes: every parameter except the shared memory.
    pub parameters: Vec<(String, Type)>,
    /// A hash of the kernel's source, file and line, so it is the same in the host build and the GPU build.
    pub hash: u32,
}

/// A type that users launch, with its instance for each architecture.
pub struct Launchable {
    pub conditions: Vec<Attribute>,
    pub name: TokenStream,
    pub instances: Vec<Instance>,
}

/// One build of a kernel.
pub struct Instance {
    /// The end of its symbol: its indices in the options `instances` and `sm`.
    pub suffix: String,
    /// A constant expression for its `Bounds`.
    pub bounds: TokenStream,
    /// The function with its generic arguments.
    pub function: TokenStream,
}

fn is_sm(parameter: &GenericParam) -> bool {
    matches!(parameter, GenericParam::Const(constant) if constant.ident == "SM")
}

pub fn is_shared_memory(argument: &FnArg) -> bool {
    let FnArg::Typed(typed) = argument else { return false };
    pipeline::named(&typed.ty, &["SharedMemory"]).is_some()
}

fn check(function: &ItemFn, options: &Options, generics: &Generics) -> Result<()> {
    let (signature, name) = (&function.sig, &function.sig.ident);
    let refuse = |at: &dyn ToTokens, message: &str| Err(Error::new_spanned(at, message));
    if let ReturnType::Type(_, ty) = &signature.output {
        return refuse(ty, "a kernel returns nothing: write its results to a `GlobalMut`");
    }
    if signature.asyncness.is_some() || signature.unsafety.is_some() || signature.abi.is_some() {
        return refuse(name, "a kernel is a plain `fn`: remove `async`, `unsafe` or `extern`");
    }
    if let Some(lifetime) = generics.lifetimes().next() {
        return refuse(lifetime, "a kernel names no lifetime: leave it out, as in `Global<f32>`");
    }
    if let Some(second) = signature.inputs.iter().filter(|argument| is_shared_memory(argument)).nth(1) {
        return refuse(second, "a kernel has one `SharedMemory`: take all slices from it");
    }
    let mut pipelines = signature
        .inputs
        .iter()
        .filter(|argument| matches!(argument, FnArg::Typed(typed) if pipeline::description(&typed.ty).is_some()));
    match (&options.block, pipelines.next(), pipelines.next()) {
        (_, _, Some(second)) => {
            return refuse(second, "a kernel has one pipeline: for a sum of two products, use `TilePipeline<G, 2>`");
        }
        (Some(block), Some(_), _) => return refuse(block, "the pipeline gives the block size: remove `block`"),
        (None, None, _) => {
            let message =
                "the kernel has no block size: add `block = 128`, or `block = G::BLOCK_DIM` for a description `G`";
            return Err(Error::new(Span::call_site(), message));
        }
        _ => {}
    }
    let names_sm = |argument: &FnArg| match argument {
        FnArg::Typed(typed)
            if pipeline::description(&typed.ty).is_none() && !pipeline::is_source_for_each_sm(&typed.ty) =>
        {
            pipeline::find_sm(typed.ty.to_token_stream())
        }
        _ => None,
    };
    if let Some(sm) = signature.inputs.iter().find_map(names_sm).filter(|_| signature.generics.params.iter().any(is_sm))
    {
        let message = "only a pipeline or a `Source` may name `SM`: make the kernel generic over a description `G`, with `sm = G::SM` and `instances`";
        return refuse(&sm, message);
    }
    let count = signature.inputs.iter().filter(|argument| !is_shared_memory(argument)).count();
    if count > MAX_PARAMETERS {
        let message =
            format!("`{name}` has {count} parameters: put some in a struct, to have at most {MAX_PARAMETERS}");
        return refuse(name, &message);
    }
    let expected = generics.params.len();
    match options
        .instances
        .iter()
        .flatten()
        .map(|arguments| &arguments.list)
        .find(|arguments| arguments.len() != expected)
    {
        Some(arguments) => {
            let message = format!("an instance has {} arguments: give {expected}, and none for `SM`", arguments.len());
            refuse(&quote!(#(#arguments)*), &message)
        }
        None if expected > 0 && options.instances.is_none() => refuse(
            &signature.generics,
            "the GPU build cannot see how a generic kernel is called: add `instances = [<A, B>, <C, D>]`",
        ),
        None => Ok(()),
    }
}

impl Kernel {
    pub fn parse(options: TokenStream, function: TokenStream) -> Result<Self> {
        let mut hasher = DefaultHasher::new();
        (options.to_string(), function.to_string()).hash(&mut hasher);
        let (options, function): (Options, ItemFn) = (syn::parse2(options)?, syn::parse2(function)?);
        let place = function.sig.ident.span().unwrap();
        (place.line(), place.local_file().and_then(|file| file.canonicalize().ok())).hash(&mut hasher);

        let mut generics = function.sig.generics.clone();
        generics.params = generics.params.into_iter().filter(|parameter| !is_sm(parameter)).collect();
        check(&function, &options, &generics)?;
        let passed = function.sig.inputs.iter().filter(|argument| !is_shared_memory(argument));
        let parameters = passed.map(|argument| match argument {
            FnArg::Receiver(receiver) => Err(Error::new_spanned(receiver, "a kernel is not a method: remove `self`")),
            FnArg::Typed(typed) => match &*typed.pat {
                Pat::Ident(pattern) => Ok((pattern.ident.to_string(), (*typed.ty).clone())),
                pattern => Ok((pattern.to_token_stream().to_string(), (*typed.ty).clone())),
            },
        });
        let parameters = parameters.collect::<Result<_>>()?;
        Ok(Self { options, function, generics, parameters, hash: hasher.finish() as u32 })
    }

    /// A macro may expand to the same kernel in several modules, and `expansion` tells those copies apart.
    pub fn symbol(&self, expansion: u32, instance: &Instance) -> String {
        let name: String = self.name().to_string().chars().filter(|c| c.is_ascii_alphanumeric() || *c == '_').collect();
        format!("{name}_{:08x}_{}", self.hash.wrapping_add(expansion), instance.suffix)
    }

    pub fn name(&self) -> &Ident {
        &self.function.sig.ident
    }

    /// The index of the pipeline parameter and its description, if the kernel has one.
    pub fn pipeline(&self) -> Option<(usize, &Type)> {
        self.parameters.iter().enumerate().find_map(|(index, (_, ty))| Some((index, pipeline::description(ty)?)))
    }

    /// Whether the parameter is a `Source` whose layout depends on `SM`.
    pub fn has_own_boxes(&self, ty: &Type) -> bool {
        pipeline::is_source_for_each_sm(ty) && self.function.sig.generics.params.iter().any(is_sm)
    }

    /// An expression for when the block splits into producer and consumers. A kernel may call `Roles::run` if it has a
    /// `Source` or an `Output`, or if its `block` comes from a type that has a producer.
    fn fork(&self, block: &TokenStream) -> TokenStream {
        match self.pipeline() {
            Some((index, _)) if pipeline::is_open(&self.parameters[index].1) => quote!(::dx::__private::Fork::AtRun),
            Some(_) => quote!(::dx::__private::Fork::AtEntry),
            None => {
                let has_ends = self.parameters.iter().any(|(_, ty)| pipeline::is_source_or_output(ty));
                let named = self.descriptions_of_block();
                quote!(::dx::__private::Fork::of_roles(#has_ends #(|| <#named as ::dx::__private::Checked>::HAS_PRODUCER)*, #block))
            }
        }
    }

    /// The body of a function that returns the `Bounds`. Each check has its option's span, so errors point there.
    fn bounds(&self) -> TokenStream {
        let Options { sm, block, shared, blocks_per_sm, .. } = &self.options;
        let at = |option: &dyn Spanned| Span::call_site().located_at(option.span());
        let sm = quote_spanned!(at(&sm[0])=> const { ::dx::__private::Bounds::checked_sm(__DX_SM) });
        let (block, pipeline) = match self.pipeline() {
            Some((_, ty)) => {
                let plan = quote_spanned!(at(ty)=> const { &::dx::__private::plan_pipeline::<#ty>(__DX_SM) });
                (quote!(#plan.roles.block), quote!(::core::option::Option::Some(#plan)))
            }
            None => (
                quote_spanned!(at(block)=> const { ::dx::__private::Bounds::checked_block(::dx::__private::BlockArgument(#block).dim()) }),
                quote!(::core::option::Option::None),
            ),
        };
        let shared = quote_spanned!(at(shared)=> const { ::dx::__private::Bounds::checked_shared(#shared, __DX_SM) });
        let blocks_per_sm = quote_spanned!(at(blocks_per_sm)=> const { ::dx::__private::Bounds::checked_blocks_per_sm(#blocks_per_sm, #block, __DX_SM) });
        let (descriptions, fork) = (self.description_checks(), self.fork(&block));
        let boxes = self.parameters.iter().map(|(_, ty)| match self.has_own_boxes(ty) {
            true => quote!(<#ty as ::dx::__private::SameForEverySm>::BOXES),
            false => quote!(::core::option::Option::None),
        });
        quote! {
            #descriptions
            ::dx::__private::Bounds {
                sm: #sm, block: #block, shared: #shared, blocks_per_sm: #blocks_per_sm, pipeline: #pipeline, fork: #fork,
                boxes: const { &[#(#boxes),*] },
            }
        }
    }

    pub fn launchables(&self) -> Vec<Launchable> {
        let name = self.name();
        let lists = self.options.instances.clone().unwrap_or_else(|| vec![Arguments::default()]);
        let of_type = |(index, Arguments { conditions, list: arguments }): (usize, &Arguments)| {
            let instances = (0..self.options.sm.len()).map(|sm_index| {
                let sm = quote!(__dx_sm::<#(#arguments),*>()[#sm_index]);
                let mut all: Vec<_> = arguments.iter().map(ToTokens::to_token_stream).collect();
                if let Some(position) = self.function.sig.generics.params.iter().position(is_sm) {
                    all.insert(position, quote!({ #sm }));
                }
                Instance {
                    suffix: format!("{index}_{sm_index}"),
                    bounds: quote!(__dx_bounds::<{ #sm }, #(#all),*>()),
                    function: quote!(#name::<#(#all),*>),
                }
            });
            Launchable {
                conditions: conditions.clone(),
                name: quote!(#name<#(#arguments),*>),
                instances: instances.collect(),
            }
        };
        lists.iter().enumerate().map(of_type).collect()
    }

    pub fn expand(&self) -> TokenStream {
        let Self { function, options: Options { sm, .. }, .. } = self;
        let (name, visibility, sm_count) = (self.name(), &function.vis, sm.len());
        let docs = function.attrs.iter().filter(|attribute| attribute.path().is_ident("doc"));
        let (generics, arguments, bounds) = self.generics.split_for_impl();
        let all_generics = &function.sig.generics.params;
        let types = self.generics.type_params().map(|parameter| &parameter.ident);
        let parameters = self.parameters.iter().enumerate().map(|(index, (_, ty))| {
            let named = |ty: TokenStream| quote_spanned!(ty.span()=> <fn(&'static ()) -> #ty as ::dx::__private::Returns>::Output);
            let passed = if pipeline::description(ty).is_some() || self.has_own_boxes(ty) {
                let any = named(pipeline::with_any_sm(ty.to_token_stream()));
                quote!(<#any as ::dx::__private::SameForEverySm>::Raw)
            } else {
                named(ty.to_token_stream())
            };
            quote_spanned! {ty.span()=>
                impl #generics ::dx::__private::ParameterAt<#index> for #name #arguments #bounds {
                    type Type = #passed;
                }
            }
        });
        let checked_bounds = self.bounds();
        // The builder gives the crate that it makes of the kernels this name.
        let is_gpu_build = std::env::var("CARGO_CRATE_NAME").is_ok_and(|name| name == "dx_kernels");
        let entries = if is_gpu_build { self.gpu_entries() } else { self.host_entries() };
        quote! {
            #[inline(always)]
            #[allow(clippy::too_many_arguments)]
            #function

            #(#docs)*
            #[allow(non_camel_case_types, dead_code)]
            #visibility struct #name #generics #bounds {
                marker: ::core::marker::PhantomData<fn(#(#types),*)>,
            }

            #[allow(clippy::extra_unused_type_parameters, dead_code)]
            const _: () = {
                #(#parameters)*

                const fn __dx_sm #generics () -> [u32; #sm_count] #bounds {
                    [#(#sm),*]
                }

                const fn __dx_bounds<const __DX_SM: u32, #all_generics>() -> ::dx::__private::Bounds #bounds {
                    #checked_bounds
                }
                #entries
            };
        }
    }
}
