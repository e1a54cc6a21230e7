//! What producers ask: an epoch, partitions, and an end.

use kafka_protocol::ResponseError::{self, *};

use super::transaction::{Partitions, State, Transaction};
use super::{Step, TxnCoordinator};
use crate::shard::Producer;

/// The last epoch that a producer is given. One more must be left to fence it with.
const LAST_EPOCH: i16 = i16::MAX - 1;

/// An InitProducerId request.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Init {
    pub timeout_ms: i32,
    /// A producer that is recovering from an error says who it has been.
    pub current: Option<Producer>,
    /// An unused producer id, in case one is needed.
    pub spare_id: Option<i64>,
}

impl TxnCoordinator {
    /// Gives the id to a producer, and fences the one that had it.
    pub fn init(&mut self, step: &mut Step<'_>, id: &str, init: Init) -> Result<Producer, ResponseError> {
        if !(1..=self.config.max_timeout_ms).contains(&init.timeout_ms.into()) {
            return Err(InvalidTransactionTimeout);
        }
        let fresh = init.spare_id.map(|id| Producer { id, epoch: 0 }).ok_or(CoordinatorLoadInProgress);
        let producer = match self.transactions.get(id) {
            None => fresh?,
            Some(known) => {
                let is_retry = init.current.is_some() && init.current == known.bumped_from;
                if !is_retry && init.current.is_some_and(|current| current != known.producer) {
                    return Err(ProducerFenced);
                }
                match known.state {
                    State::Ongoing => {
                        self.store(
                            step,
                            id,
                            Some(Transaction { bumped_from: init.current, ..known.clone().fenced() }),
                        );
                        return Err(ConcurrentTransactions);
                    }
                    State::PrepareCommit | State::PrepareAbort => return Err(ConcurrentTransactions),
                    State::Empty if is_retry => known.producer,
                    _ if known.producer.epoch >= LAST_EPOCH => fresh?,
                    _ => Producer { epoch: known.producer.epoch + 1, ..known.producer },
                }
            }
        };
        let transaction = Transaction {
            producer,
            bumped_from: init.current,
            timeout_ms: init.timeout_ms,
            state: State::Empty,
            partitions: Partitions::new(),
            updated_at: step.now,
            started_at: -1,
        };
        self.store(step, id, Some(transaction));
        Ok(producer)
    }

    /// The first partitions begin a transaction.
    pub fn add_partitions(
        &mut self,
        step: &mut Step<'_>,
        id: &str,
        producer: Producer,
        partitions: &Partitions,
    ) -> Result<(), ResponseError> {
        let known = self.open(id, producer)?;
        let started_at = if known.is_idle() { step.now } else { known.started_at };
        let mut next = Transaction { state: State::Ongoing, bumped_from: None, started_at, ..known.clone() };
        for (topic, indexes) in partitions {
            next.partitions.entry(topic.clone()).or_default().extend(indexes);
        }
        if next != *known {
            self.store(step, id, Some(next));
        }
        Ok(())
    }

    /// Whether a write belongs to an open transaction. One that does not would never get its marker.
    pub fn verify(&self, id: &str, producer: Producer, topic: &str, index: i32) -> Result<(), ResponseError> {
        let added = self.open(id, producer)?.partitions.get(topic);
        if added.is_some_and(|indexes| indexes.contains(&index)) { Ok(()) } else { Err(TransactionAbortable) }
    }

    /// Decides the transaction. Its markers follow.
    pub fn end(
        &mut self,
        step: &mut Step<'_>,
        id: &str,
        producer: Producer,
        commit: bool,
    ) -> Result<(), ResponseError> {
        let known = self.held_by(id, producer)?;
        let (decided, complete) = match commit {
            true => (State::PrepareCommit, State::CompleteCommit),
            false => (State::PrepareAbort, State::CompleteAbort),
        };
        match known.state {
            State::Ongoing => self.store(step, id, Some(Transaction { state: decided, ..known.clone() })),
            // The producer missed the reply.
            state if state == complete => {}
            state if state == decided => return Err(ConcurrentTransactions),
            _ => return Err(InvalidTxnState),
        }
        Ok(())
    }

    fn open(&self, id: &str, producer: Producer) -> Result<&Transaction, ResponseError> {
        Some(self.held_by(id, producer)?).filter(|known| !known.is_ending()).ok_or(ConcurrentTransactions)
    }

    fn held_by(&self, id: &str, producer: Producer) -> Result<&Transaction, ResponseError> {
        match self.transactions.get(id) {
            Some(known) if known.producer == producer => Ok(known),
            Some(known) if known.producer.id == producer.id => Err(ProducerFenced),
            _ => Err(InvalidProducerIdMapping),
        }
    }
}
