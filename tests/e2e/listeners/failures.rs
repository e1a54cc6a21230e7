use std::time::Instant;

use super::*;

fn reason(record: &Record) -> String {
    String::from_utf8_lossy(record.header("kafka_dlt-exception-message").unwrap()).into_owned()
}

#[tokio::test]
async fn a_failing_record_has_its_attempts_and_a_permanent_error_has_one() {
    let rig = Rig::new(1);
    rig.write(&["fail", "bad", "ok"]);
    let _app = rig.start(rig.listener().attempts(3).handler(scripted)).await;
    rig.commits(3).await;
    assert_eq!(rig.probe.calls(), ["fail", "fail", "fail", "bad", "ok"]);
    assert_eq!(rig.dead_values(), ["fail", "bad"]);
}

#[tokio::test]
async fn a_timeout_and_a_panic_are_failed_attempts() {
    let rig = Rig::new(1);
    rig.write(&["hold", "panic", "ok"]);
    let handler = |value: String, probe: State<Probe>| async move {
        scripted(value.clone(), probe).await.inspect(|()| assert!(value != "panic", "on purpose"))
    };
    let _app = rig.start(rig.listener().attempts(2).timeout(ms(20)).handler(handler)).await;
    rig.commits(3).await;
    assert_eq!(rig.probe.calls(), ["hold", "hold", "panic", "panic", "ok"]);
    let reasons: Vec<_> = rig.dead_letters().iter().map(reason).collect();
    assert!(reasons[0].contains("20ms") && reasons[1].contains("on purpose"), "{reasons:?}");
}

#[tokio::test]
async fn a_nack_brings_the_record_back_after_its_own_delay() {
    let rig = Rig::new(1);
    rig.write(&["0"]);
    let _app = rig.start(rig.listener().attempts(2).backoff(HOUR).handler(keep_ack)).await;
    let (first, nacked_at) = (rig.probe.ack_of("0").await, Instant::now());
    first.nack(ms(300));
    let second = rig.probe.ack_of("0").await;
    assert!(nacked_at.elapsed() >= ms(300));
    second.nack(HOUR);
    rig.commits(1).await;
    assert_eq!(rig.dead_values(), ["0"]);
}

#[tokio::test]
async fn a_send_that_fails_fails_the_attempt_though_nobody_awaited_it() {
    let rig = Rig::new(1);
    let output = rig.kafka.topic_with("output", 1, &[("max.message.bytes", "1000")]);
    rig.write(&["5000", "5"]);
    let target = output.clone();
    let handler = move |Text(size): Text<usize>, template: KafkaTemplate| {
        drop(template.send(&target, "x".repeat(size)));
        async {}
    };
    let _app = rig.start(rig.listener().attempts(2).handler(handler)).await;
    rig.commits(2).await;
    // The second record ran ahead of the first one's failure, and so came again.
    assert_eq!(rig.kafka.read(&output).iter().map(Record::text).collect::<Vec<_>>(), ["xxxxx"; 2]);
    assert_eq!(rig.dead_values(), ["5000"]);
}

#[tokio::test]
async fn skip_logs_the_record_and_writes_no_dead_letter() {
    let rig = Rig::new(1);
    rig.write(&["fail", "ok"]);
    let _app = rig.start(rig.listener().attempts(1).on_failure(OnFailure::Skip).handler(scripted)).await;
    rig.commits(2).await;
    assert_eq!(rig.dead_values(), [""; 0]);
    assert_eq!(logs::containing(&["ERROR", "skipped", &rig.topic, "offset=0", "fail is down"]).len(), 1);
}

#[tokio::test]
async fn stop_leaves_the_record_for_the_next_start() {
    let rig = Rig::new(1);
    rig.write(&["0", "fail", "2"]);
    let app = rig.start(rig.listener().attempts(2).on_failure(OnFailure::Stop).handler(scripted)).await;
    assert!(problem(&app, ProblemKind::Halted).await.contains("fail is down"));
    rig.commits(1).await;
    let report = app.handle().health();
    assert_eq!((report.ready, report.live, report.listeners[0].state), (false, true, ListenerState::Failed));

    rig.probe.release();
    app.handle().start(ID).await.unwrap();
    rig.commits(3).await;
    assert_eq!(rig.probe.calls(), ["0", "fail", "fail", "fail", "2"]);
    assert!(app.handle().health().ready);
    app.run_until(tokio::task::yield_now()).await.unwrap();
}

#[tokio::test]
async fn the_app_ends_when_its_last_listener_has_stopped_on_a_failure() {
    let rig = Rig::new(1);
    rig.write(&["bad"]);
    let app = rig.start(rig.listener().on_failure(OnFailure::Stop).handler(scripted)).await;
    let error =
        wait::within("the app to end", app.run_until(std::future::pending::<()>())).await.unwrap_err();
    assert!(
        matches!(&error, Error::ListenerFailed { listener, reason } if listener == ID && reason.contains("bad is wrong"))
    );
}

#[tokio::test]
async fn a_record_that_is_retried_for_ever_shows_as_stuck() {
    let rig = Rig::new(1);
    rig.write(&["0", "fail", "2"]);
    let listener = rig.listener().attempts(2).max_backoff(ms(5)).on_failure(OnFailure::RetryForever);
    let app = rig
        .start_with(rig.kafka.config().set("listener.stuck_after", "200ms"), listener.handler(scripted))
        .await;
    let partition = rig
        .partition_where(&app, |partition| partition.stuck.as_ref().is_some_and(|it| it.attempts > 5))
        .await;
    let stuck = partition.stuck.unwrap();
    assert_eq!(
        (stuck.offset, stuck.last_error.as_deref(), partition.lag),
        (1, Some("fail is down"), Some(2))
    );
    assert!(stuck.age >= ms(200));
    assert!(!logs::containing(&["stuck", &rig.topic, "partition=0", "offset=1", "fail is down"]).is_empty());

    rig.probe.release();
    rig.partition_where(&app, |partition| partition.stuck.is_none() && partition.lag == Some(0)).await;
    assert_eq!(rig.dead_values(), [""; 0]);
}

#[tokio::test]
async fn an_outage_does_not_empty_the_topic_into_the_dead_letters() {
    let rig = Rig::new(1);
    rig.write(&["fail"; 30]);
    let app = rig.start(rig.listener().attempts(1).max_backoff(HOUR).handler(scripted)).await;
    problem(&app, ProblemKind::Outage).await;
    rig.probe.sees_at_least(15, "fail").await;
    assert!(!app.handle().health().ready);
    assert_eq!(rig.dead_values().len(), 10);

    rig.probe.release();
    rig.commits(30).await;
    heals(&app).await;
    assert_eq!(rig.dead_values().len(), 10);
}

#[tokio::test]
async fn a_record_stays_unsettled_until_its_recoverer_succeeds() {
    let rig = Rig::new(1);
    rig.write(&["bad", "ok"]);
    let probe = rig.probe.clone();
    let recoverer = move |record: ConsumerRecord, failure: Failure| {
        scripted(format!("fail to recover {} ({failure})", record.offset()), State(probe.clone()))
    };
    let app = rig.start(rig.listener().max_backoff(ms(5)).handler(scripted).recoverer(recoverer)).await;
    rig.probe.sees_at_least(3, "fail to recover 0 (bad is wrong)").await;
    assert!(problem(&app, ProblemKind::Recovery).await.contains("recoverer"));
    assert_eq!((rig.committed().unwrap_or(0), rig.probe.count("ok")), (0, 0));

    rig.probe.release();
    rig.commits(2).await;
    heals(&app).await;
    assert_eq!((rig.probe.count("bad"), rig.dead_values().len()), (1, 0));
}

#[tokio::test]
async fn a_replay_is_handled_only_by_the_group_that_it_names_and_only_on_its_topic() {
    let rig = Rig::new(1);
    let replay = |value, topic: &str, group: &str| {
        support::Record::new(value).with_header("kafka_listen-replay-for", format!("{topic}/{group}"))
    };
    let records = [
        replay("theirs", &rig.topic, "others"),
        replay("ours", &rig.topic, &rig.group),
        replay("forwarded", "upstream", "others"),
        replay("theirs", &rig.topic, "others"),
    ];
    rig.kafka.write(&rig.topic, 0, records);
    let _app = rig.start(rig.listener().handler(scripted)).await;
    rig.commits(4).await;
    assert_eq!(rig.probe.calls(), ["ours", "forwarded"]);
}
