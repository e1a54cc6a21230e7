//! Topics given by name or by pattern.

use std::fmt;

use anyhow::{Context, Result};
use regex_lite::Regex;

use crate::admin::Admin;
use crate::client::admin::{TopicLayout, TopicLayouts};
use crate::config::{check_topic_name, topic_pattern};
use crate::record::{TopicName, TopicPartition};

#[derive(Debug, Clone)]
pub(super) enum Selection {
    Names(Vec<TopicName>),
    /// As it was written, and made to match whole names.
    Pattern(String, Regex),
}

impl Selection {
    /// Names with commas between them, or else a pattern. So the dot in a name matches only a dot.
    pub(super) fn names_or_pattern(text: &str) -> Result<Self> {
        let names = text.split(',').map(|name| topic_name(name.trim())).collect::<Result<_>>();
        names.map(Self::Names).or_else(|_| Self::pattern(text))
    }

    pub(super) fn pattern(text: &str) -> Result<Self> {
        Ok(Self::Pattern(text.to_owned(), topic_pattern(text).context("it is not a regular expression")?))
    }

    /// The topics that exist, out of those selected.
    pub(super) async fn find(&self, admin: &Admin) -> Result<TopicLayouts> {
        Ok(match self {
            Self::Names(names) => admin.layouts(names).await?,
            Self::Pattern(..) => {
                let mut names = admin.topic_names().await?;
                names.retain(|name| self.has(name));
                admin.layouts(&names).await?
            }
        })
    }

    pub(super) fn has(&self, topic: &TopicName) -> bool {
        match self {
            Self::Names(names) => names.contains(topic),
            Self::Pattern(_, pattern) => pattern.is_match(topic),
        }
    }

    /// What was asked for and is not among `found`.
    pub(super) fn missing(&self, found: &TopicLayouts) -> Option<Missing> {
        match self {
            Self::Names(names) => {
                names.iter().find(|name| !found.contains_key(*name)).cloned().map(Missing::Topic)
            }
            Self::Pattern(text, _) => found.is_empty().then(|| Missing::Match(text.clone())),
        }
    }
}

#[derive(Debug)]
pub(super) enum Missing {
    Topic(TopicName),
    Match(String),
}

impl fmt::Display for Missing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Topic(name) => write!(f, "topic `{name}` does not exist"),
            Self::Match(pattern) => write!(f, "no topic matches `{pattern}`"),
        }
    }
}

impl std::error::Error for Missing {}

pub(super) fn topic_name(text: &str) -> Result<TopicName> {
    check_topic_name(text).map(|()| text.into()).map_err(anyhow::Error::msg)
}

/// The layouts of `names`, which must all exist.
pub(super) async fn existing(admin: &Admin, names: Vec<TopicName>) -> Result<TopicLayouts> {
    let selection = Selection::Names(names);
    let found = selection.find(admin).await?;
    selection.missing(&found).map_or(Ok(found), |missing| Err(missing.into()))
}

pub(super) fn partitions(layouts: &TopicLayouts) -> Vec<TopicPartition> {
    let of = |(name, layout): (&TopicName, &TopicLayout)| {
        layout.partitions.iter().map(|it| TopicPartition::new(name, it.partition)).collect::<Vec<_>>()
    };
    layouts.iter().flat_map(of).collect()
}

/// Names a partition of a topic in `layouts`, if it has that one.
pub(super) fn partition(layouts: &TopicLayouts, topic: &TopicName, partition: i32) -> Result<TopicPartition> {
    let count = layouts.get(topic).ok_or_else(|| Missing::Topic(topic.clone()))?.partitions.len();
    anyhow::ensure!(
        usize::try_from(partition).is_ok_and(|index| index < count),
        "topic `{topic}` has no partition {partition}; its last is {}",
        count.saturating_sub(1)
    );
    Ok(TopicPartition::new(topic, partition))
}
