//! Committing, fetching, deleting and expiring offsets.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::OffsetCommitRequest;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponsePartitions, OffsetFetchResponseTopics,
};

use super::classic::ClassicGroup;
use super::context::{Context, text};
use super::offsets::{Committed, Offsets};
use super::{Group, GroupCoordinator, Identity, Step};
use crate::shard::Catalog;

type Verdict = Result<(), ResponseError>;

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
        step: &mut Step<'_>,
        request: &OffsetCommitRequest,
        version: i16,
    ) -> Result<Vec<Verdict>, ResponseError> {
        let who = Identity::new(&request.member_id, &request.group_instance_id);
        let generation = request.generation_id_or_member_epoch;
        self.update(step, &request.group_id, |cx, slot, offsets| {
            match slot {
                Some(Group::Classic(group)) => group.admit_commit(cx, who, generation)?,
                Some(Group::Consumer(group)) => group.admit_commit(cx, request, version)?,
                None if generation < 0 => *slot = Some(Group::Classic(ClassicGroup::default())),
                None if version >= 9 => return Err(ResponseError::GroupIdNotFound),
                None => return Err(ResponseError::IllegalGeneration),
            }
            let retention = Some(request.retention_time_ms).filter(|retention| *retention != -1);
            let mut verdicts = Vec::new();
            for topic in &request.topics {
                let shape = cx.catalog.shape(&topic.name);
                verdicts.extend(topic.partitions.iter().map(|partition| {
                    let shape = shape.ok_or(ResponseError::UnknownTopicOrPartition)?;
                    let metadata = partition.committed_metadata.as_deref().unwrap_or_default();
                    // Kafka measures it as a Java string.
                    if metadata.encode_utf16().count() > cx.config.offset_metadata_max_bytes {
                        return Err(ResponseError::OffsetMetadataTooLarge);
                    }
                    let committed = Committed {
                        offset: partition.committed_offset,
                        leader_epoch: partition.committed_leader_epoch.max(-1),
                        metadata: metadata.to_owned(),
                        committed_at: cx.now,
                        expires_at: retention.map(|retention| cx.now.saturating_add(retention)),
                        topic_id: shape.id,
                    };
                    offsets.store(cx, &topic.name, partition.partition_index, Some(committed));
                    Ok(())
                }));
            }
            Ok(verdicts)
        })
    }

    /// Topics must be named. A `stable` fetch sees every commit, so its reply must wait for their replication.
    pub fn fetch_offsets(
        &self,
        catalog: &dyn Catalog,
        request: &OffsetFetchRequestGroup,
        stable: bool,
    ) -> Result<Vec<OffsetFetchResponseTopics>, ResponseError> {
        if let Some(Group::Consumer(group)) = self.groups.get(request.group_id.as_str()) {
            group.admit_fetch(request.member_id.as_deref(), request.member_epoch)?;
        }
        let mut view = self.offsets.view(&request.group_id, stable);
        view.retain(|(topic, _), committed| committed.topic_exists(topic, catalog));
        let answer = |topic: &str, partitions: &[i32]| {
            let partitions = partitions.iter().map(|index| {
                let partition = OffsetFetchResponsePartitions::default().with_partition_index(*index);
                match view.get(&(topic, *index)) {
                    Some(committed) => partition
                        .with_committed_offset(committed.offset)
                        .with_committed_leader_epoch(committed.leader_epoch)
                        .with_metadata(Some(text(&committed.metadata))),
                    None => partition.with_committed_offset(-1),
                }
            });
            OffsetFetchResponseTopics::default()
                .with_name(text(topic))
                .with_topic_id(catalog.shape(topic).map(|shape| shape.id).unwrap_or_default())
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
        step: &mut Step<'_>,
        group_id: &str,
        partitions: &[(&str, i32)],
    ) -> Result<Vec<Verdict>, ResponseError> {
        self.update(step, group_id, |cx, slot, offsets| {
            let group = slot.as_ref().ok_or(ResponseError::GroupIdNotFound)?;
            if !group.is_empty() && matches!(group, Group::Classic(group) if !group.has_consumers()) {
                return Err(ResponseError::NonEmptyGroup);
            }
            let verdict = |&(topic, index): &(&str, i32)| {
                if cx.catalog.shape(topic).is_none_or(|shape| !(0..shape.partitions).contains(&index)) {
                    return Err(ResponseError::UnknownTopicOrPartition);
                }
                if group.is_subscribed(topic) {
                    return Err(ResponseError::GroupSubscribedToTopic);
                }
                offsets.store(cx, topic, index, None);
                Ok(())
            };
            Ok(partitions.iter().map(verdict).collect())
        })
    }
}

/// Deletes the offsets that nobody has needed for the retention time, then the group if nothing is left of it.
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
