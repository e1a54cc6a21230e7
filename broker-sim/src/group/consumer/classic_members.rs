//! Members that speak the classic protocol inside a consumer group.
//!
//! A JoinGroup acts as a heartbeat that reports the owned partitions, a SyncGroup fetches the assignment, and
//! the member epoch serves as the generation. No member is told that it is the leader, so none computes an
//! assignment.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{JoinGroupResponse, SyncGroupRequest, SyncGroupResponse};

use super::member::{ClassicMemberMetadata, ConsumerMember, MemberState};
use super::{ConsumerGroup, migration};
use crate::group::context::Context;
use crate::group::{Join, MemberRef, embedded};
use crate::shard::{NEVER, RequestId};
use crate::strings::text;

impl ConsumerGroup {
    /// On success the request is answered. Returns whether the member replaced a static member.
    pub fn classic_join(&mut self, cx: &mut Context<'_>, join: &Join<'_>) -> Result<bool, ResponseError> {
        let request = join.request;
        let member_id = match request.member_id.as_str() {
            "" => cx.random_id().to_string(),
            given => given.to_owned(),
        };
        let who = MemberRef::new(&member_id, &request.group_instance_id);
        if !self.has_room_for(cx, who) {
            return Err(ResponseError::GroupMaxSizeReached);
        }
        let protocols = embedded::offered(request);
        let others = self.members.values().filter_map(|member| member.subscription.classic.as_ref());
        let lists = others.map(|classic_metadata| &classic_metadata.protocols[..]).chain([&protocols[..]]);
        if *request.protocol_type != *embedded::CONSUMER || embedded::common(lists).is_empty() {
            return Err(ResponseError::InconsistentGroupProtocol);
        }
        if join.must_learn_id_first() {
            cx.refuse_join(join.request_id, &member_id, ResponseError::MemberIdRequired);
            return Ok(false);
        }
        let offer =
            embedded::subscription(&protocols[0].metadata).ok_or(ResponseError::InconsistentGroupProtocol)?;
        let holder = who.holder(&self.members, ConsumerMember::instance_id);
        match &holder {
            Some(old_id) if request.member_id.is_empty() => self.rename(cx, old_id, &member_id),
            _ if who.instance_id.is_some() && !request.member_id.is_empty() => {
                who.find(&mut self.members, ConsumerMember::instance_id)?;
            }
            _ => {}
        }

        let protocol_name = text(&protocols[0].name);
        let classic_metadata =
            ClassicMemberMetadata { session_timeout_ms: request.session_timeout_ms, protocols };
        let subscription = migration::subscription(
            &offer,
            classic_metadata,
            who.instance_id,
            join.client,
            request.rebalance_timeout_ms,
        );
        let owned = offer.owned_partitions.iter().map(|topic| (&**topic.topic, &topic.partitions[..]));
        let owned = migration::by_id(cx.catalog, owned);
        let member = self.advance(cx, &member_id, subscription, Some(&owned));
        member.rebalance_deadline = NEVER;
        member.sync_deadline = cx.after(request.rebalance_timeout_ms);
        let response = JoinGroupResponse::default()
            .with_member_id(text(&member_id))
            .with_generation_id(member.progress.epoch)
            .with_protocol_type(Some(text(embedded::CONSUMER)))
            .with_protocol_name(Some(protocol_name));
        cx.answer_join(join.request_id, response);
        Ok(holder.is_some())
    }

    /// On success the request is answered.
    pub fn classic_sync(
        &mut self,
        cx: &mut Context<'_>,
        request: &SyncGroupRequest,
        request_id: RequestId,
    ) -> Result<(), ResponseError> {
        let who = MemberRef::new(&request.member_id, &request.group_instance_id);
        let target_epoch = self.target_epoch;
        let member = self.classic_member(who, request.generation_id)?;
        let protocol = member
            .subscription
            .classic
            .iter()
            .flat_map(|classic_metadata| &classic_metadata.protocols)
            .next();
        let protocol = protocol.ok_or(ResponseError::InconsistentGroupProtocol)?;
        if request.protocol_type.as_deref().is_some_and(|claimed| claimed != embedded::CONSUMER)
            || request.protocol_name.as_deref().is_some_and(|claimed| claimed != protocol.name)
        {
            return Err(ResponseError::InconsistentGroupProtocol);
        }
        // A member behind the target epoch must rejoin, unless it is revoking: then it needs this response to
        // learn which partitions to give up.
        if member.progress.epoch < target_epoch && member.progress.state != MemberState::Revoking {
            return Err(member.require_rejoin(cx));
        }
        let response = SyncGroupResponse::default()
            .with_protocol_type(request.protocol_type.clone())
            .with_protocol_name(request.protocol_name.clone())
            .with_assignment(migration::classic_assignment(cx.catalog, member, protocol));
        member.sync_deadline = NEVER;
        member.renew_session(cx);
        cx.answer_sync(request_id, Ok(response));
        Ok(())
    }

    pub fn classic_heartbeat(
        &mut self,
        cx: &mut Context<'_>,
        who: MemberRef<'_>,
        generation: i32,
    ) -> Result<(), ResponseError> {
        self.classic_member(who, generation)?.renew_session(cx);
        if !self.topics_checked {
            self.check_topics(cx, false);
        }
        self.update_target(cx);

        let member = &self.members[who.member_id];
        let is_free =
            |partition| member.progress.assigned.contains_key(partition) || !self.held.contains(partition);
        let must_rejoin = match member.progress.state {
            _ if generation < self.target_epoch => true,
            MemberState::Stable => false,
            MemberState::Revoking => true,
            MemberState::Waiting => member.target.iter().all(is_free),
        };
        if must_rejoin { Err(self.classic_member(who, generation)?.require_rejoin(cx)) } else { Ok(()) }
    }

    fn classic_member(
        &mut self,
        who: MemberRef<'_>,
        generation: i32,
    ) -> Result<&mut ConsumerMember, ResponseError> {
        match who.find(&mut self.members, ConsumerMember::instance_id)? {
            member if member.subscription.classic.is_none() => Err(ResponseError::UnknownMemberId),
            member if member.progress.epoch != generation => Err(ResponseError::IllegalGeneration),
            member => Ok(member),
        }
    }
}

impl ConsumerMember {
    /// Returns the error that makes a classic member rejoin, and starts its rebalance timeout.
    fn require_rejoin(&mut self, cx: &mut Context<'_>) -> ResponseError {
        if self.rebalance_deadline == NEVER {
            self.rebalance_deadline = cx.after(self.subscription.rebalance_timeout_ms);
        }
        ResponseError::RebalanceInProgress
    }
}
