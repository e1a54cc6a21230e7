//! What every coordinator does: decide, append, wait for replication, reply.
//!
//! A [`Shard`] drives one [`StateMachine`] for one partition of an internal topic, for as long as its broker
//! leads that partition. It has no I/O and no clock, so the broker and the simulation run the same code.

mod machine;
pub(crate) mod schema;

use std::collections::VecDeque;

use kafka_protocol::ResponseError;

pub(crate) use machine::{
    Catalog, Effects, NEVER, ProducerIdAndEpoch, RequestId, StateMachine, StateRecord, Step, TopicMetadata,
};

use crate::batch::Marker;

/// One batch of a shard's partition.
#[derive(Debug, Clone)]
pub(crate) enum Write {
    Records { records: Vec<StateRecord>, transaction: Option<ProducerIdAndEpoch> },
    Marker(Marker),
}

/// The partition that a shard writes to.
pub(crate) trait PartitionWriter {
    /// Returns the new end offset.
    fn append(&mut self, write: Write, now: i64) -> Result<i64, ResponseError>;
}

/// The time, metadata and log that a shard is given for one event.
pub(crate) struct Env<'a> {
    pub now: i64,
    pub catalog: &'a dyn Catalog,
    pub writer: &'a mut dyn PartitionWriter,
}

/// What must happen before a request may be answered.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Wait {
    /// The records that the shard loaded are replicated. Reads wait for this, so that they do not miss an
    /// earlier leader's writes.
    Loaded,
    /// All that the shard has written so far is replicated.
    Written,
    /// The machine has replied to the request, and everything written by then is replicated.
    Parked,
}

/// How a request ended. Only parked requests carry a reply.
pub(crate) type Completion<Reply> = Result<Option<Reply>, ResponseError>;

struct DeferredReply<Reply> {
    request_id: RequestId,
    reply: Option<Reply>,
    deadline: i64,
    needs_offset: i64,
}

pub(crate) struct Shard<M: StateMachine> {
    machine: M,
    write_timeout_ms: i64,
    loaded_offset: i64,
    written_offset: i64,
    high_watermark: i64,
    next_request_id: u64,
    /// Each queue is in order of both offset and deadline.
    reads: VecDeque<DeferredReply<M::Reply>>,
    writes: VecDeque<DeferredReply<M::Reply>>,
    finished: Vec<(RequestId, Completion<M::Reply>)>,
    diverged: bool,
}

impl<M: StateMachine> Shard<M> {
    /// Takes over a machine that has replayed the log up to `end_offset`.
    pub fn new(machine: M, end_offset: i64, write_timeout_ms: i64, env: &mut Env<'_>) -> Self {
        let mut shard = Shard {
            machine,
            write_timeout_ms,
            loaded_offset: end_offset,
            written_offset: end_offset,
            high_watermark: 0,
            next_request_id: 0,
            reads: VecDeque::new(),
            writes: VecDeque::new(),
            finished: Vec::new(),
            diverged: false,
        };
        shard.background(env, |machine, step| machine.loaded(step, end_offset));
        shard
    }

    /// Runs one request. Its result may be sent to the client once [`Shard::take_finished`] reports its id
    /// without an error.
    pub fn submit<R>(
        &mut self,
        env: &mut Env<'_>,
        wait: Wait,
        decide: impl FnOnce(&mut M, &mut Step<'_, M::Reply>, RequestId) -> R,
    ) -> (RequestId, R) {
        let request_id = RequestId(self.next_request_id);
        self.next_request_id += 1;
        let (result, appended) = self.step(env, |machine, step| decide(machine, step, request_id));
        match (appended, wait) {
            (Err(error), _) => self.finished.push((request_id, Err(error))),
            (Ok(()), Wait::Parked) => {}
            (Ok(()), wait) => self.defer(env.now, wait, request_id, None),
        }
        (request_id, result)
    }

    /// Direct access to the machine between steps, for state that is not stored in the log.
    pub fn machine(&mut self) -> &mut M {
        &mut self.machine
    }

    pub fn topics_changed(&mut self, env: &mut Env<'_>) {
        self.background(env, M::topics_changed);
    }

    pub fn advance_high_watermark(&mut self, high_watermark: i64) {
        self.high_watermark = high_watermark;
        self.machine.replicated(high_watermark);
        for queue in [&mut self.reads, &mut self.writes] {
            let ready = queue.partition_point(|deferred| deferred.needs_offset <= high_watermark);
            self.finished
                .extend(queue.drain(..ready).map(|deferred| (deferred.request_id, Ok(deferred.reply))));
        }
    }

    /// When [`Shard::on_timer`] is next due, or [`NEVER`].
    pub fn next_deadline(&self) -> i64 {
        let oldest = self.reads.front().into_iter().chain(self.writes.front());
        oldest.map(|deferred| deferred.deadline).fold(self.machine.next_deadline(), i64::min)
    }

    pub fn on_timer(&mut self, env: &mut Env<'_>) {
        for queue in [&mut self.reads, &mut self.writes] {
            let late = queue.partition_point(|deferred| deferred.deadline <= env.now);
            let error = client_error(ResponseError::RequestTimedOut);
            self.finished.extend(queue.drain(..late).map(|deferred| (deferred.request_id, Err(error))));
        }
        if self.machine.next_deadline() <= env.now {
            self.background(env, M::on_timer);
        }
    }

    /// The requests that have ended since the last call.
    pub fn take_finished(&mut self) -> Vec<(RequestId, Completion<M::Reply>)> {
        std::mem::take(&mut self.finished)
    }

    /// Whether the machine holds a change that the log refused. Such a shard must be loaded again.
    pub fn has_diverged(&self) -> bool {
        self.diverged
    }

    /// Runs an event that no request waits for.
    fn background(&mut self, env: &mut Env<'_>, event: impl FnOnce(&mut M, &mut Step<'_, M::Reply>)) {
        if let ((), Err(error)) = self.step(env, event) {
            tracing::debug!(%error, "a coordinator could not store a change");
        }
    }

    fn step<R>(
        &mut self,
        env: &mut Env<'_>,
        decide: impl FnOnce(&mut M, &mut Step<'_, M::Reply>) -> R,
    ) -> (R, Result<(), ResponseError>) {
        let effects = Effects { records: Vec::new(), transaction: None, marker: None, replies: Vec::new() };
        let mut step = Step { now: env.now, catalog: env.catalog, effects };
        let result = decide(&mut self.machine, &mut step);
        let appended = self.append(env, &mut step.effects).map_err(client_error);
        for (request_id, reply) in step.effects.replies {
            match appended {
                Ok(()) => self.defer(env.now, Wait::Written, request_id, Some(reply)),
                Err(error) => self.finished.push((request_id, Err(error))),
            }
        }
        (result, appended)
    }

    fn append(&mut self, env: &mut Env<'_>, effects: &mut Effects<M::Reply>) -> Result<(), ResponseError> {
        if self.diverged {
            return Err(ResponseError::NotCoordinator);
        }
        let count = effects.records.len() + usize::from(effects.marker.is_some());
        if count == 0 {
            return Ok(());
        }
        let records: Result<Vec<_>, _> = effects.records.drain(..).collect();
        let write = match effects.marker {
            Some(marker) => Ok(Write::Marker(marker)),
            None => records.map(|records| Write::Records { records, transaction: effects.transaction }),
        };
        self.written_offset = write
            .map_err(|schema::Oversized| ResponseError::MessageTooLarge)
            .and_then(|write| env.writer.append(write, env.now))
            .inspect_err(|_| self.diverged = !self.machine.undo(count))?;
        self.machine.appended(self.written_offset);
        Ok(())
    }

    fn defer(&mut self, now: i64, wait: Wait, request_id: RequestId, reply: Option<M::Reply>) {
        let (queue, needs_offset) = match wait {
            Wait::Loaded => (&mut self.reads, self.loaded_offset),
            Wait::Written | Wait::Parked => (&mut self.writes, self.written_offset),
        };
        if needs_offset <= self.high_watermark {
            self.finished.push((request_id, Ok(reply)));
        } else {
            queue.push_back(DeferredReply {
                request_id,
                reply,
                deadline: now + self.write_timeout_ms,
                needs_offset,
            });
        }
    }
}

/// The partition that coordinates `key`: Java's string hash, made positive as Kafka does it.
pub(crate) fn partition_for(key: &str, partitions: i32) -> i32 {
    let hash = key.encode_utf16().fold(0i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    hash.checked_abs().unwrap_or(0) % partitions
}

/// Maps a failed write to the coordinator error that makes the client retry, find the coordinator again, or
/// give up.
fn client_error(error: ResponseError) -> ResponseError {
    use ResponseError::*;
    match error {
        UnknownTopicOrPartition | NotEnoughReplicas | RequestTimedOut => CoordinatorNotAvailable,
        NotLeaderOrFollower | FencedLeaderEpoch | KafkaStorageError => NotCoordinator,
        MessageTooLarge | RecordListTooLarge => UnknownServerError,
        other => other,
    }
}
