//! Reads the text of a setting. An error completes a sentence that starts with the setting's name.

use std::str::FromStr;
use std::time::Duration;

pub(super) fn number<T: FromStr>(text: &str) -> Result<T, String> {
    text.parse().map_err(|_| format!("takes a whole number, not {text:?}"))
}

pub(super) fn flag(text: &str) -> Result<bool, String> {
    choice(text, &[("true", true), ("false", false)])
}

pub(super) fn duration(text: &str) -> Result<Duration, String> {
    humantime::parse_duration(text)
        .map_err(|_| format!("takes a time with its unit, such as \"200ms\" or \"30s\", not {text:?}"))
}

pub(super) fn size(text: &str) -> Result<usize, String> {
    const UNITS: [(&str, usize); 8] = [
        ("", 1),
        ("B", 1),
        ("KB", 1_000),
        ("MB", 1_000_000),
        ("GB", 1_000_000_000),
        ("KiB", 1 << 10),
        ("MiB", 1 << 20),
        ("GiB", 1 << 30),
    ];
    let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let bytes = digits.parse::<usize>().ok().zip(choice(unit.trim(), &UNITS).ok());
    bytes
        .and_then(|(count, unit)| count.checked_mul(unit))
        .ok_or_else(|| format!("takes a size, such as 65536 or \"32MiB\", not {text:?}"))
}

pub(super) fn choice<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
    chosen.map(|(_, value)| *value).ok_or_else(|| {
        let names: Vec<&str> = choices.iter().map(|(name, _)| *name).collect();
        format!("takes {}, not {text:?}", names.join(" or "))
    })
}

pub(super) fn items(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty())
}

/// How a listener's id or a placeholder's name is written in a variable.
pub(super) fn variable_form(name: &str) -> String {
    name.chars().map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_uppercase() } else { '_' }).collect()
}

/// "; did you mean …?" with the name that is closest to `wrong`, or nothing if none is close.
pub(crate) fn suggestion<'a>(wrong: &str, names: impl IntoIterator<Item = &'a str>) -> String {
    const LEAST_LIKENESS: f64 = 0.6;
    nearest(wrong, names, LEAST_LIKENESS).map(|name| format!("; did you mean `{name}`?")).unwrap_or_default()
}

/// The name of which `wrong` is almost surely a misspelling.
pub(super) fn near_miss<'a>(wrong: &str, names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    const LEAST_LIKENESS: f64 = 0.8;
    nearest(wrong, names, LEAST_LIKENESS)
}

/// The name that is most like `wrong`, on a scale from 0 to 1.
fn nearest<'a>(
    wrong: &str,
    names: impl IntoIterator<Item = &'a str>,
    least_likeness: f64,
) -> Option<&'a str> {
    /// No name is this long, and comparing takes time by length.
    const LONGEST: usize = 200;
    if wrong.len() > LONGEST {
        return None;
    }
    let plain = |name: &str| name.to_lowercase().replace(['_', '-'], ".");
    let wrong = plain(wrong);
    let scored =
        names.into_iter().map(|name| (strsim::normalized_damerau_levenshtein(&wrong, &plain(name)), name));
    scored
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .filter(|(likeness, _)| *likeness >= least_likeness)
        .map(|(_, name)| name)
}
