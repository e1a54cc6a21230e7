use std::collections::BTreeMap;

use bytes::Bytes;

use super::*;
use crate::record::Headers;

fn encode(value: impl Encode) -> Result<Option<Vec<u8>>, EncodeError> {
    let (mut buffer, mut headers) = (Vec::new(), Headers::new());
    let encoded = value.encode(&mut buffer, &mut EncodeContext::new("topic", Part::Value, &mut headers))?;
    Ok(encoded.map(<[u8]>::to_vec))
}

fn decode<T: Decode>(bytes: &[u8]) -> Result<T, DecodeError> {
    pollster::block_on(DecodeContext::new("topic", Part::Value).decode(Some(bytes)))
}

fn decode_null<T: Decode>() -> Result<T, DecodeError> {
    pollster::block_on(DecodeContext::new("topic", Part::Value).decode(None))
}

#[test]
fn null_and_empty_stay_apart() {
    assert_eq!(encode(Tombstone).unwrap(), None);
    assert_eq!(encode(None::<&str>).unwrap(), None);
    assert_eq!(encode("").unwrap(), Some(Vec::new()));
    assert_eq!(decode::<Option<Bytes>>(b"").unwrap(), Some(Bytes::new()));
    assert_eq!(decode_null::<Option<Bytes>>().unwrap(), None);
    assert_eq!(
        decode_null::<String>().unwrap_err().to_string(),
        "cannot decode the value: it is null; take an `Option` to accept that"
    );
}

#[test]
fn a_json_null_is_not_a_tombstone() {
    assert_eq!(encode(Json(None::<u8>)).unwrap().unwrap(), b"null");
    assert_eq!(decode::<Json<Option<u8>>>(b"null").unwrap(), Json(None));
    assert!(decode::<Option<Json<u8>>>(b"null").is_err());
    assert!(decode_null::<Json<Option<u8>>>().is_err());
}

#[test]
fn json_from_a_windows_file_reads_the_same() {
    assert_eq!(decode::<Json<Vec<u8>>>("\u{feff} [1, 2]\r\n".as_bytes()).unwrap(), Json(vec![1, 2]));
}

#[test]
fn json_that_is_nested_without_end_is_refused() {
    let error = decode::<Json<serde_json::Value>>("[".repeat(1_000_000).as_bytes()).unwrap_err();
    assert!(error.to_string().contains("recursion limit"), "{error}");
}

#[test]
fn a_value_that_json_cannot_hold_is_an_error() {
    let error = encode(Json(BTreeMap::from([((1, 2), 3)]))).unwrap_err();
    assert_eq!(error.to_string(), "key must be a string");
}

#[test]
fn numbers_are_written_as_java_writes_them() {
    assert_eq!(encode(BigEndian(-2_i32)).unwrap().unwrap(), [0xff, 0xff, 0xff, 0xfe]);
    assert_eq!(encode(BigEndian(1.0_f64)).unwrap().unwrap(), [0x3f, 0xf0, 0, 0, 0, 0, 0, 0]);
    assert_eq!(encode(Text(-2)).unwrap().unwrap(), b"-2");
    assert_eq!(decode::<BigEndian<i64>>(&[0, 0, 0, 0, 0, 0, 1, 2]).unwrap(), BigEndian(258));
    assert_eq!(decode::<Text<u16>>(b"258").unwrap(), Text(258));
}

#[test]
fn a_number_of_the_wrong_width_is_an_error() {
    let error = decode::<BigEndian<i64>>(&[0, 0, 1, 2]).unwrap_err();
    assert_eq!(error.to_string(), "cannot decode the value: a big-endian i64 has 8 bytes, not 4");
    assert!(decode::<Text<u8>>(b"256").is_err());
}

#[test]
fn a_result_takes_bad_bytes_but_not_a_transient_failure() {
    #[derive(Debug)]
    struct NeedsRegistry;

    impl Decode for NeedsRegistry {
        async fn decode(_: &[u8], context: &DecodeContext<'_>) -> Result<Self, DecodeError> {
            context.state::<u8>().map(|_| Self)
        }
    }

    let handed = decode::<Result<String, DecodeError>>(b"\xff").unwrap().unwrap_err();
    assert_eq!((handed.part(), handed.is_transient()), (Some(Part::Value), false));
    assert!(decode_null::<Result<String, DecodeError>>().unwrap().is_err());
    assert!(decode::<Result<NeedsRegistry, DecodeError>>(b"").unwrap_err().is_transient());
}

#[test]
fn each_type_of_state_is_held_once() {
    let mut states = States::default();
    assert!(states.set(1_u8) && states.set("two") && !states.set(3_u8));
    assert_eq!(
        (states.get::<u8>(), states.get::<&str>(), states.get::<u16>()),
        (Some(&3), Some(&"two"), None)
    );
}

#[test]
fn a_context_returns_the_newest_state_of_each_type_that_it_was_lent() {
    let decoding =
        DecodeContext::new("topic", Part::Value).with_state(&1_u8).with_state(&"a").with_state(&2_u8);
    assert_eq!((decoding.state::<u8>().unwrap(), decoding.state::<&str>().unwrap()), (&2, &"a"));
    assert!(decoding.state::<u16>().unwrap_err().is_transient());

    let (mut headers, mut of_the_app) = (Headers::new(), States::default());
    of_the_app.set(3_u16);
    let encoding =
        EncodeContext::new("topic", Part::Key, &mut headers).with_state(&1_u8).with_states(&of_the_app);
    assert_eq!((encoding.state::<u8>().unwrap(), encoding.state::<u16>().unwrap()), (&1, &3));
    assert!(encoding.state::<u32>().unwrap_err().to_string().contains("`u32`"));
}

#[test]
#[should_panic = "at most four states"]
fn a_fifth_state_is_refused() {
    let _ = [(); 5].iter().fold(DecodeContext::new("topic", Part::Value), DecodeContext::with_state);
}
