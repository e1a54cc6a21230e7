//! The public enums for a group's state and protocol.

use std::fmt;

/// A group's state, by Kafka's names.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub enum GroupState {
    /// It has no members.
    Empty,
    /// A classic group waits for its members to join.
    PreparingRebalance,
    /// A classic group waits for its leader's assignment.
    CompletingRebalance,
    /// A consumer group has changed since its target assignment was computed.
    Assigning,
    /// Some member of a consumer group has not yet reached its target assignment.
    Reconciling,
    /// Every member has its assignment.
    Stable,
}

impl fmt::Display for GroupState {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&format!("{self:?}"))
    }
}

/// How a group assigns its partitions: the values of a consumer's `group.protocol`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum GroupProtocol {
    /// One of the members assigns.
    Classic,
    /// The coordinator assigns (KIP-848).
    Consumer,
}

impl fmt::Display for GroupProtocol {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&format!("{self:?}").to_lowercase())
    }
}
