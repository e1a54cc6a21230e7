//! Checks what a producer sent. The checks come in Kafka's order, so that a batch with several faults gets
//! the error that Kafka would give.

use bytes::Bytes;
use kafka_protocol::ResponseError::{
    self, CorruptMessage, InvalidRecord, InvalidTimestamp, InvalidTxnState, MessageTooLarge,
    UnsupportedCompressionType,
};

use super::{
    BadBatch, Batch, BatchBuilder, Codec, HEADER_BYTES, Header, NO_TIMESTAMP, NewBatch, RawRecord, Unpacked,
};
use crate::error::ApiError;

pub(crate) const FIRST_PRODUCE_WITH_ZSTD: i16 = 7;

/// The most record errors in one response. A small compressed batch can hold a huge number of invalid
/// records.
const MAX_RECORD_ERRORS: usize = 1000;

/// The topic settings against which a batch is validated.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct BatchRules {
    /// `max.message.bytes`.
    pub max_bytes: usize,
    /// True if `cleanup.policy` includes `compact`.
    pub needs_keys: bool,
    /// True if `message.timestamp.type` is `LogAppendTime`.
    pub log_append_time: bool,
    /// `message.timestamp.before.max.ms`.
    pub timestamp_before_max_ms: i64,
    /// `message.timestamp.after.max.ms`.
    pub timestamp_after_max_ms: i64,
    /// `compression.type`, or `None` for `producer`.
    pub codec: Option<Codec>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Rejection {
    pub api_error: ApiError,
    /// The index in the batch of each record at fault, and why.
    pub record_errors: Vec<(i32, String)>,
}

impl From<ApiError> for Rejection {
    fn from(api_error: ApiError) -> Self {
        Rejection { api_error, record_errors: Vec::new() }
    }
}

impl From<BadBatch> for Rejection {
    fn from(bad: BadBatch) -> Self {
        let error = match bad {
            BadBatch::Incomplete | BadBatch::Format(0 | 1) | BadBatch::Record(_) => InvalidRecord,
            BadBatch::Length(_) | BadBatch::Format(_) | BadBatch::Checksum => CorruptMessage,
            BadBatch::UnknownCodec(_) | BadBatch::Compression(_) => ResponseError::UnknownServerError,
            BadBatch::Inflated(_) => MessageTooLarge,
        };
        reject(error, format!("The records are refused, because {bad}."))
    }
}

fn reject(error: ResponseError, message: impl Into<String>) -> Rejection {
    ApiError::new(error, message).into()
}

/// Checks the `records` of one partition in a Produce request of `version`.
pub(crate) fn validate(
    records: &Bytes,
    version: i16,
    rules: &BatchRules,
    now: i64,
) -> Result<NewBatch, Rejection> {
    let batch = sole_batch(records, version)?;
    let sent = batch.header;
    if sent.base_offset != 0 {
        return Err(reject(
            InvalidRecord,
            format!("The batch's base offset is {}, not 0.", sent.base_offset),
        ));
    }
    check_size(&sent, rules)?;
    batch.check_crc()?;
    check_header(&sent)?;

    let mut unpacked = batch.unpack()?;
    unpacked.header.set_log_append_time(None);
    let found = check_records(&unpacked, sent.log_append_time().is_some(), rules, now)?;
    let codec = rules.codec.unwrap_or(sent.codec()?);
    if codec == sent.codec()? && codec != Codec::None && !found.numbered_in_order {
        return Err(reject(
            ResponseError::UnknownServerError,
            "The compressed records are not numbered from 0 up.",
        ));
    }
    let (mut header, body) = if codec == sent.codec()? && found.numbered_in_order {
        (Header { max_timestamp: found.max_timestamp, ..sent }, records.slice(HEADER_BYTES..sent.size))
    } else {
        let rewritten = renumber(&unpacked, codec)?;
        check_size(&rewritten.header, rules)?;
        (rewritten.header, rewritten.body)
    };
    header.set_log_append_time(rules.log_append_time.then_some(now));
    // Only compaction may set the delete horizon, so clear any that the producer sent.
    header.set_delete_horizon(None);
    Ok(if header == sent { NewBatch { header, body } } else { NewBatch::sealed(header, body) })
}

fn sole_batch(records: &[u8], version: i16) -> Result<Batch<'_>, Rejection> {
    let batch = Batch::parse(records)?;
    if batch.header.codec()? == Codec::Zstd && version < FIRST_PRODUCE_WITH_ZSTD {
        return Err(reject(
            UnsupportedCompressionType,
            format!("Produce version {version} cannot carry zstd."),
        ));
    }
    // Like Kafka, ignore an incomplete second batch.
    match Batch::parse(&records[batch.header.size..]) {
        Err(BadBatch::Incomplete) => Ok(batch),
        Err(bad) => Err(bad.into()),
        Ok(_) => Err(reject(InvalidRecord, "A Produce request may carry only one batch for a partition.")),
    }
}

fn check_size(header: &Header, rules: &BatchRules) -> Result<(), Rejection> {
    if header.size <= rules.max_bytes {
        return Ok(());
    }
    let message =
        format!("The batch has {} bytes, and max.message.bytes is {}.", header.size, rules.max_bytes);
    Err(reject(MessageTooLarge, message))
}

fn check_header(header: &Header) -> Result<(), Rejection> {
    let (count, offsets) = (header.record_count, header.next_offset());
    if count <= 0 || i64::from(count) != offsets {
        Err(reject(
            InvalidRecord,
            format!("The batch says that it has {count} records and {offsets} offsets."),
        ))
    } else if header.is_control() {
        Err(reject(InvalidRecord, "Clients may not write control batches."))
    } else if header.has_producer() && !header.has_sequence() {
        Err(reject(
            InvalidRecord,
            format!("The batch has a producer id and sequence {}.", header.base_sequence),
        ))
    } else if header.is_transactional() && !header.has_producer() {
        Err(reject(InvalidTxnState, "The batch is transactional, and has no producer id."))
    } else {
        Ok(())
    }
}

struct Found {
    max_timestamp: i64,
    numbered_in_order: bool,
}

fn check_records(
    unpacked: &Unpacked<'_>,
    claims_append_time: bool,
    rules: &BatchRules,
    now: i64,
) -> Result<Found, Rejection> {
    let mut found = Found { max_timestamp: NO_TIMESTAMP, numbered_in_order: true };
    let (mut error, mut record_errors) = (InvalidRecord, Vec::new());
    let earliest = now.saturating_sub(rules.timestamp_before_max_ms);
    let latest = now.saturating_add(rules.timestamp_after_max_ms);
    for (record, index) in unpacked.records().zip(0..=i32::MAX) {
        let RawRecord { offset, timestamp, key, .. } = record?;
        found.max_timestamp = found.max_timestamp.max(timestamp);
        found.numbered_in_order &= offset == i64::from(index);
        let has_own_time = !rules.log_append_time && timestamp != NO_TIMESTAMP;
        let fault = if rules.needs_keys && key.is_none() {
            "A compacted topic takes no record without a key.".to_owned()
        } else if has_own_time && !(earliest..=latest).contains(&timestamp) {
            error = InvalidTimestamp;
            format!("Timestamp {timestamp} is outside the topic's range, {earliest} to {latest}.")
        } else if !has_own_time && claims_append_time {
            error = InvalidTimestamp;
            "A producer may not set the timestamp type to LogAppendTime.".to_owned()
        } else {
            continue;
        };
        record_errors.push((index, fault));
        if record_errors.len() == MAX_RECORD_ERRORS {
            break;
        }
    }
    match record_errors.first() {
        None => Ok(found),
        Some((index, fault)) => Err(Rejection {
            api_error: ApiError::new(error, format!("Record {index}: {fault}")),
            record_errors,
        }),
    }
}

fn renumber(unpacked: &Unpacked<'_>, codec: Codec) -> Result<NewBatch, BadBatch> {
    let mut builder = BatchBuilder::replacing(&unpacked.header, None);
    for (record, offset) in unpacked.records().zip(0..) {
        builder.keep(&RawRecord { offset, ..record? });
    }
    Ok(builder.finish(codec))
}
