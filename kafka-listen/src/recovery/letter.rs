//! Reads a dead letter, ours or Spring's, and removes the headers that its failure added.

use super::headers::{DEAD_LETTER_PREFIX, GROUP, RETRY_PREFIX, integer};
use super::replay::{REPLAY_FOR, address_replay};
use crate::config::check_topic_name;
use crate::record::{Headers, RawRecord};

/// How many times the record has been replayed, in decimal. A replayed record keeps this header like any of its own,
/// so its next dead letter has it too.
const REPLAYS: &str = "kafka_listen-replays";

/// The headers that Spring's retry topics add. A replayed record that kept them would skip its retries.
const RETRY_PREFIXES: [&str; 4] =
    ["kafka_original-", "kafka_exception-", "kafka_key-exception-", "retry_topic-"];

/// Spring treats a record that arrives with one of these headers as undecodable.
const DECODE_FAILURE_PREFIX: &str = "springDeserializerException";

/// What a record's headers say of its failure. Any of it may be missing.
#[derive(Clone, Copy)]
pub(crate) struct Letter<'a> {
    pub(crate) record: RawRecord<'a>,
    pub(crate) topic: Option<&'a str>,
    pub(crate) partition: Option<i32>,
    pub(crate) offset: Option<i64>,
    pub(crate) timestamp: Option<i64>,
    pub(crate) group: Option<&'a str>,
    pub(crate) error_type: Option<&'a [u8]>,
    pub(crate) error: Option<&'a [u8]>,
    pub(crate) stack_trace: Option<&'a [u8]>,
    pub(crate) replays: u32,
    /// The letter came from the end of Spring's retry topics, where the headers have different names.
    has_retry_names: bool,
}

impl<'a> Letter<'a> {
    pub(crate) fn read(record: RawRecord<'a>) -> Self {
        let fields = |prefix: &'static str| {
            record
                .headers()
                .filter_map(move |(name, value)| Some((name.strip_prefix(prefix.as_bytes())?, value?)))
        };
        let has_origin = |prefix| fields(prefix).any(|(name, _)| name == b"original-topic");
        let has_retry_names = !has_origin(DEAD_LETTER_PREFIX) && has_origin(RETRY_PREFIX);
        let prefix = if has_retry_names { RETRY_PREFIX } else { DEAD_LETTER_PREFIX };

        // Spring may repeat a header at each hop. After retry topics the first one names the source, else the last.
        let of_source = |values: &mut dyn Iterator<Item = &'a [u8]>| {
            if has_retry_names { values.next() } else { values.last() }
        };
        // The headers about a key that could not be decoded have `key-` before the usual name.
        let values = |wanted: &'static str| {
            let named = fields(prefix)
                .filter(move |(name, _)| name.strip_prefix(b"key-").unwrap_or(name) == wanted.as_bytes());
            named.map(|(_, value)| value)
        };
        let (origin, failure) = (|name| of_source(&mut values(name)), |name| values(name).last());
        let text = |bytes: Option<&'a [u8]>| str::from_utf8(bytes?).ok().filter(|text| !text.is_empty());
        Self {
            record,
            topic: text(origin("original-topic")).filter(|topic| check_topic_name(topic).is_ok()),
            partition: origin("original-partition").and_then(|bytes| integer(bytes)?.try_into().ok()),
            offset: origin("original-offset").and_then(integer),
            timestamp: origin("original-timestamp").and_then(integer),
            group: text(of_source(&mut record.headers().get_all(GROUP).flatten())),
            error_type: failure("exception-cause-fqcn").or_else(|| failure("exception-fqcn")),
            error: failure("exception-message"),
            stack_trace: failure("exception-stacktrace"),
            replays: record.headers().get_str(REPLAYS).and_then(|count| count.parse().ok()).unwrap_or(0),
            has_retry_names,
        }
    }

    /// The headers that the record had before it failed, without those that a replay adds.
    pub(crate) fn own_headers(&self) -> impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> + use<'a> {
        let of_retries: &[&str] = if self.has_retry_names { &RETRY_PREFIXES } else { &[] };
        let added = [DEAD_LETTER_PREFIX, DECODE_FAILURE_PREFIX, REPLAYS, REPLAY_FOR].iter().chain(of_retries);
        self.record
            .headers()
            .filter(move |(name, _)| !added.clone().any(|prefix| name.starts_with(prefix.as_bytes())))
    }

    /// The headers for a replay to `topic`, addressed to one group or to all.
    pub(crate) fn replay_headers(&self, topic: &str, group: Option<&str>) -> Headers {
        let mut headers: Headers = self.own_headers().collect();
        headers.append(REPLAYS, self.replays.saturating_add(1).to_string());
        if let Some(group) = group {
            address_replay(&mut headers, topic, group);
        }
        headers
    }
}
