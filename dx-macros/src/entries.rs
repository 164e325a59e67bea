//! How a kernel is entered: from PTX on the GPU, and through a typed launcher on the host.

use crate::kernel::{Instance, Kernel, is_shared_memory};
use proc_macro2::{Ident, TokenStream};
use quote::{format_ident, quote};
use std::fs::File;
use std::io::{BufRead, BufReader};

impl Kernel {
    fn variables(&self) -> Vec<Ident> {
        (0..self.parameters.len()).map(|index| format_ident!("__dx_{index}")).collect()
    }

    fn parameter_types(&self, kernel: &TokenStream) -> Vec<TokenStream> {
        (0..self.parameters.len())
            .map(|index| quote!(<#kernel as ::dx::__private::ParameterAt<#index>>::Type))
            .collect()
    }

    /// Its `unsafe` calls stand at the start of a kernel, and get the bounds that the launch has used.
    fn call(&self, function: &TokenStream, bounds: &TokenStream) -> TokenStream {
        let (variables, pipeline) = (self.variables(), self.pipeline().map(|(index, _)| index));
        let limit = pipeline.map(|index| &variables[index]).map(|raw| quote!(.up_to(#raw.offset)));
        let mut passed = variables.iter().enumerate().map(|(index, variable)| match pipeline == Some(index) {
            true => quote!(unsafe { ::dx::TilePipeline::enter(#variable, const { #bounds.pipeline }) }),
            false => quote!(#variable),
        });
        let arguments = self.function.sig.inputs.iter().map(|argument| match is_shared_memory(argument) {
            true => quote!(unsafe { ::dx::SharedMemory::of_block(const { #bounds.shared }) #limit }),
            false => passed.next().unwrap_or_default(),
        });
        let leave = pipeline.map(|_| quote!(::dx::__private::leave_pipeline(const { #bounds.pipeline });));
        quote!({ #function(#(#arguments),*); #leave })
    }

    /// Each architecture is a build of its own. In the first the entries for the others are empty, and the rest skip
    /// them, as even an empty one costs the time to plan its products.
    pub fn gpu_entries(&self) -> TokenStream {
        let skipped = std::env::var_os("DX_SKIPPED_SYMBOLS").and_then(|file| std::fs::read_to_string(file).ok());
        let (mut entries, skipped) = (TokenStream::new(), skipped.unwrap_or_default());
        for (kernel, mut instances) in self.instances() {
            instances.retain(|instance| !skipped.lines().any(|symbol| symbol == instance.symbol));
            let (variables, types) = (self.variables(), self.parameter_types(&kernel));
            let fingerprints = fingerprints(&types);
            for Instance { symbol, bounds, function } in instances {
                let (call, bounds_symbol) = (self.call(&function, &bounds), format!("dx_bounds_{symbol}"));
                let signature = self.parameters.iter().zip(&types).enumerate().map(|(index, ((name, _), ty))| {
                    let (export, start) =
                        (format!("dx_parameter_{symbol}_{index}"), format!("{{\"name\":\"{}\",", in_json(name)));
                    quote! {
                        const _: () = {
                            use ::dx::__private::signature::{describe, described_len};

                            #[unsafe(export_name = #export)]
                            static __DX_JSON: [u8; described_len::<#ty>(#start)] = describe::<#ty, _>(#start);
                        };
                    }
                });
                entries.extend(quote! {
                    #(#signature)*

                    const _: () = {
                        const __DX_BOUNDS: ::dx::__private::Bounds = #bounds;

                        #[unsafe(export_name = #bounds_symbol)]
                        static __DX_WORDS: [u32; 8] = __DX_BOUNDS.words(#fingerprints);

                        #[unsafe(export_name = #symbol)]
                        unsafe extern "ptx-kernel" fn __dx_entry(#(#variables: #types),*) {
                            if const { __DX_BOUNDS.sm == crate::TARGET_SM } {
                                // SAFETY: the builder makes this the only block size that launches.
                                unsafe { ::dx::__private::arch::assume_block(__DX_BOUNDS.block, __DX_BOUNDS.hidden_threads()) };
                                #call
                            }
                        }
                    };
                });
            }
        }
        entries
    }

    pub fn host_entries(&self) -> TokenStream {
        let (name, visibility) = (self.name(), &self.function.vis);
        let (generics, arguments, bounds) = self.generics.split_for_impl();
        let errors = self.errors_of_gpu_build();
        let kernels = self.instances().into_iter().map(|(kernel, instances)| self.implement(&kernel, instances));
        quote! {
            ::dx::__private::on_host! {
                impl #generics #name #arguments #bounds {
                    /// Runs the best instance that `device` can run, and waits for it.
                    ///
                    /// # Errors
                    /// If the device or an argument does not suit the kernel, or the kernel faults.
                    #visibility fn launch(
                        device: &::dx::Device,
                        grid: impl ::core::convert::Into<::dx::Dim3>,
                        arguments: impl ::dx::Arguments<<Self as ::dx::Kernel>::Parameters>,
                    ) -> ::core::result::Result<(), ::dx::Error>
                    where
                        Self: ::dx::Kernel,
                    {
                        Self::on(device)?.launch(grid, arguments)
                    }

                    /// The best instance that `device` can run, to look at or to launch with options.
                    ///
                    /// # Errors
                    /// If there is none.
                    #visibility fn on(device: &::dx::Device) -> ::core::result::Result<::dx::Launcher<Self>, ::dx::Error>
                    where
                        Self: ::dx::Kernel,
                    {
                        ::dx::Launcher::new(device)
                    }
                }

                #(#kernels)*
                #errors
            }
        }
    }

    fn implement(&self, kernel: &TokenStream, instances: Vec<Instance>) -> TokenStream {
        let (variables, types, name) = (self.variables(), self.parameter_types(kernel), self.name().to_string());
        let names = self.parameters.iter().map(|(name, _)| name);
        let fingerprints = fingerprints(&types);
        let checks = instances.iter().map(|Instance { symbol, bounds, .. }| match fingerprint_in_ptx(symbol) {
            Some(found) => quote! {
                const _: () = ::dx::__private::signature::check_fingerprint(#name, &#bounds, #fingerprints, #found);
            },
            None => quote!(const _: ::dx::__private::Bounds = #bounds;),
        });
        let rows = instances.iter().map(|Instance { symbol, bounds, function }| {
            let (ptx, call) = (ptx(symbol), self.call(function, bounds));
            quote! {
                ::dx::__private::Instance { bounds: #bounds, symbol: #symbol, ptx: #ptx, run: |(#(#variables,)*)| #call }
            }
        });
        quote! {
            #(#checks)*

            // SAFETY: the PTX is built from the same function, and has the same fingerprint.
            unsafe impl ::dx::Kernel for #kernel {
                type Parameters = (#(#types,)*);
                const NAME: &'static str = #name;
                const PARAMETER_NAMES: &'static [&'static str] = &[#(#names),*];
                const INSTANCES: &'static [::dx::__private::Instance<Self::Parameters>] = &[#(#rows),*];
            }
        }
    }
}

/// PTX is ASCII, in its comments too.
fn in_json(text: &str) -> String {
    let escape = |unit: u16| match u8::try_from(unit) {
        Ok(byte @ b' '..=b'~') if !b"\"\\".contains(&byte) => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    text.encode_utf16().map(escape).collect()
}

fn fingerprints(types: &[TokenStream]) -> TokenStream {
    quote!(&[#(<#types as ::dx::__private::signature::Passed>::FINGERPRINT),*])
}

fn fingerprint_in_ptx(symbol: &str) -> Option<u32> {
    let file = File::open(format!("{}/{symbol}.ptx", std::env::var("DX_PTX_DIR").ok()?)).ok()?;
    BufReader::new(file).lines().nth(1)?.ok()?.strip_prefix("// fingerprint ")?.parse().ok()
}

/// A kernel that the builder did not see still runs on the CPU.
fn ptx(symbol: &str) -> TokenStream {
    let file = format!("/{symbol}.ptx");
    match fingerprint_in_ptx(symbol) {
        Some(_) => quote!(::core::option::Option::Some(::core::include_str!(
            ::core::concat!(::core::env!("DX_PTX_DIR"), #file)
        ))),
        None => quote!(::core::option::Option::None),
    }
}
