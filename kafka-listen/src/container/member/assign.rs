//! Takes partitions on: the subscription, where each partition starts, and restarts after a seek or a rewind.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Member;
use super::partition::{CommitState, FetchState, Partition};
use crate::admin::{OffsetSpec, TopicId};
use crate::client::consumer::{Committed, Severity};
use crate::config::StartFrom;
use crate::container::Phase;
use crate::container::topics::Topics;
use crate::health::ProblemKind;
use crate::policy::done_map::DoneMap;
use crate::policy::schedule::TenureId;
use crate::policy::window::{Checkpoint, Position, Window};
use crate::record::{TopicName, TopicPartition};

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);
const LOOKUP_BACKOFF: Duration = Duration::from_millis(100);

/// Where a partition starts.
pub(super) enum Start {
    Committed(Committed),
    /// The group is new, and starts from the end of the log.
    Latest(i64),
    Earliest,
}

impl Member {
    /// Brings the subscription, or the fixed assignment, in line with the topics that exist.
    pub(super) fn follow(&mut self, topics: Arc<Topics>) {
        let before = std::mem::replace(&mut self.topics, topics);
        self.ids_in_doubt |= self.partitions.iter().any(|p| self.topics.id_of(&p.name.topic) != p.topic_id);
        if let Some(fixed) = &self.context.settings.partitions {
            let mut ours = self.topics.fixed_share(fixed, self.index, self.context.settings.consumers);
            ours.retain(|name| self.position_of(name).is_none());
            self.assign(&ours);
        } else if !self.topics.names().eq(before.names()) {
            if let Err(trouble) = self.consumer.subscribe(self.topics.names()) {
                self.dispatcher.fail(ProblemKind::Fatal, format!("cannot subscribe: {trouble}"));
            }
        } else if self.topics.partition_count() != before.partition_count() {
            self.consumer.refresh_metadata();
        }
        if self.topics.partition_count() == 0 {
            self.status.phase.send_replace(Phase::Joined);
        }
    }

    pub(super) fn assign(&mut self, names: &[TopicPartition]) {
        self.commits.allow();
        self.commits.for_others.clear();
        let Some(starts) = self.find_starts(names) else {
            // We are stopping. The group still needs its answer, and nothing will read these.
            return self.answer_assign(names.iter().map(|name| (name.clone(), None)).collect());
        };
        let ids = self.current_ids(names.iter().map(|name| &name.topic));
        // A rebalance pauses the partitions that we keep, and librdkafka may resume them a batch too early.
        self.partitions.iter_mut().for_each(|kept| kept.fetch.must_seek = true);

        let mut positions = Vec::new();
        for (name, start) in names.iter().zip(starts) {
            let partition = self.open(name.clone(), ids.get(&name.topic).copied(), start);
            positions.push((name.clone(), Some(partition.window.next())));
            self.partitions.push(partition);
        }
        self.partitions.sort_by(|a, b| a.name.cmp(&b.name));
        self.hurry_fetches();
        self.answer_assign(positions);
        if !names.is_empty() {
            tracing::info!(listener = self.context.id, partitions = %summary(names), "assigned");
        }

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
        if let Err(trouble) = self.consumer.assign(&positions, self.context.settings.partitions.is_some()) {
            self.dispatcher.fail(ProblemKind::Fatal, format!("cannot take its partitions: {trouble}"));
        }
    }

    fn open(&self, name: TopicPartition, topic_id: Option<TopicId>, start: Start) -> Partition {
        let starts_blind = !matches!(
            start,
            Start::Latest(_) | Start::Committed(Committed { position: Position { offset: 1.., .. }, .. })
        );
        let (position, inherited, stored) = match start {
            Start::Committed(Committed { position, metadata }) => {
                let inherited = DoneMap::decode(&metadata, position.offset);
                // Foreign metadata stays until we have progress of our own to store.
                let (metadata, described_end) = match &inherited {
                    Some(map) => (String::from_utf8_lossy(&metadata).into_owned(), map.end),
                    None => (String::new(), position.offset),
                };
                (position, inherited, Some(Checkpoint { position, metadata, described_end }))
            }
            Start::Latest(offset) => (Position::without_epoch(offset), None, None),
            // If the log starts later, librdkafka moves on to there. Asking first would cost a round trip.
            Start::Earliest => (Position::without_epoch(0), None, None),
        };
        let thread = std::thread::current();
        Partition {
            queue: self.consumer.open_queue(&name, move || thread.unpark()),
            tenure: self.dispatcher.open(self.topics.hops_of(&name.topic).unwrap_or(0)),
            window: Window::new(position, inherited, self.context.settles_out_of_order()),
            name,
            topic_id,
            restart_at: None,
            gated: true,
            fetch: FetchState { starts_blind, ..FetchState::default() },
            commit: CommitState { stored, ..CommitState::default() },
            oldest: None,
        }
    }

    /// Asks until the cluster answers. `None` if the listener stops first.
    pub(super) fn find_starts(&mut self, names: &[TopicPartition]) -> Option<Vec<Start>> {
        let subject = format!("start {}", self.index);
        let mut starts = None;
        while starts.is_none() && self.dispatcher.stop.deadline().is_none() {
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
            found.map_err(|trouble| {
                (trouble.severity, format!("cannot read the offsets of group `{group}`: {trouble}"))
            })
        };
        let mut ours = committed(names)?;
        let mut latest = BTreeMap::new();
        if self.context.settings.from == StartFrom::Latest && ours.is_empty() && !names.is_empty() {
            // A partition with no commit is new, and is read from its start, unless the whole group is new.
            let all = self.context.first_partitions.lock().clone();
            let stored = committed(&all)?;
            if stored.is_empty() {
                let ends = pollster::block_on(self.context.admin.offsets(&all, OffsetSpec::Latest));
                latest = ends.map_err(|error| {
                    (Severity::Passing, format!("cannot find the end of the log: {error}"))
                })?;
            }
            ours = stored;
        }
        let starts = names.iter().map(|name| match (ours.remove(name), latest.remove(name)) {
            (Some(committed), _) => Start::Committed(committed),
            (None, Some(end)) => Start::Latest(end),
            (None, None) => Start::Earliest,
        });
        let starts = starts.collect();
        // Committed for all at once, or the next member would take its partitions for new ones.
        self.commits.for_others =
            latest.into_iter().map(|(name, end)| (name, Position::without_epoch(end))).collect();
        Ok(starts)
    }

    /// The ids that these topics have now, as far as the cluster says.
    fn current_ids<'a>(&self, topics: impl Iterator<Item = &'a TopicName>) -> BTreeMap<TopicName, TopicId> {
        let topics: Vec<TopicName> = topics.collect::<BTreeSet<_>>().into_iter().cloned().collect();
        let described = pollster::block_on(self.context.admin.describe(&topics));
        let id_of = |topic: &TopicName| match &described {
            Ok(described) => described.get(topic).and_then(|found| found.id),
            Err(_) => self.topics.id_of(topic),
        };
        topics.into_iter().filter_map(|topic| id_of(&topic).map(|id| (topic, id))).collect()
    }

    /// Has the partitions of a recreated topic start from the beginning: librdkafka would carry on at the old offset.
    pub(super) fn check_topic_ids(&mut self) {
        self.ids_in_doubt = false;
        let ids = self.current_ids(self.partitions.iter().map(|partition| &partition.name.topic));
        for partition in &mut self.partitions {
            let Some(id) = ids.get(&partition.name.topic) else { continue };
            if partition.topic_id.replace(*id).is_some_and(|old| old != *id) {
                partition.restart_at = Some(0);
                let message = format!(
                    "{}: its topic was deleted and created again, so it is read from the start",
                    partition.name
                );
                self.context.problems.raise(ProblemKind::Gap, &partition.name.to_string(), message);
            }
        }
    }

    /// Lets the running calls of the partitions that are to restart end, then tracks them afresh.
    pub(super) fn restart_partitions(&mut self) {
        let restarting = self.partitions.iter().filter(|partition| partition.restart_at.is_some());
        let ids: Vec<TenureId> = restarting.map(|partition| partition.tenure.id).collect();
        self.dispatcher.stop_dispatch(&ids);
        // An acknowledgment that is still out no longer matters, so only calls are waited for.
        self.turn_until(self.context.drain_deadline(), |member| !member.has_jobs_out(&ids));

        for partition in self.partitions.iter_mut().filter(|partition| ids.contains(&partition.tenure.id)) {
            let Some(offset) = partition.restart_at.take() else { continue };
            tracing::info!(listener = self.context.id, partition = %partition.name, offset, "restarting");
            self.dispatcher.close(&partition.tenure);
            partition.tenure = self.dispatcher.open(partition.tenure.hops);
            partition.window =
                Window::new(Position::without_epoch(offset), None, self.context.settles_out_of_order());
            let parked = partition.fetch.parked;
            partition.fetch =
                FetchState { parked, must_seek: true, starts_blind: offset == 0, ..FetchState::default() };
            partition.commit = CommitState::default();
            partition.oldest = None;
        }
        self.report(Instant::now());
    }
}

/// A list of partitions that is short enough to log.
pub(super) fn summary(names: &[TopicPartition]) -> String {
    const SHOWN: usize = 12;
    let shown: Vec<String> = names.iter().take(SHOWN).map(ToString::to_string).collect();
    match names.len().saturating_sub(SHOWN) {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
