//! The options inside `#[kafka_listener(..)]`, read into calls of `ListenerBuilder`.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote};
use syn::meta::ParseNestedMeta;
use syn::parse::Parser;
use syn::spanned::Spanned;
use syn::{Error, Result, token};

use crate::listener_options::IN_THE_ATTRIBUTE;
use crate::values::{self, Known, list};
use crate::written::Written;

const TOPICS: &str = r#"["a", "b"]"#;

/// The options that are more than a call of a setter.
const SPECIAL: &[Known] = &[
    ("topic", r#""orders""#, values::topic),
    ("topics", TOPICS, |option, value| list(option, value, values::topic, TOPICS)),
    ("pattern", r#""orders-.*""#, values::pattern),
    ("id", r#""orders""#, values::text),
    ("send_to", r#""receipts""#, values::topic),
];

const SUBSCRIPTIONS: [&str; 3] = ["topic", "topics", "pattern"];

#[derive(Default)]
pub(crate) struct Attribute {
    pub(crate) options: Written,
    /// Where `batch(..)` was written.
    pub(crate) batch: Option<Span>,
}

impl Attribute {
    pub(crate) fn parse(tokens: TokenStream) -> Result<Self> {
        let mut attribute = Self::default();
        if let Ok(topic) = syn::parse2::<syn::LitStr>(tokens.clone()) {
            return Err(Error::new(topic.span(), format!("write `topic = {:?}`", topic.value())));
        }
        syn::meta::parser(|meta| attribute.read(&meta)).parse2(tokens)?;
        if attribute.is_transactional()
            && attribute
                .options
                .argument_of("ordering")
                .is_some_and(|ordering| !ordering.ends_with("Partition"))
            && let Some(ordering) = attribute.options.span_of("ordering")
        {
            return Err(Error::new(
                ordering,
                "a `transactional` listener needs partition order; remove `ordering`",
            ));
        }

        let names = attribute.options.0.iter().map(|(name, _)| name);
        let mut subscriptions = names.filter(|name| SUBSCRIPTIONS.iter().any(|known| *name == known));
        match (subscriptions.next(), subscriptions.next()) {
            (None, _) => Err(Error::new(
                Span::call_site(),
                r#"say what to read: `topic = "orders"`, `topics = ["a", "b"]` or `pattern = "orders-.*"`"#,
            )),
            (Some(first), Some(second)) => Err(Error::new(
                second.span(),
                format!("`{first}` already says what to read; keep one of the two"),
            )),
            (Some(_), None) => Ok(attribute),
        }
    }

    fn read(&mut self, meta: &ParseNestedMeta<'_>) -> Result<()> {
        let known = SPECIAL.iter().chain(IN_THE_ATTRIBUTE);
        let (of_a_batch, others): (Vec<_>, Vec<_>) = known.partition(|(name, ..)| name.starts_with("batch_"));
        if !meta.path.is_ident("batch") {
            return self.options.read(meta, &others, Some("batch"));
        }
        if !meta.input.peek(token::Paren) {
            return Err(meta.error(
                r#"write `batch(max = 100, wait = "50ms")`; for the defaults, just take a `Batch` argument"#,
            ));
        }
        self.batch = Some(meta.path.span());
        meta.parse_nested_meta(|inner| self.options.read(&inner, &of_a_batch, None))
    }

    /// Whether the listener is transactional for certain. With a const, only `start()` can tell.
    pub(crate) fn is_transactional(&self) -> bool {
        self.options.argument_of("transactional").is_some_and(|argument| argument == "true")
    }

    /// Whether `send_to` has no topic, so that each request names one.
    pub(crate) fn replies(&self) -> bool {
        self.options.argument_of("send_to").is_some_and(|topic| topic.is_empty())
    }

    /// An expression for the `ListenerBuilder` with these options.
    pub(crate) fn builder(&self, default_id: &str) -> TokenStream {
        let (id, others): (Vec<_>, Vec<_>) = self.options.0.iter().partition(|(name, _)| name == "id");
        let id = id.first().map_or_else(|| default_id.to_token_stream(), |(_, id)| id.clone());
        let calls = others.iter().map(|(method, argument)| {
            if argument.is_empty() { quote!(.replies()) } else { quote!(.#method(#argument)) }
        });
        quote!(::kafka_listen::Listener::builder(#id) #(#calls)*)
    }
}
