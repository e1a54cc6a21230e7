//! The enums that make up an ACL, with their codes in the protocol.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// An enum that the protocol sends as a number.
pub(crate) trait WireEnum: Copy + 'static {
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

        impl WireEnum for $name {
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

fn parse<T: WireEnum + fmt::Display>(text: &str) -> Result<T, String> {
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
    /// The kind of thing that an [`Acl`](super::Acl) is about.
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
        /// The owner of delegation tokens. Stored and listed, but broker-sim has no delegation tokens.
        User = 7,
    }
}

coded! {
    /// How the name in an [`Acl`](super::Acl) is matched.
    PatternType {
        /// The whole name, or `*` for every name.
        Literal = 3,
        /// Every name that starts with the ACL's name.
        Prefixed = 4,
    }
}

coded! {
    /// Whether an [`Acl`](super::Acl) allows or denies the requests that it matches.
    Permission {
        /// The requests fail, whatever other ACLs allow.
        Deny = 2,
        /// The requests are allowed, unless another ACL denies them.
        Allow = 3,
    }
}
