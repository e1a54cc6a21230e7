//! A mistake in the configuration.

use std::fmt;

/// A setting that is unknown, malformed or refused. It never holds the value of a secret.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ConfigError {
    origin: Option<String>,
    key: Option<String>,
    reason: String,
}

impl ConfigError {
    pub(crate) fn new(reason: impl Into<String>) -> Self {
        Self { origin: None, key: None, reason: reason.into() }
    }

    pub(crate) fn for_key(key: &str, reason: impl Into<String>) -> Self {
        Self { key: Some(key.to_owned()), ..Self::new(reason) }
    }

    pub(crate) fn found_in(self, origin: Option<&str>) -> Self {
        Self { origin: origin.map(str::to_owned), ..self }
    }

    /// The setting at fault, if it is about one.
    pub fn key(&self) -> Option<&str> {
        self.key.as_deref()
    }

    /// The file or environment variable that it came from. `None` for a setting made in code.
    pub fn origin(&self) -> Option<&str> {
        self.origin.as_deref()
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(origin) = &self.origin {
            write!(f, "{origin}: ")?;
        }
        if let Some(key) = &self.key {
            write!(f, "`{}` ", key.escape_debug())?;
        }
        f.write_str(&self.reason)
    }
}

impl std::error::Error for ConfigError {}
