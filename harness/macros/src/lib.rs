//! The `#[selftest]` attribute. Use it through the `kernbed` crate, which documents it.

use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::meta::ParseNestedMeta;
use syn::parse::Parser;
use syn::spanned::Spanned;
use syn::{Error, Expr, Ident, ItemFn, LitInt, LitStr, Meta, Result, Token, parenthesized};

#[allow(missing_docs, reason = "documented where it is re-exported")]
#[proc_macro_attribute]
pub fn selftest(
    options: proc_macro::TokenStream,
    function: proc_macro::TokenStream,
) -> proc_macro::TokenStream {
    let function = TokenStream::from(function);
    // Keeping the function spares the user errors about its being missing.
    let keep = |error: Error| {
        [error.into_compile_error(), quote!(#[allow(dead_code)]), function.clone()].into_iter().collect()
    };
    expand(options.into(), function.clone()).unwrap_or_else(keep).into()
}

#[derive(Default)]
struct Options {
    has_group: bool,
    requires: Vec<TokenStream>,
    /// The parts of the test's note that say what it asks for.
    note: Vec<TokenStream>,
}

impl Options {
    fn parse(&mut self, option: &ParseNestedMeta) -> Result<()> {
        match &option.path.require_ident()?.to_string()[..] {
            "serial" if option.input.peek(Token![=]) => {
                let group: LitStr = option.value()?.parse()?;
                let name = group.value();
                if name.is_empty()
                    || !name.chars().all(|letter| letter.is_ascii_alphanumeric() || "_-".contains(letter))
                {
                    return Err(Error::new(
                        group.span(),
                        "a group's name is made of letters, digits, `_` and `-`",
                    ));
                }
                if std::mem::replace(&mut self.has_group, true) {
                    return Err(option.error("a test can be in one group only"));
                }
                self.note.push(quote!("\0group=", #group));
            }
            "serial" => self.note.push(quote!("\0serial")),
            "pristine" => self.note.push(quote!("\0pristine")),
            "timeout" => {
                let seconds: LitInt = option.value()?.parse()?;
                if seconds.base10_parse::<u64>()? == 0 || !seconds.suffix().is_empty() {
                    return Err(Error::new(
                        seconds.span(),
                        "the time limit is a number of seconds, from 1 up",
                    ));
                }
                let digits = seconds.base10_digits();
                self.note.push(quote!("\0timeout=", #digits));
            }
            "requires" => option.parse_nested_meta(|need| {
                self.requires.push(requirement(&need, &mut self.note)?);
                Ok(())
            })?,
            _ => return Err(option.error(
                "expected `serial`, `serial = \"group\"`, `pristine`, `timeout = SECONDS` or `requires(…)`",
            )),
        }
        Ok(())
    }
}

/// Adds to `note` what a kernel that is built for the test must have.
fn requirement(need: &ParseNestedMeta, note: &mut Vec<TokenStream>) -> Result<TokenStream> {
    let usage = "expected `config(\"…\")`, `prog_type(Type)`, `map_type(Type)`, `helper(Type, name)`, `kfunc(\"…\")`, \
                 `symbol(\"…\")`, `module(\"…\")`, `cpus(N)`, `numa(N)` or `disk(\"…\")`";
    if !need.input.peek(syn::token::Paren) {
        return Err(need.error(usage));
    }
    let inner;
    parenthesized!(inner in need.input);
    let mut value = |variant: &str, note_field: Option<&str>| {
        let (variant, value) = (format_ident!("{variant}"), inner.parse::<Expr>()?);
        note.extend(note_field.map(|field| quote!(#field, #value)));
        Result::Ok(quote!(#variant(#value)))
    };
    let libbpf = quote!(::kernbed::libbpf_rs);
    let variant = match &need.path.require_ident()?.to_string()[..] {
        "config" => value("Config", Some("\0needs_option="))?,
        "kfunc" => value("Kfunc", None)?,
        "symbol" => value("Symbol", None)?,
        "module" => value("Module", Some("\0needs_module="))?,
        "cpus" => value("Cpus", None)?,
        "numa" => value("Numa", None)?,
        "disk" => value("Disk", None)?,
        "prog_type" => inner.parse::<Ident>().map(|kind| quote!(ProgramType(#libbpf::ProgramType::#kind)))?,
        "map_type" => inner.parse::<Ident>().map(|kind| quote!(MapType(#libbpf::MapType::#kind)))?,
        "helper" => {
            let (kind, _, helper) =
                (inner.parse::<Ident>()?, inner.parse::<Token![,]>()?, inner.call(Ident::parse_any)?);
            let name = helper.to_string();
            let name = name.strip_prefix("bpf_").unwrap_or(&name);
            let id = format_ident!("BPF_FUNC_{name}", span = helper.span());
            quote!(Helper(#libbpf::ProgramType::#kind, #name, #libbpf::libbpf_sys::#id))
        }
        _ => return Err(need.error(usage)),
    };
    Ok(quote!(::kernbed::internal::Requirement::#variant))
}

/// Takes `#[ignore]` off the function, and returns its reason.
fn take_ignore(function: &mut ItemFn) -> Result<Option<TokenStream>> {
    let mut reason = None;
    for attribute in std::mem::take(&mut function.attrs) {
        match &attribute.meta {
            Meta::NameValue(pair) if pair.path.is_ident("ignore") => {
                reason = Some(quote::ToTokens::to_token_stream(&pair.value))
            }
            meta if meta.path().is_ident("ignore") => reason = Some(quote!("")),
            meta if meta.path().is_ident("should_panic") || meta.path().is_ident("test") => {
                return Err(Error::new(
                    attribute.span(),
                    "this attribute is libtest's, and does not work on a selftest",
                ));
            }
            _ => function.attrs.push(attribute),
        }
    }
    Ok(reason)
}

fn expand(arguments: TokenStream, function: TokenStream) -> Result<TokenStream> {
    let mut options = Options::default();
    syn::meta::parser(|option| options.parse(&option)).parse2(arguments)?;
    let mut function: ItemFn = syn::parse2(function)?;
    let signature = &function.sig;
    if !signature.inputs.is_empty() || !signature.generics.params.is_empty() || signature.asyncness.is_some()
    {
        return Err(Error::new(signature.span(), "a selftest is a plain function with no parameters"));
    }
    let ident = signature.ident.clone();
    let call =
        quote_spanned!(signature.output.span()=> ::kernbed::internal::TestReturn::into_result(#ident()));
    let name = ident.unraw().to_string();
    let Options { requires, mut note, .. } = options;
    if let Some(reason) = take_ignore(&mut function)? {
        note.push(quote!("\0ignored=", #reason));
    }
    Ok(quote! {
        #function
        ::kernbed::internal::embed_note!(TEST_FUNCTION, "name=", #name, "\0module=", ::core::module_path!(), #(#note),*);
        const _: () = {
            #[::kernbed::internal::linkme::distributed_slice(::kernbed::internal::TESTS)]
            #[linkme(crate = ::kernbed::internal::linkme)]
            static TEST: ::kernbed::internal::Selftest = ::kernbed::internal::Selftest::new(#name, || {
                ::kernbed::internal::Requirement::check_all(&[#(#requires),*])?;
                #call
            });
        };
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mistakes_are_named() {
        let plain = || {
            quote!(
                fn t() {}
            )
        };
        for (options, function, message) in [
            (quote!(seriall), plain(), "expected `serial`"),
            (quote!(timeout = 0), plain(), "from 1 up"),
            (quote!(timeout = 5s), plain(), "number of seconds"),
            (quote!(serial = "../x"), plain(), "a group's name"),
            (quote!(requires(config = "X")), plain(), "expected `config("),
            (
                quote!(),
                quote!(
                    fn t(x: u8) {}
                ),
                "no parameters",
            ),
            (
                quote!(),
                quote!(
                    #[should_panic]
                    fn t() {}
                ),
                "is libtest's",
            ),
        ] {
            let error = expand(options, function).unwrap_err().to_string();
            assert!(error.contains(message), "{error}");
        }
    }
}
