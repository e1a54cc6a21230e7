//! What clients and coordinators ask of a leader, and what they then wait for.

use kafka_protocol::ResponseError;

use super::{Inner, Partition, Watcher};
use crate::batch::{Header, Marker, NewBatch};
use crate::broker::Broker;
use crate::error::Refusal;
use crate::log::{Appended, Log, Verification};
use crate::replica::Replica;

/// A batch that is in the leader's log.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Written {
    pub appended: Appended,
    pub log_start_offset: i64,
    leader_epoch: i32,
}

impl Partition {
    /// Comes before asking the coordinator about a client's transactional batch.
    pub fn start_verification(&self, header: &Header) -> Result<Verification, ResponseError> {
        self.change(|inner, now| {
            inner.replica.check_leader(None).map(|_| inner.log.start_verification(header, now))
        })
    }

    /// Appends a client's batch, which comes with a verification if it is transactional.
    pub fn append(
        &self,
        batch: NewBatch,
        verification: Option<Verification>,
        acks_all: bool,
    ) -> Result<Written, Refusal> {
        self.change(|inner, now| {
            if let Some(started) = verification {
                inner.replica.check_leader(None)?;
                inner.log.producers().check_verification(&batch.header, started)?;
            }
            inner.append(batch, acks_all, now)
        })
    }

    /// Ends a producer's transaction in this partition.
    pub fn append_marker(&self, marker: Marker) -> Result<Written, Refusal> {
        self.change(|inner, now| inner.append(NewBatch::marker(marker, now), true, now))
    }

    /// Appends for a coordinator that was loaded in `epoch`. Returns the new end of the log.
    pub fn append_internal(&self, epoch: i32, batch: NewBatch) -> Result<i64, ResponseError> {
        self.change(|inner, now| {
            check_leads_in(&inner.replica, epoch)?;
            Ok(inner.append(batch, true, now)?.appended.end_offset)
        })
    }

    /// Waits until every in-sync replica has the batch, or it is clear that `acks=all` cannot be met.
    pub async fn replicated(&self, written: &Written) -> Result<(), ResponseError> {
        self.wait_for(|replica, _| replica.append_outcome(written.leader_epoch, written.appended.end_offset))
            .await
    }

    /// Fails once this replica no longer leads in `epoch`.
    pub async fn high_watermark_above(&self, epoch: i32, known: i64) -> Result<i64, ResponseError> {
        self.wait_for(|replica, _| match check_leads_in(replica, epoch) {
            Ok(()) => Some(replica.high_watermark()).filter(|&current| current > known).map(Ok),
            Err(error) => Some(Err(error)),
        })
        .await
    }

    /// Drops the records below `offset`, where -1 stands for the high watermark. Returns the offset.
    pub fn delete_records(&self, offset: i64) -> Result<i64, Refusal> {
        self.change(|Inner { replica, log, .. }, _| {
            replica.check_leader(None)?;
            if !log.config().delete {
                let message = "Records cannot be deleted from a topic whose cleanup.policy lacks 'delete'.";
                return Err(Refusal::new(ResponseError::PolicyViolation, message));
            }
            let offset = if offset == -1 { replica.high_watermark() } else { offset };
            if !(0..=replica.high_watermark()).contains(&offset) {
                return Err(ResponseError::OffsetOutOfRange.into());
            }
            log.delete_before(offset)?;
            Ok(offset)
        })
    }

    /// Waits until no live replica has records below `target`. Returns the lowest start offset among them.
    pub async fn low_watermark_reaches(&self, target: i64, broker: &Broker) -> Result<i64, ResponseError> {
        loop {
            let (watcher, mut changes) = (Watcher::default(), broker.metadata_changes());
            let metadata = broker.metadata();
            let lowest = self.look_and_watch(&watcher, |replica, log| {
                replica.check_leader(None).map(|_| replica.low_watermark(log, |id| metadata.is_alive(id)))
            })?;
            if lowest >= target {
                return Ok(lowest);
            }
            tokio::select! {
                () = watcher.changed() => {}
                _ = changes.changed() => {}
            }
        }
    }

    async fn wait_for<R>(&self, outcome: impl Fn(&Replica, &mut Log) -> Option<R>) -> R {
        loop {
            let watcher = Watcher::default();
            if let Some(outcome) = self.look_and_watch(&watcher, &outcome) {
                return outcome;
            }
            watcher.changed().await;
        }
    }
}

impl Inner {
    fn append(&mut self, batch: NewBatch, acks_all: bool, now: i64) -> Result<Written, Refusal> {
        let leader_epoch = self.replica.check_append(acks_all)?;
        let previous_end = self.log.end_offset();
        let appended = self.log.append(batch.clone(), leader_epoch, now)?;
        // A producer's retry is not stored again.
        if self.log.end_offset() > previous_end {
            let header = Header { base_offset: appended.base_offset, leader_epoch, ..batch.header };
            self.recent.push(NewBatch { header, ..batch });
        }
        self.replica.appended(previous_end, &self.log, now);
        Ok(Written { appended, log_start_offset: self.log.start_offset(), leader_epoch })
    }
}

fn check_leads_in(replica: &Replica, epoch: i32) -> Result<(), ResponseError> {
    replica.check_leader(Some(epoch)).map(drop).map_err(|_| ResponseError::NotLeaderOrFollower)
}
