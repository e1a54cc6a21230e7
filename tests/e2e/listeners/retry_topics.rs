use std::time::Instant;

use super::*;

fn retry_topic(rig: &Rig, delay: Duration) -> String {
    format!("{}-{}-retry-{}", rig.topic, rig.group, delay.as_millis())
}

#[tokio::test]
async fn a_record_goes_through_each_retry_topic_when_due_then_to_the_dead_letters() {
    let (rig, delays) = (Rig::new(1), [ms(200), ms(400)]);
    let handler = |value: String, Attempt(attempt): Attempt, State(probe): State<Probe>| {
        scripted(format!("{value} {attempt}"), State(probe))
    };
    let _app = rig.start(rig.listener().attempts(2).retry_topics(delays).handler(handler)).await;
    let started = Instant::now();
    rig.write_keyed(&[("key", "fail"), ("key", "next")]);
    wait::equal_async("the dead letters", ["fail"], || rig.dead_values()).await;
    assert!(started.elapsed() >= ms(600));
    let mut calls = rig.probe.calls();
    calls.sort();
    assert_eq!(calls, ["fail 1", "fail 2", "fail 3", "fail 4", "next 1"]);

    for (delay, attempt) in delays.into_iter().zip([3_i32, 4]) {
        let [copy] = &rig.kafka.read(&retry_topic(&rig, delay))[..] else {
            panic!("one copy on each retry topic")
        };
        assert_eq!(
            (copy.key_text(), copy.header("retry_topic-attempts")),
            ("key", Some(&attempt.to_be_bytes()[..]))
        );
        wait::equal_async("the retry topic's lag", 0, || {
            rig.kafka.lag(&rig.group, &retry_topic(&rig, delay))
        })
        .await;
    }
    assert_eq!(rig.dead_letters()[0].header("kafka_dlt-original-topic"), Some(rig.topic.as_bytes()));
}

#[tokio::test]
async fn a_record_that_is_not_due_holds_nothing_back_and_survives_a_restart() {
    let rig = Rig::new(1);
    rig.write(&["fail", "next"]);
    let config = || rig.kafka.config().set("listener.stuck_after", "1ms");
    let listener = || rig.listener().attempts(1).retry_topics([HOUR]).handler(scripted);
    for _ in 0..2 {
        let app = rig.start_with(config(), listener()).await;
        rig.commits(2).await;
        let waiting = || {
            health(&app)
                .partition(&retry_topic(&rig, HOUR), 0)
                .map(|it| (it.unsettled, it.stuck.is_some(), it.window_full))
        };
        wait::equal_async("the retry topic's health", Some((1, false, false)), waiting).await;
        app.shutdown().await.unwrap();
    }
    assert_eq!(rig.probe.calls(), ["fail", "next"]);
    assert_eq!(rig.kafka.lag(&rig.group, &retry_topic(&rig, HOUR)), 1);
}

#[tokio::test]
async fn a_group_never_handles_the_retries_of_another() {
    let rig = Rig::new(1);
    let other = Probe::default();
    let everything = Listener::builder(ID).pattern(format!("{}.*", rig.topic)).group(unique("other"));
    let everything = everything
        .handler(|Topic(topic): Topic, State(probe): State<Probe>| async move { probe.note(&*topic) });
    rig.write(&["fail"]);
    let _app = rig.start(rig.listener().attempts(1).retry_topics([ms(1)]).handler(scripted)).await;
    wait::equal_async("the dead letters", ["fail"], || rig.dead_values()).await;

    let app =
        KafkaApp::new(rig.kafka.config()).state(other.clone()).listener(everything).start().await.unwrap();
    other.sees(&[&rig.topic]).await;
    assert_eq!(health(&app).partitions.len(), 1);
}

#[tokio::test]
async fn a_permanent_error_passes_the_retry_topics_by() {
    let rig = Rig::new(1);
    rig.write(&["bad"]);
    let _app = rig.start(rig.listener().retry_topics([HOUR]).handler(scripted)).await;
    rig.commits(1).await;
    assert_eq!((rig.dead_values().len(), rig.kafka.read(&retry_topic(&rig, HOUR)).len()), (1, 0));
}

#[tokio::test]
async fn retry_topics_combine_with_fixed_partitions_key_order_and_manual_acks() {
    let rig = Rig::new(3);
    rig.kafka.write(&rig.topic, 2, [Record::new("0").with_key("key")]);
    let listener = rig.listener().partitions([2]).ordering(Ordering::Key).attempts(1).retry_topics([ms(1)]);
    let _app = rig.start(listener.handler(keep_ack)).await;
    drop(rig.probe.ack_of("0").await);
    rig.probe.ack_of("0").await.commit().await.unwrap();
    assert_eq!(rig.kafka.committed(&rig.group, &retry_topic(&rig, ms(1)), 2), Some(1));
}
