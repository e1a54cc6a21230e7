//! Topics given by name or by pattern, and partitions given by number.

use std::collections::BTreeSet;
use std::str::FromStr;

use anyhow::{Context, Result};
use regex_lite::Regex;

use crate::admin::Admin;
use crate::client::admin::{TopicLayout, TopicLayouts};
use crate::config::{check_topic_name, topic_pattern};
use crate::record::{TopicName, TopicPartition};

#[derive(Debug, Clone)]
pub(super) enum Selection {
    Names(Vec<TopicName>),
    /// The pattern as it was written, and compiled to match whole names.
    Pattern(String, Regex),
}

impl Selection {
    /// Reads names separated by commas, or else a pattern. Names come first so that a dot in a name matches only a dot.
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
            Self::Pattern(..) => admin.layouts(&self.listed(admin).await?).await?,
        })
    }

    /// The names that the cluster lists, out of those selected.
    pub(super) async fn listed(&self, admin: &Admin) -> Result<Vec<TopicName>> {
        Ok(admin.topic_names().await?.into_iter().filter(|name| self.has(name)).collect())
    }

    fn has(&self, topic: &TopicName) -> bool {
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

#[derive(Debug, thiserror::Error)]
pub(super) enum Missing {
    #[error("topic `{0}` does not exist")]
    Topic(TopicName),
    #[error("no topic matches `{0}`")]
    Match(String),
}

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

/// A topic, or the partitions of it that are listed.
#[derive(Clone)]
pub(super) struct TopicScope {
    topic: TopicName,
    partitions: Vec<i32>,
}

impl FromStr for TopicScope {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let Some((topic, numbers)) = text.split_once(':') else {
            return Ok(Self { topic: topic_name(text)?, partitions: Vec::new() });
        };
        let partitions = numbers.split(',').map(|number| number.trim().parse()).collect::<Result<_, _>>();
        Ok(Self {
            topic: topic_name(topic)?,
            partitions: partitions.context("write partitions as in orders:0,2")?,
        })
    }
}

/// The partitions of `scopes`, which must all exist.
pub(super) async fn partitions_in(admin: &Admin, scopes: &[TopicScope]) -> Result<Vec<TopicPartition>> {
    let layouts = existing(admin, scopes.iter().map(|scope| scope.topic.clone()).collect()).await?;
    let mut found = BTreeSet::new();
    for TopicScope { topic, partitions } in scopes {
        let all = layouts[topic].partitions.iter().map(|it| it.partition).filter(|_| partitions.is_empty());
        for number in all.chain(partitions.iter().copied()) {
            found.insert(partition(&layouts, topic, number)?);
        }
    }
    Ok(found.into_iter().collect())
}
