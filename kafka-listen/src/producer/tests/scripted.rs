//! The real pipeline on a scripted producer: every send resolves exactly once, in the order of the calls.

use std::pin::pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use pollster::block_on;

use crate::client::fake_producer::{FakeProducerState, FakeProducers};
use crate::client::producer::{ErrorClass, GroupMetadata, TxnCause};
use crate::config::KafkaConfig;
use crate::error::{Error, SendError, TransactionError};
use crate::policy::window::Position;
use crate::producer::future::PendingSend;
use crate::producer::pipeline::Pipeline;
use crate::producer::{KafkaTemplate, Queued};
use crate::record::TopicPartition;

const DEADLINE: Duration = Duration::from_secs(60);

struct Scene {
    template: KafkaTemplate,
    client: Arc<FakeProducers<PendingSend>>,
    /// Each callback holds a clone, and writes one line: the record's value, and `ok` or the error.
    results: mpsc::Sender<String>,
    resolved: mpsc::Receiver<String>,
}

impl Scene {
    /// The template has no producer until its first send.
    fn new(settings: &[(&str, &str)]) -> Self {
        let config = KafkaConfig::new("127.0.0.1:1").set("max_transactions", 1);
        let config = settings.iter().fold(config, |config, (name, value)| config.set(name, value));
        let (client, (results, resolved)) = (FakeProducers::new(), mpsc::channel());
        let opened = KafkaTemplate::open(Arc::new(Arc::clone(&client)), &config, Pipeline::check);
        Self { template: block_on(opened).unwrap(), client, results, resolved }
    }

    fn send(&self, value: &'static str) -> Queued {
        self.send_with(&self.template, "t", value)
    }

    fn send_with(&self, template: &KafkaTemplate, topic: &str, value: &'static str) -> Queued {
        let [succeeded, failed] = [self.results.clone(), self.results.clone()];
        template.send(topic, value).add_callback(
            move |_| succeeded.send(format!("{value}: ok")).unwrap(),
            move |error| failed.send(format!("{value}: {error}")).unwrap(),
        )
    }

    /// Waits until producer `number` has accepted exactly `values`, and then acts for its broker.
    #[track_caller]
    fn once_it_has(
        &self,
        number: usize,
        values: &[&str],
        act: impl FnOnce(&mut FakeProducerState<PendingSend>),
    ) {
        self.client.wait_until(&format!("producer {number} has {values:?}"), |script| {
            script.producers.get(number).is_some_and(|producer| producer.accepted.len() >= values.len())
        });
        self.client.with(|script| {
            assert_eq!(script.producers[number].accepted, values);
            act(&mut script.producers[number]);
        });
    }

    /// Checks the next results. Each is given as a value and a part of its line.
    #[track_caller]
    fn expect(&self, results: &[(&str, &str)]) {
        for (value, part) in results {
            let line = self.resolved.recv_timeout(DEADLINE).expect("a send resolves");
            let is_right = line.strip_prefix(&format!("{value}: ")).is_some_and(|rest| rest.contains(part));
            assert!(is_right, "expected {value} with {part:?}, but got {line:?}");
        }
    }

    /// Checks that no result is left over, that no callback is left waiting, and that every producer is dropped.
    #[track_caller]
    fn finish(self) {
        drop((self.template, self.results));
        assert_eq!(self.resolved.recv_timeout(DEADLINE), Err(mpsc::RecvTimeoutError::Disconnected));
        self.client.wait_until("all are dropped", |script| script.producers.iter().all(|it| it.is_dropped));
    }

    /// Runs a transaction of two sends and an offset, whose calls fail as `errors` says.
    fn transact(&self, errors: &[(&'static str, ErrorClass, TxnCause)]) -> Result<(), Error> {
        self.client.with(|script| script.txn_errors.extend(errors));
        let transaction = block_on(self.template.begin())?;
        for value in ["a", "b"] {
            self.send_with(&transaction.template(), "t", value);
        }
        let position = Position { offset: 1, epoch: 0 };
        let offset = (GroupMetadata::default(), TopicPartition::new("in", 0), position, String::new());
        block_on(block_on(transaction.with_offset(offset))?.commit())
    }

    fn txn_calls(&self) -> String {
        self.client.with(|script| std::mem::take(&mut script.txn_calls).join(", "))
    }
}

fn is_ready(future: impl Future) -> bool {
    pin!(future).poll(&mut Context::from_waker(Waker::noop())).is_ready()
}

#[test]
fn a_full_queue_holds_callers_back_and_then_refuses_sends() {
    let scene = Scene::new(&[("queue.buffering.max.messages", "2"), ("max_waiting_sends", "2")]);
    let mut room = ["a", "b", "c", "d"].map(|value| scene.send(value));
    assert_eq!(room.each_mut().map(is_ready), [true, true, false, false]);
    scene.send("refused");
    scene.expect(&[("refused", "queue is full")]);

    scene.once_it_has(0, &["a", "b", "c", "d"], |producer| producer.confirm(1));
    let [_, _, third, mut fourth] = room;
    third.wait();
    assert!(!is_ready(&mut fourth));
    scene.send("e");
    scene.once_it_has(0, &["a", "b", "c", "d", "e"], |producer| producer.confirm(4));
    scene.expect(&["a", "b", "c", "d", "e"].map(|value| (value, "ok")));
    scene.finish();
}

#[test]
fn a_failed_report_fails_only_its_own_send() {
    let scene = Scene::new(&[]);
    let (scoped, scope) = scene.template.scoped();
    scene.send("a");
    scene.send_with(&scoped, "t", "b");
    let awaited = scene.template.send("t", "c");
    scene.send("d");
    scene.once_it_has(0, &["a", "b", "c", "d"], |producer| {
        producer.confirm(1);
        producer.fail("corrupt");
        producer.confirm(2);
    });
    scene.expect(&[("a", "ok"), ("b", "corrupt"), ("d", "ok")]);
    assert_eq!(awaited.wait().unwrap().offset, 2);
    assert!(
        matches!(block_on(scope.confirmed()), Err(SendError::Failed { reason, .. }) if reason == "corrupt")
    );
    drop(scoped);
    scene.finish();
}

#[test]
fn a_callback_that_is_added_after_the_report_runs_once() {
    let scene = Scene::new(&[]);
    let (early, results) = (scene.template.send("t", "a"), scene.results.clone());
    scene.once_it_has(0, &["a"], |producer| producer.confirm(1));
    block_on(scene.template.flush());
    early.add_callback(move |_| results.send("a: ok".to_owned()).unwrap(), |error| panic!("{error}"));
    scene.expect(&[("a", "ok")]);
    scene.finish();
}

#[test]
fn a_flush_ends_the_linger_and_waits_only_for_earlier_sends() {
    let scene = Scene::new(&[("linger.ms", "1000")]);
    scene.send("a");
    let mut flush = Box::pin(scene.template.flush());
    scene.send("b");
    scene.client.wait_until("a flush", |script| script.producers.iter().any(|it| it.flushes > 0));
    assert!(!is_ready(&mut flush));
    scene.once_it_has(0, &["a", "b"], |producer| producer.confirm(1));
    block_on(flush);
    assert_eq!(scene.resolved.try_iter().collect::<Vec<_>>(), ["a: ok"]);
    scene.once_it_has(0, &["a", "b"], |producer| producer.confirm(1));
    scene.expect(&[("b", "ok")]);
    scene.finish();
}

#[test]
fn a_close_waits_for_sends_and_refuses_new_ones() {
    let scene = Scene::new(&[]);
    scene.send("a");
    let mut close = Box::pin(scene.template.close());
    assert!(!is_ready(&mut close));
    scene.send("late");
    scene.once_it_has(0, &["a"], |producer| producer.confirm(1));
    block_on(close).unwrap();
    scene.expect(&[("late", "closed"), ("a", "ok")]);
    scene.finish();
}

#[test]
fn a_close_that_runs_out_of_time_fails_and_counts_what_is_left() {
    let scene = Scene::new(&[]);
    drop(
        [("t", "a"), ("u", "b"), ("t", "c")]
            .map(|(topic, value)| scene.send_with(&scene.template, topic, value)),
    );
    let unsent = block_on(scene.template.close_by(Instant::now()));
    assert_eq!(
        unsent.iter().map(|it| (it.topic.as_str(), it.records)).collect::<Vec<_>>(),
        [("t", 2), ("u", 1)]
    );
    scene.expect(&[("a", "purged"), ("b", "purged"), ("c", "purged")]);
    scene.finish();
}

#[test]
fn sends_outlive_their_template() {
    let Scene { template, client, .. } = Scene::new(&[]);
    let send = template.send("t", "a");
    drop(template);
    client.wait_until("it is sent", |script| script.producers.iter().any(|it| it.accepted == ["a"]));
    client.with(|script| script.producers[0].confirm(1));
    assert!(send.wait().is_ok());
    client.wait_until("the producer is dropped", |script| script.producers[0].is_dropped);
}

#[test]
fn a_retriable_call_is_made_again_and_the_transaction_commits() {
    let (scene, retry) = (Scene::new(&[]), |call| (call, ErrorClass::Retriable, TxnCause::Other));
    scene.transact(&[retry("init"), retry("commit"), retry("commit")]).unwrap();
    assert_eq!(scene.txn_calls(), "0 init, 0 init, 0 begin, 0 offset, 0 commit, 0 commit, 0 commit");
    scene.expect(&[("a", "ok"), ("b", "ok")]);
    scene.finish();
}

#[test]
fn an_abortable_error_fails_the_sends_and_keeps_the_producer() {
    let scene = Scene::new(&[]);
    let error = scene.transact(&[("commit", ErrorClass::Abortable, TxnCause::Other)]).unwrap_err();
    assert!(matches!(error, Error::Transaction(TransactionError::Aborted(_))), "{error}");
    assert_eq!(scene.txn_calls(), "0 init, 0 begin, 0 offset, 0 commit, 0 abort");
    scene.transact(&[]).unwrap();
    assert_eq!(scene.txn_calls(), "0 begin, 0 offset, 0 commit");
    scene.expect(&[("a", "purged"), ("b", "purged"), ("a", "ok"), ("b", "ok")]);
    scene.finish();
}

#[test]
fn a_failed_send_aborts_its_transaction_and_retires_the_producer() {
    let scene = Scene::new(&[]);
    let transaction = block_on(scene.template.begin()).unwrap();
    drop(["a", "b"].map(|value| scene.send_with(&transaction.template(), "t", value)));
    scene.once_it_has(0, &["a", "b"], |producer| producer.fail("corrupt"));
    let error = block_on(transaction.commit()).unwrap_err();
    assert!(matches!(error, Error::Transaction(TransactionError::Aborted(_))), "{error}");
    scene.expect(&[("a", "corrupt"), ("b", "purged")]);
    scene.transact(&[]).unwrap();
    assert_eq!(scene.txn_calls(), "0 init, 0 begin, 0 commit, 0 abort, 1 init, 1 begin, 1 offset, 1 commit");
    scene.expect(&[("a", "ok"), ("b", "ok")]);
    scene.finish();
}

#[test]
fn a_fatal_error_fails_the_sends_and_is_in_doubt_only_once_the_commit_was_requested() {
    for (call, cause, verdict) in [
        ("commit", TxnCause::Other, "InDoubt"),
        ("commit", TxnCause::Fenced, "Aborted"),
        ("offset", TxnCause::Other, "Aborted"),
        ("offset", TxnCause::Refused, "Refused"),
    ] {
        let scene = Scene::new(&[]);
        let error = scene.transact(&[(call, ErrorClass::Fatal, cause)]).unwrap_err();
        let found = match &error {
            Error::Transaction(TransactionError::InDoubt(_)) => "InDoubt",
            Error::Transaction(TransactionError::Aborted(_)) => "Aborted",
            Error::Transaction(TransactionError::Refused(_)) => "Refused",
            _ => "another error",
        };
        assert_eq!(found, verdict, "{error}");
        assert!(scene.txn_calls().ends_with(&format!("0 {call}")), "no call follows a fatal error");
        scene.expect(&[("a", "purged"), ("b", "purged")]);
        scene.transact(&[]).unwrap();
        assert_eq!(scene.txn_calls(), "1 init, 1 begin, 1 offset, 1 commit");
        scene.expect(&[("a", "ok"), ("b", "ok")]);
        scene.finish();
    }
}

#[test]
fn an_unanswered_offset_has_its_producer_fenced_at_once() {
    let scene = Scene::new(&[]);
    let error = scene.transact(&[("offset", ErrorClass::Fatal, TxnCause::Unanswered)]).unwrap_err();
    assert!(matches!(error, Error::Transaction(TransactionError::Aborted(_))), "{error}");
    assert_eq!(scene.txn_calls(), "0 init, 0 begin, 0 offset, 1 init");
    let [first, second] =
        scene.client.with(|script| [0, 1].map(|at| script.producers[at].transactional_id.clone()));
    assert!(first.is_some() && first == second);
    scene.expect(&[("a", "purged"), ("b", "purged")]);
    scene.finish();
}

#[test]
fn a_dropped_transaction_aborts_and_refuses_later_sends() {
    let scene = Scene::new(&[]);
    let transaction = block_on(scene.template.begin()).unwrap();
    let template = transaction.template();
    scene.send_with(&template, "t", "a");
    drop(transaction);
    scene.expect(&[("a", "purged")]);
    scene.send_with(&template, "t", "late");
    scene.expect(&[("late", "has ended")]);
    assert_eq!(scene.txn_calls(), "0 init, 0 begin, 0 abort");
    drop(template);
    scene.finish();
}
