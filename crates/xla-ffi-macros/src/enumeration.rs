//! `#[derive(Enum)]`.

use proc_macro2::TokenStream;
use quote::quote;
use syn::ext::IdentExt;
use syn::{Data, DeriveInput, Error, Ident, Result};

pub fn derive(item: &DeriveInput) -> Result<TokenStream> {
    let Data::Enum(data) = &item.data else {
        return Err(Error::new_spanned(&item.ident, "only an enum can derive `Enum`"));
    };
    if let Some(variant) = data.variants.iter().find(|variant| !variant.fields.is_empty()) {
        return Err(Error::new_spanned(&variant.fields, "the variants of an attribute cannot have fields"));
    }
    let name = &item.ident;
    let variants: Vec<_> = data.variants.iter().map(|variant| &variant.ident).collect();
    let choices: Vec<_> = variants.iter().copied().map(snake_case).collect();
    Ok(quote! {
        impl<'a> ::xla_ffi::Attribute<'a> for #name {
            const TYPE: ::xla_ffi::__private::AttributeType =
                ::xla_ffi::__private::AttributeType::Enum { choices: &[#(#choices),*] };

            fn from_value(value: ::xla_ffi::__private::Value<'a>) -> ::core::option::Option<Self> {
                match <&str as ::xla_ffi::Attribute>::from_value(value)? {
                    #(#choices => ::core::option::Option::Some(Self::#variants {}),)*
                    _ => ::core::option::Option::None,
                }
            }
        }
    })
}

/// `NearestEven` is `nearest_even`, and `LU` is `lu`.
fn snake_case(variant: &Ident) -> String {
    let mut name = String::new();
    let mut after_lowercase = false;
    for letter in variant.unraw().to_string().chars() {
        if letter.is_uppercase() && after_lowercase {
            name.push('_');
        }
        after_lowercase = letter.is_lowercase() || letter.is_numeric();
        name.extend(letter.to_lowercase());
    }
    name
}
