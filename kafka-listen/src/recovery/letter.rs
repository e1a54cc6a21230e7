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

        let (mut origin, mut failure) = ([None; 4], [None; 4]);
        for (name, value) in fields(prefix) {
            let slot = match name.strip_prefix(b"key-").unwrap_or(name) {
                b"original-topic" => &mut origin[0],
                b"original-partition" => &mut origin[1],
                b"original-offset" => &mut origin[2],
                b"original-timestamp" => &mut origin[3],
                b"exception-fqcn" => &mut failure[0],
                b"exception-cause-fqcn" => &mut failure[1],
                b"exception-message" => &mut failure[2],
                b"exception-stacktrace" => &mut failure[3],
                _ => continue,
            };
            // Spring may repeat a header at each hop. After retry topics the first one names the source, else the last.
            if !(has_retry_names && slot.is_some() && name.starts_with(b"original-")) {
                *slot = Some(value);
            }
        }
        let mut groups = record.headers().get_all(GROUP).flatten();
        let group = if has_retry_names { groups.next() } else { groups.last() };
        let ([topic, partition, offset, timestamp], [wrapper, cause, error, stack_trace]) = (origin, failure);
        let text = |bytes: Option<&'a [u8]>| str::from_utf8(bytes?).ok().filter(|text| !text.is_empty());
        Self {
            record,
            topic: text(topic).filter(|topic| check_topic_name(topic).is_ok()),
            partition: partition.and_then(integer).and_then(|partition| partition.try_into().ok()),
            offset: offset.and_then(integer),
            timestamp: timestamp.and_then(integer),
            group: text(group),
            error_type: cause.or(wrapper),
            error,
            stack_trace,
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
