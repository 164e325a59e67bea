//! `#[dx_python::operators]`: gives each `#[operator]` of a module a `#[pyfunction]` that converts its tensors.

use crate::options::{Arguments, list};
use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{
    Attribute, Error, FnArg, GenericArgument, Ident, Item, ItemFn, ItemMod, Meta, Pat, PathArguments, Result,
    ReturnType, Type,
};

struct Parameter {
    name: Ident,
    kind: Type,
    tensor: Option<Tensor>,
}

struct Tensor {
    view: Type,
    writes: bool,
    is_optional: bool,
}

struct Operator {
    function: syn::Signature,
    /// Its docs and `#[pyo3(..)]`, for the exported function.
    exported: Vec<Attribute>,
    conditions: Vec<Attribute>,
    parameters: Vec<Parameter>,
    instances: Vec<Arguments>,
}

pub fn expand(mut module: ItemMod) -> Result<TokenStream> {
    let is_pymodule =
        |attribute: &Attribute| attribute.path().segments.last().is_some_and(|end| end.ident == "pymodule");
    let content = module.content.as_mut().filter(|_| module.attrs.iter().any(is_pymodule));
    let Some((_, items)) = content else {
        return Err(Error::new(module.ident.span(), "write `#[dx_python::operators] #[pymodule] mod NAME { .. }`"));
    };
    let mut operators = Vec::new();
    for item in items.iter_mut() {
        if let Item::Fn(function) = item {
            operators.extend(Operator::take(function)?);
        }
    }
    let added = operators.iter().map(Operator::export).chain([register(&operators)]);
    items.extend(syn::parse2::<syn::File>(added.collect())?.items);
    Ok(module.into_token_stream())
}

fn is_python_keyword(name: &Ident) -> bool {
    const KEYWORDS: &str = "and as assert async await break class continue def del elif else except finally for from \
        global if import in is lambda nonlocal not or pass raise return try while with yield";
    KEYWORDS.split_whitespace().any(|keyword| name.unraw() == keyword)
}

fn tensor_in(kind: &Type, is_optional: bool) -> Option<Tensor> {
    match kind {
        Type::Reference(to) => Some(Tensor { view: *to.elem.clone(), writes: to.mutability.is_some(), is_optional }),
        Type::Group(group) => tensor_in(&group.elem, is_optional),
        Type::Path(path) if !is_optional => {
            let last = path.path.segments.last().filter(|last| last.ident == "Option")?;
            let PathArguments::AngleBracketed(arguments) = &last.arguments else { return None };
            let GenericArgument::Type(inner) = arguments.args.first()? else { return None };
            tensor_in(inner, true)
        }
        _ => None,
    }
}

impl Parameter {
    fn parse(input: &FnArg) -> Result<Self> {
        if let FnArg::Typed(typed) = input
            && let Pat::Ident(pattern) = &*typed.pat
        {
            return Ok(Self {
                name: pattern.ident.clone(),
                kind: *typed.ty.clone(),
                tensor: tensor_in(&typed.ty, false),
            });
        }
        Err(Error::new_spanned(input, "Python needs a name for this parameter: write `name: Type`"))
    }

    fn entry(&self) -> TokenStream {
        let name = self.name.unraw().to_string();
        let kind = match &self.tensor {
            Some(Tensor { view, writes, is_optional }) => {
                quote_spanned!(view.span()=> of::<#view>(#writes, #is_optional))
            }
            None => {
                let spelling = self.kind.to_token_stream().to_string().replace(' ', "");
                quote!(Other(#spelling))
            }
        };
        quote!(::dx_python::__private::Parameter { name: #name, kind: ::dx_python::__private::Kind::#kind })
    }

    /// The parameter's declaration in the exported function, and the Python object that is passed on to `Call::new`.
    fn received(&self) -> (TokenStream, TokenStream) {
        let (Self { name, kind, .. }, object) = (self, quote!(&::pyo3::Bound<'py, ::pyo3::PyAny>));
        match &self.tensor {
            Some(Tensor { is_optional: true, .. }) => (quote!(#name: Option<#object>), quote!(#name)),
            Some(_) => (quote!(#name: #object), quote!(Some(#name))),
            None => (quote!(#name: #kind), quote!(None)),
        }
    }

    fn passed(&self) -> TokenStream {
        let name = &self.name;
        let Some(Tensor { writes, is_optional, .. }) = self.tensor else { return quote!(#name) };
        let borrowed = if writes { quote!(#name.as_mut()) } else { quote!(#name.as_ref()) };
        if is_optional { borrowed } else { quote!(#borrowed.expect("it is required")) }
    }
}

impl Operator {
    /// Removes the attributes that are meant for this macro and for PyO3, if the function is an operator.
    fn take(function: &mut ItemFn) -> Result<Option<Self>> {
        let Some(place) = function.attrs.iter().position(|one| one.path().is_ident("operator")) else {
            return Ok(None);
        };
        let (marker, mut instances) = (function.attrs.remove(place), Vec::new());
        if !matches!(marker.meta, Meta::Path(_)) {
            marker.parse_nested_meta(|option| match option.path.is_ident("instances") {
                true => list(option.value()?).map(|listed| instances = listed),
                false => Err(option.error("an operator's only option is `instances`")),
            })?;
        }
        let signature = &function.sig;
        let refuse = |message| Err(Error::new(signature.ident.span(), message));
        let parameters = signature.inputs.iter().map(Parameter::parse).collect::<Result<Vec<_>>>()?;
        if parameters.iter().all(|parameter| parameter.tensor.is_none()) {
            return refuse("an operator needs a tensor, which gives it a device: add one, or use `#[pyfunction]`");
        } else if signature.generics.params.is_empty() != instances.is_empty() {
            return refuse("a generic operator needs `#[operator(instances = [<f32>])]`, and no other may have it");
        } else if matches!(signature.output, ReturnType::Default) {
            return refuse("an operator must return a `Result`");
        } else if let Some(parameter) = parameters.iter().find(|parameter| is_python_keyword(&parameter.name)) {
            return Err(Error::new(parameter.name.span(), "this is a keyword in Python: choose another name"));
        } else if signature.ident == "register" {
            return refuse("the module gets its own function `register`: choose another name");
        }
        if instances.is_empty() {
            instances.push(Arguments::default());
        }
        let named = |names: &[&str]| {
            let is_named = |attribute: &&Attribute| names.iter().any(|name| attribute.path().is_ident(name));
            Vec::from_iter(function.attrs.iter().filter(is_named).cloned())
        };
        let (exported, conditions) = (named(&["doc", "pyo3"]), named(&["cfg"]));
        function.attrs.retain(|attribute| !attribute.path().is_ident("pyo3"));
        Ok(Some(Self { function: signature.clone(), exported, conditions, parameters, instances }))
    }

    fn describer(&self) -> Ident {
        format_ident!("__dx_signature_of_{}", self.function.ident.unraw())
    }

    /// An array of the instances' signatures.
    fn signatures(&self) -> TokenStream {
        let describer = self.describer();
        let each = self
            .instances
            .iter()
            .map(|Arguments { conditions, list }| quote!(#(#conditions)* #describer::<#(#list),*>()));
        quote!([#(#each),*])
    }

    fn export(&self) -> TokenStream {
        let Self { function: syn::Signature { ident, generics, output, .. }, exported, conditions, parameters, .. } =
            self;
        let ReturnType::Type(_, returned) = output else { unreachable!("`take` has checked it") };
        let (bounds, arguments, clause) = generics.split_for_impl();
        let (name, describer, signatures) = (ident.unraw().to_string(), self.describer(), self.signatures());
        let (wrapper, turbofish) = (format_ident!("__dx_exported_{name}"), arguments.as_turbofish());
        let (call, run) = (Ident::new("call", Span::mixed_site()), format_ident!("__dx_run"));
        let tensors = quote_spanned!(returned.span()=> <#returned as ::dx_python::__private::Outcome>::TENSORS);

        let entries = parameters.iter().map(Parameter::entry);
        let (received, objects): (Vec<_>, Vec<_>) = parameters.iter().map(Parameter::received).unzip();
        let passed = parameters.iter().map(Parameter::passed);
        let others = parameters.iter().filter(|parameter| parameter.tensor.is_none());
        let (names, kinds): (Vec<_>, Vec<_>) = others.map(|other| (&other.name, &other.kind)).unzip();
        let views = parameters.iter().enumerate().filter_map(|(index, Parameter { name, tensor, .. })| {
            let Tensor { view, writes, .. } = tensor.as_ref()?;
            let mutable = writes.then(|| quote!(mut));
            Some(quote!(let #mutable #name = unsafe { #call.view::<#view>(#index) }?;))
        });
        let runs =
            self.instances.iter().map(|Arguments { conditions, list }| quote!(#(#conditions)* #run::<#(#list),*>));
        let result = |lifetime: TokenStream| quote!(::pyo3::PyResult<::pyo3::Bound<#lifetime, ::pyo3::PyAny>>);
        let (own_result, any_result) = (result(quote!('py)), result(quote!('_)));
        quote! {
            #(#conditions)*
            fn #describer #bounds() -> &'static ::dx_python::__private::Signature #clause {
                const { &::dx_python::__private::Signature { name: #name, parameters: &[#(#entries),*], results: #tensors } }
            }

            #(#conditions)*
            #[pyo3::pyfunction]
            #[pyo3(name = #name)]
            #(#exported)*
            #[allow(clippy::too_many_arguments)]
            fn #wrapper<'py>(#(#received),*) -> #own_result {
                fn #run #bounds(#call: ::dx_python::__private::Call<'_>, #(#names: #kinds),*) -> #any_result #clause {
                    #(#views)*
                    #call.run(move || self::#ident #turbofish(#(#passed),*))
                }
                let #call = ::dx_python::__private::Call::new(&#signatures, &[#(#objects),*])?;
                [#(#runs),*][#call.instance()](#call, #(#names),*)
            }
        }
    }
}

fn register(operators: &[Operator]) -> TokenStream {
    let signatures = operators.iter().map(|operator| {
        let (conditions, signatures) = (&operator.conditions, operator.signatures());
        quote!(#(#conditions)* { #signatures[0] })
    });
    quote! {
        /// Registers one of this module's functions as `torch.ops.PACKAGE.FUNCTION`, and returns that operator.
        ///
        /// `outputs` gets the same arguments, and returns empty tensors with the shapes and dtypes of the results.
        #[pyo3::pyfunction]
        #[pyo3(name = "register", pass_module, signature = (function, outputs = None))]
        fn __dx_register<'py>(
            module: &::pyo3::Bound<'py, ::pyo3::types::PyModule>,
            function: &::pyo3::Bound<'py, ::pyo3::PyAny>,
            outputs: Option<&::pyo3::Bound<'py, ::pyo3::PyAny>>,
        ) -> ::pyo3::PyResult<::pyo3::Bound<'py, ::pyo3::PyAny>> {
            ::dx_python::__private::register(module, &[#(#signatures),*], function, outputs)
        }
    }
}
