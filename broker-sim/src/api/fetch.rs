//! Fetch: committed batches, parked until there are enough bytes, an error, or no more time.
//!
//! Every fetch is a full one: the reply's session id is 0, which tells a client that it has no session.
//! From version 11 a consumer may also read a follower, as in Kafka, but none is ever sent to one.

use bytes::{BufMut, Bytes};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::FetchPartition;
use kafka_protocol::messages::fetch_response::{
    EpochEndOffset, FetchableTopicResponse, LeaderIdAndEpoch, NodeEndpoint, PartitionData,
};
use kafka_protocol::messages::{FetchRequest, FetchResponse};
use kafka_protocol::protocol::Encodable;
use tokio::time::{Instant, timeout_at};

use super::partition_support::{DEBUGGER, current_leader, find_topic, known_epoch, leader_addresses};
use super::{Api, Call, Outcome, Reply, text};
use crate::batch::{self, Codec};
use crate::broker::Watcher;
use crate::clock::duration;
use crate::error::Refusal;
use crate::log::Log;
use crate::replica::Replica;

const READ_COMMITTED: i8 = 1;

impl Api for FetchRequest {
    async fn serve(self, call: &Call) -> Outcome {
        if !matches!(self.session_epoch, -1 | 0) {
            let response = FetchResponse::default().with_error_code(ResponseError::FetchSessionIdNotFound.code());
            return Outcome::reply(&response, call.version);
        }
        let max_bytes = usize::try_from(self.max_bytes).unwrap_or(0).min(call.broker.fetch_max_bytes);
        let min_bytes = usize::try_from(self.min_bytes).unwrap_or(0).min(max_bytes);
        let deadline = Instant::now() + duration(self.max_wait_ms);
        let mut fetch = Fetch { request: &self, call, max_bytes, bytes: 0, is_urgent: false };
        let mut parts = parts(&self);
        loop {
            let watcher = Watcher::default();
            fetch.read_on(&mut parts, &watcher);
            let is_done = fetch.is_urgent || fetch.bytes >= min_bytes || parts.is_empty() || self.max_wait_ms <= 0;
            if is_done || timeout_at(deadline, watcher.changed()).await.is_err() {
                break;
            }
        }
        let metadata = call.broker.metadata();
        let leaders = parts.iter().map(|part| part.data.current_leader.leader_id.0);
        let addresses = leader_addresses(&metadata, call, leaders).map(|(id, endpoint, rack)| {
            let node = NodeEndpoint::default().with_node_id(id.into()).with_rack(rack.map(text));
            node.with_host(text(&endpoint.host)).with_port(endpoint.port.into())
        });
        let response = FetchResponse::default().with_node_endpoints(addresses.collect());
        encode(&self, &response, parts, call.version).map_or_else(Outcome::Close, Outcome::Reply)
    }

    fn fail(&self, version: i16, error: ResponseError) -> Outcome {
        let mut parts = parts(self);
        parts.iter_mut().for_each(|part| part.fail(error, version));
        encode(self, &FetchResponse::default(), parts, version).map_or_else(Outcome::Close, Outcome::Reply)
    }
}

/// A request in progress.
struct Fetch<'a> {
    request: &'a FetchRequest,
    call: &'a Call,
    max_bytes: usize,
    /// What has been read so far.
    bytes: usize,
    /// Whether there is an error to report, or more to read than this reply will take.
    is_urgent: bool,
}

/// One partition's part of the reply. It grows while the request is parked, so nothing is read twice.
struct Part {
    data: PartitionData,
    batches: Vec<Bytes>,
    bytes: usize,
    next_offset: i64,
}

fn parts(request: &FetchRequest) -> Vec<Part> {
    let part = |wanted: &FetchPartition| Part {
        data: PartitionData::default().with_partition_index(wanted.partition).with_records(Some(Bytes::new())),
        batches: Vec::new(),
        bytes: 0,
        next_offset: wanted.fetch_offset,
    };
    request.topics.iter().flat_map(|topic| &topic.partitions).map(part).collect()
}

impl Part {
    fn fail(&mut self, error: ResponseError, version: i16) {
        let error = match error {
            ResponseError::KafkaStorageError if version < 6 => ResponseError::NotLeaderOrFollower,
            error => error,
        };
        let data = &mut self.data;
        (data.error_code, data.high_watermark, data.last_stable_offset, data.log_start_offset) = (error.code(), -1, -1, -1);
        self.batches.clear();
        self.bytes = 0;
    }
}

impl Fetch<'_> {
    /// Adds what is new in each partition.
    fn read_on(&mut self, parts: &mut [Part], watcher: &Watcher) {
        let (broker, version) = (&self.call.broker, self.call.version);
        let (metadata, mut parts) = (broker.metadata(), parts.iter_mut());
        for wanted in &self.request.topics {
            let topic = find_topic(&metadata, version, &wanted.topic, wanted.topic_id);
            for (wanted, part) in wanted.partitions.iter().zip(&mut parts) {
                let read = topic.and_then(|topic| broker.partition_of(topic, wanted.partition)).and_then(|partition| {
                    part.data.aborted_transactions = (self.request.isolation_level == READ_COMMITTED).then(Vec::new);
                    partition.look_and_watch(watcher, |replica, log| self.read(wanted, part, replica, log))
                });
                let Err(error) = read else { continue };
                part.fail(error, version);
                self.is_urgent = true;
                if let (Ok(topic), 16.., ResponseError::NotLeaderOrFollower | ResponseError::FencedLeaderEpoch) =
                    (topic, version, error)
                {
                    let (leader, epoch) = current_leader(topic, wanted.partition);
                    part.data.current_leader =
                        LeaderIdAndEpoch::default().with_leader_id(leader.into()).with_leader_epoch(epoch);
                }
            }
        }
    }

    fn read(&mut self, wanted: &FetchPartition, part: &mut Part, replica: &Replica, log: &mut Log) -> Result<(), ResponseError> {
        let (version, epoch) = (self.call.version, known_epoch(wanted.current_leader_epoch));
        replica.check_epoch(epoch)?;
        let reader = if version >= 15 { self.request.replica_state.replica_id.0 } else { self.request.replica_id.0 };
        match reader {
            // Followers copy within the process, so whoever claims to be one is not.
            0.. if epoch.is_some() && replica.leader_epoch().is_some() => return Err(ResponseError::UnknownLeaderEpoch),
            0.. => return Err(ResponseError::NotLeaderOrFollower),
            _ if version < 11 && reader != DEBUGGER => drop(replica.check_leader(None)?),
            _ => {}
        }
        let high_watermark = replica.high_watermark();
        let data = &mut part.data;
        (data.high_watermark, data.last_stable_offset, data.log_start_offset) = (high_watermark, high_watermark, log.start_offset());
        if let Some(last_epoch) = known_epoch(wanted.last_fetched_epoch).filter(|_| part.batches.is_empty()) {
            if wanted.fetch_offset < log.start_offset() || replica.end_of_epoch(last_epoch, log).is_none() {
                return Err(ResponseError::OffsetOutOfRange);
            }
            if let Some(end) = replica.divergence(wanted.fetch_offset, last_epoch, log) {
                data.diverging_epoch = EpochEndOffset::default().with_epoch(end.epoch).with_end_offset(end.end_offset);
                self.is_urgent = true;
                return Ok(());
            }
        }

        let room = usize::try_from(wanted.partition_max_bytes).unwrap_or(0).saturating_sub(part.bytes);
        let room = room.min(self.max_bytes.saturating_sub(self.bytes));
        // The first batch goes out whatever its size, so that no consumer is stuck before a large one.
        let fetched = log.read(part.next_offset, high_watermark, room, self.bytes == 0).map_err(Refusal::from)?;
        if version < 10 && batch::batches(&fetched.bytes).flatten().any(|it| it.header.codec() == Ok(Codec::Zstd)) {
            return Err(ResponseError::UnsupportedCompressionType);
        }
        if !fetched.bytes.is_empty() {
            self.bytes += fetched.bytes.len();
            part.bytes += fetched.bytes.len();
            part.next_offset = fetched.next_offset;
            part.batches.push(fetched.bytes);
        }
        self.is_urgent |= self.bytes > 0 && part.next_offset < high_watermark;
        Ok(())
    }
}

/// Encodes `response` with the topics of `request` and their `parts` in it, without copying the batches.
///
/// Each message is encoded with its one long field empty, and then given that field's true length and content.
fn encode(request: &FetchRequest, response: &FetchResponse, parts: Vec<Part>, version: i16) -> Result<Reply, String> {
    let mut encoder = Encoder { reply: Reply::default(), version };
    let topics: Vec<_> = request.topics.iter().filter(|topic| !topic.partitions.is_empty()).collect();
    let topics_at = if version >= 7 { 10 } else { 4 };
    encoder.reply.put(response, version)?;
    let tagged_fields = encoder.reply.fields.split_off(topics_at + encoder.empty_length_bytes());
    encoder.replace_length(topics.len());
    let mut parts = parts.into_iter();
    for topic in topics {
        let head = FetchableTopicResponse::default().with_topic(topic.topic.clone()).with_topic_id(topic.topic_id);
        encoder.open(&head, topic.partitions.len())?;
        for part in parts.by_ref().take(topic.partitions.len()) {
            if part.bytes == 0 {
                encoder.reply.put(&part.data, version)?;
            } else {
                encoder.open(&part.data, part.bytes)?;
                part.batches.into_iter().for_each(|batches| encoder.reply.attach(batches));
                encoder.close();
            }
        }
        encoder.close();
    }
    encoder.reply.fields.extend(tagged_fields);
    Ok(encoder.reply)
}

struct Encoder {
    reply: Reply,
    version: i16,
}

impl Encoder {
    fn is_flexible(&self) -> bool {
        self.version >= 12
    }

    fn empty_length_bytes(&self) -> usize {
        if self.is_flexible() { 1 } else { 4 }
    }

    /// Starts a message that has no tagged fields, and whose last field, now empty, is to have `length`.
    fn open(&mut self, message: &impl Encodable, length: usize) -> Result<(), String> {
        self.reply.put(message, self.version)?;
        if self.is_flexible() {
            self.reply.fields.pop();
        }
        self.replace_length(length);
        Ok(())
    }

    fn close(&mut self) {
        if self.is_flexible() {
            self.reply.fields.put_u8(0);
        }
    }

    fn replace_length(&mut self, length: usize) {
        let (is_flexible, empty) = (self.is_flexible(), self.empty_length_bytes());
        let fields = &mut self.reply.fields;
        fields.truncate(fields.len() - empty);
        if !is_flexible {
            return fields.put_u32(length as u32);
        }
        let mut rest = length + 1;
        while rest >= 0x80 {
            fields.put_u8(rest as u8 | 0x80);
            rest >>= 7;
        }
        fields.put_u8(rest as u8);
    }
}
