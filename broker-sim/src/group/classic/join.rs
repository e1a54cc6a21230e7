//! The first half of a rebalance: collecting the members of the next generation.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse};

use super::{ClassicGroup, Member, Phase, Session};
use crate::group::context::Context;
use crate::group::{Join, embedded};
use crate::shard::Ticket;
use crate::strings::text;

/// How long a member that has never completed a join stays parked.
const NEW_MEMBER_TIMEOUT_MS: i64 = 5 * 60 * 1000;

impl ClassicGroup {
    pub fn join(&mut self, cx: &mut Context<'_>, join: &Join<'_>) {
        let who = join.identity();
        if !self.has_room_for(cx, who.member_id) {
            self.invited.remove(who.member_id);
            self.remove(cx, who.member_id);
            cx.refuse_join(join.ticket, "", ResponseError::GroupMaxSizeReached);
        } else if !self.supports(join.request) {
            cx.refuse_join(join.ticket, who.member_id, ResponseError::InconsistentGroupProtocol);
        } else if who.member_id.is_empty() {
            self.join_unnamed(cx, join);
        } else if who.instance_id.is_none() && self.invited.remove(who.member_id).is_some() {
            self.add(cx, join, who.member_id.to_owned());
        } else if let Err(error) = self.rejoin(cx, join) {
            cx.refuse_join(join.ticket, who.member_id, error);
        }
    }

    /// Starts a rebalance, or completes the join phase of one that waits for nobody any more.
    pub fn rebalance(&mut self, cx: &mut Context<'_>) {
        match self.phase {
            Phase::Empty => {
                let (delay, limit) = (cx.config.initial_rebalance_delay_ms, self.rebalance_timeout_ms());
                self.phase =
                    Phase::Gathering { deadline: cx.now + delay, limit: cx.now + limit, grew: false };
                self.on_join_timer(cx);
            }
            Phase::Completing | Phase::Stable => {
                for member in self.members.values_mut() {
                    member.session.owes_sync = false;
                    if self.phase == Phase::Completing {
                        member.assignment = Bytes::new();
                    }
                    if let Some(ticket) = member.session.parked_sync.take() {
                        cx.answer_sync(ticket, Err(ResponseError::RebalanceInProgress));
                        member.renew_session(cx);
                    }
                }
                self.phase = Phase::Preparing { deadline: cx.after(self.rebalance_timeout_ms()) };
            }
            Phase::Gathering { .. } | Phase::Preparing { .. } => {}
        }
        let all_joined = self.invited.is_empty() && self.members.values().all(has_joined);
        if all_joined && matches!(self.phase, Phase::Preparing { .. }) {
            self.start_generation(cx);
        }
    }

    pub(super) fn on_join_timer(&mut self, cx: &mut Context<'_>) {
        match self.phase {
            Phase::Gathering { deadline, .. } | Phase::Preparing { deadline } if deadline > cx.now => {
                cx.wake_at(deadline);
            }
            Phase::Gathering { limit, grew: true, .. } if limit > cx.now => {
                let deadline = cx.after(cx.config.initial_rebalance_delay_ms.min(limit - cx.now));
                self.phase = Phase::Gathering { deadline, limit, grew: false };
            }
            Phase::Gathering { .. } | Phase::Preparing { .. } => self.start_generation(cx),
            _ => {}
        }
    }

    /// Each member votes for its favourite among the protocols that all of them support.
    pub(super) fn elect_protocol(&self) -> Option<String> {
        let candidates = self.common_protocols();
        let mut votes = BTreeMap::<&str, usize>::new();
        for member in self.members.values() {
            let favourite = member.protocols.iter().find(|protocol| candidates.contains(&*protocol.name))?;
            *votes.entry(&favourite.name).or_default() += 1;
        }
        votes.into_iter().min_by_key(|(_, votes)| Reverse(*votes)).map(|(name, _)| name.to_owned())
    }

    fn join_unnamed(&mut self, cx: &mut Context<'_>, join: &Join<'_>) {
        let who = join.identity();
        let member_id = format!("{}-{}", who.instance_id.unwrap_or(&join.client.id), cx.random_id());
        if let Some(old_id) = who.holder(&self.members, |member| &member.instance_id) {
            self.replace_static(cx, join, &old_id, member_id);
        } else if join.must_learn_id_first() {
            self.invited.insert(member_id.clone(), cx.after(join.request.session_timeout_ms));
            cx.refuse_join(join.ticket, &member_id, ResponseError::MemberIdRequired);
        } else {
            self.add(cx, join, member_id);
        }
    }

    fn add(&mut self, cx: &mut Context<'_>, join: &Join<'_>, member_id: String) {
        let request = join.request;
        if self.members.is_empty() {
            self.protocol_type = Some(request.protocol_type.to_string());
        }
        if let Phase::Gathering { grew, .. } = &mut self.phase {
            *grew = true;
        }
        self.leader.get_or_insert_with(|| member_id.clone());
        let session = Session {
            expires_at: cx.after(NEW_MEMBER_TIMEOUT_MS),
            parked_join: Some(join.ticket),
            is_new: true,
            ..Session::default()
        };
        let member = Member {
            instance_id: request.group_instance_id.as_deref().map(str::to_owned),
            client: join.client.clone(),
            rebalance_timeout_ms: request.rebalance_timeout_ms,
            session_timeout_ms: request.session_timeout_ms,
            protocols: embedded::offered(request),
            assignment: Bytes::new(),
            session,
        };
        self.members.insert(member_id, member);
        self.rebalance(cx);
    }

    fn rejoin(&mut self, cx: &mut Context<'_>, join: &Join<'_>) -> Result<(), ResponseError> {
        let who = join.identity();
        // A leader joins again to hand out partitions that only it knows to have appeared.
        let settled =
            self.phase == Phase::Completing || self.phase == Phase::Stable && !self.is_leader(who.member_id);
        let member = who.find(&mut self.members, |member| &member.instance_id)?;
        if settled && member.protocols == embedded::offered(join.request) {
            // It missed the reply to its last join.
            cx.answer_join(join.ticket, self.join_response(who.member_id));
            return Ok(());
        }
        member.update(join.request);
        if let Some(abandoned) = member.session.parked_join.replace(join.ticket) {
            cx.refuse_join(abandoned, who.member_id, ResponseError::RebalanceInProgress);
        }
        self.rebalance(cx);
        Ok(())
    }

    /// A static member has restarted. It fences its old self, and takes over its assignment.
    fn replace_static(&mut self, cx: &mut Context<'_>, join: &Join<'_>, old_id: &str, member_id: String) {
        let Some(mut member) = self.members.remove(old_id) else { return };
        member.refuse_parked(cx, old_id, ResponseError::FencedInstanceId);
        member.update(join.request);
        member.session = Session { parked_join: Some(join.ticket), ..Session::default() };
        member.renew_session(cx);
        self.members.insert(member_id.clone(), member);
        let was_leader = self.is_leader(old_id);
        if was_leader {
            self.leader = Some(member_id.clone());
        }
        if self.phase != Phase::Stable || self.elect_protocol() != self.protocol {
            return self.rebalance(cx);
        }

        self.members.entry(member_id.clone()).and_modify(|member| member.session.parked_join = None);
        self.store(cx);
        let response = self.join_response(&member_id);
        // A leader must not assign again. Versions that cannot be told so are not told that they lead.
        let response = match was_leader && join.version < 9 {
            true => response.with_leader(text(old_id)).with_members(Vec::new()),
            false => response.with_skip_assignment(was_leader),
        };
        cx.answer_join(join.ticket, response);
    }

    fn start_generation(&mut self, cx: &mut Context<'_>) {
        // Static members that did not join keep their place until their session ends.
        self.members.retain(|_, member| has_joined(member) || member.instance_id.is_some());
        let mut candidates = self.leader.iter().chain(self.members.keys());
        let leader = candidates.find(|id| self.members.get(*id).is_some_and(has_joined)).cloned();
        if leader.is_none() && !self.members.is_empty() {
            self.phase = Phase::Preparing { deadline: cx.after(self.rebalance_timeout_ms().max(1000)) };
            return;
        }
        self.leader = leader;
        self.generation = self.generation.wrapping_add(1);
        self.changed_at = Some(cx.now);
        self.protocol = self.elect_protocol();
        self.subscribed = self.read_subscriptions();
        if self.members.is_empty() {
            self.phase = Phase::Empty;
            return self.store(cx);
        }

        self.phase = Phase::Completing;
        self.sync_deadline = cx.after(self.rebalance_timeout_ms());
        let mut parked: Vec<(Ticket, String)> = Vec::new();
        for (member_id, member) in &mut self.members {
            parked.extend(member.session.parked_join.map(|ticket| (ticket, member_id.clone())));
            member.session = Session { owes_sync: true, ..Session::default() };
            member.renew_session(cx);
        }
        for (ticket, member_id) in parked {
            cx.answer_join(ticket, self.join_response(&member_id));
        }
    }

    fn join_response(&self, member_id: &str) -> JoinGroupResponse {
        let mut response = JoinGroupResponse::default()
            .with_generation_id(self.generation)
            .with_protocol_type(self.protocol_type.as_deref().map(text))
            .with_protocol_name(self.protocol.as_deref().map(text))
            .with_leader(text(self.leader.as_deref().unwrap_or_default()))
            .with_member_id(text(member_id));
        if self.is_leader(member_id) {
            response.members.extend(self.members.iter().map(|(member_id, member)| {
                JoinGroupResponseMember::default()
                    .with_member_id(text(member_id))
                    .with_group_instance_id(member.instance_id.as_deref().map(text))
                    .with_metadata(self.metadata(member))
            }));
        }
        response
    }

    fn has_room_for(&self, cx: &Context<'_>, member_id: &str) -> bool {
        let max_size = cx.config.classic_max_size;
        if self.members.len() < max_size {
            return true;
        }
        match self.phase {
            // Counting only those who have joined lets a group that is too large shrink.
            Phase::Gathering { .. } | Phase::Preparing { .. } => {
                self.members.get(member_id).is_some_and(has_joined)
                    || self.members.values().filter(|member| has_joined(member)).count() < max_size
            }
            _ => self.members.contains_key(member_id),
        }
    }

    fn supports(&self, request: &JoinGroupRequest) -> bool {
        if self.members.is_empty() {
            return !request.protocol_type.is_empty() && !request.protocols.is_empty();
        }
        let common = self.common_protocols();
        self.protocol_type.as_deref() == Some(&*request.protocol_type)
            && request.protocols.iter().any(|offer| common.contains(&*offer.name))
    }

    fn common_protocols(&self) -> BTreeSet<&str> {
        embedded::common(self.members.values().map(|member| &member.protocols[..]))
    }

    fn rebalance_timeout_ms(&self) -> i64 {
        self.members.values().map(|member| i64::from(member.rebalance_timeout_ms)).fold(0, i64::max)
    }
}

impl Member {
    fn update(&mut self, request: &JoinGroupRequest) {
        self.protocols = embedded::offered(request);
        self.rebalance_timeout_ms = request.rebalance_timeout_ms;
        self.session_timeout_ms = request.session_timeout_ms;
    }
}

fn has_joined(member: &Member) -> bool {
    member.session.parked_join.is_some()
}
