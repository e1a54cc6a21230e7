//! A plain librdkafka consumer, for tests of what the broker does with a group.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext, Rebalance};
use rdkafka::error::KafkaResult;
use rdkafka::{ClientConfig, ClientContext, Message, Offset, TopicPartitionList};
use wire::wait;

/// How a member takes part in its group.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    /// Classic: everyone gives up everything in each rebalance.
    Eager,
    /// Classic: only the partitions that move are given up.
    Cooperative,
    /// The coordinator assigns (KIP-848).
    Consumer,
}

/// What a member has been through.
#[derive(Debug, Clone, Default)]
pub struct Seen {
    /// The partitions that it has now.
    pub owned: BTreeSet<i32>,
    /// Every partition that it has given up, in order.
    pub revoked: Vec<i32>,
    /// The partition and offset of every record that it has read.
    pub records: Vec<(i32, i64)>,
    /// What its polls have failed with.
    pub errors: Vec<String>,
}

#[derive(Default)]
struct Observer {
    seen: Mutex<Seen>,
    is_stopping: AtomicBool,
}

impl ClientContext for Observer {}

impl ConsumerContext for Observer {
    fn post_rebalance(&self, _: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        let numbers =
            |list: &TopicPartitionList| list.elements().iter().map(|it| it.partition()).collect::<Vec<_>>();
        let seen = &mut *self.seen.lock();
        match rebalance {
            Rebalance::Assign(list) => seen.owned.extend(numbers(list)),
            Rebalance::Revoke(list) => {
                seen.revoked.extend(numbers(list));
                seen.owned.retain(|partition| !numbers(list).contains(partition));
            }
            Rebalance::Error(error) => seen.errors.push(error.to_string()),
        }
    }
}

/// Reads one topic on a thread of its own, and commits only when told to. Dropping it closes the consumer.
pub struct Member {
    topic: String,
    consumer: Arc<BaseConsumer<Observer>>,
    polling: Option<JoinHandle<()>>,
}

impl Member {
    /// Subscribes to `topic`, with librdkafka's `settings` on top of the protocol's.
    pub fn join(
        servers: &str,
        group: &str,
        topic: &str,
        protocol: Protocol,
        settings: &[(&str, &str)],
    ) -> Self {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", servers).set("group.id", group);
        config.set("enable.auto.commit", "false").set("auto.offset.reset", "earliest");
        // librdkafka can retry a commit for ever if the lookup of a new coordinator waits behind a long fetch.
        config.set("fetch.wait.max.ms", "50");
        let mut classic = |assignor| {
            config.set("partition.assignment.strategy", assignor).set("heartbeat.interval.ms", "100");
        };
        match protocol {
            Protocol::Eager => classic("range"),
            Protocol::Cooperative => classic("cooperative-sticky"),
            Protocol::Consumer => _ = config.set("group.protocol", "consumer"),
        }
        config.extend(settings.iter().map(|(name, value)| (name.to_string(), value.to_string())));
        let consumer: Arc<BaseConsumer<_>> =
            Arc::new(config.create_with_context(Observer::default()).expect("the settings are valid"));
        consumer.subscribe(&[topic]).expect("the subscription is valid");

        let polled = consumer.clone();
        let polling = std::thread::spawn(move || {
            let observer = polled.context();
            while !observer.is_stopping.load(Ordering::Relaxed) {
                match polled.poll(Duration::from_millis(20)) {
                    Some(Ok(record)) => {
                        observer.seen.lock().records.push((record.partition(), record.offset()))
                    }
                    Some(Err(error)) => observer.seen.lock().errors.push(error.to_string()),
                    None => {}
                }
            }
        });
        Member { topic: topic.to_owned(), consumer, polling: Some(polling) }
    }

    /// What it has been through so far.
    pub fn seen(&self) -> Seen {
        self.consumer.context().seen.lock().clone()
    }

    /// Makes one commit, and waits for the answer.
    pub fn commit(&self, partition: i32, offset: i64, metadata: &str) -> KafkaResult<()> {
        let mut offsets = TopicPartitionList::new();
        let mut entry = offsets.add_partition(&self.topic, partition);
        entry.set_offset(Offset::Offset(offset))?;
        entry.set_metadata(metadata);
        self.consumer.commit(&offsets, CommitMode::Sync)
    }

    /// Waits until no two of `members` share a partition, and they have these `shares`, largest first.
    #[track_caller]
    pub fn await_shares(members: &[&Member], shares: &[usize]) {
        wait::equal("the members' shares, and their union", (shares.to_vec(), shares.iter().sum()), || {
            let owned: Vec<_> = members.iter().map(|member| member.seen().owned).collect();
            let mut sizes: Vec<_> = owned.iter().map(BTreeSet::len).collect();
            sizes.sort_by(|a, b| b.cmp(a));
            (sizes, owned.into_iter().flatten().collect::<BTreeSet<_>>().len())
        });
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.consumer.context().is_stopping.store(true, Ordering::Relaxed);
        // A panic on that thread has been printed, and the test has failed for lack of records.
        _ = self.polling.take().map(JoinHandle::join);
    }
}
