//! How `listeners![]` finds what `#[kafka_listener]` made.
//!
//! Beside a function, the attribute declares a type of the same name, so that `use` imports both.
//! An `impl` block cannot hold a type, so beside a method it declares a second method.

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::{ExprPath, Ident, Token, Visibility};

/// The items to put beside the handler `name`. `listener` is an expression that makes its `Listener`.
pub(crate) fn declare(
    visibility: &Visibility,
    name: &Ident,
    is_method: bool,
    listener: &TokenStream,
) -> TokenStream {
    if is_method {
        let companion = companion_method(name);
        quote! {
            #[doc(hidden)]
            #visibility fn #companion() -> ::kafka_listen::Listener {
                #listener
            }
        }
    } else {
        quote! {
            #[doc(hidden)]
            #[allow(non_camel_case_types)]
            #visibility enum #name {}

            impl ::kafka_listen::__private::Annotated for #name {
                fn listener() -> ::kafka_listen::Listener {
                    #listener
                }
            }
        }
    }
}

fn companion_method(name: &Ident) -> Ident {
    format_ident!("__kafka_listener_{}", name.unraw(), span = name.span())
}

/// The path of a handler in `listeners![]`.
pub(crate) struct Registered(ExprPath);

impl Parse for Registered {
    fn parse(input: ParseStream<'_>) -> syn::Result<Self> {
        const HELP: &str = "write just the handler's path, as in `listeners![on_order, Service::on_invoice]`; \
                            to add a filter or a hook, write `listener!(on_order).filter(…)`";
        let path = input.parse().map_err(|error| syn::Error::new(error.span(), HELP))?;
        if input.is_empty() || input.peek(Token![,]) { Ok(Self(path)) } else { Err(input.error(HELP)) }
    }
}

impl Registered {
    /// An expression that makes the `Listener`.
    pub(crate) fn listener(self) -> TokenStream {
        let mut path = self.0;
        // Macros cannot resolve paths, so Rust's naming convention has to tell a type from a module.
        let owner = path.path.segments.iter().rev().nth(1).map(|owner| owner.ident.unraw().to_string());
        let is_method =
            path.qself.is_some() || owner.is_some_and(|owner| owner.starts_with(char::is_uppercase));
        let name = &mut path.path.segments.last_mut().expect("a path has a segment").ident;
        let span = Span::call_site().located_at(name.span());
        // Each form has a stand-in for the missing companion, which fails with our message in place of the compiler's.
        if is_method {
            let companion = companion_method(name);
            *name = companion.clone();
            quote_spanned! {span=> {
                #[allow(dead_code)]
                trait __StandIn {
                    fn #companion() -> ::kafka_listen::__private::NotAnnotated {
                        ::kafka_listen::__private::NotAnnotated
                    }
                }
                impl<T> __StandIn for T {}
                ::kafka_listen::__private::listener_of(#path())
            }}
        } else {
            quote_spanned! {span=> {
                #[allow(unused_imports)]
                use ::kafka_listen::__private::NotAnnotated as __Handler;
                {
                    use #path as __Handler;
                    <__Handler as ::kafka_listen::__private::Annotated>::listener()
                }
            }}
        }
    }
}
