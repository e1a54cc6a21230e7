//! What a cluster remembers of clients that have gone, and for how long.

use std::time::Duration;

use broker_sim::Cluster;
use kafka_protocol::messages::DescribeProducersRequest;
use kafka_protocol::messages::describe_producers_request::TopicRequest;
use wire::{Batch, Connection, text, wait};

use super::client;

const DAY: Duration = Duration::from_secs(24 * 3600);

/// The producers that each broker's replica of `log-0` remembers.
fn remembered(cluster: &Cluster) -> Vec<Vec<i64>> {
    let topic = TopicRequest::default().with_name(text("log")).with_partition_indexes(vec![0]);
    let request = DescribeProducersRequest::default().with_topics(vec![topic]);
    let of_each = cluster.brokers().into_iter().map(|broker| {
        let reply = Connection::open(broker.address).unwrap().call(0, &request).unwrap();
        let partition = &reply.topics[0].partitions[0];
        assert_eq!(partition.error_code, 0);
        partition.active_producers.iter().map(|producer| producer.producer_id.0).collect()
    });
    of_each.collect()
}

#[test]
fn producers_transactional_ids_and_groups_are_forgotten_in_their_time() {
    let cluster = Cluster::builder().brokers(3).topic("log", 1, 3).start().unwrap();
    let wire = client(&cluster);
    let idempotent = wire.new_producer_id();
    wire.write_batch("log", 0, &Batch::new(["a"]).with_producer(idempotent, 0, 0));
    let mut transactional = wire.transactional("id");
    transactional.write("log", 0, ["b"]);
    transactional.end(true);
    wire.commit("group", "log", 0, 1, "");
    let states = || cluster.transactions().unwrap().into_iter().map(|it| it.state).collect::<Vec<_>>();
    wait::equal("the transaction", ["CompleteCommit"], states);
    let mut both = vec![idempotent, transactional.producer_id];
    both.sort();
    assert_eq!(remembered(&cluster), vec![both; 3]);

    cluster.advance_time(2 * DAY).unwrap();
    wait::until("no replica to remember a producer", || remembered(&cluster).iter().all(Vec::is_empty));
    assert_eq!((states().len(), cluster.groups().unwrap().len()), (1, 1));

    cluster.advance_time(6 * DAY).unwrap();
    wait::until("no transactional id", || states().is_empty());
    wait::until("no group", || cluster.groups().unwrap().is_empty());
}

#[test]
fn producers_expire_at_the_interval_that_is_set() {
    let cluster = Cluster::builder()
        .topic("log", 1, 1)
        .config("producer.id.expiration.ms", "300000")
        .config("producer.id.expiration.check.interval.ms", "1")
        .start()
        .unwrap();
    let wire = client(&cluster);
    let producer = wire.new_producer_id();
    wire.write_batch("log", 0, &Batch::new(["a"]).with_producer(producer, 0, 0));
    assert_eq!(remembered(&cluster), [[producer]]);

    // Well short of the default interval of ten minutes.
    cluster.advance_time(Duration::from_secs(301)).unwrap();
    wait::until("the producer to be forgotten", || remembered(&cluster)[0].is_empty());
}
