//! Fetch: committed batches, parked until there are enough bytes, an error, or no more time.
//!
//! A `read_committed` fetch stops at the last stable offset. It gets aborted batches too, and a list by which
//! the client drops them.
//!
//! From version 11 a consumer may also read a follower, and the leader may send it to one in its rack.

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
    DEBUGGER, READ_COMMITTED, current_leader, find_allowed_topic, leader_addresses,
};
use super::{Api, Batches, Call, Outcome, text};
use crate::acl::{Operation, Resource};
use crate::batch::Codec;
use crate::broker::{Wanted, Watcher};
use crate::clock::duration;
use crate::controller::Topic;
use crate::log::{Aborted, Log};
use crate::replica::Replica;
use encode::encode;

/// A reply may have 50 MiB. Past this much of it, batches are read a second time as they are sent, which costs
/// less than fresh memory for all of them.
const HELD_BYTES: usize = 4 << 20;
/// A shorter run of batches is not worth a read and a write of its own.
const LEAST_LEFT_ON_DISK: usize = 32 << 10;

impl Api for FetchRequest {
    async fn serve(self, call: &Call) -> Outcome {
        if reader_of(&self, call.version) >= 0 && !call.may(Operation::ClusterAction, Resource::Cluster) {
            return self.fail(call.version, ResponseError::TopicAuthorizationFailed);
        }
        let mut session = match session::resume(&self, call) {
            Ok(session) => session,
            Err(error) => return self.fail(call.version, error),
        };
        let max_bytes = usize::try_from(self.max_bytes).unwrap_or(0).min(call.broker.fetch_max_bytes);
        let min_bytes = usize::try_from(self.min_bytes).unwrap_or(0).min(max_bytes);
        let deadline = Instant::now() + duration(self.max_wait_ms);
        let mut fetch = Fetch { request: &self, call, max_bytes, bytes: 0, is_urgent: false };
        let mut parts: Vec<_> = session.partitions.drain(..).map(Part::new).collect();
        loop {
            let watcher = Watcher::default();
            fetch.read_on(&mut parts, &watcher);
            let is_done =
                fetch.is_urgent || fetch.bytes >= min_bytes || parts.is_empty() || self.max_wait_ms <= 0;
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
        let mut response = FetchResponse::default().with_node_endpoints(addresses.collect());
        response.session_id = session::suspend(session, &mut parts, &self, call);
        encode(&response, &parts, call.version).map_or_else(Outcome::Close, Outcome::Reply)
    }

    fn fail(&self, version: i16, error: ResponseError) -> Outcome {
        use ResponseError::{FetchSessionIdNotFound, FetchSessionTopicIdError, InvalidFetchSessionEpoch};
        if matches!(error, FetchSessionIdNotFound | FetchSessionTopicIdError | InvalidFetchSessionEpoch) {
            return Outcome::reply(&FetchResponse::default().with_error_code(error.code()), version);
        }
        // The reply has no session id, so a client that had a session starts a new one.
        let mut named = Vec::new();
        session::merge(&mut named, self);
        let mut parts: Vec<_> = named.into_iter().map(Part::new).collect();
        parts.iter_mut().for_each(|part| part.fail(error, version));
        encode(&FetchResponse::default(), &parts, version).map_or_else(Outcome::Close, Outcome::Reply)
    }
}

/// The replica id that the client gives for itself.
fn reader_of(request: &FetchRequest, version: i16) -> i32 {
    if version >= 15 { request.replica_state.replica_id.0 } else { request.replica_id.0 }
}

/// A request in progress.
struct Fetch<'a> {
    request: &'a FetchRequest,
    call: &'a Call,
    max_bytes: usize,
    /// What has been read so far.
    bytes: usize,
    /// Whether there is an error or a follower to name, or more to read than this reply will take.
    is_urgent: bool,
}

/// One partition's part of the reply. It grows while the request is parked, so nothing is read twice.
struct Part {
    wanted: Wanted,
    data: PartitionData,
    batches: Vec<Batches>,
    /// The aborted transactions that overlap the batches.
    aborted: Vec<Aborted>,
    bytes: usize,
    next_offset: i64,
}

impl Part {
    fn new(wanted: Wanted) -> Part {
        let data = PartitionData::default().with_partition_index(wanted.key.partition);
        Part {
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
    /// Adds what is new in each partition.
    fn read_on(&mut self, parts: &mut [Part], watcher: &Watcher) {
        let (metadata, version) = (self.call.broker.metadata(), self.call.version);
        for part in parts {
            let key = &part.wanted.key;
            let (topic, index) = (
                find_allowed_topic(self.call, Operation::Read, &metadata, &key.topic, key.topic_id),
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
        part: &mut Part,
        watcher: &Watcher,
    ) -> Result<(), ResponseError> {
        let index = part.wanted.key.partition;
        topic.partition(index).ok_or(ResponseError::UnknownTopicOrPartition)?;
        part.data.aborted_transactions = None;
        let partition = self.call.broker.partition_of(topic, index)?;
        partition.look_and_watch(watcher, |replica, log| self.read(part, replica, log))?;
        let lists_aborted = self.request.isolation_level == READ_COMMITTED && !part.is_redirected();
        part.data.aborted_transactions = lists_aborted.then(|| {
            let describe = |it: &Aborted| {
                AbortedTransaction::default()
                    .with_producer_id(it.producer_id.into())
                    .with_first_offset(it.first_offset)
            };
            part.aborted.iter().map(describe).collect()
        });
        Ok(())
    }

    fn read(&mut self, part: &mut Part, replica: &Replica, log: &mut Log) -> Result<(), ResponseError> {
        let (version, wanted, epoch) = (self.call.version, &part.wanted, part.wanted.leader_epoch);
        replica.check_epoch(epoch)?;
        let reader = reader_of(self.request, version);
        match reader {
            // Followers copy within the process, so whoever claims to be one is not.
            0.. if epoch.is_some() && replica.leader_epoch().is_some() => {
                return Err(ResponseError::UnknownLeaderEpoch);
            }
            0.. => return Err(ResponseError::NotLeaderOrFollower),
            _ if version < 11 && reader != DEBUGGER => drop(replica.check_leader(None)?),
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
        let (Call { broker, listener, .. }, rack) = (self.call, &self.request.rack_id);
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
        // The first batch goes out whatever its size, so that no consumer is stuck before a large one.
        let fetched = log.read(part.next_offset, end, room, self.bytes == 0)?;
        if !fetched.bytes.is_empty() {
            if is_read_committed {
                // One that started before this read was listed by an earlier read of the same request.
                let is_new = |it: &Aborted| part.batches.is_empty() || it.first_offset >= part.next_offset;
                let aborted = log.aborted_between(part.next_offset, fetched.next_offset)?;
                part.aborted.extend(aborted.into_iter().filter(is_new));
            }
            let is_surplus = self.bytes >= HELD_BYTES && fetched.bytes.len() >= LEAST_LEFT_ON_DISK;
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
