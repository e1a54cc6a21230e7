//! Classic groups: every member joins, one of them assigns, every member syncs.

mod join;
mod record;
mod sync;

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use kafka_protocol::ResponseError;

use super::context::{Client, Context};
use super::embedded::{self, Protocol};
use super::{GroupState, Identity};
use crate::shard::{NEVER, Ticket};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum Phase {
    /// No members. Anyone may commit offsets.
    #[default]
    Empty,
    /// The first members wait for more, until none has come for a whole initial delay or until `limit`.
    Gathering {
        deadline: i64,
        limit: i64,
        grew: bool,
    },
    /// Joins are parked until all members have sent one. Heartbeats are told to join; commits are accepted.
    Preparing {
        deadline: i64,
    },
    /// Syncs are parked until the leader's. Heartbeats succeed; commits are refused.
    Completing,
    Stable,
}

#[derive(Debug)]
pub(super) struct Member {
    pub instance_id: Option<String>,
    pub client: Client,
    pub rebalance_timeout_ms: i32,
    pub session_timeout_ms: i32,
    pub protocols: Vec<Protocol>,
    pub assignment: Bytes,
    pub session: Session,
}

/// The part of a member that does not outlive its coordinator.
#[derive(Debug, Default)]
pub(super) struct Session {
    expires_at: i64,
    parked_join: Option<Ticket>,
    parked_sync: Option<Ticket>,
    /// It has not yet been part of a generation.
    is_new: bool,
    owes_sync: bool,
}

impl Member {
    fn renew_session(&mut self, cx: &mut Context<'_>) {
        self.session.expires_at = cx.after(self.session_timeout_ms);
    }

    /// A parked member cannot heartbeat, so its session stands still. A new one may have given up unseen.
    fn deadline(&self) -> i64 {
        let parked = self.session.parked_join.is_some() || self.session.parked_sync.is_some();
        if parked && !self.session.is_new { NEVER } else { self.session.expires_at }
    }

    fn refuse_parked(&mut self, cx: &mut Context<'_>, member_id: &str, error: ResponseError) {
        if let Some(ticket) = self.session.parked_join.take() {
            cx.refuse_join(ticket, member_id, error);
        }
        if let Some(ticket) = self.session.parked_sync.take() {
            cx.answer_sync(ticket, Err(error));
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct ClassicGroup {
    phase: Phase,
    /// When the last generation began, if there has been one.
    changed_at: Option<i64>,
    pub generation: i32,
    /// None for a group that only stores offsets.
    pub protocol_type: Option<String>,
    pub protocol: Option<String>,
    leader: Option<String>,
    pub members: BTreeMap<String, Member>,
    /// Member ids that were handed out and not yet used, each with its deadline.
    invited: BTreeMap<String, i64>,
    /// When members that owe a sync are dropped.
    sync_deadline: i64,
    /// The topics of this generation, if the members' metadata can be read.
    subscribed: Option<BTreeSet<String>>,
}

impl ClassicGroup {
    /// A group made of the classic members of a consumer group. Unless their assignments are `settled`, it
    /// is stored without a leader, so that any coordinator that loads it starts a rebalance too.
    pub fn adopt(
        cx: &mut Context<'_>,
        generation: i32,
        members: BTreeMap<String, Member>,
        settled: bool,
    ) -> Self {
        let mut group = ClassicGroup {
            phase: Phase::Stable,
            changed_at: Some(cx.now),
            generation,
            protocol_type: Some(embedded::CONSUMER.to_owned()),
            leader: members.keys().next().filter(|_| settled).cloned(),
            members,
            ..ClassicGroup::default()
        };
        group.protocol = group.elect_protocol();
        group.store(cx);
        group.loaded(cx);
        group
    }

    pub fn state(&self) -> GroupState {
        match self.phase {
            Phase::Empty => GroupState::Empty,
            Phase::Gathering { .. } | Phase::Preparing { .. } => GroupState::PreparingRebalance,
            Phase::Completing => GroupState::CompletingRebalance,
            Phase::Stable => GroupState::Stable,
        }
    }

    pub fn has_consumers(&self) -> bool {
        self.protocol_type.as_deref() == Some(embedded::CONSUMER)
    }

    /// When in doubt about a group of consumers, it is.
    pub fn is_subscribed(&self, topic: &str) -> bool {
        self.subscribed.as_ref().map_or(self.has_consumers(), |topics| topics.contains(topic))
    }

    /// When the retention of an unsubscribed offset began, if it has.
    pub fn retained_since(&self, committed_at: i64) -> Option<i64> {
        match self.phase {
            _ if self.protocol_type.is_none() => Some(committed_at),
            Phase::Empty => Some(self.changed_at.unwrap_or(committed_at)),
            Phase::Stable if self.subscribed.is_some() => Some(committed_at),
            _ => None,
        }
    }

    /// A member's input to this generation's protocol.
    pub fn metadata(&self, member: &Member) -> Bytes {
        let chosen = member.protocols.iter().find(|protocol| Some(&protocol.name) == self.protocol.as_ref());
        chosen.map(|protocol| protocol.metadata.clone()).unwrap_or_default()
    }

    pub fn heartbeat(
        &mut self,
        cx: &mut Context<'_>,
        who: Identity<'_>,
        generation: i32,
    ) -> Result<(), ResponseError> {
        self.current_member(who, generation)?.renew_session(cx);
        match self.state() {
            GroupState::PreparingRebalance => Err(ResponseError::RebalanceInProgress),
            _ => Ok(()),
        }
    }

    pub fn admit_commit(
        &mut self,
        cx: &mut Context<'_>,
        who: Identity<'_>,
        generation: i32,
    ) -> Result<(), ResponseError> {
        let phase = self.phase;
        if generation < 0 && phase == Phase::Empty {
            return Ok(());
        }
        let member = self.current_member(who, generation)?;
        if phase == Phase::Completing {
            return Err(ResponseError::RebalanceInProgress);
        }
        member.renew_session(cx);
        Ok(())
    }

    pub fn leave(
        &mut self,
        cx: &mut Context<'_>,
        leavers: &[Identity<'_>],
    ) -> Vec<Result<(), ResponseError>> {
        let leave = |who: &Identity<'_>| {
            if self.invited.remove(who.member_id).is_none() {
                let member_id = who.resolve_leaver(&self.members, |member| &member.instance_id)?;
                self.remove(cx, &member_id);
            }
            Ok(())
        };
        let results: Vec<_> = leavers.iter().map(leave).collect();
        if results.iter().any(Result::is_ok) && self.phase != Phase::Empty {
            self.rebalance(cx);
        }
        results
    }

    /// Tells every parked member to join again, because the group is changing protocol.
    pub fn dismiss_parked(&mut self, cx: &mut Context<'_>) {
        for (member_id, member) in &mut self.members {
            member.refuse_parked(cx, member_id, ResponseError::RebalanceInProgress);
        }
    }

    pub fn loaded(&mut self, cx: &mut Context<'_>) {
        self.subscribed = self.read_subscriptions();
        self.members.values_mut().for_each(|member| member.renew_session(cx));
        let is_unassigned = self.phase == Phase::Stable && self.leader.is_none();
        if is_unassigned || self.members.len() > cx.config.classic_max_size {
            self.rebalance(cx);
        }
    }

    pub fn on_timer(&mut self, cx: &mut Context<'_>) {
        let now = cx.now;
        let invited = self.invited.len();
        self.invited.retain(|_, deadline| *deadline > now);

        let sync_deadline = self.sync_deadline;
        let deadline = |member: &Member| {
            member.deadline().min(if member.session.owes_sync { sync_deadline } else { NEVER })
        };
        let silent = self.members.iter().filter(|(_, member)| deadline(member) <= now);
        let silent: Vec<String> = silent.map(|(member_id, _)| member_id.clone()).collect();
        for member_id in &silent {
            tracing::info!(group = cx.group_id, member = member_id, "a group member timed out");
            self.remove(cx, member_id);
        }
        let waited_for_invited =
            self.invited.len() < invited && matches!(self.phase, Phase::Preparing { .. });
        if !silent.is_empty() || waited_for_invited {
            self.rebalance(cx);
        }
        self.on_join_timer(cx);

        let deadlines = self.members.values().map(deadline).chain(self.invited.values().copied());
        // Deadlines that were set during this step have already asked for a wake-up.
        deadlines.filter(|deadline| *deadline > now).for_each(|deadline| cx.wake_at(deadline));
    }

    pub fn current_member(
        &mut self,
        who: Identity<'_>,
        generation: i32,
    ) -> Result<&mut Member, ResponseError> {
        let member = who.find(&mut self.members, |member| &member.instance_id)?;
        if generation == self.generation { Ok(member) } else { Err(ResponseError::IllegalGeneration) }
    }

    fn remove(&mut self, cx: &mut Context<'_>, member_id: &str) {
        if let Some(mut member) = self.members.remove(member_id) {
            member.refuse_parked(cx, "", ResponseError::UnknownMemberId);
        }
        if self.is_leader(member_id) {
            self.leader = self.members.keys().next().cloned();
        }
    }

    fn is_leader(&self, member_id: &str) -> bool {
        self.leader.as_deref() == Some(member_id)
    }

    fn read_subscriptions(&self) -> Option<BTreeSet<String>> {
        let mut topics = self.has_consumers().then(BTreeSet::new)?;
        for member in self.members.values() {
            topics.extend(
                embedded::subscription(&self.metadata(member))?.topics.iter().map(ToString::to_string),
            );
        }
        Some(topics)
    }
}
