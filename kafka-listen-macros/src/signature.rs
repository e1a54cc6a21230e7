//! What the handler's signature says, as far as its syntax can tell. The meaning of each type is left to traits.

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::{Error, Expr, FnArg, ItemFn, Lit, PatType, ReceiverKind, Result, Safety, Type};

/// How a method takes the `Arc<Self>` that the app holds.
#[derive(Clone, Copy)]
pub(crate) enum Receiver {
    Borrowed,
    Shared,
}

pub(crate) struct Argument {
    pub(crate) ty: Type,
    /// The name in its `#[header(..)]`.
    pub(crate) header: Option<Expr>,
}

pub(crate) struct Signature {
    pub(crate) receiver: Option<Receiver>,
    pub(crate) arguments: Vec<Argument>,
}

impl Signature {
    pub(crate) fn parse(function: &ItemFn) -> Result<Self> {
        let signature = &function.sig;
        if let Safety::Unsafe(keyword) = signature.safety {
            return Err(Error::new_spanned(
                keyword,
                "a handler cannot be `unsafe`; put an `unsafe` block inside it",
            ));
        }
        if let Some(generic) = signature.generics.params.first() {
            return Err(Error::new_spanned(
                generic,
                "a handler cannot be generic; name the types, or give `Listener::builder` one instance of the function",
            ));
        }
        let mut parsed = Self { receiver: None, arguments: Vec::new() };
        for input in &signature.inputs {
            match input {
                FnArg::Receiver(receiver) => parsed.receiver = Some(Receiver::parse(receiver)?),
                FnArg::Typed(argument) => parsed.arguments.push(Argument::parse(argument)?),
            }
        }
        match find_self_type(signature.to_token_stream()) {
            Some(self_type) if parsed.receiver.is_none() => Err(Error::new_spanned(
                self_type,
                "in an `impl` block a handler takes `&self`; add it as the first argument",
            )),
            _ => Ok(parsed),
        }
    }
}

impl Receiver {
    fn parse(receiver: &syn::Receiver) -> Result<Self> {
        match &receiver.kind {
            ReceiverKind::Reference(_, _, None) => return Ok(Self::Borrowed),
            ReceiverKind::Typed(_, ty) => match &**ty {
                Type::Reference(reference) if reference.mutability.is_none() => return Ok(Self::Borrowed),
                Type::Path(path) if !path.path.is_ident("Self") => return Ok(Self::Shared),
                _ => {}
            },
            _ => {}
        }
        Err(Error::new_spanned(
            receiver,
            "calls of a handler share one value, so write `&self` or `self: Arc<Self>`, and keep what changes behind a lock",
        ))
    }
}

impl Argument {
    fn parse(argument: &PatType) -> Result<Self> {
        let help = match &*argument.ty {
            Type::ImplTrait(_) => Some("a handler's argument cannot be `impl Trait`; name the type"),
            Type::Reference(_) => Some(
                "a handler owns its arguments; take `String`, `Bytes` or `Json<T>` for the value, and `State<T>` for a service",
            ),
            _ => None,
        };
        if let Some(help) = help {
            return Err(Error::new_spanned(&argument.ty, help));
        }
        let mut headers = argument.attrs.iter().filter(|attribute| is_header(attribute));
        let header = headers.next().map(header_name).transpose()?;
        match headers.next() {
            Some(second) => {
                Err(Error::new_spanned(second, "an argument holds one header; add an argument for this one"))
            }
            None => Ok(Self { ty: (*argument.ty).clone(), header }),
        }
    }
}

fn is_header(attribute: &syn::Attribute) -> bool {
    attribute.path().is_ident("header")
}

fn header_name(attribute: &syn::Attribute) -> Result<Expr> {
    let is_name = |name: &Expr| match name {
        Expr::Lit(literal) => matches!(literal.lit, Lit::Str(_)),
        other => !matches!(other, Expr::Assign(_)),
    };
    let name = attribute.parse_args().ok().filter(is_name);
    name.ok_or_else(|| {
        Error::new_spanned(attribute, r#"write `#[header("name")]`, with a string or a const"#)
    })
}

/// Removes `#[header]`, which the compiler does not know.
pub(crate) fn strip_headers(function: &mut ItemFn) {
    for input in &mut function.sig.inputs {
        if let FnArg::Typed(argument) = input {
            argument.attrs.retain(|attribute| !is_header(attribute));
        }
    }
}

/// As far as the function shows: an attribute cannot see what is around it.
pub(crate) fn is_in_an_impl(function: &ItemFn) -> bool {
    function.sig.receiver().is_some() || find_self_type(function.sig.to_token_stream()).is_some()
}

fn find_self_type(tokens: TokenStream) -> Option<TokenTree> {
    tokens.into_iter().find_map(|token| match &token {
        TokenTree::Group(group) => find_self_type(group.stream()),
        TokenTree::Ident(name) if name == "Self" => Some(token),
        _ => None,
    })
}
