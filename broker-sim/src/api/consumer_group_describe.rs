//! ConsumerGroupDescribe: groups on the consumer protocol. Clients ask DescribeGroups about those not found.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::consumer_group_describe_response::{Assignment, DescribedGroup};
use kafka_protocol::messages::{ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse, GroupId};

use super::group_support::named;
use super::{Call, Handler};
use crate::acl::{Operation, Resource};
use crate::error::Refusal;

impl Handler for ConsumerGroupDescribeRequest {
    async fn handle(self, call: &Call) -> ConsumerGroupDescribeResponse {
        let mut response = ConsumerGroupDescribeResponse::default();
        for group_id in self.group_ids {
            let group = match describe(call, &group_id).await {
                Ok(group) if self.include_authorized_operations => {
                    group.with_authorized_operations(call.operations(Resource::Group(&group_id)))
                }
                Ok(group) => group,
                Err(refusal) => refused(refusal),
            };
            response.groups.push(group.with_group_id(group_id));
        }
        response
    }

    fn refuse(&self, _version: i16, error: ResponseError) -> ConsumerGroupDescribeResponse {
        let groups =
            self.group_ids.iter().map(|group_id| refused(error.into()).with_group_id(group_id.clone()));
        ConsumerGroupDescribeResponse::default().with_groups(groups.collect())
    }
}

async fn describe(call: &Call, group_id: &GroupId) -> Result<DescribedGroup, Refusal> {
    call.require(Operation::Describe, Resource::Group(group_id))?;
    let (broker, wanted) = (&call.broker, named(group_id)?);
    let group = broker
        .groups
        .read(broker, group_id, move |groups, step| groups.describe_consumer(step.catalog, &wanted))
        .await??;
    let is_hidden = |assignment: &Assignment| {
        assignment
            .topic_partitions
            .iter()
            .any(|topic| !call.may(Operation::Describe, Resource::Topic(&topic.topic_name)))
    };
    if group
        .members
        .iter()
        .any(|member| is_hidden(&member.assignment) || is_hidden(&member.target_assignment))
    {
        return Err(Refusal::new(
            ResponseError::TopicAuthorizationFailed,
            "The group reads a topic that you may not describe.",
        ));
    }
    Ok(group)
}

fn refused(refusal: Refusal) -> DescribedGroup {
    DescribedGroup::default()
        .with_error_code(refusal.error.code())
        .with_error_message(refusal.message.map(Into::into))
}
