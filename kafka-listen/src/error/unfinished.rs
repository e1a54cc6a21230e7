//! What was left over when a deadline for stopping passed.

use std::fmt;

use super::Error;
use crate::record::TopicName;

/// The most partitions or topics that the message names.
const SHOWN: usize = 10;

/// Work that could not be stored in Kafka before the deadline.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Unfinished {
    /// Partitions whose progress was not committed.
    pub uncommitted: Vec<Uncommitted>,
    /// Topics with sends that were not confirmed.
    pub unsent: Vec<Unsent>,
}

/// Progress that a listener had made, and could not store before it released the partition.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Uncommitted {
    /// The listener's id.
    pub listener: String,
    /// The topic.
    pub topic: TopicName,
    /// The partition.
    pub partition: i32,
    /// The offset that should have been committed. Records since the last commit will come again.
    pub offset: i64,
}

/// Sends to one topic that were given up on. Each of them has also failed in its own future or callback.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Unsent {
    /// The topic.
    pub topic: TopicName,
    /// How many records were not confirmed.
    pub records: u64,
}

impl Unfinished {
    pub(crate) fn into_result(self) -> Result<(), Error> {
        if self == Self::default() { Ok(()) } else { Err(self.into()) }
    }
}

impl fmt::Display for Unfinished {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("stopped with work left over")?;
        list(f, "not sent", &self.unsent)?;
        list(f, "not committed", &self.uncommitted)
    }
}

impl std::error::Error for Unfinished {}

impl fmt::Display for Uncommitted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "offset {} of {}-{} by `{}`", self.offset, self.topic, self.partition, self.listener)
    }
}

impl fmt::Display for Unsent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let noun = if self.records == 1 { "record" } else { "records" };
        write!(f, "{} {noun} to `{}`", self.records, self.topic)
    }
}

fn list(f: &mut fmt::Formatter<'_>, title: &str, items: &[impl ToString]) -> fmt::Result {
    if !items.is_empty() {
        let shown: Vec<String> = items.iter().take(SHOWN).map(ToString::to_string).collect();
        write!(f, "; {title}: {}", shown.join(", "))?;
    }
    if items.len() > SHOWN {
        write!(f, " and {} more", items.len() - SHOWN)?;
    }
    Ok(())
}
