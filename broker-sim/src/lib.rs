//! A Kafka cluster in one process, for tests and local development.
//!
//! Each broker listens on TCP, speaks Kafka's protocol and keeps its own copy of its replicas in Kafka's file
//! format, so any client or tool works with it. [`Cluster`] starts the brokers, makes them fail, and looks inside.
//!
//! ```
//! # fn main() -> broker_sim::Result<()> {
//! let cluster = broker_sim::Cluster::builder()
//!     .brokers(3)
//!     .topic("orders", 5, 3)
//!     .config("min.insync.replicas", "2")
//!     .start()?;
//! println!("bootstrap.servers={}", cluster.bootstrap_servers());
//!
//! cluster.kill(0)?;
//! assert_eq!(cluster.partition("orders", 0)?.leader, Some(1));
//! cluster.restart(0)?;
//! # Ok(()) }
//! ```

mod acl;
mod api;
mod batch;
mod broker;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod clock;
mod cluster;
mod config;
#[cfg(feature = "control")]
pub mod control;
mod controller;
mod error;
mod faults;
#[cfg(any(test, feature = "fuzzing"))]
#[doc(hidden)]
pub mod fuzzing;
mod group;
mod limits;
mod log;
mod net;
mod random;
mod replica;
mod security;
mod shard;
#[cfg(test)]
mod simulation;
mod strings;
mod txn;

pub use acl::{Acl, Operation, PatternType, Permission, Resource, ResourceType};
pub use cluster::{
    BrokerInfo, Cluster, ClusterBuilder, GroupInfo, GroupMember, GroupOffset, PartitionInfo, Record,
    ReplicaInfo, TopicInfo, TransactionInfo,
};
pub use error::{Error, Result};
pub use group::{GroupProtocol, GroupState};
#[cfg(feature = "tls")]
pub use security::ClientCertificate;
