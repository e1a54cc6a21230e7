//! Text that is safe to show in a terminal, whatever clients have put in it.

use std::fmt::Write;

use serde::Serialize;

/// Escapes control characters, and characters that reorder a line, in JSON's style: `\u001b`.
pub(crate) fn escape_controls(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            let _ = write!(escaped, "\\u{:04x}", u32::from(character));
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// Serializes to one line of JSON, and escapes the control characters that JSON itself allows.
pub(super) fn to_json(value: &impl Serialize) -> serde_json::Result<String> {
    Ok(escape_controls(&serde_json::to_string(value)?))
}
