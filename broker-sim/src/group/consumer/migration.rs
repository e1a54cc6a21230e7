//! Turning a live classic group into a consumer group, and back. Members keep their partitions.

use std::collections::BTreeMap;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::ConsumerProtocolSubscription;
use kafka_protocol::messages::consumer_protocol_assignment::TopicPartition;

use super::member::{ClassicMemberMetadata, ConsumerMember, Progress, Subscription};
use super::{ConsumerGroup, PartitionSet, by_topic};
use crate::error::ApiError;
use crate::group::GroupState;
use crate::group::classic::{self, ClassicGroup};
use crate::group::context::{ClientInfo, Context};
use crate::group::embedded::{self, Protocol};
use crate::shard::Catalog;
use crate::strings::text;

/// Builds the consumer group that replaces `old`. It writes no records.
pub(in crate::group) fn upgrade(cx: &mut Context<'_>, old: &ClassicGroup) -> Result<ConsumerGroup, ApiError> {
    let group_id = cx.group_id;
    let refuse = |reason: &str| {
        let message = format!("The classic group {group_id} cannot become a consumer group: {reason}.");
        ApiError::new(ResponseError::GroupIdNotFound, message)
    };
    if !cx.config.allow_upgrade {
        return Err(refuse("group.consumer.migration.policy forbids it"));
    } else if !old.has_consumers() {
        return Err(refuse("its members are not consumers"));
    } else if old.members.len() > cx.config.consumer_max_size {
        return Err(refuse("it is larger than group.consumer.max.size"));
    }

    let epoch = old.generation.max(1);
    let mut group = ConsumerGroup { epoch, target_epoch: epoch, ..ConsumerGroup::default() };
    for (member_id, member) in &old.members {
        let offer = member.protocols.first().and_then(|protocol| embedded::subscription(&protocol.metadata));
        let (offer, assignment) = offer
            .zip(embedded::assignment(&member.assignment))
            .ok_or_else(|| refuse("a member's subscription or assignment is malformed"))?;
        if assignment.user_data.is_some_and(|data| !data.is_empty()) {
            return Err(refuse("its assignor keeps data of its own in the assignments"));
        }
        let assigned =
            assignment.assigned_partitions.iter().map(|topic| (&**topic.topic, &topic.partitions[..]));
        let target = by_id(cx.catalog, assigned);
        let assigned = target.iter().map(|partition| (*partition, epoch)).collect();
        let classic_metadata = ClassicMemberMetadata {
            session_timeout_ms: member.session_timeout_ms,
            protocols: member.protocols.clone(),
        };
        let instance_id = member.instance_id.as_deref();
        let member = ConsumerMember {
            subscription: subscription(
                &offer,
                classic_metadata,
                instance_id,
                &member.client,
                member.rebalance_timeout_ms,
            ),
            progress: Progress { epoch, previous_epoch: epoch, assigned, ..Progress::default() },
            target,
            ..ConsumerMember::default()
        };
        group.members.insert(member_id.clone(), member);
    }
    group.loaded(cx);
    Ok(group)
}

/// Replaces the records of a group that has only classic members left with those of a classic group.
pub(in crate::group) fn downgrade(cx: &mut Context<'_>, old: &ConsumerGroup) -> Option<ClassicGroup> {
    if !cx.config.allow_downgrade || !(1..=cx.config.classic_max_size).contains(&old.members.len()) {
        return None;
    }
    let members = old.members.iter().map(|(member_id, member)| {
        let (subscription, classic_metadata) = (&member.subscription, member.subscription.classic.as_ref()?);
        let member = classic::ClassicMember {
            instance_id: subscription.instance_id.clone(),
            client: subscription.client.clone(),
            rebalance_timeout_ms: subscription.rebalance_timeout_ms,
            session_timeout_ms: classic_metadata.session_timeout_ms,
            protocols: classic_metadata.protocols.clone(),
            assignment: classic_assignment(cx.catalog, member, classic_metadata.protocols.first()?),
            session: classic::Session::default(),
        };
        Some((member_id.clone(), member))
    });
    let members: BTreeMap<_, _> = members.collect::<Option<_>>()?;
    old.erase(cx);
    // The members use the last target epoch as their generation.
    Some(ClassicGroup::adopt(cx, old.target_epoch, members, old.state() == GroupState::Stable))
}

pub(super) fn subscription(
    offer: &ConsumerProtocolSubscription,
    classic_metadata: ClassicMemberMetadata,
    instance_id: Option<&str>,
    client: &ClientInfo,
    rebalance_timeout_ms: i32,
) -> Subscription {
    Subscription {
        instance_id: instance_id.map(str::to_owned),
        rack_id: offer.rack_id.as_deref().filter(|rack| !rack.is_empty()).map(str::to_owned),
        client: client.clone(),
        topics: offer.topics.iter().map(ToString::to_string).collect(),
        rebalance_timeout_ms,
        classic: Some(classic_metadata),
        ..Subscription::default()
    }
}

/// Leaves out topics that do not exist.
pub(super) fn by_id<'a>(
    catalog: &dyn Catalog,
    named: impl Iterator<Item = (&'a str, &'a [i32])>,
) -> PartitionSet {
    let known = named.filter_map(|(name, indexes)| Some((catalog.topic_metadata(name)?.id, indexes)));
    known.flat_map(|(id, indexes)| indexes.iter().map(move |index| (id, *index))).collect()
}

pub(super) fn classic_assignment(
    catalog: &dyn Catalog,
    member: &ConsumerMember,
    protocol: &Protocol,
) -> Bytes {
    let named = by_topic(member.progress.assigned.keys()).into_iter().filter_map(|(id, indexes)| {
        Some(TopicPartition::default().with_topic(text(catalog.name_of(id)?)).with_partitions(indexes))
    });
    embedded::encode_assignment(named.collect(), &protocol.metadata)
}
