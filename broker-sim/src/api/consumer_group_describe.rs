//! ConsumerGroupDescribe: describes groups that use the consumer protocol. For a group that is not found,
//! clients fall back to DescribeGroups.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::consumer_group_describe_response::{Assignment, DescribedGroup};
use kafka_protocol::messages::{ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse, GroupId};

use super::group_support::named;
use super::{Handler, RequestContext};
use crate::acl::{Operation, Resource};
use crate::error::ApiError;

impl Handler for ConsumerGroupDescribeRequest {
    async fn handle(self, cx: &RequestContext) -> ConsumerGroupDescribeResponse {
        let mut response = ConsumerGroupDescribeResponse::default();
        for group_id in self.group_ids {
            let group = match describe(cx, &group_id).await {
                Ok(group) if self.include_authorized_operations => {
                    group.with_authorized_operations(cx.operations(Resource::Group(&group_id)))
                }
                Ok(group) => group,
                Err(api_error) => refused(api_error),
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

async fn describe(cx: &RequestContext, group_id: &GroupId) -> Result<DescribedGroup, ApiError> {
    cx.require(Operation::Describe, Resource::Group(group_id))?;
    let (broker, wanted) = (&cx.broker, named(group_id)?);
    let group = broker
        .groups
        .read(broker, group_id, move |groups, step| groups.describe_consumer(step.catalog, &wanted))
        .await??;
    let is_hidden = |assignment: &Assignment| {
        assignment
            .topic_partitions
            .iter()
            .any(|topic| !cx.may(Operation::Describe, Resource::Topic(&topic.topic_name)))
    };
    if group
        .members
        .iter()
        .any(|member| is_hidden(&member.assignment) || is_hidden(&member.target_assignment))
    {
        return Err(ApiError::new(
            ResponseError::TopicAuthorizationFailed,
            "The group reads a topic that you may not describe.",
        ));
    }
    Ok(group)
}

fn refused(api_error: ApiError) -> DescribedGroup {
    DescribedGroup::default()
        .with_error_code(api_error.error.code())
        .with_error_message(api_error.message.map(Into::into))
}
