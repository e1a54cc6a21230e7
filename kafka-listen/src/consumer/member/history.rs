//! Notices that a log is no longer the one that was being read: it was truncated, trimmed, or its topic recreated.

use super::Member;
use crate::admin::TopicId;
use crate::health::ProblemKind;
use crate::policy::commit_metadata::{self, Incarnation};
use crate::policy::record_slice::RecordSlice;
use crate::policy::window::Position;
use crate::record::{TopicName, TopicPartition};

/// What is known of a partition's leader epochs. Zero stands for "not known", since no epoch is below it.
#[derive(Default)]
pub(super) struct History {
    /// That of the current leader.
    leader_epoch: i32,
    /// That of the last record.
    record_epoch: i32,
    /// The leader epoch under which a jump in offsets last proved to be real.
    confirmed_epoch: i32,
    /// The jump, from one offset to another, that a second fetch is checking.
    doubted_jump: Option<(i64, i64)>,
}

impl History {
    /// Whether a jump ahead is a gap in the log's offsets. If not, it is to be fetched again.
    ///
    /// After a change of leader, librdkafka goes back to where a truncated log diverges, and drops the records in its
    /// queue. If the listener was further behind than that, it would never see those.
    fn trusts_jump(&mut self, from: Position, to: i64) -> bool {
        if self.doubted_jump.replace((from.offset, to)) == Some((from.offset, to)) {
            self.confirmed_epoch = self.leader_epoch;
        }
        self.leader_epoch <= self.confirmed_epoch.max(from.epoch)
    }
}

impl Member {
    /// Checks that the log goes on with these records from where we are.
    pub(super) fn records_follow_on(&mut self, index: usize, slice: &RecordSlice) -> bool {
        if !self.follows_on(index, slice.first_offset()) {
            return false;
        }
        let partition = &mut self.partitions[index];
        let (name, last_epoch) = (partition.name.clone(), slice.get(slice.len() - 1).leader_epoch());
        // Epochs never fall within one history. A replica with an older one has taken over, and Kafka cannot say
        // where the two diverge.
        if (0..std::mem::replace(&mut partition.history.record_epoch, last_epoch))
            .contains(&slice.get(0).leader_epoch())
        {
            let start = self.consumer.watermarks(&name).0.unwrap_or(0);
            self.restart(index, Position::without_epoch(start));
            self.report_gap(
                &name,
                "its log was truncated and replaced by an older one, so it is read from the start",
            );
            return false;
        }
        let window = &partition.window;
        if window.has_inherited() && slice.iter().any(|record| window.contradicts_inherited(record)) {
            self.report_gap(&name, "its log was truncated below work that was finished beyond the commit");
        }
        true
    }

    /// Checks that the log goes on at `offset` from where we are. If not, the rest of what was fetched is void.
    pub(super) fn follows_on(&mut self, index: usize, offset: i64) -> bool {
        let partition = &mut self.partitions[index];
        let next = partition.window.next();
        if std::mem::take(&mut partition.fetch.starts_blind) || offset == next.offset {
            return true;
        }
        // Any change of metadata that explains this is in the queue of events by now.
        self.serve_events();
        let partition = &mut self.partitions[index];
        let (name, expected) = (partition.name.clone(), next.offset);
        if !partition.is_current() {
            return false;
        }
        if offset < expected {
            let first_open = partition.window.first_open();
            let restart = if first_open.offset < offset { first_open } else { Position { offset, ..next } };
            self.restart(index, restart);
            let what = format!(
                "it went back from offset {expected} to {offset}, as its log was truncated or recreated"
            );
            self.report_gap(&name, &format!("{what}, so reading restarts at {}", restart.offset));
            return false;
        }
        if !partition.history.trusts_jump(next, offset) {
            partition.fetch.must_seek = true;
            return false;
        }
        if let Some(start) = self.consumer.watermarks(&name).0.filter(|start| *start > expected) {
            let last = start.min(offset) - 1;
            self.report_gap(
                &name,
                &format!("offsets {expected} to {last} were deleted before they were read"),
            );
        }
        true
    }

    pub(super) fn note_leader_epoch(&mut self, name: &TopicPartition, epoch: i32) {
        if let Some(history) = self.position_of(name).map(|index| &mut self.partitions[index].history)
            && epoch > history.leader_epoch
        {
            (history.leader_epoch, history.doubted_jump) = (epoch, None);
        }
    }

    /// Takes note of the id that a topic has now.
    pub(super) fn note_topic_id(&mut self, topic: &TopicName, id: TopicId) {
        if self.topic_ids.get(topic).is_some_and(|known| *known != id) {
            self.note_recreation(topic);
        }
        self.topic_ids.insert(topic.clone(), id);
    }

    /// librdkafka would keep the offsets, the leader epochs and the partitions of the deleted topic. So the member
    /// leaves its group, and joins again with a new consumer.
    pub(super) fn note_recreation(&mut self, topic: &TopicName) {
        self.topic_ids.remove(topic);
        self.needs_new_consumer = true;
        self.context.refresh_now.notify_one();
        for partition in self.partitions.iter_mut().filter(|partition| partition.name.topic == *topic) {
            partition.is_obsolete = true;
            self.dispatcher.stop_dispatch(&[partition.assigned.id]);
        }
        self.report_recreation(topic);
    }

    pub(super) fn report_recreation(&self, topic: &TopicName) {
        let message = format!("topic `{topic}` was deleted and created again, so it is read from the start");
        self.context.problems.raise(ProblemKind::Gap, topic, message);
    }

    pub(super) fn topic_id(&self, topic: &TopicName) -> Option<TopicId> {
        self.topic_ids.get(topic).copied().or_else(|| self.topics.id_of(topic))
    }

    /// What the metadata of a commit says of the topic. `None` if the broker has no ids, or no room for one.
    pub(super) fn incarnation(&self, topic: &TopicName) -> Option<Incarnation> {
        let id = self.topic_id(topic);
        let id = id.filter(|_| commit_metadata::has_room_for_incarnation(self.commits.metadata_limit()))?;
        Some(Incarnation::new(&self.cluster_id, id.0))
    }

    fn report_gap(&self, name: &TopicPartition, what: &str) {
        self.context.problems.raise(ProblemKind::Gap, &name.to_string(), format!("{name}: {what}"));
    }
}
