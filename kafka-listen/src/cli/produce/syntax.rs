//! Splits a line into headers, key and value, by the properties of Kafka's console producer.

use anyhow::{Result, bail, ensure};

use crate::cli::properties::Property;
use crate::record::Headers;

pub(super) struct Syntax {
    has_key: bool,
    has_headers: bool,
    /// A part whose separator is missing is left out.
    is_lenient: bool,
    after_key: Vec<u8>,
    after_headers: Vec<u8>,
    between_headers: Vec<u8>,
    after_header_name: Vec<u8>,
    null: Option<Vec<u8>>,
}

pub(super) struct Parsed<'a> {
    pub(super) headers: Headers,
    pub(super) key: Option<&'a [u8]>,
    pub(super) value: Option<&'a [u8]>,
}

impl Syntax {
    pub(super) fn new(properties: &[Property]) -> Result<Self> {
        let mut syntax = Self {
            has_key: false,
            has_headers: false,
            is_lenient: false,
            after_key: "\t".into(),
            after_headers: "\t".into(),
            between_headers: ",".into(),
            after_header_name: ":".into(),
            null: None,
        };
        for property in properties {
            let separator = || {
                ensure!(!property.value.is_empty(), "`{}` cannot be empty", property.key);
                Ok(property.bytes())
            };
            match property.key.as_str() {
                "parse.key" => syntax.has_key = property.flag()?,
                "parse.headers" => syntax.has_headers = property.flag()?,
                "ignore.error" => syntax.is_lenient = property.flag()?,
                "key.separator" => syntax.after_key = separator()?,
                "headers.delimiter" => syntax.after_headers = separator()?,
                "headers.separator" => syntax.between_headers = separator()?,
                "headers.key.separator" => syntax.after_header_name = separator()?,
                "null.marker" => syntax.null = Some(property.bytes()),
                other => bail!(
                    "`{other}` is not a reader property (--help lists them); client settings go in --producer-property"
                ),
            }
        }
        Ok(syntax)
    }

    /// A line longer than this cannot fit in a record of `record_bytes`, unless it consists almost entirely of separators.
    pub(super) fn longest_line(&self, record_bytes: usize) -> usize {
        record_bytes.saturating_mul(2).saturating_add(self.after_key.len() + self.after_headers.len())
    }

    /// Adds the line's headers to `headers`.
    pub(super) fn parse<'a>(&self, mut line: &'a [u8], mut headers: Headers) -> Result<Parsed<'a>> {
        if self.has_headers {
            let mut left =
                self.take(&mut line, &self.after_headers, "headers.delimiter")?.filter(|it| !it.is_empty());
            while let Some(text) = left {
                let mut header;
                (header, left) =
                    split(text, &self.between_headers).map_or((text, None), |(one, rest)| (one, Some(rest)));
                match self.cut(&mut header, &self.after_header_name, "headers.key.separator")? {
                    Some(name) => headers.extend([(name, self.unless_null(header))]),
                    None => headers.append_null(header),
                }
            }
        }
        let key = if self.has_key { self.take(&mut line, &self.after_key, "key.separator")? } else { None };
        Ok(Parsed { headers, key, value: self.unless_null(line) })
    }

    fn take<'a>(&self, text: &mut &'a [u8], separator: &[u8], name: &str) -> Result<Option<&'a [u8]>> {
        Ok(self.cut(text, separator, name)?.and_then(|part| self.unless_null(part)))
    }

    /// Cuts off what comes before `separator`.
    fn cut<'a>(&self, text: &mut &'a [u8], separator: &[u8], name: &str) -> Result<Option<&'a [u8]>> {
        let Some((before, after)) = split(text, separator) else {
            ensure!(self.is_lenient, "it lacks the {name}, {:?}", String::from_utf8_lossy(separator));
            return Ok(None);
        };
        *text = after;
        Ok(Some(before))
    }

    fn unless_null<'a>(&self, part: &'a [u8]) -> Option<&'a [u8]> {
        Some(part).filter(|part| self.null.as_deref() != Some(part))
    }
}

fn split<'a>(text: &'a [u8], separator: &[u8]) -> Option<(&'a [u8], &'a [u8])> {
    let at = text.windows(separator.len()).position(|window| window == separator)?;
    Some((&text[..at], &text[at + separator.len()..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(properties: &str, line: &str) -> Result<String> {
        let properties: Vec<Property> = properties.split(' ').map(|it| it.parse().unwrap()).collect();
        let Parsed { headers, key, value } =
            Syntax::new(&properties)?.parse(line.as_bytes(), Headers::new())?;
        Ok(format!("{headers:?} {:?}", [key, value].map(|part| part.map(String::from_utf8_lossy))))
    }

    #[test]
    fn a_line_splits_at_the_first_of_each_separator() {
        let all = "parse.key=true parse.headers=true null.marker=NULL";
        assert_eq!(
            parse(all, "a:1:2,b:NULL,a:\tk\tv\tw").unwrap(),
            r#"{"a": Some("1:2"), "b": None, "a": Some("")} [Some("k"), Some("v\tw")]"#
        );
        assert_eq!(parse(all, "NULL\tNULL\tNULL").unwrap(), "{} [None, None]");
        assert_eq!(
            parse("parse.key=TRUE key.separator=::", "::a:b").unwrap(),
            r#"{} [Some(""), Some("a:b")]"#
        );
    }

    #[test]
    fn a_missing_separator_is_an_error_unless_errors_are_ignored() {
        assert_eq!(
            parse("parse.key=true", "v").unwrap_err().to_string(),
            r#"it lacks the key.separator, "\t""#
        );
        let lenient = "parse.key=true parse.headers=true ignore.error=true";
        assert_eq!(parse(lenient, "bare\tv").unwrap(), r#"{"bare": None} [None, Some("v")]"#);
        assert!(parse("key.separator=", "v").is_err() && parse("parse.keys=true", "v").is_err());
    }
}
