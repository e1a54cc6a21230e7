//! Every fault and inspection call. This one list is both the endpoint's paths and the binary's commands.

use clap::{Args, Subcommand};
use serde::{Deserialize, Serialize};

use super::arguments::{Brokers, DurationArg};
use super::security::Rule;

#[derive(Debug, Subcommand, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub(crate) enum Call {
    /// Show the brokers, their faults, and who leads each partition
    Status {},
    /// Show the partitions of one topic
    Topic { topic: String },
    /// Show one partition's leader, replicas and high watermark
    Partition { topic: String, partition: i32 },
    /// Show one broker's copy of a partition
    Replica { topic: String, partition: i32, broker: i32 },
    /// Print the records that consumers can see
    Records(Records),
    /// List the consumer groups
    Groups {},
    /// Show a group's members, offsets and lag
    Group { group: String },
    /// List the transactional ids, each with its latest transaction
    Transactions {},

    /// Wait until every partition of a topic has a leader
    WaitTopic(WaitTopic),
    /// Wait until a partition has a leader
    WaitPartition(WaitPartition),
    /// Wait until a group exists and is not rebalancing
    WaitGroup(WaitGroup),

    /// End a broker at once, as SIGKILL would
    Kill { broker: i32 },
    /// Shut a broker down cleanly, after handing over its partitions
    Stop { broker: i32 },
    /// Start a broker again, on the same port and from its own files
    Restart { broker: i32 },
    /// Kill a broker, and discard what it had not flushed
    PowerLoss { broker: i32 },
    /// Cut a broker off from the other brokers and the controller, but not from clients
    Isolate { broker: i32 },
    /// Cut the link between two brokers
    CutLink { broker: i32, peer: i32 },
    /// Delay each round in which a broker copies from its leaders
    SlowFollower {
        broker: i32,
        /// Such as 500ms or 1m
        delay: DurationArg,
    },
    /// Delay each of a broker's replies to clients
    Latency {
        broker: i32,
        /// Such as 500ms or 1m
        delay: DurationArg,
    },
    /// Make a broker's writes fail for lack of space
    DiskFull { broker: i32 },
    /// End a broker's isolation, cut links, delays and full disk
    Heal { broker: i32 },
    /// Answer the next requests of an API with an error, without applying them
    FailNext {
        /// Such as Produce
        api: String,
        count: usize,
        /// Such as NOT_LEADER_OR_FOLLOWER
        error: String,
    },
    /// Apply the next requests of an API, but close the connection in place of the reply
    LoseNextReplies {
        /// Such as Produce
        api: String,
        count: usize,
    },
    /// Take back what is left of fail-next and lose-next-replies
    ClearRequestFaults {},
    /// Remove a member from its group, as if its session had timed out
    EvictMember { group: String, member: String },
    /// Move the cluster's clock on, for retention and expiry
    AdvanceTime {
        /// Such as 90s or 8days
        by: DurationArg,
    },

    /// Make an in-sync replica the leader of a partition
    MoveLeader { topic: String, partition: i32, broker: i32 },
    /// Give each partition back to its first replica, where that one is in sync
    ElectPreferredLeaders {},
    /// Give a partition that has no leader to any live replica, even if records are lost
    ElectUncleanLeader { topic: String, partition: i32 },
    /// Start to move a partition to other brokers
    Reassign {
        topic: String,
        partition: i32,
        /// Such as 2,0,1
        replicas: Brokers,
    },
    /// Create a topic
    CreateTopic { topic: String, partitions: i32, replicas: i32 },
    /// Delete a topic and its files
    DeleteTopic { topic: String },
    /// Start one more broker
    AddBroker {},

    /// List the ACLs
    Acls {},
    /// Add an ACL that allows an operation
    Allow(Rule),
    /// Add an ACL that denies an operation, whatever others allow
    Deny(Rule),
    /// Add a user for PLAIN and SCRAM, or change a password
    SetPassword { user: String, password: String },
    /// Take a user's password back
    RemoveUser { user: String },
    /// Print an OAUTHBEARER token for any user
    BearerToken {
        user: String,
        /// Such as 1h
        lifetime: DurationArg,
    },
    /// Make a key and a certificate with this common name, and print where they are
    #[cfg(feature = "tls")]
    ClientCertificate { name: String },
}

impl Call {
    pub(super) fn only_reads(&self) -> bool {
        use Call::*;
        matches!(
            self,
            Status {}
                | Topic { .. }
                | Partition { .. }
                | Replica { .. }
                | Records(_)
                | Groups {}
                | Group { .. }
        ) || matches!(self, Acls {} | Transactions {} | WaitTopic(_) | WaitPartition(_) | WaitGroup(_))
    }
}

#[derive(Debug, Args, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Records {
    pub topic: String,
    /// Only this partition
    #[arg(long)]
    pub partition: Option<i32>,
    /// Start at this offset of each partition
    #[arg(long, value_name = "OFFSET")]
    pub from: Option<i64>,
    /// Stop after this many records
    #[arg(long, value_name = "COUNT")]
    pub limit: Option<usize>,
}

#[derive(Debug, Args, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct WaitTopic {
    pub topic: String,
    /// ...and its high watermarks add up to at least this
    #[arg(long, value_name = "COUNT")]
    pub records: Option<i64>,
    /// ...and every replica is in sync
    #[arg(long)]
    #[serde(default)]
    pub in_sync: bool,
    /// Give up after this long [default: 30s]
    #[arg(long)]
    pub timeout: Option<DurationArg>,
}

#[derive(Debug, Args, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct WaitPartition {
    pub topic: String,
    pub partition: i32,
    /// ...and it is this broker
    #[arg(long, value_name = "BROKER")]
    pub leader: Option<i32>,
    /// ...and exactly these brokers are in sync, in any order
    #[arg(long, value_name = "BROKERS")]
    pub isr: Option<Brokers>,
    /// ...and the high watermark is at least this
    #[arg(long, value_name = "OFFSET")]
    pub high_watermark: Option<i64>,
    /// Give up after this long [default: 30s]
    #[arg(long)]
    pub timeout: Option<DurationArg>,
}

#[derive(Debug, Args, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct WaitGroup {
    pub group: String,
    /// ...and has exactly this many members
    #[arg(long, value_name = "COUNT")]
    pub members: Option<usize>,
    /// ...and has committed every record of this topic
    #[arg(long, value_name = "TOPIC")]
    pub consumed: Option<String>,
    /// Give up after this long [default: 30s]
    #[arg(long)]
    pub timeout: Option<DurationArg>,
}
