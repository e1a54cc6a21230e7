//! DeleteGroups: deletes groups that have no members, with their offsets.

use std::collections::HashSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::{DeleteGroupsRequest, DeleteGroupsResponse, GroupId};

use super::reply::code;
use super::{Handler, RequestContext};
use crate::acl::{Operation, Resource};

impl Handler for DeleteGroupsRequest {
    async fn handle(self, cx: &RequestContext) -> DeleteGroupsResponse {
        let broker = &cx.broker;
        let (mut seen, mut results) = (HashSet::new(), Vec::new());
        for group_id in &self.groups_names {
            if seen.insert(group_id.as_str()) {
                let to_delete = group_id.clone();
                let deleted = async {
                    cx.require(Operation::Delete, Resource::Group(group_id))?;
                    broker
                        .groups
                        .write(broker, group_id, move |groups, step| groups.delete(step, &to_delete))
                        .await?
                };
                results.push(result(group_id, deleted.await));
            }
        }
        DeleteGroupsResponse::default().with_results(results)
    }

    fn refuse(&self, _version: i16, error: ResponseError) -> DeleteGroupsResponse {
        let results = self.groups_names.iter().map(|group_id| result(group_id, Err(error)));
        DeleteGroupsResponse::default().with_results(results.collect())
    }
}

fn result(group_id: &GroupId, deleted: Result<(), ResponseError>) -> DeletableGroupResult {
    DeletableGroupResult::default().with_group_id(group_id.clone()).with_error_code(code(deleted))
}
