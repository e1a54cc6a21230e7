//! ListGroups: the groups that this broker coordinates, filtered by state (version 4) and type (version 5).

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ListGroupsRequest, ListGroupsResponse};
use kafka_protocol::protocol::StrBytes;

use super::{Handler, RequestContext};
use crate::acl::{Operation, Resource};
use crate::group::GroupCoordinator;

impl Handler for ListGroupsRequest {
    async fn handle(self, cx: &RequestContext) -> ListGroupsResponse {
        let listed = match cx.broker.groups.read_all(&cx.broker, GroupCoordinator::list).await {
            Ok(listed) => listed.into_iter().flatten(),
            Err(error) => return self.refuse(cx.version, error),
        };
        let passes = |filter: &[StrBytes], value: &str| {
            filter.is_empty() || filter.iter().any(|wanted| wanted.trim().eq_ignore_ascii_case(value))
        };
        let sees_all = cx.may(Operation::Describe, Resource::Cluster);
        let groups = listed.filter(|group| {
            (sees_all || cx.may(Operation::Describe, Resource::Group(&group.group_id)))
                && passes(&self.states_filter, &group.group_state)
                && passes(&self.types_filter, &group.group_type)
        });
        ListGroupsResponse::default().with_groups(groups.collect())
    }

    fn refuse(&self, _version: i16, error: ResponseError) -> ListGroupsResponse {
        ListGroupsResponse::default().with_error_code(error.code())
    }
}
