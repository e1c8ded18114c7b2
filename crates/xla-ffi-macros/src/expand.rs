//! Turns a function into a `Definition`, and its signature into trait calls.

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Error, GenericParam, Ident, ItemFn, Meta, Path, Result, ReturnType, Type, TypeParamBound, WherePredicate};

use crate::assertions;
use crate::options::Options;
use crate::param::{self, Param, optional};

/// The bounds that say which types a type parameter stands for, narrowest first.
const BOUNDS: [(&str, &str); 4] = [
    ("Float", "f32 f64"),
    ("Integer", "i8 i16 i32 i64 u8 u16 u32 u64"),
    ("Number", "i8 i16 i32 i64 u8 u16 u32 u64 f32 f64"),
    ("Element", "bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64"),
];

pub fn handler(options: TokenStream, function: &ItemFn) -> Result<TokenStream> {
    let options = Options::parse(options)?;
    if let Some(keyword) = &function.sig.asyncness {
        return Err(Error::new_spanned(keyword, "a handler cannot be async"));
    }
    let params = param::parse_all(function)?;
    let assertions = assertions::all(&options, &params)?;
    let (ident, visibility) = (&function.sig.ident, &function.vis);
    let name = options.name.as_ref().map_or_else(|| ident.unraw().to_string(), syn::LitStr::value);
    let target = match &options.target {
        Some(target) => quote!(#target),
        None => quote!(::core::concat!(::core::env!("CARGO_CRATE_NAME"), ".", #name)),
    };
    let docs = function.attrs.iter().filter_map(|attribute| match &attribute.meta {
        Meta::NameValue(doc) if doc.path.is_ident("doc") => Some(&doc.value),
        _ => None,
    });
    let platform = if options.is_cuda() { quote!(Cuda) } else { quote!(Cpu) };
    let signature = optional(options.signature.as_ref());
    let link = |path: &Option<Path>| optional(path.as_ref().map(|path| quote!(__x::Export::of::<#path>)));
    let (vjp, jvp) = (link(&options.vjp), link(&options.jvp));

    let generic = type_parameter(function, &options)?;
    let type_argument = generic.as_ref().map(|(parameter, _)| quote!(::<#parameter>));
    let output = if let ReturnType::Type(_, ty) = &function.sig.output { ty.span() } else { ident.span() };
    let callee = Callee { path: quote!(#ident #type_argument), output, params: &params };
    let fields = if options.signature.is_some() { callee.per_element() } else { callee.whole(&platform) };
    let variants = match generic {
        None => quote!(__x::Variant { dtype: ::core::option::Option::None, #fields }),
        Some((parameter, types)) => quote! {#({
            type #parameter = #types;
            __x::Variant { dtype: ::core::option::Option::Some(<#types as ::xla_ffi::Element>::DTYPE), #fields }
        }),*},
    };

    Ok(quote! {
        #[doc(hidden)]
        #[allow(non_camel_case_types)]
        #visibility enum #ident {}

        const _: () = {
            use ::xla_ffi::__private as __x;

            const __DEFINITION: &__x::Definition = &__x::Definition {
                name: #name,
                path: ::core::concat!(::core::module_path!(), "::", ::core::stringify!(#ident)),
                target: #target,
                doc: ::core::concat!(#(#docs, "\n"),*),
                platform: __x::Platform::#platform,
                signature: #signature,
                vjp: #vjp,
                jvp: #jvp,
                variants: &[#variants],
            };

            impl ::xla_ffi::Handler for #ident {
                const DEFINITION: &'static __x::Definition = __DEFINITION;
            }

            #assertions
        };
    })
}

/// The function's type parameter, if it has one, and the types that it stands for.
fn type_parameter<'f>(function: &'f ItemFn, options: &Options) -> Result<Option<(&'f Ident, Vec<Type>)>> {
    let generics = &function.sig.generics;
    let mut parameters = generics.params.iter().filter(|parameter| !matches!(parameter, GenericParam::Lifetime(_)));
    let parameter = match (parameters.next(), parameters.next(), &options.types) {
        (None, _, None) => return Ok(None),
        (None, _, Some(types)) => return Err(Error::new_spanned(&types[0], "the function has no type parameter")),
        (Some(GenericParam::Type(parameter)), None, Some(types)) => return Ok(Some((&parameter.ident, types.clone()))),
        (Some(GenericParam::Type(parameter)), None, None) => parameter,
        (Some(first), second, _) => {
            return Err(Error::new_spanned(second.unwrap_or(first), "a handler is generic over one type at most"));
        }
    };
    let predicates = generics.where_clause.iter().flat_map(|clause| &clause.predicates);
    let where_bounds = predicates.filter_map(|p| if let WherePredicate::Type(p) = p { Some(&p.bounds) } else { None });
    let names: Vec<_> = (parameter.bounds.iter().chain(where_bounds.flatten()))
        .filter_map(|bound| if let TypeParamBound::Trait(bound) = bound { bound.path.segments.last() } else { None })
        .map(|segment| segment.ident.to_string())
        .collect();
    let Some((_, types)) = BOUNDS.iter().find(|(bound, _)| names.iter().any(|name| name == bound)) else {
        let message = "bound this by `Float`, `Integer`, `Number` or `Element`, or list its types: `types(f32, f64)`";
        return Err(Error::new_spanned(&parameter.ident, message));
    };
    Ok(Some((&parameter.ident, types.split(' ').map(syn::parse_str).collect::<Result<_>>()?)))
}

/// Writes the `params` and `run` of a `Variant`.
struct Callee<'p> {
    path: TokenStream,
    output: Span,
    params: &'p [Param],
}

impl Callee<'_> {
    /// `<Type as Trait>::item` for each parameter. An error in it points at the type.
    fn each(&self, as_trait: &TokenStream, item: &str) -> Vec<TokenStream> {
        let path = |Param { ty, .. }: &Param| {
            let item = Ident::new(item, ty.span());
            quote_spanned!(ty.span()=> <#ty as #as_trait>::#item)
        };
        self.params.iter().map(path).collect()
    }

    fn records(&self, as_trait: &TokenStream) -> TokenStream {
        let records = self.params.iter().zip(self.each(as_trait, "KIND")).map(|(param, kind)| param.record(&kind));
        quote!(&[#(#records),*])
    }

    fn call(&self, arguments: &TokenStream) -> TokenStream {
        let (path, outcome) = (&self.path, Ident::new("outcome", self.output));
        quote!({ let #outcome = #path(#arguments); __x::Outcome::into_result(#outcome) })
    }

    fn whole(&self, platform: &TokenStream) -> TokenStream {
        let as_trait = quote!(__x::Parameter<'_, __x::#platform>);
        let (records, decode, indices) =
            (self.records(&as_trait), self.each(&as_trait, "decode"), 0..self.params.len());
        let call = self.call(&quote!(#(#decode(__call.at(#indices))?),*));
        quote! {
            params: #records,
            run: {
                #[inline(always)]
                fn __run(__call: &mut __x::Call<'_>) -> ::xla_ffi::Result<()> #call
                __run
            }
        }
    }

    fn per_element(&self) -> TokenStream {
        let as_trait = quote!(__x::ElementParameter<'_, '_>);
        let (records, source, take) =
            (self.records(&as_trait), self.each(&as_trait, "source"), self.each(&as_trait, "take"));
        let names: Vec<_> = (0..self.params.len()).map(|index| format_ident!("__source{index}")).collect();
        let indices = 0..names.len();
        let nested = names.iter().rev().fold(quote!(()), |rest, name| quote!((#name, #rest)));
        let call = self.call(&quote!(#(#take(#names, __cursor)),*));
        quote! {
            params: #records,
            run: |__call| {
                #(let #names = #source(__call.at(#indices))?;)*
                __call.for_each_element(#nested, |#nested, __cursor| #call)
            }
        }
    }
}
