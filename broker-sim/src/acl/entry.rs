//! One entry of an access control list, and the words that it is made of.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use kafka_protocol::ResponseError;
use serde::{Deserialize, Serialize};

use crate::error::Refusal;

/// As a name, a host or the name of a user: all of them.
pub(super) const WILDCARD: &str = "*";
const CLUSTER_NAME: &str = "kafka-cluster";

/// An enum that the protocol sends as a number.
pub(crate) trait Coded: Copy + 'static {
    const ALL: &[Self];

    fn code(self) -> i8;

    fn from_code(code: i8) -> Option<Self> {
        Self::ALL.iter().copied().find(|value| value.code() == code)
    }
}

macro_rules! coded {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $code:literal,)* }) => {
        $(#[$doc])*
        ///
        /// It parses from its name in any case, with or without `_` or `-` between the words.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$variant_doc])* $variant = $code,)*
        }

        impl Coded for $name {
            const ALL: &[Self] = &[$($name::$variant),*];

            fn code(self) -> i8 {
                self as i8
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&format!("{self:?}"))
            }
        }

        impl FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                parse(text)
            }
        }

        impl TryFrom<String> for $name {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                parse(&text)
            }
        }
    };
}

fn parse<T: Coded + fmt::Display>(text: &str) -> Result<T, String> {
    let wanted = text.trim().replace(['_', '-'], "");
    T::ALL.iter().copied().find(|value| value.to_string().eq_ignore_ascii_case(&wanted)).ok_or_else(|| {
        let names: Vec<_> = T::ALL.iter().map(T::to_string).collect();
        format!("{text:?} is not one of {}", names.join(", "))
    })
}

coded! {
    /// What a client does to a resource.
    Operation {
        /// Every operation.
        All = 2,
        /// Consume from a topic; join a group, or commit for it. Allowing it allows `Describe`.
        Read = 3,
        /// Produce to a topic; use a transactional id. Allowing it allows `Describe`.
        Write = 4,
        /// Create a topic or, on the cluster, any topic.
        Create = 5,
        /// Delete a topic, its records, a group or its offsets. Allowing it allows `Describe`.
        Delete = 6,
        /// Add partitions; change ACLs, credentials, leaders and replicas. Allowing it allows `Describe`.
        Alter = 7,
        /// See that the resource exists, and its metadata and offsets.
        Describe = 8,
        /// Act as a broker.
        ClusterAction = 9,
        /// Read settings.
        DescribeConfigs = 10,
        /// Change settings. Allowing it allows `DescribeConfigs`.
        AlterConfigs = 11,
        /// Get a producer id, which `Write` on any topic allows too.
        IdempotentWrite = 12,
        /// Stored and listed, but broker-sim has no delegation tokens.
        CreateTokens = 13,
        /// Stored and listed, but broker-sim has no delegation tokens.
        DescribeTokens = 14,
        /// Stored and listed, but broker-sim has no two-phase commit.
        TwoPhaseCommit = 15,
    }
}

coded! {
    /// The kind of thing that an [`Acl`] is about.
    ResourceType {
        /// A topic.
        Topic = 2,
        /// A consumer group.
        Group = 3,
        /// The cluster, whose name is `kafka-cluster`.
        Cluster = 4,
        /// A producer's `transactional.id`.
        TransactionalId = 5,
        /// Stored and listed, but broker-sim has no delegation tokens.
        DelegationToken = 6,
        /// The owner of delegation tokens; likewise.
        User = 7,
    }
}

coded! {
    /// How the name in an [`Acl`] is matched.
    PatternType {
        /// The whole name, or `*` for every name.
        Literal = 3,
        /// Every name that starts so.
        Prefixed = 4,
    }
}

coded! {
    /// What an [`Acl`] says of the requests that it matches.
    Permission {
        /// They fail, whatever other ACLs allow.
        Deny = 2,
        /// They go ahead, unless another ACL denies them.
        Allow = 3,
    }
}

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

    /// The operations that replies report a client's rights on.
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

    /// What a client is told when it may not act on this.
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
    /// Which of the two.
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

    /// The same, but denies it.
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

    /// Whether this is about the resource of its type that has this name.
    pub(crate) fn covers(&self, name: &str) -> bool {
        match self.pattern {
            PatternType::Literal => self.name == name || self.name == WILDCARD,
            PatternType::Prefixed => name.starts_with(&self.name),
        }
    }

    pub(crate) fn check(&self) -> Result<(), Refusal> {
        /// Far above any real name. It bounds what a full list of ACLs can take.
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
        Err(Refusal::new(ResponseError::InvalidRequest, problem))
    }
}
