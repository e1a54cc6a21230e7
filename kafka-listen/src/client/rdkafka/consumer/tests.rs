//! Checks, on a real consumer, what the files in `internals` rely on.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc;

use broker_sim::Cluster;
use rdkafka::ClientConfig;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer as _};

use super::*;
use crate::client::consumer::Fetched;
use crate::config::KafkaConfig;

const DEADLINE: Duration = Duration::from_secs(60);

/// Each is a batch of its own, and larger than a consumer's first fetch size.
const RECORDS: usize = 40;
const RECORD_BYTES: usize = 20_000;

fn until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + DEADLINE;
    while !condition() {
        assert!(Instant::now() < deadline, "waited in vain for {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

fn start_cluster() -> Cluster {
    Cluster::builder().topic("orders", 2, 1).start().unwrap()
}

fn consumer(config: &KafkaConfig, wake: impl Fn() + Clone + Send + Sync + 'static) -> Consumer {
    Consumer::new(config.console_properties("g", 1).unwrap(), wake).unwrap()
}

/// Writes the records, and has a new consumer start to fetch them.
fn fetch_backlog(
    cluster: &Cluster,
    wake: impl Fn() + Clone + Send + Sync + 'static,
) -> (Consumer, PartitionQueue) {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", cluster.bootstrap_servers()).set("batch.num.messages", "1");
    let producer: BaseProducer = config.create().unwrap();
    for _ in 0..RECORDS {
        producer.send(BaseRecord::<(), _>::to("orders").partition(0).payload(&[7; RECORD_BYTES])).unwrap();
    }
    producer.flush(DEADLINE).unwrap();

    let consumer = consumer(&KafkaConfig::new(cluster.bootstrap_servers()), wake);
    let name = TopicPartition::new("orders", 0);
    let queue = consumer.open_queue(&name, || ());
    consumer.assign(&[(name, Some(Position::without_epoch(0)))], true).unwrap();
    (consumer, queue)
}

fn read_all(consumer: &Consumer, queue: &mut PartitionQueue) {
    let mut read = 0;
    until("all records", || {
        while consumer.next_event().is_some() {}
        for item in queue.drain(RECORDS, RECORDS) {
            if let Fetched::Records(chunk) = item {
                read += chunk.len();
            }
        }
        read == RECORDS
    });
}

/// Commits `offset` for the first partitions, and returns those that are reported as failed.
fn commit(consumer: &Consumer, partitions: i32, offset: i64) -> Vec<i32> {
    let names = Vec::from_iter((0..partitions).map(|partition| TopicPartition::new("orders", partition)));
    let position = Position::without_epoch(offset);
    consumer.commit(names.iter().map(|partition| Commit { partition, position, metadata: "m" })).unwrap();
    let mut failures = None;
    until("the commit's answer", || {
        if let Some(ConsumerEvent::Committed(failed)) = consumer.next_event() {
            failures = Some(failed.iter().map(|(name, _)| name.partition).collect());
        }
        failures.is_some()
    });
    failures.unwrap()
}

#[test]
fn fetched_bytes_are_counted_so_fetches_grow() {
    let cluster = start_cluster();
    let (consumer, mut queue) = fetch_backlog(&cluster, || ());
    let first_size = consumer.prefetch.borrow().fetch_size.get();
    read_all(&consumer, &mut queue);
    assert!(consumer.prefetch.borrow().fetch_size.get() > 2 * first_size);
}

#[test]
fn the_throttle_stops_fetching_and_holds_no_lock_while_it_does() {
    let (finish, finished) = mpsc::channel();
    // On a thread of its own, so that a deadlock fails the test.
    std::thread::spawn(move || {
        let (cluster, wakes) = (start_cluster(), Arc::new(AtomicUsize::new(0)));
        let count = Arc::clone(&wakes);
        let (consumer, mut queue) = fetch_backlog(&cluster, move || _ = count.fetch_add(1, SeqCst));
        consumer.expect_no_polls();
        // Events wake a consumer that does not poll only once. A response that waits does so again and again.
        until("a response to wait", || wakes.load(SeqCst) >= 4);
        assert!(queue.load().records < RECORDS / 2, "{:?}", queue.load());
        // These take the locks of the client, of the partition and of its queue.
        consumer.watermarks(&TopicPartition::new("orders", 0));
        drop(consumer.open_queue(&TopicPartition::new("other", 0), || ()));
        read_all(&consumer, &mut queue);
        finish.send(())
    });
    finished.recv_timeout(2 * DEADLINE).unwrap();
}

#[test]
fn an_overdue_commit_makes_the_next_retry_wait_for_the_longest_back_off() {
    let cluster = start_cluster();
    let config = KafkaConfig::new(cluster.bootstrap_servers());
    let consumer = consumer(&config.set("retry.backoff.ms", 1).set("retry.backoff.max.ms", 2_000), || ());
    assert_eq!(commit(&consumer, 1, 1), [0; 0]);

    let started = Instant::now();
    consumer.timing.borrow_mut().commits.push_back(started - Duration::from_secs(3));
    consumer.review_fetches(started);
    cluster.fail_next("OffsetCommit", 1, "COORDINATOR_LOAD_IN_PROGRESS").unwrap();
    assert_eq!(commit(&consumer, 1, 2), [0; 0]);
    // librdkafka takes up to a fifth off a back-off.
    assert!(started.elapsed() >= Duration::from_millis(1_500), "{:?}", started.elapsed());
}

#[test]
fn a_commit_fails_for_just_the_partitions_that_the_broker_did_not_store() {
    let cluster = start_cluster();
    let consumer = consumer(&KafkaConfig::new(cluster.bootstrap_servers()), || ());
    assert_eq!(commit(&consumer, 3, 7), [2]);

    cluster.fail_next("OffsetCommit", 1, "UNKNOWN_SERVER_ERROR").unwrap();
    assert_eq!(commit(&consumer, 3, 7), [0, 1, 2]);
}
