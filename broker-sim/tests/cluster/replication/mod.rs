//! Placement, failover and faults.

mod connections;
mod elections;
mod failover;
mod faults;
mod fetching;
mod in_sync;
mod lifecycle;
mod placement;
mod read_replicas;
mod resources;

use std::fmt::Debug;
use std::ops::Range;
use std::time::Duration;

use broker_sim::{Cluster, ClusterBuilder, PartitionInfo, ReplicaInfo};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{FetchRequest, FetchResponse, ProduceRequest, ProduceResponse};
use wire::{Batch, Client, Connection, text, wait};

const TOPIC: &str = "events";
const PRODUCE: i16 = 12;
const FETCH: i16 = 12;
const ALL: i16 = -1;
/// A request's timeout that no test waits out.
const FOREVER_MS: i32 = 600_000;
/// Just over the default `replica.lag.time.max.ms`.
const LAG_LIMIT: Duration = Duration::from_secs(31);
/// Just over the default `broker.session.timeout.ms`.
const SESSION: Duration = Duration::from_secs(10);

/// A cluster, with shorthands for partition 0 of [`TOPIC`].
struct Rig {
    cluster: Cluster,
    client: Client,
}

impl std::ops::Deref for Rig {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl Rig {
    fn of(builder: ClusterBuilder) -> Rig {
        let cluster = builder.start().unwrap();
        Rig { client: Client::new(cluster.bootstrap_servers()), cluster }
    }

    /// Three brokers and one partition, with the replicas 0, 1 and 2 and these topic settings.
    fn with(settings: &[(&str, &str)]) -> Rig {
        Rig::of(Cluster::builder().brokers(3).topic_with(TOPIC, 1, 3, settings.iter().copied()))
    }

    fn new() -> Rig {
        Rig::with(&[])
    }

    fn state(&self) -> PartitionInfo {
        self.partition(TOPIC, 0).unwrap()
    }

    fn copy(&self, broker: i32) -> ReplicaInfo {
        self.replica(TOPIC, 0, broker).unwrap()
    }

    /// Even to a broker that the others no longer list.
    fn connect(&self, broker: i32) -> Connection {
        Connection::open(self.broker(broker).unwrap().address).unwrap()
    }

    fn write(&self, values: &[&str]) {
        self.client.write(TOPIC, 0, values.iter().copied());
    }

    /// One try, at one broker. Returns the offset.
    fn send(&self, broker: i32, acks: i16, value: &str) -> Result<i64, ResponseError> {
        outcome(&self.connect(broker).call(PRODUCE, &produce(acks, &Batch::new([value]))).unwrap())
    }

    /// Sends with `acks=all`, and returns once the leader has appended it.
    fn send_and_park(&self, broker: i32, value: &str) -> Parked {
        let (mut connection, end) = (self.connect(broker), self.copy(broker).end_offset);
        let id = connection.send(PRODUCE, &produce(ALL, &Batch::new([value]))).unwrap();
        wait::equal("the end of the leader's log", end + 1, || self.copy(broker).end_offset);
        Parked(connection, id)
    }

    /// What a consumer reads.
    fn values(&self) -> Vec<String> {
        self.client.read_partition(TOPIC, 0).iter().map(|record| record.text().to_owned()).collect()
    }

    /// What a broker has in its own files.
    fn values_on(&self, broker: i32) -> Vec<String> {
        let records = self.replica_records(TOPIC, 0, broker).unwrap();
        records.iter().map(|record| record.value_str().unwrap().to_owned()).collect()
    }

    #[track_caller]
    fn await_isr(&self, expected: &[i32]) {
        wait::equal("the ISR", expected, || sorted(self.state().isr));
    }
}

struct Parked(Connection, i32);

impl Parked {
    fn outcome(mut self) -> Result<i64, ResponseError> {
        outcome(&self.0.receive::<ProduceRequest>(PRODUCE, self.1).unwrap())
    }
}

fn produce(acks: i16, batch: &Batch) -> ProduceRequest {
    let data = PartitionProduceData::default().with_records(Some(batch.encode()));
    let data = TopicProduceData::default().with_name(text(TOPIC)).with_partition_data(vec![data]);
    ProduceRequest::default().with_acks(acks).with_timeout_ms(FOREVER_MS).with_topic_data(vec![data])
}

fn outcome(response: &ProduceResponse) -> Result<i64, ResponseError> {
    let answer = &response.responses[0].partition_responses[0];
    ResponseError::try_from_code(answer.error_code).map_or(Ok(answer.base_offset), Err)
}

/// Answers at once, unless it is given `min_bytes`.
fn fetch(partitions: Range<i32>, offset: i64) -> FetchRequest {
    let wanted = |index| {
        FetchPartition::default()
            .with_partition(index)
            .with_fetch_offset(offset)
            .with_partition_max_bytes(1 << 20)
    };
    let topic =
        FetchTopic::default().with_topic(text(TOPIC)).with_partitions(partitions.map(wanted).collect());
    FetchRequest::default().with_max_wait_ms(FOREVER_MS).with_topics(vec![topic])
}

/// The values of all partitions, or the first error.
fn fetched(response: &FetchResponse) -> Result<Vec<String>, ResponseError> {
    let mut values = Vec::new();
    for partition in &response.responses[0].partitions {
        ResponseError::try_from_code(partition.error_code).map_or(Ok(()), Err)?;
        let batches = Batch::decode_all(partition.records.as_ref().unwrap()).unwrap();
        values.extend(batches.iter().flat_map(|batch| &batch.records).map(|record| record.text().to_owned()));
    }
    Ok(values)
}

fn sorted<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort();
    items
}

#[track_caller]
fn assert_fails<T: Debug>(result: broker_sim::Result<T>, words: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(words), "{message:?} lacks {words:?}");
}
