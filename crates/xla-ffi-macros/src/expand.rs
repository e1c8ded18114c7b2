//! Turns a signature into trait calls.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Error, FnArg, ItemFn, Pat, Result};

use crate::options::Options;

pub fn handler(options: TokenStream, function: &mut ItemFn) -> Result<TokenStream> {
    let options = Options::parse(options)?;
    let (ident, visibility) = (&function.sig.ident, &function.vis);
    let name = options.name.map_or_else(|| ident.unraw().to_string(), |name| name.value());
    let target = options.target.map_or_else(|| quote!(concat!(env!("CARGO_CRATE_NAME"), ".", #name)), |t| quote!(#t));
    let on = if options.cuda { quote!(Cuda) } else { quote!(Cpu) };
    let (mut params, mut arguments) = (Vec::new(), Vec::new());
    for input in &function.sig.inputs {
        let FnArg::Typed(input) = input else { return Err(Error::new_spanned(input, "a handler is a free function")) };
        let Pat::Ident(pattern) = &*input.pat else { return Err(Error::new_spanned(&input.pat, "expected a name")) };
        let (name, ty) = (pattern.ident.unraw().to_string().trim_start_matches('_').to_owned(), &input.ty);
        params.push(quote_spanned!(ty.span()=> __x::Param::new(#name, <#ty as __x::Parameter<'_, __x::#on>>::KIND)));
        arguments.push(quote!(__call.next::<#ty, __x::#on>()?));
    }
    Ok(quote! {
        #[doc(hidden)]
        #[allow(non_camel_case_types)]
        #visibility enum #ident {}

        const _: () = {
            use ::xla_ffi::__private as __x;

            impl ::xla_ffi::Handler for #ident {
                const DEFINITION: &'static __x::Definition = &__x::Definition {
                    name: #name,
                    target: #target,
                    doc: "",
                    platform: __x::Platform::#on,
                    variants: &[__x::Variant {
                        params: &[#(#params),*],
                        run: |__call| __x::Outcome::into_result(#ident(#(#arguments),*)),
                    }],
                };
            }
        };
    })
}
