//! The two phases of a classic rebalance: collecting the members' joins, and handing out the leader's
//! assignment.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse, SyncGroupRequest, SyncGroupResponse};

use super::{ClassicGroup, ClassicMember, ClassicState, Session};
use crate::group::context::Context;
use crate::group::{Join, MemberRef, embedded};
use crate::shard::RequestId;
use crate::strings::text;

/// How long a member that has never completed a join stays parked.
const NEW_MEMBER_TIMEOUT_MS: i64 = 5 * 60 * 1000;

impl ClassicGroup {
    pub fn join(&mut self, cx: &mut Context<'_>, join: &Join<'_>) {
        let who = join.identity();
        if !self.has_room_for(cx, who.member_id) {
            self.pending_members.remove(who.member_id);
            self.remove(cx, who.member_id);
            cx.refuse_join(join.request_id, "", ResponseError::GroupMaxSizeReached);
        } else if !self.supports(join.request) {
            cx.refuse_join(join.request_id, who.member_id, ResponseError::InconsistentGroupProtocol);
        } else if who.member_id.is_empty() {
            self.join_unnamed(cx, join);
        } else if who.instance_id.is_none() && self.pending_members.remove(who.member_id).is_some() {
            self.add(cx, join, who.member_id.to_owned());
        } else if let Err(error) = self.rejoin(cx, join) {
            cx.refuse_join(join.request_id, who.member_id, error);
        }
    }

    /// Starts a rebalance, or completes the join phase of the current one if every member has joined.
    pub fn rebalance(&mut self, cx: &mut Context<'_>) {
        match self.state {
            ClassicState::Empty => {
                let (delay, limit) = (cx.config.initial_rebalance_delay_ms, self.rebalance_timeout_ms());
                self.state = ClassicState::InitialDelay {
                    deadline: cx.now + delay,
                    limit: cx.now + limit,
                    grew: false,
                };
                self.on_join_timer(cx);
            }
            ClassicState::Completing | ClassicState::Stable => {
                for member in self.members.values_mut() {
                    member.session.owes_sync = false;
                    if self.state == ClassicState::Completing {
                        member.assignment = Bytes::new();
                    }
                    if let Some(request_id) = member.session.parked_sync.take() {
                        cx.answer_sync(request_id, Err(ResponseError::RebalanceInProgress));
                        member.renew_session(cx);
                    }
                }
                self.state = ClassicState::Preparing { deadline: cx.after(self.rebalance_timeout_ms()) };
            }
            ClassicState::InitialDelay { .. } | ClassicState::Preparing { .. } => {}
        }
        let all_joined = self.pending_members.is_empty() && self.members.values().all(has_joined);
        if all_joined && matches!(self.state, ClassicState::Preparing { .. }) {
            self.start_generation(cx);
        }
    }

    pub(super) fn on_join_timer(&mut self, cx: &mut Context<'_>) {
        match self.state {
            ClassicState::InitialDelay { deadline, .. } | ClassicState::Preparing { deadline }
                if deadline > cx.now =>
            {
                cx.wake_at(deadline);
            }
            ClassicState::InitialDelay { limit, grew: true, .. } if limit > cx.now => {
                let deadline = cx.after(cx.config.initial_rebalance_delay_ms.min(limit - cx.now));
                self.state = ClassicState::InitialDelay { deadline, limit, grew: false };
            }
            ClassicState::InitialDelay { .. } | ClassicState::Preparing { .. } => self.start_generation(cx),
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
            self.pending_members.insert(member_id.clone(), cx.after(join.request.session_timeout_ms));
            cx.refuse_join(join.request_id, &member_id, ResponseError::MemberIdRequired);
        } else {
            self.add(cx, join, member_id);
        }
    }

    fn add(&mut self, cx: &mut Context<'_>, join: &Join<'_>, member_id: String) {
        let request = join.request;
        if self.members.is_empty() {
            self.protocol_type = Some(request.protocol_type.to_string());
        }
        if let ClassicState::InitialDelay { grew, .. } = &mut self.state {
            *grew = true;
        }
        self.leader.get_or_insert_with(|| member_id.clone());
        let session = Session {
            expires_at: cx.after(NEW_MEMBER_TIMEOUT_MS),
            parked_join: Some(join.request_id),
            is_new: true,
            ..Session::default()
        };
        let member = ClassicMember {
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
        // A stable group's leader always triggers a rebalance when it rejoins, because it may have seen new
        // partitions to assign.
        let settled = self.state == ClassicState::Completing
            || self.state == ClassicState::Stable && !self.is_leader(who.member_id);
        let member = who.find(&mut self.members, |member| &member.instance_id)?;
        if settled && member.protocols == embedded::offered(join.request) {
            // The member missed the response to its last join, so send it again.
            cx.answer_join(join.request_id, self.join_response(who.member_id));
            return Ok(());
        }
        member.update(join.request);
        if let Some(abandoned) = member.session.parked_join.replace(join.request_id) {
            cx.refuse_join(abandoned, who.member_id, ResponseError::RebalanceInProgress);
        }
        self.rebalance(cx);
        Ok(())
    }

    /// Handles a static member that has restarted. The old member id is fenced, and the new one takes over
    /// its assignment.
    fn replace_static(&mut self, cx: &mut Context<'_>, join: &Join<'_>, old_id: &str, member_id: String) {
        let Some(mut member) = self.members.remove(old_id) else { return };
        member.refuse_parked(cx, old_id, ResponseError::FencedInstanceId);
        member.update(join.request);
        member.session = Session { parked_join: Some(join.request_id), ..Session::default() };
        member.renew_session(cx);
        self.members.insert(member_id.clone(), member);
        let was_leader = self.is_leader(old_id);
        if was_leader {
            self.leader = Some(member_id.clone());
        }
        if self.state != ClassicState::Stable || self.elect_protocol() != self.protocol {
            return self.rebalance(cx);
        }

        self.members.entry(member_id.clone()).and_modify(|member| member.session.parked_join = None);
        self.store(cx);
        let response = self.join_response(&member_id);
        // The leader must not compute a new assignment. Before version 9 there is no `skip_assignment`, so
        // the member is not told that it is the leader.
        let response = match was_leader && join.version < 9 {
            true => response.with_leader(text(old_id)).with_members(Vec::new()),
            false => response.with_skip_assignment(was_leader),
        };
        cx.answer_join(join.request_id, response);
    }

    fn start_generation(&mut self, cx: &mut Context<'_>) {
        // Static members that did not join stay in the group until their session expires.
        self.members.retain(|_, member| has_joined(member) || member.instance_id.is_some());
        let mut candidates = self.leader.iter().chain(self.members.keys());
        let leader = candidates.find(|id| self.members.get(*id).is_some_and(has_joined)).cloned();
        if leader.is_none() && !self.members.is_empty() {
            self.state =
                ClassicState::Preparing { deadline: cx.after(self.rebalance_timeout_ms().max(1000)) };
            return;
        }
        self.leader = leader;
        self.generation = self.generation.wrapping_add(1);
        self.changed_at = Some(cx.now);
        self.protocol = self.elect_protocol();
        self.subscribed = self.read_subscriptions();
        if self.members.is_empty() {
            self.state = ClassicState::Empty;
            return self.store(cx);
        }

        self.state = ClassicState::Completing;
        self.sync_deadline = cx.after(self.rebalance_timeout_ms());
        let mut parked: Vec<(RequestId, String)> = Vec::new();
        for (member_id, member) in &mut self.members {
            parked.extend(member.session.parked_join.map(|request_id| (request_id, member_id.clone())));
            member.session = Session { owes_sync: true, ..Session::default() };
            member.renew_session(cx);
        }
        for (request_id, member_id) in parked {
            cx.answer_join(request_id, self.join_response(&member_id));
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
        match self.state {
            // Count only the members that have rejoined, so that a group above the size limit can shrink.
            ClassicState::InitialDelay { .. } | ClassicState::Preparing { .. } => {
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

    /// On success the request is answered, either now or once the leader has synced.
    pub fn sync(
        &mut self,
        cx: &mut Context<'_>,
        request: &SyncGroupRequest,
        request_id: RequestId,
    ) -> Result<(), ResponseError> {
        let who = MemberRef::new(&request.member_id, &request.group_instance_id);
        let agrees =
            |claimed: Option<&str>, actual: Option<&str>| claimed.zip(actual).is_none_or(|(a, b)| a == b);
        let consistent = agrees(request.protocol_type.as_deref(), self.protocol_type.as_deref())
            && agrees(request.protocol_name.as_deref(), self.protocol.as_deref());
        let (state, response) = (self.state, self.sync_response());
        let member = self.current_member(who, request.generation_id)?;
        match state {
            _ if !consistent => return Err(ResponseError::InconsistentGroupProtocol),
            ClassicState::Stable => {
                cx.answer_sync(request_id, Ok(response.with_assignment(member.assignment.clone())))
            }
            ClassicState::Completing => {
                if let Some(abandoned) = member.session.parked_sync.replace(request_id) {
                    cx.answer_sync(abandoned, Err(ResponseError::RebalanceInProgress));
                }
            }
            _ => return Err(ResponseError::RebalanceInProgress),
        }
        member.session.owes_sync = false;
        if state == ClassicState::Completing && self.is_leader(who.member_id) {
            self.assign(cx, request);
        }
        Ok(())
    }

    fn assign(&mut self, cx: &mut Context<'_>, request: &SyncGroupRequest) {
        let shares: BTreeMap<&str, &[u8]> =
            request.assignments.iter().map(|share| (&*share.member_id, &*share.assignment)).collect();
        let response = self.sync_response();
        for (member_id, member) in &mut self.members {
            member.assignment = Bytes::copy_from_slice(shares.get(&**member_id).copied().unwrap_or_default());
            if let Some(request_id) = member.session.parked_sync.take() {
                cx.answer_sync(request_id, Ok(response.clone().with_assignment(member.assignment.clone())));
                member.renew_session(cx);
            }
        }
        self.state = ClassicState::Stable;
        self.store(cx);
    }

    fn sync_response(&self) -> SyncGroupResponse {
        SyncGroupResponse::default()
            .with_protocol_type(self.protocol_type.as_deref().map(text))
            .with_protocol_name(self.protocol.as_deref().map(text))
    }
}

impl ClassicMember {
    fn update(&mut self, request: &JoinGroupRequest) {
        self.protocols = embedded::offered(request);
        self.rebalance_timeout_ms = request.rebalance_timeout_ms;
        self.session_timeout_ms = request.session_timeout_ms;
    }
}

fn has_joined(member: &ClassicMember) -> bool {
    member.session.parked_join.is_some()
}
