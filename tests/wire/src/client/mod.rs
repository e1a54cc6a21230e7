//! Sets up and inspects any cluster through the protocol alone.

mod groups;
mod records;
mod topics;
mod transactions;

use anyhow::{Context, Result, anyhow};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::{FindCoordinatorRequest, MetadataRequest, MetadataResponse};

pub use groups::Committed;
pub use transactions::Transactional;

use crate::{Connection, text, wait};

const TIMEOUT_MS: i32 = 30_000;

/// A blocking client for a test's own business.
///
/// Each call finds the right broker afresh and tries again until [`wait::DEADLINE`], so it rides out
/// failovers. It panics at the deadline, or at once on an error that the protocol says is final.
#[derive(Clone, Debug)]
pub struct Client {
    servers: String,
}

impl Client {
    /// A client of the cluster at `host:port,host:port`.
    pub fn new(bootstrap_servers: impl Into<String>) -> Self {
        Self { servers: bootstrap_servers.into() }
    }

    /// The addresses that it was given.
    pub fn bootstrap_servers(&self) -> &str {
        &self.servers
    }

    /// The ids of the live brokers, in order.
    pub fn brokers(&self) -> Vec<i32> {
        let metadata = wait::ok("the list of brokers", || self.metadata(&[]));
        let mut ids: Vec<i32> = metadata.brokers.iter().map(|broker| broker.node_id.0).collect();
        ids.sort_unstable();
        ids
    }

    /// A connection to the first bootstrap server that is up.
    pub fn any_broker(&self) -> Connection {
        wait::ok("a broker", || self.try_any_broker())
    }

    /// A connection to the broker with this id.
    pub fn broker(&self, id: i32) -> Connection {
        wait::ok(&format!("broker {id}"), || connect(&self.metadata(&[])?, id))
    }

    /// A connection to a partition's leader.
    pub fn leader(&self, topic: &str, partition: i32) -> Connection {
        wait::ok(&format!("the leader of {topic}-{partition}"), || self.try_leader(topic, partition))
    }

    /// A connection to a group's coordinator.
    pub fn coordinator(&self, group: &str) -> Connection {
        wait::ok(&format!("the coordinator of {group}"), || self.try_coordinator(group))
    }

    /// A topic's id and partitions, if it exists. Asking does not create it.
    pub fn describe_topic(&self, topic: &str) -> Option<MetadataResponseTopic> {
        let first = wait::ok(&format!("the metadata of {topic}"), || self.metadata(&[topic]));
        // Kafka's brokers do not all hear of a new topic at once.
        let ask = |id: i32| metadata_from(&mut connect(&first, id).ok()?, &[topic]).ok();
        let others = first.brokers.iter().filter_map(|broker| ask(broker.node_id.0));
        let mut answers = std::iter::once(first.clone()).chain(others).flat_map(|metadata| metadata.topics);
        let mut described = answers.find(|described| described.error_code == 0)?;
        described.partitions.sort_by_key(|partition| partition.partition_index);
        Some(described)
    }

    /// How many partitions a topic has; 0 if there is no such topic.
    pub fn partition_count(&self, topic: &str) -> i32 {
        self.describe_topic(topic).map_or(0, |topic| topic.partitions.len() as i32)
    }

    fn metadata(&self, topics: &[&str]) -> Result<MetadataResponse> {
        metadata_from(&mut self.try_any_broker()?, topics)
    }

    fn try_any_broker(&self) -> Result<Connection> {
        let mut live = self.servers.split(',').filter_map(|server| Connection::open(server).ok());
        live.next().with_context(|| format!("none of {} answers", self.servers))
    }

    fn try_leader(&self, topic: &str, partition: i32) -> Result<Connection> {
        let metadata = self.metadata(&[topic])?;
        let mut partitions = metadata.topics.iter().flat_map(|topic| &topic.partitions);
        let found =
            partitions.find(|found| found.partition_index == partition).context("no such partition")?;
        connect(&metadata, found.leader_id.0)
    }

    fn try_coordinator(&self, group: &str) -> Result<Connection> {
        self.try_find(&FindCoordinatorRequest::default().with_key(text(group)))
    }

    fn try_find(&self, request: &FindCoordinatorRequest) -> Result<Connection> {
        let reply = self.try_any_broker()?.call(3, request)?;
        check(reply.error_code)?;
        Connection::open((reply.host.as_str(), u16::try_from(reply.port)?))
    }
}

fn metadata_from(broker: &mut Connection, topics: &[&str]) -> Result<MetadataResponse> {
    let topics = topics.iter().map(|topic| MetadataRequestTopic::default().with_name(Some(text(topic))));
    let request =
        MetadataRequest::default().with_topics(Some(topics.collect())).with_allow_auto_topic_creation(false);
    broker.call(12, &request)
}

fn connect(metadata: &MetadataResponse, id: i32) -> Result<Connection> {
    let broker = metadata.brokers.iter().find(|broker| broker.node_id.0 == id);
    let broker = broker.with_context(|| format!("broker {id} is not listed"))?;
    Connection::open((broker.host.as_str(), u16::try_from(broker.port)?))
}

/// Returns an error that is worth another try, and panics on any other.
#[track_caller]
fn check(error_code: i16) -> Result<()> {
    match ResponseError::try_from_code(error_code) {
        None => Ok(()),
        Some(error) if error.is_retriable() => Err(anyhow!(error)),
        Some(error) => panic!("the broker answered {error:?}"),
    }
}
