//! Topics to create, and the names that Kafka allows them.

use std::collections::BTreeMap;

use regex_lite::Regex;

use crate::record::TopicName;

const LONGEST_NAME: usize = 249;

/// A topic to create if it does not exist. What is left unset takes the cluster's default.
///
/// ```
/// # use kafka_listen::NewTopic;
/// let prices = NewTopic::new("prices").partitions(6).replicas(3).config("cleanup.policy", "compact");
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub struct NewTopic {
    pub(crate) name: TopicName,
    pub(crate) partitions: Option<i32>,
    pub(crate) replicas: Option<i32>,
    pub(crate) config: BTreeMap<String, String>,
}

impl NewTopic {
    /// A topic with the cluster's defaults.
    pub fn new(name: impl AsRef<str>) -> Self {
        Self { name: name.as_ref().into(), partitions: None, replicas: None, config: BTreeMap::new() }
    }

    /// Sets the number of partitions.
    pub fn partitions(self, partitions: i32) -> Self {
        Self { partitions: Some(partitions), ..self }
    }

    /// Sets the replication factor.
    pub fn replicas(self, replicas: i32) -> Self {
        Self { replicas: Some(replicas), ..self }
    }

    /// Sets one of Kafka's topic settings, such as `retention.ms`.
    pub fn config(mut self, name: impl Into<String>, value: impl ToString) -> Self {
        self.config.insert(name.into(), value.to_string());
        self
    }
}

/// Says why Kafka would not allow `name` for a topic.
pub(crate) fn check_topic_name(name: &str) -> Result<(), String> {
    if name.len() > LONGEST_NAME {
        Err(format!("a topic name has at most {LONGEST_NAME} characters, and this one has {}", name.len()))
    } else if matches!(name, "" | "." | "..") || !name.chars().all(is_legal) {
        Err(format!("{name:?} is not a topic name; use ASCII letters, digits, `.`, `_` and `-`"))
    } else {
        Ok(())
    }
}

/// A regular expression that matches only whole names.
pub(crate) fn topic_pattern(pattern: &str) -> Result<Regex, regex_lite::Error> {
    // Compiled bare as well, so that a stray bracket cannot pair up with those added here.
    Regex::new(pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})$")))
}

/// `stem` and `suffix` as a legal name. A stem that is too long ends in a hash of the whole, so names stay apart.
pub(super) fn derived_name(stem: &str, suffix: &str) -> TopicName {
    let mut name = stem.replace(|c| !is_legal(c), "_");
    if name.len() + suffix.len() > LONGEST_NAME {
        // FNV-1a, because the name must be the same in every version and on every machine.
        let hash = stem
            .bytes()
            .fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
        let hash = format!("-{hash:08x}");
        name.replace_range(LONGEST_NAME - suffix.len() - hash.len().., &hash);
    }
    (name + suffix).into()
}

fn is_legal(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-')
}
