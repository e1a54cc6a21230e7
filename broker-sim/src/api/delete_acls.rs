//! DeleteAcls: removes the ACLs that match filters, and lists them under each filter that they match.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_acls_response::{DeleteAclsFilterResult, DeleteAclsMatchingAcl};
use kafka_protocol::messages::{DeleteAclsRequest, DeleteAclsResponse};

use super::acl_support::{check_access, filter_of};
use super::admin_support::{invalid, status};
use super::{Handler, RequestContext, text};
use crate::acl::{Acl, Operation, WireEnum};
use crate::controller::Controller;
use crate::error::ApiError;

/// Limits how long a request holds the controller's lock, since each filter is matched against every ACL.
const MAX_FILTERS: usize = 1000;
/// Limits the size of the response, which lists an ACL once for each filter that matches it.
const MAX_MATCHES: usize = 20_000;

impl Handler for DeleteAclsRequest {
    async fn handle(self, cx: &RequestContext) -> DeleteAclsResponse {
        let deleted = check_access(Operation::Alter, cx)
            .and_then(|()| cx.broker.control(|controller| delete(controller, &self))?);
        deleted.unwrap_or_else(|api_error| respond(self.filters.iter().map(|_| Err(api_error.clone()))))
    }

    fn refuse(&self, _version: i16, error: ResponseError) -> DeleteAclsResponse {
        respond(self.filters.iter().map(|_| Err(error.into())))
    }
}

fn delete(controller: &mut Controller, request: &DeleteAclsRequest) -> Result<DeleteAclsResponse, ApiError> {
    if request.filters.len() > MAX_FILTERS {
        return Err(invalid(format!("One request can have at most {MAX_FILTERS} filters.")));
    }
    let before = controller.metadata().acls.clone();
    let (mut results, mut matches) = (Vec::new(), 0);
    for fields in &request.filters {
        let filter = filter_of!(fields);
        let matching =
            filter.check().map(|()| before.iter().filter(|acl| filter.matches(acl)).collect::<Vec<_>>());
        matches += matching.as_ref().map_or(0, Vec::len);
        if matches > MAX_MATCHES {
            return Err(invalid(format!(
                "The filters of one request can have at most {MAX_MATCHES} matches."
            )));
        }
        results.push(matching);
    }
    for acl in results.iter().flatten().flatten() {
        controller.remove_acl(acl);
    }
    Ok(respond(results.into_iter()))
}

fn respond<'a>(results: impl Iterator<Item = Result<Vec<&'a Acl>, ApiError>>) -> DeleteAclsResponse {
    let results = results.map(|result| {
        let (code, message) = status(&result);
        let matching = result.into_iter().flatten().map(|acl| {
            DeleteAclsMatchingAcl::default()
                .with_error_message(None)
                .with_resource_type(acl.resource_type.code())
                .with_resource_name(text(&acl.name))
                .with_pattern_type(acl.pattern.code())
                .with_principal(text(&acl.principal))
                .with_host(text(&acl.host))
                .with_operation(acl.operation.code())
                .with_permission_type(acl.permission.code())
        });
        DeleteAclsFilterResult::default()
            .with_error_code(code)
            .with_error_message(message)
            .with_matching_acls(matching.collect())
    });
    DeleteAclsResponse::default().with_filter_results(results.collect())
}
