//! What handlers take and return.

mod after_handler;
mod arguments;
mod batches;
mod codecs;
mod extras;
mod forms;
mod prize_invoices;
mod send_to;
mod work_sharing;

use std::fmt::Debug;
use std::sync::Arc;

use kafka_listen::prelude::*;
use parking_lot::Mutex;
use support::{Kafka, Record, unique, wait};

/// What handlers have seen, in order.
struct Seen<T>(Arc<Mutex<Vec<T>>>);

/// The usual state of the handlers here.
type Notes = Seen<String>;

impl<T> Clone for Seen<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T> Default for Seen<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T: Clone + Debug> Seen<T> {
    fn push(&self, item: impl Into<T>) {
        self.0.lock().push(item.into());
    }

    fn all(&self) -> Vec<T> {
        self.0.lock().clone()
    }

    fn sorted(&self) -> Vec<T>
    where
        T: Ord,
    {
        let mut all = self.all();
        all.sort();
        all
    }

    async fn reaches(&self, count: usize) {
        wait::equal_async("the number of calls", count, || self.0.lock().len().min(count)).await;
    }
}

/// A topic and a group of the test's own. Listeners name the topic as `${topic}`, and need name no group.
struct Stage {
    kafka: Kafka,
    topic: String,
    group: String,
    notes: Notes,
}

impl Stage {
    fn new(partitions: i32) -> Self {
        let kafka = Kafka::start();
        let topic = kafka.topic("handlers", partitions);
        Self { kafka, topic, group: unique("handlers"), notes: Notes::default() }
    }

    /// One partition that holds `records`.
    fn with(records: impl IntoIterator<Item = impl Into<Record>>) -> Self {
        let stage = Self::new(1);
        stage.kafka.write(&stage.topic, 0, records);
        stage
    }

    fn config(&self) -> KafkaConfig {
        self.kafka
            .config()
            .set("values.topic", &self.topic)
            .set("group.id", &self.group)
            .set("listener.backoff", "1ms")
    }

    fn app(&self) -> KafkaApp {
        KafkaApp::new(self.config()).state(self.notes.clone())
    }

    async fn caught_up(&self) {
        wait::equal_async("the group's lag", 0, || self.kafka.lag(&self.group, &self.topic)).await;
    }

    /// Runs `app` until it has committed the whole topic, and returns the notes.
    async fn run_app(&self, app: KafkaApp) -> Vec<String> {
        let app = app.start().await.unwrap();
        self.caught_up().await;
        app.shutdown().await.unwrap();
        self.notes.all()
    }

    async fn run(&self, listener: Listener) -> Vec<String> {
        self.run_app(self.app().listener(listener)).await
    }

    fn dead_letters(&self) -> Vec<Record> {
        self.kafka.read(&format!("{}-dlt", self.topic))
    }

    fn dead_values(&self) -> Vec<String> {
        self.dead_letters().iter().map(|letter| letter.text().to_owned()).collect()
    }
}

fn reason(dead_letter: &Record) -> &str {
    str::from_utf8(dead_letter.header("kafka_dlt-exception-message").expect("it has a reason")).unwrap()
}
