//! How a kernel is entered: from PTX on the GPU, and through a typed launcher on the host.

use crate::built;
use crate::kernel::{Instance, Kernel, Launchable, is_shared_memory};
use crate::pipeline;
use proc_macro2::{Ident, TokenStream};
use quote::{format_ident, quote};
use std::sync::Mutex;

/// The hash of each kernel that the GPU build has expanded so far.
static EXPANDED: Mutex<Vec<u32>> = Mutex::new(Vec::new());

impl Kernel {
    fn variables(&self) -> Vec<Ident> {
        (0..self.parameters.len()).map(|index| format_ident!("__dx_{index}")).collect()
    }

    fn parameter_types(&self, kernel: &TokenStream) -> Vec<TokenStream> {
        (0..self.parameters.len())
            .map(|index| quote!(<#kernel as ::dx::__private::ParameterAt<#index>>::Type))
            .collect()
    }

    /// The call of the user's function. Its `unsafe` calls must run first, and with the launch's bounds.
    fn call(&self, function: &TokenStream, bounds: &TokenStream) -> TokenStream {
        let (variables, pipeline) = (self.variables(), self.pipeline().map(|(index, _)| index));
        let limit = pipeline.map(|index| &variables[index]).map(|raw| quote!(.up_to(#raw.shared_offset())));
        let mut passed =
            variables.iter().zip(&self.parameters).enumerate().map(|(index, (variable, (_, ty)))| match () {
                () if pipeline == Some(index) => {
                    let kind = pipeline::kind(ty);
                    quote!(unsafe { ::dx::#kind::enter(#variable, const { ::dx::__private::Fingerprint::NEW.pipeline(#bounds.pipeline) }) })
                }
                () if self.has_own_boxes(ty) => {
                    quote!(unsafe { ::dx::Source::enter(#variable, const { ::dx::__private::Fingerprint::NEW.boxes(#bounds.boxes[#index]) }) })
                }
                () => quote!(#variable),
            });
        let arguments = self.function.sig.inputs.iter().map(|argument| match is_shared_memory(argument) {
            true => quote!(unsafe { ::dx::SharedMemory::of_block(const { #bounds.shared }) #limit }),
            false => passed.next().unwrap_or_default(),
        });
        let leave = pipeline.map(|_| quote!(::dx::__private::leave_kernel(const { #bounds.pipeline });));
        quote!({ #function(#(#arguments),*); #leave })
    }

    /// The builder's first pass gets a record of each instance. Later passes get the entries listed in `DX_ENTRIES`.
    pub fn gpu_entries(&self) -> TokenStream {
        let listed = std::env::var_os("DX_ENTRIES").and_then(|file| std::fs::read_to_string(file).ok());
        let mut expanded = EXPANDED.lock().expect("no expansion panics");
        let expansion = expanded.iter().filter(|&&hash| hash == self.hash).count() as u32;
        expanded.push(self.hash);
        let mut items = TokenStream::new();
        for Launchable { conditions, name, instances } in self.launchables() {
            for instance in &instances {
                let (symbol, types) = (self.symbol(expansion, instance), self.parameter_types(&name));
                let item = match &listed {
                    None => self.record(&symbol, instance, &types),
                    Some(listed) if listed.lines().any(|line| line == symbol) => self.entry(&symbol, instance, &types),
                    Some(_) => continue,
                };
                items.extend(quote!(#(#conditions)* const _: () = { #item };));
            }
        }
        items
    }

    /// Statics that describe an instance, which the builder reads back from the PTX.
    fn record(&self, symbol: &str, Instance { bounds, .. }: &Instance, types: &[TokenStream]) -> TokenStream {
        let [bounds_symbol, module_symbol] = ["bounds", "module"].map(|part| format!("dx_{part}_{symbol}"));
        let fingerprints = fingerprints(types);
        let signature = self.parameters.iter().zip(types).enumerate().map(|(index, ((name, _), ty))| {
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
        quote! {
            #(#signature)*

            #[unsafe(export_name = #bounds_symbol)]
            static __DX_WORDS: [u32; ::dx::__private::RECORD_WORDS] = #bounds.words(#fingerprints);

            #[unsafe(export_name = #module_symbol)]
            static __DX_MODULE: [u8; ::core::module_path!().len()] = *::core::module_path!().as_bytes().first_chunk().unwrap();
        }
    }

    fn entry(&self, symbol: &str, Instance { bounds, function, .. }: &Instance, types: &[TokenStream]) -> TokenStream {
        let (variables, call) = (self.variables(), self.call(function, &quote!(__DX_BOUNDS)));
        quote! {
            const __DX_BOUNDS: ::dx::__private::Bounds = #bounds;

            #[unsafe(export_name = #symbol)]
            unsafe extern "ptx-kernel" fn __dx_entry(#(#variables: #types),*) {
                // SAFETY: the builder writes the same bounds into the PTX, so no other block size can launch.
                unsafe { ::dx::__private::arch::assume_bounds(__DX_BOUNDS.block, __DX_BOUNDS.fork, __DX_BOUNDS.blocks_per_sm) };
                ::dx::__private::enter_kernel(__DX_BOUNDS.fork);
                #call
            }
        }
    }

    pub fn host_entries(&self) -> TokenStream {
        let (name, visibility) = (self.name(), &self.function.vis);
        let (generics, arguments, bounds) = self.generics.split_for_impl();
        let (errors, agreement) = (self.errors_of_gpu_build(), built::agreement());
        let kernels = self.launchables().into_iter().map(|launchable| self.implement(launchable));
        quote! {
            ::dx::__private::on_host! {
                impl #generics #name #arguments #bounds {
                    /// Launches the best instance of this kernel that `device` can run, and waits for it to finish.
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

                    /// Returns the best instance that `device` can run, to inspect or to launch with options.
                    ///
                    /// # Errors
                    /// If `device` can run no instance of this kernel.
                    #visibility fn on(device: &::dx::Device) -> ::core::result::Result<::dx::Launcher<Self>, ::dx::Error>
                    where
                        Self: ::dx::Kernel,
                    {
                        ::dx::Launcher::new(device)
                    }
                }

                #(#kernels)*
                #errors
                #agreement
            }
        }
    }

    fn implement(&self, Launchable { conditions, name: kernel, instances }: Launchable) -> TokenStream {
        let (variables, types, name) = (self.variables(), self.parameter_types(&kernel), self.name().to_string());
        let names = self.parameters.iter().map(|(name, _)| name);
        let fingerprints = fingerprints(&types);
        let constant = |instance: &Instance| format_ident!("__DX_BUILT_{}", instance.suffix);
        let checks = instances.iter().map(|instance @ Instance { bounds, .. }| {
            // A kernel that the builder did not see has no PTX, but still runs on the CPU.
            let candidates = (0..).map_while(|expansion| built::ptx(&self.symbol(expansion, instance)));
            let constant = constant(instance);
            quote! {
                #(#conditions)*
                const #constant: ::core::option::Option<::dx::__private::signature::Built> = ::dx::__private::signature::select(
                    #name, ::core::module_path!(), #bounds.fingerprint(#fingerprints), &[#(#candidates),*]
                );
            }
        });
        let rows = instances.iter().map(|instance @ Instance { bounds, function, .. }| {
            let (built, call) = (constant(instance), self.call(function, bounds));
            quote!(::dx::__private::Instance { bounds: #bounds, built: #built, run: |(#(#variables,)*)| #call })
        });
        quote! {
            #(#checks)*

            // SAFETY: the PTX is built from the same function, and has the same fingerprint.
            #(#conditions)*
            unsafe impl ::dx::Kernel for #kernel {
                type Parameters = (#(#types,)*);
                const NAME: &'static str = #name;
                const PARAMETER_NAMES: &'static [&'static str] = &[#(#names),*];
                const INSTANCES: &'static [::dx::__private::Instance<Self::Parameters>] = &[#(#rows),*];
            }
        }
    }
}

/// Escapes text for a JSON string. It goes into a PTX comment, which must be ASCII.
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
