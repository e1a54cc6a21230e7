//! Writes the code for `#[kafka_listener]`: the function as it was, and beside it a call of `Listener::builder`.
//!
//! Each piece has the span of the user's token that it stands for, which is where the compiler then complains.

use proc_macro2::{Group, Span, TokenStream, TokenTree};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Error, Ident, ItemFn, Result, ReturnType, Type};

use crate::attribute::Attribute;
use crate::registry;
use crate::signature::{Argument, Receiver, Signature, is_in_an_impl, strip_headers};

pub(crate) fn kafka_listener(options: TokenStream, item: TokenStream) -> TokenStream {
    let Ok(mut function) = syn::parse2::<ItemFn>(item.clone()) else {
        let help = "put `#[kafka_listener]` on a function or a method that has a body";
        let error = Error::new(Span::call_site(), help).into_compile_error();
        return quote!(#error #item);
    };
    // After a mistake the function and its companion are still declared, so that it is the only error.
    let listener = listener(options, &function).unwrap_or_else(Error::into_compile_error);
    let companion =
        registry::declare(&function.vis, &function.sig.ident, is_in_an_impl(&function), &listener);
    strip_headers(&mut function);
    quote!(#function #companion)
}

fn listener(options: TokenStream, function: &ItemFn) -> Result<TokenStream> {
    let attribute = Attribute::parse(options)?;
    let Signature { receiver, arguments } = Signature::parse(function)?;
    let is_async = function.sig.asyncness.is_some();
    if let Some(timeout) = attribute.options.span_of("timeout").filter(|_| !is_async) {
        return Err(Error::new(
            timeout,
            "`timeout` cannot cancel a plain `fn`; write `async fn`, or remove the timeout",
        ));
    }
    let name = &function.sig.ident;
    let makers: Vec<Maker> = arguments.iter().map(Maker::new).collect();

    // `cargo check` evaluates only a const item, but that could not name the generics of an `impl` block.
    let checks = kind_checks(&makers, &attribute).into_iter().map(|check| match receiver {
        None => quote!(const _: () = #check;),
        Some(_) => quote!(const { #check };),
    });
    let builder = attribute.builder(&name.unraw().to_string());
    let blocking = (!is_async).then(|| quote!(.blocking()));
    let service = receiver.map(|_| quote!(.argument::<::kafka_listen::State<::std::sync::Arc<Self>>>()));
    let own_needs = quote!(::kafka_listen::Needs::new() #blocking #service);
    let needs = makers.iter().fold(own_needs, |needs, maker| maker.call("add_needs", needs));
    let ending = ending(function, receiver, &makers, &needs, attribute.options.span_of("send_to").is_some());
    Ok(quote!(#(#checks)* #builder #ending))
}

/// The builder's last call, with a closure that makes the arguments from a `Call` and calls the function.
fn ending(
    function: &ItemFn,
    receiver: Option<Receiver>,
    makers: &[Maker],
    needs: &TokenStream,
    publishes: bool,
) -> TokenStream {
    let call = Ident::new("call", Span::mixed_site());
    let locals: Vec<Ident> =
        (0..makers.len()).map(|index| format_ident!("argument{index}", span = Span::mixed_site())).collect();
    let arguments = makers.iter().map(|maker| {
        let making = maker.call("make", quote!(&#call));
        quote_spanned!(maker.span=> #making.await?)
    });

    let name = &function.sig.ident;
    let service = quote!(#call.state::<::std::sync::Arc<Self>>()?);
    let called = match receiver {
        None => quote!(#name(#(#locals),*)),
        Some(Receiver::Borrowed) => quote!(Self::#name(#service, #(#locals),*)),
        Some(Receiver::Shared) => quote!(Self::#name(::std::sync::Arc::clone(#service), #(#locals),*)),
    };
    let wait = function.sig.asyncness.map(|_| quote!(.await));
    let returned = match &function.sig.output {
        ReturnType::Type(_, ty) => ty.span(),
        ReturnType::Default => name.span(),
    };
    let output = Ident::new("output", Span::mixed_site().located_at(returned));
    // With `send_to` it is `call_handler` that asks for the right return type.
    let (place, result) = if publishes {
        (returned, quote!(::core::result::Result::Ok(#output)))
    } else {
        (name.span(), quote!(::kafka_listen::HandlerOutput::into_result(#output)))
    };
    quote_spanned! {Span::call_site().located_at(place)=>
        .call_handler(#needs, |#call| async move {
            #(let #locals = #arguments;)*
            let #output = #called #wait;
            #result
        })
    }
}

/// Const expressions that panic if the arguments do not go together, or with the options.
fn kind_checks(makers: &[Maker], attribute: &Attribute) -> Vec<TokenStream> {
    let kinds: Vec<TokenStream> = makers.iter().map(|maker| maker.call("kind", TokenStream::new())).collect();
    let mut checks = Vec::new();
    let mut check = |place: Span, function: &str, arguments: TokenStream| {
        let function = Ident::new(function, place);
        checks.push(quote_spanned!(place=> ::kafka_listen::__private::#function(#arguments)));
    };
    for (index, (maker, kind)) in makers.iter().zip(&kinds).enumerate() {
        if let earlier @ [_, ..] = &kinds[..index] {
            check(maker.span, "check_beside", quote!(#kind, &[#(#earlier),*]));
        }
        if attribute.is_transactional() {
            check(maker.span, "check_transactional", kind.clone());
        }
        if attribute.replies() {
            check(maker.span, "check_replies", kind.clone());
        }
    }
    if let Some(batch) = attribute.batch {
        check(batch, "check_for_a_batch", quote!(&[#(#kinds),*]));
    }
    checks
}

/// An expression for what makes one argument: the library's `Argument` or `Header`.
///
/// All code about the argument has the span of one token. The compiler then reports a wrong type once, not for each use.
struct Maker {
    tokens: TokenStream,
    span: Span,
}

impl Maker {
    fn new(Argument { ty, header }: &Argument) -> Self {
        let span = match ty {
            Type::Path(ty) => ty.path.segments.last().map_or_else(|| ty.span(), |name| name.ident.span()),
            other => other.span(),
        };
        let ty = located_at(ty.to_token_stream(), span);
        let tokens = match header {
            Some(name) => quote_spanned!(span=> ::kafka_listen::__private::header::<#ty>(#name)),
            None => quote_spanned!(span=> ::kafka_listen::__private::argument::<#ty>()),
        };
        Self { tokens, span }
    }

    /// Calls one of its methods.
    fn call(&self, method: &str, argument: TokenStream) -> TokenStream {
        let (method, maker) = (Ident::new(method, self.span), &self.tokens);
        quote_spanned!(self.span=> #maker.#method(#argument))
    }
}

/// Moves every token to one place. Names resolve as they did.
fn located_at(tokens: TokenStream, place: Span) -> TokenStream {
    let moved = tokens.into_iter().map(|mut token| {
        let span = token.span().located_at(place);
        if let TokenTree::Group(group) = &token {
            token = Group::new(group.delimiter(), located_at(group.stream(), place)).into();
        }
        token.set_span(span);
        token
    });
    moved.collect()
}
