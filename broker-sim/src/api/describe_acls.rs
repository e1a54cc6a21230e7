//! DescribeAcls: the ACLs that match a filter, grouped by the resources that they are about.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_acls_response::{AclDescription, DescribeAclsResource};
use kafka_protocol::messages::{DescribeAclsRequest, DescribeAclsResponse};

use super::acl_support::{check_access, filter_of};
use super::admin_support::status;
use super::{Handler, RequestContext, text};
use crate::acl::{Acl, Operation, WireEnum};
use crate::error::ApiError;

impl Handler for DescribeAclsRequest {
    async fn handle(self, cx: &RequestContext) -> DescribeAclsResponse {
        let filter = filter_of!(self);
        if let Err(api_error) = check_access(Operation::Describe, cx).and_then(|()| filter.check()) {
            return refuse(api_error);
        }
        let metadata = cx.broker.metadata();
        let matching: Vec<_> = metadata.acls.iter().filter(|acl| filter.matches(acl)).collect();
        let same_resources = |a: &&Acl, b: &&Acl| {
            (a.resource_type, a.pattern, &a.name) == (b.resource_type, b.pattern, &b.name)
        };
        let resources = matching.chunk_by(same_resources).map(|acls| {
            DescribeAclsResource::default()
                .with_resource_type(acls[0].resource_type.code())
                .with_resource_name(text(&acls[0].name))
                .with_pattern_type(acls[0].pattern.code())
                .with_acls(acls.iter().map(|acl| describe(acl)).collect())
        });
        DescribeAclsResponse::default().with_resources(resources.collect())
    }

    fn refuse(&self, _version: i16, error: ResponseError) -> DescribeAclsResponse {
        refuse(error.into())
    }
}

fn refuse(api_error: ApiError) -> DescribeAclsResponse {
    let (code, message) = status::<()>(&Err(api_error));
    DescribeAclsResponse::default().with_error_code(code).with_error_message(message)
}

fn describe(acl: &Acl) -> AclDescription {
    AclDescription::default()
        .with_principal(text(&acl.principal))
        .with_host(text(&acl.host))
        .with_operation(acl.operation.code())
        .with_permission_type(acl.permission.code())
}
