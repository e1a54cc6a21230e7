//! Each kind of argument, and each way in which a handler can end.

use std::time::Duration;

use anyhow::Context;
use kafka_listen::prelude::*;
use kafka_listen::{ArgumentKind, Call, FromCall, TimestampType};
use support::Record;

use super::{Notes, Seen, Stage, reason};

#[tokio::test]
async fn a_consumer_record_has_all_that_was_written() {
    #[kafka_listener(topic = "${topic}")]
    async fn keep(record: ConsumerRecord, headers: Headers, State(seen): State<Seen<ConsumerRecord>>) {
        assert_eq!(record.headers(), &headers);
        seen.push(record);
    }

    let stage = Stage::new(2);
    let yesterday = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64 - 86_400_000;
    let mut full = Record::new(b"\xff\0").with_key("key").with_timestamp(yesterday);
    full = full.with_header("hop", "a").with_header("empty", "").with_header("hop", b"\xfe");
    full.headers.push(("null".to_owned(), None));
    stage.kafka.write(
        &stage.topic,
        1,
        [full, Record::tombstone().with_header("why", "gone"), Record::new("").with_key("")],
    );
    let seen = Seen::<ConsumerRecord>::default();
    stage.run_app(stage.app().state(seen.clone()).listeners(listeners![keep])).await;

    let [full, null, empty] = &seen.all()[..] else { panic!("{:?}", seen.all()) };
    assert_eq!((full.topic().as_str(), full.partition(), full.offset()), (stage.topic.as_str(), 1, 0));
    assert_eq!((full.timestamp(), full.timestamp_type()), (yesterday, TimestampType::CreateTime));
    assert_eq!((full.key(), full.value().as_deref()), (Some(&b"key"[..]), Some(&b"\xff\0"[..])));
    let mut headers = Headers::new().with("hop", "a").with("empty", "").with("hop", b"\xfe");
    headers.append_null("null");
    assert_eq!(full.headers(), &headers);
    assert_eq!((null.offset(), null.key(), null.value()), (1, None, &None));
    assert_eq!((null.headers(), empty.headers()), (&Headers::new().with("why", "gone"), &Headers::new()));
    assert_eq!((empty.key(), empty.value()), (Some(&b""[..]), &Some(Bytes::new())));
}

#[tokio::test]
async fn keys_and_headers_are_decoded_and_may_be_optional() {
    const TENANT: &str = "tenant";

    #[kafka_listener(topic = "${topic}")]
    async fn parts(
        key: Option<Key<Text<u32>>>,
        #[header(TENANT)] tenant: String,
        #[header("weight")] weight: Option<BigEndian<i16>>,
        State(notes): State<Notes>,
    ) {
        notes.push(format!("{:?} {tenant} {:?}", key.map(|key| key.0.0), weight.map(|weight| weight.0)));
    }

    let stage = Stage::with([
        Record::new("all")
            .with_key("7")
            .with_header(TENANT, "old")
            .with_header(TENANT, "new")
            .with_header("weight", [1, 2]),
        Record::new("no tenant"),
        Record::new("bad key").with_key("seven").with_header(TENANT, "t"),
        Record::new("least").with_header(TENANT, "t"),
    ]);
    assert_eq!(stage.run(listener!(parts)).await, ["Some(7) new Some(258)", "None t None"]);
    assert_eq!(stage.dead_values(), ["no tenant", "bad key"]);
    let dead = stage.dead_letters();
    assert!(reason(&dead[0]).contains("header `tenant`"), "{}", reason(&dead[0]));
    assert!(dead[1].header("kafka_dlt-key-exception-message").is_some(), "{:?}", dead[1]);
}

#[tokio::test]
async fn errors_and_panics_are_retried_and_permanent_errors_are_not() {
    #[kafka_listener(topic = "${topic}", attempts = 3)]
    async fn fail(
        value: String,
        Attempt(attempt): Attempt,
        State(notes): State<Notes>,
    ) -> anyhow::Result<()> {
        notes.push(format!("{value} {attempt}"));
        match value.as_str() {
            "heals" if attempt == 1 => anyhow::bail!("not yet"),
            "panics" => panic!("oh dear"),
            "permanent" => drop(value.parse::<u8>().permanent().context("reading the amount")?),
            _ => {}
        }
        Ok(())
    }

    let stage = Stage::with(["heals", "panics", "permanent", "fine"]);
    let calls = ["heals 1", "heals 2", "panics 1", "panics 2", "panics 3", "permanent 1", "fine 1"];
    assert_eq!(stage.run(listener!(fail)).await, calls);
    let dead = stage.dead_letters();
    assert_eq!(
        dead.iter().map(reason).collect::<Vec<_>>(),
        ["panicked: oh dear", "reading the amount; invalid digit found in string"]
    );
}

#[tokio::test]
async fn sends_through_the_template_argument_are_stored_before_the_commit() {
    #[kafka_listener(topic = "${topic}")]
    async fn forward(value: String, Topic(topic): Topic, template: KafkaTemplate) {
        drop(template.send(format!("{topic}-out"), value.to_uppercase()));
    }

    let stage = Stage::with(["a", "b"]);
    let out = format!("{}-out", stage.topic);
    stage.kafka.create_topic(&out, 1, -1, &[]);
    let app = stage.app().listeners(listeners![forward]).start().await.unwrap();
    stage.caught_up().await;
    assert_eq!(stage.kafka.read(&out).iter().map(Record::text).collect::<Vec<_>>(), ["A", "B"]);
    app.shutdown().await.unwrap();
}

#[tokio::test]
async fn an_acknowledgment_can_nack_commit_or_be_used_later() {
    #[kafka_listener(topic = "${topic}")]
    async fn answer(
        value: String,
        Attempt(attempt): Attempt,
        State(notes): State<Notes>,
        ack: Acknowledgment,
    ) {
        notes.push(format!("{value} {attempt}"));
        match value.as_str() {
            "nack" if attempt == 1 => ack.nack(Duration::from_millis(5)),
            "commit" => ack.commit().await.unwrap(),
            _ => drop(std::thread::spawn(|| ack.acknowledge())),
        }
    }

    let stage = Stage::with(["nack", "commit", "later"]);
    assert_eq!(stage.run(listener!(answer)).await, ["nack 1", "nack 2", "commit 1", "later 1"]);
    assert!(stage.dead_letters().is_empty());
}

#[tokio::test]
async fn users_define_arguments_and_a_wrapped_acknowledgment_is_still_manual() {
    struct Receipt {
        position: String,
        ack: Acknowledgment,
    }

    impl FromCall for Receipt {
        const KIND: ArgumentKind = ArgumentKind::Acknowledgment;

        async fn from_call(call: &Call) -> Result<Self, Failure> {
            Ok(Self {
                position: format!("{}/{}", call.record().offset(), call.attempt()),
                ack: call.argument().await?,
            })
        }
    }

    type Renamed = Receipt;

    #[kafka_listener(topic = "${topic}")]
    async fn sign(receipt: Renamed, State(notes): State<Notes>) {
        notes.push(&receipt.position);
        if receipt.position != "0/1" {
            receipt.ack.acknowledge();
        }
    }

    assert_eq!(Stage::with(["a", "b"]).run(listener!(sign)).await, ["0/1", "0/2", "1/1"]);
}
