//! The protocol's strings.

use kafka_protocol::protocol::StrBytes;

/// Copies a string into a reply, as a topic name, a group id or whatever the field is.
pub(crate) fn text<T: From<StrBytes>>(value: &str) -> T {
    StrBytes::from_string(value.to_owned()).into()
}
