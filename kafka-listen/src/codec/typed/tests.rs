use serde::{Deserialize, Serialize};

use super::*;
use crate::codec::States;
use crate::record::{ChunkBuilder, Headers, TimestampType};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename = "com.example.Order")]
struct Order {
    dish: String,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Event {
    #[serde(rename = "order", alias = "com.example.Order")]
    Order(Order),
    #[serde(rename = "a \"quoted\" näme")]
    Cancel {
        reason: String,
    },
    Move(u8, u8),
    Ping,
}

fn soup() -> Order {
    Order { dish: "soup".to_owned() }
}

fn encode(value: impl Serialize, part: Part) -> Result<(Headers, String), EncodeError> {
    let (value, mut buffer, mut headers) = (Typed(value), Vec::new(), Headers::new());
    let body = value.encode(&mut buffer, &mut EncodeContext::new("topic", part, &mut headers))?;
    Ok((headers, String::from_utf8(body.unwrap().to_vec()).unwrap()))
}

fn decode<T: DeserializeOwned + Send + 'static>(id: Option<&str>, body: &str) -> Result<T, String> {
    let mut chunk = ChunkBuilder::with_capacity("topic".into(), 0, 0, 0);
    let headers = id.map(|id| (&b"__TypeId__"[..], Some(id.as_bytes())));
    chunk.push(0, 0, TimestampType::CreateTime, 0, None, Some(body.as_bytes()), headers);
    let (chunk, states) = (chunk.finish(), States::default());
    let context = DecodeContext::of(chunk.get(0), Part::Value, &states);
    let decoded = context.decode(chunk.get(0).value());
    pollster::block_on(decoded).map(|Typed(value)| value).map_err(|error| error.to_string())
}

#[test]
fn the_header_names_the_variant_and_the_body_is_its_content() {
    for (event, id, body) in [
        (Event::Order(soup()), "order", r#"{"dish":"soup"}"#),
        (Event::Cancel { reason: "late".to_owned() }, "a \"quoted\" näme", r#"{"reason":"late"}"#),
        (Event::Move(1, 2), "Move", "[1,2]"),
        (Event::Ping, "Ping", "{}"),
    ] {
        let headers = Headers::new().with("__TypeId__", id);
        assert_eq!(encode(&event, Part::Value).unwrap(), (headers, body.to_owned()));
        assert_eq!(decode(Some(id), body), Ok(event));
    }
}

#[test]
fn a_struct_goes_by_its_own_name_and_a_key_has_its_own_header() {
    let (headers, body) = encode(soup(), Part::Key).unwrap();
    assert_eq!(headers, Headers::new().with("__Key_TypeId__", "com.example.Order"));
    assert_eq!(decode(Some("com.example.Order"), &body), Ok(soup()));
    assert_eq!(decode(Some("com.example.Order"), &body), Ok(Event::Order(soup())));
    assert!(decode::<Order>(Some("Bill"), &body).unwrap_err().contains("its type is `Bill`"));
}

#[test]
fn an_unknown_or_missing_type_is_an_error_unless_a_variant_takes_the_rest() {
    #[derive(Debug, PartialEq, Deserialize)]
    enum Lenient {
        #[serde(other)]
        Other,
    }

    assert!(decode::<Event>(Some("Bill"), "{}").unwrap_err().contains("unknown variant `Bill`"));
    assert!(decode::<Event>(None, "{}").unwrap_err().contains("no `__TypeId__` header"));
    assert!(decode::<Event>(Some("Move"), "[1,2] 3").unwrap_err().contains("trailing characters"));
    assert_eq!(decode(Some("Bill"), r#"{"cents":[1]}"#), Ok(Lenient::Other));
}

#[test]
fn a_type_without_a_name_is_refused_both_ways() {
    assert_eq!(encode([soup()], Part::Value).unwrap_err().to_string(), NO_NAME);
    assert!(decode::<Vec<Order>>(Some("java.util.ArrayList"), "[]").unwrap_err().contains(NO_NAME));
}
