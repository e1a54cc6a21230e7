//! Committing, fetching, deleting and expiring offsets.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::OffsetCommitRequest;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponsePartitions, OffsetFetchResponseTopics,
};

use super::classic::ClassicGroup;
use super::committed::CommittedOffset;
use super::context::Context;
use super::offsets::Offsets;
use super::{Group, GroupCoordinator, GroupStep, MarkerGuard, MemberRef};
use crate::batch::Marker;
use crate::shard::{Catalog, ProducerIdAndEpoch};
use crate::strings::text;

type PartitionResult = Result<(), ResponseError>;

impl Group {
    fn is_subscribed(&self, topic: &str) -> bool {
        match self {
            Group::Classic(group) => group.is_subscribed(topic),
            Group::Consumer(group) => group.is_subscribed(topic),
        }
    }
}

impl GroupCoordinator {
    /// Gives a result for each partition, in request order. Topics must be named, and must exist.
    pub fn commit(
        &mut self,
        step: &mut GroupStep<'_>,
        request: &OffsetCommitRequest,
        version: i16,
    ) -> Result<Vec<PartitionResult>, ResponseError> {
        let who = MemberRef::new(&request.member_id, &request.group_instance_id);
        let generation = request.generation_id_or_member_epoch;
        self.update(step, &request.group_id, |cx, slot, offsets| {
            match slot {
                Some(Group::Classic(group)) => group.validate_commit(cx, who, generation)?,
                Some(Group::Consumer(group)) => group.validate_commit(cx, request, version)?,
                None if generation < 0 => *slot = Some(Group::Classic(ClassicGroup::default())),
                None if version >= 9 => return Err(ResponseError::GroupIdNotFound),
                None => return Err(ResponseError::IllegalGeneration),
            }
            Ok(store_each(cx, request, |cx, topic, index, committed| {
                offsets.store(cx, topic, index, Some(committed))
            }))
        })
    }

    /// Take the guard before asking the transaction coordinator to verify the producer's transaction.
    pub fn guard(&self, producer: ProducerIdAndEpoch) -> MarkerGuard {
        self.offsets.pending.guard(producer.id)
    }

    /// As [`GroupCoordinator::commit`], but the offsets are pending until the producer's next marker.
    pub fn commit_in_transaction(
        &mut self,
        step: &mut GroupStep<'_>,
        request: &OffsetCommitRequest,
        producer: ProducerIdAndEpoch,
        guard: MarkerGuard,
    ) -> Result<Vec<PartitionResult>, ResponseError> {
        if guard != self.guard(producer) {
            // A marker may have ended the transaction. The client retries, and the retry is verified again.
            return Err(ResponseError::CoordinatorNotAvailable);
        }
        let who = MemberRef::new(&request.member_id, &request.group_instance_id);
        let generation = request.generation_id_or_member_epoch;
        // Older producers do not send the member id or generation with their commits.
        let is_anonymous = generation < 0 && who.member_id.is_empty() && who.instance_id.is_none();
        step.effects.transaction = Some(producer);
        self.update(step, &request.group_id, |cx, slot, offsets| {
            match slot {
                None if generation < 0 => *slot = Some(Group::Classic(ClassicGroup::default())),
                None => return Err(ResponseError::IllegalGeneration),
                Some(group) if is_anonymous || generation < 0 && group.is_empty() => {}
                Some(Group::Classic(group)) => _ = group.current_member(who, generation)?,
                Some(Group::Consumer(group)) => match group.validate_commit(cx, request, i16::MAX) {
                    Err(ResponseError::StaleMemberEpoch) => return Err(ResponseError::IllegalGeneration),
                    admitted => admitted?,
                },
            }
            Ok(store_each(cx, request, |cx, topic, index, committed| {
                offsets.store_pending(cx, producer.id, topic, index, committed)
            }))
        })
    }

    /// Writes a transaction's marker, which commits or aborts its pending offsets in every group of this
    /// partition.
    pub fn end_transaction(&mut self, step: &mut GroupStep<'_>, marker: Marker) {
        step.effects.marker = Some(marker);
        self.offsets.store_marker(marker);
    }

    /// Topics must be given by name. A `stable` fetch sees unreplicated commits too, so its response must
    /// wait for their replication. It returns UNSTABLE_OFFSET_COMMIT for an offset that an open transaction
    /// may replace.
    pub fn fetch_offsets(
        &self,
        catalog: &dyn Catalog,
        request: &OffsetFetchRequestGroup,
        stable: bool,
    ) -> Result<Vec<OffsetFetchResponseTopics>, ResponseError> {
        if let Some(Group::Consumer(group)) = self.groups.get(request.group_id.as_str()) {
            group.validate_fetch(request.member_id.as_deref(), request.member_epoch)?;
        }
        let mut view = self.offsets.view(&request.group_id, stable);
        view.retain(|(topic, _), committed| committed.topic_exists(topic, catalog));
        let unstable: BTreeSet<_> = self.offsets.pending.of(&request.group_id).filter(|_| stable).collect();
        let answer = |topic: &str, partitions: &[i32]| {
            let partitions = partitions.iter().map(|index| {
                let partition = OffsetFetchResponsePartitions::default().with_partition_index(*index);
                match view.get(&(topic, *index)) {
                    _ if unstable.contains(&(topic, *index)) => partition
                        .with_committed_offset(-1)
                        .with_error_code(ResponseError::UnstableOffsetCommit.code()),
                    Some(committed) => partition
                        .with_committed_offset(committed.offset)
                        .with_committed_leader_epoch(committed.leader_epoch)
                        .with_metadata(Some(text(&committed.metadata))),
                    None => partition.with_committed_offset(-1),
                }
            });
            OffsetFetchResponseTopics::default()
                .with_name(text(topic))
                .with_topic_id(
                    catalog.topic_metadata(topic).map(|topic_metadata| topic_metadata.id).unwrap_or_default(),
                )
                .with_partitions(partitions.collect())
        };
        Ok(match &request.topics {
            Some(wanted) => {
                wanted.iter().map(|topic| answer(&topic.name, &topic.partition_indexes)).collect()
            }
            None => {
                let (names, indexes): (Vec<&str>, Vec<i32>) = view.keys().copied().unzip();
                let mut indexes = &indexes[..];
                let runs = names.chunk_by(|a, b| a == b);
                runs.map(|run| answer(run[0], indexes.split_off(..run.len()).unwrap_or_default())).collect()
            }
        })
    }

    /// Gives a result for each partition.
    pub fn delete_offsets(
        &mut self,
        step: &mut GroupStep<'_>,
        group_id: &str,
        partitions: &[(&str, i32)],
    ) -> Result<Vec<PartitionResult>, ResponseError> {
        self.update(step, group_id, |cx, slot, offsets| {
            let group = slot.as_ref().ok_or(ResponseError::GroupIdNotFound)?;
            if !group.is_empty() && matches!(group, Group::Classic(group) if !group.has_consumers()) {
                return Err(ResponseError::NonEmptyGroup);
            }
            let outcome = |&(topic, index): &(&str, i32)| {
                if cx
                    .catalog
                    .topic_metadata(topic)
                    .is_none_or(|topic_metadata| !(0..topic_metadata.partitions).contains(&index))
                {
                    return Err(ResponseError::UnknownTopicOrPartition);
                }
                if group.is_subscribed(topic) {
                    return Err(ResponseError::GroupSubscribedToTopic);
                }
                offsets.store(cx, topic, index, None);
                Ok(())
            };
            Ok(partitions.iter().map(outcome).collect())
        })
    }
}

/// Validates each of the request's offsets, and calls `store` with the valid ones.
fn store_each(
    cx: &mut Context<'_>,
    request: &OffsetCommitRequest,
    mut store: impl FnMut(&mut Context<'_>, &str, i32, CommittedOffset),
) -> Vec<PartitionResult> {
    let retention = Some(request.retention_time_ms).filter(|retention| *retention != -1);
    let mut outcomes = Vec::new();
    for topic in &request.topics {
        let topic_metadata = cx.catalog.topic_metadata(&topic.name);
        outcomes.extend(topic.partitions.iter().map(|partition| {
            let topic_metadata = topic_metadata.ok_or(ResponseError::UnknownTopicOrPartition)?;
            let metadata = partition.committed_metadata.as_deref().unwrap_or_default();
            // Kafka measures the metadata as a Java string, in UTF-16 code units.
            if metadata.encode_utf16().count() > cx.config.offset_metadata_max_bytes {
                return Err(ResponseError::OffsetMetadataTooLarge);
            }
            let committed = CommittedOffset {
                offset: partition.committed_offset,
                leader_epoch: partition.committed_leader_epoch.max(-1),
                metadata: metadata.to_owned(),
                committed_at: cx.now,
                expires_at: retention.map(|retention| cx.now.saturating_add(retention)),
                topic_id: topic_metadata.id,
                position: 0,
            };
            store(cx, &topic.name, partition.partition_index, committed);
            Ok(())
        }));
    }
    outcomes
}

/// Deletes the offsets whose retention period has passed, and then the group if it has no members or offsets
/// left.
pub(super) fn expire(cx: &mut Context<'_>, slot: &mut Option<Group>, offsets: &mut Offsets) {
    let Some(group) = slot else { return };
    let (now, retention_ms) = (cx.now, cx.config.offsets_retention_ms);
    offsets.delete_where(cx, |topic, committed| {
        let since = match &*group {
            Group::Classic(group) => group.retained_since(committed.committed_at),
            Group::Consumer(_) => Some(committed.committed_at),
        };
        let deadline = since.map(|since| committed.expires_at.unwrap_or(since.saturating_add(retention_ms)));
        deadline.is_some_and(|deadline| deadline <= now) && !group.is_subscribed(topic)
    });
    if let Some(group) = slot.take_if(|group| group.is_empty() && !offsets.has_any(cx.group_id)) {
        group.erase(cx);
    }
}
