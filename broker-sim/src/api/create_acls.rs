//! CreateAcls: adds ACLs, which every reachable broker obeys before the reply is sent.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::create_acls_response::AclCreationResult;
use kafka_protocol::messages::{CreateAclsRequest, CreateAclsResponse};

use super::acl_support::{check_access, decode};
use super::admin_support::status_with_text;
use super::{Call, Handler};
use crate::acl::{Acl, Operation};
use crate::error::Refusal;

impl Handler for CreateAclsRequest {
    async fn handle(self, call: &Call) -> CreateAclsResponse {
        let created = check_access(Operation::Alter, call).and_then(|()| {
            // A word that only a filter may use fails Kafka's whole request, with this code.
            if let Some(refusal) = self.creations.iter().find_map(|creation| acl(creation).err()) {
                return Err(Refusal { error: ResponseError::UnknownServerError, ..refusal });
            }
            call.broker.control(|controller| respond(&self, |creation| controller.add_acl(acl(creation)?)))
        });
        created.unwrap_or_else(|refusal| respond(&self, |_| Err(refusal.clone())))
    }

    fn refuse(&self, _version: i16, error: ResponseError) -> CreateAclsResponse {
        respond(self, |_| Err(error.into()))
    }
}

fn acl(creation: &AclCreation) -> Result<Acl, Refusal> {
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
    mut create: impl FnMut(&AclCreation) -> Result<(), Refusal>,
) -> CreateAclsResponse {
    let results = request.creations.iter().map(|creation| {
        let (code, message) = status_with_text(&create(creation));
        AclCreationResult::default().with_error_code(code).with_error_message(message)
    });
    CreateAclsResponse::default().with_results(results.collect())
}
