use std::io;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use anyhow::Context as _;
use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;

use super::*;
use crate::ack::Acknowledgment;
use crate::codec::{DecodeError, Json, Text};
use crate::listener::Listener;
use crate::producer::KafkaTemplate;
use crate::record::ConsumerRecord;

/// Records with these values, each with the key `k` and the header `h: 7`.
fn call(values: &[&str]) -> Call {
    let records =
        values.iter().zip(10..).map(|(value, offset)| ConsumerRecord::new("topic", 0, offset, value));
    Call::new(records.map(|record| record.with_key("k").with_header("h", "7")))
}

fn argument<A: FromCall>(values: &[&str]) -> Result<A, Failure> {
    pollster::block_on(call(values).argument())
}

fn erased<H: Handler<A, Output = ()>, A: 'static>(handler: H) -> ErasedHandler {
    ErasedHandler::new(H::needs(), move |call| handler.clone().handle(call))
}

fn poll(slot: &mut dyn Slot) -> Poll<Result<(), Failure>> {
    slot.poll(&mut Context::from_waker(Waker::noop()))
}

fn disk_full() -> Result<(), io::Error> {
    Err(io::Error::other("disk full"))
}

#[test]
fn bytes_are_not_copied() {
    let call = call(&["value"]);
    let bytes: Bytes = pollster::block_on(call.argument()).unwrap();
    assert_eq!(bytes.as_ptr(), call.record().value().unwrap().as_ptr());
}

#[test]
fn an_undecodable_part_is_a_permanent_failure_that_names_the_part() {
    let value = argument::<Json<u8>>(&["x"]).unwrap_err();
    assert_eq!(value.to_string(), "cannot decode the value: expected value at line 1 column 1");
    assert!(value.is_permanent() && !value.handler_ran() && !value.is_key_failure());
    assert!(argument::<Key<Text<u8>>>(&["x"]).unwrap_err().is_key_failure());
    assert!(argument::<Result<Key<Text<u8>>, DecodeError>>(&["x"]).unwrap().is_err());

    let call = call(&["x"]);
    assert_eq!(pollster::block_on(call.header::<Text<u8>>("h")).unwrap(), Text(7));
    let absent = pollster::block_on(call.header::<String>("other")).unwrap_err();
    assert!(absent.to_string().starts_with("cannot decode the header `other`: it is absent"), "{absent}");
}

#[test]
fn an_undecodable_record_of_a_batch_is_named_and_nothing_counts_as_handled() {
    let failure = argument::<Batch<Text<u8>>>(&["1", "2", "three", "4"]).unwrap_err();
    assert_eq!((failure.index(), failure.handler_ran(), failure.is_permanent()), (Some(2), false, true));
    let batch = argument::<Batch<Text<u8>>>(&["1", "2"]).unwrap();
    assert_eq!(
        batch.iter().map(|record| (record.offset(), record.value().0)).collect::<Vec<_>>(),
        [(10, 1), (11, 2)]
    );
}

#[test]
fn marks_survive_anyhow_context_and_each_other() {
    let through_anyhow = || -> anyhow::Result<()> { Ok(disk_full().permanent()?) };
    let failure = Failure::new(through_anyhow().unwrap_err());
    assert_eq!((failure.is_permanent(), failure.to_string().as_str()), (true, "disk full"));
    assert_eq!(failure.find::<io::Error>().map(io::Error::kind), Some(io::ErrorKind::Other));
    assert_eq!(failure.type_name(), std::any::type_name::<io::Error>());

    let nested = through_anyhow().context("saving").failed_at(3).context("batch").unwrap_err();
    let failure = Failure::new(nested);
    assert_eq!((failure.is_permanent(), failure.index()), (true, Some(3)));
    assert_eq!(failure.messages(), ["batch", "saving", "disk full"]);

    let failure = Failure::new(disk_full().failed_at(1).permanent().unwrap_err());
    assert_eq!((failure.is_permanent(), failure.index()), (true, Some(1)));

    let rewrapped = Failure::new(anyhow::Error::from(failure).context("outer"));
    assert_eq!((rewrapped.is_permanent(), rewrapped.index()), (true, Some(1)));
    assert_eq!(rewrapped.to_string(), "outer: disk full");
}

#[test]
fn an_unmarked_error_is_retried_and_keeps_its_causes() {
    let failure = Failure::new(disk_full().context("saving").unwrap_err());
    assert_eq!((failure.is_permanent(), failure.index(), failure.kind()), (false, None, FailureKind::Error));
    assert_eq!(failure.to_string(), "saving: disk full");
    assert_eq!(Failure::panicked(Box::new(format!("at {}", 3))).to_string(), "panicked: at 3");
}

#[test]
fn an_error_that_is_its_own_cause_ends() {
    #[derive(Debug)]
    struct Circular;

    impl std::fmt::Display for Circular {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("again")
        }
    }

    impl std::error::Error for Circular {
        fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
            Some(self)
        }
    }

    assert_eq!(Failure::new(Circular).to_string(), "again");
}

#[test]
fn a_slot_lets_go_of_the_call_when_it_ends_or_is_cancelled() {
    let handler = erased(|value: String| async move {
        if value == "wait" {
            std::future::pending().await
        }
    });
    let mut slot = handler.slot();
    for value in ["go", "wait", "go"] {
        let state = Arc::new(());
        slot.start(call(&[value]).with_state(Arc::clone(&state)));
        assert_eq!(poll(&mut *slot).is_pending(), value == "wait");
        if value == "wait" {
            assert_eq!(Arc::strong_count(&state), 2);
            slot.cancel();
        }
        assert_eq!(Arc::strong_count(&state), 1);
    }
}

#[test]
fn needs_come_from_the_types_of_the_arguments() {
    let batch = erased(|_: Batch<String>, _: Acknowledgment, _: State<u8>, _: Topic| async {});
    let needs = batch.needs();
    assert_eq!((needs.batch, needs.manual, needs.blocking, needs.states.len()), (true, true, false, 1));
    assert_eq!(needs.conflict, None);
    assert!(erased(|_: Batch, _: Attempt, _: ConsumerRecord| async {}).needs().conflict.is_some());
    assert!(erased(|_: Acknowledgment, _: Acknowledgment| async {}).needs().conflict.is_some());
}

#[test]
fn interceptors_nest_in_order_and_see_a_panic_as_a_failure() {
    struct Note(&'static str, Arc<Mutex<Vec<String>>>);

    #[async_trait]
    impl HandlerInterceptor for Note {
        async fn intercept(&self, _: &Call, next: Next<'_>) -> Result<(), Failure> {
            self.1.lock().push(format!("{} before {}", self.0, next.listener()));
            let result = next.run().await;
            self.1.lock().push(format!("{} after {:?}", self.0, result.as_ref().map_err(Failure::kind)));
            result
        }
    }

    let plain = erased(|value: String| async move { assert_eq!(value, "expected") });
    let notes = Arc::new(Mutex::new(Vec::new()));
    let both =
        ["outer", "inner"].map(|name| Arc::new(Note(name, notes.clone())) as Arc<dyn HandlerInterceptor>);
    let mut slot = intercept("id", plain, both.into()).slot();
    slot.start(call(&["unexpected"]));
    assert!(matches!(poll(&mut *slot), Poll::Ready(Err(_))));
    assert_eq!(
        *notes.lock(),
        ["outer before id", "inner before id", "inner after Err(Panic)", "outer after Err(Panic)"]
    );
}

#[test]
fn a_call_for_a_unit_test_gives_every_argument() {
    let (template, sends) = KafkaTemplate::fake();
    let record = ConsumerRecord::new("orders", 3, 42, Json([1, 2])).with_key("k").with_timestamp(99);
    let call = Call::new([record]).with_state(7_u8).with_attempt(2).with_template(template);
    let listener = Listener::builder("id").send_to("out").handler(
        async |record: ConsumerRecord<String>, State(state): State<u8>, Attempt(attempt): Attempt| {
            let place = (record.topic(), record.partition(), record.offset(), record.timestamp());
            format!("{} {place:?} {state} {attempt}", record.value())
        },
    );
    pollster::block_on(listener.call(call)).unwrap();
    let [sent] = &sends.sent_to("out")[..] else { panic!("{sends:?}") };
    assert_eq!(sent.value.as_deref(), Some(&br#"[1,2] ("orders", 3, 42, 99) 7 2"#[..]));
    assert_eq!(sent.key.as_deref(), Some(&b"k"[..]));
}

#[test]
fn an_extension_is_found_by_its_type_and_replaced_by_a_later_one() {
    let call = call(&["x"]);
    assert_eq!(call.extension::<u8>(), None);
    call.set_extension(1_u8);
    call.set_extension("other");
    call.clone().set_extension(2_u8);
    assert_eq!((call.extension(), call.extension()), (Some(2_u8), Some("other")));
}

/// Registers work that notes the result which it gets, and then fails if its name says so.
fn register(call: &Call, notes: &Arc<Mutex<Vec<String>>>, name: &'static str) {
    let notes = Arc::clone(notes);
    call.after_handler(async move |result| {
        notes
            .lock()
            .push(format!("{name}: {}", result.map_or_else(|failure| failure.to_string(), |()| "ok".into())));
        if name.starts_with("failing") { Err(Permanent::new(name).into()) } else { Ok(()) }
    });
}

#[test]
fn work_runs_newest_first_and_the_first_failure_stands() {
    let (call, notes) = (call(&["x"]), Arc::default());
    for name in ["failing first", "failing second", "third"] {
        register(&call, &notes, name);
    }
    let failure = pollster::block_on(call.complete(async { Ok(()) })).unwrap_err();
    assert_eq!((failure.to_string().as_str(), failure.is_permanent()), ("failing second", true));
    assert_eq!(*notes.lock(), ["third: ok", "failing second: ok", "failing first: failing second"]);
}

#[test]
fn work_learns_that_a_later_argument_failed_and_runs_when_an_interceptor_skips_the_handler() {
    struct Skip;

    #[async_trait]
    impl HandlerInterceptor for Skip {
        async fn intercept(&self, _: &Call, _: Next<'_>) -> Result<(), Failure> {
            Ok(())
        }
    }

    let (listener, notes) = (Listener::builder("id").handler(async |_: State<u8>| {}), Arc::default());
    for listener in [listener.clone(), listener.interceptor(Skip)] {
        let call = call(&["x"]);
        register(&call, &notes, "work");
        let _ = pollster::block_on(listener.call(call));
    }
    let missing = "work: the app has no state of type `u8`; give it with `KafkaApp::state`";
    assert_eq!(*notes.lock(), [missing, "work: ok"]);
}

#[test]
fn work_that_holds_its_own_call_is_dropped_with_a_cancelled_handler() {
    let state = Arc::new(());
    let listener = Listener::builder("id").handler(async |call: Call| {
        call.clone().after_handler(async move |_| Err(format!("it ran for {call:?}").into()));
        std::future::pending::<()>().await;
    });
    let mut running = Box::pin(listener.call(call(&["x"]).with_state(Arc::clone(&state))));
    assert!(running.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
    assert_eq!(Arc::strong_count(&state), 2);
    drop(running);
    assert_eq!(Arc::strong_count(&state), 1);
}
