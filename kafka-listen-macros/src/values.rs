//! Checks the value of an option, and turns it into the argument of a builder method.
//!
//! Literals are checked here. Any other expression is taken for a const: the compiler checks its type,
//! and `start()` its value.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Error, Expr, ExprArray, Ident, Lit, LitStr, Result, UnOp};

/// Reads the value of the option with this name.
pub(crate) type Reader = fn(&str, &Expr) -> Result<TokenStream>;

/// An option's name, an example of its value, and how that is read.
pub(crate) type Known = (&'static str, &'static str, Reader);

/// Looks through the invisible group that `macro_rules!` puts around an expression.
pub(crate) fn bare(value: &Expr) -> &Expr {
    match value {
        Expr::Group(group) => bare(&group.expr),
        other => other,
    }
}

/// `None` for a const, and `help` as an error for a literal or a list that is not a string.
fn string_literal<'a>(value: &'a Expr, help: &str) -> Result<Option<&'a LitStr>> {
    match bare(value) {
        Expr::Lit(syn::ExprLit { lit: Lit::Str(text), .. }) => Ok(Some(text)),
        Expr::Lit(_) | Expr::Array(_) => Err(Error::new_spanned(value, help)),
        _ => Ok(None),
    }
}

/// A string. `check` sees a literal that has no placeholder.
fn checked_text(option: &str, value: &Expr, check: impl Fn(&str) -> Option<String>) -> Result<TokenStream> {
    let help = match (option, bare(value)) {
        ("topic", Expr::Array(_)) => "for several topics write `topics = [..]`".to_owned(),
        _ => format!("`{option}` takes a string or a const"),
    };
    if let Some(literal) = string_literal(value, &help)? {
        let text = literal.value();
        let problem = if text.trim().is_empty() {
            Some(format!("`{option}` is empty; give it a name"))
        } else if text.split("${").skip(1).any(|rest| !rest.contains('}')) {
            Some("write a placeholder as `${NAME}` or `${NAME:default}`".to_owned())
        } else if text.contains("${") && option != "id" {
            None
        } else {
            check(&text)
        };
        if let Some(problem) = problem {
            return Err(Error::new(literal.span(), problem));
        }
    }
    Ok(value.to_token_stream())
}

pub(crate) fn text(option: &str, value: &Expr) -> Result<TokenStream> {
    checked_text(option, value, |text| {
        text.contains("${")
            .then(|| "configuration is found by `id`, so it cannot be a placeholder".to_owned())
    })
}

pub(crate) fn topic(option: &str, value: &Expr) -> Result<TokenStream> {
    checked_text(option, value, |name| {
        let illegal = name.chars().find(|c| !c.is_ascii_alphanumeric() && !"._-".contains(*c))?;
        let hint = match illegal {
            ',' => "; for several topics write `topics = [..]`",
            '*' | '+' | '|' | '[' | '(' | '\\' => "; for a regular expression write `pattern = \"…\"`",
            _ => "",
        };
        Some(format!(
            "a topic's name has only ASCII letters, digits, `.`, `_` and `-`, not {illegal:?}{hint}"
        ))
    })
}

pub(crate) fn pattern(option: &str, value: &Expr) -> Result<TokenStream> {
    checked_text(option, value, |pattern| {
        let error = regex_lite::Regex::new(pattern).err()?;
        Some(format!("`pattern` takes a regular expression, such as \"orders\\\\..*\": {error}"))
    })
}

pub(crate) fn flag(option: &str, value: &Expr) -> Result<TokenStream> {
    match bare(value) {
        Expr::Lit(literal) if !matches!(literal.lit, Lit::Bool(_)) => {
            Err(Error::new_spanned(value, format!("write `{option} = true` or `{option} = false`")))
        }
        _ => Ok(value.to_token_stream()),
    }
}

fn number_from(least: u64, value: &Expr, help: &str) -> Result<TokenStream> {
    let is_valid = match bare(value) {
        Expr::Lit(literal) => {
            matches!(&literal.lit, Lit::Int(number) if number.base10_parse::<u64>().is_ok_and(|number| number >= least))
        }
        Expr::Unary(unary) => !matches!(unary.op, UnOp::Neg(_)),
        _ => true,
    };
    if is_valid { Ok(value.to_token_stream()) } else { Err(Error::new_spanned(value, help)) }
}

pub(crate) fn count(option: &str, value: &Expr) -> Result<TokenStream> {
    number_from(1, value, &format!("`{option}` takes a whole number from 1, without quotes"))
}

pub(crate) fn partitions(option: &str, value: &Expr) -> Result<TokenStream> {
    const HELP: &str = "a partition is a whole number from 0, without quotes";
    list(option, value, |_, item| number_from(0, item, HELP), "[0, 2]")
}

pub(crate) fn seed(_: &str, value: &Expr) -> Result<TokenStream> {
    number_from(0, value, "a seed is a whole number from 0, without quotes")
}

pub(crate) fn duration(option: &str, value: &Expr) -> Result<TokenStream> {
    let help = format!(
        "`{option}` takes a duration in quotes, such as \"200ms\", \"30s\" or \"5m\", or a `Duration` const"
    );
    let Some(literal) = string_literal(value, &help)? else { return Ok(value.to_token_stream()) };
    let duration =
        humantime::parse_duration(&literal.value()).map_err(|_| Error::new(literal.span(), &help))?;
    let (seconds, nanoseconds) = (duration.as_secs(), duration.subsec_nanos());
    Ok(quote!(::core::time::Duration::new(#seconds, #nanoseconds)))
}

pub(crate) fn nonzero_duration(option: &str, value: &Expr) -> Result<TokenStream> {
    let tokens = duration(option, value)?;
    let is_zero = |text: &&LitStr| humantime::parse_duration(&text.value()).is_ok_and(|time| time.is_zero());
    let help = format!("a duration of 0 means nothing in `{option}`; leave it out");
    string_literal(value, &help)?
        .filter(is_zero)
        .map_or(Ok(tokens), |zero| Err(Error::new(zero.span(), help)))
}

pub(crate) fn delays(option: &str, value: &Expr) -> Result<TokenStream> {
    list(option, value, nonzero_duration, r#"["10s", "5m"]"#)
}

pub(crate) fn start_from(option: &str, value: &Expr) -> Result<TokenStream> {
    choice(option, value, "StartFrom", &["earliest", "latest"])
}

pub(crate) fn ordering(option: &str, value: &Expr) -> Result<TokenStream> {
    choice(option, value, "Ordering", &["partition", "key", "none"])
}

pub(crate) fn on_failure(option: &str, value: &Expr) -> Result<TokenStream> {
    choice(option, value, "OnFailure", &["dead_letter", "retry_forever", "stop", "skip"])
}

/// A list in brackets, or a const array or slice.
pub(crate) fn list(option: &str, value: &Expr, read_item: Reader, example: &str) -> Result<TokenStream> {
    let help = format!("write `{option} = {example}`");
    match bare(value) {
        Expr::Array(list) if !list.elems.is_empty() => {
            let items = items(option, list, read_item)?;
            Ok(quote!([#(#items),*]))
        }
        Expr::Array(_) | Expr::Lit(_) => Err(Error::new_spanned(value, help)),
        _ => Ok(quote_spanned!(value.span()=> #value.iter().copied())),
    }
}

pub(crate) fn items(option: &str, list: &ExprArray, read_item: Reader) -> Result<Vec<TokenStream>> {
    let mut items: Vec<TokenStream> = Vec::new();
    for item in &list.elems {
        let tokens = read_item(option, item)?;
        if items.iter().any(|earlier| earlier.to_string() == tokens.to_string()) {
            return Err(Error::new_spanned(item, format!("this is in `{option}` twice; remove one")));
        }
        items.push(tokens);
    }
    Ok(items)
}

/// One of `words`, as the variant of `enumeration` that it names.
fn choice(option: &str, value: &Expr, enumeration: &str, words: &[&str]) -> Result<TokenStream> {
    let written = bare(value).to_token_stream().to_string();
    if !words.contains(&written.as_str()) {
        let meant = written.trim_matches('"').to_lowercase();
        let help = match closest(&meant, words.iter().copied()) {
            Some(word) => format!("write `{option} = {word}`"),
            None => format!("`{option}` is one of: {}", words.join(", ")),
        };
        return Err(Error::new_spanned(value, help));
    }
    let variant: String = written.split('_').map(|word| word[..1].to_uppercase() + &word[1..]).collect();
    let [enumeration, variant] = [enumeration, &variant].map(|name| Ident::new(name, value.span()));
    Ok(quote!(::kafka_listen::#enumeration::#variant))
}

/// The one of `known` that `written` is probably a misspelling of.
pub(crate) fn closest<'a>(written: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let scored = known.map(|name| (strsim::jaro_winkler(written, name), name));
    scored.filter(|(score, _)| *score > 0.8).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}
