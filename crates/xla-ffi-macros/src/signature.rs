//! Reads a signature such as `(m,n),(n)->(m)`, which happens to be made of Rust tokens.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::{Error, Ident, LitInt, LitStr, Result, Token, token};

pub struct Signature {
    pub text: LitStr,
    pub operands: Vec<Vec<Dim>>,
    pub results: Vec<Vec<Dim>>,
}

#[derive(PartialEq)]
pub enum Dim {
    Fixed(usize),
    Named(String),
}

impl Parse for Signature {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        let text: LitStr = input.parse()?;
        let sides = |input: ParseStream<'_>| {
            let operands = side(input)?;
            input.parse::<Token![->]>()?;
            Ok((operands, side(input)?))
        };
        match text.parse_with(sides) {
            Ok((operands, results)) if !results.is_empty() => Ok(Self { text, operands, results }),
            _ => Err(Error::new_spanned(text, "expected a signature such as \"(m,n),(n)->(m)\"")),
        }
    }
}

fn side(input: ParseStream<'_>) -> Result<Vec<Vec<Dim>>> {
    let mut entries = Vec::new();
    while if entries.is_empty() { input.peek(token::Paren) } else { input.parse::<Option<Token![,]>>()?.is_some() } {
        let dims;
        syn::parenthesized!(dims in input);
        entries.push(dims.parse_terminated(Dim::parse, Token![,])?.into_iter().collect());
    }
    Ok(entries)
}

impl Parse for Dim {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        match input.parse::<Option<LitInt>>()? {
            Some(size) => size.base10_parse().map(Self::Fixed),
            None => Ok(Self::Named(Ident::parse_any(input)?.to_string())),
        }
    }
}

impl ToTokens for Dim {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        tokens.extend(match self {
            Self::Fixed(size) => quote!(__x::Dim::Fixed(#size)),
            Self::Named(name) => quote!(__x::Dim::Named(#name)),
        });
    }
}

impl ToTokens for Signature {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        let Self { text, operands, results } = self;
        tokens.extend(quote! {
            __x::Signature { text: #text, operands: &[#(&[#(#operands),*]),*], results: &[#(&[#(#results),*]),*] }
        });
    }
}
