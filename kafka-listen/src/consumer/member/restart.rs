//! Has a partition go on from another position, after a seek, a truncation, or a transaction whose outcome is unknown.

use std::collections::BTreeMap;
use std::time::Instant;

use tokio::sync::mpsc;

use super::history::History;
use super::partition::{CommitState, FetchState, Restart};
use super::{Member, WAIT_STEP};
use crate::policy::window::{Position, Window};
use crate::record::TopicPartition;

impl Member {
    /// Returns how many of the partitions will move. `pending` is dropped once they have.
    pub(super) fn seek(
        &mut self,
        targets: BTreeMap<TopicPartition, Position>,
        pending: &mpsc::Sender<()>,
    ) -> usize {
        let mut moved = 0;
        for (name, position) in targets {
            let Some(index) = self.position_of(&name) else { continue };
            if !self.partitions[index].is_obsolete && !self.commits.are_forbidden() {
                self.restart(index, position).seeks.push(pending.clone());
                moved += 1;
            }
        }
        moved
    }

    /// Starts no more calls on the partition. It restarts once those that are running have ended.
    pub(super) fn restart(&mut self, index: usize, position: Position) -> &mut Restart {
        let partition = &mut self.partitions[index];
        self.dispatcher.stop_dispatch(&[partition.assigned.id]);
        let deadline = self.context.drain_deadline();
        let restart = partition.restart.get_or_insert(Restart { position, deadline, seeks: Vec::new() });
        restart.position = position;
        restart
    }

    /// Tracks afresh the partitions that are ready to restart. Returns when to look at them again.
    pub(super) fn finish_restarts(&mut self, now: Instant) -> Option<Instant> {
        let (mut finished, mut wake_at) = (Vec::new(), None);
        for index in 0..self.partitions.len() {
            let partition = &self.partitions[index];
            let Some(restart) = &partition.restart else { continue };
            wake_at = Some(now + WAIT_STEP);
            // An acknowledgment that is still out no longer matters, so only calls are waited for.
            if now < restart.deadline && self.has_jobs_out(&[partition.assigned.id]) {
                continue;
            }
            let (position, partition) = (restart.position, &mut self.partitions[index]);
            tracing::info!(listener = self.context.id, partition = %partition.name, offset = position.offset, "restarting");
            self.dispatcher.close(&partition.assigned);
            partition.assigned = self.dispatcher.open(partition.assigned.hops);
            partition.window = Window::new(position, None, self.context.settles_out_of_order());
            partition.fetch =
                FetchState { paused: partition.fetch.paused, must_seek: true, ..FetchState::default() };
            partition.history = History::default();
            partition.commit = CommitState::default();
            partition.oldest = None;
            finished.push(partition.restart.take());
        }
        if !finished.is_empty() {
            // Before the seeks return, so that their callers see the new positions in health.
            self.report(now);
        }
        wake_at
    }
}
