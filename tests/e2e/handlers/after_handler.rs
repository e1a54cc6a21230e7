//! Extensions of a call, and the work that an argument registers to run after the handler.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use kafka_listen::prelude::*;
use kafka_listen::{ArgumentKind, Call, CommitError, FromCall, HandlerInterceptor, Next, async_trait};
use parking_lot::Mutex;
use support::wait;

use super::{Notes, Stage, reason};

/// Stands for a database transaction. The value of the call's first record scripts the commit of its first attempt.
struct Tx {
    is_first_attempt: bool,
}

/// Notes "dropped" unless the transaction has ended in another way.
struct Open {
    name: String,
    notes: Notes,
    ending: &'static str,
}

impl Drop for Open {
    fn drop(&mut self) {
        self.notes.push(format!("{} {}", self.name, self.ending));
    }
}

impl FromCall for Tx {
    const KIND: ArgumentKind = ArgumentKind::Shared;

    async fn from_call(call: &Call) -> Result<Self, Failure> {
        let values = call.records().map(|record| String::from_utf8_lossy(record.value().unwrap()));
        let name = values.collect::<Vec<_>>().join("+");
        let (notes, is_first_attempt) = (call.state::<Notes>()?.clone(), call.attempt() == 1);
        let open = Open { name, notes, ending: "dropped" };
        call.after_handler(async move |result| {
            let mut open = open;
            tokio::time::sleep(Duration::from_millis(1)).await;
            open.ending = match (result, open.name.as_str()) {
                (Err(_), _) => "rolled back",
                (Ok(()), "conflict") if is_first_attempt => "refused",
                (Ok(()), "doomed") => "refused",
                (Ok(()), "slow commit") if is_first_attempt => {
                    open.notes.push("committing");
                    pending().await
                }
                (Ok(()), "broken commit") if is_first_attempt => panic!("in the commit"),
                (Ok(()), _) => "committed",
            };
            if open.ending == "refused" { Err("the commit was refused".into()) } else { Ok(()) }
        });
        Ok(Self { is_first_attempt })
    }
}

impl Tx {
    /// What a handler does with the value, on the first attempt.
    fn write(&self, value: &str) -> anyhow::Result<()> {
        assert!(value != "panic" || !self.is_first_attempt, "in the handler");
        anyhow::ensure!(value != "fail" || !self.is_first_attempt, "the handler failed");
        Ok(())
    }
}

const SCRIPT: [&str; 5] = ["good", "fail", "conflict", "panic", "broken commit"];

const ENDINGS: [&str; 9] = [
    "good committed",
    "fail rolled back",
    "fail committed",
    "conflict refused",
    "conflict committed",
    "panic dropped",
    "panic committed",
    "broken commit dropped",
    "broken commit committed",
];

struct PassThrough;

#[async_trait]
impl HandlerInterceptor for PassThrough {
    async fn intercept(&self, _: &Call, next: Next<'_>) -> Result<(), Failure> {
        next.run().await
    }
}

#[kafka_listener(topic = "${topic}", attempts = 2)]
async fn store(value: String, tx: Tx) -> anyhow::Result<()> {
    tx.write(&value)
}

#[tokio::test]
async fn the_work_learns_the_result_fails_the_call_and_is_dropped_on_a_panic() {
    #[kafka_listener(topic = "${topic}")]
    fn plain(value: String, tx: Tx) -> anyhow::Result<()> {
        tx.write(&value)
    }

    #[kafka_listener(topic = "${topic}")]
    async fn acknowledges_first(ack: Acknowledgment, value: String, tx: Tx) -> anyhow::Result<()> {
        ack.acknowledge();
        tx.write(&value)
    }

    let listeners = listeners![store, plain, acknowledges_first];
    let intercepted = listeners.clone().into_iter().map(|listener| listener.interceptor(PassThrough));
    for listener in listeners.into_iter().chain(intercepted) {
        let stage = Stage::with(SCRIPT);
        assert_eq!(stage.run(listener.clone()).await, ENDINGS, "{}", listener.id());
        assert!(stage.dead_letters().is_empty());
    }
}

#[tokio::test]
async fn a_record_whose_work_keeps_failing_is_dead_lettered_with_that_failure() {
    let stage = Stage::with(["doomed", "good"]);
    assert_eq!(stage.run(listener!(store)).await, ["doomed refused", "doomed refused", "good committed"]);
    assert_eq!(stage.dead_letters().iter().map(reason).collect::<Vec<_>>(), ["the commit was refused"]);
}

#[tokio::test]
async fn a_timeout_drops_the_work_whether_or_not_it_has_started() {
    #[kafka_listener(topic = "${topic}", timeout = "1s")]
    async fn slow(value: String, tx: Tx, ack: Acknowledgment) {
        ack.acknowledge();
        if value == "slow handler" && tx.is_first_attempt {
            pending::<()>().await;
        }
    }

    assert_eq!(
        Stage::with(["slow handler", "slow commit"]).run(listener!(slow)).await,
        [
            "slow handler dropped",
            "slow handler committed",
            "committing",
            "slow commit dropped",
            "slow commit committed"
        ]
    );
}

#[tokio::test]
async fn a_cancellation_drops_the_work_and_an_earlier_acknowledgment_settles_nothing() {
    #[kafka_listener(topic = "${topic}")]
    async fn eager(_: Tx, ack: Acknowledgment) {
        ack.acknowledge();
    }

    let stage = Stage::with(["good", "slow commit"]);
    let app = KafkaApp::new(stage.config().set("drain_timeout", "500ms")).state(stage.notes.clone());
    let app = app.listener(listener!(eager)).start().await.unwrap();
    stage.notes.reaches(2).await;
    app.handle().stop("eager").await.unwrap();
    stage.notes.reaches(3).await;
    assert_eq!(stage.notes.all(), ["good committed", "committing", "slow commit dropped"]);
    assert_eq!(stage.kafka.committed(&stage.group, &stage.topic, 0), Some(1));
}

#[tokio::test]
async fn a_kept_acknowledgment_counts_only_if_the_work_of_its_own_call_succeeded() {
    type Kept = Arc<Mutex<Vec<Acknowledgment>>>;

    #[kafka_listener(topic = "${topic}")]
    async fn keep(_: Tx, ack: Acknowledgment, State(kept): State<Kept>) {
        kept.lock().push(ack);
    }

    let (stage, kept) = (Stage::with(["conflict"]), Kept::default());
    let _app = stage.app().state(kept.clone()).listener(listener!(keep)).start().await.unwrap();
    stage.notes.reaches(2).await;
    let [refused, committed] = <[_; 2]>::try_from(std::mem::take(&mut *kept.lock())).unwrap();
    let refusal = wait::within("the first commit", refused.commit()).await;
    assert_eq!(refusal, Err(CommitError::AfterHandler("the commit was refused".into())));
    assert_eq!(stage.kafka.committed(&stage.group, &stage.topic, 0).unwrap_or(0), 0);
    wait::within("the second commit", committed.commit()).await.unwrap();
    assert_eq!(stage.kafka.committed(&stage.group, &stage.topic, 0), Some(1));
}

#[tokio::test]
async fn a_nack_is_a_failure_to_the_work_and_a_handler_cannot_await_its_own_commit() {
    #[kafka_listener(topic = "${topic}")]
    async fn answer(tx: Tx, ack: Acknowledgment, State(notes): State<Notes>) {
        if tx.is_first_attempt {
            ack.nack(Duration::ZERO);
        } else if let Err(CommitError::AfterHandler(_)) = ack.commit().await {
            notes.push("cannot wait");
        }
    }

    assert_eq!(
        Stage::with(["a"]).run(listener!(answer)).await,
        ["a rolled back", "cannot wait", "a committed"]
    );
}

#[tokio::test]
async fn no_part_of_a_batch_is_settled_when_its_work_rolls_back() {
    #[kafka_listener(topic = "${topic}", attempts = 1, batch(max = 3, wait = "1s"))]
    async fn names_the_record(values: Batch<String>, _: Tx) -> anyhow::Result<()> {
        let bad = values.values().position(|value| value == "bad");
        bad.map_or(Ok(()), |index| Ok(Err("it is bad").failed_at(index)?))
    }

    #[kafka_listener(topic = "${topic}", attempts = 1, batch(max = 3, wait = "1s"))]
    async fn nacks_the_record(values: Batch<String>, _: Tx, ack: Acknowledgment) {
        match values.values().position(|value| value == "bad") {
            Some(index) => ack.nack_at(index, Duration::ZERO),
            None => ack.acknowledge(),
        }
    }

    for listener in listeners![names_the_record, nacks_the_record] {
        let stage = Stage::with(["a", "bad", "c"]);
        assert_eq!(stage.run(listener).await, ["a+bad+c rolled back", "a committed", "c committed"]);
        assert_eq!(stage.dead_values(), ["bad"]);
    }
}

#[tokio::test]
async fn the_work_waits_for_the_sends_and_learns_that_one_failed() {
    #[kafka_listener(topic = "${topic}")]
    async fn forward(tx: Tx, template: KafkaTemplate) {
        if tx.is_first_attempt {
            drop(template.send("not a topic's name", "output"));
        }
    }

    #[kafka_listener(topic = "${topic}", transactional = true)]
    async fn in_a_transaction(tx: Tx, template: KafkaTemplate) {
        forward(tx, template).await;
    }

    for listener in listeners![forward, in_a_transaction] {
        let id = listener.id().to_owned();
        assert_eq!(Stage::with(["a"]).run(listener).await, ["a rolled back", "a committed"], "{id}");
    }
}

#[tokio::test]
async fn in_a_transactional_listener_failed_work_aborts_the_output() {
    let stage = Stage::with(["conflict", "good"]);
    let output = stage.kafka.topic("output", 1);
    let listener = Listener::builder("forward").topic(&stage.topic).transactional(true).send_to(&output);
    let notes = stage.run(listener.handler(async |value: String, _: Tx| value)).await;
    assert_eq!(notes, ["conflict refused", "conflict committed", "good committed"]);
    assert_eq!(support::listening::read_committed(&stage.kafka, &output).await, ["conflict", "good"]);
}

#[tokio::test]
async fn each_run_of_the_handler_by_an_interceptor_has_its_own_work() {
    struct Twice;

    #[async_trait]
    impl HandlerInterceptor for Twice {
        async fn intercept(&self, _: &Call, next: Next<'_>) -> Result<(), Failure> {
            if next.run().await.is_ok() { Ok(()) } else { next.run().await }
        }
    }

    let notes = Stage::with(["fail"]).run(listener!(store).interceptor(Twice)).await;
    assert_eq!(notes, ["fail rolled back", "fail rolled back", "fail committed"]);
}

#[tokio::test]
async fn an_extension_reaches_the_arguments_of_its_own_call_only() {
    #[derive(Clone)]
    struct Tenant(String);

    struct FindTenant;

    #[async_trait]
    impl HandlerInterceptor for FindTenant {
        async fn intercept(&self, call: &Call, next: Next<'_>) -> Result<(), Failure> {
            if let Some(name) = call.value::<String>().await?.strip_prefix("for ") {
                call.set_extension(Tenant(name.to_owned()));
            }
            next.run().await
        }
    }

    #[kafka_listener(topic = "${topic}")]
    async fn greet(call: Call, State(notes): State<Notes>) {
        notes.push(call.extension().map_or("nobody".to_owned(), |Tenant(name)| name));
    }

    let stage = Stage::with(["for ann", "anonymous", "for bob"]);
    assert_eq!(stage.run(listener!(greet).interceptor(FindTenant)).await, ["ann", "nobody", "bob"]);
}

#[tokio::test]
async fn an_argument_and_an_interceptor_keep_a_repeat_from_the_handler() {
    #[derive(Debug)]
    struct Repeat;

    impl std::fmt::Display for Repeat {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("the record was handled before")
        }
    }

    impl std::error::Error for Repeat {}

    struct Claim;

    impl FromCall for Claim {
        async fn from_call(call: &Call) -> Result<Self, Failure> {
            let claim = format!("{} {}", call.group(), call.value::<String>().await?);
            let claims = call.state::<Notes>()?.clone();
            if claims.all().contains(&claim) {
                return Err(Failure::new(Repeat));
            }
            call.after_handler(async move |result| Ok(result.map(|()| claims.push(claim))?));
            Ok(Self)
        }
    }

    struct SkipRepeats;

    #[async_trait]
    impl HandlerInterceptor for SkipRepeats {
        async fn intercept(&self, _: &Call, next: Next<'_>) -> Result<(), Failure> {
            next.run()
                .await
                .or_else(|failure| if failure.find::<Repeat>().is_some() { Ok(()) } else { Err(failure) })
        }
    }

    #[kafka_listener(topic = "${topic}")]
    async fn once(value: String, _: Claim, State(notes): State<Notes>) {
        notes.push(value);
    }

    let stage = Stage::with(["a", "a", "b"]);
    let (notes, group) = (stage.run(listener!(once).interceptor(SkipRepeats)).await, &stage.group);
    assert_eq!(notes, ["a", &format!("{group} a"), "b", &format!("{group} b")]);
    assert!(stage.dead_letters().is_empty());
}
