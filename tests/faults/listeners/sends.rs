//! Listeners that go on to their next records while sends and dead letters are unconfirmed.

use kafka_listen::{Attempt, Call, CommitError, ListenerBuilder};
use support::{Record, unique};

use super::*;

/// A rig whose output and dead-letter topics alone have followers, so that their sends can be held unconfirmed.
struct Relay {
    rig: Rig,
    output: String,
}

impl Relay {
    fn new() -> Self {
        let rig = rig_on(
            2,
            &[
                ("default.replication.factor", "1"),
                ("offsets.topic.replication.factor", "1"),
                ("transaction.state.log.replication.factor", "1"),
                ("transaction.state.log.min.isr", "1"),
            ],
        );
        let output = unique("output");
        rig.kafka.create_topic(&output, 1, 2, &[("max.message.bytes", "10000")]);
        rig.kafka.create_topic(&format!("{}-dlt", rig.topic), 1, 2, &[]);
        Self { rig, output }
    }

    fn hold_sends(&self) {
        (0..2).for_each(|id| self.rig.kafka.cluster().slow_follower(id, Duration::MAX).unwrap());
    }

    fn confirm_sends(&self) {
        (0..2).for_each(|id| self.rig.kafka.cluster().heal(id).unwrap());
    }

    /// Holds the send of a record `0`. Later sends to the partition wait behind it, so none can fail yet.
    async fn hold_behind_first(&self) {
        self.hold_sends();
        self.rig.write_keyed(&[("a", "0")]);
        self.leader_has(&self.output, 1).await;
    }

    async fn leader_has(&self, topic: &str, records: i64) {
        let end = || self.rig.kafka.cluster().partition(topic, 0).unwrap().end_offset;
        wait::equal_async("the end of the leader's log", records, end).await;
    }

    fn outputs(&self) -> Vec<String> {
        self.rig.kafka.read(&self.output).iter().map(|record| record.text().to_owned()).collect()
    }

    fn relay(&self, builder: ListenerBuilder) -> Listener {
        builder.send_to(&self.output).handler(async |value: String, attempt: Attempt, probe: State<Probe>| {
            output_of(value, attempt, &probe.0)
        })
    }

    /// Each way of sending from a handler.
    fn listener(&self, form: Form, builder: ListenerBuilder) -> Listener {
        let output = self.output.clone();
        match form {
            Form::SendTo => self.relay(builder),
            Form::Plain => builder.blocking_handler(
                move |value: String,
                      attempt: Attempt,
                      State(probe): State<Probe>,
                      template: KafkaTemplate| {
                    if let Some(value) = output_of(value, attempt, &probe) {
                        template.send(&output, value);
                    }
                },
            ),
            Form::Batch => builder.batch_max(1).send_to(output).handler(
                async |batch: Batch<String>, attempt: Attempt, State(probe): State<Probe>| {
                    batch.into_values().map(|value| output_of(value, attempt, &probe)).collect::<Vec<_>>()
                },
            ),
            Form::Manual => builder.send_to(output).handler(
                async |value: String, attempt: Attempt, State(probe): State<Probe>, ack: Acknowledgment| {
                    ack.acknowledge();
                    output_of(value, attempt, &probe)
                },
            ),
            Form::LateAck => builder.send_to(output).handler(
                async |value: String, attempt: Attempt, State(probe): State<Probe>, ack: Acknowledgment| {
                    tokio::spawn(async { ack.acknowledge() });
                    output_of(value, attempt, &probe)
                },
            ),
        }
    }

    async fn has_unsettled(&self, app: &RunningApp, position: i64, unsettled: usize) {
        self.rig.partition_where(app, |it| (it.position, it.unsettled) == (position, unsettled)).await;
    }
}

#[derive(Debug, Clone, Copy)]
enum Form {
    SendTo,
    Plain,
    Batch,
    Manual,
    LateAck,
}

const FORMS: [Form; 5] = [Form::SendTo, Form::Plain, Form::Batch, Form::Manual, Form::LateAck];

/// Notes the call, with `#` and the attempt if it is a retry. The broker refuses the output of `huge…` always, and that
/// of `once…` at the first attempt. `quiet…` has none.
fn output_of(value: String, Attempt(attempt): Attempt, probe: &Probe) -> Option<String> {
    probe.note(if attempt == 1 { value.clone() } else { format!("{value}#{attempt}") });
    let is_refused = value.starts_with("huge") || (value.starts_with("once") && attempt == 1);
    (!value.starts_with("quiet")).then(|| if is_refused { "x".repeat(20_000) } else { value })
}

#[tokio::test]
async fn later_records_are_handled_but_not_settled_while_a_send_is_unconfirmed() {
    for form in FORMS {
        for ordering in [Ordering::Partition, Ordering::Key, Ordering::None] {
            let (relay, last) = (Relay::new(), if ordering == Ordering::None { "2" } else { "quiet" });
            let rig = &relay.rig;
            relay.hold_sends();
            rig.write_keyed(&[("a", "0"), ("a", "1"), ("a", last)]);
            let app = rig.start(relay.listener(form, rig.listener().ordering(ordering).concurrency(1))).await;
            rig.probe.sees(&["0", "1", last]).await;
            relay.has_unsettled(&app, 0, 3).await;
            assert!(rig.committed() <= Some(0), "{form:?} under {ordering:?}");

            relay.confirm_sends();
            rig.commits(3).await;
            assert_eq!(relay.outputs()[..2], ["0", "1"], "{form:?} under {ordering:?}");
            assert_eq!(rig.probe.calls().len(), 3, "{form:?} under {ordering:?}");
        }
    }
}

#[tokio::test]
async fn a_failed_send_brings_its_record_and_the_later_ones_again_in_order() {
    for form in FORMS {
        for ordering in [Ordering::Partition, Ordering::Key] {
            let relay = Relay::new();
            let rig = &relay.rig;
            let app = rig.start(relay.listener(form, rig.listener().ordering(ordering))).await;
            relay.hold_behind_first().await;
            rig.write_keyed(&[("a", "once"), ("a", "2"), ("a", "quiet"), ("a", "4")]);
            rig.probe.sees(&["0", "once", "2", "quiet", "4"]).await;

            relay.confirm_sends();
            rig.commits(5).await;
            let calls = ["0", "once", "2", "quiet", "4", "once#2", "2", "quiet", "4"];
            assert_eq!(rig.probe.calls(), calls, "{form:?} under {ordering:?}");
            let outputs = relay.outputs();
            assert_eq!(outputs[outputs.len() - 3..], ["once", "2", "4"], "{form:?} under {ordering:?}");
            app.shutdown().await.unwrap();
        }
    }
}

#[tokio::test]
async fn only_the_record_whose_send_fails_uses_up_its_attempts_and_its_retries_do_not_repeat_the_others() {
    let relay = Relay::new();
    let rig = &relay.rig;
    let _app = rig.start(relay.relay(rig.listener().attempts(3).ordering(Ordering::Key))).await;
    relay.hold_behind_first().await;
    rig.write_keyed(&[("a", "huge"), ("a", "2")]);
    rig.probe.sees(&["0", "huge", "2"]).await;

    relay.confirm_sends();
    rig.commits(3).await;
    assert_eq!(rig.probe.calls(), ["0", "huge", "2", "huge#2", "huge#3", "2"]);
    assert_eq!((rig.dead_values(), relay.outputs().pop()), (vec!["huge".to_owned()], Some("2".to_owned())));
}

#[tokio::test]
async fn another_key_is_settled_and_does_not_come_again() {
    let relay = Relay::new();
    let rig = &relay.rig;
    let app = rig.start(relay.relay(rig.listener().ordering(Ordering::Key).concurrency(1))).await;
    relay.hold_behind_first().await;
    rig.write_keyed(&[("a", "once"), ("a", "quiet a"), ("b", "quiet b")]);
    rig.probe.sees(&["0", "once", "quiet a", "quiet b"]).await;
    relay.has_unsettled(&app, 0, 3).await;

    relay.confirm_sends();
    rig.commits(4).await;
    assert_eq!(rig.probe.calls()[4..], ["once#2", "quiet a"]);
}

#[tokio::test]
async fn a_commit_names_no_record_behind_an_unconfirmed_send_as_done() {
    let relay = Relay::new();
    let rig = &relay.rig;
    let listener = || relay.relay(rig.listener().ordering(Ordering::Key).concurrency(1));
    let app = rig.start_with(rig.kafka.config().set("drain_timeout", "100ms"), listener()).await;
    relay.hold_behind_first().await;
    rig.write_keyed(&[("a", "quiet a"), ("b", "quiet b")]);
    rig.probe.sees(&["0", "quiet a", "quiet b"]).await;
    assert!(matches!(app.shutdown().await, Err(Error::Unfinished(_))));

    relay.confirm_sends();
    let _app = rig.start(listener()).await;
    rig.commits(3).await;
    assert_eq!(rig.probe.calls()[3..], ["0", "quiet a"]);
}

#[tokio::test]
async fn a_shutdown_and_a_revocation_wait_for_the_sends_and_repeat_nothing() {
    for is_shutdown in [true, false] {
        let relay = Relay::new();
        let rig = &relay.rig;
        let listener = || {
            let (builder, probe) = (rig.listener(), rig.probe.clone());
            relay.relay(builder.property("partition.assignment.strategy", "range")).on_revoked(move |_| {
                probe.note("revoked");
                async {}
            })
        };
        let first = rig.start(listener()).await;
        relay.hold_sends();
        rig.write(&["0", "1", "2"]);
        rig.probe.sees(&["0", "1", "2"]).await;

        let take_over = async {
            let kept = if is_shutdown { first.shutdown().await.map(|()| None).unwrap() } else { Some(first) };
            (kept, rig.start(listener()).await)
        };
        let confirm = async {
            rig.probe.sees_at_least(1, "revoked").await;
            relay.confirm_sends();
        };
        let (_apps, ()) = tokio::join!(take_over, confirm);
        rig.write(&["3"]);
        rig.commits(4).await;
        assert_eq!(relay.outputs(), ["0", "1", "2", "3"]);
    }
}

#[tokio::test]
async fn a_listener_waits_for_room_in_a_small_queue_and_no_send_is_refused() {
    let relay = Relay::new();
    let rig = &relay.rig;
    let values: Vec<String> = (0..200).map(|number| number.to_string()).collect();
    rig.kafka.write(&rig.topic, 0, values.iter().map(Record::new));
    relay.hold_sends();
    let config = rig.kafka.config().set("queue.buffering.max.messages", 10).set("max_waiting_sends", 0);
    let app = rig.start_with(config.set("listener.stuck_after", "200ms"), relay.relay(rig.listener())).await;
    let stuck = rig.partition_where(&app, |it| it.stuck.is_some() && rig.probe.calls().len() > 10).await;
    assert_eq!(stuck.stuck.unwrap().last_error.unwrap(), "no broker has confirmed its sends yet");
    assert_eq!(rig.probe.calls().len(), 11);

    relay.confirm_sends();
    rig.commits(200).await;
    assert_eq!((rig.probe.calls(), relay.outputs()), (values.clone(), values));
}

#[tokio::test]
async fn the_work_that_failed_sends_repeat_grows_no_faster_than_the_records() {
    const RECORDS: usize = 3_000;
    let relay = Relay::new();
    let rig = &relay.rig;
    let value = |number| if number % 30 == 0 { format!("once {number}") } else { format!("quiet {number}") };
    rig.kafka.write(&rig.topic, 0, (0..RECORDS).map(value).map(Record::new));
    rig.kafka.cluster().latency(0, Duration::from_millis(5)).unwrap();
    rig.kafka.cluster().latency(1, Duration::from_millis(5)).unwrap();
    let _app = rig.start(relay.relay(rig.listener())).await;
    rig.commits(RECORDS as i64).await;
    // The first failure can repeat them all, and each later one as many as have succeeded since the last.
    assert!(rig.probe.calls().len() <= 3 * RECORDS + 200, "{}", rig.probe.calls().len());
}

#[tokio::test]
async fn an_acknowledgment_behind_a_failed_send_is_void_and_its_commit_says_so() {
    let relay = Relay::new();
    let rig = &relay.rig;
    let listener = rig.listener().send_to(&relay.output).handler(
        async |value: String, attempt: Attempt, probe: State<Probe>, ack: Acknowledgment| {
            let output = output_of(value.clone(), attempt, &Probe::default());
            keep_ack(value, probe, ack).await;
            output
        },
    );
    let app = rig.start(listener).await;
    relay.hold_behind_first().await;
    rig.write(&["once", "quiet 2", "quiet 3"]);
    rig.probe.ack_of("0").await.acknowledge();
    let (failed, dropped) = (rig.probe.ack_of("once").await, rig.probe.ack_of("quiet 3").await);
    let commit = rig.probe.ack_of("quiet 2").await.commit();

    relay.confirm_sends();
    assert!(matches!(commit.await, Err(CommitError::SendFailed(_))));
    rig.probe.sees_at_least(2, "quiet 3").await;
    failed.acknowledge();
    drop(dropped);
    relay.has_unsettled(&app, 1, 3).await;
    for value in ["once", "quiet 2", "quiet 3"] {
        rig.probe.ack_of(value).await.acknowledge();
    }
    rig.commits(4).await;
    assert_eq!(rig.probe.calls()[4..], ["once", "quiet 2", "quiet 3"]);
}

#[tokio::test]
async fn work_after_a_handler_waits_for_earlier_sends_and_their_failure_costs_it_no_attempt() {
    let relay = Relay::new();
    let rig = &relay.rig;
    let listener = rig.listener().attempts(2).send_to(&relay.output).handler(
        async |value: String, attempt: Attempt, State(probe): State<Probe>, call: Call| {
            let output = output_of(value, attempt, &probe);
            if output.is_none() {
                call.after_handler(async move |result| {
                    probe.note(if result.is_ok() { "commit" } else { "rollback" });
                    Ok(())
                });
            }
            output
        },
    );
    let _app = rig.start(listener).await;
    relay.hold_behind_first().await;
    rig.write(&["once", "quiet"]);
    rig.probe.sees(&["0", "once", "quiet"]).await;

    relay.confirm_sends();
    rig.commits(3).await;
    assert_eq!(rig.probe.calls()[3..], ["rollback", "once#2", "quiet", "commit"]);
}

#[tokio::test]
async fn a_timeout_that_passes_while_work_waits_for_earlier_sends_costs_no_attempt() {
    let relay = Relay::new();
    let rig = &relay.rig;
    let (waiting, mut is_dropped) = tokio::sync::mpsc::channel::<()>(1);
    let waiting = std::sync::Arc::new(parking_lot::Mutex::new(Some(waiting)));
    let listener =
        rig.listener().attempts(1).timeout(Duration::from_millis(200)).send_to(&relay.output).handler(
            async move |value: String, attempt: Attempt, State(probe): State<Probe>, call: Call| {
                let output = output_of(value, attempt, &probe);
                if let Some(waiting) = waiting.lock().take_if(|_| output.is_none()) {
                    call.after_handler(async move |_| {
                        drop(waiting);
                        Ok(())
                    });
                }
                output
            },
        );
    let _app = rig.start(listener).await;
    relay.hold_behind_first().await;
    rig.write(&["quiet"]);
    wait::within("the timeout to drop the work", is_dropped.recv()).await;

    relay.confirm_sends();
    rig.commits(2).await;
    assert_eq!(
        (rig.probe.calls(), rig.dead_values()),
        (["0", "quiet", "quiet"].map(String::from).into(), vec![])
    );
}

#[tokio::test]
async fn skipping_a_record_whose_send_is_stuck_settles_those_behind_it() {
    let relay = Relay::new();
    let rig = &relay.rig;
    let app = rig.start(relay.relay(rig.listener())).await;
    relay.hold_behind_first().await;
    rig.write(&["quiet"]);
    rig.probe.sees(&["0", "quiet"]).await;
    app.handle().skip(ID, &rig.topic, 0, 0).await.unwrap();
    rig.commits(2).await;
    relay.confirm_sends();
}

/// Dead-letters `bad 0`, which shows that the topic takes such letters, and then holds the copy of `bad 1`.
async fn hold_dead_letters(relay: &Relay, listener: Listener) -> RunningApp {
    let (rig, app) = (&relay.rig, relay.rig.start(listener).await);
    rig.write(&["bad 0"]);
    rig.commits(1).await;
    relay.hold_sends();
    rig.write(&["bad 1"]);
    relay.leader_has(&format!("{}-dlt", rig.topic), 2).await;
    rig.write(&["bad 2", "ok", "bad 3"]);
    rig.probe.sees_at_least(1, "bad 3").await;
    relay.has_unsettled(&app, 1, 4).await;
    app
}

#[tokio::test]
async fn dead_letters_do_not_wait_for_each_other_and_hold_the_commit_back() {
    let batch = async |batch: Batch<String>, probe: State<Probe>| {
        for (index, value) in batch.into_values().enumerate() {
            scripted(value, State(probe.0.clone())).await.failed_at(index)?;
        }
        anyhow::Ok(())
    };
    for takes_batches in [false, true] {
        let relay = Relay::new();
        let (rig, builder) = (&relay.rig, relay.rig.listener());
        let listener = if takes_batches { builder.handler(batch) } else { builder.handler(scripted) };
        let _app = hold_dead_letters(&relay, listener).await;
        assert_eq!(rig.committed(), Some(1));

        relay.confirm_sends();
        rig.commits(5).await;
        assert_eq!(rig.dead_values(), ["bad 0", "bad 1", "bad 2", "bad 3"]);
        assert_eq!(rig.probe.calls(), ["bad 0", "bad 1", "bad 2", "ok", "bad 3"]);
    }
}

#[tokio::test]
async fn a_dead_letter_that_fails_behind_the_listener_is_sent_again_in_order() {
    let relay = Relay::new();
    let rig = &relay.rig;
    let app = hold_dead_letters(&relay, rig.listener().handler(scripted)).await;
    rig.kafka.cluster().fail_next("Produce", 1, "TOPIC_AUTHORIZATION_FAILED").unwrap();

    relay.confirm_sends();
    rig.commits(5).await;
    let letters = rig.dead_values();
    assert_eq!(letters[..2], ["bad 0", "bad 1"]);
    assert_eq!(letters[letters.len() - 2..], ["bad 2", "bad 3"]);
    assert_eq!((rig.probe.count("bad 2"), rig.probe.count("ok")), (1, 2));
    heals(&app).await;
}

#[tokio::test]
async fn copies_to_a_retry_topic_do_not_wait_for_each_other() {
    let relay = Relay::new();
    let rig = &relay.rig;
    let retries = format!("{}-{}-retry-3600000", rig.topic, rig.group);
    rig.kafka.create_topic(&retries, 1, 2, &[]);
    let builder = rig.listener().attempts(1).retry_topics([Duration::from_secs(3600)]);
    let app = rig.start(builder.handler(scripted)).await;
    rig.write(&["fail 0"]);
    rig.commits(1).await;
    relay.hold_sends();
    rig.write(&["fail 1", "fail 2", "fail 3"]);
    rig.probe.sees_at_least(1, "fail 3").await;
    relay.has_unsettled(&app, 1, 3).await;

    relay.confirm_sends();
    rig.commits(4).await;
    let copies = rig.kafka.read(&retries);
    assert_eq!(copies.iter().map(Record::text).collect::<Vec<_>>(), ["fail 0", "fail 1", "fail 2", "fail 3"]);
}

#[tokio::test]
async fn a_transactional_listener_does_not_overflow_a_small_queue() {
    let relay = Relay::new();
    let rig = &relay.rig;
    let values: Vec<String> = (0..50).map(|number| number.to_string()).collect();
    rig.kafka.write(&rig.topic, 0, values.iter().map(Record::new));
    let config = rig.kafka.config().set("queue.buffering.max.messages", 10).set("max_waiting_sends", 0);
    let _app = rig.start_with(config, relay.relay(rig.listener().transactional(true))).await;
    rig.commits(50).await;
    assert_eq!(
        (rig.probe.calls(), read_committed(&rig.kafka, &relay.output).await),
        (values.clone(), values)
    );
}

#[tokio::test]
async fn a_transactional_listener_does_not_wait_for_each_send() {
    let relay = Relay::new();
    let rig = &relay.rig;
    let _app = rig.start(relay.relay(rig.listener().transactional(true))).await;
    // A partition's first record is dispatched alone, and so may get a transaction to itself.
    rig.write(&["0"]);
    rig.commits(1).await;
    relay.hold_sends();
    rig.write(&["1", "2", "3"]);
    rig.probe.sees(&["0", "1", "2", "3"]).await;
    assert_eq!(rig.committed(), Some(1));

    relay.confirm_sends();
    rig.commits(4).await;
    assert_eq!(read_committed(&rig.kafka, &relay.output).await, ["0", "1", "2", "3"]);
}
