//! One ACL, and the resources that it can apply to.

use std::net::IpAddr;

use kafka_protocol::ResponseError;
use serde::{Deserialize, Serialize};

use super::{Operation, PatternType, Permission, ResourceType};
use crate::error::ApiError;

/// Matches every resource name, host or user name.
pub(super) const WILDCARD: &str = "*";
const CLUSTER_NAME: &str = "kafka-cluster";

/// Something that a client acts on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Resource<'a> {
    /// The cluster as a whole.
    Cluster,
    /// The topic of this name.
    Topic(&'a str),
    /// The consumer group with this id.
    Group(&'a str),
    /// This `transactional.id`.
    TransactionalId(&'a str),
}

impl<'a> Resource<'a> {
    pub(super) fn parts(self) -> (ResourceType, &'a str) {
        match self {
            Resource::Cluster => (ResourceType::Cluster, CLUSTER_NAME),
            Resource::Topic(name) => (ResourceType::Topic, name),
            Resource::Group(name) => (ResourceType::Group, name),
            Resource::TransactionalId(name) => (ResourceType::TransactionalId, name),
        }
    }

    /// The operations that a response's authorized-operations field covers for this resource.
    pub(crate) fn operations(self) -> &'static [Operation] {
        use Operation::*;
        match self {
            Resource::Cluster => {
                &[Create, Alter, Describe, ClusterAction, DescribeConfigs, AlterConfigs, IdempotentWrite]
            }
            Resource::Topic(_) => {
                &[Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs]
            }
            Resource::Group(_) => &[Read, Delete, Describe, DescribeConfigs, AlterConfigs],
            Resource::TransactionalId(_) => &[Write, Describe, TwoPhaseCommit],
        }
    }

    /// The error that a client gets when it is denied access to this resource.
    pub(crate) fn denial(self) -> ResponseError {
        match self {
            Resource::Cluster => ResponseError::ClusterAuthorizationFailed,
            Resource::Topic(_) => ResponseError::TopicAuthorizationFailed,
            Resource::Group(_) => ResponseError::GroupAuthorizationFailed,
            Resource::TransactionalId(_) => ResponseError::TransactionalIdAuthorizationFailed,
        }
    }
}

/// Allows or denies one operation on some resources to one principal.
///
/// ```
/// use broker_sim::{Acl, Operation, Resource};
///
/// let read_orders = Acl::allow("alice", Operation::Read, Resource::Topic("orders"));
/// let join_billing_groups = Acl::allow("alice", Operation::Read, Resource::Group("billing-")).prefixed();
/// let nobody_deletes = Acl::deny("*", Operation::Delete, Resource::Topic("*"));
/// assert_eq!(read_orders.principal, "User:alice");
/// ```
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Acl {
    /// The kind of resource.
    pub resource_type: ResourceType,
    /// The resource's name, `*`, or a prefix.
    pub name: String,
    /// How `name` is matched.
    pub pattern: PatternType,
    /// Such as `User:alice`, or `User:*` for everyone. A client that has not logged in is `User:ANONYMOUS`.
    pub principal: String,
    /// The client's IP address, or `*`.
    pub host: String,
    /// What is allowed or denied.
    pub operation: Operation,
    /// Whether the operation is allowed or denied.
    pub permission: Permission,
}

impl Acl {
    /// Allows an operation from any host. `user` may start with `User:`, and `*` is everyone.
    pub fn allow(user: &str, operation: Operation, resource: Resource<'_>) -> Self {
        let (resource_type, name) = resource.parts();
        Acl {
            resource_type,
            name: name.to_owned(),
            pattern: PatternType::Literal,
            principal: format!("User:{}", user.strip_prefix("User:").unwrap_or(user)),
            host: WILDCARD.to_owned(),
            operation,
            permission: Permission::Allow,
        }
    }

    /// Like [`allow`](Self::allow), but denies the operation.
    pub fn deny(user: &str, operation: Operation, resource: Resource<'_>) -> Self {
        Acl { permission: Permission::Deny, ..Acl::allow(user, operation, resource) }
    }

    /// Covers every resource whose name starts with the name given.
    #[must_use]
    pub fn prefixed(self) -> Self {
        Acl { pattern: PatternType::Prefixed, ..self }
    }

    /// Covers only the clients that connect from this address.
    #[must_use]
    pub fn only_from(self, host: IpAddr) -> Self {
        Acl { host: host.to_string(), ..self }
    }

    /// Whether this ACL's pattern matches a resource name. The resource type is not compared.
    pub(crate) fn covers(&self, name: &str) -> bool {
        match self.pattern {
            PatternType::Literal => self.name == name || self.name == WILDCARD,
            PatternType::Prefixed => name.starts_with(&self.name),
        }
    }

    pub(crate) fn check(&self) -> Result<(), ApiError> {
        /// Far longer than any real name. It bounds the memory that the maximum number of ACLs can take.
        const MAX_TEXT_BYTES: usize = 1024;
        let problem = match self.resource_type {
            ResourceType::Cluster if self.name != CLUSTER_NAME => {
                format!("The cluster's name is {CLUSTER_NAME}.")
            }
            _ if self.name.is_empty() => "An ACL needs the name of a resource.".to_owned(),
            _ if !self.principal.contains(':') => {
                format!("{:?} is not a principal such as User:alice.", self.principal)
            }
            _ if [&self.name, &self.principal, &self.host].iter().any(|text| text.len() > MAX_TEXT_BYTES) => {
                format!("A name, principal or host in an ACL can have at most {MAX_TEXT_BYTES} bytes.")
            }
            _ => return Ok(()),
        };
        Err(ApiError::new(ResponseError::InvalidRequest, problem))
    }
}
