//! Finds values that are legal text but almost surely a mistake. No message quotes a value, which may be a secret.

use super::catalog::is_secret;
use super::value::variable_form;

/// Finds the syntax of another format in a value from a properties file or a variable, where it would be taken as written.
pub(super) fn check_plain_text(key: &str, value: &str) -> Result<(), String> {
    const QUOTES: [char; 6] = ['"', '\'', '“', '”', '‘', '’'];
    // Any text can be a password.
    if is_secret(key) || key.contains("jaas") {
        return Ok(());
    }
    let has_comment =
        value.split_whitespace().skip(1).any(|word| word.starts_with(['#', ';']) || word == "//");
    let after_drive = value.get(1..).and_then(|rest| rest.strip_prefix(':'));
    let reason = if value.starts_with(QUOTES) {
        "has quotes, which would be part of its value; remove them"
    } else if has_comment {
        "has a comment after it, which would be part of its value; move that to a line of its own"
    } else if key.ends_with("location") && after_drive.is_some_and(|path| !path.starts_with(['/', '\\'])) {
        "has lost its backslashes; write each as `\\\\` or `/`"
    } else {
        return Ok(());
    };
    Err(reason.to_owned())
}

/// Finds a template variable that was never filled in: `{{ API_KEY }}`, `<API_KEY>` or `${API_KEY}`.
pub(super) fn check_filled_in(property: &str, value: &str) -> Result<(), String> {
    let inside = |open, close| value.strip_prefix(open).and_then(|rest: &str| rest.strip_suffix(close));
    let is_name = |name: &str| name.chars().all(|c| c.is_ascii_alphabetic() || "_- ".contains(c));
    if inside("{{", "}}").or(inside("<", ">")).is_some_and(is_name) {
        return Err("still has a template's blank in it; write the real value".to_owned());
    }
    // A listener fills in the placeholders of its group.
    let has_placeholder =
        if is_secret(property) { inside("${", "}").is_some() } else { value.contains("${") };
    if has_placeholder && property != "group.id" {
        let variable = variable_form(property);
        return Err(format!(
            "takes no placeholder; write the value, or leave the key out and set KAFKA_{variable}"
        ));
    }
    Ok(())
}
