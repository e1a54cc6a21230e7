//! Checks, on a real consumer, what the files in `internals` rely on.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc;
use std::task::Wake;

use broker_sim::Cluster;
use rdkafka::ClientConfig;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer as _};

use super::*;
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

#[derive(Default)]
struct WakeCount(AtomicUsize);

impl Wake for WakeCount {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, SeqCst);
    }
}

fn consumer(config: &KafkaConfig, waker: &Waker) -> RdkafkaConsumer {
    RdkafkaConsumer::new(config.console_properties("g", 1).unwrap(), true, waker.clone()).unwrap()
}

fn first_partition() -> TopicPartition {
    TopicPartition::new("orders", 0)
}

/// Writes the records, and has a new consumer start to fetch them.
fn fetch_backlog(cluster: &Cluster, waker: &Waker) -> RdkafkaConsumer {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", cluster.bootstrap_servers()).set("batch.num.messages", "1");
    let producer: BaseProducer = config.create().unwrap();
    for _ in 0..RECORDS {
        producer.send(BaseRecord::<(), _>::to("orders").partition(0).payload(&[7; RECORD_BYTES])).unwrap();
    }
    producer.flush(DEADLINE).unwrap();

    let mut consumer = consumer(&KafkaConfig::new(cluster.bootstrap_servers()), waker);
    consumer.assign(&[(first_partition(), None)]);
    consumer
}

fn read_all(consumer: &mut RdkafkaConsumer) {
    let mut read = 0;
    until("all records", || {
        while consumer.next_event().is_some() {}
        for item in consumer.fetch(&first_partition(), Demand::UNLIMITED) {
            if let Fetched::Records(chunk) = item {
                read += chunk.len();
            }
        }
        read == RECORDS
    });
}

/// Commits `offset` for the first partitions, and returns those that are reported as failed.
fn commit(consumer: &mut RdkafkaConsumer, partitions: i32, offset: i64) -> Vec<i32> {
    let names = Vec::from_iter((0..partitions).map(|partition| TopicPartition::new("orders", partition)));
    let position = Position::without_epoch(offset);
    consumer.commit(
        &names.into_iter().map(|name| (name, Committed { position, metadata: b"m".to_vec() })).collect(),
    );
    let mut failures = None;
    until("the commit's answer", || {
        if let Some(ConsumerEvent::Committed(failed)) = consumer.next_event() {
            failures = Some(failed.keys().map(|name| name.partition).collect());
        }
        failures.is_some()
    });
    failures.unwrap()
}

#[test]
fn fetched_bytes_are_counted_so_fetches_grow() {
    let cluster = start_cluster();
    let mut consumer = fetch_backlog(&cluster, Waker::noop());
    let first_size = consumer.prefetch.fetch_size.get();
    read_all(&mut consumer);
    assert!(consumer.prefetch.fetch_size.get() > 2 * first_size);
}

#[test]
fn the_throttle_stops_fetching_and_holds_no_lock_while_it_does() {
    let (finish, finished) = mpsc::channel();
    // On a thread of its own, so that a deadlock fails the test.
    std::thread::spawn(move || {
        let (cluster, wakes) = (start_cluster(), Arc::<WakeCount>::default());
        let mut consumer = fetch_backlog(&cluster, &Waker::from(Arc::clone(&wakes)));
        consumer.expect_no_polls();
        // Each of its two queues wakes a consumer that does not poll only once. A response that waits does so again and again.
        until("a response to wait", || wakes.0.load(SeqCst) >= 5);
        let queued = consumer.queues[&first_partition()].load(&consumer.prefetch);
        assert!(queued.records < RECORDS / 2, "{queued:?}");
        // These take the locks of the client, of the partition and of its queue.
        consumer.log_end(&first_partition());
        drop(Queue::open(&consumer.handle.client, QueueName::Partition(&TopicPartition::new("other", 0))));
        read_all(&mut consumer);
        finish.send(())
    });
    finished.recv_timeout(2 * DEADLINE).unwrap();
}

#[test]
fn an_overdue_commit_makes_the_next_retry_wait_for_longer_than_a_lookup() {
    let cluster = start_cluster();
    let config = KafkaConfig::new(cluster.bootstrap_servers());
    let mut consumer = consumer(&config.set("retry.backoff.ms", 1), Waker::noop());
    assert_eq!(commit(&mut consumer, 1, 1), [0; 0]);

    let started = Instant::now();
    consumer.timing.commits.push_back(started - Duration::from_secs(3));
    // A lookup from the consumer's start may still be answered, so this one is kept apart from those.
    consumer.timing.lookup_time = Arc::default();
    consumer.timing.lookup_time.coordinator_received(Duration::from_secs(1));
    consumer.review_fetches(started);
    cluster.fail_next("OffsetCommit", 1, "COORDINATOR_LOAD_IN_PROGRESS").unwrap();
    assert_eq!(commit(&mut consumer, 1, 2), [0; 0]);
    // librdkafka takes up to a fifth off a back-off.
    assert!(started.elapsed() >= Duration::from_millis(1_500), "{:?}", started.elapsed());
}

#[test]
fn a_commit_fails_for_just_the_partitions_that_the_broker_did_not_store() {
    let cluster = start_cluster();
    let mut consumer = consumer(&KafkaConfig::new(cluster.bootstrap_servers()), Waker::noop());
    assert_eq!(commit(&mut consumer, 3, 7), [2]);

    cluster.fail_next("OffsetCommit", 1, "UNKNOWN_SERVER_ERROR").unwrap();
    assert_eq!(commit(&mut consumer, 3, 7), [0, 1, 2]);
}
