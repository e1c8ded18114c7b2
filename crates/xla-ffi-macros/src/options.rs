//! The options in `#[handler(...)]`.

use proc_macro2::TokenStream;
use syn::parse::Parser;
use syn::{Error, LitStr, Result};

#[derive(Default)]
pub struct Options {
    pub name: Option<LitStr>,
    pub target: Option<LitStr>,
    pub cuda: bool,
}

impl Options {
    pub fn parse(tokens: TokenStream) -> Result<Self> {
        let mut options = Self::default();
        let parser = syn::meta::parser(|meta| {
            match meta.path.require_ident()?.to_string().as_str() {
                "name" => options.name = Some(meta.value()?.parse()?),
                "target" => options.target = Some(meta.value()?.parse()?),
                "platform" => {
                    let platform: LitStr = meta.value()?.parse()?;
                    options.cuda = match platform.value().as_str() {
                        "cpu" => false,
                        "cuda" => true,
                        _ => return Err(Error::new_spanned(platform, "expected \"cpu\" or \"cuda\"")),
                    };
                }
                _ => return Err(meta.error("expected `name`, `target` or `platform`")),
            }
            Ok(())
        });
        parser.parse2(tokens)?;
        Ok(options)
    }
}
