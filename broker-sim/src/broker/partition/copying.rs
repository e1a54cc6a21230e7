//! The two ends of a follower's fetch.

use std::sync::Arc;

use bytes::Bytes;

use super::{Inner, Partition};
use crate::batch::NewBatch;
use crate::error::Refusal;
use crate::replica::{FetchAnswer, FollowerFetch, FollowerStep, IsrProposal};

/// A leader's answer, on its way to a follower.
pub(in crate::broker) struct Delivery {
    fetch: FollowerFetch,
    answer: FetchAnswer,
    /// The batches come from the leader's memory or from its file, never both.
    recent: Vec<NewBatch>,
    read: Bytes,
}

impl Delivery {
    pub fn size(&self) -> usize {
        self.read.len() + self.recent.iter().map(|batch| batch.header.size).sum::<usize>()
    }

    /// Whether the follower had everything, so that the leader will say when there is more.
    fn is_parked(&self) -> bool {
        self.size() == 0 && matches!(self.answer, FetchAnswer::Records { .. })
    }
}

impl Partition {
    pub(super) fn fetch_soon(self: &Arc<Self>) {
        self.host.fetch_queue.push(self);
    }

    /// The leader's end.
    pub(in crate::broker) fn answer(
        &self,
        fetch: FollowerFetch,
        follower: &Arc<Partition>,
        max_bytes: usize,
    ) -> Result<Delivery, Refusal> {
        self.change(|inner, now| {
            let Inner { replica, log, recent, .. } = inner;
            let known_start = replica.start_offset_of(fetch.follower);
            let answer = replica.on_fetch(&fetch, log, now)?;
            let mut delivery = Delivery { fetch, answer, recent: Vec::new(), read: Bytes::new() };
            if matches!(answer, FetchAnswer::Records { .. }) && fetch.offset < log.end_offset() {
                delivery.recent = recent.from(fetch.offset, max_bytes);
                if delivery.recent.is_empty() {
                    delivery.read = log.read(fetch.offset, log.end_offset(), max_bytes, true)?.bytes;
                }
            }
            let follower = Arc::downgrade(follower);
            if delivery.is_parked() && !inner.parked.iter().any(|parked| parked.ptr_eq(&follower)) {
                inner.parked.push(follower);
            }
            if known_start != Some(fetch.start_offset) {
                // DeleteRecords waits for the followers' start offsets.
                inner.wake_watchers();
            }
            Ok(delivery)
        })
    }

    /// The follower's end.
    pub(in crate::broker) fn receive(self: &Arc<Self>, delivery: &Delivery) -> Result<(), Refusal> {
        let Delivery { fetch, answer, recent, read } = delivery;
        let start_offset = self.change(|Inner { replica, log, .. }, now| {
            match replica.on_answer(fetch, *answer, log) {
                None => return Ok(None),
                Some(FollowerStep::Append) if !read.is_empty() => log.append_copied(read, now)?,
                Some(FollowerStep::Append) => {
                    recent.iter().try_for_each(|batch| log.append_copied_batch(batch, now))?
                }
                Some(FollowerStep::RestartAt(offset)) => log.restart_at(offset)?,
                Some(FollowerStep::TruncateTo(offset)) => {
                    let (broker, partition, end) = (fetch.follower, self.id.index, log.end_offset());
                    tracing::info!(
                        broker,
                        self.topic,
                        partition,
                        offset,
                        end,
                        "dropping records that the leader lacks"
                    );
                    log.truncate_to(offset, now)?;
                }
            }
            log.delete_before(replica.followed(*answer, log))?;
            Ok::<_, Refusal>(Some(log.start_offset()))
        })?;
        if !delivery.is_parked() || start_offset != Some(fetch.start_offset) {
            self.fetch_soon();
        }
        Ok(())
    }

    /// The controller has not applied `proposal`.
    pub(in crate::broker) fn proposal_refused(&self, proposal: &IsrProposal) {
        self.change(|inner, _| {
            inner.replica.proposal_refused(proposal, &inner.log);
            // A follower that was to join must fetch again, but at once would only repeat the refusal.
            for follower in inner.parked.iter().filter_map(|follower| follower.upgrade()) {
                follower.host.fetch_queue.stall(&follower);
            }
        });
    }
}
