//! The leader's side of replication: the followers' positions, the high watermark, and ISR membership.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;

use super::{EpochEnd, FetchAnswer, FollowerFetch, LogView, PartitionState, Replica};

/// A leader asks the controller for a new ISR.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct IsrProposal {
    pub leader: i32,
    pub leader_epoch: i32,
    pub partition_epoch: i32,
    pub isr: Vec<i32>,
    /// The new member, with the broker epoch in which it caught up.
    pub joining: Option<(i32, i64)>,
}

pub(super) struct Leadership {
    /// The first of the consecutive epochs in which this replica has been the leader.
    since_epoch: i32,
    epoch_start_offset: i64,
    followers: BTreeMap<i32, Follower>,
    /// The pending ISR change. It stays until the controller refuses it or sends a new state.
    proposal: Option<IsrProposal>,
    proposal_is_new: bool,
}

#[derive(Clone, Copy)]
struct Follower {
    last_fetch: Option<SeenFetch>,
    /// When the follower was last caught up with the leader's log end.
    caught_up_ms: i64,
}

#[derive(Clone, Copy)]
struct SeenFetch {
    fetch: FollowerFetch,
    at_ms: i64,
    leader_end_offset: i64,
}

impl Follower {
    fn end_offset(&self) -> Option<i64> {
        self.last_fetch.map(|seen| seen.fetch.offset)
    }
}

impl Leadership {
    /// `earlier` is the previous leadership and partition state, if this replica was already the leader.
    pub(super) fn new(
        earlier: Option<(Leadership, PartitionState)>,
        state: &PartitionState,
        end_offset: i64,
        now: i64,
    ) -> Self {
        let since_epoch = earlier.as_ref().map_or(state.leader_epoch, |(earlier, _)| earlier.since_epoch);
        let same_epoch = earlier.filter(|(_, before)| before.leader_epoch == state.leader_epoch);
        let follower = |id: i32| {
            let is_in_sync = state.isr.contains(&id);
            // A follower that has just left the ISR must fetch again before it can rejoin.
            let known = same_epoch.as_ref().filter(|(_, before)| is_in_sync || !before.isr.contains(&id));
            let known = known.and_then(|(earlier, before)| Some((*earlier.followers.get(&id)?, before)));
            match known {
                Some((follower, before)) if before.isr.contains(&id) => follower,
                _ => {
                    Follower { last_fetch: known.and_then(|(known, _)| known.last_fetch), caught_up_ms: now }
                }
            }
        };
        let others = state.replicas.iter().filter(|&&id| Some(id) != state.leader);
        Leadership {
            since_epoch,
            epoch_start_offset: same_epoch.as_ref().map_or(end_offset, |(same, _)| same.epoch_start_offset),
            followers: others.map(|&id| (id, follower(id))).collect(),
            proposal: None,
            proposal_is_new: false,
        }
    }
}

impl Replica {
    /// Checks that a batch may be appended, and returns the leader epoch to write into it.
    pub fn check_append(&self, acks_all: bool) -> Result<i32, ResponseError> {
        let epoch = self.check_leader(None)?;
        if acks_all && self.is_under_min_isr() { Err(ResponseError::NotEnoughReplicas) } else { Ok(epoch) }
    }

    /// Called after the leader has appended to its log. `previous_end` is the log end offset before the
    /// append.
    pub fn appended(&mut self, previous_end: i64, log: &impl LogView, now: i64) {
        // Followers do not poll, so a follower at the previous log end was caught up until now.
        let followers = self.leadership.iter_mut().flat_map(|leadership| leadership.followers.values_mut());
        for follower in followers.filter(|follower| follower.end_offset() == Some(previous_end)) {
            follower.caught_up_ms = now;
        }
        self.advance_high_watermark(log);
    }

    /// The outcome of an `acks=all` write that was made in `epoch` and ends at `end_offset`, or `None` if it
    /// must still wait.
    pub fn append_outcome(&self, epoch: i32, end_offset: i64) -> Option<Result<(), ResponseError>> {
        if self.leadership.as_ref().is_none_or(|leadership| leadership.since_epoch > epoch) {
            Some(Err(ResponseError::NotLeaderOrFollower))
        } else if self.high_watermark < end_offset {
            None
        } else if self.is_under_min_isr() {
            Some(Err(ResponseError::NotEnoughReplicasAfterAppend))
        } else {
            Some(Ok(()))
        }
    }

    /// Whether the high watermark is certain to be at least as high as any that an earlier leader reported.
    pub fn has_current_high_watermark(&self) -> bool {
        self.leadership
            .as_ref()
            .is_some_and(|leadership| self.high_watermark >= leadership.epoch_start_offset)
    }

    /// The end offset of `epoch` in this log, or `None` if the epoch is negative or later than the current
    /// one.
    pub fn end_of_epoch(&self, epoch: i32, log: &impl LogView) -> Option<EpochEnd> {
        let current =
            Some(self.state.as_ref()?.leader_epoch).filter(|current| (0..=*current).contains(&epoch))?;
        Some(if epoch == current {
            EpochEnd { epoch, end_offset: log.end_offset() }
        } else {
            log.end_of_epoch(epoch)
        })
    }

    /// Where a reader diverges from the leader's log, if it does. The reader is at `offset`, and its last
    /// record had `last_epoch`.
    pub fn divergence(&self, offset: i64, last_epoch: i32, log: &impl LogView) -> Option<EpochEnd> {
        self.end_of_epoch(last_epoch, log).filter(|end| end.epoch < last_epoch || end.end_offset < offset)
    }

    pub fn on_fetch(
        &mut self,
        fetch: &FollowerFetch,
        log: &impl LogView,
        now: i64,
    ) -> Result<FetchAnswer, ResponseError> {
        let epoch = self.check_leader(Some(fetch.leader_epoch))?;
        let (start_offset, end_offset) = (log.start_offset(), log.end_offset());
        if fetch.offset < start_offset {
            return Ok(FetchAnswer::StartsAt(start_offset));
        }
        if let Some(end) = self.divergence(fetch.offset, fetch.last_epoch.unwrap_or(epoch), log) {
            return Ok(FetchAnswer::Diverged(end));
        }
        let follower = self.leadership.as_mut().and_then(|leader| leader.followers.get_mut(&fetch.follower));
        let follower = follower.ok_or(ResponseError::NotLeaderOrFollower)?;
        if follower.last_fetch.is_some_and(|seen| seen.fetch.broker_epoch > fetch.broker_epoch) {
            return Err(ResponseError::StaleBrokerEpoch);
        }
        let seen = SeenFetch { fetch: *fetch, at_ms: now, leader_end_offset: end_offset };
        // Under steady writes a follower never reaches the log end. If it has reached the log end as of its
        // previous fetch, it was caught up at that time.
        let fetches = [Some(seen), follower.last_fetch.replace(seen)];
        if let Some(met) = fetches.iter().flatten().find(|seen| fetch.offset >= seen.leader_end_offset) {
            follower.caught_up_ms = follower.caught_up_ms.max(met.at_ms);
        }
        self.advance_high_watermark(log);
        Ok(FetchAnswer::Records { high_watermark: self.high_watermark, start_offset })
    }

    /// The periodic check, which proposes to remove the followers that have lagged for too long from the ISR.
    pub fn tick(&mut self, log: &impl LogView, now: i64) {
        let (Some(leadership), Some(state)) = (&self.leadership, &self.state) else { return };
        let keeps_up = |member: &i32| {
            leadership.followers.get(member).is_none_or(|follower| {
                follower.end_offset() == Some(log.end_offset())
                    || now.saturating_sub(follower.caught_up_ms) <= self.config.max_lag_ms
            })
        };
        if !state.isr.iter().all(keeps_up) {
            self.propose(state.isr.iter().copied().filter(keeps_up).collect(), None);
        }
        self.advance_high_watermark(log);
    }

    /// Takes the proposal that must be sent to the controller. Each proposal is returned only once.
    pub fn take_proposal(&mut self) -> Option<IsrProposal> {
        let leadership = self.leadership.as_mut()?;
        std::mem::take(&mut leadership.proposal_is_new).then(|| leadership.proposal.clone()).flatten()
    }

    /// Call this only if the controller has certainly not applied `proposal`. An accepted proposal comes back
    /// through `assign`.
    pub fn proposal_refused(&mut self, proposal: &IsrProposal, log: &impl LogView) {
        let Some(leadership) = &mut self.leadership else { return };
        if leadership.proposal.take_if(|pending| pending == proposal).is_some() {
            if let Some(follower) = proposal.joining.and_then(|(id, _)| leadership.followers.get_mut(&id)) {
                follower.last_fetch = None;
            }
            self.advance_high_watermark(log);
        }
    }

    /// Where a follower's log started when it last fetched.
    pub fn start_offset_of(&self, follower: i32) -> Option<i64> {
        Some(self.leadership.as_ref()?.followers.get(&follower)?.last_fetch?.fetch.start_offset)
    }

    /// Among the in-sync followers that are `near` a consumer and hold `offset`, the one with the highest log
    /// end offset.
    pub fn follower_to_read(&self, offset: i64, near: impl Fn(i32) -> bool) -> Option<i32> {
        let (leadership, state) = (self.leadership.as_ref()?, self.state.as_ref()?);
        let able = leadership.followers.iter().filter_map(|(&id, follower)| {
            let has = follower.last_fetch?.fetch;
            let is_able = state.isr.contains(&id) && (has.start_offset..=has.offset).contains(&offset);
            (is_able && near(id)).then_some((has.offset, follower.caught_up_ms, id))
        });
        able.max().map(|(_, _, id)| id)
    }

    /// The lowest start offset among the leader and the followers that are alive.
    pub fn low_watermark(&self, log: &impl LogView, is_alive: impl Fn(i32) -> bool) -> i64 {
        let followers = self.leadership.iter().flat_map(|leadership| &leadership.followers);
        followers
            .filter(|&(&id, _)| is_alive(id))
            .map(|(_, follower)| follower.last_fetch.map_or(-1, |seen| seen.fetch.start_offset))
            .fold(log.start_offset(), i64::min)
    }

    /// Advances the high watermark to the lowest log end offset in the ISR, and proposes to add a follower
    /// that has caught up to it.
    pub(super) fn advance_high_watermark(&mut self, log: &impl LogView) {
        let (Some(leadership), Some(state)) = (&self.leadership, &self.state) else { return };
        if !self.is_under_min_isr() {
            // Include the proposed members: the controller may already have added one to the ISR, and could
            // elect it.
            let proposed = leadership.proposal.iter().flat_map(|proposal| &proposal.isr);
            let members = state.isr.iter().chain(proposed).filter_map(|id| leadership.followers.get(id));
            let shared =
                members.map(|member| member.end_offset().unwrap_or(0)).fold(log.end_offset(), i64::min);
            self.high_watermark = self.high_watermark.max(shared);
        }
        let needed = self.high_watermark.max(leadership.epoch_start_offset);
        let fetches = leadership.followers.values().filter_map(|follower| follower.last_fetch);
        let mut outsiders =
            fetches.map(|seen| seen.fetch).filter(|fetch| !state.isr.contains(&fetch.follower));
        if let Some(FollowerFetch { follower, broker_epoch, .. }) = outsiders.find(|it| it.offset >= needed) {
            self.propose([&state.isr[..], &[follower]].concat(), Some((follower, broker_epoch)));
        }
    }

    fn propose(&mut self, isr: Vec<i32>, joining: Option<(i32, i64)>) {
        let (Some(leadership), Some(state)) = (&mut self.leadership, &self.state) else { return };
        if leadership.proposal.is_none() {
            let PartitionState { leader_epoch, partition_epoch, .. } = *state;
            leadership.proposal =
                Some(IsrProposal { leader: self.broker, leader_epoch, partition_epoch, isr, joining });
            leadership.proposal_is_new = true;
        }
    }

    fn is_under_min_isr(&self) -> bool {
        self.state
            .as_ref()
            .is_some_and(|state| state.isr.len() < self.config.min_isr.min(state.replicas.len()))
    }
}
