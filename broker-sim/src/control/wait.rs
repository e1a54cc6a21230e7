//! The conditions that a caller can wait for.

use std::collections::BTreeSet;
use std::time::Duration;

use super::call::{Span, WaitGroup, WaitPartition, WaitTopic};
use crate::{Cluster, GroupInfo, GroupState, PartitionInfo, Result, TopicInfo};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

/// A look at the cluster, which gives what it saw once the condition holds.
pub(super) trait Condition {
    type Seen;

    fn look(&self, cluster: &Cluster) -> Option<Self::Seen>;

    fn timeout(&self) -> Option<Span>;

    /// `None` if the caller has gone.
    fn wait(&self, cluster: &Cluster, is_abandoned: &dyn Fn() -> bool) -> Result<Option<Self::Seen>> {
        let mut seen = None;
        cluster.wait_until(self.timeout().map_or(DEFAULT_TIMEOUT, |span| span.0), |cluster| {
            seen = self.look(cluster);
            seen.is_some() || is_abandoned()
        })?;
        Ok(seen)
    }
}

impl Condition for WaitTopic {
    type Seen = TopicInfo;

    fn look(&self, cluster: &Cluster) -> Option<TopicInfo> {
        cluster.topic(&self.topic).ok().filter(|topic| {
            let partitions = || topic.partitions.iter();
            partitions().all(|partition| partition.leader.is_some())
                && (!self.in_sync
                    || partitions().all(|partition| partition.isr.len() == partition.replicas.len()))
                && self.records.is_none_or(|least| {
                    partitions().map(|partition| partition.high_watermark).sum::<i64>() >= least
                })
        })
    }

    fn timeout(&self) -> Option<Span> {
        self.timeout
    }
}

impl Condition for WaitPartition {
    type Seen = PartitionInfo;

    fn look(&self, cluster: &Cluster) -> Option<PartitionInfo> {
        cluster.partition(&self.topic, self.partition).ok().filter(|partition| {
            partition.leader.is_some_and(|leader| self.leader.is_none_or(|wanted| wanted == leader))
                && self
                    .isr
                    .as_ref()
                    .is_none_or(|isr| BTreeSet::from_iter(&isr.0) == BTreeSet::from_iter(&partition.isr))
                && self.high_watermark.is_none_or(|least| partition.high_watermark >= least)
        })
    }

    fn timeout(&self) -> Option<Span> {
        self.timeout
    }
}

impl Condition for WaitGroup {
    type Seen = GroupInfo;

    fn look(&self, cluster: &Cluster) -> Option<GroupInfo> {
        cluster.group(&self.group).ok().filter(|group| {
            matches!(group.state, GroupState::Stable | GroupState::Empty)
                && self.members.is_none_or(|count| group.members.len() == count)
                && self
                    .consumed
                    .as_ref()
                    .is_none_or(|topic| cluster.topic(topic).is_ok_and(|topic| has_consumed(group, &topic)))
        })
    }

    fn timeout(&self) -> Option<Span> {
        self.timeout
    }
}

/// A partition that holds records and has no commit counts as unread, though it adds nothing to the lag.
fn has_consumed(group: &GroupInfo, topic: &TopicInfo) -> bool {
    (0..).zip(&topic.partitions).all(|(index, partition)| {
        let committed =
            group.committed(&topic.name, index).map_or(partition.start_offset, |commit| commit.offset);
        partition.leader.is_some() && committed >= partition.high_watermark
    })
}
