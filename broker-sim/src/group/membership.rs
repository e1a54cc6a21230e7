//! Routes each membership request to a classic or a consumer group, and converts the group when a member of
//! the other protocol requires it.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, HeartbeatRequest, JoinGroupRequest,
    SyncGroupRequest,
};

use super::classic::ClassicGroup;
use super::consumer::{self, ConsumerGroup};
use super::context::{ClientInfo, Context};
use super::record::Key;
use super::{Group, GroupCoordinator, GroupStep, MemberRef};
use crate::error::ApiError;
use crate::shard::RequestId;

/// A JoinGroup request, with what its connection knows about it.
pub(crate) struct Join<'a> {
    pub request: &'a JoinGroupRequest,
    pub version: i16,
    pub client: &'a ClientInfo,
    pub request_id: RequestId,
}

impl Join<'_> {
    pub(super) fn identity(&self) -> MemberRef<'_> {
        MemberRef::new(&self.request.member_id, &self.request.group_instance_id)
    }

    /// Whether the client must get MEMBER_ID_REQUIRED first. Otherwise each retry of a join without an id
    /// would add another member.
    pub(super) fn must_learn_id_first(&self) -> bool {
        self.version >= 4 && self.request.member_id.is_empty() && self.request.group_instance_id.is_none()
    }
}

impl GroupCoordinator {
    /// The request is answered when the join phase completes.
    pub fn join(&mut self, step: &mut GroupStep<'_>, join: &Join<'_>) {
        let request = join.request;
        self.update(step, &request.group_id, |cx, slot, _| {
            if !cx.config.classic_session_timeout_ms.contains(&request.session_timeout_ms.into()) {
                return cx.refuse_join(
                    join.request_id,
                    &request.member_id,
                    ResponseError::InvalidSessionTimeout,
                );
            }
            match slot {
                Some(Group::Classic(group)) => group.join(cx, join),
                Some(Group::Consumer(group)) if !group.members.is_empty() => {
                    match group.classic_join(cx, join) {
                        Ok(replaced_a_member) if replaced_a_member => downgrade_if_all_classic(cx, slot),
                        Ok(_) => {}
                        Err(error) => cx.refuse_join(join.request_id, "", error),
                    }
                }
                _ if !request.member_id.is_empty() => {
                    cx.refuse_join(join.request_id, &request.member_id, ResponseError::UnknownMemberId);
                }
                _ => {
                    if let Some(empty) = slot.take() {
                        empty.erase(cx);
                    }
                    let mut group = ClassicGroup::default();
                    group.store(cx);
                    group.join(cx, join);
                    *slot = Some(Group::Classic(group));
                }
            }
        });
    }

    /// The request is answered when the member's assignment is known.
    pub fn sync(&mut self, step: &mut GroupStep<'_>, request: &SyncGroupRequest, request_id: RequestId) {
        self.update(step, &request.group_id, |cx, slot, _| {
            let accepted = match slot {
                Some(Group::Classic(group)) => group.sync(cx, request, request_id),
                Some(Group::Consumer(group)) => group.classic_sync(cx, request, request_id),
                None => Err(ResponseError::UnknownMemberId),
            };
            if let Err(error) = accepted {
                cx.answer_sync(request_id, Err(error));
            }
        });
    }

    pub fn heartbeat(
        &mut self,
        step: &mut GroupStep<'_>,
        request: &HeartbeatRequest,
    ) -> Result<(), ResponseError> {
        let who = MemberRef::new(&request.member_id, &request.group_instance_id);
        self.update(step, &request.group_id, |cx, slot, _| match slot {
            Some(Group::Classic(group)) => group.heartbeat(cx, who, request.generation_id),
            Some(Group::Consumer(group)) => group.classic_heartbeat(cx, who, request.generation_id),
            None => Err(ResponseError::UnknownMemberId),
        })
    }

    /// Removes members of either protocol, and gives a result for each.
    pub fn leave(
        &mut self,
        step: &mut GroupStep<'_>,
        group_id: &str,
        leavers: &[MemberRef<'_>],
    ) -> Vec<Result<(), ResponseError>> {
        self.update(step, group_id, |cx, slot, _| match slot {
            Some(Group::Classic(group)) => group.leave(cx, leavers),
            Some(Group::Consumer(group)) => {
                let results = group.leave(cx, leavers);
                if results.iter().any(Result::is_ok) {
                    downgrade_if_all_classic(cx, slot);
                }
                results
            }
            None => vec![Err(ResponseError::UnknownMemberId); leavers.len()],
        })
    }

    /// If this heartbeat causes a regex to be resolved, the `hidden` topics, which the client may not
    /// describe, are excluded.
    pub fn consumer_heartbeat(
        &mut self,
        step: &mut GroupStep<'_>,
        request: &ConsumerGroupHeartbeatRequest,
        client: &ClientInfo,
        hidden: &BTreeSet<String>,
    ) -> Result<ConsumerGroupHeartbeatResponse, ApiError> {
        self.update(step, &request.group_id, |cx, slot, _| {
            consumer::check_subscription(cx, request)?;
            if request.member_epoch == consumer::JOIN_EPOCH {
                make_consumer_group(cx, slot)?;
            }
            let not_found = |message: String| Err(ApiError::new(ResponseError::GroupIdNotFound, message));
            let response = match slot {
                Some(Group::Consumer(group)) => group.heartbeat(cx, request, client, hidden),
                Some(Group::Classic(_)) => {
                    not_found(format!("Group {} is not a consumer group.", cx.group_id))
                }
                None if request.member_epoch < 0 => not_found(format!("Group {} not found.", cx.group_id)),
                None => not_found(format!("Consumer group {} not found.", cx.group_id)),
            }?;
            if request.member_epoch < 0 {
                downgrade_if_all_classic(cx, slot);
            }
            Ok(response)
        })
    }
}

pub(super) fn on_timer(cx: &mut Context<'_>, slot: &mut Option<Group>) {
    match slot {
        Some(Group::Classic(group)) => group.on_timer(cx),
        Some(Group::Consumer(group)) => {
            let fenced_any = group.on_timer(cx);
            if fenced_any {
                downgrade_if_all_classic(cx, slot);
            }
        }
        None => {}
    }
}

/// Creates a consumer group, or converts a classic one. A conversion in either direction keeps the group's
/// offsets.
fn make_consumer_group(cx: &mut Context<'_>, slot: &mut Option<Group>) -> Result<(), ApiError> {
    let group = match slot {
        Some(Group::Consumer(_)) => return Ok(()),
        None => ConsumerGroup::new(),
        Some(Group::Classic(classic)) => {
            let group = if classic.members.is_empty() {
                ConsumerGroup::new()
            } else {
                consumer::upgrade(cx, classic)?
            };
            classic.refuse_all_parked(cx);
            cx.erase(Key::ClassicGroup);
            group
        }
    };
    group.store(cx);
    *slot = Some(Group::Consumer(group));
    Ok(())
}

fn downgrade_if_all_classic(cx: &mut Context<'_>, slot: &mut Option<Group>) {
    if let Some(Group::Consumer(group)) = slot
        && let Some(classic) = consumer::downgrade(cx, group)
    {
        *slot = Some(Group::Classic(classic));
    }
}
