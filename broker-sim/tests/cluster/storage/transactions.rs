//! What readers see of transactions, through failovers and restarts.

use std::time::Duration;

use broker_sim::{Cluster, Record};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use tempfile::TempDir;
use wire::{Batch, text, wait};

use super::{SMALL_SEGMENTS, client, produce_request};

fn values(records: broker_sim::Result<Vec<Record>>) -> Vec<String> {
    records.unwrap_or_default().iter().map(|record| record.value_str().unwrap().to_owned()).collect()
}

#[test]
fn open_and_aborted_records_stay_hidden_through_a_failover_and_a_restart() {
    let folder = TempDir::new().unwrap();
    let start = || Cluster::builder().brokers(3).data_dir(folder.path()).start().unwrap();
    let cluster = start();
    let wire = client(&cluster);
    wire.create_topic("log", 1, 3, &[SMALL_SEGMENTS]);
    let (mut first, mut second) = (wire.transactional("first"), wire.transactional("second"));
    first.write("log", 0, ["aborted"]);
    second.write("log", 0, ["committed"]);
    first.end(false);
    second.end(true);
    wait::equal("the stable offset", 4, || cluster.last_stable_offset("log", 0).unwrap());
    first.write("log", 0, ["open"]);
    wire.write("log", 0, ["behind it"]);

    cluster.kill(cluster.partition("log", 0).unwrap().leader.unwrap()).unwrap();
    let check = |cluster: &Cluster| {
        let all = ["aborted", "committed", "open", "behind it"];
        wait::equal("all records", all, || values(cluster.uncommitted_records("log")));
        assert_eq!(values(cluster.records("log")), ["committed"]);
    };
    check(&cluster);
    cluster.shutdown();

    let cluster = start();
    check(&cluster);
    client(&cluster).transactional("first");
    wait::equal("the committed records", ["committed", "behind it"], || values(cluster.records("log")));
}

#[test]
fn a_parked_read_committed_fetch_ends_with_the_marker() {
    let cluster = Cluster::builder().brokers(1).topic("log", 1, 1).start().unwrap();
    let wire = client(&cluster);
    let mut producer = wire.transactional("id");
    producer.write("log", 0, ["aborted"]);

    let partition = FetchPartition::default().with_partition_max_bytes(1 << 20);
    let topic = FetchTopic::default().with_topic(text("log")).with_partitions(vec![partition]);
    let request = FetchRequest::default().with_isolation_level(1).with_min_bytes(1).with_max_wait_ms(600_000);
    let mut connection = wire.any_broker();
    let parked = connection.send(12, &request.with_topics(vec![topic])).unwrap();
    producer.end(false);

    let found =
        connection.receive::<FetchRequest>(12, parked).unwrap().responses.remove(0).partitions.remove(0);
    let aborted: Vec<_> =
        found.aborted_transactions.unwrap().iter().map(|it| (it.producer_id.0, it.first_offset)).collect();
    assert_eq!((found.last_stable_offset, aborted), (2, vec![(producer.producer_id, 0)]));
    assert_eq!(
        Batch::decode_all(&found.records.unwrap()).unwrap()[1].flags,
        Batch::TRANSACTIONAL | Batch::CONTROL
    );
}

#[test]
fn a_batch_that_comes_after_its_transaction_timed_out_leaves_nothing_hanging() {
    let cluster = Cluster::builder().brokers(1).topic("log", 1, 1).start().unwrap();
    let wire = client(&cluster);
    let mut producer = wire.transactional("id");
    producer.write("log", 0, ["too slow"]);
    cluster.advance_time(Duration::from_secs(3600)).unwrap();
    wait::equal("the stable offset", 2, || cluster.last_stable_offset("log", 0).unwrap());

    let late = produce_request("log", [(0, producer.next_batch("log", 0, ["late"]))]);
    let reply = wire.any_broker().call(9, &late.with_transactional_id(Some(text("id")))).unwrap();
    assert_eq!(
        reply.responses[0].partition_responses[0].error_code,
        ResponseError::InvalidProducerEpoch.code()
    );
    wire.write("log", 0, ["plain"]);
    assert_eq!(values(cluster.records("log")), ["plain"]);
}
