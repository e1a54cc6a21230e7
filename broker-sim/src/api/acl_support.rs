//! What the ACL APIs have in common.

use kafka_protocol::ResponseError;

use super::Call;
use super::admin_support::invalid;
use crate::acl::{Acl, Coded, Operation, PatternType, Permission, Resource, ResourceType};
use crate::error::Refusal;

/// In a filter, any value.
const ANY: i8 = 1;
/// As a filter's pattern type: the ACLs that cover the name, whatever their own pattern.
const MATCH: i8 = 2;

/// Checks that the client may read or change ACLs, and that the broker would obey them.
pub(super) fn check_access(operation: Operation, call: &Call) -> Result<(), Refusal> {
    call.require(operation, Resource::Cluster)?;
    let disabled = || Refusal::new(ResponseError::SecurityDisabled, "authorizer.class.name is not set.");
    call.broker.authorizer.as_ref().map(drop).ok_or_else(disabled)
}

pub(super) fn decode<T: Coded>(code: i8, what: &str) -> Result<T, Refusal> {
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
    pub fn check(&self) -> Result<(), Refusal> {
        fn known<T: Coded>(code: i8, what: &str) -> Result<(), Refusal> {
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

/// DescribeAcls and DeleteAcls give a filter the same fields.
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
