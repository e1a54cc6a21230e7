//! The faults that are done to the cluster, at the moment when a handler is about to get a record.

use broker_sim::{Cluster, Error, Result};
use fastrand::Rng;

use super::Fault;
use crate::record::TopicPartition;

/// Clients ask these again by themselves. A lost `JoinGroup` would leave a ghost in the group for a whole session.
const REPEATABLE_APIS: [&str; 5] = ["Produce", "Fetch", "OffsetCommit", "TxnOffsetCommit", "EndTxn"];

/// Says what it has done.
pub(super) fn strike(
    cluster: &Cluster,
    fault: Fault,
    mut choices: Rng,
    group: &str,
    name: &TopicPartition,
) -> Result<String> {
    match fault {
        Fault::Redelivery => unreachable!("that is done to a listener, not to the cluster"),
        Fault::Rebalance => Ok(format!("evicted {} member(s) of the group", evict_members(cluster, group)?)),
        Fault::LostReplies => {
            let mut lost = Vec::new();
            for api in REPEATABLE_APIS {
                let count = choices.usize(1..=2);
                cluster.lose_next_replies(api, count)?;
                lost.push(format!("{count} {api}"));
            }
            Ok(format!("lost the next replies: {}", lost.join(", ")))
        }
        Fault::Failover => {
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
