mod scripted;

use std::sync::Arc;

use parking_lot::Mutex;

use super::{KafkaTemplate, SendInterceptor, SendProbe, SendResult};
use crate::codec::{BoxError, Encode, EncodeContext, EncodeError, Json, States, Tombstone};
use crate::error::{Error, SendError};
use crate::record::ProducerRecord;

/// Encodes as the app's `String` state.
struct FromState;

impl Encode for FromState {
    fn encode<'a>(
        &'a self,
        buffer: &'a mut Vec<u8>,
        context: &mut EncodeContext<'_>,
    ) -> Result<Option<&'a [u8]>, EncodeError> {
        buffer.extend(context.state::<String>()?.bytes());
        Ok(Some(buffer))
    }
}

/// Refuses records without a key, and notes how each send ended.
struct Guard(Arc<Mutex<Vec<bool>>>);

impl SendInterceptor for Guard {
    fn on_send(&self, record: &mut ProducerRecord) -> Result<(), BoxError> {
        record.key.as_ref().map(drop).ok_or_else(|| "no key".into())
    }

    fn on_result(&self, result: Result<&SendResult, &SendError>) {
        self.0.lock().push(result.is_ok());
    }
}

#[test]
fn the_probe_shows_what_was_sent_and_offsets_count_up() {
    let (template, probe) = KafkaTemplate::fake();
    let offsets = [1, 2].map(|number| template.send_keyed("a", "k", Json(number)).wait().unwrap().offset);
    template.send("b", Tombstone).wait().unwrap();
    assert_eq!((offsets, probe.json_sent_to::<u8>("a")), ([0, 1], vec![1, 2]));
    assert_eq!(probe.sent_to("b"), [ProducerRecord::new("b", None)]);
}

#[test]
fn a_record_that_cannot_exist_fails_on_the_spot() {
    let (template, probe) = KafkaTemplate::fake();
    let record = || ProducerRecord::new("a", "v");
    let sends = [
        (template.send("a b", "v"), "not a topic name"),
        (template.send("a", FromState), "no state"),
        (template.send_record(record().partition(-1)), "from 0"),
        (template.send_record(record().timestamp(0)), "at least 1"),
    ];
    for (send, reason) in sends {
        let error = send.wait().unwrap_err();
        assert!(matches!(error, SendError::Invalid { .. }) && error.to_string().contains(reason), "{error}");
    }
    assert_eq!(probe.sent(), []);
}

/// What `FromState` encodes as in a template.
fn state_of(template: &KafkaTemplate, probe: &SendProbe) -> Option<String> {
    template.send("a", FromState).wait().ok()?;
    Some(String::from_utf8(probe.sent().pop()?.value?.into()).unwrap())
}

#[test]
fn a_template_has_the_last_state_that_it_was_given() {
    let (plain, probe) = KafkaTemplate::fake();
    let first = plain.with_state("first".to_owned()).with_state(7);
    let second = first.with_state("second".to_owned());
    let found = [&plain, &first, &second].map(|template| state_of(template, &probe));
    assert_eq!(found, [None, Some("first".into()), Some("second".into())]);
}

#[test]
fn the_clones_of_an_adopted_template_see_the_state_of_the_app_beneath_their_own() {
    let ((plain, probe), mut states) = (KafkaTemplate::fake(), States::default());
    states.set("app".to_owned());
    for (template, expected) in
        [(plain.with_state(7), "app"), (plain.with_state("own".to_owned()), "own"), (plain, "app")]
    {
        let (clone, apps_copy) = (template.clone(), template.with_states(&states));
        for template in [&clone, &apps_copy, &clone.with_state(8)] {
            assert_eq!(state_of(template, &probe).as_deref(), Some(expected));
        }
    }
}

#[test]
fn after_an_app_has_failed_to_start_the_clones_see_the_state_of_the_next_one() {
    let (template, probe) = KafkaTemplate::fake();
    for app in ["first", "second", "third"] {
        let mut states = States::default();
        states.set(app.to_owned());
        let _apps_copy = template.with_states(&states);
        assert_eq!(state_of(&template, &probe).as_deref(), Some(app));
    }
}

#[test]
fn a_state_that_holds_the_adopted_template_is_freed_with_the_app() {
    let (service, mut states) = (Arc::new(KafkaTemplate::fake().0), States::default());
    states.set(Arc::clone(&service));
    drop((service.with_states(&states), states));
    assert_eq!(Arc::strong_count(&service), 1);
}

#[test]
fn interceptors_run_in_order_and_hear_of_every_result() {
    let ((plain, probe), results) = (KafkaTemplate::fake(), Arc::default());
    let template = plain.with_interceptor(Guard(Arc::clone(&results))).with_interceptor(
        |record: &mut ProducerRecord| {
            record.key = None;
            Ok(())
        },
    );
    assert!(template.send_keyed("a", "k", "v").wait().is_ok() && template.send("a", "v").wait().is_err());
    assert!(plain.send("b", "v").wait().is_ok());
    assert_eq!((&results.lock()[..], probe.sent_to("a")[0].key.clone()), (&[true, false][..], None));
}

#[test]
fn a_scope_fails_with_the_first_of_its_own_failures() {
    let (template, probe) = KafkaTemplate::fake();
    let (scoped, scope) = template.scoped();
    assert!(template.send("", "v").wait().is_err() && pollster::block_on(scope.confirmed()).is_ok());
    probe.fail_next(SendError::QueueFull);
    drop([scoped.clone().send("a", "v"), scoped.send("", "v"), scoped.send("a", "v")]);
    assert!(matches!(pollster::block_on(scope.confirmed()), Err(SendError::QueueFull)));
}

#[test]
fn send_all_goes_on_past_a_failure_and_says_which() {
    let (template, _) = KafkaTemplate::fake();
    let error =
        pollster::block_on(template.send_all(["a", "", "a"].map(|topic| ProducerRecord::new(topic, "v"))))
            .unwrap_err();
    assert_eq!(error.results.iter().map(Result::is_ok).collect::<Vec<_>>(), [true, false, true]);
    assert!(error.to_string().starts_with("1 of 3 records"), "{error}");
}

fn transact(
    template: &KafkaTemplate,
    work: impl AsyncFnOnce(KafkaTemplate) -> Result<(), Error>,
) -> Result<(), Error> {
    pollster::block_on(template.transaction(|tx| work(tx)))
}

#[test]
fn a_fake_shows_the_sends_of_a_transaction_only_once_it_commits() {
    let (template, probe) = KafkaTemplate::fake();
    let mut kept = None;
    let committed = transact(&template, async |tx| {
        tx.send("a", Json(1)).await?;
        assert_eq!(probe.sent(), []);
        kept = Some(tx.clone());
        tx.transaction(async |inner| Ok(inner.send("a", Json(2)).await.map(drop)?)).await
    });
    let aborted = transact(&template, async |tx| {
        tx.send("a", Json(3)).await?;
        Err(SendError::Closed.into())
    });
    assert!(committed.is_ok() && aborted.is_err());
    assert!(matches!(kept.unwrap().send("a", Json(4)).wait(), Err(SendError::TransactionEnded)));
    assert_eq!(probe.json_sent_to::<u8>("a"), [1, 2]);
}

#[test]
fn a_failure_that_is_swallowed_still_aborts_the_transaction() {
    let (template, probe) = KafkaTemplate::fake();
    let of_a_send = transact(&template, async |tx| {
        drop([tx.send("a", "v"), tx.send("a b", "v")]);
        Ok(())
    });
    let of_a_joiner = transact(&template, async |tx| {
        tx.send("a", "v");
        drop(tx.transaction(async |_| Err::<(), Error>(SendError::Closed.into())).await);
        Ok(())
    });
    assert!(of_a_send.unwrap_err().to_string().contains("aborted: cannot send to `a b`"));
    assert!(of_a_joiner.unwrap_err().to_string().contains("aborted: a `transaction` call inside"));
    assert_eq!(probe.sent(), []);
}
