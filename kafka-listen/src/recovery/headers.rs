//! The headers on dead letters and retries, with Spring Kafka's names and encodings.
//!
//! A retry record has the original's headers, followed by a block of ours that starts with `retry_topic-attempts`.
//! The original headers can therefore be restored exactly, whatever their names.

use std::time::{Duration, SystemTime};

use crate::handler::Failure;
use crate::record::epoch_millis;
use crate::record::{Headers, RawHeaders, RawRecord, TimestampType, TopicName};

pub(super) const DEAD_LETTER_PREFIX: &str = "kafka_dlt-";
pub(super) const RETRY_PREFIX: &str = "kafka_";

/// Spring uses this one header name on both dead letters and retries.
pub(super) const GROUP: &str = "kafka_dlt-original-consumer-group";

/// The number of the attempt that the record is waiting for.
const ATTEMPT: &str = "retry_topic-attempts";
const DUE: &str = "retry_topic-backoff-timestamp";
const FIRST_TIMESTAMP: &str = "retry_topic-original-timestamp";

const FULL_TEXT_BYTES: usize = 16 << 10;
const BRIEF_TEXT_BYTES: usize = 256;

/// How much the headers say about a failure. Less detail makes a copy smaller.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Detail {
    Full,
    /// A short message, and no list of causes.
    Brief,
    /// Only where the record came from.
    Origin,
    /// A dead letter gets no failure headers at all. A retry still gets its origin, which it needs.
    Least,
}

/// A record as it was on the topic that the listener first read it from.
pub(super) struct RecordOrigin {
    pub(super) topic: TopicName,
    pub(super) partition: i32,
    offset: i64,
    timestamp: i64,
    timestamp_type: Vec<u8>,
    headers: Headers,
}

impl RecordOrigin {
    pub(super) fn of(record: RawRecord<'_>, is_retry: bool) -> Self {
        is_retry.then(|| Self::of_retry(record.headers())).flatten().unwrap_or_else(|| Self {
            topic: record.topic().clone(),
            partition: record.partition(),
            offset: record.offset(),
            timestamp: record.timestamp(),
            timestamp_type: Vec::from(match record.timestamp_type() {
                TimestampType::NotAvailable => "NoTimestampType",
                TimestampType::CreateTime => "CreateTime",
                TimestampType::LogAppendTime => "LogAppendTime",
            }),
            headers: record.shared_headers(),
        })
    }

    fn of_retry(headers: RawHeaders<'_>) -> Option<Self> {
        let (originals, _) =
            headers.clone().enumerate().filter(|(_, (name, _))| *name == ATTEMPT.as_bytes()).last()?;
        let field = |name: &str| headers.get(format!("{RETRY_PREFIX}original-{name}"));
        Some(Self {
            topic: str::from_utf8(field("topic")?)
                .ok()
                .filter(|topic| crate::config::check_topic_name(topic).is_ok())?
                .into(),
            partition: integer(field("partition")?)?.try_into().ok()?,
            offset: integer(field("offset")?)?,
            timestamp: integer(field("timestamp")?)?,
            timestamp_type: field("timestamp-type")?.to_vec(),
            headers: headers.clone().take(originals).collect(),
        })
    }

    pub(super) fn dead_letter_headers(&self, group: &str, failure: &Failure, detail: Detail) -> Headers {
        let kept = self.headers.iter().filter(|(name, _)| !name.starts_with(DEAD_LETTER_PREFIX.as_bytes()));
        let mut headers = kept.collect();
        if detail != Detail::Least {
            self.describe(&mut headers, DEAD_LETTER_PREFIX, group, failure, detail);
        }
        headers
    }

    pub(super) fn retry_headers(
        &self,
        group: &str,
        failure: &Failure,
        next: NextAttempt,
        detail: Detail,
    ) -> Headers {
        let mut headers = self.headers.clone();
        headers.append(ATTEMPT, i32::try_from(next.attempt).unwrap_or(i32::MAX).to_be_bytes());
        // The due time is rounded up so that no retry is early. Spring reads these two timestamps at any length.
        headers.append(DUE, epoch_millis(next.due).saturating_add(1).to_be_bytes());
        headers.append(FIRST_TIMESTAMP, self.timestamp.to_be_bytes());
        self.describe(&mut headers, RETRY_PREFIX, group, failure, detail);
        headers
    }

    fn describe(&self, headers: &mut Headers, prefix: &str, group: &str, failure: &Failure, detail: Detail) {
        headers.append(format!("{prefix}original-topic"), self.topic.as_str());
        headers.append(format!("{prefix}original-partition"), self.partition.to_be_bytes());
        headers.append(format!("{prefix}original-offset"), self.offset.to_be_bytes());
        headers.append(format!("{prefix}original-timestamp"), self.timestamp.to_be_bytes());
        headers.append(format!("{prefix}original-timestamp-type"), &self.timestamp_type);
        headers.append(GROUP, group);

        let limit = match detail {
            Detail::Full => FULL_TEXT_BYTES,
            Detail::Brief => BRIEF_TEXT_BYTES,
            Detail::Origin | Detail::Least => return,
        };
        let (kind, messages) = (failure.type_name(), failure.messages());
        let exception = if failure.is_key_failure() { "key-exception" } else { "exception" };
        let mut add = |name: &str, text: &str| headers.append(name, cut(text, limit));
        add(&format!("{prefix}{exception}-fqcn"), kind);
        add(&format!("{prefix}{exception}-message"), &messages.join("; "));
        if detail == Detail::Full {
            // Spring's outer exception is its own wrapper, so readers look in this header for the handler's error.
            add(&format!("{prefix}exception-cause-fqcn"), kind);
            add(
                &format!("{prefix}{exception}-stacktrace"),
                &format!("{kind}: {}", messages.join("\nCaused by: ")),
            );
        }
    }
}

/// The attempt that a retry waits for.
#[derive(Debug, Clone, Copy)]
pub(super) struct NextAttempt {
    pub(super) attempt: u32,
    pub(super) due: SystemTime,
}

/// The number of attempts that a record had before it was copied to its retry topic.
pub(crate) fn attempts_made(record: RawRecord<'_>) -> u32 {
    let next = record.headers().get(ATTEMPT).and_then(integer).and_then(|next| u32::try_from(next).ok());
    next.map_or(0, |next| next.saturating_sub(1))
}

/// When a record on a retry topic may be tried again.
pub(crate) fn due(record: RawRecord<'_>) -> Option<SystemTime> {
    let millis = integer(record.headers().get(DUE)?)?;
    SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(millis.try_into().ok()?))
}

/// The group that a record on a retry topic belongs to.
pub(super) fn group(record: RawRecord<'_>) -> Option<&[u8]> {
    record.headers().get(GROUP)
}

/// Reads a signed big-endian number of 1 to 8 bytes.
pub(super) fn integer(bytes: &[u8]) -> Option<i64> {
    let (first, rest) = bytes.split_first().filter(|_| bytes.len() <= 8)?;
    Some(rest.iter().fold(i64::from(first.cast_signed()), |number, byte| number << 8 | i64::from(*byte)))
}

/// At most `limit` bytes of `text`, in whole characters.
fn cut(text: &str, limit: usize) -> &str {
    (0..=limit.min(text.len())).rev().find_map(|end| text.get(..end)).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::{Chunk, ChunkBuilder};

    fn record(topic: &str, offset: i64, headers: &Headers) -> Chunk {
        let mut chunk = ChunkBuilder::with_capacity(topic.into(), 2, 1, 0);
        chunk.push(offset, 1_000 + offset, TimestampType::CreateTime, -1, None, None, headers);
        chunk.finish()
    }

    #[test]
    fn a_record_comes_through_retry_topics_with_its_own_headers_and_origin() {
        // As on a dead letter of Spring's that was put back on its topic.
        let mut own =
            Headers::new().with(ATTEMPT, [9]).with("kafka_original-topic", "old").with(b"\xff\0", "");
        own.append_null("null");
        let (failure, mut chunk) = (Failure::new("no"), record("orders", 7, &own));
        for hop in 0..2 {
            let next = NextAttempt { attempt: 4 + hop, due: SystemTime::UNIX_EPOCH + Duration::from_secs(5) };
            let headers =
                RecordOrigin::of(chunk.get(0), hop > 0).retry_headers("g", &failure, next, Detail::Full);
            chunk = record("orders-g-retry-1", 99, &headers);
            assert_eq!(attempts_made(chunk.get(0)), 3 + hop);
            assert_eq!(due(chunk.get(0)), Some(next.due + Duration::from_millis(1)));
            assert_eq!(group(chunk.get(0)), Some(&b"g"[..]));
        }
        let origin = RecordOrigin::of(chunk.get(0), true);
        assert_eq!(
            (&*origin.topic, origin.partition, origin.offset, origin.timestamp),
            ("orders", 2, 7, 1_007)
        );
        assert_eq!(origin.dead_letter_headers("g", &failure, Detail::Least), own);
    }

    #[test]
    fn a_foreign_record_on_a_retry_topic_is_its_own_origin_and_is_due_now() {
        let chunk = record("orders-g-retry-1", 3, &Headers::new().with(ATTEMPT, [0xff]).with(DUE, [1; 9]));
        assert_eq!(RecordOrigin::of(chunk.get(0), true).topic, "orders-g-retry-1");
        assert_eq!((attempts_made(chunk.get(0)), due(chunk.get(0))), (0, None));
    }

    #[test]
    fn numbers_are_read_at_any_length_that_spring_writes() {
        assert_eq!(integer(&[0x01, 0x8b, 0xcf, 0xe5, 0x68, 0x00]), Some(1_700_000_000_000));
        assert_eq!([&[2][..], &(-1_i64).to_be_bytes(), &[]].map(integer), [Some(2), Some(-1), None]);
    }

    #[test]
    fn a_long_message_is_cut_between_characters() {
        let (failure, chunk) = (Failure::new("€".repeat(100_000)), record("orders", 0, &Headers::new()));
        for (detail, limit) in [(Detail::Full, FULL_TEXT_BYTES), (Detail::Brief, BRIEF_TEXT_BYTES)] {
            let headers = RecordOrigin::of(chunk.get(0), false).dead_letter_headers("g", &failure, detail);
            assert_eq!(headers.get_str("kafka_dlt-exception-message"), Some(&*"€".repeat(limit / 3)));
        }
    }
}
