//! Stores the checkpoints of a member's partitions with the broker, one commit at a time.
//!
//! In a transactional listener, workers commit offsets inside their transactions. The member still commits where a
//! partition starts, and progress that needs no transaction: skipped records and the markers at the end of a log. So
//! that such a commit never lands on top of a transaction's, it is sent only while no record is dispatched, and none is
//! dispatched until it is stored.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Instant;

use super::event::{Actions, ClientAction, ListenerAction};
use super::partition::{Partition, PartitionState, index_of};
use super::settings::MemberSettings;
use crate::client::consumer::{Committed, ConsumerError, Offsets, Severity};
use crate::dispatch::assigned_partition::CommitWaiter;
use crate::health::ProblemKind;
use crate::policy::commit::Pacer;
use crate::policy::commit_metadata::{self, CommitMetadata, Incarnation};
use crate::policy::done_map::DEFAULT_METADATA_LIMIT;
use crate::policy::schedule::AssignmentId;
use crate::policy::window::{Checkpoint, Position};
use crate::record::TopicPartition;

/// This many failures in a row make a problem even of the errors that every rebalance brings.
const ROUTINE_FAILURES: u32 = 100;

const FAILING: &str = "commits";
const UNANSWERED: &str = "unanswered commit";

pub(super) struct Committer {
    settings: Rc<MemberSettings>,
    pacer: Pacer,
    in_flight: BTreeMap<AssignmentId, SentCheckpoint>,
    /// Where the partitions that other members may get are to start, if the group is new.
    pub(super) starts_for_others: Vec<(TopicPartition, Position, Option<Incarnation>)>,
    pub(super) metadata_limit: usize,
    /// The group no longer knows this member. A commit now could fence a static member.
    pub(super) is_forbidden: bool,
    /// How many commits were refused because their generation had passed.
    pub(super) stale_generations: u32,
    failures_in_a_row: u32,
    has_reported_silence: bool,
}

struct SentCheckpoint {
    name: TopicPartition,
    checkpoint: Checkpoint,
    /// Those that were waiting when the checkpoint was taken.
    waiters: Vec<CommitWaiter>,
}

impl Committer {
    pub(super) fn new(settings: &Rc<MemberSettings>) -> Self {
        Self {
            settings: Rc::clone(settings),
            pacer: Pacer::default(),
            in_flight: BTreeMap::new(),
            starts_for_others: Vec::new(),
            metadata_limit: DEFAULT_METADATA_LIMIT,
            is_forbidden: false,
            stale_generations: 0,
            failures_in_a_row: 0,
            has_reported_silence: false,
        }
    }

    /// Sends a commit if there is something new and the pacer allows it. Returns when to call again.
    pub(super) fn commit(
        &mut self,
        partitions: &mut [Partition],
        hurry: bool,
        actions: &mut Actions,
        now: Instant,
    ) -> Option<Instant> {
        let mut with_news = partitions.iter().filter(|partition| partition.has_news_to_commit()).peekable();
        if with_news.peek().is_none() && self.in_flight.is_empty() {
            // The commits have worked, or the partitions that they failed for are gone.
            self.end_failures(actions);
        }
        with_news.peek().filter(|_| !self.is_forbidden)?;
        let is_awaited = |partition: &Partition| {
            matches!(partition.state, PartitionState::Committing)
                || partition.assigned.has_commit_waiters()
                || !partition.commit_waiters.is_empty()
        };
        let allowed_at = self.pacer.next_at(hurry || with_news.any(is_awaited), now)?;
        if allowed_at <= now {
            self.send(partitions, actions, now);
        }
        // Taking the checkpoints may have made room in the windows, so even a commit that is sent asks for a call.
        Some(allowed_at)
    }

    fn send(&mut self, partitions: &mut [Partition], actions: &mut Actions, now: Instant) {
        let (mut offsets, mut shows_progress) = (Offsets::new(), false);
        for partition in partitions.iter_mut().filter(|partition| partition.has_news_to_commit()) {
            let settled_more = partition.assigned.take_changed();
            let mut waiters = std::mem::take(&mut partition.commit_waiters);
            waiters.extend(partition.assigned.take_commit_waiters());
            // Read first, or a transaction that ends just now would have its offset overwritten by an older one.
            let may_send = !self.settings.transactional || partition.window.oldest().is_none();
            let checkpoint = partition.checkpoint(self.metadata_limit);
            partition.is_dirty = false;
            if partition.has_stored(&checkpoint) {
                partition.answer_waiters(waiters, &checkpoint);
            } else if may_send {
                shows_progress |= settled_more || partition.stored.is_some();
                partition.stored.take_if(|_| self.settings.transactional);
                let name = partition.name.clone();
                let encoded =
                    self.encode(checkpoint.position, partition.incarnation.as_ref(), &checkpoint.done_map);
                offsets.insert(name.clone(), encoded);
                self.in_flight.insert(partition.assigned.id, SentCheckpoint { name, checkpoint, waiters });
            }
        }
        if !offsets.is_empty() {
            for (name, position, incarnation) in &self.starts_for_others {
                offsets.insert(name.clone(), self.encode(*position, incarnation.as_ref(), ""));
            }
            actions.client(ClientAction::Commit(offsets));
            self.pacer.sent(now, shows_progress);
        }
    }

    fn encode(&self, position: Position, incarnation: Option<&Incarnation>, done_map: &str) -> Committed {
        let metadata = CommitMetadata { incarnation: self.if_there_is_room(incarnation), done_map };
        Committed { position, metadata: metadata.encode(position.offset).into_bytes() }
    }

    /// A broker can allow so little metadata that a commit cannot name its topic.
    pub(super) fn if_there_is_room(&self, incarnation: Option<&Incarnation>) -> Option<Incarnation> {
        incarnation.filter(|_| commit_metadata::has_room_for_incarnation(self.metadata_limit)).cloned()
    }

    pub(super) fn answered(
        &mut self,
        failures: &BTreeMap<TopicPartition, ConsumerError>,
        partitions: &mut [Partition],
        actions: &mut Actions,
    ) {
        self.pacer.answered(!failures.is_empty());
        for (id, SentCheckpoint { name, checkpoint, waiters }) in std::mem::take(&mut self.in_flight) {
            let partition = index_of(partitions, &name).map(|index| &mut partitions[index]);
            let Some(partition) = partition.filter(|partition| partition.assigned.id == id) else { continue };
            let failure = failures.get(&name);
            partition.is_missing = failure.is_some_and(|error| error.severity == Severity::MissingTopic);
            if failure.is_some() {
                partition.is_dirty = true;
                partition.commit_waiters.extend(waiters);
            } else {
                partition.answer_waiters(waiters, &checkpoint);
                partition.stored = Some(checkpoint);
            }
        }

        let Some((name, error)) = failures.iter().min_by_key(|(_, error)| error.severity) else {
            self.starts_for_others.clear();
            return self.end_failures(actions);
        };
        self.failures_in_a_row += 1;
        if failures.values().any(|error| error.severity == Severity::MissingTopic) {
            actions.listener(ListenerAction::RefreshTopics);
        }
        let MemberSettings { listener, group, .. } = &*self.settings;
        let message = format!("cannot commit {name} for group `{group}`: {error}");
        match error.severity {
            Severity::Fatal | Severity::Evicted => {
                self.is_forbidden = true;
                actions.listener(ListenerAction::Fail(message));
            }
            Severity::PartitionsLost => self.is_forbidden = true,
            Severity::OutOfGroup | Severity::Rebalancing if self.failures_in_a_row < ROUTINE_FAILURES => {
                tracing::debug!(listener, "{message}");
                self.stale_generations += u32::from(error.severity == Severity::OutOfGroup);
            }
            Severity::MetadataTooLarge => {
                self.metadata_limit /= 2;
                tracing::info!(listener, limit = self.metadata_limit, "shortening commit metadata");
            }
            _ => actions.raise(ProblemKind::Commit, self.settings.subject(FAILING), message),
        }
    }

    fn end_failures(&mut self, actions: &mut Actions) {
        if std::mem::take(&mut self.failures_in_a_row) > 0 {
            actions.withdraw(ProblemKind::Commit, self.settings.subject(FAILING));
        }
    }

    /// Whether the broker has all of this partition's progress that it can be given.
    pub(super) fn has_committed(&self, partition: &Partition) -> bool {
        match partition.state {
            PartitionState::Restarting(_) => false,
            _ if partition.is_missing || !partition.may_commit() => true,
            _ => !partition.has_news_to_commit() && !self.in_flight.contains_key(&partition.assigned.id),
        }
    }

    /// The consumer says nothing of a commit for as long as it retries it.
    pub(super) fn report_silence(&mut self, actions: &mut Actions, now: Instant) {
        let MemberSettings { group, patience, .. } = &*self.settings;
        let is_overdue = self.pacer.in_flight_since().is_some_and(|sent| now - sent >= *patience);
        match (std::mem::replace(&mut self.has_reported_silence, is_overdue), is_overdue) {
            (false, true) => {
                let message = format!("a commit for group `{group}` has had no answer for {patience:?}");
                actions.raise(ProblemKind::Commit, self.settings.subject(UNANSWERED), message);
            }
            (true, false) => actions.withdraw(ProblemKind::Commit, self.settings.subject(UNANSWERED)),
            _ => {}
        }
    }

    pub(super) fn withdraw_problems(&self, actions: &mut Actions) {
        for problem in [FAILING, UNANSWERED] {
            actions.withdraw(ProblemKind::Commit, self.settings.subject(problem));
        }
    }
}
