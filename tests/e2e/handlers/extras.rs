//! What can be added to an annotated listener: filters, interceptors, a recoverer and hooks.

use kafka_listen::prelude::*;
use kafka_listen::{Call, FailureKind, HandlerInterceptor, Next, async_trait};
use support::Record;

use super::{Notes, Stage};

#[kafka_listener(topic = "${topic}", attempts = 2)]
async fn count(
    Text(number): Text<u32>,
    Attempt(attempt): Attempt,
    State(notes): State<Notes>,
    ack: Acknowledgment,
) -> anyhow::Result<()> {
    notes.push(format!("{number}/{attempt}"));
    anyhow::ensure!(number != 13, "unlucky");
    ack.acknowledge();
    Ok(())
}

#[tokio::test]
async fn filtered_records_are_settled_without_being_decoded() {
    let records =
        [Record::new("1"), Record::new("junk").with_key("skip"), Record::new("2"), Record::tombstone()];
    let stage = Stage::with(records);
    let listener =
        listener!(count).filter(|record| record.key().is_none()).filter(|record| record.value().is_some());
    assert_eq!(stage.run(listener).await, ["1/1", "2/1"]);
    assert!(stage.dead_letters().is_empty());
}

struct Around(&'static str);

#[async_trait]
impl HandlerInterceptor for Around {
    async fn intercept(&self, call: &Call, next: Next<'_>) -> Result<(), Failure> {
        call.state::<Notes>()?.push(format!("{} enters {}", self.0, next.listener()));
        let result = next.run().await;
        call.state::<Notes>()?.push(format!("{} leaves", self.0));
        result
    }
}

#[tokio::test]
async fn interceptors_of_the_app_run_outside_those_of_the_listener() {
    let stage = Stage::with(["1"]);
    let app = stage.app().listener(listener!(count).interceptor(Around("own"))).interceptor(Around("app"));
    assert_eq!(
        stage.run_app(app).await,
        ["app enters count", "own enters count", "1/1", "own leaves", "app leaves"]
    );
}

#[tokio::test]
async fn an_interceptor_can_skip_the_handler_run_it_again_or_change_its_failure() {
    struct Meddle;

    #[async_trait]
    impl HandlerInterceptor for Meddle {
        async fn intercept(&self, call: &Call, next: Next<'_>) -> Result<(), Failure> {
            if call.record().value() == Some(b"0") {
                return Ok(());
            }
            match next.run().await {
                Err(_) => next.run().await.permanent().map_err(Failure::new),
                done => done,
            }
        }
    }

    let stage = Stage::with(["0", "13", "1"]);
    assert_eq!(stage.run(listener!(count).interceptor(Meddle)).await, ["13/1", "13/1", "1/1"]);
    assert_eq!(stage.dead_values(), ["13"]);
}

#[tokio::test]
async fn a_recoverer_gets_the_record_and_its_failure_in_place_of_the_dead_letter_topic() {
    let stage = Stage::with(["13", "junk", "1"]);
    let notes = stage.notes.clone();
    let recover = move |record: ConsumerRecord, failure: Failure| {
        let cause = if failure.kind() == FailureKind::Decode {
            "undecodable".to_owned()
        } else {
            failure.to_string()
        };
        notes.push(format!("recovered {}: {cause}", record.offset()));
        async {}
    };
    let notes = stage.run(listener!(count).recoverer(recover)).await;
    assert_eq!(notes, ["13/1", "13/2", "recovered 0: unlucky", "recovered 1: undecodable", "1/1"]);
    assert!(stage.dead_letters().is_empty());
}

#[tokio::test]
async fn hooks_run_in_order_before_the_first_record_and_after_the_last() {
    let stage = Stage::with(["1"]);
    let hook = |event: &'static str| {
        let notes = stage.notes.clone();
        move |partitions: Vec<TopicPartition>| {
            let notes = notes.clone();
            async move {
                tokio::task::yield_now().await;
                partitions.iter().for_each(|partition| notes.push(format!("{event} {partition}")));
            }
        }
    };
    let listener = listener!(count).on_assigned(hook("assigned")).on_assigned(hook("then"));
    let notes = stage.run(listener.on_revoked(hook("revoked"))).await;
    let note = |event| format!("{event} {}-0", stage.topic);
    assert_eq!(notes, [note("assigned"), note("then"), "1/1".to_owned(), note("revoked")]);
}
