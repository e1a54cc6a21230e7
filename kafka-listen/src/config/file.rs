//! Reads a TOML or `.properties` file.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use java_properties::PropertiesIter;
use toml::{Table, Value};

use super::keys::Applied;
use super::{KafkaConfig, mistakes, spring};
use crate::error::ConfigError;

const LARGEST_FILE: u64 = 1 << 20;

pub(super) type Pairs = Vec<(String, String)>;

impl KafkaConfig {
    pub(super) fn apply_file(&mut self, path: &Path) -> Result<(), ConfigError> {
        let name = path.display().to_string();
        let origin = Some(name.as_str().into());
        let pairs = read(path).map_err(|reason| ConfigError::new(reason).found_in(Some(&name)))?;
        let is_spring = spring::is_spring(&pairs);
        let pairs = if is_spring { self.take_spring_values(pairs) } else { pairs };
        let apply = if is_spring { Self::apply_spring } else { Self::apply };

        let mut ignored = Vec::new();
        for (key, value) in &pairs {
            let (key, value) = (key.trim(), value.trim());
            let outcome = apply(self, key, value, &origin);
            if outcome == Ok(Applied::Ignored) {
                ignored.push(key);
                continue;
            }
            let syntax =
                if has_extension(path, "toml") { Ok(()) } else { mistakes::check_plain_text(key, value) };
            syntax.and(outcome).map_err(|reason| ConfigError::for_key(key, reason).found_in(Some(&name)))?;
        }
        super::log_ignored(&name, &ignored);
        Ok(())
    }
}

fn has_extension(path: &Path, wanted: &str) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
}

pub(super) fn read(path: &Path) -> Result<Pairs, String> {
    if ["yml", "yaml", "json"].iter().any(|format| has_extension(path, format)) {
        return Err("only TOML and properties files are read; write its settings in one of those".to_owned());
    }
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes));
    if read.map_err(|error| format!("cannot be read: {error}"))? as u64 > LARGEST_FILE {
        return Err("is over 1 MiB, which is too large for a configuration file".to_owned());
    }
    // The decoder follows a byte-order mark, so this also reads UTF-16.
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    let pairs = if has_extension(path, "toml") { toml(&text) } else { properties(&text) }?;
    // Bytes of another encoding do no harm in a comment.
    let is_garbled = |text: &str| text.contains([char::REPLACEMENT_CHARACTER, '\0']);
    match pairs.iter().find(|(key, value)| is_garbled(key) || is_garbled(value)) {
        Some((key, _)) => Err(format!("the setting {key:?} is not UTF-8; save the file as UTF-8")),
        None => Ok(pairs),
    }
}

fn properties(text: &str) -> Result<Pairs, String> {
    let mut pairs = Pairs::new();
    let mut lines = PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8);
    // Reading from memory, only an escape can be wrong.
    lines.read_into(|key, value| pairs.push((key, value))).map_err(|error| {
        let line = error.line_number().unwrap_or_default();
        format!("line {line} has a `\\u` that is not a character's code; write a backslash as `\\\\`")
    })?;
    Ok(pairs)
}

fn toml(text: &str) -> Result<Pairs, String> {
    // The parser's own message quotes the line, which may hold a secret.
    let table: Table = text.parse().map_err(|error: toml::de::Error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        format!("line {} is not TOML: {}", before.matches('\n').count() + 1, error.message())
    })?;
    let mut pairs = Pairs::new();
    table.into_iter().try_for_each(|(key, value)| flatten(key, value, &mut pairs))?;
    Ok(pairs)
}

/// Makes `[a] b.c = 1` and `"a.b.c" = 1` the same.
fn flatten(key: String, value: Value, pairs: &mut Pairs) -> Result<(), String> {
    match value {
        // A bare `[topics.name]` declares the topic.
        Value::Table(table)
            if table.is_empty() && key.starts_with("topics.") && !key.ends_with(".config") =>
        {
            pairs.push((format!("{key}.partitions"), "default".to_owned()));
        }
        Value::Table(table) => {
            table
                .into_iter()
                .try_for_each(|(inner, value)| flatten(format!("{key}.{inner}"), value, pairs))?;
        }
        Value::Array(items) => {
            let items: Vec<String> =
                items.into_iter().map(|item| scalar(&key, item)).collect::<Result<_, _>>()?;
            pairs.push((key, items.join(",")));
        }
        value => {
            let text = scalar(&key, value)?;
            pairs.push((key, text));
        }
    }
    Ok(())
}

fn scalar(key: &str, value: Value) -> Result<String, String> {
    match value {
        Value::String(text) => Ok(text),
        Value::Integer(number) => Ok(number.to_string()),
        Value::Float(number) => Ok(number.to_string()),
        Value::Boolean(flag) => Ok(flag.to_string()),
        Value::Datetime(time) => Ok(time.to_string()),
        Value::Array(_) | Value::Table(_) => {
            Err(format!("{key:?} is a list of tables or lists; name each table, as in `[topics.orders]`"))
        }
    }
}
