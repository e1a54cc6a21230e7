//! The main job: invoices are sent with callbacks, and a listener delivers their prizes and acknowledges them.

use anyhow::{Result, ensure};
use kafka_listen::prelude::*;
use serde::{Deserialize, Serialize};

use super::{Seen, Stage, reason};

#[derive(Debug, Serialize, Deserialize)]
struct Invoice {
    user: String,
    prize: String,
}

#[derive(Clone, Default)]
struct Goods {
    tried: Seen<String>,
    delivered: Seen<String>,
    topics: Seen<TopicName>,
}

#[kafka_listener(topic = "${topic}", attempts = 3)]
async fn on_invoice(
    record: ConsumerRecord<Option<Json<Invoice>>>,
    Topic(topic): Topic,
    State(goods): State<Goods>,
    ack: Acknowledgment,
) -> Result<()> {
    goods.topics.push(topic);
    if let Some(Json(Invoice { prize, .. })) = record.into_value() {
        let is_first_try = !goods.tried.all().contains(&prize);
        goods.tried.push(&prize);
        ensure!(prize != "unicorn" && !(prize == "piano" && is_first_try), "no {prize} in stock");
        if prize == "mislaid" || (prize == "kite" && is_first_try) {
            return Ok(());
        }
        goods.delivered.push(prize);
    }
    ack.acknowledge();
    Ok(())
}

fn invoice(prize: &str) -> Json<Invoice> {
    Json(Invoice { user: "ada".to_owned(), prize: prize.to_owned() })
}

async fn start(stage: &Stage) -> (RunningApp, Goods) {
    let goods = Goods::default();
    (stage.app().state(goods.clone()).listeners(listeners![on_invoice]).start().await.unwrap(), goods)
}

#[tokio::test]
async fn invoices_are_delivered_retried_or_dead_lettered_and_do_not_return_after_a_restart() {
    let stage = Stage::new(3);
    let (app, goods) = start(&stage).await;
    let (template, offsets, errors) = (app.template(), Seen::<i64>::default(), Seen::<String>::default());
    let huge = "x".repeat(2 << 20);
    for prize in ["teapot", "piano", "unicorn", &huge, "kite", "mislaid", "hat"] {
        let (offsets, errors) = (offsets.clone(), errors.clone());
        let sending = template.send_keyed(&stage.topic, "ada", invoice(prize));
        sending
            .add_callback(move |sent| offsets.push(sent.offset), move |error| errors.push(error.to_string()))
            .await;
    }
    template.send_keyed(&stage.topic, "ada", Tombstone).await.unwrap();
    offsets.reaches(6).await;
    errors.reaches(1).await;
    stage.caught_up().await;
    app.shutdown().await.unwrap();

    assert_eq!((offsets.all(), errors.all().len()), (vec![0, 1, 2, 3, 4, 5], 1));
    assert_eq!(goods.delivered.all(), ["teapot", "piano", "kite", "hat"]);
    let tries = [("teapot", 1), ("piano", 2), ("unicorn", 3), ("kite", 2), ("mislaid", 3), ("hat", 1)];
    assert_eq!(goods.tried.all(), tries.map(|(prize, times)| vec![prize; times]).concat());
    assert_eq!(goods.topics.all(), vec![stage.topic.as_str(); 13], "the tombstone is one more call");

    let dead = stage.dead_letters();
    assert_eq!(
        stage.dead_values(),
        [r#"{"user":"ada","prize":"unicorn"}"#, r#"{"user":"ada","prize":"mislaid"}"#]
    );
    assert_eq!(
        dead.iter().map(reason).collect::<Vec<_>>(),
        ["no unicorn in stock", "returned without acknowledging"]
    );

    let (app, goods) = start(&stage).await;
    app.template().send_keyed(&stage.topic, "ada", invoice("boat")).await.unwrap();
    stage.caught_up().await;
    app.shutdown().await.unwrap();
    assert_eq!(goods.tried.all(), ["boat"]);
}

#[tokio::test]
async fn the_handler_is_an_ordinary_function_to_a_unit_test() {
    let goods = Goods::default();
    let call = |prize, ack| {
        let record = ConsumerRecord::new("invoices", 0, 0, Some(invoice(prize)));
        on_invoice(record, Topic::new("invoices"), State(goods.clone()), ack)
    };
    let (ack, probe) = Acknowledgment::fake();
    call("teapot", ack).await.unwrap();
    assert!(probe.is_acknowledged());

    let (ack, probe) = Acknowledgment::fake();
    call("unicorn", ack).await.unwrap_err();
    assert!(!probe.is_acknowledged());
    assert_eq!(goods.delivered.all(), ["teapot"]);
}
