//! Handlers whose return value is published, to a fixed topic or to whoever asked.

use kafka_listen::ListenerBuilder;
use kafka_listen::prelude::*;
use serde::{Deserialize, Serialize};
use support::{Record, unique, wait};

use super::{Notes, Stage, reason};

impl Stage {
    fn output_topic(&self, partitions: i32) -> String {
        let topic = format!("{}-out", self.topic);
        self.kafka.create_topic(&topic, partitions, -1, &[]);
        topic
    }

    /// The topic's records as `key=value`, with `-` for a null.
    fn pairs(&self, topic: &str) -> Vec<String> {
        let text =
            |part: &Option<Bytes>| String::from_utf8(part.as_deref().unwrap_or(b"-").to_vec()).unwrap();
        self.kafka
            .read(topic)
            .iter()
            .map(|record| format!("{}={}", text(&record.key), text(&record.value)))
            .collect()
    }
}

#[tokio::test]
async fn every_form_of_return_value_is_sent() {
    let stage = Stage::with([Record::new("a").with_key("k"), Record::new("skip")]);
    let from = |id: &str| -> ListenerBuilder {
        stage.kafka.create_topic(&format!("{}-{id}", stage.topic), 1, -1, &[]);
        Listener::builder(id).topic(&stage.topic).group(format!("{}-{id}", stage.group))
    };
    let to = |id: &str| from(id).send_to(format!("${{topic}}-{id}"));
    let wanted = |value: String| (value != "skip").then_some(value);
    let record = |Topic(topic), id, value| ProducerRecord::new(format!("{topic}-{id}"), value).key("own");
    let cases = [
        (to("value").handler(async |value: String| Json(value)), &[r#"k="a""#, r#"-="skip""#][..]),
        (to("bytes").handler(async |value: Vec<u8>| value), &["k=a", "-=skip"]),
        (to("null").handler(async || Tombstone), &["k=-", "-=-"]),
        (to("maybe").blocking_handler(move |value| anyhow::Ok(wanted(value))), &["k=a"]),
        (to("keyed").handler(async |value: String| (Key(Text(7)), value)), &["7=a", "7=skip"]),
        (
            to("maybe-keyed").blocking_handler(move |value| wanted(value).map(|value| (Key("n"), value))),
            &["n=a"],
        ),
        (
            to("many").handler(async |value: String| vec![Text(value.len()), Text(0)]),
            &["k=1", "k=0", "-=4", "-=0"],
        ),
        (to("many-keyed").handler(async |value: String| vec![(Key(value), Tombstone)]), &["a=-", "skip=-"]),
        (
            from("record")
                .send_to("unused")
                .blocking_handler(move |topic, value: String| record(topic, "record", value)),
            &["own=a", "own=skip"],
        ),
        (
            to("maybe-record")
                .blocking_handler(move |topic, value| Some(record(topic, "maybe-record", wanted(value)?))),
            &["own=a"],
        ),
        (
            to("batch").handler(async |batch: Batch<String>| batch.into_values().collect::<Vec<_>>()),
            &["-=a", "-=skip"],
        ),
    ];

    let app =
        stage.app().listeners(cases.iter().map(|(listener, _)| listener.clone())).start().await.unwrap();
    for (listener, expected) in cases {
        let id = listener.id();
        wait::equal_async(id, 0, || stage.kafka.lag(&format!("{}-{id}", stage.group), &stage.topic)).await;
        assert_eq!(stage.pairs(&format!("{}-{id}", stage.topic)), expected, "{id}");
    }
    app.shutdown().await.unwrap();
}

#[tokio::test]
async fn an_output_that_cannot_be_sent_fails_the_input_even_if_that_was_acknowledged() {
    fn output(value: String) -> String {
        if value == "huge" { "x".repeat(2 << 20) } else { value }
    }

    #[kafka_listener(topic = "${topic}", send_to = "${topic}-out", attempts = 2)]
    async fn automatic(value: String, State(notes): State<Notes>) -> anyhow::Result<String> {
        notes.push(&value);
        anyhow::ensure!(value != "error", "refused");
        Ok(output(value))
    }

    #[kafka_listener(topic = "${topic}", send_to = "${topic}-out", attempts = 2)]
    fn manual(value: String, State(notes): State<Notes>, ack: Acknowledgment) -> anyhow::Result<String> {
        notes.push(&value);
        anyhow::ensure!(value != "error", "refused");
        ack.acknowledge();
        Ok(output(value))
    }

    for listener in listeners![automatic, manual] {
        let stage = Stage::with(["a", "huge", "error", "b"]);
        let out = stage.output_topic(1);
        assert_eq!(stage.run(listener).await, ["a", "huge", "huge", "error", "error", "b"]);
        assert_eq!(stage.pairs(&out), ["-=a", "-=b"]);
        assert_eq!(stage.dead_values(), ["huge", "error"]);
    }
}

#[tokio::test]
async fn the_records_before_a_named_failure_still_get_their_output() {
    #[kafka_listener(topic = "${topic}", send_to = "${topic}-out", attempts = 1)]
    async fn parse(batch: Batch<String>) -> Result<Vec<Text<u8>>, FailedAt> {
        batch.values().enumerate().map(|(index, value)| value.parse().map(Text).failed_at(index)).collect()
    }

    let stage = Stage::with(["1", "2", "x", "4"]);
    let out = stage.output_topic(1);
    stage.run(listener!(parse)).await;
    assert_eq!(stage.pairs(&out), ["-=1", "-=2", "-=4"]);
    assert_eq!(stage.dead_values(), ["x"]);
}

#[kafka_listener(topic = "${topic}", send_to)]
async fn shout(question: String, State(notes): State<Notes>) -> String {
    notes.push(&question);
    question.to_uppercase()
}

#[tokio::test]
async fn a_reply_goes_to_the_topic_and_partition_of_its_request_and_a_wrong_request_is_dead_lettered() {
    let stage = Stage::new(1);
    let out = stage.output_topic(5);
    let request = |value| Record::new(value).with_header("kafka_replyTopic", &out);
    let requests = [
        request("placed")
            .with_header("kafka_correlationId", b"\xff\0")
            .with_header("kafka_replyPartition", [0, 0, 0, 3]),
        Record::new("no topic"),
        Record::new("bad topic").with_header("kafka_replyTopic", "../x"),
        request("bad partition").with_header("kafka_replyPartition", "3"),
    ];
    stage.kafka.write(&stage.topic, 0, requests);
    assert_eq!(stage.run(listener!(shout)).await, ["placed"]);

    let [reply] = &stage.kafka.read(&out)[..] else { panic!("{:?}", stage.kafka.read(&out)) };
    assert_eq!((reply.text(), reply.partition), ("PLACED", 3));
    assert_eq!(reply.headers, [("kafka_correlationId".to_owned(), Some(Bytes::from_static(b"\xff\0")))]);
    let dead = stage.dead_letters();
    assert_eq!(dead.len(), 3);
    for (letter, cause) in dead.iter().zip(["no `kafka_replyTopic`", "../x", "`kafka_replyPartition`"]) {
        assert!(reason(letter).contains(cause), "{}", reason(letter));
    }
}

#[tokio::test]
async fn a_fixed_topic_is_not_overridden_by_a_request() {
    let stage = Stage::new(1);
    let out = stage.output_topic(1);
    let request =
        Record::new("a").with_header("kafka_replyTopic", "elsewhere").with_header("kafka_correlationId", "7");
    stage.kafka.write(&stage.topic, 0, [request.with_header("kafka_replyPartition", [0, 0, 0, 9])]);
    stage
        .run(Listener::builder("fixed").topic("${topic}").send_to(&out).handler(async |value: String| value))
        .await;
    assert_eq!(stage.kafka.read(&out)[0].header("kafka_correlationId"), Some(&b"7"[..]));
}

#[tokio::test]
async fn several_requesters_each_get_their_own_answers() {
    let stage = Stage::new(3);
    let app = stage.app().listeners(listeners![shout]).start().await.unwrap();
    let (replies, mut asking) = (unique("replies"), tokio::task::JoinSet::new());
    for instance in ["left", "right"] {
        let requester = Requester::new(&stage.config(), &replies).await.unwrap().with_timeout(wait::DEADLINE);
        for number in 0..20 {
            let (requester, topic, question) =
                (requester.clone(), stage.topic.clone(), format!("{instance} {number}"));
            asking.spawn(
                async move { (requester.request::<String>(topic, &question).await.unwrap(), question) },
            );
        }
    }
    for (answer, question) in asking.join_all().await {
        assert_eq!(answer, question.to_uppercase());
    }
    app.shutdown().await.unwrap();
}

#[tokio::test]
async fn a_type_header_picks_the_variant_and_is_written_on_the_output() {
    #[derive(Serialize, Deserialize)]
    #[serde(rename_all = "lowercase")]
    enum Event {
        Order { dish: String },
        Cancel { dish: String },
    }

    #[kafka_listener(topic = "${topic}", send_to = "${topic}-out")]
    async fn undo(Typed(event): Typed<Event>) -> Typed<Event> {
        Typed(match event {
            Event::Order { dish } => Event::Cancel { dish },
            Event::Cancel { dish } => Event::Order { dish },
        })
    }

    let stage = Stage::with(
        ["order", "bill", "cancel"].map(|id| Record::new(r#"{"dish":"tea"}"#).with_header("__TypeId__", id)),
    );
    let out = stage.output_topic(1);
    stage.run(listener!(undo)).await;
    let sent = stage.kafka.read(&out);
    let sent: Vec<_> =
        sent.iter().map(|record| (record.header("__TypeId__").unwrap(), record.text())).collect();
    assert_eq!(sent, [(&b"cancel"[..], r#"{"dish":"tea"}"#), (b"order", r#"{"dish":"tea"}"#)]);
    assert!(reason(&stage.dead_letters()[0]).contains("unknown variant `bill`"));
}
