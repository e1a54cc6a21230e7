//! Gives partitions up, in a rebalance or at shutdown: stop dispatch, hook, drain, flush, commit, unassign.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::assign::summary;
use super::partition::Partition;
use super::{Member, Rebalance};
use crate::consumer::{COMMIT_GRACE, LEAVE_GRACE, Phase};
use crate::error::Uncommitted;
use crate::health::ProblemKind;
use crate::policy::schedule::AssignmentId;
use crate::record::TopicPartition;

/// How long a member that is leaving waits for the coordinator to answer its first request to join.
const FIRST_ANSWER_WAIT: Duration = Duration::from_secs(2);

impl Member {
    pub(super) fn on_revocation(&mut self, names: &[TopicPartition]) {
        if self.consumer.assignment_lost() {
            self.commits.forbid();
            tracing::warn!(
                listener = self.context.id, partitions = %summary(names),
                "the group has moved on without this member, so records since its last commit will be repeated"
            );
        } else if !names.is_empty() {
            tracing::info!(listener = self.context.id, partitions = %summary(names), "revoked");
        }
        let (uncommitted, _) = self.revoke(names, self.context.drain_deadline());
        self.log_uncommitted(uncommitted);
        self.answer_revoke(names);
        self.awaits_assignment = self.topics.partition_count() > 0;
        // A rebalance pauses the partitions that we keep, and librdkafka may resume them a batch too early.
        self.partitions.iter_mut().for_each(|kept| kept.fetch.must_seek = true);
        self.report(Instant::now());
    }

    /// Gives every partition up, and leaves the group.
    pub(super) fn leave(&mut self, deadline: Instant) {
        let names: Vec<_> = self.partitions.iter().map(|partition| partition.name.clone()).collect();
        let (uncommitted, finish_by) = self.revoke(&names, deadline);
        let is_stopping = self.dispatcher.stop.deadline().is_some();
        if is_stopping {
            *self.status.uncommitted.lock() = uncommitted;
        } else {
            self.log_uncommitted(uncommitted);
        }

        let now = Instant::now();
        let first_answer_by = now + FIRST_ANSWER_WAIT.min(finish_by.saturating_duration_since(now) / 2);
        self.turn_until(first_answer_by, |member| {
            !member.awaits_assignment || member.consumer.is_able_to_leave()
        });

        if !is_stopping {
            self.consumer.force_rebalance_on_close();
        }
        let closed = self.turn_until(finish_by + LEAVE_GRACE, |member| {
            // First, or librdkafka would join the group again as soon as a revocation was answered.
            let closed = member.consumer.close_step();
            while let Some(rebalance) = member.rebalances.pop_front() {
                match rebalance {
                    Rebalance::Assign(names) => {
                        member.answer_assign(names.into_iter().map(|name| (name, None)).collect())
                    }
                    Rebalance::Revoke(names) => member.answer_revoke(&names),
                }
            }
            closed
        });
        if !closed {
            tracing::warn!(listener = self.context.id, "could not leave the group in time");
        }
        if !closed && is_stopping {
            // Destroying the consumer may now take as long as the session timeout. Nobody waits for that.
            self.status.phase.send_replace(Phase::Ended);
        }
    }

    fn log_uncommitted(&self, uncommitted: Vec<Uncommitted>) {
        for Uncommitted { topic, partition, offset, .. } in uncommitted {
            tracing::warn!(listener = self.context.id, %topic, partition, offset, "not committed before the partition moved");
        }
    }

    /// Returns what could not be committed, and the time by which all had to be done.
    fn revoke(&mut self, names: &[TopicPartition], deadline: Instant) -> (Vec<Uncommitted>, Instant) {
        let held: Vec<usize> = names.iter().filter_map(|name| self.position_of(name)).collect();
        if held.is_empty() {
            return (Vec::new(), deadline.max(Instant::now() + COMMIT_GRACE));
        }
        let ids: Vec<AssignmentId> = held.iter().map(|index| self.partitions[*index].assigned.id).collect();
        self.dispatcher.stop_dispatch(&ids);
        held.iter().for_each(|index| self.partitions[*index].gated = true);

        let hook = self.run_hook(self.context.on_revoked.as_ref(), names);
        let drained = self.turn_until(deadline, |member| {
            let mut current =
                held.iter().map(|index| &member.partitions[*index]).filter(|it| it.is_current());
            let acks_out = current.any(|partition| partition.assigned.has_held_acks());
            // An acknowledgment is worth waiting for only if it can be committed.
            hook.is_finished() && !member.has_jobs_out(&ids) && (member.commits.are_forbidden() || !acks_out)
        });
        if !drained {
            tracing::warn!(
                listener = self.context.id,
                "the drain deadline has passed; unfinished records will come again"
            );
            held.iter().for_each(|index| self.partitions[*index].assigned.abandon());
        }
        let finish_by = deadline.max(Instant::now() + COMMIT_GRACE);

        // Commits go on during the flush, so a send that is stuck cannot keep them from the broker.
        self.commits.hurry = true;
        let flush = self.flush_sends();
        self.turn_until(deadline, |_| flush.is_finished());
        // While the group waits for our answer, no new generation can come to make a refused commit good.
        let refusals_allowed = self.commits.stale_generations + if self.is_leaving() { 10 } else { 1 };
        self.turn_until(finish_by, |member| {
            let hopeless =
                member.commits.are_forbidden() || member.commits.stale_generations > refusals_allowed;
            hopeless || held.iter().all(|index| member.is_committed(&member.partitions[*index]))
        });
        self.commits.hurry = false;

        // librdkafka would remember a pause, and keep the partition silent if it came back.
        let paused: Vec<usize> =
            held.into_iter().filter(|index| self.partitions[*index].fetch.paused).collect();
        self.resume(&paused);
        let names = BTreeSet::from_iter(names);
        let gone: Vec<Partition> = self.partitions.extract_if(.., |p| names.contains(&p.name)).collect();
        (gone.into_iter().filter_map(|partition| self.close(partition)).collect(), finish_by)
    }

    fn close(&self, mut partition: Partition) -> Option<Uncommitted> {
        self.dispatcher.close(&partition.assigned);
        self.context.problems.withdraw(ProblemKind::Recovery, &partition.name.to_string());
        partition.follow_transactions();
        let checkpoint = partition.window.checkpoint(self.commits.metadata_limit());
        let untouched = partition.commit.stored.is_none() && checkpoint.described_end == 0;
        (!untouched && !partition.is_obsolete && !partition.has_stored(&checkpoint)).then(|| Uncommitted {
            listener: self.context.id.clone(),
            topic: partition.name.topic,
            partition: partition.name.partition,
            offset: checkpoint.position.offset,
        })
    }

    fn answer_revoke(&mut self, names: &[TopicPartition]) {
        if let Err(error) = self.consumer.unassign(names) {
            self.dispatcher.fail(ProblemKind::Fatal, format!("cannot give its partitions up: {error}"));
        }
    }

    pub(super) fn has_jobs_out(&self, ids: &[AssignmentId]) -> bool {
        self.dispatcher.schedule(|scheduler, _| ids.iter().any(|id| scheduler.has_jobs_out(*id)))
    }
}
