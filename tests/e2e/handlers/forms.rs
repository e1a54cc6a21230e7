//! Plain functions, methods and closures as handlers, and the ways to say what they read.

use std::sync::{Arc, Barrier};

use kafka_listen::Call;
use kafka_listen::prelude::*;
use support::{Record, unique};

use super::{Notes, Stage};

#[tokio::test]
async fn plain_handlers_block_side_by_side_and_off_the_runtime() {
    /// Returns only if both partitions are in it at once, while the test's one runtime thread stays free.
    #[kafka_listener(topic = "${topic}")]
    fn blocks(
        value: String,
        State(both): State<Arc<Barrier>>,
        State(notes): State<Notes>,
        template: KafkaTemplate,
        Topic(topic): Topic,
    ) -> Result<(), SendError> {
        both.wait();
        let sent = template.send(format!("{topic}-out"), &value).wait()?;
        notes.push(format!("{value} to {}", sent.partition));
        Ok(())
    }

    let stage = Stage::new(2);
    stage.kafka.create_topic(&format!("{}-out", stage.topic), 1, -1, &[]);
    stage.kafka.write(&stage.topic, 0, ["a"]);
    stage.kafka.write(&stage.topic, 1, ["b"]);
    stage.run_app(stage.app().state(Arc::new(Barrier::new(2))).listeners(listeners![blocks])).await;
    assert_eq!(stage.notes.sorted(), ["a to 0", "b to 0"]);
}

#[tokio::test]
async fn a_plain_handler_fails_panics_and_acknowledges_like_an_async_one() {
    #[kafka_listener(topic = "${topic}")]
    fn plain(
        Attempt(attempt): Attempt,
        State(notes): State<Notes>,
        ack: Acknowledgment,
    ) -> Result<(), String> {
        notes.push(attempt.to_string());
        match attempt {
            1 => return Err("not yet".to_owned()),
            2 => panic!("nor now"),
            3 => drop(ack),
            _ => ack.acknowledge(),
        }
        Ok(())
    }

    assert_eq!(Stage::with(["a"]).run(listener!(plain)).await, ["1", "2", "3", "4"]);
}

struct Service {
    notes: Notes,
}

impl Service {
    #[kafka_listener(topic = "${topic}", group = "${topic}-borrowed")]
    async fn borrowed(&self, value: String) {
        tokio::task::yield_now().await;
        self.notes.push(format!("borrowed {value}"));
    }

    #[kafka_listener(topic = "${topic}", group = "${topic}-shared")]
    async fn shared(self: Arc<Self>, value: String) -> anyhow::Result<()> {
        Ok(tokio::spawn(async move { self.notes.push(format!("shared {value}")) }).await?)
    }

    #[kafka_listener(topic = "${topic}", group = "${topic}-plain")]
    fn plain(&self, value: String, #[header("h")] header: String) {
        self.notes.push(format!("plain {value} {header}"));
    }
}

#[tokio::test]
async fn methods_get_their_service_from_the_state() {
    let stage = Stage::with([Record::new("a").with_header("h", "1")]);
    let app = stage.app().state(Arc::new(Service { notes: stage.notes.clone() })).listeners(listeners![
        Service::borrowed,
        Service::shared,
        Service::plain
    ]);
    let app = app.start().await.unwrap();
    stage.notes.reaches(3).await;
    app.shutdown().await.unwrap();
    assert_eq!(stage.notes.sorted(), ["borrowed a", "plain a 1", "shared a"]);
}

#[tokio::test]
async fn the_builder_takes_closures_that_capture() {
    let stage = Stage::with([Record::new("a").with_header("h", "1")]);
    let builder = |id| Listener::builder(id).topic(&stage.topic).group(unique(id));
    let (notes, plain_notes) = (stage.notes.clone(), stage.notes.clone());
    let listeners = [
        builder("async").handler(async move |value: String, call: Call| {
            notes.push(format!("async {value} {}", call.header::<String>("h").await?));
            anyhow::Ok(())
        }),
        builder("plain").blocking_handler(move |value: String| plain_notes.push(format!("plain {value}"))),
    ];
    let app = stage.app().listeners(listeners).start().await.unwrap();
    stage.notes.reaches(2).await;
    app.shutdown().await.unwrap();
    assert_eq!(stage.notes.sorted(), ["async a 1", "plain a"]);
}

#[tokio::test]
async fn placeholders_read_the_configuration_or_fall_back_or_fail_by_name() {
    #[kafka_listener(topics = ["${topic}", "${topic}-${second.suffix:b}"], group = "${team}")]
    async fn placed(value: String, State(notes): State<Notes>) {
        notes.push(value);
    }

    let stage = Stage::with(["first"]);
    let second = format!("{}-b", stage.topic);
    stage.kafka.create_topic(&second, 1, -1, &[]);
    stage.kafka.write(&second, 0, ["second"]);
    let refusal = stage.app().listeners(listeners![placed]).start().await.unwrap_err().to_string();
    assert!(refusal.contains("placed") && refusal.contains("${team}"), "{refusal}");

    let team = unique("team");
    let app = KafkaApp::new(stage.config().set("values.team", &team)).state(stage.notes.clone());
    let app = app.listeners(listeners![placed]).start().await.unwrap();
    stage.notes.reaches(2).await;
    app.shutdown().await.unwrap();
    assert_eq!(stage.notes.sorted(), ["first", "second"]);
    assert_eq!(stage.kafka.committed(&team, &second, 0), Some(1));
}

#[tokio::test]
async fn a_pattern_reads_whole_names_that_match_now_or_later_but_not_its_dead_letters() {
    #[kafka_listener(pattern = "${topic}-in-.*")]
    async fn matching(value: String, State(notes): State<Notes>) -> Result<(), Permanent> {
        notes.push(&value);
        if value == "bad" { Err(Permanent::new("refused")) } else { Ok(()) }
    }

    let stage = Stage::with(["too short"]);
    let fill = |topic: String, value: &str| {
        stage.kafka.create_topic(&topic, 1, -1, &[]);
        stage.kafka.write(&topic, 0, [value]);
    };
    fill(format!("x{}-in-1", stage.topic), "starts otherwise");
    fill(format!("{}-in-1", stage.topic), "bad");
    let app = stage.app().listeners(listeners![matching]).start().await.unwrap();
    let committed = || stage.kafka.committed(&stage.group, &format!("{}-in-1", stage.topic), 0);
    support::wait::equal_async("the commit past the dead letter", Some(1), committed).await;
    fill(format!("{}-in-2", stage.topic), "later");
    stage.notes.reaches(2).await;
    let topics: Vec<_> =
        app.handle().health().listeners[0].partitions.iter().map(|held| held.topic.clone()).collect();
    app.shutdown().await.unwrap();
    assert_eq!(stage.notes.all(), ["bad", "later"]);
    assert!(topics.iter().all(|topic| !topic.ends_with("-dlt")), "{topics:?}");
}

#[tokio::test]
async fn fixed_partitions_and_from_latest_narrow_what_is_read() {
    #[kafka_listener(topic = "${topic}", partitions = [0, 2], from = latest)]
    async fn narrow(value: String, State(notes): State<Notes>) {
        notes.push(value);
    }

    let stage = Stage::new(3);
    stage.kafka.write(&stage.topic, 0, ["old"]);
    let app = stage.app().listeners(listeners![narrow]).start().await.unwrap();
    for partition in [1, 0, 2] {
        stage.kafka.write(&stage.topic, partition, [format!("new {partition}")]);
    }
    stage.notes.reaches(2).await;
    app.shutdown().await.unwrap();
    assert_eq!(stage.notes.sorted(), ["new 0", "new 2"]);
    assert_eq!(stage.kafka.committed(&stage.group, &stage.topic, 1).unwrap_or(0), 0);
}
