//! Transactions, as one state machine for each partition of `__transaction_state`.
//!
//! It is a two-phase commit. The decision to commit or abort is stored and replicated; then the machine's
//! owner writes a marker to each of the transaction's partitions; then the transaction is stored as complete.
//! A new coordinator finds the decisions that are not complete, and has their markers written again.
//!
//! This is Kafka's flow for clients that add their partitions themselves, in which a producer's epoch goes
//! up only when it is initialised or fenced.

mod completion;
#[cfg(test)]
mod tests;
mod transaction;

use std::collections::{BTreeMap, VecDeque};

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::describe_transactions_response::{TopicData, TransactionState};
use kafka_protocol::protocol::StrBytes;

pub(crate) use completion::{PendingMarkers, is_marker_settled};
pub(crate) use transaction::TxnPartitions;

use crate::config::Settings;
use crate::shard::schema::Malformed;
use crate::shard::{self, NEVER, ProducerIdAndEpoch, RequestId, StateMachine, StateRecord};
use completion::CompletionStage;
use transaction::{Transaction, TxnState};

type TxnStep<'a> = shard::Step<'a, ()>;

#[derive(Debug, Clone, Copy)]
pub(crate) struct TxnConfig {
    max_timeout_ms: i64,
    timeout_check_interval_ms: i64,
    id_expiration_ms: i64,
    expiry_check_interval_ms: i64,
}

impl TxnConfig {
    pub fn new(settings: &Settings) -> Self {
        TxnConfig {
            max_timeout_ms: settings.long("transaction.max.timeout.ms"),
            timeout_check_interval_ms: settings
                .long("transaction.abort.timed.out.transaction.cleanup.interval.ms"),
            id_expiration_ms: settings.long("transactional.id.expiration.ms"),
            expiry_check_interval_ms: settings
                .long("transaction.remove.expired.transaction.cleanup.interval.ms"),
        }
    }
}

/// The transactional ids that hash to one partition of `__transaction_state`.
pub(crate) struct TxnCoordinator {
    config: TxnConfig,
    transactions: BTreeMap<String, Transaction>,
    /// The values that this step's changes replaced. They are kept for `undo` until the changes are appended.
    replaced: Vec<(String, Option<Transaction>)>,
    /// The stage of each transaction that is prepared but not complete.
    completions: BTreeMap<String, CompletionStage>,
    /// Requests that wait for a transaction to complete, in order of deadline.
    waiting: VecDeque<(i64, String, RequestId)>,
    next_completion_retry: i64,
    next_timeout_check: i64,
    next_expiry_check: i64,
}

impl TxnCoordinator {
    pub fn new(config: TxnConfig) -> Self {
        TxnCoordinator {
            config,
            transactions: BTreeMap::new(),
            replaced: Vec::new(),
            completions: BTreeMap::new(),
            waiting: VecDeque::new(),
            next_completion_retry: NEVER,
            next_timeout_check: NEVER,
            next_expiry_check: NEVER,
        }
    }

    /// Every change to a transaction goes through here. `None` deletes the transactional id.
    fn store(&mut self, step: &mut TxnStep<'_>, id: &str, mut next: Option<Transaction>) {
        if let Some(next) = &mut next {
            next.updated_at = step.now;
        }
        step.effects.records.push(transaction::record(id, next.as_ref()));
        let previous = self.set(id, next);
        self.replaced.push((id.to_owned(), previous));
    }

    fn set(&mut self, id: &str, value: Option<Transaction>) -> Option<Transaction> {
        match value {
            Some(transaction) => self.transactions.insert(id.to_owned(), transaction),
            None => self.transactions.remove(id),
        }
    }

    fn select(&self, pick: impl Fn(&Transaction) -> bool) -> Vec<(String, Transaction)> {
        let picked = self.transactions.iter().filter(|(_, transaction)| pick(transaction));
        picked.map(|(id, transaction)| (id.clone(), transaction.clone())).collect()
    }

    /// Assigns the transactional id to a producer, and fences the previous producer.
    pub fn init(
        &mut self,
        step: &mut TxnStep<'_>,
        id: &str,
        init: InitProducer,
    ) -> Result<ProducerIdAndEpoch, ResponseError> {
        if !(1..=self.config.max_timeout_ms).contains(&init.timeout_ms.into()) {
            return Err(InvalidTransactionTimeout);
        }
        let fresh =
            init.spare_id.map(|id| ProducerIdAndEpoch { id, epoch: 0 }).ok_or(CoordinatorLoadInProgress);
        let producer = match self.transactions.get(id) {
            None => fresh?,
            Some(known) => {
                let is_retry = init.current.is_some() && init.current == known.bumped_from;
                if !is_retry && init.current.is_some_and(|current| current != known.producer) {
                    return Err(ProducerFenced);
                }
                match known.state {
                    TxnState::Ongoing => {
                        self.store(
                            step,
                            id,
                            Some(Transaction { bumped_from: init.current, ..known.clone().fenced() }),
                        );
                        return Err(ConcurrentTransactions);
                    }
                    TxnState::PrepareCommit | TxnState::PrepareAbort => return Err(ConcurrentTransactions),
                    TxnState::Empty if is_retry => known.producer,
                    _ if known.producer.epoch >= LAST_EPOCH => fresh?,
                    _ => ProducerIdAndEpoch { epoch: known.producer.epoch + 1, ..known.producer },
                }
            }
        };
        let transaction = Transaction {
            producer,
            bumped_from: init.current,
            timeout_ms: init.timeout_ms,
            state: TxnState::Empty,
            partitions: TxnPartitions::new(),
            updated_at: step.now,
            started_at: -1,
        };
        self.store(step, id, Some(transaction));
        Ok(producer)
    }

    /// Adds partitions to the producer's transaction, and begins a transaction if none is open.
    pub fn add_partitions(
        &mut self,
        step: &mut TxnStep<'_>,
        id: &str,
        producer: ProducerIdAndEpoch,
        partitions: &TxnPartitions,
    ) -> Result<(), ResponseError> {
        let known = self.open(id, producer)?;
        let started_at = if known.is_idle() { step.now } else { known.started_at };
        let mut next =
            Transaction { state: TxnState::Ongoing, bumped_from: None, started_at, ..known.clone() };
        for (topic, indexes) in partitions {
            next.partitions.entry(topic.clone()).or_default().extend(indexes);
        }
        if next != *known {
            self.store(step, id, Some(next));
        }
        Ok(())
    }

    /// Checks that a write belongs to an open transaction. Otherwise the partition would never get its
    /// marker.
    pub fn verify(
        &self,
        id: &str,
        producer: ProducerIdAndEpoch,
        topic: &str,
        index: i32,
    ) -> Result<(), ResponseError> {
        let added = self.open(id, producer)?.partitions.get(topic);
        if added.is_some_and(|indexes| indexes.contains(&index)) { Ok(()) } else { Err(TransactionAbortable) }
    }

    /// Records the decision to commit or abort. The markers are written later.
    pub fn end(
        &mut self,
        step: &mut TxnStep<'_>,
        id: &str,
        producer: ProducerIdAndEpoch,
        commit: bool,
    ) -> Result<(), ResponseError> {
        let known = self.held_by(id, producer)?;
        let (decided, complete) = match commit {
            true => (TxnState::PrepareCommit, TxnState::CompleteCommit),
            false => (TxnState::PrepareAbort, TxnState::CompleteAbort),
        };
        match known.state {
            TxnState::Ongoing => self.store(step, id, Some(Transaction { state: decided, ..known.clone() })),
            // This is a retry: the producer missed the response.
            state if state == complete => {}
            state if state == decided => return Err(ConcurrentTransactions),
            _ => return Err(InvalidTxnState),
        }
        Ok(())
    }

    fn open(&self, id: &str, producer: ProducerIdAndEpoch) -> Result<&Transaction, ResponseError> {
        Some(self.held_by(id, producer)?).filter(|known| !known.is_prepared()).ok_or(ConcurrentTransactions)
    }

    fn held_by(&self, id: &str, producer: ProducerIdAndEpoch) -> Result<&Transaction, ResponseError> {
        match self.transactions.get(id) {
            Some(known) if known.producer == producer => Ok(known),
            Some(known) if known.producer.id == producer.id => Err(ProducerFenced),
            _ => Err(InvalidProducerIdMapping),
        }
    }

    pub fn list(&self) -> Vec<TxnListing> {
        let listed = self.transactions.iter().map(|(id, transaction)| TxnListing {
            id: id.clone(),
            producer: transaction.producer,
            partitions: transaction.partition_list(),
            state: STATE_NAMES[transaction.state as usize],
            started_at: transaction.started_at,
        });
        listed.collect()
    }

    pub fn describe(&self, id: &str) -> Result<TransactionState, ResponseError> {
        let transaction = self.transactions.get(id).ok_or(ResponseError::TransactionalIdNotFound)?;
        let topics = transaction.partitions.iter().map(|(topic, indexes)| {
            let topic = TopicData::default().with_topic(StrBytes::from(topic.clone()).into());
            topic.with_partitions(indexes.iter().copied().collect())
        });
        Ok(TransactionState::default()
            .with_transaction_state(STATE_NAMES[transaction.state as usize].into())
            .with_transaction_timeout_ms(transaction.timeout_ms)
            .with_transaction_start_time_ms(transaction.started_at)
            .with_producer_id(transaction.producer.id.into())
            .with_producer_epoch(transaction.producer.epoch)
            .with_topics(topics.collect()))
    }
}

impl StateMachine for TxnCoordinator {
    /// The reply has no content. It means that the awaited transaction is complete, or that the wait timed
    /// out.
    type Reply = ();

    fn replay(&mut self, record: StateRecord, _transaction: Option<i64>) -> Result<(), Malformed> {
        let (id, value) = transaction::decode(&record)?;
        self.set(&id, value);
        Ok(())
    }

    fn loaded(&mut self, step: &mut TxnStep<'_>, end_offset: i64) {
        let decided = self.transactions.iter().filter(|(_, transaction)| transaction.is_prepared());
        self.completions =
            decided.map(|(id, _)| (id.clone(), CompletionStage::Replicating { end_offset })).collect();
        // Run both checks at once. Otherwise a coordinator that moves more often than their intervals would
        // never run them.
        (self.next_timeout_check, self.next_expiry_check) = (step.now, step.now);
    }

    fn next_deadline(&self) -> i64 {
        let oldest_wait = self.waiting.front().map_or(NEVER, |(deadline, ..)| *deadline);
        oldest_wait.min(self.next_completion_retry).min(self.next_timeout_check).min(self.next_expiry_check)
    }

    fn on_timer(&mut self, step: &mut TxnStep<'_>) {
        let now = step.now;
        let late = self.waiting.partition_point(|(deadline, ..)| *deadline <= now);
        step.effects.replies.extend(self.waiting.drain(..late).map(|(.., request_id)| (request_id, ())));
        if self.next_completion_retry <= now {
            self.complete_marked(step);
        }
        if self.next_timeout_check <= now {
            self.next_timeout_check = now.saturating_add(self.config.timeout_check_interval_ms);
            let is_late = |it: &Transaction| {
                it.state == TxnState::Ongoing && it.started_at + i64::from(it.timeout_ms) < now
            };
            for (id, transaction) in self.select(is_late) {
                tracing::info!(transactional_id = id, "a transaction timed out, and is aborted");
                self.store(step, &id, Some(transaction.fenced()));
            }
        }
        if self.next_expiry_check <= now {
            self.next_expiry_check = now.saturating_add(self.config.expiry_check_interval_ms);
            let idle_since = now.saturating_sub(self.config.id_expiration_ms);
            for (id, _) in self.select(|it| it.is_idle() && it.updated_at <= idle_since) {
                self.store(step, &id, None);
            }
        }
    }

    fn appended(&mut self, end_offset: i64) {
        for (id, _) in self.replaced.drain(..) {
            if self.transactions.get(&id).is_some_and(Transaction::is_prepared) {
                self.completions.insert(id, CompletionStage::Replicating { end_offset });
            } else {
                self.completions.remove(&id);
            }
        }
    }

    fn undo(&mut self, _record_count: usize) -> bool {
        while let Some((id, previous)) = self.replaced.pop() {
            self.set(&id, previous);
        }
        true
    }

    fn replicated(&mut self, high_watermark: i64) {
        for stage in self.completions.values_mut() {
            if matches!(stage, CompletionStage::Replicating { end_offset } if *end_offset <= high_watermark) {
                *stage = CompletionStage::Due;
            }
        }
    }
}

/// The highest epoch that a producer is given. One more is reserved for fencing it.
const LAST_EPOCH: i16 = i16::MAX - 1;

/// An InitProducerId request.
#[derive(Debug, Clone, Copy)]
pub(crate) struct InitProducer {
    pub timeout_ms: i32,
    /// The producer's current id and epoch, which it sends when it is recovering from an error.
    pub current: Option<ProducerIdAndEpoch>,
    /// An unused producer id, in case one is needed.
    pub spare_id: Option<i64>,
}

/// The states that a filter may name. Kafka passes through the last two without ever reporting them.
pub(crate) const STATE_NAMES: [&str; 8] = [
    "Empty",
    "Ongoing",
    "PrepareCommit",
    "PrepareAbort",
    "CompleteCommit",
    "CompleteAbort",
    "Dead",
    "PrepareEpochFence",
];

pub(crate) struct TxnListing {
    pub id: String,
    pub producer: ProducerIdAndEpoch,
    pub partitions: Vec<(String, i32)>,
    pub state: &'static str,
    pub started_at: i64,
}
