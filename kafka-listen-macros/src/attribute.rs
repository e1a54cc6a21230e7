//! The options inside `#[kafka_listener(..)]`, read into calls of `ListenerBuilder`.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote};
use syn::meta::ParseNestedMeta;
use syn::parse::Parser;
use syn::spanned::Spanned;
use syn::{Error, Ident, Result, Token, token};

use crate::values::{self, Reader, choice, closest, count, duration, list};

/// An option's name, an example of its value, and how that is read.
pub(crate) type Known = (&'static str, &'static str, Reader);

const TOPICS: &str = r#"["a", "b"]"#;
const PARTITIONS: &str = "[0, 2]";
const DELAYS: &str = r#"["10s", "5m"]"#;

/// All but `id` have a builder method of the same name.
const OPTIONS: &[Known] = &[
    ("topic", r#""orders""#, values::topic),
    ("topics", TOPICS, |option, value| list(option, value, values::topic, TOPICS)),
    ("pattern", r#""orders-.*""#, values::pattern),
    ("group", r#""billing""#, values::text),
    ("id", r#""orders""#, values::text),
    ("auto_start", "false", values::flag),
    ("partitions", PARTITIONS, |option, value| list(option, value, values::partition, PARTITIONS)),
    ("from", "latest", |option, value| choice(option, value, "StartFrom", &["earliest", "latest"])),
    ("ordering", "key", |option, value| choice(option, value, "Ordering", &["partition", "key", "none"])),
    ("concurrency", "8", count),
    ("consumers", "2", count),
    ("timeout", r#""30s""#, duration),
    ("attempts", "3", count),
    ("backoff", r#""1s""#, duration),
    ("max_backoff", r#""1m""#, duration),
    ("retry_topics", DELAYS, |option, value| list(option, value, duration, DELAYS)),
    ("on_failure", "skip", |option, value| {
        choice(option, value, "OnFailure", &["dead_letter", "retry_forever", "stop", "skip"])
    }),
    ("dead_letter", r#""orders-failed""#, values::topic),
    ("send_to", r#""receipts""#, values::topic),
    ("transactional", "true", values::flag),
];

/// The options inside `batch(..)`. Their builder methods start with `batch_`.
const BATCH_OPTIONS: &[Known] = &[("max", "100", count), ("wait", r#""50ms""#, duration)];

/// Spring's names for our options, where a likeness of spelling would not find them.
const SPRING_NAMES: &[(&str, &str)] = &[("topicPattern", "pattern"), ("topicPartitions", "partitions")];

const SUBSCRIPTIONS: [&str; 3] = ["topic", "topics", "pattern"];

#[derive(Default)]
pub(crate) struct Attribute {
    /// Each option as its builder method, spanned where it was written, and the argument for that.
    options: Vec<(Ident, TokenStream)>,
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
            && attribute.argument_of("ordering").is_some_and(|ordering| !ordering.ends_with("Partition"))
            && let Some(ordering) = attribute.span_of("ordering")
        {
            return Err(Error::new(
                ordering,
                "a `transactional` listener needs partition order; remove `ordering`",
            ));
        }

        let mut subscriptions = attribute
            .options
            .iter()
            .map(|(name, _)| name)
            .filter(|name| SUBSCRIPTIONS.iter().any(|known| *name == known));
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
        if !meta.path.is_ident("batch") {
            return self.read_option(meta, OPTIONS, "");
        }
        if !meta.input.peek(token::Paren) {
            return Err(meta.error(
                r#"write `batch(max = 100, wait = "50ms")`; for the defaults, just take a `Batch` argument"#,
            ));
        }
        self.batch = Some(meta.path.span());
        meta.parse_nested_meta(|inner| self.read_option(&inner, BATCH_OPTIONS, "batch_"))
    }

    fn read_option(
        &mut self,
        meta: &ParseNestedMeta<'_>,
        known: &[Known],
        method_prefix: &str,
    ) -> Result<()> {
        let written = meta.path.to_token_stream().to_string();
        let Some((name, example, read)) = known.iter().find(|(name, ..)| *name == written) else {
            return Err(meta.error(unknown_option(
                &written,
                known,
                method_prefix.is_empty().then_some("batch"),
            )));
        };
        let method = format_ident!("{method_prefix}{name}", span = meta.path.span());
        if self.span_of(&method.to_string()).is_some() {
            return Err(meta.error(format!("`{name}` is given twice; remove one")));
        }
        let stands_alone = meta.input.is_empty() || meta.input.peek(Token![,]);
        let argument = match *name {
            _ if meta.input.peek(Token![=]) => read(name, &meta.value()?.parse()?)?,
            "transactional" if stands_alone => quote!(true),
            "send_to" if stands_alone => TokenStream::new(),
            _ => return Err(meta.error(format!("write `{name} = {example}`"))),
        };
        self.options.push((method, argument));
        Ok(())
    }

    fn argument_of(&self, option: &str) -> Option<String> {
        self.options.iter().find(|(name, _)| name == option).map(|(_, argument)| argument.to_string())
    }

    /// Whether the listener is transactional for certain. With a const, only `start()` can tell.
    pub(crate) fn is_transactional(&self) -> bool {
        self.argument_of("transactional").is_some_and(|argument| argument == "true")
    }

    /// Whether `send_to` has no topic, so that each request names one.
    pub(crate) fn replies(&self) -> bool {
        self.argument_of("send_to").is_some_and(|topic| topic.is_empty())
    }

    /// Where an option was written, if it was.
    pub(crate) fn span_of(&self, option: &str) -> Option<Span> {
        self.options.iter().find(|(name, _)| name == option).map(|(name, _)| name.span())
    }

    /// An expression for the `ListenerBuilder` with these options.
    pub(crate) fn builder(&self, default_id: &str) -> TokenStream {
        let (id, others): (Vec<_>, Vec<_>) = self.options.iter().partition(|(name, _)| name == "id");
        let id = id.first().map_or_else(|| default_id.to_token_stream(), |(_, id)| id.clone());
        let calls = others.iter().map(|(method, argument)| {
            if argument.is_empty() { quote!(.replies()) } else { quote!(.#method(#argument)) }
        });
        quote!(::kafka_listen::Listener::builder(#id) #(#calls)*)
    }
}

/// `nested` is an option that holds others, and so is not among the `known`.
pub(crate) fn unknown_option(written: &str, known: &[Known], nested: Option<&str>) -> String {
    let names = || known.iter().map(|(name, ..)| *name).chain(nested);
    let from_spring = SPRING_NAMES.iter().find(|(spring, _)| *spring == written).map(|(_, ours)| *ours);
    let from_spring = from_spring.filter(|ours| names().any(|name| name == *ours));
    match from_spring.or_else(|| closest(written, names())) {
        Some(meant) => format!("there is no option `{written}`; write `{meant}`"),
        None => format!(
            "there is no option `{written}`; the options are: {}",
            names().collect::<Vec<_>>().join(", ")
        ),
    }
}
