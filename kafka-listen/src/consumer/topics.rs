//! The topics that a listener reads.

use std::collections::BTreeMap;

use crate::admin::TopicId;
use crate::record::{TopicName, TopicPartition};

/// What one metadata refresh found.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Topics {
    pub(super) found: BTreeMap<TopicName, FoundTopic>,
    /// What it should read and cannot, for people.
    pub(super) missing: Vec<String>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct FoundTopic {
    pub(super) id: Option<TopicId>,
    pub(super) partitions: i32,
    /// 0 for a topic of the listener's own, and from 1 for its retry topics.
    pub(super) hops: usize,
}

impl Topics {
    pub(super) fn names(&self) -> impl Iterator<Item = &TopicName> {
        self.found.keys()
    }

    pub(super) fn partition_count(&self) -> usize {
        self.found.values().map(|found| found.partitions.unsigned_abs() as usize).sum()
    }

    pub(super) fn id_of(&self, topic: &TopicName) -> Option<TopicId> {
        self.found.get(topic)?.id
    }

    /// `None` for a topic that the listener does not read.
    pub(super) fn hops_of(&self, topic: &TopicName) -> Option<usize> {
        self.found.get(topic).map(|found| found.hops)
    }

    /// The partitions of a fixed assignment that exist and fall to member `index` of `members`.
    pub(super) fn fixed_share(&self, fixed: &[i32], index: usize, members: usize) -> Vec<TopicPartition> {
        let is_ours = |name: &TopicPartition| {
            fixed.binary_search(&name.partition).is_ok_and(|at| at % members == index)
        };
        self.partitions().filter(is_ours).collect()
    }

    /// The partitions outside its retry topics, each with its topic's id.
    pub(super) fn source_partitions(&self) -> impl Iterator<Item = (TopicPartition, Option<TopicId>)> {
        let sources = self.partitions().filter(|name| self.hops_of(&name.topic) == Some(0));
        sources.map(|name| (name.clone(), self.id_of(&name.topic)))
    }

    fn partitions(&self) -> impl Iterator<Item = TopicPartition> {
        self.found.iter().flat_map(|(topic, found)| {
            (0..found.partitions).map(|partition| TopicPartition { topic: topic.clone(), partition })
        })
    }
}
