//! Values through the template, a broker and a listener.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use kafka_listen::prelude::*;
use kafka_listen::{Part, StateType};
use serde::{Deserialize, Serialize};
use support::Record;

use super::{Notes, Stage, reason};

#[derive(Debug, Serialize, Deserialize)]
struct Order {
    dish: String,
}

/// Sends `value`, checks the bytes that the broker has, and returns what a handler that takes a `T` sees.
async fn round_trip<T: Decode + std::fmt::Debug>(value: impl Encode, on_the_wire: Option<&[u8]>) -> String {
    let stage = Stage::new(1);
    let template = KafkaTemplate::new(&stage.config()).await.unwrap();
    template.send(&stage.topic, value).await.unwrap();
    assert_eq!(stage.kafka.read(&stage.topic)[0].value.as_deref(), on_the_wire);
    let note = |value: T, State(notes): State<Notes>| async move { notes.push(format!("{value:?}")) };
    stage.run(Listener::builder("note").topic(&stage.topic).handler(note)).await.concat()
}

#[tokio::test]
async fn each_codec_reads_what_it_wrote() {
    assert_eq!(round_trip::<String>("né", Some(b"n\xc3\xa9")).await, r#""né""#);
    assert_eq!(round_trip::<Bytes>(b"\xff", Some(b"\xff")).await, r#"b"\xff""#);
    assert_eq!(round_trip::<Vec<u8>>(vec![1, 2], Some(&[1, 2])).await, "[1, 2]");
    assert_eq!(round_trip::<Text<f32>>(Text(1.5), Some(b"1.5")).await, "Text(1.5)");
    assert_eq!(round_trip::<BigEndian<i32>>(BigEndian(258), Some(&[0, 0, 1, 2])).await, "BigEndian(258)");
    assert_eq!(round_trip::<Option<String>>(Tombstone, None).await, "None");
    let order = Json(Order { dish: "soup".to_owned() });
    assert_eq!(
        round_trip::<Json<Order>>(order, Some(br#"{"dish":"soup"}"#)).await,
        r#"Json(Order { dish: "soup" })"#
    );
}

#[tokio::test]
async fn json_and_typed_keep_every_bit_of_a_double() {
    #[derive(Debug, Serialize, Deserialize)]
    struct Weights(Vec<f64>);

    #[derive(Debug, Serialize, Deserialize)]
    struct Parcel {
        weights: Weights,
    }

    let computed = (100..200).map(|tenths| f64::from(tenths) * 0.1);
    let parcel =
        Parcel { weights: Weights(computed.chain([f64::MAX, f64::MIN_POSITIVE, 5e-324, -0.0]).collect()) };
    let text = serde_json::to_vec(&parcel).unwrap();
    // `Debug` prints two doubles alike only if they are the same.
    assert_eq!(round_trip::<Json<Parcel>>(Json(&parcel), Some(&text)).await, format!("Json({parcel:?})"));
    assert_eq!(round_trip::<Typed<Parcel>>(Typed(&parcel), Some(&text)).await, format!("Typed({parcel:?})"));
}

/// The test above would also pass if some other crate of the workspace turned the feature on.
#[test]
fn a_service_that_depends_only_on_kafka_listen_parses_doubles_exactly() {
    let tree = Command::new(env!("CARGO"))
        .args(["tree", "--frozen", "--package", "kafka-listen", "--no-default-features", "--edges", "normal"])
        .args(["--depth", "1", "--prefix", "none", "--format", "{p} {f}"])
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&tree.stdout) + String::from_utf8_lossy(&tree.stderr);
    assert!(
        said.lines().any(|line| line.starts_with("serde_json ") && line.contains("float_roundtrip")),
        "{said}"
    );
}

fn good_and_bad_orders() -> Stage {
    let order = |dish| Record::new(format!(r#"{{"dish":"{dish}"}}"#));
    Stage::with([order("soup"), Record::new(b"{\xff"), Record::tombstone(), Record::new("{}"), order("tea")])
}

#[tokio::test]
async fn an_undecodable_record_is_dead_lettered_as_it_was_and_the_next_is_handled() {
    #[kafka_listener(topic = "${topic}", backoff = "1h", max_backoff = "1h")]
    async fn strict(Json(order): Json<Order>, State(notes): State<Notes>) {
        notes.push(order.dish);
    }

    let stage = good_and_bad_orders();
    assert_eq!(stage.run(listener!(strict)).await, ["soup", "tea"]);
    let dead = stage.dead_letters();
    let values: Vec<_> = dead.iter().map(|letter| letter.value.as_deref()).collect();
    assert_eq!(values, [Some(&b"{\xff"[..]), None, Some(b"{}")]);
    for (letter, cause) in dead.iter().zip(["invalid utf-8", "take an `Option`", "missing field `dish`"]) {
        assert!(reason(letter).contains(cause), "{}", reason(letter));
    }
}

#[tokio::test]
async fn a_result_argument_hands_over_the_failure() {
    #[kafka_listener(topic = "${topic}")]
    async fn lenient(
        order: Result<Option<Json<Order>>, DecodeError>,
        raw: Option<Bytes>,
        State(notes): State<Notes>,
    ) {
        notes.push(match order {
            Ok(Some(Json(order))) => order.dish,
            Ok(None) => "tombstone".to_owned(),
            Err(_) => format!("{} bad bytes", raw.unwrap().len()),
        });
    }

    let stage = good_and_bad_orders();
    assert_eq!(
        stage.run(listener!(lenient)).await,
        ["soup", "2 bad bytes", "tombstone", "2 bad bytes", "tea"]
    );
    assert!(stage.dead_letters().is_empty());
}

/// Stands for a schema registry that is down for its first two look-ups.
#[derive(Clone, Default)]
struct Registry(Arc<AtomicU32>);

struct WithSchema(String);

impl Encode for WithSchema {
    fn encode<'a>(
        &'a self,
        buffer: &'a mut Vec<u8>,
        context: &mut EncodeContext<'_>,
    ) -> Result<Option<&'a [u8]>, EncodeError> {
        context.state::<Registry>()?;
        let subject = format!("{}-{}", context.topic(), context.part());
        context.headers_mut().insert("subject", subject);
        buffer.extend(self.0.bytes().rev());
        Ok(Some(buffer))
    }
}

impl Decode for WithSchema {
    async fn decode(bytes: &[u8], context: &DecodeContext<'_>) -> Result<Self, DecodeError> {
        tokio::task::yield_now().await;
        if context.state::<Registry>()?.0.fetch_add(1, SeqCst) < 2 {
            return Err(DecodeError::transient("the registry is down"));
        }
        assert_eq!(context.part(), Part::Value);
        assert_eq!(context.headers().get_str("subject"), Some(format!("{}-value", context.topic()).as_str()));
        Ok(Self(bytes.iter().rev().map(|byte| char::from(*byte)).collect()))
    }

    fn required_states() -> Vec<StateType> {
        vec![StateType::of::<Registry>()]
    }
}

#[tokio::test]
async fn a_codec_can_use_state_and_headers_and_wait_and_fail_for_a_while() {
    #[kafka_listener(topic = "${topic}")]
    async fn with_schema(value: WithSchema, Attempt(attempt): Attempt, State(notes): State<Notes>) {
        notes.push(format!("{} at attempt {attempt}", value.0));
    }

    let stage = Stage::new(1);
    let refusal = stage.app().listeners(listeners![with_schema]).start().await.unwrap_err().to_string();
    assert!(refusal.contains("with_schema") && refusal.contains("Registry"), "{refusal}");

    let app =
        stage.app().state(Registry::default()).listeners(listeners![with_schema]).start().await.unwrap();
    app.template().send(&stage.topic, WithSchema("abc".to_owned())).await.unwrap();
    stage.caught_up().await;
    app.shutdown().await.unwrap();
    assert_eq!(stage.kafka.read(&stage.topic)[0].text(), "cba");
    assert_eq!(stage.notes.all(), ["abc at attempt 3"]);
}
