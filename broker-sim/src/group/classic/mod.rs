//! Classic groups: every member joins, one of them assigns, every member syncs.

mod rebalance;
mod record;

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use kafka_protocol::ResponseError;

use super::context::{ClientInfo, Context};
use super::embedded::{self, Protocol};
use super::{GroupState, MemberRef};
use crate::shard::{NEVER, RequestId};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum ClassicState {
    /// No members. Anyone may commit offsets.
    #[default]
    Empty,
    /// The first rebalance waits for more members, until a whole initial delay passes with no new member, or
    /// until `limit`.
    InitialDelay {
        deadline: i64,
        limit: i64,
        grew: bool,
    },
    /// Joins are parked until every member has sent one. Heartbeats get REBALANCE_IN_PROGRESS, and commits
    /// are accepted.
    Preparing {
        deadline: i64,
    },
    /// Syncs are parked until the leader's sync arrives. Heartbeats succeed, and commits are refused.
    Completing,
    Stable,
}

#[derive(Debug)]
pub(super) struct ClassicMember {
    pub instance_id: Option<String>,
    pub client: ClientInfo,
    pub rebalance_timeout_ms: i32,
    pub session_timeout_ms: i32,
    pub protocols: Vec<Protocol>,
    pub assignment: Bytes,
    pub session: Session,
}

/// The part of a member's state that is not stored, and so is lost when the coordinator moves.
#[derive(Debug, Default)]
pub(super) struct Session {
    expires_at: i64,
    parked_join: Option<RequestId>,
    parked_sync: Option<RequestId>,
    /// True until the member has been part of a generation.
    is_new: bool,
    owes_sync: bool,
}

impl ClassicMember {
    fn renew_session(&mut self, cx: &mut Context<'_>) {
        self.session.expires_at = cx.after(self.session_timeout_ms);
    }

    /// When the member's session expires. A parked member cannot heartbeat, so its session is suspended. A
    /// new member's is not, because its client may have given up unnoticed.
    fn deadline(&self) -> i64 {
        let parked = self.session.parked_join.is_some() || self.session.parked_sync.is_some();
        if parked && !self.session.is_new { NEVER } else { self.session.expires_at }
    }

    fn refuse_parked(&mut self, cx: &mut Context<'_>, member_id: &str, error: ResponseError) {
        if let Some(request_id) = self.session.parked_join.take() {
            cx.refuse_join(request_id, member_id, error);
        }
        if let Some(request_id) = self.session.parked_sync.take() {
            cx.answer_sync(request_id, Err(error));
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct ClassicGroup {
    state: ClassicState,
    /// When the last generation began, if there has been one.
    changed_at: Option<i64>,
    pub generation: i32,
    /// None for a group that only stores offsets.
    pub protocol_type: Option<String>,
    pub protocol: Option<String>,
    leader: Option<String>,
    pub members: BTreeMap<String, ClassicMember>,
    /// Member ids that were handed out and not yet used, each with its deadline.
    pending_members: BTreeMap<String, i64>,
    /// The time at which members that have not sent their SyncGroup are removed.
    sync_deadline: i64,
    /// The topics that this generation subscribes to, if the members' metadata can be parsed.
    subscribed: Option<BTreeSet<String>>,
}

impl ClassicGroup {
    /// Builds a classic group from the classic members of a consumer group. Unless their assignments are
    /// `settled`, the group is stored without a leader, so that any coordinator that loads it also starts a
    /// rebalance.
    pub fn adopt(
        cx: &mut Context<'_>,
        generation: i32,
        members: BTreeMap<String, ClassicMember>,
        settled: bool,
    ) -> Self {
        let mut group = ClassicGroup {
            state: ClassicState::Stable,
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
        match self.state {
            ClassicState::Empty => GroupState::Empty,
            ClassicState::InitialDelay { .. } | ClassicState::Preparing { .. } => {
                GroupState::PreparingRebalance
            }
            ClassicState::Completing => GroupState::CompletingRebalance,
            ClassicState::Stable => GroupState::Stable,
        }
    }

    pub fn has_consumers(&self) -> bool {
        self.protocol_type.as_deref() == Some(embedded::CONSUMER)
    }

    /// A group of consumers whose subscriptions are unknown counts as subscribed to every topic.
    pub fn is_subscribed(&self, topic: &str) -> bool {
        self.subscribed.as_ref().map_or(self.has_consumers(), |topics| topics.contains(topic))
    }

    /// When the retention period began for an offset of an unsubscribed topic, or `None` if the offset cannot
    /// expire now.
    pub fn retained_since(&self, committed_at: i64) -> Option<i64> {
        match self.state {
            _ if self.protocol_type.is_none() => Some(committed_at),
            ClassicState::Empty => Some(self.changed_at.unwrap_or(committed_at)),
            ClassicState::Stable if self.subscribed.is_some() => Some(committed_at),
            _ => None,
        }
    }

    /// The member's metadata for the protocol that this generation chose.
    pub fn metadata(&self, member: &ClassicMember) -> Bytes {
        let chosen = member.protocols.iter().find(|protocol| Some(&protocol.name) == self.protocol.as_ref());
        chosen.map(|protocol| protocol.metadata.clone()).unwrap_or_default()
    }

    pub fn heartbeat(
        &mut self,
        cx: &mut Context<'_>,
        who: MemberRef<'_>,
        generation: i32,
    ) -> Result<(), ResponseError> {
        self.current_member(who, generation)?.renew_session(cx);
        match self.state() {
            GroupState::PreparingRebalance => Err(ResponseError::RebalanceInProgress),
            _ => Ok(()),
        }
    }

    pub fn validate_commit(
        &mut self,
        cx: &mut Context<'_>,
        who: MemberRef<'_>,
        generation: i32,
    ) -> Result<(), ResponseError> {
        let state = self.state;
        if generation < 0 && state == ClassicState::Empty {
            return Ok(());
        }
        let member = self.current_member(who, generation)?;
        if state == ClassicState::Completing {
            return Err(ResponseError::RebalanceInProgress);
        }
        member.renew_session(cx);
        Ok(())
    }

    pub fn leave(
        &mut self,
        cx: &mut Context<'_>,
        leavers: &[MemberRef<'_>],
    ) -> Vec<Result<(), ResponseError>> {
        let leave = |who: &MemberRef<'_>| {
            if self.pending_members.remove(who.member_id).is_none() {
                let member_id = who.resolve_leaver(&self.members, |member| &member.instance_id)?;
                self.remove(cx, &member_id);
            }
            Ok(())
        };
        let results: Vec<_> = leavers.iter().map(leave).collect();
        if results.iter().any(Result::is_ok) && self.state != ClassicState::Empty {
            self.rebalance(cx);
        }
        results
    }

    /// Tells every parked member to join again, because the group is changing protocol.
    pub fn refuse_all_parked(&mut self, cx: &mut Context<'_>) {
        for (member_id, member) in &mut self.members {
            member.refuse_parked(cx, member_id, ResponseError::RebalanceInProgress);
        }
    }

    pub fn loaded(&mut self, cx: &mut Context<'_>) {
        self.subscribed = self.read_subscriptions();
        self.members.values_mut().for_each(|member| member.renew_session(cx));
        let is_unassigned = self.state == ClassicState::Stable && self.leader.is_none();
        if is_unassigned || self.members.len() > cx.config.classic_max_size {
            self.rebalance(cx);
        }
    }

    pub fn on_timer(&mut self, cx: &mut Context<'_>) {
        let now = cx.now;
        let pending_members = self.pending_members.len();
        self.pending_members.retain(|_, deadline| *deadline > now);

        let sync_deadline = self.sync_deadline;
        let deadline = |member: &ClassicMember| {
            member.deadline().min(if member.session.owes_sync { sync_deadline } else { NEVER })
        };
        let expired = self.members.iter().filter(|(_, member)| deadline(member) <= now);
        let expired: Vec<String> = expired.map(|(member_id, _)| member_id.clone()).collect();
        for member_id in &expired {
            tracing::info!(group = cx.group_id, member = member_id, "a group member timed out");
            self.remove(cx, member_id);
        }
        let pending_expired = self.pending_members.len() < pending_members
            && matches!(self.state, ClassicState::Preparing { .. });
        if !expired.is_empty() || pending_expired {
            self.rebalance(cx);
        }
        self.on_join_timer(cx);

        let deadlines = self.members.values().map(deadline).chain(self.pending_members.values().copied());
        // Deadlines that were set during this step have already asked for a wake-up.
        deadlines.filter(|deadline| *deadline > now).for_each(|deadline| cx.wake_at(deadline));
    }

    pub fn current_member(
        &mut self,
        who: MemberRef<'_>,
        generation: i32,
    ) -> Result<&mut ClassicMember, ResponseError> {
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
