//! The second half of a rebalance: handing out the leader's assignment.

use std::collections::BTreeMap;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{SyncGroupRequest, SyncGroupResponse};

use super::{ClassicGroup, Phase};
use crate::group::Identity;
use crate::group::context::Context;
use crate::shard::Ticket;
use crate::strings::text;

impl ClassicGroup {
    /// On success the ticket is answered, now or once the leader has synced.
    pub fn sync(
        &mut self,
        cx: &mut Context<'_>,
        request: &SyncGroupRequest,
        ticket: Ticket,
    ) -> Result<(), ResponseError> {
        let who = Identity::new(&request.member_id, &request.group_instance_id);
        let agrees =
            |claimed: Option<&str>, actual: Option<&str>| claimed.zip(actual).is_none_or(|(a, b)| a == b);
        let consistent = agrees(request.protocol_type.as_deref(), self.protocol_type.as_deref())
            && agrees(request.protocol_name.as_deref(), self.protocol.as_deref());
        let (phase, response) = (self.phase, self.sync_response());
        let member = self.current_member(who, request.generation_id)?;
        match phase {
            _ if !consistent => return Err(ResponseError::InconsistentGroupProtocol),
            Phase::Stable => cx.answer_sync(ticket, Ok(response.with_assignment(member.assignment.clone()))),
            Phase::Completing => {
                if let Some(abandoned) = member.session.parked_sync.replace(ticket) {
                    cx.answer_sync(abandoned, Err(ResponseError::RebalanceInProgress));
                }
            }
            _ => return Err(ResponseError::RebalanceInProgress),
        }
        member.session.owes_sync = false;
        if phase == Phase::Completing && self.is_leader(who.member_id) {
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
            if let Some(ticket) = member.session.parked_sync.take() {
                cx.answer_sync(ticket, Ok(response.clone().with_assignment(member.assignment.clone())));
                member.renew_session(cx);
            }
        }
        self.phase = Phase::Stable;
        self.store(cx);
    }

    fn sync_response(&self) -> SyncGroupResponse {
        SyncGroupResponse::default()
            .with_protocol_type(self.protocol_type.as_deref().map(text))
            .with_protocol_name(self.protocol.as_deref().map(text))
    }
}
