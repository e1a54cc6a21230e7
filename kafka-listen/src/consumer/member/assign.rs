//! Takes partitions on: the subscription, and where each partition starts.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Member;
use super::history::History;
use super::partition::{CommitState, FetchState, Partition};
use crate::admin::OffsetSpec;
use crate::client::rdkafka::consumer::{Committed, Severity};
use crate::config::StartFrom;
use crate::consumer::Phase;
use crate::consumer::topics::Topics;
use crate::health::ProblemKind;
use crate::policy::commit_metadata::CommitMetadata;
use crate::policy::done_map::DoneMap;
use crate::policy::window::{Checkpoint, Position, Window};
use crate::record::TopicPartition;

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);
const LOOKUP_BACKOFF: Duration = Duration::from_millis(100);

/// How long after its admission a member may still hear of partitions that came with it.
const ASSIGNMENT_WAIT: Duration = Duration::from_secs(2);

/// Where a partition starts.
pub(super) enum Start {
    Committed(Committed),
    /// The group is new, and starts from the end of the log.
    Latest(Position),
    Earliest,
}

impl Member {
    /// Brings the subscription, or the fixed assignment, in line with the topics that exist.
    pub(super) fn follow(&mut self, topics: Arc<Topics>) {
        let before = std::mem::replace(&mut self.topics, topics);
        if let Some(fixed) = &self.context.settings.partitions {
            let mut ours = self.topics.fixed_share(fixed, self.index, self.context.settings.consumers);
            // No group takes away the partitions of a topic that has been deleted.
            self.needs_new_consumer |=
                self.partitions.iter().any(|held| ours.binary_search(&held.name).is_err());
            ours.retain(|name| self.position_of(name).is_none());
            if ours.is_empty() {
                self.status.phase.send_replace(Phase::Joined);
            } else {
                self.assign(&ours);
            }
        } else if !self.topics.names().eq(before.names()) {
            self.awaits_assignment |= before.partition_count() == 0;
            if let Err(error) = self.consumer.subscribe(self.topics.names()) {
                self.dispatcher.fail(ProblemKind::Fatal, format!("cannot subscribe: {error}"));
            }
        } else if self.topics.partition_count() != before.partition_count() {
            self.consumer.refresh_metadata();
        }
        if self.topics.partition_count() == 0 {
            self.awaits_assignment = false;
            self.status.phase.send_replace(Phase::Joined);
        }
    }

    /// Under the `consumer` protocol, librdkafka does not tell a member that it is to have no partitions.
    pub(super) fn notice_empty_assignment(&mut self, now: Instant) {
        if !(self.awaits_assignment && self.consumer.has_member_epoch()) {
            self.admitted_at = None;
        } else if now - *self.admitted_at.get_or_insert(now) >= ASSIGNMENT_WAIT {
            self.awaits_assignment = false;
            self.status.phase.send_replace(Phase::Joined);
        }
    }

    pub(super) fn assign(&mut self, names: &[TopicPartition]) {
        self.commits.allow();
        self.commits.for_others.clear();
        // The ids come first. If a topic is recreated between the two, its old id then goes with no commit at all.
        self.look_up_topic_ids(names);
        let Some(starts) = self.find_starts(names) else {
            // We are leaving. The group still needs its answer, and nothing will read these.
            return self.answer_assign(names.iter().map(|name| (name.clone(), None)).collect());
        };
        self.awaits_assignment = false;
        // A rebalance pauses the partitions that we keep, and librdkafka may resume them a batch too early.
        self.partitions.iter_mut().for_each(|kept| kept.fetch.must_seek = true);

        let mut positions = Vec::new();
        for (name, start) in names.iter().zip(starts) {
            let partition = self.open(name.clone(), start);
            positions.push((name.clone(), Some(partition.window.next())));
            self.partitions.push(partition);
        }
        self.partitions.sort_by(|a, b| a.name.cmp(&b.name));
        self.hurry_fetches();
        self.answer_assign(positions);
        if !names.is_empty() {
            tracing::info!(listener = self.context.id, partitions = %summary(names), "assigned");
        }

        // The hook may seek, which goes by this report.
        self.report(Instant::now());
        self.status.phase.send_modify(|phase| *phase = Phase::Assigned.max(*phase));
        let hook = self.run_hook(self.context.on_assigned.as_ref(), names);
        // A shutdown waits for it too, or the revocation hook could run first.
        let is_out_of_time =
            |member: &Self| member.dispatcher.stop.deadline().is_some_and(|at| at <= Instant::now());
        if !self
            .turn_until(self.context.drain_deadline(), |member| hook.is_finished() || is_out_of_time(member))
        {
            tracing::warn!(
                listener = self.context.id,
                "the assignment hook is slow; handling starts without it"
            );
        }
        if self.dispatcher.stop.deadline().is_none() {
            self.partitions.iter_mut().for_each(|partition| partition.gated = false);
        }
        self.report(Instant::now());
        self.status.phase.send_replace(Phase::Joined);
    }

    pub(super) fn answer_assign(&mut self, positions: Vec<(TopicPartition, Option<Position>)>) {
        if let Err(error) = self.consumer.assign(&positions, self.context.settings.partitions.is_some()) {
            self.dispatcher.fail(ProblemKind::Fatal, format!("cannot take its partitions: {error}"));
        }
    }

    fn open(&self, name: TopicPartition, start: Start) -> Partition {
        let starts_blind = matches!(start, Start::Earliest);
        let (position, inherited, stored) = match start {
            Start::Committed(Committed { position, metadata }) => {
                let text = CommitMetadata::decode(&metadata, position.offset).done_map;
                let inherited = DoneMap::decode(text, position.offset);
                // Foreign metadata stays until we have progress of our own to store.
                let (done_map, described_end) = inherited
                    .as_ref()
                    .map_or((String::new(), position.offset), |map| (text.to_owned(), map.end));
                (position, inherited, Some(Checkpoint { position, done_map, described_end }))
            }
            Start::Latest(position) => (position, None, None),
            // If the log starts later, librdkafka moves on to there. Asking first would cost a round trip.
            Start::Earliest => (Position::without_epoch(0), None, None),
        };
        // librdkafka checks a position against the log's leader epochs when it seeks, but not when it starts.
        let must_seek = position.offset > 0 && position.epoch >= 0;
        let thread = std::thread::current();
        Partition {
            queue: self.consumer.open_queue(&name, move || thread.unpark()),
            assigned: self.dispatcher.open(self.topics.hops_of(&name.topic).unwrap_or(0)),
            window: Window::new(position, inherited, self.context.settles_out_of_order()),
            name,
            restart: None,
            is_obsolete: false,
            history: History::default(),
            gated: true,
            fetch: FetchState { starts_blind, must_seek, ..FetchState::default() },
            commit: CommitState { stored, ..CommitState::default() },
            oldest: None,
        }
    }

    /// Asks until the cluster answers. `None` if the member has to leave first.
    pub(super) fn find_starts(&mut self, names: &[TopicPartition]) -> Option<Vec<Start>> {
        let subject = format!("start {}", self.index);
        let mut starts = None;
        while starts.is_none() && !self.is_leaving() {
            match self.look_up_starts(names) {
                Ok(found) => starts = Some(found),
                Err((Severity::Fatal | Severity::Evicted, message)) => {
                    self.dispatcher.fail(ProblemKind::Fatal, message)
                }
                Err((_, message)) => {
                    self.context.problems.raise(ProblemKind::Fetch, &subject, message);
                    self.turn_until(Instant::now() + LOOKUP_BACKOFF, |_| false);
                }
            }
        }
        self.context.problems.withdraw(ProblemKind::Fetch, &subject);
        starts
    }

    fn look_up_starts(&mut self, names: &[TopicPartition]) -> Result<Vec<Start>, (Severity, String)> {
        let group = &self.context.settings.group;
        let committed = |names: &[TopicPartition]| {
            let found = self.consumer.committed(names, LOOKUP_TIMEOUT);
            found.map_err(|error| {
                (error.severity, format!("cannot read the offsets of group `{group}`: {error}"))
            })
        };
        let mut ours = committed(names)?;
        let mut latest = BTreeMap::new();
        if self.context.settings.from == StartFrom::Latest && ours.is_empty() && !names.is_empty() {
            // A partition with no commit is new, and is read from its start, unless the whole group is new.
            let first = self.context.first_partitions.lock().clone().into_iter();
            let same_topic = first.filter(|(name, id)| self.topic_id(&name.topic) == *id);
            let all: Vec<TopicPartition> = same_topic.map(|(name, _)| name).collect();
            let stored = committed(&all)?;
            if stored.is_empty() {
                let admin = self.context.admin.clone();
                let ends = self.wait_for(admin.positions(&all, OffsetSpec::Latest));
                let ends = ends.ok_or((Severity::Retriable, "the member is leaving".to_owned()))?;
                latest = ends.map_err(|error| {
                    (Severity::Retriable, format!("cannot find the end of the log: {error}"))
                })?;
            }
            ours = stored;
        }
        let starts = names.iter().map(|name| match (ours.remove(name), latest.remove(name)) {
            (Some(committed), _) if self.is_for_deleted_topic(name, &committed) => {
                self.report_recreation(&name.topic);
                Start::Earliest
            }
            (Some(committed), _) => Start::Committed(committed),
            (None, Some(end)) => Start::Latest(end),
            (None, None) => Start::Earliest,
        });
        let starts = starts.collect();
        // Committed for all at once, or the next member would take its partitions for new ones.
        self.commits.for_others = latest.into_iter().collect();
        Ok(starts)
    }

    fn is_for_deleted_topic(
        &self,
        name: &TopicPartition,
        Committed { position, metadata }: &Committed,
    ) -> bool {
        let written_for = CommitMetadata::decode(metadata, position.offset).incarnation;
        written_for
            .zip(self.incarnation(&name.topic))
            .is_some_and(|(old, current)| old.was_replaced_by(&current))
    }

    /// Asks which ids the topics have now. Without an answer, those of the last metadata refresh have to do.
    fn look_up_topic_ids(&mut self, names: &[TopicPartition]) {
        let topics = Vec::from_iter(BTreeSet::from_iter(names.iter().map(|name| name.topic.clone())));
        let admin = self.context.admin.clone();
        let described = self.wait_for(admin.describe(&topics)).and_then(Result::ok).unwrap_or_default();
        for topic in &topics {
            if let Some(id) = described.get(topic).and_then(|found| found.id).or_else(|| self.topic_id(topic))
            {
                self.note_topic_id(topic, id);
            }
        }
    }
}

/// A list of partitions that is short enough to log.
pub(in crate::consumer) fn summary(names: &[TopicPartition]) -> String {
    const SHOWN: usize = 12;
    let shown: Vec<String> = names.iter().take(SHOWN).map(ToString::to_string).collect();
    match names.len().saturating_sub(SHOWN) {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
