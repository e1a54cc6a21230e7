//! ConsumerGroupHeartbeat: the one request by which a member joins, stays, reconciles and leaves.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};

use super::member::{ConsumerMember, Progress, Subscription};
use super::{Assignor, ConsumerGroup, PartitionSet, by_topic};
use crate::error::ApiError;
use crate::group::MemberRef;
use crate::group::context::{ClientInfo, Context};
use crate::strings::{text, whole_match};

/// The member epoch of a first heartbeat.
pub(in crate::group) const JOIN_EPOCH: i32 = 0;
/// The member epoch of a static member that has left temporarily. It keeps its partitions until its session
/// expires.
const STATIC_LEAVE_EPOCH: i32 = -2;

/// Refuses an assignor or a regex that cannot be used, before the request has changed anything.
pub(in crate::group) fn check_subscription(
    cx: &Context<'_>,
    request: &ConsumerGroupHeartbeatRequest,
) -> Result<(), ApiError> {
    let supported = || cx.config.assignors.iter().map(|assignor| assignor.name());
    if let Some(name) =
        request.server_assignor.as_deref().filter(|name| supported().all(|known| known != *name))
    {
        let supported = supported().collect::<Vec<_>>().join(", ");
        let message = format!("The assignor {name} is not supported. Use one of: {supported}.");
        return Err(ApiError::new(ResponseError::UnsupportedAssignor, message));
    }
    if let Some(regex) = request.subscribed_topic_regex.as_deref().filter(|regex| !regex.is_empty())
        && let Err(error) = whole_match(regex)
    {
        let message = format!("SubscribedTopicRegex `{regex}` is not a valid regular expression: {error}.");
        return Err(ApiError::new(ResponseError::InvalidRegularExpression, message));
    }
    Ok(())
}

impl ConsumerGroup {
    pub fn heartbeat(
        &mut self,
        cx: &mut Context<'_>,
        request: &ConsumerGroupHeartbeatRequest,
        client: &ClientInfo,
        hidden: &BTreeSet<String>,
    ) -> Result<ConsumerGroupHeartbeatResponse, ApiError> {
        let member_id = match request.member_id.as_str() {
            "" => cx.random_id().to_string(),
            chosen => chosen.to_owned(),
        };
        let who = MemberRef::new(&member_id, &request.instance_id);
        let response = ConsumerGroupHeartbeatResponse::default().with_member_id(Some(text(&member_id)));
        let owned: Option<PartitionSet> = request.topic_partitions.as_ref().map(|topics| {
            topics
                .iter()
                .flat_map(|topic| topic.partitions.iter().map(|index| (topic.topic_id, *index)))
                .collect()
        });
        match request.member_epoch {
            JOIN_EPOCH => self.admit(cx, who)?,
            epoch if epoch > 0 => check_epoch(&self.find(cx, who)?.progress, epoch, owned.as_ref())?,
            epoch => {
                self.handle_leave(cx, who, epoch)?;
                return Ok(response.with_member_epoch(epoch));
            }
        }

        let known = self.members.get(&member_id);
        let before: PartitionSet =
            known.into_iter().flat_map(|known| known.progress.assigned.keys().copied()).collect();
        let subscription = merge_subscription(
            known.map(|known| known.subscription.clone()).unwrap_or_default(),
            request,
            client,
        );
        let regex = subscription.regex.clone();
        let member = self.advance(cx, &member_id, subscription, owned.as_ref());
        let progress = &member.progress;

        // After an error, a member sends a full request with every field, and must get its full assignment
        // back.
        let is_full = request.rebalance_timeout_ms != -1
            && (request.subscribed_topic_names.is_some() || request.subscribed_topic_regex.is_some())
            && owned.is_some();
        let assignment = (is_full || !progress.assigned.keys().eq(&before)).then(|| {
            let topics = by_topic(progress.assigned.keys()).into_iter();
            let topics = topics
                .map(|(id, indexes)| TopicPartitions::default().with_topic_id(id).with_partitions(indexes));
            Assignment::default().with_topic_partitions(topics.collect())
        });
        let epoch = progress.epoch;
        self.match_regexes(cx, &regex, hidden);
        Ok(response
            .with_member_epoch(epoch)
            .with_heartbeat_interval_ms(cx.consumer_timing().heartbeat_interval_ms)
            .with_assignment(assignment))
    }

    fn admit(&mut self, cx: &mut Context<'_>, who: MemberRef<'_>) -> Result<(), ApiError> {
        if !self.has_room_for(cx, who) {
            let message = format!("The group is at its limit of {} members.", cx.config.consumer_max_size);
            return Err(ApiError::new(ResponseError::GroupMaxSizeReached, message));
        }
        if let Some(old_id) = who.holder(&self.members, ConsumerMember::instance_id) {
            let old = &self.members[&old_id];
            if old.progress.epoch != STATIC_LEAVE_EPOCH && old.subscription.classic.is_none() {
                let message = format!("The instance id is in use by member {old_id}, which has not left.");
                return Err(ApiError::new(ResponseError::UnreleasedInstanceId, message));
            }
            self.rename(cx, &old_id, who.member_id);
        }
        Ok(())
    }

    fn handle_leave(&mut self, cx: &mut Context<'_>, who: MemberRef<'_>, epoch: i32) -> Result<(), ApiError> {
        let progress = &self.find(cx, who)?.progress;
        if epoch == STATIC_LEAVE_EPOCH {
            // The member that replaces it starts again from epoch 0, and must be able to commit for these
            // partitions.
            let assigned = progress.assigned.keys().map(|partition| (*partition, JOIN_EPOCH)).collect();
            let away = Progress { epoch, assigned, revoking: BTreeMap::new(), ..*progress };
            self.set_progress(cx, who.member_id, away);
        } else {
            self.remove(cx, &[who.member_id.to_owned()]);
        }
        Ok(())
    }

    fn find(&mut self, cx: &Context<'_>, who: MemberRef<'_>) -> Result<&mut ConsumerMember, ApiError> {
        who.find(&mut self.members, ConsumerMember::instance_id).map_err(|error| {
            let message = match error {
                ResponseError::FencedInstanceId => {
                    format!("Another member has the instance id of {}.", who.member_id)
                }
                _ => format!("Member {} is not a member of group {}.", who.member_id, cx.group_id),
            };
            ApiError::new(error, message)
        })
    }
}

/// Checks the epoch of a heartbeat. The previous epoch is accepted too, if the member owns only partitions
/// that are assigned to it.
fn check_epoch(progress: &Progress, epoch: i32, owned: Option<&PartitionSet>) -> Result<(), ApiError> {
    let owns_no_more =
        || owned.is_some_and(|owned| owned.iter().all(|key| progress.assigned.contains_key(key)));
    if epoch == progress.epoch || epoch < progress.epoch && epoch == progress.previous_epoch && owns_no_more()
    {
        return Ok(());
    }
    let message = format!(
        "The member is at epoch {}, not {epoch}. It must give up its partitions and join again.",
        progress.epoch
    );
    Err(ApiError::new(ResponseError::FencedMemberEpoch, message))
}

/// Merges a heartbeat into the known subscription. A heartbeat omits the fields that have not changed.
fn merge_subscription(
    known: Subscription,
    request: &ConsumerGroupHeartbeatRequest,
    client: &ClientInfo,
) -> Subscription {
    let topics = request.subscribed_topic_names.as_ref();
    Subscription {
        instance_id: request.instance_id.as_deref().map(str::to_owned).or(known.instance_id),
        rack_id: request.rack_id.as_deref().map(str::to_owned).or(known.rack_id),
        client: client.clone(),
        topics: topics.map_or(known.topics, |names| names.iter().map(|name| name.to_string()).collect()),
        regex: request.subscribed_topic_regex.as_deref().map_or(known.regex, str::to_owned),
        rebalance_timeout_ms: match request.rebalance_timeout_ms {
            -1 => known.rebalance_timeout_ms,
            given => given,
        },
        assignor: request.server_assignor.as_deref().and_then(Assignor::from_name).or(known.assignor),
        classic: None,
    }
}
