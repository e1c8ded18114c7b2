//! The procedural macros of `xla-ffi`. Use them through that crate.

mod enumeration;
mod expand;
mod options;

use proc_macro::TokenStream;

/// Makes a function an XLA handler.
#[proc_macro_attribute]
pub fn handler(options: TokenStream, item: TokenStream) -> TokenStream {
    let mut function = syn::parse_macro_input!(item as syn::ItemFn);
    let handler = expand::handler(options.into(), &mut function).unwrap_or_else(syn::Error::into_compile_error);
    quote::quote!(#function #handler).into()
}

/// Lets a fieldless enum be an attribute, passed as the name of a variant in snake case.
#[proc_macro_derive(Enum)]
pub fn derive_enum(item: TokenStream) -> TokenStream {
    let item = syn::parse_macro_input!(item as syn::DeriveInput);
    enumeration::derive(&item).unwrap_or_else(syn::Error::into_compile_error).into()
}
