//! Looking at consumer groups, and evicting their members.

use serde::{Deserialize, Serialize};

use super::{Cluster, no_coordinator};
use crate::controller::OFFSETS_TOPIC;
use crate::error::{Error, Result};
use crate::group::{GroupCoordinator, GroupProtocol, GroupState, MemberRef, MemberSummary};

/// A consumer group, as its coordinator sees it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct GroupInfo {
    /// The `group.id`.
    pub id: String,
    /// The broker that coordinates it.
    pub coordinator: i32,
    /// Who assigns its partitions.
    pub protocol: GroupProtocol,
    /// Whether it is empty, rebalancing or stable.
    pub state: GroupState,
    /// The generation of a classic group, or the epoch of a consumer group.
    pub generation: i32,
    /// The assignor in use, such as `cooperative-sticky` or `uniform`.
    pub assignor: Option<String>,
    /// The members, in order of id.
    pub members: Vec<GroupMember>,
    /// The replicated commits, in order of topic and partition.
    pub offsets: Vec<GroupOffset>,
}

impl GroupInfo {
    /// What the group has committed for one partition.
    pub fn committed(&self, topic: &str, partition: i32) -> Option<&GroupOffset> {
        self.offsets.iter().find(|entry| entry.topic == topic && entry.partition == partition)
    }

    /// The sum of the known lags. A partition with no commit is not counted.
    pub fn lag(&self) -> i64 {
        self.offsets.iter().filter_map(|entry| entry.lag).fold(0, i64::saturating_add)
    }
}

/// One member of a group.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct GroupMember {
    /// The member id, which [`Cluster::evict_member`] takes.
    pub id: String,
    /// The `group.instance.id` of a static member.
    pub instance_id: Option<String>,
    /// The `client.id`.
    pub client_id: String,
    /// The address that it connects from, as Kafka prints it: `/127.0.0.1`.
    pub client_host: String,
    /// Its topics and partition numbers.
    pub partitions: Vec<(String, i32)>,
}

/// A group's commit for one partition.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct GroupOffset {
    /// The topic's name.
    pub topic: String,
    /// The partition's number.
    pub partition: i32,
    /// The next offset that the group will read.
    pub offset: i64,
    /// The leader epoch, if the client committed one.
    pub leader_epoch: Option<i32>,
    /// The text that the client stored with the offset.
    pub metadata: String,
    /// The high watermark minus the offset. `None` while the partition has no leader.
    pub lag: Option<i64>,
}

impl Cluster {
    /// Every group, in order of id.
    ///
    /// Fails with [`Error::NoCoordinator`] while a partition of `__consumer_offsets` cannot be read.
    pub fn groups(&self) -> Result<Vec<GroupInfo>> {
        let mut groups = Vec::new();
        for broker in self.coordinators(OFFSETS_TOPIC)? {
            let listed =
                self.block_on(async move { broker.groups.read_all(&broker, GroupCoordinator::list).await });
            for listed in listed.map_err(no_coordinator)?.into_iter().flatten() {
                groups.extend(self.find_group(&listed.group_id)?);
            }
        }
        groups.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(groups)
    }

    /// One group, with its members, commits and lag.
    ///
    /// Fails with [`Error::UnknownGroup`] until someone has joined the group or committed for it.
    pub fn group(&self, group_id: &str) -> Result<GroupInfo> {
        self.find_group(group_id)?.ok_or_else(|| Error::UnknownGroup(group_id.to_owned()))
    }

    /// Removes a member as if its session had timed out. The group rebalances, and the member's next
    /// heartbeat or commit fails with `UNKNOWN_MEMBER_ID`.
    pub fn evict_member(&self, group_id: &str, member_id: &str) -> Result<()> {
        let unknown_group = || Error::UnknownGroup(group_id.to_owned());
        let broker = self.group_coordinator(group_id)?.ok_or_else(unknown_group)?;
        let (key, group, member) = (group_id.to_owned(), group_id.to_owned(), member_id.to_owned());
        let results = self.block_on(async move {
            let evict = broker.groups.write(&broker, &key, move |groups, step| {
                let who = MemberRef { member_id: &member, instance_id: None };
                groups.has_group(&group).then(|| groups.leave(step, &group, &[who]))
            });
            evict.await
        });
        results.map_err(no_coordinator)?.ok_or_else(unknown_group)?[0]
            .map_err(|_| Error::UnknownMember { group: group_id.to_owned(), member: member_id.to_owned() })
    }

    fn find_group(&self, group_id: &str) -> Result<Option<GroupInfo>> {
        let Some(broker) = self.group_coordinator(group_id)? else { return Ok(None) };
        let (coordinator, key, wanted) = (broker.id, group_id.to_owned(), group_id.to_owned());
        let summary = self.block_on(async move {
            broker.groups.read(&broker, &key, move |groups, step| groups.summary(step.catalog, &wanted)).await
        });
        let Some(summary) = summary.map_err(no_coordinator)? else { return Ok(None) };

        let members = summary.members.into_iter().map(
            |MemberSummary { member_id, instance_id, client, partitions }| GroupMember {
                id: member_id,
                instance_id,
                client_id: client.id,
                client_host: client.host,
                partitions,
            },
        );
        let offsets = summary.offsets.into_iter().map(|(topic, partition, committed)| {
            let led = self
                .leader(&topic, partition)
                .ok()
                .and_then(|leader| leader.partition(&topic, partition).ok());
            GroupOffset {
                lag: led.map(|led| led.high_watermark().saturating_sub(committed.offset)),
                topic,
                partition,
                offset: committed.offset,
                leader_epoch: Some(committed.leader_epoch).filter(|epoch| *epoch >= 0),
                metadata: committed.metadata,
            }
        });
        Ok(Some(GroupInfo {
            id: group_id.to_owned(),
            coordinator,
            protocol: summary.protocol,
            state: summary.state,
            generation: summary.generation,
            assignor: summary.assignor,
            members: members.collect(),
            offsets: offsets.collect(),
        }))
    }
}
