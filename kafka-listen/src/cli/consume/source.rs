//! The partitions that `consume` reads as topics come and grow, and where each starts.

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;

use anyhow::{Result, ensure};

use crate::admin::{Admin, OffsetSpec};
use crate::cli::selection::{self, Missing, Selection};
use crate::client::admin::TopicLayouts;
use crate::policy::window::Position;
use crate::record::{TopicName, TopicPartition};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum StartOffset {
    Earliest,
    Latest,
    At(i64),
}

impl FromStr for StartOffset {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match (text.to_ascii_lowercase().as_str(), text.parse()) {
            ("earliest", _) => Ok(Self::Earliest),
            ("latest", _) => Ok(Self::Latest),
            (_, Ok(offset @ 0..)) => Ok(Self::At(offset)),
            _ => Err("write a number from 0 up, earliest or latest"),
        }
    }
}

pub(super) struct Source {
    admin: Admin,
    selection: Selection,
    only_partition: Option<i32>,
    found: TopicLayouts,
    start: StartOffset,
    /// `start` applies to these partitions, which existed at the start. Later ones are read from their beginning.
    first: BTreeSet<TopicPartition>,
}

impl Source {
    pub(super) async fn find(
        admin: Admin,
        selection: Selection,
        only_partition: Option<i32>,
        start: StartOffset,
    ) -> Result<Self> {
        let mut source = Self {
            admin,
            selection,
            only_partition,
            found: TopicLayouts::new(),
            start,
            first: BTreeSet::new(),
        };
        source.refresh().await?;
        if let (Selection::Names(topics), Some(partition)) = (&source.selection, only_partition) {
            topics
                .iter()
                .try_for_each(|topic| selection::partition(&source.found, topic, partition).map(drop))?;
        }
        source.first.extend(source.partitions());
        Ok(source)
    }

    /// Returns whether the partitions have changed.
    pub(super) async fn refresh(&mut self) -> Result<bool> {
        let (before, mut found) = (self.partitions(), self.selection.find(&self.admin).await?);
        found.retain(|_, layout| !layout.is_internal || matches!(self.selection, Selection::Names(_)));
        self.found = found;
        Ok(self.partitions() != before)
    }

    pub(super) fn missing(&self) -> Option<Missing> {
        self.selection.missing(&self.found)
    }

    pub(super) fn topics(&self) -> impl Iterator<Item = &TopicName> {
        self.found.keys()
    }

    pub(super) fn partitions(&self) -> Vec<TopicPartition> {
        let mut all = selection::partitions(&self.found);
        all.retain(|name| self.only_partition.is_none_or(|only| name.partition == only));
        all
    }

    /// Where partitions that have no commit start. Those of `begun` topics were added after their group began.
    pub(super) async fn starts(
        &self,
        names: Vec<TopicPartition>,
        begun: &BTreeSet<&TopicName>,
    ) -> Result<BTreeMap<TopicPartition, Position>> {
        let skips = |name: &TopicPartition| {
            self.start != StartOffset::Earliest && self.first.contains(name) && !begun.contains(&name.topic)
        };
        let (skipping, whole): (Vec<_>, Vec<_>) = names.into_iter().partition(skips);
        let mut starts = self.admin.offsets(&skipping, OffsetSpec::Latest).await?;
        if let StartOffset::At(offset) = self.start {
            // librdkafka would go back to the start of the log.
            for (name, end) in self.admin.high_watermarks(&skipping).await? {
                ensure!(offset <= end, "offset {offset} is beyond the end of {name}, which is at {end}");
            }
            starts.values_mut().for_each(|start| *start = offset);
        }
        starts.extend(self.admin.offsets(&whole, OffsetSpec::Earliest).await?);
        Ok(starts.into_iter().map(|(name, offset)| (name, Position::without_epoch(offset))).collect())
    }
}
