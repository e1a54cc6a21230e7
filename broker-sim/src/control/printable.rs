//! Text that is safe to show in a terminal, whatever clients have put in it.

use std::fmt::Write;

use serde::Serialize;

/// Spells out each character that a terminal would obey, or that reorders a line, as JSON does: `\u001b`.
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

/// One line of JSON. JSON itself lets some control characters through.
pub(super) fn to_json(value: &impl Serialize) -> serde_json::Result<String> {
    Ok(escape_controls(&serde_json::to_string(value)?))
}
