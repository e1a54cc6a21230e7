//! The protocol's strings, and the patterns that clients match them with.

use kafka_protocol::protocol::StrBytes;
use regex_lite::Regex;

/// Copies a string into a reply, as a topic name, a group id or whatever the field is.
pub(crate) fn text<T: From<StrBytes>>(value: &str) -> T {
    StrBytes::from_string(value.to_owned()).into()
}

/// Compiles a client's regex, which must match the whole of a name.
pub(crate) fn whole_match(regex: &str) -> Result<Regex, regex_lite::Error> {
    // Compile the regex alone first, or its unbalanced parentheses could pair up with the ones added here.
    Regex::new(regex)?;
    Regex::new(&format!("^(?:{regex})$"))
}
