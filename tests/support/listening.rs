//! A topic, a group and a handler that does as each record says, for tests of listeners.

use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use kafka_listen::prelude::*;
use kafka_listen::{ListenerBuilder, ListenerHealth, PartitionHealth, ProblemKind};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::{Kafka, Record, unique, wait};

/// The id of a [`Rig`]'s listener.
pub const ID: &str = "subject";

/// What a test and its handlers share.
#[derive(Clone, Default)]
pub struct Probe {
    calls: Arc<Mutex<Vec<String>>>,
    acks: Arc<Mutex<Vec<(String, Acknowledgment)>>>,
    released: watch::Sender<bool>,
}

impl Probe {
    pub fn note(&self, call: impl Into<String>) {
        self.calls.lock().push(call.into());
    }

    pub fn calls(&self) -> Vec<String> {
        self.calls.lock().clone()
    }

    pub fn count(&self, call: &str) -> usize {
        self.calls.lock().iter().filter(|made| *made == call).count()
    }

    /// Waits until the calls so far are exactly these.
    pub async fn sees(&self, calls: &[&str]) {
        wait::equal_async("the calls", calls, || self.calls()).await;
    }

    pub async fn sees_at_least(&self, times: usize, call: &str) {
        wait::until_async(&format!("{times} calls with {call}"), || self.count(call) >= times).await;
    }

    /// Lets `hold` records finish, and `fail` records succeed.
    pub fn release(&self) {
        self.released.send_replace(true);
    }

    pub async fn released(&self) {
        self.released.subscribe().wait_for(|released| *released).await.expect("the probe keeps the sender");
    }

    /// Takes the oldest acknowledgment that [`keep_ack`] has for this value, once there is one.
    pub async fn ack_of(&self, value: &str) -> Acknowledgment {
        wait::ok_async(&format!("the acknowledgment of {value}"), || {
            let mut acks = self.acks.lock();
            acks.iter().position(|(held, _)| held == value).map(|at| acks.remove(at).1).ok_or(())
        })
        .await
    }
}

/// Notes the value. Until the probe is released, `hold…` waits and `fail…` fails. `bad…` always fails for good.
pub async fn scripted(value: String, State(probe): State<Probe>) -> anyhow::Result<()> {
    probe.note(&value);
    if value.starts_with("hold") {
        probe.released().await;
    } else if value.starts_with("fail") && !*probe.released.borrow() {
        return Err(anyhow!("{value} is down"));
    } else if value.starts_with("bad") {
        return Err(Permanent::new(anyhow!("{value} is wrong")).into());
    }
    Ok(())
}

/// Notes the value, and leaves the acknowledgment with the probe.
pub async fn keep_ack(value: String, State(probe): State<Probe>, ack: Acknowledgment) {
    probe.acks.lock().push((value.clone(), ack));
    probe.note(value);
}

pub struct Rig {
    pub kafka: Kafka,
    pub topic: String,
    pub group: String,
    pub probe: Probe,
}

impl Rig {
    pub fn new(partitions: i32) -> Self {
        Self::on(Kafka::start(), partitions)
    }

    pub fn on(kafka: Kafka, partitions: i32) -> Self {
        Self {
            topic: kafka.topic("input", partitions),
            kafka,
            group: unique("group"),
            probe: Probe::default(),
        }
    }

    /// Writes values to partition 0.
    pub fn write(&self, values: &[&str]) {
        self.kafka.write(&self.topic, 0, values.iter().copied());
    }

    /// Writes keys and values to partition 0.
    pub fn write_keyed(&self, records: &[(&str, &str)]) {
        self.kafka.write(&self.topic, 0, records.iter().map(|(key, value)| Record::new(value).with_key(key)));
    }

    /// A listener on the topic, with short back-offs, that hears of a rebalance soon.
    pub fn listener(&self) -> ListenerBuilder {
        self.listener_without_classic_settings().property("heartbeat.interval.ms", 100)
    }

    pub fn listener_without_classic_settings(&self) -> ListenerBuilder {
        Listener::builder(ID).topic(&self.topic).group(&self.group).backoff(Duration::from_millis(1))
    }

    pub async fn start(&self, listener: Listener) -> RunningApp {
        self.start_with(self.kafka.config(), listener).await
    }

    pub async fn start_with(&self, config: KafkaConfig, listener: Listener) -> RunningApp {
        KafkaApp::new(config)
            .state(self.probe.clone())
            .listener(listener)
            .start()
            .await
            .expect("the app starts")
    }

    /// The group's commit on partition 0.
    pub fn committed(&self) -> Option<i64> {
        self.kafka.committed(&self.group, &self.topic, 0)
    }

    pub async fn commits(&self, offset: i64) {
        wait::equal_async("the commit", Some(offset), || self.committed()).await;
    }

    pub async fn catches_up(&self) {
        wait::equal_async("the lag", 0, || self.kafka.lag(&self.group, &self.topic)).await;
    }

    pub fn dead_letters(&self) -> Vec<Record> {
        let name = format!("{}-dlt", self.topic);
        self.kafka.describe_topic(&name).map(|_| self.kafka.read(&name)).unwrap_or_default()
    }

    pub fn dead_values(&self) -> Vec<String> {
        self.dead_letters().iter().map(|record| record.text().to_owned()).collect()
    }

    /// Waits until the health of partition 0 passes `check`.
    pub async fn partition_where(
        &self,
        app: &RunningApp,
        check: impl Fn(&PartitionHealth) -> bool,
    ) -> PartitionHealth {
        wait::ok_async("the partition's health", || {
            let health = health(app);
            health.partition(&self.topic, 0).filter(|partition| check(partition)).cloned().ok_or(health)
        })
        .await
    }
}

pub fn health(app: &RunningApp) -> ListenerHealth {
    app.handle().health().listener(ID).expect("the app has the rig's listener").clone()
}

/// Waits for a problem of this kind, and returns its message.
pub async fn problem(app: &RunningApp, kind: ProblemKind) -> String {
    let find = || {
        let health = health(app);
        health.problem(kind).map(ToString::to_string).ok_or(health)
    };
    wait::ok_async(&format!("a problem of kind {kind:?}"), find).await
}

pub async fn heals(app: &RunningApp) {
    wait::equal_async("the problems", [], || health(app).problems).await;
}

/// Waits until the listener holds this many partitions.
pub async fn holds(app: &RunningApp, partitions: usize) {
    wait::equal_async("the partitions held", partitions, || health(app).partitions.len()).await;
}

/// What a `read_committed` reader sees on partition 0 once every open transaction has ended. It adds a record to find that out.
pub async fn read_committed(kafka: &Kafka, topic: &str) -> Vec<String> {
    const END: &str = "the end";
    let (probe, end) = (Probe::default(), unique(END));
    kafka.write(topic, 0, [Record::new(&end)]);
    let reader = Listener::builder(ID).topic(topic).group(unique("reader")).partitions([0]);
    let reader = reader.handler(async |value: String, State(probe): State<Probe>| probe.note(value));
    let app = KafkaApp::new(kafka.config())
        .state(probe.clone())
        .listener(reader)
        .start()
        .await
        .expect("the reader starts");
    probe.sees_at_least(1, &end).await;
    app.shutdown().await.expect("the reader stops");
    probe.calls().into_iter().filter(|value| !value.starts_with(END)).collect()
}

/// A rig whose listener is transactional, and copies each value to an output before it does as the value says.
pub struct Pipeline {
    pub rig: Rig,
    pub output: String,
}

impl Pipeline {
    pub fn on(kafka: Kafka) -> Self {
        Self {
            output: kafka.topic_with("output", 1, &[("max.message.bytes", "100000")]),
            rig: Rig::on(kafka, 1),
        }
    }

    /// The value `huge` makes a send that the broker refuses.
    pub fn listener(&self, builder: ListenerBuilder) -> Listener {
        let output = self.output.clone();
        builder.transactional(true).handler(
            async move |value: String, probe: State<Probe>, template: KafkaTemplate| {
                drop(
                    template
                        .send(&output, if value == "huge" { value.repeat(30_000) } else { value.clone() }),
                );
                scripted(value, probe).await
            },
        )
    }

    pub async fn outputs(&self) -> Vec<String> {
        read_committed(&self.rig.kafka, &self.output).await
    }
}
