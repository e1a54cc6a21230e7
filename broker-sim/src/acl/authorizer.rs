//! Deciding whether a client may do something.

use std::net::IpAddr;

use super::entry::WILDCARD;
use super::{Acl, Acls, Operation, PatternType, Permission, Resource, ResourceType};
use crate::config::Settings;

/// The authorization settings of one broker. The ACLs themselves are shared by the cluster.
#[derive(Debug, Clone)]
pub(crate) struct Authorizer {
    super_users: Vec<String>,
    allows_where_no_acl: bool,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Requester<'a> {
    /// Such as `User:alice`.
    pub principal: &'a str,
    pub host: IpAddr,
}

impl Authorizer {
    /// Returns `None` if no authorizer is configured, in which case the broker allows everything.
    pub fn new(settings: &Settings) -> Option<Self> {
        (!settings.text("authorizer.class.name").is_empty()).then(|| Authorizer {
            super_users: settings.super_users().into_iter().map(str::to_owned).collect(),
            allows_where_no_acl: settings.flag("allow.everyone.if.no.acl.found"),
        })
    }

    pub fn allows(
        &self,
        acls: &Acls,
        who: Requester<'_>,
        operation: Operation,
        resource: Resource<'_>,
    ) -> bool {
        if self.super_users.iter().any(|user| user == who.principal) {
            return true;
        }
        let (resource_type, name) = resource.parts();
        let (mut has_acls, mut is_allowed) = (false, false);
        for acl in acls.covering(resource_type, name) {
            has_acls = true;
            match acl.permission_for(who, operation) {
                Some(Permission::Deny) => return false,
                Some(Permission::Allow) => is_allowed = true,
                None => {}
            }
        }
        if has_acls { is_allowed } else { self.allows_where_no_acl }
    }

    /// Whether the ACLs allow the operation on at least one topic name, whether or not that topic exists.
    pub fn allows_on_some_topic(&self, acls: &Acls, who: Requester<'_>, operation: Operation) -> bool {
        let allows = |name: &str| self.allows(acls, who, operation, Resource::Topic(name));
        let mut granting = acls.iter().filter(|acl| {
            acl.resource_type == ResourceType::Topic
                && acl.permission_for(who, operation) == Some(Permission::Allow)
        });
        // No literal ACL has an empty name, or a name that ends in a zero byte. So these two names represent
        // every topic that no literal ACL names.
        allows("")
            || granting.any(|acl| match acl.pattern {
                PatternType::Literal => allows(&acl.name),
                PatternType::Prefixed => allows(&format!("{}\0", acl.name)),
            })
    }
}

impl Acl {
    /// Returns `None` if this ACL does not apply to the requester or to the operation.
    fn permission_for(&self, who: Requester<'_>, operation: Operation) -> Option<Permission> {
        use Operation::*;
        let is_implied = matches!(
            (self.operation, operation),
            (Read | Write | Delete | Alter, Describe) | (AlterConfigs, DescribeConfigs)
        );
        let applies = (self.operation == operation
            || self.operation == All
            || is_implied && self.permission == Permission::Allow)
            && (self.principal == who.principal || self.principal == "User:*")
            && (self.host == WILDCARD || self.host.parse() == Ok(who.host.to_canonical()));
        applies.then_some(self.permission)
    }
}
