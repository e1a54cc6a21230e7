//! The faults that are done to the cluster, at the moment when a handler is about to get a record.

use broker_sim::{Cluster, Error, Result};
use fastrand::Rng;

use crate::record::TopicPartition;

/// Clients retry these requests. A lost `JoinGroup` would leave a dead member in the group for a whole session.
const REPEATABLE_APIS: [&str; 5] = ["Produce", "Fetch", "OffsetCommit", "TxnOffsetCommit", "EndTxn"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum FaultKind {
    Redelivery,
    Rebalance,
    LostReplies,
    Failover,
}

impl FaultKind {
    /// Any four seeds in a row cover them all.
    pub(super) fn of(seed: u64) -> Self {
        [Self::Redelivery, Self::Rebalance, Self::LostReplies, Self::Failover][(seed % 4) as usize]
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Redelivery => "redelivery",
            Self::Rebalance => "rebalance",
            Self::LostReplies => "lost replies",
            Self::Failover => "failover",
        }
    }
}

/// Applies a fault to the cluster, and describes what it has done.
pub(super) fn strike(
    cluster: &Cluster,
    fault: FaultKind,
    mut choices: Rng,
    group: &str,
    name: &TopicPartition,
) -> Result<String> {
    match fault {
        FaultKind::Redelivery => unreachable!("that is done to a listener, not to the cluster"),
        FaultKind::Rebalance => {
            Ok(format!("evicted {} member(s) of the group", evict_members(cluster, group)?))
        }
        FaultKind::LostReplies => {
            let mut lost = Vec::new();
            for api in REPEATABLE_APIS {
                let count = choices.usize(1..=2);
                cluster.lose_next_replies(api, count)?;
                lost.push(format!("{count} {api}"));
            }
            Ok(format!("lost the next replies: {}", lost.join(", ")))
        }
        FaultKind::Failover => {
            let (broker, role) = match choices.bool() {
                true => (leader_of(cluster, &name.topic, name.partition)?, "the partition's leader"),
                false => (cluster.group(group)?.coordinator, "the group's coordinator"),
            };
            cluster.kill(broker)?;
            // At once, so that a topic with one replica, or a cluster with one broker, goes on too.
            cluster.restart(broker)?;
            Ok(format!("killed and restarted broker {broker}, {role}"))
        }
    }
}

pub(in crate::testing) fn leader_of(cluster: &Cluster, topic: &str, partition: i32) -> Result<i32> {
    let leader = cluster.partition(topic, partition)?.leader;
    leader.ok_or_else(|| Error::NoLeader { topic: topic.to_owned(), partition })
}

/// Returns how many there were.
pub(in crate::testing) fn evict_members(cluster: &Cluster, group: &str) -> Result<usize> {
    let members = cluster.group(group)?.members;
    for member in &members {
        match cluster.evict_member(group, &member.id) {
            Ok(()) | Err(Error::UnknownMember { .. }) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(members.len())
}
