//! How a send ends: in its future, in its callbacks, or in the log.

use std::sync::mpsc;

use kafka_listen::prelude::*;
use kafka_listen::{Error, SendInterceptor};
use support::{Kafka, logs, unique, wait};

use super::start;

#[tokio::test]
async fn a_record_arrives_as_it_was_given() {
    let (kafka, topic, template) = start(2).await;
    let mut headers = Headers::new().with("twice", "1").with("empty", "").with("twice", "2");
    headers.append_null("null");
    let timestamp =
        template.send_record(ProducerRecord::new(&topic, "").key("").partition(1)).await.unwrap().timestamp
            - 1_000;
    let record = ProducerRecord::new(&topic, Tombstone).partition(1).timestamp(timestamp).headers(headers);
    let sent = template.send_record(record).await.unwrap();
    assert_eq!(sent, SendResult { topic: topic.as_str().into(), partition: 1, offset: 1, timestamp });

    let [empty, null] = &kafka.read(&topic)[..] else { panic!("two records were sent") };
    assert_eq!((&empty.key, &empty.value), (&Some(Bytes::new()), &Some(Bytes::new())));
    assert_eq!((&null.key, &null.value, null.timestamp), (&None, &None, timestamp));
    let headers = [("twice", Some("1")), ("empty", Some("")), ("twice", Some("2")), ("null", None)];
    assert_eq!(null.headers, headers.map(|(name, value)| (name.to_owned(), value.map(Bytes::from))));
}

#[tokio::test]
async fn a_callback_may_panic_wait_for_a_send_and_spawn_a_task() {
    let (kafka, topic, template) = start(1).await;
    let (done, finished) = tokio::sync::oneshot::channel();
    let (again, name) = (template.clone(), topic.clone());
    template.send(&topic, "first").add_callback(|_| panic!("a callback with a bug"), drop).await;
    let on_success = move |_| {
        let offset = again.send(name, "third").wait().unwrap().offset;
        let thread = std::thread::current().name().map(str::to_owned);
        tokio::spawn(async move { done.send((offset, thread)) });
    };
    template.send(&topic, "second").add_callback(on_success, drop).await;
    assert_eq!(wait::within("the callback", finished).await, Ok((2, Some("kafka-callbacks".to_owned()))));
    assert_eq!(kafka.end_offset(&topic, 0), 3);
}

#[tokio::test]
async fn a_callback_added_after_the_result_still_runs() {
    let (_kafka, topic, template) = start(1).await;
    let ([before_close, after_close], (offsets, seen)) =
        (["a", "b"].map(|value| template.send(&topic, value)), mpsc::channel());
    let note = |offsets: mpsc::Sender<i64>| move |sent: SendResult| offsets.send(sent.offset).unwrap();
    template.flush().await;
    before_close.add_callback(note(offsets.clone()), drop).await;
    template.close().await.unwrap();
    assert_eq!(seen.try_recv(), Ok(0));
    after_close.add_callback(note(offsets), drop).await;
    assert_eq!(seen.recv(), Ok(1));
    assert!(matches!(template.send(&topic, "c").await, Err(SendError::Closed)));
}

#[tokio::test]
async fn dropping_the_future_and_the_template_cancels_nothing() {
    let (kafka, topic, template) = start(1).await;
    (0..100).for_each(|number| drop(template.send(&topic, Text(number))));
    drop(template);
    wait::equal_async("the records", 100, || kafka.end_offset(&topic, 0)).await;
}

#[tokio::test]
async fn flush_and_close_do_not_wait_out_a_linger() {
    let (kafka, topic, _) = start(1).await;
    let template = KafkaTemplate::new(&kafka.config().set("linger.ms", 110_000)).await.unwrap();
    drop(template.send(&topic, "flushed"));
    wait::within("the flush", template.flush()).await;
    assert_eq!(kafka.end_offset(&topic, 0), 1);
    drop(template.send(&topic, "closed"));
    template.close().await.unwrap();
    assert_eq!(kafka.end_offset(&topic, 0), 2);
}

#[tokio::test]
async fn a_record_that_is_too_large_says_whose_limit_it_met() {
    let kafka = Kafka::start();
    let topic = kafka.topic_with("small", 1, &[("max.message.bytes", "10000")]);
    let template = KafkaTemplate::new(&kafka.config()).await.unwrap();
    for (bytes, limit) in [(2_000_000, "`message.max.bytes`"), (20_000, "`max.message.bytes`")] {
        let error = template.send(&topic, vec![0; bytes]).await.unwrap_err();
        assert!(matches!(error, SendError::TooLarge { size, .. } if size == bytes), "{error}");
        assert!(error.to_string().contains(limit), "{error}");
    }
    assert_eq!(template.send(&topic, "fits").await.unwrap().offset, 0);
}

#[tokio::test]
async fn a_failure_is_logged_only_if_nobody_observes_it() {
    let (kafka, dropped, template) = start(1).await;
    let [kept, observed] = ["kept", "observed"].map(|stem| kafka.topic(stem, 1));
    let fail = |topic: &str| template.send_record(ProducerRecord::new(topic, "v").partition(9));
    drop(fail(&dropped));
    let never_awaited = fail(&kept);
    fail(&observed).add_callback(drop, drop).await;
    fail(&observed).await.unwrap_err();
    template.flush().await;
    drop(never_awaited);
    assert_eq!(
        [dropped, kept, observed].map(|topic| logs::containing(&["a send failed", &topic]).len()),
        [1, 1, 0]
    );
}

#[tokio::test]
async fn a_missing_topic_is_created_by_the_cluster_or_else_named() {
    let (kafka, _, template) = start(1).await;
    assert_eq!(template.send(unique("new"), "v").await.unwrap().offset, 0);

    let config =
        kafka.config().set("allow.auto.create.topics", false).set("topic.metadata.propagation.max.ms", 100);
    let (template, missing) = (KafkaTemplate::new(&config).await.unwrap(), unique("missing"));
    let error = template.send(&missing, "v").await.unwrap_err();
    assert!(matches!(&error, SendError::UnknownTopic { topic } if *topic == missing), "{error}");
    kafka.create_topic(&missing, 1, -1, &[]);
    wait::ok("a send to the topic, now that it exists", || template.send(&missing, "v").wait());
}

#[tokio::test]
async fn an_interceptor_changes_the_record_and_hears_the_result() {
    struct Stamp(mpsc::Sender<Option<i64>>);
    impl SendInterceptor for Stamp {
        fn on_send(&self, record: &mut ProducerRecord) -> Result<(), kafka_listen::BoxError> {
            record.headers.insert("stamp", "yes");
            Ok(())
        }
        fn on_result(&self, result: Result<&SendResult, &SendError>) {
            self.0.send(result.ok().map(|sent| sent.offset)).unwrap();
        }
    }
    let ((kafka, topic, template), (results, heard)) = (start(1).await, mpsc::channel());
    let template = template.with_interceptor(Stamp(results));
    template.send(&topic, "awaited").await.unwrap();
    template.send(&topic, "called back").add_callback(drop, drop).await;
    template.flush().await;
    template.send("", "refused").await.unwrap_err();
    assert_eq!(heard.try_iter().collect::<Vec<_>>(), [Some(0), Some(1), None]);
    assert_eq!(kafka.read(&topic)[1].header("stamp"), Some(&b"yes"[..]));
}

#[tokio::test]
async fn a_cluster_that_does_not_answer_fails_the_start_and_is_named() {
    // It accepts connections, and never says a word.
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = silent.local_addr().unwrap().to_string();
    let error = wait::within("the error", KafkaTemplate::new(&KafkaConfig::new(&address))).await.unwrap_err();
    assert!(matches!(error, Error::Unreachable { .. }) && error.to_string().contains(&address), "{error}");
}
