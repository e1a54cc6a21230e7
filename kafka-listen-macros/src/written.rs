//! The options that were written inside an attribute.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote};
use syn::meta::ParseNestedMeta;
use syn::spanned::Spanned;
use syn::{Ident, Result, Token};

use crate::values::{Known, closest};

/// Spring's names for our options, where a likeness of spelling would not find them.
const SPRING_NAMES: &[(&str, &str)] = &[("topicPattern", "pattern"), ("topicPartitions", "partitions")];

/// Each option as its builder method, spanned where it was written, and the argument for that.
#[derive(Default)]
pub(crate) struct Written(pub(crate) Vec<(Ident, TokenStream)>);

impl Written {
    /// Reads one of the `known` options. `nested` is an option that holds others, and so is not among them.
    pub(crate) fn read(
        &mut self,
        meta: &ParseNestedMeta<'_>,
        known: &[Known],
        nested: Option<&str>,
    ) -> Result<()> {
        let written = meta.path.to_token_stream().to_string();
        let Some((method, example, read)) = known.iter().find(|(method, ..)| short(method) == written) else {
            return Err(meta.error(unknown_option(&written, known, nested)));
        };
        let argument = self.add(meta, method)?;
        let stands_alone = meta.input.is_empty() || meta.input.peek(Token![,]);
        match *method {
            _ if meta.input.peek(Token![=]) => *argument = read(&written, &meta.value()?.parse()?)?,
            "transactional" if stands_alone => *argument = quote!(true),
            "send_to" if stands_alone => {}
            _ => return Err(meta.error(format!("write `{written} = {example}`"))),
        }
        Ok(())
    }

    /// Adds an option, and returns its argument, which is still empty.
    pub(crate) fn add(&mut self, meta: &ParseNestedMeta<'_>, method: &str) -> Result<&mut TokenStream> {
        if self.span_of(method).is_some() {
            return Err(meta.error(format!("`{}` is given twice; remove one", short(method))));
        }
        self.0.push((format_ident!("{method}", span = meta.path.span()), TokenStream::new()));
        Ok(&mut self.0.last_mut().expect("one was just added").1)
    }

    pub(crate) fn argument_of(&self, method: &str) -> Option<String> {
        self.0.iter().find(|(name, _)| name == method).map(|(_, argument)| argument.to_string())
    }

    /// Where an option was written, if it was.
    pub(crate) fn span_of(&self, method: &str) -> Option<Span> {
        self.0.iter().find(|(name, _)| name == method).map(|(name, _)| name.span())
    }
}

/// The name under which an option is written: `batch_max` is `max` inside `batch(..)`.
fn short(method: &str) -> &str {
    method.strip_prefix("batch_").unwrap_or(method)
}

fn unknown_option(written: &str, known: &[Known], nested: Option<&str>) -> String {
    let names = || known.iter().map(|(method, ..)| short(method)).chain(nested);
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
