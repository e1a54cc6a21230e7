//! Groups and their offsets.

use std::collections::BTreeMap;

use kafka_protocol::messages::describe_groups_response::DescribedGroup;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::{DescribeGroupsRequest, OffsetCommitRequest, OffsetFetchRequest};

use super::{Client, check};
use crate::{text, wait};

/// What a group has committed for one partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Committed {
    /// The next offset to read.
    pub offset: i64,
    /// The leader epoch of the last record read, or -1.
    pub leader_epoch: i32,
    /// The text stored beside the offset.
    pub metadata: String,
}

impl Client {
    /// A group's commits on a topic, by partition.
    pub fn commits(&self, group: &str, topic: &str) -> BTreeMap<i32, Committed> {
        let request = OffsetFetchRequest::default().with_group_id(text(group)).with_topics(None);
        let topics = wait::ok(&format!("the offsets of {group}"), || {
            let reply = self.try_coordinator(group)?.call(7, &request)?;
            check(reply.error_code).map(|()| reply.topics)
        });
        let partitions = topics
            .into_iter()
            .filter(|found| found.name.as_str() == topic)
            .flat_map(|found| found.partitions);
        partitions
            .map(|found| {
                let committed = Committed {
                    offset: found.committed_offset,
                    leader_epoch: found.committed_leader_epoch,
                    metadata: found.metadata.unwrap_or_default().to_string(),
                };
                (found.partition_index, committed)
            })
            .collect()
    }

    /// A group's committed offset on one partition.
    pub fn committed(&self, group: &str, topic: &str, partition: i32) -> Option<i64> {
        self.commits(group, topic).get(&partition).map(|committed| committed.offset)
    }

    /// How many offsets of a topic lie past the group's commits.
    pub fn lag(&self, group: &str, topic: &str) -> i64 {
        let commits = self.commits(group, topic);
        let lag_of = |partition| {
            let committed = commits.get(&partition).map(|committed| committed.offset);
            self.end_offset(topic, partition)
                - committed.unwrap_or_else(|| self.start_offset(topic, partition))
        };
        (0..self.partition_count(topic)).map(lag_of).sum()
    }

    /// Sets the offset of a group that has no members, as an operator would.
    pub fn commit(&self, group: &str, topic: &str, partition: i32, offset: i64, metadata: &str) {
        let commit = OffsetCommitRequestPartition::default()
            .with_partition_index(partition)
            .with_committed_offset(offset)
            .with_committed_metadata(Some(text(metadata)));
        let commit = OffsetCommitRequestTopic::default().with_name(text(topic)).with_partitions(vec![commit]);
        let request = OffsetCommitRequest::default().with_group_id(text(group)).with_topics(vec![commit]);
        wait::ok(&format!("a commit for {group}"), || {
            check(self.try_coordinator(group)?.call(8, &request)?.topics[0].partitions[0].error_code)
        });
    }

    /// The state and members of a classic group; `Dead` if there is none.
    pub fn describe_group(&self, group: &str) -> DescribedGroup {
        let request = DescribeGroupsRequest::default().with_groups(vec![text(group)]);
        wait::ok(&format!("a description of {group}"), || {
            let described = self.try_coordinator(group)?.call(5, &request)?.groups.remove(0);
            check(described.error_code).map(|()| described)
        })
    }
}
