//! Fetch: reads committed batches. The request is parked until it has `min_bytes`, meets an error, or times
//! out.
//!
//! A `read_committed` fetch stops at the last stable offset. The response includes aborted batches, and a
//! list of aborted transactions that the client uses to drop them.
//!
//! From version 11 a consumer may fetch from a follower, and the leader may redirect it to a follower in its
//! rack.

mod encode;
mod session;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_response::{
    AbortedTransaction, EpochEndOffset, LeaderIdAndEpoch, NodeEndpoint, PartitionData,
};
use kafka_protocol::messages::{FetchRequest, FetchResponse};
use tokio::time::{Instant, timeout_at};

use super::partition_support::{
    DEBUGGING_REPLICA_ID, READ_COMMITTED, current_leader, find_allowed_topic, leader_addresses,
};
use super::{Api, Batches, Outcome, RequestContext, text};
use crate::acl::{Operation, Resource};
use crate::batch::Codec;
use crate::broker::{PartitionFetch, Watcher};
use crate::clock::duration;
use crate::controller::Topic;
use crate::log::{AbortedTxn, Log};
use crate::replica::Replica;
use encode::encode;

/// How much of a response is kept in memory. A response can reach 50 MiB, and reading the remaining batches
/// from disk again while sending costs less than allocating memory for them all.
const MAX_IN_MEMORY_BYTES: usize = 4 << 20;
/// A run of batches smaller than this stays in memory, because it is not worth a separate read and write.
const MIN_ON_DISK_BYTES: usize = 32 << 10;

impl Api for FetchRequest {
    async fn serve(self, cx: &RequestContext) -> Outcome {
        if reader_of(&self, cx.version) >= 0 && !cx.may(Operation::ClusterAction, Resource::Cluster) {
            return self.fail(cx.version, ResponseError::TopicAuthorizationFailed);
        }
        let mut session = match session::resume(&self, cx) {
            Ok(session) => session,
            Err(error) => return self.fail(cx.version, error),
        };
        let max_bytes = usize::try_from(self.max_bytes).unwrap_or(0).min(cx.broker.fetch_max_bytes);
        let min_bytes = usize::try_from(self.min_bytes).unwrap_or(0).min(max_bytes);
        let deadline = Instant::now() + duration(self.max_wait_ms);
        let mut fetch = Fetch { request: &self, cx, max_bytes, bytes: 0, is_urgent: false };
        let mut parts: Vec<_> = session.partitions.drain(..).map(PartitionRead::new).collect();
        loop {
            let watcher = Watcher::default();
            fetch.read_more(&mut parts, &watcher);
            let is_done =
                fetch.is_urgent || fetch.bytes >= min_bytes || parts.is_empty() || self.max_wait_ms <= 0;
            if is_done || timeout_at(deadline, watcher.changed()).await.is_err() {
                break;
            }
        }
        let metadata = cx.broker.metadata();
        let leaders = parts.iter().map(|part| part.data.current_leader.leader_id.0);
        let addresses = leader_addresses(&metadata, cx, leaders).map(|(id, endpoint, rack)| {
            let node = NodeEndpoint::default().with_node_id(id.into()).with_rack(rack.map(text));
            node.with_host(text(&endpoint.host)).with_port(endpoint.port.into())
        });
        let mut response = FetchResponse::default().with_node_endpoints(addresses.collect());
        response.session_id = session::suspend(session, &mut parts, &self, cx);
        encode(&response, &parts, cx.version).map_or_else(Outcome::Close, Outcome::Reply)
    }

    fn fail(&self, version: i16, error: ResponseError) -> Outcome {
        use ResponseError::{FetchSessionIdNotFound, FetchSessionTopicIdError, InvalidFetchSessionEpoch};
        if matches!(error, FetchSessionIdNotFound | FetchSessionTopicIdError | InvalidFetchSessionEpoch) {
            return Outcome::reply(&FetchResponse::default().with_error_code(error.code()), version);
        }
        // The response has no session id, so a client that had a session starts a new one.
        let mut named = Vec::new();
        session::merge(&mut named, self);
        let mut parts: Vec<_> = named.into_iter().map(PartitionRead::new).collect();
        parts.iter_mut().for_each(|part| part.fail(error, version));
        encode(&FetchResponse::default(), &parts, version).map_or_else(Outcome::Close, Outcome::Reply)
    }
}

/// The replica id in the request. It is negative for a consumer.
fn reader_of(request: &FetchRequest, version: i16) -> i32 {
    if version >= 15 { request.replica_state.replica_id.0 } else { request.replica_id.0 }
}

/// A request in progress.
struct Fetch<'a> {
    request: &'a FetchRequest,
    cx: &'a RequestContext,
    max_bytes: usize,
    /// The bytes read so far, over all partitions.
    bytes: usize,
    /// Whether to respond without waiting for `min_bytes`: there is an error, a diverging epoch or a
    /// preferred read replica to report, or there are more records than this response can take.
    is_urgent: bool,
}

/// What has been read from one partition. It accumulates while the request is parked, so that nothing is read
/// twice.
struct PartitionRead {
    wanted: PartitionFetch,
    data: PartitionData,
    batches: Vec<Batches>,
    /// The aborted transactions that overlap the batches.
    aborted: Vec<AbortedTxn>,
    bytes: usize,
    next_offset: i64,
}

impl PartitionRead {
    fn new(wanted: PartitionFetch) -> PartitionRead {
        let data = PartitionData::default().with_partition_index(wanted.key.partition);
        PartitionRead {
            data: data.with_records(Some(Bytes::new())),
            batches: Vec::new(),
            aborted: Vec::new(),
            bytes: 0,
            next_offset: wanted.offset,
            wanted,
        }
    }

    fn is_redirected(&self) -> bool {
        self.data.preferred_read_replica.0 >= 0
    }

    fn fail(&mut self, error: ResponseError, version: i16) {
        let error = match error {
            ResponseError::KafkaStorageError if version < 6 => ResponseError::NotLeaderOrFollower,
            error => error,
        };
        let data = &mut self.data;
        (data.error_code, data.high_watermark, data.last_stable_offset, data.log_start_offset) =
            (error.code(), -1, -1, -1);
        self.batches.clear();
        self.aborted.clear();
        self.bytes = 0;
    }
}

impl Fetch<'_> {
    /// Reads the records that each partition has gained since the last call.
    fn read_more(&mut self, parts: &mut [PartitionRead], watcher: &Watcher) {
        let (metadata, version) = (self.cx.broker.metadata(), self.cx.version);
        for part in parts {
            let key = &part.wanted.key;
            let (topic, index) = (
                find_allowed_topic(self.cx, Operation::Read, &metadata, &key.topic, key.topic_id),
                key.partition,
            );
            let Err(error) = topic.and_then(|topic| self.read_partition(topic, part, watcher)) else {
                continue;
            };
            part.fail(error, version);
            self.is_urgent = true;
            let has_moved =
                matches!(error, ResponseError::NotLeaderOrFollower | ResponseError::FencedLeaderEpoch);
            if let Some(topic) = topic.ok().filter(|_| has_moved && version >= 16) {
                let (leader, epoch) = current_leader(topic, index);
                part.data.current_leader =
                    LeaderIdAndEpoch::default().with_leader_id(leader.into()).with_leader_epoch(epoch);
            }
        }
    }

    fn read_partition(
        &mut self,
        topic: &Topic,
        part: &mut PartitionRead,
        watcher: &Watcher,
    ) -> Result<(), ResponseError> {
        let index = part.wanted.key.partition;
        topic.partition(index).ok_or(ResponseError::UnknownTopicOrPartition)?;
        part.data.aborted_transactions = None;
        let partition = self.cx.broker.partition_of(topic, index)?;
        partition.inspect_and_watch(watcher, |replica, log| self.read(part, replica, log))?;
        let lists_aborted = self.request.isolation_level == READ_COMMITTED && !part.is_redirected();
        part.data.aborted_transactions = lists_aborted.then(|| {
            let describe = |it: &AbortedTxn| {
                AbortedTransaction::default()
                    .with_producer_id(it.producer_id.into())
                    .with_first_offset(it.first_offset)
            };
            part.aborted.iter().map(describe).collect()
        });
        Ok(())
    }

    fn read(
        &mut self,
        part: &mut PartitionRead,
        replica: &Replica,
        log: &mut Log,
    ) -> Result<(), ResponseError> {
        let (version, wanted, epoch) = (self.cx.version, &part.wanted, part.wanted.leader_epoch);
        replica.check_epoch(epoch)?;
        let reader = reader_of(self.request, version);
        match reader {
            // broker-sim's followers replicate in-process, so a client that sends a replica id is not a real
            // follower.
            0.. if epoch.is_some() && replica.leader_epoch().is_some() => {
                return Err(ResponseError::UnknownLeaderEpoch);
            }
            0.. => return Err(ResponseError::NotLeaderOrFollower),
            _ if version < 11 && reader != DEBUGGING_REPLICA_ID => drop(replica.check_leader(None)?),
            _ => {}
        }
        if version < 10 && log.config().batch.codec == Some(Codec::Zstd) {
            return Err(ResponseError::UnsupportedCompressionType);
        }
        let high_watermark = replica.high_watermark();
        let stable_offset = log.last_stable_offset(high_watermark);
        let is_read_committed = self.request.isolation_level == READ_COMMITTED;
        let end = if is_read_committed { stable_offset } else { high_watermark };
        let data = &mut part.data;
        (data.high_watermark, data.last_stable_offset, data.log_start_offset) =
            (high_watermark, stable_offset, log.start_offset());
        let (RequestContext { broker, listener, .. }, rack) = (self.cx, &self.request.rack_id);
        if part.batches.is_empty()
            && let Some(follower) = broker.read_replica(replica, wanted.offset, rack, listener)
        {
            data.preferred_read_replica = follower.into();
            self.is_urgent = true;
            return Ok(());
        }
        if let Some(last_epoch) = wanted.last_fetched_epoch.filter(|_| part.batches.is_empty()) {
            if wanted.offset < log.start_offset() || replica.end_of_epoch(last_epoch, log).is_none() {
                return Err(ResponseError::OffsetOutOfRange);
            }
            if let Some(end) = replica.divergence(wanted.offset, last_epoch, log) {
                data.diverging_epoch =
                    EpochEndOffset::default().with_epoch(end.epoch).with_end_offset(end.end_offset);
                self.is_urgent = true;
                return Ok(());
            }
        }

        let room = wanted.max_bytes.saturating_sub(part.bytes);
        let room = room.min(self.max_bytes.saturating_sub(self.bytes));
        // The first batch is returned even if it exceeds the limits, so that a large batch cannot block a
        // consumer.
        let fetched = log.read(part.next_offset, end, room, self.bytes == 0)?;
        if !fetched.bytes.is_empty() {
            if is_read_committed {
                // An aborted transaction that began before this read was listed by an earlier read of the
                // same request.
                let is_new = |it: &AbortedTxn| part.batches.is_empty() || it.first_offset >= part.next_offset;
                let aborted = log.aborted_between(part.next_offset, fetched.next_offset)?;
                part.aborted.extend(aborted.into_iter().filter(is_new));
            }
            let is_surplus = self.bytes >= MAX_IN_MEMORY_BYTES && fetched.bytes.len() >= MIN_ON_DISK_BYTES;
            let on_disk = is_surplus.then(|| fetched.file_records()).flatten();
            self.bytes += fetched.bytes.len();
            part.bytes += fetched.bytes.len();
            part.next_offset = fetched.next_offset;
            part.batches.push(on_disk.map_or(Batches::InMemory(fetched.bytes), Batches::OnDisk));
        }
        self.is_urgent |= self.bytes > 0 && part.next_offset < end;
        Ok(())
    }
}
