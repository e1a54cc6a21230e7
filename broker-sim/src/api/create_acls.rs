//! CreateAcls: adds ACLs. Every reachable broker enforces them before the response is sent.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::create_acls_response::AclCreationResult;
use kafka_protocol::messages::{CreateAclsRequest, CreateAclsResponse};

use super::acl_support::{check_access, decode};
use super::admin_support::status_with_text;
use super::{Handler, RequestContext};
use crate::acl::{Acl, Operation};
use crate::error::ApiError;

impl Handler for CreateAclsRequest {
    async fn handle(self, cx: &RequestContext) -> CreateAclsResponse {
        let created = check_access(Operation::Alter, cx).and_then(|()| {
            // Kafka fails the whole request with this code if an ACL has a value that is valid only in a
            // filter, such as ANY.
            if let Some(api_error) = self.creations.iter().find_map(|creation| acl(creation).err()) {
                return Err(ApiError { error: ResponseError::UnknownServerError, ..api_error });
            }
            cx.broker.control(|controller| respond(&self, |creation| controller.add_acl(acl(creation)?)))
        });
        created.unwrap_or_else(|api_error| respond(&self, |_| Err(api_error.clone())))
    }

    fn refuse(&self, _version: i16, error: ResponseError) -> CreateAclsResponse {
        respond(self, |_| Err(error.into()))
    }
}

fn acl(creation: &AclCreation) -> Result<Acl, ApiError> {
    Ok(Acl {
        resource_type: decode(creation.resource_type, "resource type")?,
        name: creation.resource_name.to_string(),
        pattern: decode(creation.resource_pattern_type, "pattern type")?,
        principal: creation.principal.to_string(),
        host: creation.host.to_string(),
        operation: decode(creation.operation, "operation")?,
        permission: decode(creation.permission_type, "permission type")?,
    })
}

fn respond(
    request: &CreateAclsRequest,
    mut create: impl FnMut(&AclCreation) -> Result<(), ApiError>,
) -> CreateAclsResponse {
    let results = request.creations.iter().map(|creation| {
        let (code, message) = status_with_text(&create(creation));
        AclCreationResult::default().with_error_code(code).with_error_message(message)
    });
    CreateAclsResponse::default().with_results(results.collect())
}
