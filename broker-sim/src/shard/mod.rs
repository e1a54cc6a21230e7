//! What every coordinator does: decide, append, wait for replication, reply.
//!
//! A [`Shard`] drives one [`Machine`] for one partition of an internal topic, for as long as its broker
//! leads that partition. It has no I/O and no clock, so the broker and the simulation run the same code.

mod machine;
pub(crate) mod schema;

use std::collections::VecDeque;

use kafka_protocol::ResponseError;

pub(crate) use machine::{Catalog, Effects, Machine, NEVER, Producer, StateRecord, Step, Ticket, TopicShape};

use crate::batch::Marker;

/// One batch of a shard's partition.
#[derive(Debug, Clone)]
pub(crate) enum Write {
    Records { records: Vec<StateRecord>, transaction: Option<Producer> },
    Marker(Marker),
}

/// The partition that a shard writes to.
pub(crate) trait Journal {
    /// Returns the new end offset.
    fn append(&mut self, write: Write, now: i64) -> Result<i64, ResponseError>;
}

/// The world outside a shard, lent to it for one event.
pub(crate) struct Env<'a> {
    pub now: i64,
    pub catalog: &'a dyn Catalog,
    pub journal: &'a mut dyn Journal,
}

/// What must happen before a request may be answered.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Wait {
    /// What the shard loaded is replicated. For reads, which must not miss an earlier leader's writes.
    Loaded,
    /// All that the shard has written so far is replicated.
    Written,
    /// The machine has replied to the ticket, and all that was written by then is replicated.
    Parked,
}

/// How a request ended. Only parked requests carry a reply.
pub(crate) type Outcome<Reply> = Result<Option<Reply>, ResponseError>;

struct Held<Reply> {
    ticket: Ticket,
    reply: Option<Reply>,
    deadline: i64,
    needs_offset: i64,
}

pub(crate) struct Shard<M: Machine> {
    machine: M,
    write_timeout_ms: i64,
    loaded_offset: i64,
    written_offset: i64,
    high_watermark: i64,
    next_ticket: u64,
    /// Each queue is in order of both offset and deadline.
    reads: VecDeque<Held<M::Reply>>,
    writes: VecDeque<Held<M::Reply>>,
    finished: Vec<(Ticket, Outcome<M::Reply>)>,
    diverged: bool,
}

impl<M: Machine> Shard<M> {
    /// Takes over a machine that has replayed the log up to `end_offset`.
    pub fn new(machine: M, end_offset: i64, write_timeout_ms: i64, env: &mut Env<'_>) -> Self {
        let mut shard = Shard {
            machine,
            write_timeout_ms,
            loaded_offset: end_offset,
            written_offset: end_offset,
            high_watermark: 0,
            next_ticket: 0,
            reads: VecDeque::new(),
            writes: VecDeque::new(),
            finished: Vec::new(),
            diverged: false,
        };
        shard.background(env, |machine, step| machine.loaded(step, end_offset));
        shard
    }

    /// Runs one request. Its result may go to the client once its ticket has finished without an error.
    pub fn submit<R>(
        &mut self,
        env: &mut Env<'_>,
        wait: Wait,
        decide: impl FnOnce(&mut M, &mut Step<'_, M::Reply>, Ticket) -> R,
    ) -> (Ticket, R) {
        let ticket = Ticket(self.next_ticket);
        self.next_ticket += 1;
        let (result, appended) = self.step(env, |machine, step| decide(machine, step, ticket));
        match (appended, wait) {
            (Err(error), _) => self.finished.push((ticket, Err(error))),
            (Ok(()), Wait::Parked) => {}
            (Ok(()), wait) => self.hold(env.now, wait, ticket, None),
        }
        (ticket, result)
    }

    /// For what a machine hands out between steps, and that the log has no part in.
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
            let ready = queue.partition_point(|held| held.needs_offset <= high_watermark);
            self.finished.extend(queue.drain(..ready).map(|held| (held.ticket, Ok(held.reply))));
        }
    }

    /// When [`Shard::on_timer`] is next due, or [`NEVER`].
    pub fn next_deadline(&self) -> i64 {
        let oldest = self.reads.front().into_iter().chain(self.writes.front());
        oldest.map(|held| held.deadline).fold(self.machine.next_deadline(), i64::min)
    }

    pub fn on_timer(&mut self, env: &mut Env<'_>) {
        for queue in [&mut self.reads, &mut self.writes] {
            let late = queue.partition_point(|held| held.deadline <= env.now);
            let error = client_error(ResponseError::RequestTimedOut);
            self.finished.extend(queue.drain(..late).map(|held| (held.ticket, Err(error))));
        }
        if self.machine.next_deadline() <= env.now {
            self.background(env, M::on_timer);
        }
    }

    /// The requests that have ended since the last call.
    pub fn take_finished(&mut self) -> Vec<(Ticket, Outcome<M::Reply>)> {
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
        for (ticket, reply) in step.effects.replies {
            match appended {
                Ok(()) => self.hold(env.now, Wait::Written, ticket, Some(reply)),
                Err(error) => self.finished.push((ticket, Err(error))),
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
            .and_then(|write| env.journal.append(write, env.now))
            .inspect_err(|_| self.diverged = !self.machine.undo(count))?;
        self.machine.appended(self.written_offset);
        Ok(())
    }

    fn hold(&mut self, now: i64, wait: Wait, ticket: Ticket, reply: Option<M::Reply>) {
        let (queue, needs_offset) = match wait {
            Wait::Loaded => (&mut self.reads, self.loaded_offset),
            Wait::Written | Wait::Parked => (&mut self.writes, self.written_offset),
        };
        if needs_offset <= self.high_watermark {
            self.finished.push((ticket, Ok(reply)));
        } else {
            queue.push_back(Held { ticket, reply, deadline: now + self.write_timeout_ms, needs_offset });
        }
    }
}

/// The partition that coordinates `key`: Java's string hash, made positive as Kafka does it.
pub(crate) fn partition_for(key: &str, partitions: i32) -> i32 {
    let hash = key.encode_utf16().fold(0i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    hash.checked_abs().unwrap_or(0) % partitions
}

/// Turns a failed write into the error that makes a client do the right thing about it.
fn client_error(error: ResponseError) -> ResponseError {
    use ResponseError::*;
    match error {
        UnknownTopicOrPartition | NotEnoughReplicas | RequestTimedOut => CoordinatorNotAvailable,
        NotLeaderOrFollower | FencedLeaderEpoch | KafkaStorageError => NotCoordinator,
        MessageTooLarge | RecordListTooLarge => UnknownServerError,
        other => other,
    }
}
