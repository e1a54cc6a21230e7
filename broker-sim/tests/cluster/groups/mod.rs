//! Groups, their offsets and transactions: replication, failover, restart and inspection.

mod inspection;
mod replication;
mod transactions;

use broker_sim::{Cluster, ClusterBuilder};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::{JoinGroupRequest, OffsetCommitRequest};
use wire::{Client, Connection, text};

const TOPIC: &str = "invoices";
const GROUP: &str = "lottery";
const OFFSETS_TOPIC: &str = "__consumer_offsets";

/// Three brokers, one of which coordinates every group.
fn builder() -> ClusterBuilder {
    Cluster::builder().brokers(3).config("offsets.topic.num.partitions", "1")
}

fn start(builder: ClusterBuilder) -> (Cluster, Client) {
    let cluster = builder.topic(TOPIC, 2, 3).start().unwrap();
    let client = Client::new(cluster.bootstrap_servers());
    (cluster, client)
}

/// One attempt at a commit for partition 0, from outside the group.
fn commit_once(connection: &mut Connection, offset: i64) -> Option<ResponseError> {
    let partition = OffsetCommitRequestPartition::default().with_committed_offset(offset);
    let topic = OffsetCommitRequestTopic::default().with_name(text(TOPIC)).with_partitions(vec![partition]);
    let request = OffsetCommitRequest::default().with_group_id(text(GROUP)).with_topics(vec![topic]);
    ResponseError::try_from_code(connection.call(8, &request).unwrap().topics[0].partitions[0].error_code)
}

/// The last version of JoinGroup at which a newcomer needs no member id.
const JOIN_VERSION: i16 = 3;

fn newcomer() -> JoinGroupRequest {
    JoinGroupRequest::default()
        .with_group_id(text(GROUP))
        .with_session_timeout_ms(600_000)
        .with_rebalance_timeout_ms(120_000)
        .with_protocol_type(text("workers"))
        .with_protocols(vec![JoinGroupRequestProtocol::default().with_name(text("plain"))])
}
