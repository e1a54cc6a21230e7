//! DescribeGroups: describes classic groups. Any other group id is reported as "Dead", and from version 6
//! also gets an error.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_groups_response::DescribedGroup;
use kafka_protocol::messages::{DescribeGroupsRequest, DescribeGroupsResponse};

use super::{Handler, RequestContext};
use crate::acl::{Operation, Resource};

impl Handler for DescribeGroupsRequest {
    async fn handle(self, cx: &RequestContext) -> DescribeGroupsResponse {
        let broker = &cx.broker;
        let mut response = DescribeGroupsResponse::default();
        for group_id in self.groups {
            let wanted = group_id.clone();
            let dead = DescribedGroup::default().with_group_state("Dead".into());
            let described = async {
                cx.require(Operation::Describe, Resource::Group(&group_id))?;
                broker.groups.read(broker, &group_id, move |groups, _| groups.describe_classic(&wanted)).await
            };
            let mut group = match described.await {
                Ok(Ok(group)) => group,
                Ok(Err(_)) if cx.version < 6 => dead,
                Ok(Err(missing)) => dead
                    .with_error_code(missing.error.code())
                    .with_error_message(missing.message.map(Into::into)),
                Err(error) => DescribedGroup::default().with_error_code(error.code()),
            };
            if self.include_authorized_operations && group.error_code == 0 {
                group.authorized_operations = cx.operations(Resource::Group(&group_id));
            }
            response.groups.push(group.with_group_id(group_id));
        }
        response
    }

    fn refuse(&self, _version: i16, error: ResponseError) -> DescribeGroupsResponse {
        let refused = DescribedGroup::default().with_error_code(error.code());
        let groups = self.groups.iter().map(|group_id| refused.clone().with_group_id(group_id.clone()));
        DescribeGroupsResponse::default().with_groups(groups.collect())
    }
}
