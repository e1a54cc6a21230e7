//! Writes the code for `#[kafka_listener]`: the function as it was, and beside it a call of `Listener::builder`.
//!
//! Each piece has the span of the user's token that it stands for, which is where the compiler then complains.

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Error, Ident, ItemFn, Result, ReturnType};

use crate::attribute::Attribute;
use crate::registry;
use crate::signature::{Argument, Receiver, Signature, strip_headers};

pub(crate) fn kafka_listener(options: TokenStream, item: TokenStream) -> TokenStream {
    let Ok(mut function) = syn::parse2::<ItemFn>(item.clone()) else {
        let help = "put `#[kafka_listener]` on a function or a method that has a body";
        let error = Error::new(Span::call_site(), help).into_compile_error();
        return quote!(#error #item);
    };
    // After a mistake the function and its companion are still declared, so that it is the only error.
    let listener = listener(options, &function).unwrap_or_else(Error::into_compile_error);
    let is_method = function.sig.receiver().is_some();
    let companion = registry::declare(&function.vis, &function.sig.ident, is_method, &listener);
    strip_headers(&mut function);
    quote!(#function #companion)
}

fn listener(options: TokenStream, function: &ItemFn) -> Result<TokenStream> {
    let attribute = Attribute::parse(options)?;
    let signature = Signature::parse(function)?;
    let is_async = function.sig.asyncness.is_some();
    if let Some(timeout) = attribute.span_of("timeout").filter(|_| !is_async) {
        return Err(Error::new(timeout, "`timeout` cannot cancel a plain `fn`; write `async fn`, or remove the timeout"));
    }

    let name = &function.sig.ident;
    let checks = check_kinds(&signature, attribute.batch);
    let builder = attribute.builder(&name.unraw().to_string());
    let needs = needs(&signature, is_async);
    let call = Ident::new("call", Span::mixed_site());
    let body = call_the_function(function, &signature, &call);
    let handler = quote_spanned!(generated(name.span())=> .call_handler(#needs, |#call| async move { #body }));
    Ok(quote!(#checks #builder #handler))
}

/// A span at the user's token that lints know to be a macro's work.
fn generated(at: Span) -> Span {
    Span::call_site().located_at(at)
}

fn needs(signature: &Signature, is_async: bool) -> TokenStream {
    let blocking = (!is_async).then(|| quote!(.blocking()));
    let receiver = signature.receiver.map(|_| quote!(.argument::<::kafka_listen::State<::std::sync::Arc<Self>>>()));
    let arguments = signature.arguments.iter().map(|Argument { ty, .. }| quote_spanned!(ty.span()=> .argument::<#ty>()));
    quote!(::kafka_listen::Needs::new() #blocking #receiver #(#arguments)*)
}

fn call_the_function(function: &ItemFn, signature: &Signature, call: &Ident) -> TokenStream {
    let locals: Vec<Ident> =
        (0..signature.arguments.len()).map(|index| format_ident!("argument{index}", span = Span::mixed_site())).collect();
    let make_arguments = signature.arguments.iter().zip(&locals).map(|(Argument { ty, header }, local)| match header {
        Some(name) => quote!(let #local = #call.header::<#ty>(#name).await?;),
        None => quote!(let #local = #call.argument::<#ty>().await?;),
    });

    let name = &function.sig.ident;
    let service = quote!(#call.state::<::std::sync::Arc<Self>>()?);
    let called = match signature.receiver {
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
    quote! {
        #(#make_arguments)*
        let #output = #called #wait;
        ::kafka_listen::HandlerOutput::into_result(#output)
    }
}

/// Compile-time checks that the arguments go together, and with `batch(..)`.
fn check_kinds(signature: &Signature, batch: Option<Span>) -> TokenStream {
    let kind = |Argument { ty, .. }: &Argument| quote!(<#ty as ::kafka_listen::FromCall>::KIND);
    let kinds: Vec<TokenStream> = signature.arguments.iter().map(kind).collect();
    let conflicts = signature.arguments.iter().enumerate().skip(1).map(|(index, argument)| {
        let (kind, earlier) = (&kinds[index], &kinds[..index]);
        quote_spanned! {generated(argument.ty.span())=>
            const {
                if let ::core::option::Option::Some(conflict) = #kind.conflict(&[#(#earlier),*]) {
                    ::core::panic!("{}", conflict)
                }
            };
        }
    });
    let takes_a_batch = batch.map(|batch| {
        quote_spanned! {generated(batch)=>
            const {
                ::core::assert!(
                    false #(|| ::core::matches!(#kinds, ::kafka_listen::ArgumentKind::Batch))*,
                    "`batch(..)` sizes a batch, but the handler takes none; give it a `Batch<V>` argument"
                )
            };
        }
    });
    quote!(#(#conflicts)* #takes_a_batch)
}
