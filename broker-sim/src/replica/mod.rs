//! One broker's part in one partition: the ISR, the high watermark, and where logs diverge.
//!
//! A [`Replica`] has no I/O and no clock. Its owner writes the log, carries [`FollowerFetch`]es and
//! [`FetchAnswer`]s between brokers, and takes each [`IsrProposal`] to the controller. Any of those messages
//! may be late or lost.

mod follower;
mod leader;
mod state;
#[cfg(test)]
mod tests;

use std::cmp::Ordering;

use kafka_protocol::ResponseError;

pub(crate) use follower::FollowerStep;
pub(crate) use leader::IsrProposal;
use leader::Leadership;
pub(crate) use state::PartitionState;

/// What a replica needs to know about its log.
pub(crate) trait LogView {
    fn start_offset(&self) -> i64;

    fn end_offset(&self) -> i64;

    /// The leader epoch of the last record.
    fn last_epoch(&self) -> Option<i32>;

    /// The latest epoch in the log that is not above `epoch` (or `epoch` itself, if there is none), and the
    /// offset at which a later epoch starts (or the end of the log, if none does).
    fn end_of_epoch(&self, epoch: i32) -> EpochEnd;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct EpochEnd {
    pub epoch: i32,
    pub end_offset: i64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct ReplicaConfig {
    /// `min.insync.replicas`.
    pub min_isr: usize,
    /// `replica.lag.time.max.ms`.
    pub max_lag_ms: i64,
}

/// A follower's request for the records after its log end. It also tells the leader the follower's position.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct FollowerFetch {
    pub follower: i32,
    pub broker_epoch: i64,
    pub leader: i32,
    pub leader_epoch: i32,
    pub start_offset: i64,
    pub offset: i64,
    pub last_epoch: Option<i32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum FetchAnswer {
    /// The logs agree so far. The leader's batches from the fetch offset on travel with this answer.
    Records { high_watermark: i64, start_offset: i64 },
    /// The follower has records that the leader lacks. This is where the follower's last epoch ends in the
    /// leader's log.
    Diverged(EpochEnd),
    /// The leader no longer has the offset. Its log starts here.
    StartsAt(i64),
}

pub(crate) struct Replica {
    broker: i32,
    config: ReplicaConfig,
    /// The latest state from the controller, or `None` until the first one arrives.
    state: Option<PartitionState>,
    high_watermark: i64,
    leadership: Option<Leadership>,
}

impl Replica {
    /// A replica with no role yet. `high_watermark` is the last one that was saved.
    pub fn new(broker: i32, config: ReplicaConfig, high_watermark: i64, log: &impl LogView) -> Self {
        let high_watermark = high_watermark.min(log.end_offset()).max(log.start_offset());
        Replica { broker, config, state: None, high_watermark, leadership: None }
    }

    pub fn high_watermark(&self) -> i64 {
        self.high_watermark
    }

    pub fn state(&self) -> Option<&PartitionState> {
        self.state.as_ref()
    }

    /// The current epoch, while this replica leads.
    pub fn leader_epoch(&self) -> Option<i32> {
        self.leadership.as_ref().and(self.state.as_ref()).map(|state| state.leader_epoch)
    }

    /// Applies the role that the controller has given this replica. A state with an old partition epoch is
    /// ignored.
    pub fn assign(&mut self, state: &PartitionState, config: ReplicaConfig, log: &impl LogView, now: i64) {
        self.config = config;
        if self.state.as_ref().is_none_or(|known| state.partition_epoch > known.partition_epoch) {
            let before = self.state.replace(state.clone());
            let earlier = self.leadership.take().zip(before);
            if state.leader == Some(self.broker) {
                self.leadership = Some(Leadership::new(earlier, state, log.end_offset(), now));
            }
        }
        self.advance_high_watermark(log);
    }

    /// Gives up every role, because the replica is removed or its broker ends.
    pub fn resign(&mut self) {
        (self.state, self.leadership) = (None, None);
    }

    /// Checks that this replica is the leader and, if `epoch` is given, that it is the current leader epoch.
    /// Returns the current epoch.
    pub fn check_leader(&self, epoch: Option<i32>) -> Result<i32, ResponseError> {
        self.check_epoch(epoch)?;
        self.leader_epoch().ok_or(ResponseError::NotLeaderOrFollower)
    }

    pub fn check_epoch(&self, epoch: Option<i32>) -> Result<(), ResponseError> {
        let state = self.state.as_ref().ok_or(ResponseError::NotLeaderOrFollower)?;
        match epoch.map(|epoch| epoch.cmp(&state.leader_epoch)) {
            Some(Ordering::Less) => Err(ResponseError::FencedLeaderEpoch),
            Some(Ordering::Greater) => Err(ResponseError::UnknownLeaderEpoch),
            Some(Ordering::Equal) | None => Ok(()),
        }
    }
}
