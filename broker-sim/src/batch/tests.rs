use bytes::{Bytes, BytesMut};
use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::records::RecordBatchDecoder;
use proptest::collection::vec;
use proptest::prelude::*;

use super::*;

const NOW: i64 = 1_700_000_000_000;
const VERSION: i16 = 13;
const RULES: BatchRules = BatchRules {
    max_bytes: 1 << 20,
    needs_keys: false,
    log_append_time: false,
    timestamp_before_max_ms: i64::MAX,
    timestamp_after_max_ms: 3_600_000,
    codec: None,
};

type Owned = (i64, i64, Option<Vec<u8>>, Option<Vec<u8>>);

fn bytes_of(batch: &NewBatch) -> Bytes {
    batch.to_vec().into()
}

fn three(codec: Codec) -> NewBatch {
    let mut builder = BatchBuilder::new();
    builder.push(NOW, Some(b"a"), Some(b"one"));
    builder.push(NOW + 5, None, Some(b""));
    builder.push(NOW - 5, Some(b"c"), None);
    builder.finish(codec)
}

/// [`three`] with a changed header and a checksum to match.
fn changed(change: impl FnOnce(&mut Header)) -> Bytes {
    let NewBatch { mut header, body } = three(Codec::None);
    change(&mut header);
    bytes_of(&NewBatch::sealed(header, body))
}

fn records_of(bytes: &[u8]) -> Vec<Owned> {
    assert_eq!(Batch::parse(bytes).unwrap().check_crc(), Ok(()));
    let mut records = Vec::new();
    let keep = |_: &Header, it: RawRecord<'_>| {
        records.push((it.offset, it.timestamp, it.key.map(Vec::from), it.value.map(Vec::from)));
    };
    for_each_record(bytes, keep).unwrap();
    records
}

fn error_of(bytes: &Bytes, rules: &BatchRules) -> ResponseError {
    validate(bytes, VERSION, rules, NOW).unwrap_err().api_error.error
}

#[test]
fn another_decoder_reads_what_the_builder_writes() {
    let records = RecordBatchDecoder::decode(&mut bytes_of(&three(Codec::None))).unwrap().records;
    let seen: Vec<_> = records.iter().map(|it| (it.offset, it.timestamp, it.key.as_deref())).collect();
    assert_eq!(seen, [(0, NOW, Some(&b"a"[..])), (1, NOW + 5, None), (2, NOW - 5, Some(b"c"))]);
}

#[test]
fn a_good_batch_is_kept_byte_for_byte_and_not_copied() {
    for codec in Codec::ALL {
        let sent = bytes_of(&three(codec));
        let kept = validate(&sent, VERSION, &RULES, NOW).unwrap();
        assert_eq!(bytes_of(&kept), sent);
        assert_eq!(kept.body.as_ptr(), sent[HEADER_BYTES..].as_ptr());
    }
}

#[test]
fn each_fault_gets_its_error() {
    let good = bytes_of(&three(Codec::None));
    let with_byte = |at: usize, byte| {
        let mut bytes = BytesMut::from(good.clone());
        bytes[at] = byte;
        bytes.freeze()
    };
    let counted = |count| changed(|it| (it.record_count, it.last_offset_delta) = (count, count - 1));
    let cases = [
        ("empty", Bytes::new(), InvalidRecord),
        ("cut short", good.slice(..good.len() - 1), InvalidRecord),
        ("two batches", [&good[..], &good].concat().into(), InvalidRecord),
        ("old format", with_byte(16, 1), InvalidRecord),
        ("unknown format", with_byte(16, 3), CorruptMessage),
        ("negative length", with_byte(8, 0x80), CorruptMessage),
        ("checksum", with_byte(good.len() - 2, 0x55), CorruptMessage),
        ("base offset", changed(|it| it.base_offset = 1), InvalidRecord),
        ("offset range", changed(|it| it.last_offset_delta = 3), InvalidRecord),
        ("no records", counted(0), InvalidRecord),
        ("more records than counted", counted(2), InvalidRecord),
        ("fewer records than counted", counted(i32::MAX), InvalidRecord),
        ("control", changed(|it| it.attributes = 1 << 5), InvalidRecord),
        ("transactional without a producer", changed(|it| it.attributes = 1 << 4), InvalidTxnState),
        ("no sequence", changed(|it| it.producer_id = 7), InvalidRecord),
        ("future", changed(|it| it.base_timestamp = NOW + 3_600_000), InvalidTimestamp),
    ];
    for (name, bytes, expected) in cases {
        assert_eq!(error_of(&bytes, &RULES), expected, "{name}");
    }
    assert_eq!(error_of(&good, &BatchRules { max_bytes: good.len() - 1, ..RULES }), MessageTooLarge);
    assert_eq!(error_of(&good, &BatchRules { timestamp_before_max_ms: 4, ..RULES }), InvalidTimestamp);
    let zstd = validate(&bytes_of(&three(Codec::Zstd)), 6, &RULES, NOW).unwrap_err();
    assert_eq!(zstd.api_error.error, UnsupportedCompressionType);
}

#[test]
fn a_compacted_topic_names_the_records_without_keys() {
    let rules = BatchRules { needs_keys: true, ..RULES };
    let rejection = validate(&bytes_of(&three(Codec::Lz4)), VERSION, &rules, NOW).unwrap_err();
    assert_eq!(rejection.api_error.error, InvalidRecord);
    assert_eq!(rejection.record_errors.iter().map(|error| error.0).collect::<Vec<_>>(), [1]);
}

#[test]
fn log_append_time_replaces_every_timestamp_without_touching_the_records() {
    let (sent, rules) = (three(Codec::Gzip), BatchRules { log_append_time: true, ..RULES });
    let kept = validate(&bytes_of(&sent), VERSION, &rules, NOW + 99).unwrap();
    assert_eq!(kept.body, sent.body);
    assert_eq!(records_of(&bytes_of(&kept)).iter().map(|it| it.1).collect::<Vec<_>>(), [NOW + 99; 3]);
}

#[test]
fn a_wrong_max_timestamp_is_put_right() {
    let kept = validate(&changed(|it| it.max_timestamp = -1), VERSION, &RULES, NOW).unwrap();
    assert_eq!(bytes_of(&kept), bytes_of(&three(Codec::None)));
}

#[test]
fn recompression_keeps_repeated_headers() {
    let mut builder = BatchBuilder::replacing(&Header { last_offset_delta: 0, ..Header::EMPTY }, None);
    let encoded_headers = &[4, 2, b'h', 2, b'1', 2, b'h', 1];
    builder.keep(&RawRecord { offset: 0, timestamp: NOW, key: None, value: None, encoded_headers });
    let rules = BatchRules { codec: Some(Codec::Zstd), ..RULES };
    let kept = bytes_of(&validate(&bytes_of(&builder.finish(Codec::Gzip)), VERSION, &rules, NOW).unwrap());
    let batch = Batch::parse(&kept).unwrap();
    assert_eq!(batch.header.codec(), Ok(Codec::Zstd));
    let unpacked = batch.unpack().unwrap();
    let headers: Vec<_> = unpacked.records().next().unwrap().unwrap().headers().collect();
    assert_eq!(headers, [(&b"h"[..], Some(&b"1"[..])), (b"h", None)]);
}

#[test]
fn snappy_is_read_bare_and_in_javas_frames() {
    let plain = vec![7; 100_000];
    let bare = snap::raw::Encoder::new().compress_vec(&plain).unwrap();
    let framed = Codec::Snappy.compress(plain.clone());
    assert!(framed.starts_with(b"\x82SNAPPY"));
    assert_eq!(Codec::Snappy.decompress(&bare).unwrap(), plain);
    assert_eq!(Codec::Snappy.decompress(&framed).unwrap(), plain);
}

#[test]
fn decompression_stops_at_the_limit() {
    for codec in [Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd] {
        let packed = codec.compress(vec![0; 100_000]);
        assert_eq!(codec.decompress_within(&packed, 99_999), Err(BadBatch::Inflated(99_999)), "{codec:?}");
        assert_eq!(codec.decompress_within(&packed, 100_000).unwrap().len(), 100_000, "{codec:?}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn records_come_back_as_they_went_in(
        records in vec((any::<i64>(), any::<Option<Vec<u8>>>(), any::<Option<Vec<u8>>>()), 1..20),
        codec in proptest::sample::select(&Codec::ALL[..]),
    ) {
        let mut builder = BatchBuilder::new();
        for (timestamp, key, value) in &records {
            builder.push(*timestamp, key.as_deref(), value.as_deref());
        }
        let expected: Vec<Owned> = records.into_iter().zip(0..).map(|(it, offset)| (offset, it.0, it.1, it.2)).collect();
        prop_assert_eq!(records_of(&bytes_of(&builder.finish(codec))), expected);
    }
}
