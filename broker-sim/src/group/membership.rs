//! Takes each membership request to the right kind of group, changing the kind where the protocols meet.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, HeartbeatRequest, JoinGroupRequest,
    SyncGroupRequest,
};

use super::classic::ClassicGroup;
use super::consumer::{self, ConsumerGroup};
use super::context::{Client, Context};
use super::record::Key;
use super::{Group, GroupCoordinator, Identity, Step};
use crate::error::Refusal;
use crate::shard::Ticket;

/// A JoinGroup request, with what its connection knows about it.
pub(crate) struct Join<'a> {
    pub request: &'a JoinGroupRequest,
    pub version: i16,
    pub client: &'a Client,
    pub ticket: Ticket,
}

impl Join<'_> {
    pub(super) fn identity(&self) -> Identity<'_> {
        Identity::new(&self.request.member_id, &self.request.group_instance_id)
    }

    /// A client that retries a join without an id would add a member each time, so it is given one first.
    pub(super) fn must_learn_id_first(&self) -> bool {
        self.version >= 4 && self.request.member_id.is_empty() && self.request.group_instance_id.is_none()
    }
}

impl GroupCoordinator {
    /// The ticket is answered when the group has gathered its members.
    pub fn join(&mut self, step: &mut Step<'_>, join: &Join<'_>) {
        let request = join.request;
        self.update(step, &request.group_id, |cx, slot, _| {
            if !cx.config.classic_session_timeout_ms.contains(&request.session_timeout_ms.into()) {
                return cx.refuse_join(join.ticket, &request.member_id, ResponseError::InvalidSessionTimeout);
            }
            match slot {
                Some(Group::Classic(group)) => group.join(cx, join),
                Some(Group::Consumer(group)) if !group.members.is_empty() => {
                    match group.classic_join(cx, join) {
                        Ok(replaced_a_member) if replaced_a_member => downgrade_if_all_classic(cx, slot),
                        Ok(_) => {}
                        Err(error) => cx.refuse_join(join.ticket, "", error),
                    }
                }
                _ if !request.member_id.is_empty() => {
                    cx.refuse_join(join.ticket, &request.member_id, ResponseError::UnknownMemberId);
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

    /// The ticket is answered when the member's assignment is known.
    pub fn sync(&mut self, step: &mut Step<'_>, request: &SyncGroupRequest, ticket: Ticket) {
        self.update(step, &request.group_id, |cx, slot, _| {
            let accepted = match slot {
                Some(Group::Classic(group)) => group.sync(cx, request, ticket),
                Some(Group::Consumer(group)) => group.classic_sync(cx, request, ticket),
                None => Err(ResponseError::UnknownMemberId),
            };
            if let Err(error) = accepted {
                cx.answer_sync(ticket, Err(error));
            }
        });
    }

    pub fn heartbeat(
        &mut self,
        step: &mut Step<'_>,
        request: &HeartbeatRequest,
    ) -> Result<(), ResponseError> {
        let who = Identity::new(&request.member_id, &request.group_instance_id);
        self.update(step, &request.group_id, |cx, slot, _| match slot {
            Some(Group::Classic(group)) => group.heartbeat(cx, who, request.generation_id),
            Some(Group::Consumer(group)) => group.classic_heartbeat(cx, who, request.generation_id),
            None => Err(ResponseError::UnknownMemberId),
        })
    }

    /// Removes members of either protocol, and gives a result for each.
    pub fn leave(
        &mut self,
        step: &mut Step<'_>,
        group_id: &str,
        leavers: &[Identity<'_>],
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

    /// A regex that this heartbeat causes to be matched passes over the topics that are `hidden` from the client.
    pub fn consumer_heartbeat(
        &mut self,
        step: &mut Step<'_>,
        request: &ConsumerGroupHeartbeatRequest,
        client: &Client,
        hidden: &BTreeSet<String>,
    ) -> Result<ConsumerGroupHeartbeatResponse, Refusal> {
        self.update(step, &request.group_id, |cx, slot, _| {
            consumer::check_subscription(cx, request)?;
            if request.member_epoch == consumer::JOINING {
                make_consumer_group(cx, slot)?;
            }
            let not_found = |message: String| Err(Refusal::new(ResponseError::GroupIdNotFound, message));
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

/// Offsets are kept whichever way a group changes its kind.
fn make_consumer_group(cx: &mut Context<'_>, slot: &mut Option<Group>) -> Result<(), Refusal> {
    let group = match slot {
        Some(Group::Consumer(_)) => return Ok(()),
        None => ConsumerGroup::new(),
        Some(Group::Classic(classic)) => {
            let group = if classic.members.is_empty() {
                ConsumerGroup::new()
            } else {
                consumer::upgrade(cx, classic)?
            };
            classic.dismiss_parked(cx);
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
