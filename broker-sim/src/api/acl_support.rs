//! What the ACL APIs have in common.

use kafka_protocol::ResponseError;

use super::RequestContext;
use super::admin_support::invalid;
use crate::acl::{Acl, Operation, PatternType, Permission, Resource, ResourceType, WireEnum};
use crate::error::ApiError;

/// In a filter, matches any value.
const ANY: i8 = 1;
/// As a filter's pattern type, selects every ACL that applies to the name: literal, wildcard or prefixed.
const MATCH: i8 = 2;

/// Checks that the client may read or change ACLs, and that the broker has an authorizer.
pub(super) fn check_access(operation: Operation, cx: &RequestContext) -> Result<(), ApiError> {
    cx.require(operation, Resource::Cluster)?;
    let disabled = || ApiError::new(ResponseError::SecurityDisabled, "authorizer.class.name is not set.");
    cx.broker.authorizer.as_ref().map(drop).ok_or_else(disabled)
}

pub(super) fn decode<T: WireEnum>(code: i8, what: &str) -> Result<T, ApiError> {
    T::from_code(code).ok_or_else(|| invalid(format!("An ACL cannot have the {what} {code}.")))
}

/// The fields of a request that pick out ACLs.
pub(super) struct Filter<'a> {
    pub resource_type: i8,
    pub name: Option<&'a str>,
    pub pattern: i8,
    pub principal: Option<&'a str>,
    pub host: Option<&'a str>,
    pub operation: i8,
    pub permission: i8,
}

impl Filter<'_> {
    pub fn check(&self) -> Result<(), ApiError> {
        fn known<T: WireEnum>(code: i8, what: &str) -> Result<(), ApiError> {
            if code == ANY { Ok(()) } else { decode::<T>(code, what).map(drop) }
        }
        known::<ResourceType>(self.resource_type, "resource type")?;
        known::<PatternType>(if self.pattern == MATCH { ANY } else { self.pattern }, "pattern type")?;
        known::<Operation>(self.operation, "operation")?;
        known::<Permission>(self.permission, "permission type")
    }

    pub fn matches(&self, acl: &Acl) -> bool {
        let is = |wanted: i8, code: i8| wanted == ANY || wanted == code;
        is(self.resource_type, acl.resource_type.code())
            && is(self.operation, acl.operation.code())
            && is(self.permission, acl.permission.code())
            && self.principal.is_none_or(|principal| principal == acl.principal)
            && self.host.is_none_or(|host| host == acl.host)
            && match self.pattern {
                MATCH => self.name.is_none_or(|name| acl.covers(name)),
                pattern => is(pattern, acl.pattern.code()) && self.name.is_none_or(|name| name == acl.name),
            }
    }
}

/// Builds a filter from a DescribeAcls or DeleteAcls message, which have the same field names.
macro_rules! filter_of {
    ($fields:expr) => {
        $crate::api::acl_support::Filter {
            resource_type: $fields.resource_type_filter,
            name: $fields.resource_name_filter.as_deref(),
            pattern: $fields.pattern_type_filter,
            principal: $fields.principal_filter.as_deref(),
            host: $fields.host_filter.as_deref(),
            operation: $fields.operation,
            permission: $fields.permission_type,
        }
    };
}
pub(super) use filter_of;
