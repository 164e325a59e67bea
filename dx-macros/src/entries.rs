//! How a kernel is entered: from PTX on the GPU, and through a typed launcher on the host.

use crate::kernel::{Instance, Kernel, is_shared_memory};
use proc_macro2::{Ident, TokenStream};
use quote::{format_ident, quote};
use std::path::Path;

impl Kernel {
    fn variables(&self) -> Vec<Ident> {
        (0..self.parameters.len()).map(|index| format_ident!("__dx_{index}")).collect()
    }

    fn parameter_types(&self, kernel: &TokenStream) -> Vec<TokenStream> {
        (0..self.parameters.len())
            .map(|index| quote!(<#kernel as ::dx::__private::ParameterAt<#index>>::Type))
            .collect()
    }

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

    /// Each architecture is a build of its own, in which the entries for the others are empty.
    pub fn gpu_entries(&self) -> TokenStream {
        let mut entries = TokenStream::new();
        for (kernel, instances) in self.instances() {
            let (variables, types) = (self.variables(), self.parameter_types(&kernel));
            for Instance { symbol, bounds, function } in instances {
                let (call, bounds_symbol) = (self.call(&function, &bounds), format!("dx_bounds_{symbol}"));
                entries.extend(quote! {
                    const _: () = {
                        const __DX_BOUNDS: ::dx::__private::Bounds = #bounds;

                        #[unsafe(export_name = #bounds_symbol)]
                        static __DX_WORDS: [u32; 7] = __DX_BOUNDS.words();

                        #[unsafe(export_name = #symbol)]
                        unsafe extern "ptx-kernel" fn __dx_entry(#(#variables: #types),*) {
                            if const { __DX_BOUNDS.sm == crate::TARGET_SM } {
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
        let checks =
            instances.iter().map(|Instance { bounds, .. }| quote!(const _: ::dx::__private::Bounds = #bounds;));
        let rows = instances.iter().map(|Instance { symbol, bounds, function }| {
            let (ptx, call) = (ptx(symbol), self.call(function, bounds));
            quote! {
                ::dx::__private::Instance { bounds: #bounds, symbol: #symbol, ptx: #ptx, run: |(#(#variables,)*)| #call }
            }
        });
        quote! {
            #(#checks)*

            // SAFETY: the PTX is built from the same function.
            unsafe impl ::dx::Kernel for #kernel {
                type Parameters = (#(#types,)*);
                const NAME: &'static str = #name;
                const PARAMETER_NAMES: &'static [&'static str] = &[#(#names),*];
                const INSTANCES: &'static [::dx::__private::Instance<Self::Parameters>] = &[#(#rows),*];
            }
        }
    }
}

/// A kernel that the builder did not see still runs on the CPU.
fn ptx(symbol: &str) -> TokenStream {
    let file = format!("/{symbol}.ptx");
    match std::env::var("DX_PTX_DIR") {
        Ok(folder) if Path::new(&(folder.clone() + &file)).exists() => {
            quote!(::core::option::Option::Some(::core::include_str!(
                ::core::concat!(::core::env!("DX_PTX_DIR"), #file)
            )))
        }
        _ => quote!(::core::option::Option::None),
    }
}
