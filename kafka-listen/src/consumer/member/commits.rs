//! Stores the window's checkpoints with the broker, one commit at a time.

use std::time::Instant;

use super::Member;
use super::partition::Partition;
use crate::client::rdkafka::consumer::{Commit, ConsumerError, Severity};
use crate::dispatch::assigned_partition::CommitWaiter;
use crate::health::ProblemKind;
use crate::policy::commit::Pacer;
use crate::policy::commit_metadata::CommitMetadata;
use crate::policy::done_map::DEFAULT_METADATA_LIMIT;
use crate::policy::schedule::AssignmentId;
use crate::policy::window::{Checkpoint, Position};
use crate::record::TopicPartition;

/// This many failures in a row make a problem even of the errors that every rebalance brings.
const ROUTINE_FAILURES: u32 = 100;

pub(super) struct Commits {
    pacer: Pacer,
    in_flight: Vec<InFlight>,
    /// Where partitions that other members may get are to start, if this group is new.
    pub(super) for_others: Vec<(TopicPartition, Position)>,
    metadata_limit: usize,
    /// Set while partitions are being revoked.
    pub(super) hurry: bool,
    /// The group no longer knows this member. A commit now could fence a static member.
    forbidden: bool,
    failures_in_a_row: u32,
    /// Health says that a commit has had no answer.
    reported_silence: bool,
    /// Commits that were refused because their generation has passed.
    pub(super) stale_generations: u32,
}

struct InFlight {
    name: TopicPartition,
    assigned: AssignmentId,
    checkpoint: Checkpoint,
    /// Those that were waiting when the checkpoint was taken.
    waiters: Vec<CommitWaiter>,
}

impl Default for Commits {
    fn default() -> Self {
        Self {
            pacer: Pacer::default(),
            in_flight: Vec::new(),
            for_others: Vec::new(),
            metadata_limit: DEFAULT_METADATA_LIMIT,
            hurry: false,
            forbidden: false,
            failures_in_a_row: 0,
            reported_silence: false,
            stale_generations: 0,
        }
    }
}

impl Commits {
    pub(super) fn metadata_limit(&self) -> usize {
        self.metadata_limit
    }

    pub(super) fn forbid(&mut self) {
        self.forbidden = true;
    }

    pub(super) fn allow(&mut self) {
        self.forbidden = false;
    }

    pub(super) fn are_forbidden(&self) -> bool {
        self.forbidden
    }
}

impl Member {
    /// Sends a commit if there is something new and the pacer allows. Otherwise returns when it will.
    pub(super) fn commit(&mut self, now: Instant) -> Option<Instant> {
        let (mut changed, mut requested) = (false, self.commits.hurry);
        for partition in self.partitions.iter_mut().filter(|partition| partition.may_commit()) {
            if partition.assigned.has_changed() || !partition.commit.clean {
                changed = true;
                requested |= partition.assigned.has_commit_waiters() || !partition.commit.waiters.is_empty();
            }
        }
        if !changed || self.commits.forbidden {
            return None;
        }
        let allowed_at = self.commits.pacer.next_at(requested, now)?;
        if allowed_at > now {
            return Some(allowed_at);
        }
        if self.consumer.assignment_lost() {
            self.commits.forbid();
            return None;
        }
        self.send_commit(now);
        // The sweep may have made room.
        Some(now)
    }

    fn send_commit(&mut self, now: Instant) {
        let (transactional, mut shows_progress) = (self.context.settings.transactional, false);
        for partition in self.partitions.iter_mut().filter(|partition| partition.may_commit()) {
            let settled_more = partition.assigned.take_changed();
            if !settled_more && partition.commit.clean {
                continue;
            }
            partition.follow_transactions();
            let mut waiters = std::mem::take(&mut partition.commit.waiters);
            waiters.extend(partition.assigned.take_commit_waiters());
            let checkpoint = partition.window.checkpoint(self.commits.metadata_limit);
            partition.commit.clean = true;
            if partition.has_stored(&checkpoint) {
                partition.answer(waiters, &checkpoint);
            } else if !transactional || partition.window.oldest().is_none() {
                shows_progress |= settled_more || partition.commit.stored.is_some();
                partition.commit.stored.take_if(|_| transactional);
                let (name, assigned) = (partition.name.clone(), partition.assigned.id);
                self.commits.in_flight.push(InFlight { name, assigned, checkpoint, waiters });
            }
        }
        if self.commits.in_flight.is_empty() {
            return;
        }
        let ours = self.commits.in_flight.iter();
        let ours = ours.map(|sent| (&sent.name, sent.checkpoint.position, &*sent.checkpoint.done_map));
        let others = self.commits.for_others.iter().map(|(name, position)| (name, *position, ""));
        let encoded = ours.chain(others).map(|(name, position, done_map)| {
            let metadata = CommitMetadata { incarnation: self.incarnation(&name.topic), done_map };
            (name, position, metadata.encode(position.offset))
        });
        let encoded: Vec<_> = encoded.collect();
        let sent = self.consumer.commit(encoded.iter().map(|(partition, position, metadata)| Commit {
            partition,
            position: *position,
            metadata,
        }));
        self.commits.pacer.sent(now, shows_progress);
        if let Err(error) = sent {
            let failures: Vec<_> =
                self.commits.in_flight.iter().map(|sent| (sent.name.clone(), error.clone())).collect();
            self.commit_answered(&failures);
        }
    }

    /// `failures` is sorted by partition.
    pub(super) fn commit_answered(&mut self, failures: &[(TopicPartition, ConsumerError)]) {
        self.commits.pacer.answered(!failures.is_empty());
        for InFlight { name, assigned, checkpoint, waiters } in std::mem::take(&mut self.commits.in_flight) {
            let Some(index) =
                self.position_of(&name).filter(|index| self.partitions[*index].assigned.id == assigned)
            else {
                continue;
            };
            let partition = &mut self.partitions[index];
            let failure = failures.binary_search_by(|(failed, _)| failed.cmp(&name)).ok();
            partition.commit.is_missing =
                failure.is_some_and(|at| failures[at].1.severity == Severity::MissingTopic);
            if failure.is_some() {
                partition.commit.clean = false;
                partition.commit.waiters.extend(waiters);
            } else {
                partition.answer(waiters, &checkpoint);
                partition.commit.stored = Some(checkpoint);
            }
        }

        let subject = self.index.to_string();
        let Some((name, error)) = failures.iter().min_by_key(|(_, error)| error.severity) else {
            self.commits.for_others.clear();
            if std::mem::take(&mut self.commits.failures_in_a_row) > 0 {
                self.context.problems.withdraw(ProblemKind::Commit, &subject);
            }
            return;
        };
        self.commits.failures_in_a_row += 1;
        if failures.iter().any(|(_, error)| error.severity == Severity::MissingTopic) {
            self.context.refresh_now.notify_one();
        }
        let message = format!("cannot commit {name} for group `{}`: {error}", self.context.settings.group);
        match error.severity {
            Severity::Fatal | Severity::Evicted => {
                self.commits.forbid();
                self.dispatcher.fail(ProblemKind::Fatal, message);
            }
            Severity::OutOfGroup | Severity::Rebalancing
                if self.commits.failures_in_a_row < ROUTINE_FAILURES =>
            {
                tracing::debug!(listener = self.context.id, "{message}");
                self.commits.stale_generations += u32::from(error.severity == Severity::OutOfGroup);
            }
            Severity::MetadataTooLarge => {
                self.commits.metadata_limit /= 2;
                tracing::info!(
                    listener = self.context.id,
                    limit = self.commits.metadata_limit,
                    "shortening commit metadata"
                );
            }
            _ => self.context.problems.raise(ProblemKind::Commit, &subject, message),
        }
    }

    /// librdkafka says nothing of a commit for as long as it retries it.
    pub(super) fn report_unanswered_commit(&mut self, now: Instant) {
        let (settings, patience) = (&self.context.settings, self.context.patience());
        let is_overdue = self.consumer.oldest_commit().is_some_and(|sent| now - sent >= patience);
        if std::mem::replace(&mut self.commits.reported_silence, is_overdue) == is_overdue {
            return;
        }
        let subject = format!("answer {}", self.index);
        if is_overdue {
            let message =
                format!("a commit for group `{}` has had no answer for {patience:?}", settings.group);
            self.context.problems.raise(ProblemKind::Commit, &subject, message);
        } else {
            self.context.problems.withdraw(ProblemKind::Commit, &subject);
        }
    }

    /// Whether the broker has all of this partition's progress that it can be given.
    pub(super) fn is_committed(&self, partition: &Partition) -> bool {
        if partition.commit.is_missing || !partition.may_commit() {
            return partition.restart.is_none();
        }
        let in_flight = || self.commits.in_flight.iter().any(|sent| sent.assigned == partition.assigned.id);
        partition.commit.clean && !partition.assigned.has_changed() && !in_flight()
    }
}

impl Partition {
    /// The epoch alone is not worth a commit.
    pub(super) fn has_stored(&self, checkpoint: &Checkpoint) -> bool {
        self.commit.stored.as_ref().is_some_and(|stored| {
            stored.position.offset == checkpoint.position.offset && stored.done_map == checkpoint.done_map
        })
    }

    /// Answers those whose records `stored` covers. The others wait for a later commit.
    fn answer(&mut self, waiters: Vec<CommitWaiter>, stored: &Checkpoint) {
        for waiter in waiters {
            if waiter.offset < stored.described_end {
                let _ = waiter.reply.send(Ok(()));
            } else {
                self.commit.waiters.push(waiter);
            }
        }
    }
}
